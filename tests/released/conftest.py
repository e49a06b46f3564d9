"""Fixtures that depend only on the interface of version 0.1.0."""

import csv
import os
import shutil
import subprocess
import sys
from contextlib import chdir
from pathlib import Path

import pytest

FROZEN = Path(__file__).with_name("frozen")
SMALL_ANALYSIS = """
[data]
likelihoods = [{ name = "mock", spectra = "TT", lmax = 60 }]

[priors]
omega_b = 0.0224
omega_cdm = 0.12
h = 0.673
tau = 0.054

[sampler]
live_points = 64
target_error = 0.5

[verification]
pilot = 4
"""


@pytest.fixture(scope="session")
def small_analysis():
    """The TOML text of a cheap analysis, without its `[model]`."""
    return SMALL_ANALYSIS


@pytest.fixture(scope="session")
def run_command():
    """Run `knotsky` with the given arguments, assert its exit code, and return its output. Slurm is unreachable."""

    def run_and_check(*arguments, exit_code=0, variables=None):
        process = subprocess.run(
            [sys.executable, "-m", "knotsky_hpc", *map(str, arguments)],
            env=os.environ | {"SLURM_CONF": os.devnull} | (variables or {}),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=1800,
            check=False,
        )
        assert process.returncode == exit_code, process.stdout
        return process.stdout

    return run_and_check


@pytest.fixture(scope="session")
def read_table():
    """Return the rows of the table `name` in `directory`, after asserting its three formats and its `columns`."""

    def read_and_check(directory, name, columns):
        assert (directory / f"{name}.md").is_file()
        assert (directory / f"{name}.tex").is_file()
        with (directory / f"{name}.csv").open(encoding="utf-8-sig", newline="") as file:
            reader = csv.DictReader(file)
            assert set(columns.split()) <= set(reader.fieldnames)
            return list(reader)

    return read_and_check


@pytest.fixture
def user_directory(tmp_path):
    """Change to a directory with the user's modules that the manual and the examples name."""
    modules = {"mine": "docs/spectra_1", "my_data": "docs/own_data_1", "features": "examples/features"}
    for module, source in modules.items():
        shutil.copyfile(FROZEN / f"{source}.py.txt", tmp_path / f"{module}.py")
    with chdir(tmp_path):
        yield tmp_path
