"""The image that `make test-container` builds, as a compute node runs it: with image and home read-only."""

import csv
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.container

ANALYSIS = Path(__file__).parents[2] / "containers/first_run.toml"
TWO_RANKS = (Path(sys.executable).with_name("mpiexec"), "-n", "2")


@pytest.fixture(scope="module")
def image():
    return Path(os.environ["KNOTSKY_IMAGE"]).absolute()


@pytest.fixture
def node_environment(tmp_path):
    """Variables that give Apptainer an empty, read-only home and a new scratch directory."""
    for name in ("home", "scratch"):
        (tmp_path / name).mkdir()
    return {
        "APPTAINER_NO_HOME": "1",
        "APPTAINER_BIND": f"{tmp_path}/home:{Path.home()}:ro,{ANALYSIS.parent}",
        "APPTAINER_NO_PRIVS": "1",
        "TMPDIR": f"{tmp_path}/scratch",
    }


@pytest.fixture
def run_in_container(image, node_environment, tmp_path):
    def run_command(*command, launcher=(), options=(), env=None):
        return subprocess.run(
            [*launcher, "apptainer", "exec", *options, image, *command],
            env=os.environ | node_environment | (env or {}),
            cwd=tmp_path,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=600,
            check=False,
        )

    return run_command


def read_ln_z(directory):
    return json.loads((directory / "result.json").read_text())["ln_z"]


@pytest.fixture(scope="module")
def host_ln_z(knotsky, tmp_path_factory):
    """ln Z on the host, which has the image's libraries if it is Debian 12 with the same lock file."""
    directory = tmp_path_factory.mktemp("host_ln_z")
    completed = knotsky("run", ANALYSIS, "-o", directory, "-j", 1)
    assert completed.returncode == 0, completed.stderr
    return read_ln_z(directory)


@pytest.mark.parametrize("path", ["/opt/knotsky", Path.home()], ids=["image", "home"])
def test_path_is_read_only_in_the_container(run_in_container, path):
    assert "Read-only file system" in run_in_container("touch", f"{path}/trace", env={"LC_ALL": "C"}).stderr


def test_image_has_the_required_python(run_in_container):
    version = (ANALYSIS.parents[1] / ".python-version").read_text().strip()
    assert run_in_container("python", "--version").stdout.startswith(f"Python {version}.")


def test_host_mpiexec_starts_a_single_mpi_job(run_in_container, tmp_path):
    (tmp_path / "numpy.py").write_text("raise ImportError('the host\\'s PYTHONPATH leaks in')")
    completed = run_in_container(
        "knotsky", "doctor", launcher=TWO_RANKS, env={"PYTHONPATH": str(tmp_path), "KNOTSKY_DATA": ""}
    )
    assert completed.returncode == 0, completed.stdout + completed.stderr
    assert completed.stdout.count("One job of 2 ranks") == 1


def test_two_ranks_give_the_hosts_evidence_and_compile_nothing(run_in_container, host_ln_z, tmp_path):
    completed = run_in_container(
        "knotsky", "run", ANALYSIS, "-o", "out", launcher=TWO_RANKS, env={"NUMBA_DEBUG_CACHE": "1"}
    )
    assert completed.returncode == 0, completed.stderr
    assert read_ln_z(tmp_path / "out") == host_ln_z
    assert "data loaded" in completed.stdout
    assert "data saved" not in completed.stdout


@pytest.mark.parametrize("option", ["--cleanenv", "--containall"])
def test_cleaned_environment_is_rejected_before_anything_is_written(run_in_container, tmp_path, option):
    options = (option, "--bind", tmp_path)
    completed = run_in_container(
        "knotsky", "run", ANALYSIS, "-o", tmp_path / "out", launcher=TWO_RANKS, options=options
    )
    assert completed.returncode != 0
    assert "does not run under --cleanenv" in completed.stderr
    assert not (tmp_path / "out").exists()


def test_campaign_runs_and_is_collected_in_the_image(knotsky, slurm, image, node_environment, host_ln_z, tmp_path):
    campaign = f"""
[grid]
"model.spectrum" = ["LS_0", "CS_1"]

[slurm]
container = "{image}"
launcher = "srun --mpi=pmi2"
ranks = 2
throttle = 1
"""
    (tmp_path / "campaign.toml").write_text(ANALYSIS.read_text() + campaign)
    completed = knotsky("submit", "campaign.toml", "-o", "out", env=slurm.env | node_environment, cwd=tmp_path)
    assert completed.returncode == 0, completed.stderr
    slurm.wait_for_empty_queue()
    logs = "\n".join(log.read_text() for log in (tmp_path / "out").rglob("*.log"))
    assert (tmp_path / "out/report.html").exists(), logs
    with (tmp_path / "out/evidence.csv").open() as table:
        assert {row["spectrum"] for row in csv.DictReader(table) if row["delta_ln_z"]} == {"LS_0", "CS_1"}, logs
    assert host_ln_z in [read_ln_z(result.parent) for result in (tmp_path / "out").rglob("result.json")]
    # Only the image creates this directory.
    assert list((tmp_path / "scratch").glob("knotsky-cache-*/numba/knotsky-*"))
