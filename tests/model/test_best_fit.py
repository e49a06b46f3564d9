"""The optimised best fit, its chi-squared, and the causes of a rejected point."""

import json
from itertools import pairwise

import numpy as np
import pytest
from scipy import optimize, stats

from knotsky_hpc import Analysis, KnotskyError, Result, Samples
from knotsky_hpc.cli.summary import format_summary
from knotsky_hpc.foundations.windows import Windows
from knotsky_hpc.likelihoods.interface import Bandpowers
from knotsky_hpc.likelihoods.wishart import WishartBandpowers
from knotsky_hpc.model.exact import ExactEvaluation, ExactLikelihood
from knotsky_hpc.model.fitting.goodness_of_fit import find_saturated_fit
from knotsky_hpc.model.fitting.search import find_best_point
from knotsky_hpc.model.point import get_fiducial_point

COSMOLOGY = {"omega_b": 0.02237, "omega_cdm": 0.12, "h": 0.6736, "tau": 0.0544}
EDGES = np.arange(50, 1001, 50)
PLANCK = ["planck2018.lite_TT", "planck2018.lowl_TT", "planck2018.lowl_EE", "planck2018.lensing"]
OSCILLATION = """
import numpy as np

def oscillation(k, ln_A_s, n_s, size, omega, phase):
    x = np.log(k / 0.05)
    return 1e-10 * np.exp(ln_A_s + (n_s - 1) * x) * (1 + size * np.cos(omega * x + 2 * np.pi * phase))

def undefined_at_zero(k, ln_A_s, n_s, size):
    return oscillation(k, ln_A_s, n_s, size**2 / size, 3.0, 0.0)
"""


@pytest.fixture(scope="module")
def compute_bands():
    """compute_bands(factor, edges): band means of the emulator's TT, for Planck's power law times factor(ln k)."""
    likelihood = {"name": "mock", "spectra": "TT", "lmax": 60}
    model = Analysis(
        {"model": {"spectrum": "power_law"}, "data": {"likelihoods": [likelihood]}, "priors": COSMOLOGY}
    ).model
    values = get_fiducial_point(model)[:, None]

    def compute_test_bands(factor=np.ones_like, edges=EDGES):
        log_power = model.layout.get_log_power(values)
        tt = model.emulated.compute_spectra(values, lambda lnk: log_power(lnk) + np.log(factor(lnk)))["tt"][0]
        return np.array([tt[low:high].mean() for low, high in pairwise(edges)])

    return compute_test_bands


@pytest.fixture
def create_analysis(tmp_path):
    """create_analysis(spectrum, bands, errors, priors, **sections), on Gaussian TT bands between EDGES."""

    def create_test_analysis(spectrum, bands, errors, priors=None, **sections):
        rows = np.column_stack([EDGES[:-1], EDGES[1:] - 1, bands, errors])
        np.savetxt(tmp_path / "bands.txt", rows, fmt="%d %d %.8g %.8g", header="lmin lmax value error")
        source = {"path": str(tmp_path / "bands.txt"), "spectrum": "TT", "quantity": "D_l", "units": "uK^2"}
        return Analysis(
            {
                "model": {"spectrum": spectrum},
                "data": {"likelihoods": [{"name": "bandpowers", **source}]},
                "priors": COSMOLOGY | (priors or {}),
                **sections,
            }
        )

    return create_test_analysis


def add_noise(bands, fraction):
    return bands * (1 + fraction * np.random.default_rng(1).standard_normal(len(bands))), fraction * bands


def test_best_fit_is_the_least_squares_solution(create_analysis, compute_bands):
    data, errors = add_noise(compute_bands(), 0.01)
    analysis = create_analysis("power_law", data, errors)
    fit = analysis.find_best_fit()

    def compute_residuals(point):
        values = analysis.parameters.insert_fixed_values(point[None])
        tt = analysis.model.emulated.compute_spectra(values)["tt"][0]
        return (data - [tt[low:high].mean() for low, high in pairwise(EDGES)]) / errors

    expected = optimize.least_squares(compute_residuals, [3.0, 1.0], diff_step=1e-3)
    (name,) = fit.chi2
    assert list(fit.parameters.values()) == pytest.approx(expected.x, abs=3e-4)
    assert fit.chi2[name] == fit.deviance[name] == pytest.approx(2 * expected.cost, abs=0.1)
    assert fit.ln_l == pytest.approx(analysis.log_likelihood(list(fit.parameters.values())), abs=5e-3)
    assert (fit.band_count[name], fit.poorly_fitted_likelihoods) == (19, [])
    assert fit.p_value[name] == pytest.approx(stats.chi2.sf(fit.chi2[name], 19))
    assert analysis.find_best_fit() == fit


def test_gaussian_prior_pulls_the_best_fit_but_is_not_in_ln_l(create_analysis, compute_bands):
    bands = compute_bands()
    truth = create_analysis("power_law", bands, 0.01 * bands).find_best_fit().parameters
    # Each band measures ln_A_s to 0.01. A prior of the same total weight moves it half of the way.
    sd = 0.01 / np.sqrt(19)
    priors = {"n_s": truth["n_s"], "ln_A_s": {"normal": [truth["ln_A_s"] + 4 * sd, sd]}}
    fit = create_analysis("power_law", bands, 0.01 * bands, priors).find_best_fit()
    assert fit.parameters["ln_A_s"] == pytest.approx(truth["ln_A_s"] + 2 * sd, abs=0.1 * sd)
    assert (fit.prior_chi2, -2 * fit.ln_l) == pytest.approx((4, 4), abs=0.3)


@pytest.mark.parametrize(
    "spectra", [("LS_0", "LS_1", "LS_2", "LS_3"), ("CS_0", "CS_1", "CS_2"), ("power_law", "running")]
)
def test_best_fit_never_decreases_for_a_containing_model(create_analysis, compute_bands, spectra):
    data, errors = add_noise(compute_bands(), 0.01)
    ln_l = [create_analysis(spectrum, data, errors).find_best_fit().ln_l for spectrum in spectra]
    assert np.diff(ln_l).min() > -1e-6
    assert ln_l[-1] > ln_l[0] + 0.01


def test_knot_with_its_own_prior_finds_a_break(create_analysis, compute_bands):
    bands = compute_bands(lambda lnk: np.exp(-0.1 * np.maximum(lnk + 3.7, 0)))
    fit = create_analysis("LS_2", bands, 0.003 * bands, {"lnk_1": -9.0, "lnk_2": [-6, -1]}).find_best_fit()
    assert fit.parameters["lnk_2"] == pytest.approx(-3.7, abs=0.05)
    assert fit.ln_l > -0.05


def test_highest_of_many_peaks_is_found(create_analysis, compute_bands, tmp_path, monkeypatch):
    (tmp_path / "many_peaks.py").write_text(OSCILLATION)
    monkeypatch.syspath_prepend(tmp_path)
    bands = compute_bands(lambda lnk: 1 + 0.05 * np.cos(9.3 * (lnk - np.log(0.05)) + 2 * np.pi * 0.7))
    priors = {"size": [0, 0.1], "omega": {"log_uniform": [1, 12]}, "phase": {"range": [0, 1], "periodic": True}}
    fit = create_analysis("many_peaks:oscillation", bands, 0.003 * bands, priors).find_best_fit()
    assert [fit.parameters[name] for name in priors] == pytest.approx([0.05, 9.3, 0.7], rel=0.02)


@pytest.mark.parametrize("prior", [[0, 0.1], [-0.1, 0.1]])
def test_formula_is_not_evaluated_at_a_bound_or_at_zero(create_analysis, compute_bands, tmp_path, monkeypatch, prior):
    (tmp_path / "singular_form.py").write_text(OSCILLATION)
    monkeypatch.syspath_prepend(tmp_path)
    bands = compute_bands()
    fit = create_analysis("singular_form:undefined_at_zero", bands, 0.01 * bands, {"size": prior}).find_best_fit()
    assert fit.ln_l >= create_analysis("power_law", bands, 0.01 * bands).find_best_fit().ln_l - 1e-3


def test_shifted_bands_do_not_fit(create_analysis, compute_bands, tiny_result):
    bands = compute_bands(edges=EDGES + 2)
    fit = create_analysis("power_law", bands, 0.003 * bands).find_best_fit()
    (chi2,) = fit.chi2.values()
    assert chi2 == pytest.approx(190, rel=0.15)
    result = Result.load(tiny_result).model_copy(update={"best_fit": fit})
    assert result.has_poor_fit
    assert f"does not fit the data: chi-squared is {chi2:.1f} for 19 bands" in format_summary(result, tiny_result)


def test_run_reports_its_best_fit_everywhere(tiny_result):
    result, samples = Result.load(tiny_result), Samples.load(tiny_result)
    fit = result.best_fit
    assert result.max_ln_l == fit.ln_l == pytest.approx(-sum(fit.chi2.values()) / 2)
    assert fit.ln_l >= samples.posterior.ln_l.max() - result.verification.shift - 0.02
    assert {name: result.parameters[name].best for name in fit.parameters} == fit.parameters
    expected = fit.parameters["ln_A_s"] + (fit.parameters["n_s"] - 1) * (samples.bands.lnk - np.log(0.05))
    assert samples.bands.best == pytest.approx(expected)
    assert fit.band_count == {"mock": len(samples.fits["mock tt"].value)}
    assert not result.has_poor_fit
    assert f"chi-squared {fit.chi2['mock']:.1f} for {fit.band_count['mock']} bands" in format_summary(
        result, tiny_result
    )


def test_result_without_a_best_fit_loads(tiny_result, tmp_path):
    record = json.loads((tiny_result / "result.json").read_text())
    del record["best_fit"]
    for estimate in record["parameters"].values():
        del estimate["lower_limit_95"], estimate["upper_limit_95"], estimate["modes"]
    (tmp_path / "result.json").write_text(json.dumps(record))
    result = Result.load(tmp_path)
    assert (result.best_fit, result.has_poor_fit) == (None, False)
    assert "Best fit" not in format_summary(result, tmp_path)


def test_deviance_of_skewed_bands_has_a_chi_squared_mean():
    count, rng = 400, np.random.default_rng(0)
    dof, truth = np.full(count, 21.0), np.ones(count)
    bandpowers = Bandpowers(("tt",) * count, np.arange(count), rng.chisquare(dof) / dof, np.sqrt(2 / dof))
    likelihood = WishartBandpowers(Windows({"tt": np.eye(count)}), bandpowers, np.zeros((1, count)), dof)
    saturated = find_saturated_fit(likelihood)
    expected = 2 * (stats.gamma.logpdf(1, dof / 2, scale=2 / dof) - np.log(bandpowers.value)).sum()
    expected -= 2 * stats.gamma.logpdf(bandpowers.value, dof / 2, scale=2 / dof).sum()
    assert 2 * (saturated.ln_l - likelihood(truth[None], {})[0]) == pytest.approx(expected)
    assert expected == pytest.approx(saturated.band_count, rel=0.2)


def test_class_method_reports_the_likelihood_of_class(create_analysis, compute_bands):
    data, errors = add_noise(compute_bands(), 0.01)
    analysis = create_analysis("power_law", data, errors, theory={"method": "class", "nonlinear": "none"})
    fit = analysis.find_best_fit()
    by_emulator = create_analysis("power_law", data, errors, theory={"nonlinear": "none"}).find_best_fit()
    assert fit.parameters == by_emulator.parameters
    assert 0 < abs(fit.ln_l - by_emulator.ln_l) < 0.2


def test_class_method_leaves_the_maximum_of_an_inaccurate_emulator(create_analysis, compute_bands, monkeypatch):
    bands = compute_bands()
    model = create_analysis("power_law", bands, 0.01 * bands).prepare_model()
    expected = find_best_point(model, "table").record.parameters

    def evaluate_with_offset(_, point):
        shifted = point.copy()
        shifted[model.parameters.rows["ln_A_s"]] += 0.02
        return ExactEvaluation(model.emulated.compute_terms(shifted[:, None])[:, 0], None)

    monkeypatch.setattr(ExactLikelihood, "evaluate", evaluate_with_offset)
    found = find_best_point(model, "class").record.parameters
    assert found == pytest.approx(expected | {"ln_A_s": expected["ln_A_s"] - 0.02}, abs=1e-3)


def test_rejected_cosmology_shows_the_message_of_class(create_analysis, compute_bands):
    bands = compute_bands()
    evaluated = create_analysis("power_law", bands, 0.01 * bands, {"omega_b": [0.005, 0.1]}).evaluate({"omega_b": 0.05})
    (cause,) = evaluated.rejections
    assert cause.startswith("CLASS rejects this point: ")
    assert "BBN" in cause
    analysis = create_analysis("power_law", bands, 0.01 * bands, {"omega_b": 0.05}, theory={"method": "class"})
    with pytest.raises(KnotskyError, match=r"No best fit.*BBN"):
        analysis.find_best_fit()


@pytest.mark.full
@pytest.mark.usefixtures("data_root")
def test_planck_power_law_has_the_published_chi_squared():
    fit = Analysis({"model": {"spectrum": "power_law"}, "data": {"likelihoods": PLANCK}}).find_best_fit()
    assert list(fit.band_count.values()) == [215, 28, 28, 9]
    # Planck's own best-fit spectrum gives 23.3, 396.1 and 8.9 for the last three.
    assert list(fit.chi2.values())[1:] == pytest.approx([23.3, 396.1, 8.9], abs=0.5)
    assert min(fit.p_value.values()) > 0.1
