"""The package as users get it: in a new environment, away from the checkout."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.full
CHECKOUT = Path(__file__).parents[1]


def run_command(*command, cwd=None):
    environment = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "KNOTSKY_DATA")}
    process = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, check=False)
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


@pytest.fixture(scope="module")
def bin_directory(tmp_path_factory):
    run_command(sys.executable, "-m", "venv", directory := tmp_path_factory.mktemp("environment"))
    return directory / "bin"


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_demo_runs_from_an_install_without_mpi_or_data(bin_directory, tmp_path, source):
    package = f"git+{CHECKOUT.as_uri()}"
    if source == "wheel":
        run_command(sys.executable, "-m", "build", "--outdir", tmp_path / "dist", CHECKOUT)
        (package,) = (tmp_path / "dist").glob("*.whl")
    run_command(bin_directory / "pip", "uninstall", "--yes", "knotsky_hpc")
    run_command(
        bin_directory / "pip", "install", "--no-compile", "--constraint", CHECKOUT / "requirements.lock", package
    )
    output = run_command(bin_directory / "knotsky", "demo", "-o", "out", cwd=tmp_path)
    assert "simulated" in output
    assert "LS_1" in output
    assert (tmp_path / "out" / "report.html").exists()
