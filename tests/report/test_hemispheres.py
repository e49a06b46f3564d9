"""The section on the hemispheres, for a Gaussian likelihood whose Bayes factors are known."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import norm

from knotsky_hpc.report.collect import collect
from knotsky_hpc.report.figures.hemispheres import plot_asymmetry
from knotsky_hpc.report.figures.selection import FigureSelection
from knotsky_hpc.results.samples import Samples, WeightedSamples

MEASURED, ERRORS = np.array([0.15, -0.02]), np.array([0.1, 0.03])


def compute_log_bayes_factor(width):
    return np.sum(norm.logpdf(MEASURED, 0, np.hypot(ERRORS, width)) - norm.logpdf(MEASURED, 0, ERRORS))


@pytest.fixture
def write_hemisphere_run(write_run, tmp_path):
    def write_files(name, width, sd=None, **options):
        entry = {"name": "map", "hemisphere": "both", "difference": {"k": [0.001, 0.01], "width": width}}
        prior = {"kind": "normal", "mean": 0.0, "sd": sd or width}
        options["priors"] = dict.fromkeys(("dA_1", "dA_2") if width else (), prior) | options.get("priors", {})
        write_run(
            name,
            "LS_0",
            -50 + compute_log_bayes_factor(width),
            0.01,
            samples=True,
            settings={"data": {"likelihoods": [entry]}},
            **options,
        )
        if width:
            shrinkage = width**2 / (width**2 + ERRORS**2)
            dA = np.random.default_rng(0).normal(shrinkage * MEASURED, np.sqrt(shrinkage) * ERRORS, (900, 2))
            posterior = WeightedSamples(dA, np.zeros(900), np.full(900, 1 / 900))
            replace(Samples.load(tmp_path / name), names=["dA_1", "dA_2"], posterior=posterior).save_to_directory(
                tmp_path / name
            )

    return write_files


def test_direct_and_reweighted_bayes_factors_are_the_closed_form(write_hemisphere_run, read_csv, tmp_path):
    for width in (0.0, 0.04, 0.3):
        write_hemisphere_run(f"w{width}", width)
    collected = collect(tmp_path, figures=False)
    rows = {float(row["width"]): row for row in read_csv("hemispheres")}
    assert [width for width, row in rows.items() if row["direct"]] == [0.04, 0.3]
    assert float(rows[0.3]["direct"]) == pytest.approx(compute_log_bayes_factor(0.3))
    assert {0.02, 0.1, 0.2} <= set(rows)
    assert 0.005 not in rows
    for width, row in rows.items():
        if row["reweighted"]:
            assert float(row["reweighted_err"]) < 0.08
            assert float(row["reweighted"]) == pytest.approx(
                compute_log_bayes_factor(width), abs=3 * float(row["reweighted_err"])
            )
    assert f"{compute_log_bayes_factor(0.3):+.2f} ± 0.01 at a prior width of 0.3 (disfavoured)" in collected.summary
    (captioned,) = plot_asymmetry(FigureSelection.from_report_input(collected.report_input))
    (median,) = (line.get_ydata() for line in captioned.figure.axes[1].lines if line.get_label() == "median")
    np.testing.assert_allclose(median[[0, -1]], MEASURED * 0.09 / (0.09 + ERRORS**2), atol=0.015)


@pytest.mark.parametrize(
    "other", [{"data": {"map.north.pixels": "another"}}, {"priors": {"h": {"kind": "uniform", "low": 0, "high": 1}}}]
)
def test_a_run_on_other_data_or_priors_is_no_baseline(write_hemisphere_run, tmp_path, other):
    write_hemisphere_run("one", 0.0, **other)
    write_hemisphere_run("two", 0.1)
    assert "add a run with difference.width = 0" in collect(tmp_path, figures=False).summary
    assert not (tmp_path / "hemispheres.csv").exists()


def test_run_whose_priors_override_the_width_is_excluded(write_hemisphere_run, tmp_path):
    write_hemisphere_run("one", 0.0)
    write_hemisphere_run("two", 0.1, sd=0.5)
    collect(tmp_path, figures=False)
    assert not (tmp_path / "hemispheres.csv").exists()
