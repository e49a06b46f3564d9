"""The demo's configuration. The test of the installed wheel runs the demo itself."""

import math
import subprocess
from pathlib import Path

import numpy as np
import pytest

from knotsky_hpc.campaign.plan import Plan
from knotsky_hpc.cli.demo import DEFAULT_OUTPUT_DIRECTORY, DEMO_DOCUMENT


def test_the_demo_is_ls_0_against_ls_1_at_the_default_accuracy():
    assert [run.spectrum for run in Plan.of(DEMO_DOCUMENT).manifest.runs] == ["LS_0", "LS_1"]
    assert not {"sampler", "verification", "theory", "priors"} & set(DEMO_DOCUMENT)


def test_demo_spectrum_is_planck_power_law_with_stated_break():
    truth = DEMO_DOCUMENT["data"]["likelihoods"][0]["truth"]["parameters"]
    lnk, log_power = [math.log(1e-6), truth["lnk_1"], 0], [truth[f"A_{i}"] for i in range(3)]
    assert math.exp(lnk[1]) == pytest.approx(0.02, rel=1e-3)
    assert np.interp(math.log(0.05), lnk, log_power) == pytest.approx(3.0448, abs=1e-3)
    assert 1 + np.diff(log_power) / np.diff(lnk) == pytest.approx([0.966 + 0.12, 0.966], abs=1e-3)


@pytest.mark.full
def test_git_ignores_demo_output_directory(tmp_path):
    (tmp_path / ".gitignore").write_text((Path(__file__).parents[2] / ".gitignore").read_text())
    subprocess.run(["git", "init", "--quiet"], cwd=tmp_path, check=True)
    subprocess.run(
        ["git", "check-ignore", "--quiet", DEFAULT_OUTPUT_DIRECTORY / "report.html"], cwd=tmp_path, check=True
    )
