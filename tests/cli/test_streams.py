"""Commands whose standard output is full, closed or a broken pipe."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

COMMAND = [sys.executable, "-m", "knotsky_hpc"]


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize("argument", ["--help", "--version"])
def test_full_stdout_gives_message_and_exit_code_1(argument):
    with Path("/dev/full").open("w") as stdout:
        process = subprocess.run([*COMMAND, argument], stdout=stdout, stderr=subprocess.PIPE, text=True, check=False)
    assert (process.returncode, process.stderr) == (1, "Cannot write to standard output: No space left on device.\n")


def test_broken_pipe_exits_without_message():
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    with os.fdopen(write_descriptor, "w") as stdout:
        process = subprocess.run([*COMMAND, "--version"], stdout=stdout, stderr=subprocess.PIPE, check=False)
    assert (process.returncode, process.stderr) == (1, b"")


def test_closed_stdout_discards_output():
    process = subprocess.run(["sh", "-c", '"$@" >&-', "sh", *COMMAND, "--version"], capture_output=True, check=False)
    assert (process.returncode, process.stderr) == (0, b"")
