"""Run scripts as users do, with no main guard, on local processes and under each MPI launcher."""

import os
import shutil
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest

PREAMBLE = """
import ctypes, os, signal, sys, time
from pathlib import Path
from knotsky_hpc.foundations import parallel
from knotsky_hpc.foundations.errors import KnotskyError
from knotsky_hpc.foundations.interrupts import Interrupted

def print_error(error_type, error, traceback):
    if error_type in (KnotskyError, Interrupted):
        print(error, file=sys.stderr)
    else:
        sys.__excepthook__(error_type, error, traceback)
sys.excepthook = print_error

def write_line(*words):
    os.write(1, (" ".join(map(str, words)) + "\\n").encode())

def hold_gil(seconds):
    ctypes.PyDLL(None).usleep(int(1e6 * seconds))
"""


class ScriptRunner:
    """Run scripts in `directory`. `launcher` is "local", "mpich" or "openmpi", and `library` selects another libmpi."""

    def __init__(self, directory, launcher):
        self.directory, self.launcher, self.processes = directory, launcher, []

    def start_script(self, script, ranks=2, library=None):
        (self.directory / "script.py").write_text(PREAMBLE + textwrap.dedent(script))
        prefix = []
        if self.launcher == "mpich":
            prefix = [Path(sys.executable).with_name("mpiexec"), "-n", str(ranks)]
        elif self.launcher == "openmpi":
            assert shutil.which("mpiexec.openmpi"), "This test needs Debian's openmpi-bin."
            prefix = ["mpiexec.openmpi", "--allow-run-as-root", "--oversubscribe", "-n", str(ranks)]
        variables = {"MPI4PY_LIBMPI": "libmpi.so.40"} if (library or self.launcher) == "openmpi" else {}
        process = subprocess.Popen(
            [*prefix, sys.executable, "script.py"],
            cwd=self.directory,
            env=os.environ | variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        self.processes.append(process)
        return process

    def wait_for_exit(self, process):
        stdout, stderr = process.communicate(timeout=40)
        return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)

    def run_script(self, script, **options):
        return self.wait_for_exit(self.start_script(script, **options))

    def wait_until(self, condition):
        deadline = time.monotonic() + 30
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.02)


@pytest.fixture(params=["local", "mpich", pytest.param("openmpi", marks=pytest.mark.full)])
def runner(request, tmp_path):
    runner = ScriptRunner(tmp_path, request.param)
    yield runner
    for process in runner.processes:
        process.terminate()
