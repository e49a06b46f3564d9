"""The requirements on the base image, which need no Apptainer to test."""

import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PYTHON_VERSION = (ROOT / ".python-version").read_text().strip()


def check_base(programs, directory):
    for program in programs:
        (directory / program).touch(0o755)
    command = [ROOT / "containers/check-base", PYTHON_VERSION]
    return subprocess.run(command, env={"PATH": str(directory)}, capture_output=True, text=True, check=False)


def test_default_base_has_the_required_python():
    assert f"base=python:{PYTHON_VERSION}-slim\n" in (ROOT / "containers/knotsky.def").read_text()


def test_base_with_python_and_apt_is_accepted(tmp_path):
    assert check_base([f"python{PYTHON_VERSION}", "apt-get"], tmp_path).returncode == 0


@pytest.mark.parametrize(
    ("programs", "message"),
    [
        (["python3", "python3.11", "apt-get"], f"needs Python {PYTHON_VERSION}"),
        ([f"python{PYTHON_VERSION}", "apk"], "has no apt-get"),
    ],
)
def test_wrong_base_is_rejected_with_the_cause(tmp_path, programs, message):
    process = check_base(programs, tmp_path)
    assert process.returncode == 1
    assert message in process.stderr
