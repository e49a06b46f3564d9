"""The `knotsky table` commands."""

import os
import signal
import subprocess
import sys
import time

import pytest

ANALYSIS_TOML = """
[model]
spectrum = "power_law"
[data]
likelihoods = [{ name = "mock", spectra = "TT", lmax = 300 }]
[priors]
omega_b = 0.03
omega_cdm = 0.12
h = 0.67
tau = 0.054
[theory]
table = "emulator.h5"
"""


def test_info_gives_the_shipped_range(knotsky):
    assert "omega_cdm  0.058 to 0.25" in knotsky("table", "info").stdout


@pytest.mark.full
def test_a_build_saves_on_a_signal_resumes_on_two_ranks_and_passes_its_check(knotsky, tmp_path):
    (tmp_path / "analysis.toml").write_text(ANALYSIS_TOML)
    build_arguments, checkpoint = (
        ("table", "build", "--for", "analysis.toml", "-o", "emulator.h5"),
        tmp_path / "emulator.h5.building/checkpoint",
    )
    environment = os.environ | {"KNOTSKY_CHECKPOINT_SECONDS": "0"}
    with subprocess.Popen(
        [sys.executable, "-m", "knotsky_hpc", *build_arguments, "-j", "1"], cwd=tmp_path, env=environment
    ) as process:
        while process.poll() is None and not (checkpoint.exists() and checkpoint.stat().st_size > 100_000):
            time.sleep(0.1)
        process.send_signal(signal.SIGUSR1)
    assert process.returncode == 75
    assert not (tmp_path / "emulator.h5").exists()

    resumed = knotsky(*build_arguments, ranks=2, cwd=tmp_path)
    assert resumed.returncode == 0, resumed.stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["analysis.toml", "emulator.h5"]
    checked = knotsky("table", "check", "emulator.h5", "--cosmologies", 2, "-j", 1, cwd=tmp_path)
    assert checked.returncode == 0, checked.stdout + checked.stderr
    assert "emulator.h5 exists" in knotsky(*build_arguments, cwd=tmp_path).stderr
