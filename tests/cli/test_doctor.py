"""`knotsky doctor` with real faults. Slurm is always a test cluster on the loopback address."""

import os
import shutil
import socket
import sys
import time
from pathlib import Path

import pytest
from slurm_cluster import PARTITION

from knotsky_hpc.cli.checks import data, machine, mpi, theory
from knotsky_hpc.cli.checks import slurm as slurm_checks
from knotsky_hpc.cli.checks.interface import run_check
from knotsky_hpc.foundations.subprocesses import run_program
from knotsky_hpc.theory.boltzmann import solver

OPEN_MPI_AS_ROOT = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}


@pytest.fixture
def add_program(tmp_path, monkeypatch):
    """Replace PATH and KNOTSKY_DATA with one directory, and return a function that links a program into it."""
    directory = tmp_path / "bin"
    directory.mkdir()
    original_path = os.environ["PATH"]

    def link_program(name, source=None):
        path = shutil.which(source or name, path=original_path)
        assert path, f"This test needs {source or name}."
        (directory / name).symlink_to(path)

    link_program("cat")
    link_program("env")
    link_program.directory = directory
    monkeypatch.setenv("PATH", str(directory))
    monkeypatch.setenv("KNOTSKY_DATA", str(directory))
    monkeypatch.delenv("MPI4PY_LIBMPI", raising=False)
    return link_program


def get_single_result(check):
    (result,) = run_check(check)
    return result


def parse_statuses(report):
    return {line[7:18].strip(): line[:7].strip() for line in report.splitlines() if line[:7].strip() and line[18:]}


def write_script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


def break_import(directory, module):
    """Return an environment in which importing `module` fails as if its shared library were missing."""
    (directory / f"{module}.py").write_text(f"raise ImportError('lib{module}.so: cannot open shared object file')")
    return {"PYTHONPATH": directory}


def test_valid_installation_without_data_or_slurm_has_no_fault(knotsky, add_program):
    process = knotsky("doctor", env={"PATH": f"{Path(sys.executable).parent}:{add_program.directory}"})
    assert (process.returncode, process.stderr) == (0, "")
    statuses = parse_statuses(process.stdout)
    assert [statuses[name] for name in ("MPI", "libraries", "emulator", "CLASS")] == ["ok"] * 4
    assert statuses["data"] == statuses["Slurm"] == "note"
    assert "one job of 2 ranks with MPICH" in process.stdout


def test_launched_job_is_checked_and_reported_once_without_numpy(knotsky, add_program, tmp_path):
    process = knotsky("doctor", ranks=3, env=break_import(tmp_path, "numpy"))
    assert (process.returncode, process.stderr) == (1, "")
    assert process.stdout.count("One job of 3 ranks") == process.stdout.count(" faults.") == 1
    assert "numpy, " in next(line for line in process.stdout.splitlines() if "libnumpy.so" in line)
    assert parse_statuses(process.stdout)["Slurm"] == "note"


def test_missing_mpi4py_is_reported_once(knotsky, add_program, tmp_path):
    process = knotsky("doctor", ranks=2, env=break_import(tmp_path, "mpi4py") | break_import(tmp_path, "numpy"))
    assert (process.returncode, process.stderr) == (1, "")
    assert process.stdout.count("FAULT  MPI") == 1
    assert "mpi4py" in process.stdout.splitlines()[0]


def test_a_missing_classy_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "classy", None)
    for result in get_single_result(machine.check_libraries), get_single_result(theory.check_class):
        assert result.status == "FAULT"
        assert "classy" in result.message


def test_a_class_that_computes_other_spectra_is_a_fault(monkeypatch):
    monkeypatch.setitem(solver.FIXED_CLASS_SETTINGS, "N_ur", 2.3)
    result = get_single_result(theory.check_class)
    assert result.status == "FAULT"
    assert "exceeds the tolerance" in result.message


def test_one_changed_byte_in_emulator_is_a_fault(monkeypatch, tmp_path):
    from knotsky_hpc.theory.emulator.table import SHIPPED_EMULATOR_PATH, load_emulator

    content = bytearray(SHIPPED_EMULATOR_PATH.read_bytes())
    content[content.index(load_emulator().k_nodes.tobytes())] ^= 1
    (tmp_path / "table.h5").write_bytes(content)
    monkeypatch.setattr(load_emulator, "__defaults__", (tmp_path / "table.h5",))
    assert get_single_result(theory.check_emulator).status == "FAULT"
    assert get_single_result(theory.check_class).status == "note"


def test_missing_mpi_library_is_a_fault_only_with_a_launcher(add_program, monkeypatch, tmp_path):
    # mpi4py's own library search path.
    (tmp_path / "sitecustomize.py").write_text("import mpi4py._mpiabi as abi; abi.LIBMPI_PATH = ['/nowhere/libmpi.so']")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    assert get_single_result(mpi.check_mpi).status == "note"
    add_program("mpiexec", Path(sys.executable).with_name("mpiexec"))
    result = get_single_result(mpi.check_mpi)
    assert result.status == "FAULT"
    assert "/nowhere/libmpi.so" in result.message


def test_mpi_library_that_aborts_on_load_is_reported(add_program, monkeypatch, tmp_path):
    (tmp_path / "mpi4py.py").write_text("import os, signal; os.kill(os.getpid(), signal.SIGKILL)")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    assert "terminated by signal 9" in get_single_result(mpi.check_mpi).message


def test_a_launcher_that_starts_separate_jobs_is_a_fault(add_program):
    write_script(add_program.directory / "mpiexec", 'shift 2; "$@" & "$@"; wait')
    result = get_single_result(mpi.check_mpi)
    assert result.status == "FAULT"
    assert "did not start one job" in result.message
    assert str(Path(sys.executable).with_name("mpiexec")) in result.hint


def test_inside_a_slurm_job_nothing_is_launched(add_program, monkeypatch, tmp_path):
    write_script(add_program.directory / "mpiexec", f": > {tmp_path}/launched")
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    assert get_single_result(mpi.check_mpi).status == "note"
    assert not (tmp_path / "launched").exists()


def test_program_that_ignores_sigterm_times_out():
    start = time.monotonic()
    result = run_program(["sh", "-c", "trap '' TERM; exec sleep 60"], timeout_seconds=0.2)
    assert "timed out" in result.failure
    assert time.monotonic() - start < 20


def test_damaged_data_and_missing_data_directory_are_faults(add_program, monkeypatch):
    (add_program.directory / "commander_dx12_v3_2_29.clik").mkdir()
    damaged, missing = run_check(data.check_data)
    assert (damaged.status, missing.status) == ("FAULT", "note")
    assert "knotsky data fetch planck2018.lowl_TT" in damaged.message
    assert "planck2018.lowl_TT" not in missing.message
    monkeypatch.setenv("KNOTSKY_DATA", str(add_program.directory / "typo"))
    assert get_single_result(data.check_data).status == "FAULT"


@pytest.mark.full
def test_the_real_data_are_intact(data_root):
    assert get_single_result(data.check_data).status == "ok"


@pytest.mark.full
@pytest.mark.parametrize(("library", "status"), [(None, "FAULT"), ("libmpi.so.40", "ok")], ids=["MPICH", "Open MPI"])
def test_open_mpi_launcher_needs_its_library(add_program, monkeypatch, library, status):
    add_program("mpiexec", "mpiexec.openmpi")
    # Open MPI looks for ssh even on one machine.
    write_script(add_program.directory / "ssh", "exit 1")
    for name, value in (OPEN_MPI_AS_ROOT | ({"MPI4PY_LIBMPI": library} if library else {})).items():
        monkeypatch.setenv(name, value)
    result = get_single_result(mpi.check_mpi)
    assert result.status == status
    assert ("with Open MPI" if library else "does not match the MPI library") in result.message


@pytest.mark.full
def test_a_slurm_whose_controller_is_down_is_a_fault(add_program, monkeypatch, tmp_path):
    for name in ("sbatch", "scontrol", "sinfo"):
        add_program(name)
    with socket.socket() as idle_socket:
        idle_socket.bind(("127.0.0.1", 0))
        settings = (
            f"ClusterName=down\nSlurmctldHost=localhost(127.0.0.1)\nSlurmctldPort={idle_socket.getsockname()[1]}\n"
        )
        (tmp_path / "slurm.conf").write_text(settings + "MessageTimeout=1\n")
        monkeypatch.setenv("SLURM_CONF", str(tmp_path / "slurm.conf"))
        result = get_single_result(slurm_checks.check_slurm)
    assert result.status == "FAULT"
    assert "DOWN" in result.message


@pytest.mark.full
def test_a_working_slurm_needs_a_partition_that_is_up(slurm, monkeypatch):
    monkeypatch.setenv("SLURM_CONF", slurm.env["SLURM_CONF"])
    assert get_single_result(slurm_checks.check_slurm).status == "ok"
    slurm.run_command("scontrol", "update", f"PartitionName={PARTITION}", "State=DOWN")
    try:
        assert get_single_result(slurm_checks.check_slurm).status == "FAULT"
    finally:
        slurm.run_command("scontrol", "update", f"PartitionName={PARTITION}", "State=UP")


@pytest.mark.full
@pytest.mark.parametrize(("plugin", "message"), [("pmi2", "One job of 2 ranks"), ("none", "`srun --mpi=pmi2`")])
def test_srun_needs_the_plugin_of_the_library(slurm, tmp_path, plugin, message):
    # Without NumPy the other checks take no time.
    path_assignment = f"PYTHONPATH={break_import(tmp_path, 'numpy')['PYTHONPATH']}"
    launcher = ["srun", f"--mpi={plugin}", "-n", 2, "env", path_assignment]
    report = slurm.run_command(*launcher, sys.executable, "-m", "knotsky_hpc", "doctor", check=False)
    assert parse_statuses(report)["MPI"] == ("ok" if plugin == "pmi2" else "FAULT")
    assert report.count(message) == 1
