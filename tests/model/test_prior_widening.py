"""The power-law fit, and the default ranges that it widens."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm

from knotsky_hpc import Analysis
from knotsky_hpc.campaign.plan import Plan
from knotsky_hpc.foundations.priors import Uniform
from knotsky_hpc.model.fitting.power_law import fit_power_law
from knotsky_hpc.report.collect import collect
from knotsky_hpc.results.power_law import PowerLawFit

RED_SKY = {"name": "mock", "spectra": "TT", "lmax": 500, "truth": {"parameters": {"ln_A_s": 3.044, "n_s": 0.87}}}
COSMOLOGY = {"omega_b": 0.02237, "omega_cdm": 0.12, "h": 0.6736, "tau": 0.0544}


def make_analysis(spectrum, priors=None, **sections):
    document = {"model": {"spectrum": spectrum}, "data": {"likelihoods": [RED_SKY]}, **sections}
    return Analysis(document | {"priors": COSMOLOGY | (priors or {})})


def make_fit(n_s, n_s_sd=0.01, ln_A_s=3.0):
    return PowerLawFit(ln_A_s=ln_A_s, ln_A_s_sd=0.01, n_s=n_s, n_s_sd=n_s_sd, correlation=0.0)


@pytest.mark.parametrize("tau", [0.0544, [0.02, 0.2]], ids=["Laplace", "Metropolis"])
def test_fit_matches_importance_sampling(tau):
    analysis = make_analysis("power_law", {"tau": tau})
    fit, rng = fit_power_law(analysis.model), np.random.default_rng(0)
    # The data constrain ln_A_s - 2 tau, so the draws are uniform in that.
    tau_draws = rng.uniform(*np.broadcast_to(tau, 2), 20_000)
    columns = {"tau": tau_draws, "ln_A_s": 2 * tau_draws + rng.uniform(2.8, 3.1, 20_000)}
    columns["n_s"] = rng.uniform(0.8, 0.96, 20_000)
    ln_l = analysis.log_likelihood(np.column_stack([columns[name] for name in analysis.names]))
    weights = np.exp(ln_l - ln_l.max())
    log_power_at_k_min = columns["ln_A_s"] + (columns["n_s"] - 1) * math.log(1e-6 / 0.05)
    for lnk, draws in (
        (None, columns["n_s"]),
        (math.log(0.05), columns["ln_A_s"]),
        (math.log(1e-6), log_power_at_k_min),
    ):
        marginal = fit.compute_marginal(lnk)
        assert marginal.mean == pytest.approx(np.average(draws, weights=weights), abs=0.25 * marginal.stdev)
        assert marginal.stdev == pytest.approx(np.sqrt(np.cov(draws, aweights=weights)), rel=0.15)


def test_every_knot_model_gets_one_range_for_any_seed():
    analyses = make_analysis("LS_0"), make_analysis("CS_3", {"lnk_1": -9}, sampler={"seed": 7})
    ranges = {
        prior for each in analyses for name, prior in each.prepare_model().parameters.priors.items() if name[0] == "A"
    }
    (prior,) = ranges
    # The true A_0 is 3.044 + 0.13 ln(5e4) = 4.45.
    assert prior.low == -2
    assert 4.6 < prior.high < 5.5


def test_prior_transform_uses_the_widened_range_before_any_run():
    assert make_analysis("LS_0").prior_transform([1, 0])[0] > 4.6


def test_planning_fits_nothing(monkeypatch):
    monkeypatch.setattr(Analysis, "load_model", lambda *_: pytest.fail("The plan loaded the data."))
    assert len(Plan.of({"data": {"likelihoods": [RED_SKY]}, "grid": {"model.spectrum": ["LS_1"]}}).tasks) == 2


def test_range_is_the_fit_plus_five_sigma_rounded_outward():
    # A_0 = 3 + 0.13 * 10.82 = 4.407, with a standard deviation of 0.1087.
    assert make_analysis("LS_2").resolve_priors(make_fit(0.87)).priors["A_2"] == Uniform(-2, 5.0)
    priors = make_analysis("running").resolve_priors(make_fit(0.803, ln_A_s=3.92)).priors
    assert (priors["n_s"], priors["ln_A_s"]) == (Uniform(0.75, 1.2), Uniform(2.5, 4.0))


@pytest.mark.parametrize(("excluded_fraction", "is_widened"), [(0.049, False), (0.051, True)])
def test_threshold_is_five_percent(excluded_fraction, is_widened):
    fit = make_fit(1.2 - 0.01 * norm.isf(excluded_fraction))
    assert (make_analysis("power_law").resolve_priors(fit).priors["n_s"].high > 1.2) == is_widened


def test_user_priors_are_never_widened():
    priors = make_analysis("LS_1", {"a_0": [-2, 4]}).resolve_priors(make_fit(0.87)).priors
    assert (priors["A_0"].high, priors["A_1"].high) == (4, 5.0)
    analysis = make_analysis("LS_1", {"A": [-2, 4]})
    assert analysis.resolve_priors(make_fit(0.87)).priors == analysis.parameters.priors


def test_weak_data_widen_a_range_only_if_they_disfavour_it():
    analysis = make_analysis("power_law")
    assert analysis.resolve_priors(make_fit(0.9, n_s_sd=0.2)).priors == analysis.parameters.priors
    assert analysis.resolve_priors(make_fit(0.3, n_s_sd=0.2)).priors["n_s"].low <= -0.7


@given(st.floats(0.5, 1.5), st.floats(1e-3, 0.07), st.floats(0, 6))
def test_resolved_range_contains_the_default_and_never_truncates(n_s, n_s_sd, ln_A_s):
    fit = make_fit(n_s, n_s_sd, ln_A_s)
    prior = make_analysis("LS_1").resolve_priors(fit).priors["A_1"]
    assert prior.low <= -2
    assert prior.high >= 4
    assert all(fit.compute_excluded_fraction(lnk, prior.low, prior.high) <= 0.05 for lnk in (math.log(1e-6), 0))


@pytest.mark.full
def test_red_power_law_gives_no_evidence_for_knots(tmp_path):
    results = [make_analysis(name, verification={"pilot": 4}).run(tmp_path / name, 1) for name in ("LS_0", "LS_1")]
    assert results[1].ln_z - results[0].ln_z < 1
    assert results[1].power_law.widened == dict.fromkeys(("A_0", "A_1", "A_2"), (-2, 4))
    assert "no appreciable evidence for knots" in collect(tmp_path, figures=False).summary


@pytest.mark.full
@pytest.mark.parametrize(
    ("likelihoods", "is_widened"),
    [
        ([f"planck2018.{name}" for name in ("lite_TT", "lowl_TT", "lowl_EE", "lensing")], False),
        (["planck2018.lowl_TT"], False),
        (["spt_sz.TT"], True),
    ],
)
def test_planck_keeps_the_default_range_and_spt_does_not(likelihoods, is_widened, data_root):
    analysis = Analysis({"model": {"spectrum": "LS_3"}, "data": {"likelihoods": likelihoods}})
    assert (analysis.prepare_model().parameters.priors != analysis.parameters.priors) == is_widened
