"""Planck's batched likelihoods, against clik and published values."""

import pickle

import numpy as np
import pytest

from knotsky_hpc.datasets.catalogue import CATALOGUE, DEFAULT_DOWNLOADS
from knotsky_hpc.datasets.lookup import load_data_set
from knotsky_hpc.foundations.priors import Normal
from knotsky_hpc.likelihoods.batches import evaluate_single_point
from knotsky_hpc.likelihoods.interface import HasBandpowers, get_cross_validation_role
from knotsky_hpc.likelihoods.simall import make_differentiable

UNIT_CALIBRATION = {"A_planck": 1.0}


def perturb_spectra(spectra, rng, size):
    ell = np.arange(len(spectra["tt"]))
    return {
        name: values * np.exp(size * (rng.normal() + np.sin(rng.uniform(0, 1) * ell + rng.uniform(0, 7))))
        for name, values in spectra.items()
    }


def replace_multipole(spectra, name, ell, value):
    return spectra | {name: np.where(np.arange(len(spectra[name])) == ell, value, spectra[name])}


@pytest.mark.full
@pytest.mark.parametrize(
    ("name", "calibrated", "uncalibrated"),
    [
        ("planck2018.lowl_TT", 23.25148, 23.31709),
        ("planck2018.lowl_EE", 396.04993, 396.09648),
        ("planck2018.lensing", 8.86796, 8.89577),
        ("planck2018.lite_TTTEEE", 584.57262, 585.47457),
        ("planck2018.lite_TT", 207.19793, 208.03834),
    ],
)
def test_best_fit_gives_reference_chi_squared(best_fit, name, calibrated, uncalibrated):
    likelihood, calibration = load_data_set(name).likelihood, np.array([1.000442, 1])
    bands = np.tile(likelihood.windows(best_fit), (2, 1))
    expected = [calibrated, uncalibrated]
    assert -2 * likelihood(bands, {"A_planck": calibration}) == pytest.approx(expected, abs=1e-5)
    assert -2 * likelihood(bands.astype(np.float32), {"A_planck": calibration}) == pytest.approx(expected, abs=1e-3)
    assert [-2 * likelihood.exact(best_fit, {"A_planck": A}) for A in calibration] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("name", DEFAULT_DOWNLOADS)
def test_batched_ln_l_matches_clik(planck_spectra, name, capsys):
    likelihood, rng = pickle.loads(pickle.dumps(load_data_set(name).likelihood)), np.random.default_rng(2)
    points = [perturb_spectra(planck_spectra, rng, size) for size in np.geomspace(1e-3, 0.5, 16)]
    calibration = rng.normal(1, 0.01, len(points))
    exact = [likelihood.exact(point, {"A_planck": A}) for point, A in zip(points, calibration, strict=True)]
    batched = likelihood(np.array([likelihood.windows(point) for point in points]), {"A_planck": calibration})
    assert np.isfinite(exact).sum() > 12
    assert batched == pytest.approx(exact, rel=1e-9, abs=1e-9)
    assert likelihood.nuisance == {"A_planck": Normal(1, 0.0025)}
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize("name", DEFAULT_DOWNLOADS)
def test_ln_l_is_independent_of_batch_layout_and_dtype(planck_spectra, name):
    likelihood, rng = load_data_set(name).likelihood, np.random.default_rng(3)
    bands = (likelihood.windows(planck_spectra) * rng.normal(1, 0.01, (37, likelihood.windows.size))).astype(np.float32)
    nuisance = {"A_planck": rng.normal(1, 0.0025, (37, 2))[:, 0]}
    expected = likelihood(bands.astype(np.float64), nuisance)
    padded = np.pad(bands, ((0, 0), (3, 3)))
    for view in (bands, padded[:, 3:-3], padded.T.copy()[3:-3].T):
        assert likelihood(view, nuisance).dtype == np.float64
        assert np.array_equal(likelihood(view, nuisance), expected)
    assert likelihood(bands[:0], {"A_planck": np.ones(0)}).shape == (0,)
    with pytest.raises(ValueError, match="bands of shape"):
        likelihood(padded, nuisance)
    with pytest.raises(ValueError, match="nuisance parameter of shape"):
        likelihood(bands, {"A_planck": np.ones(3)})


@pytest.mark.parametrize("name", DEFAULT_DOWNLOADS)
def test_non_finite_value_rejects_only_its_point(planck_spectra, name):
    likelihood = load_data_set(name).likelihood
    spectrum, (ell, _) = next(iter(CATALOGUE[name].ranges.items()))
    for value in (np.nan, np.inf, -np.inf):
        invalid_spectra = replace_multipole(planck_spectra, spectrum, ell, value)
        assert (
            likelihood.exact(invalid_spectra, UNIT_CALIBRATION)
            == evaluate_single_point(likelihood, invalid_spectra, UNIT_CALIBRATION)
            == -np.inf
        )
        bands = np.tile(likelihood.windows(planck_spectra), (3, 1))
        bands[1, -1] = value
        ln_l = likelihood(bands, {"A_planck": np.ones(3)})
        assert ln_l[0] == ln_l[2] > ln_l[1] == -np.inf
    for calibration in ({"A_planck": 0.0}, {"A_planck": np.nan}):
        assert (
            likelihood.exact(planck_spectra, calibration)
            == evaluate_single_point(likelihood, planck_spectra, calibration)
            == -np.inf
        )


@pytest.mark.parametrize("ell", [2, 29])
def test_simall_is_finite_only_within_table(planck_spectra, ell):
    simall = load_data_set("planck2018.lowl_EE").likelihood
    for value, is_finite in [(-1e-9, False), (0, True), (0.29999, True), (0.3, False), (1e30, False)]:
        spectra = replace_multipole(planck_spectra, "ee", ell, value)
        assert evaluate_single_point(simall, spectra, UNIT_CALIBRATION) == pytest.approx(
            simall.exact(spectra, UNIT_CALIBRATION)
        )
        assert np.isfinite(simall.exact(spectra, UNIT_CALIBRATION)) == is_finite


def test_commander_bounds_match_clik(planck_spectra):
    commander = load_data_set("planck2018.lowl_TT").likelihood
    for ell, (low, high) in enumerate(commander.splines.bounds, start=2):
        edges = [(low * (1 - 1e-9), False), (low * (1 + 1e-9), True), (high * (1 - 1e-9), True)]
        for value, is_finite in [*edges, (high * (1 + 1e-9), False), (-low, False)]:
            spectra = replace_multipole(planck_spectra, "tt", ell, value)
            exact = commander.exact(spectra, UNIT_CALIBRATION)
            assert evaluate_single_point(commander, spectra, UNIT_CALIBRATION) == pytest.approx(exact, abs=1e-8)
            assert np.isfinite(exact) == is_finite


def test_commander_matches_clik_throughout_bounds(planck_spectra):
    commander, rng = load_data_set("planck2018.lowl_TT").likelihood, np.random.default_rng(4)
    powers = np.exp(rng.uniform(*np.log(commander.splines.bounds.T), (100, 28)))
    exact = [commander.exact({"tt": np.pad(power, (2, 0))}, UNIT_CALIBRATION) for power in powers]
    assert commander(powers, {"A_planck": np.ones(100)}) == pytest.approx(exact, abs=1e-8)


@pytest.mark.parametrize("name", ["planck2018.lite_TT", "planck2018.lite_TTTEEE"])
def test_plik_lite_bandpowers_are_means_of_D_l(planck_spectra, name):
    likelihood = load_data_set(name).likelihood
    assert isinstance(likelihood, HasBandpowers)
    levels = {"tt": 3.0, "te": -1.0, "ee": 2.0}
    flat = {spectrum: np.full(2509, level) for spectrum, level in levels.items()}
    expected = [levels[spectrum] / 4 for spectrum in likelihood.bandpowers.spectrum]
    assert likelihood.predict_bandpowers(flat, {"A_planck": 2.0}) == pytest.approx(expected)


@pytest.mark.full
def test_plik_lite_errors_match_data_file(data_root):
    copy = load_data_set("planck2018.lite_TTTEEE")
    ell, value, error = np.loadtxt(copy.path / "clik/lkl_0/_external/cl_cmb_plik_v22.dat").T
    bands, to_D_l = copy.likelihood.bandpowers, ell * (ell + 1) / (2 * np.pi)
    assert bands.value / bands.error == pytest.approx(value / error, rel=1e-4)
    assert bands.value == pytest.approx(value * to_D_l, rel=0.01)


@pytest.mark.full
@pytest.mark.parametrize("name", ["planck2018.lite_TT", "planck2018.lite_TTTEEE", "planck2018.lensing"])
def test_best_fit_residuals_are_consistent_with_errors(best_fit, name):
    likelihood = load_data_set(name).likelihood
    bands = likelihood.bandpowers
    residuals = (bands.value - likelihood.predict_bandpowers(best_fit, {"A_planck": 1.000442})) / bands.error
    assert 0.5 < np.mean(residuals**2) < 1.5  # Wide, as neighbouring bands are correlated.
    for spectrum, ell in zip(bands.spectrum, bands.ell, strict=True):
        low, high = CATALOGUE[name].ranges[spectrum]
        assert low < ell < high


@pytest.mark.full
def test_differentiable_simall_approximates_table_without_steps(best_fit):
    piecewise_constant, factors = load_data_set("planck2018.lowl_EE").likelihood, np.linspace(0.5, 2, 2001)
    bands, unit = np.outer(factors, piecewise_constant.windows(best_fit)), {"A_planck": np.ones(len(factors))}
    step_ln_l, smooth_ln_l = piecewise_constant(bands, unit), make_differentiable(piecewise_constant)(bands, unit)
    assert abs(smooth_ln_l - step_ln_l).max() < 0.05
    assert abs(np.mean(smooth_ln_l - step_ln_l)) < 0.005
    assert abs(np.diff(smooth_ln_l, 2)).max() < 0.001 * abs(np.diff(step_ln_l, 2)).max()
    assert np.isfinite(make_differentiable(piecewise_constant)(100 * bands, unit)).all()


def test_cross_validation_roles(planck_spectra):
    roles = [
        get_cross_validation_role(load_data_set(f"planck2018.{name}").likelihood)
        for name in ("lite_TT", "lowl_TT", "lowl_EE", "lensing")
    ]
    assert roles == ["bands", "low_l", "tau", "alternate"]
