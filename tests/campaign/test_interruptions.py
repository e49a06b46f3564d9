"""A real run under kills, signals, a full disk, a truncated checkpoint, a second process and Open MPI."""

import os
import signal
import subprocess
import sys

import pytest
from tiny_run import ROOT, TINY_ANALYSIS, read_reproducible_outputs

pytestmark = pytest.mark.full

RUN = [sys.executable, "-m", "knotsky_hpc", "run", TINY_ANALYSIS, "-j", "1", "-o"]


def test_kills_do_not_change_the_result(python, tmp_path):
    process = python(ROOT / "benchmarks/kills.py", tmp_path, "--kills", 3)
    assert process.returncode == 0, process.stdout + process.stderr
    assert process.stdout.startswith("3 kills")


def test_second_process_is_refused_and_truncated_checkpoint_resumes(knotsky, tmp_path, tiny_result):
    environment = os.environ | {"KNOTSKY_CHECKPOINT_SECONDS": "0"}
    with subprocess.Popen([*RUN, tmp_path], env=environment, stderr=subprocess.PIPE, text=True) as first:
        assert any("verifying" in line for line in first.stderr)
        first.send_signal(signal.SIGSTOP)
        try:
            second, status = knotsky("run", TINY_ANALYSIS, "-o", tmp_path), knotsky("status", tmp_path)
        finally:
            first.terminate()
            first.send_signal(signal.SIGCONT)
        first.communicate()
    assert (first.returncode, second.returncode) == (75, 1)
    assert f"in use by process {first.pid}" in second.stderr
    assert "1 running" in status.stdout
    assert "1 stopped" in knotsky("status", tmp_path).stdout

    os.truncate(tmp_path / "checkpoint", (tmp_path / "checkpoint").stat().st_size * 2 // 3)
    assert "truncated or damaged" in knotsky("run", TINY_ANALYSIS, "-o", tmp_path, "-j", 1).stderr
    assert read_reproducible_outputs(tmp_path) == read_reproducible_outputs(tiny_result)


def test_full_disk_is_reported_and_the_run_resumes(tmp_path, tiny_result):
    script = """
        mount -t tmpfs -o size=64k tmpfs disk
        "$@" disk/out; echo "status $?"
        mount -o remount,size=64m disk
        "$@" disk/out && cp -r disk/out out
    """
    (tmp_path / "disk").mkdir()
    command = ["unshare", "--mount", "bash", "-c", script, "-", *RUN]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert process.stdout.startswith("status 1"), process.stderr
    assert "No space left on device. Free some space and run again." in process.stderr
    assert "Traceback" not in process.stderr
    assert read_reproducible_outputs(tmp_path / "out") == read_reproducible_outputs(tiny_result)


def test_grid_under_open_mpi_gives_the_same_result(tmp_path, tiny_result):
    launcher = ["mpiexec.openmpi", "--allow-run-as-root", "--oversubscribe", "-n", "2"]
    command = [*launcher, *RUN, tmp_path, "--set", "grid.sampler.seed=[2, 1]"]
    subprocess.run(command, env=os.environ | {"MPI4PY_LIBMPI": "libmpi.so.40"}, stdin=subprocess.DEVNULL, check=True)
    assert read_reproducible_outputs(tmp_path / "runs/seed=1") == read_reproducible_outputs(tiny_result)
    assert read_reproducible_outputs(tmp_path / "runs/seed=2") != read_reproducible_outputs(tiny_result)
