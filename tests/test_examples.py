"""The examples that no test of their own feature runs, at reduced size: two models, a small sky and few draws."""

import csv
import tomllib
from pathlib import Path

import pytest

from knotsky_hpc.campaign.local import run_grid
from knotsky_hpc.campaign.plan import Plan
from knotsky_hpc.config.document import apply_overrides
from knotsky_hpc.datasets.truth import PLANCK_BEST_FIT
from knotsky_hpc.foundations import parallel
from knotsky_hpc.report.collect import collect

EXAMPLES = Path(__file__).parents[1] / "examples"
REDUCED_SETTINGS = {
    "grid": {"model.spectrum": ["LS_0", "LS_1"]},
    "priors": {name: PLANCK_BEST_FIT[name] for name in ("omega_b", "omega_cdm", "h", "tau")},
    "sampler": {"live_points": 128, "target_error": 0.3},
    "verification": {"pilot": 4},
}
MOCK = {"data.likelihoods": [{"name": "mock", "spectra": "TT", "lmax": 200}]}
FEW_SKIES = {"skies": 4, "level": 0.2, "draws": 4, "feature.skies": 2, "feature.amplitudes": [2.0]}
SMALL_MAP = {"nside": 64, "beam": 100, "lmax": 100}


@pytest.mark.full
@pytest.mark.usefixtures("data_root")
def test_diagnostic_examples_write_their_tables(tmp_path):
    """The examples share a directory, and so its two runs."""
    for name, changes, table in (
        ("planck_average", {}, "average_models"),
        ("planck_priors", {"questions.priors": {"A": [[0, 4]]}}, "other_priors"),
        ("planck_null", {f"questions.null.{key}": value for key, value in FEW_SKIES.items()}, "null_test"),
    ):
        run_reduced_example(name, MOCK | changes, tmp_path)
        assert read_rows(tmp_path / f"{table}.csv")


@pytest.mark.full
@pytest.mark.usefixtures("data_root")
def test_injected_feature_example_gives_a_bayes_factor(tmp_path):
    run_reduced_example(
        "injected_feature", {f"data.likelihoods.0.{key}": value for key, value in SMALL_MAP.items()}, tmp_path
    )
    baseline, knot = read_rows(tmp_path / "evidence.csv")
    assert float(knot["delta_ln_z"]) == pytest.approx(float(knot["ln_z"]) - float(baseline["ln_z"]), abs=0.01)


def run_reduced_example(name, changes, directory):
    plan = Plan.of(apply_overrides(tomllib.loads((EXAMPLES / f"{name}.toml").read_text()) | REDUCED_SETTINGS, changes))
    assert parallel.run(lambda pool: run_grid(plan, directory, pool), 1) == {}
    assert not collect(directory, figures=False).report_input.problems


def read_rows(path):
    return list(csv.DictReader(path.read_text(encoding="utf-8-sig").splitlines()))
