"""Gaussian bandpowers and their corrections, against SciPy and direct quadrature."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import logsumexp

from knotsky_hpc.foundations.priors import Normal, Uniform
from knotsky_hpc.foundations.windows import Windows
from knotsky_hpc.likelihoods.batches import evaluate_single_point, to_single_point_batch
from knotsky_hpc.likelihoods.corrections import BandpowerCorrections
from knotsky_hpc.likelihoods.gaussian import Term, gaussian
from knotsky_hpc.likelihoods.interface import (
    Bandpowers,
    PartitionableLikelihood,
    compute_normalised_residuals,
    compute_signal_to_noise,
)

PRIORS = {"A": Normal(1, 0.1), "dust": Uniform(0, 3)}


def make_bandpowers(data, covariance):
    return Bandpowers(("tt",) * len(data), np.arange(len(data)), data, np.sqrt(np.diag(covariance)))


def compute_expected_ln_l(data, model, covariance):
    density = stats.multivariate_normal(data, covariance).logpdf
    return density(model) - density(data)


@given(seed=st.integers(0, 2**32), size=st.integers(1, 12), calibration=st.floats(0.5, 2), count=st.integers(1, 4))
def test_full_and_marginal_ln_l_match_scipy(seed, size, calibration, count):
    rng = np.random.default_rng(seed)
    mixing = rng.normal(size=(size, size + 3))
    covariance, (data, offset, dust) = mixing @ mixing.T, rng.normal(size=(3, size))
    spectra, point = {"tt": rng.normal(size=20), "pp": rng.normal(size=20)}, {"A": calibration, "dust": 1.7}
    tt, pp = rng.normal(size=(size, 20)), rng.normal(size=(size, 9))
    terms = [
        Term(Windows({"tt": tt}), {"A": -2}),
        Term(offset),
        Term(dust, {"dust": 1, "A": 3}),
        Term(Windows({"pp": pp})),
    ]
    contributions = [tt @ spectra["tt"] / calibration**2, offset, 1.7 * calibration**3 * dust, pp @ spectra["pp"][:9]]
    likelihood, model = (
        gaussian(make_bandpowers(data, covariance), covariance, terms[:count], PRIORS),
        sum(contributions[:count]),
    )

    assert isinstance(likelihood, PartitionableLikelihood)
    assert likelihood.predict_bandpowers(spectra, point) == pytest.approx(model)
    assert likelihood.exact(spectra, point) == pytest.approx(compute_expected_ln_l(data, model, covariance))
    assert compute_normalised_residuals(likelihood, spectra, point) == pytest.approx(
        (data - model) / np.sqrt(np.diag(covariance))
    )
    assert compute_signal_to_noise(likelihood, spectra, point) == pytest.approx(
        abs(model) / np.sqrt(np.diag(covariance))
    )

    keep = rng.permutation(size) <= rng.integers(size)
    marginal = compute_expected_ln_l(data[keep], model[keep], covariance[np.ix_(keep, keep)])
    assert likelihood.select_bands(keep).exact(spectra, point) == pytest.approx(marginal)

    groups = [np.flatnonzero(keep), np.flatnonzero(~keep)]
    terms = likelihood.build_conditionals(groups)(likelihood.windows(spectra)[None], to_single_point_batch(point))[0]
    assert terms.cumsum() == pytest.approx([marginal, compute_expected_ln_l(data, model, covariance)])


def test_select_bands_trims_unused_windows():
    covariance = 0.5 ** abs(np.subtract.outer(np.arange(6), np.arange(6)))
    rows = np.kron(np.eye(6), np.ones(5))
    windows = Windows({"tt": rows * (np.arange(6) > 1)[:, None], "ee": rows * (np.arange(6) <= 1)[:, None]})
    likelihood = gaussian(make_bandpowers(np.ones(6), covariance), covariance, [Term(windows)], {})
    cut_windows = likelihood.select_bands(np.isin(np.arange(6), [2, 3])).windows
    assert (list(cut_windows.weights), cut_windows.lmax) == (["tt"], 19)


def make_corrected_likelihood(calibration, beam, lognormal):
    """Return a likelihood of eight bands with errors of 10 to 30%, typical of 2005, and its covariance."""
    data = np.linspace(2400, 400, 8)
    errors, offsets = np.linspace(240, 120, 8), np.linspace(-200, 900, 8)
    covariance = np.outer(errors, errors) * (-0.2) ** abs(np.subtract.outer(np.arange(8), np.arange(8)))
    gains = np.array([np.full(8, calibration), beam * np.linspace(0.4, 1, 8) ** 2])
    corrections = BandpowerCorrections(offsets, (data + offsets) * lognormal, gains)
    terms = [Term(Windows({"tt": np.eye(8)}))]
    return gaussian(make_bandpowers(data, covariance), covariance, terms, {}, corrections=corrections), covariance


@pytest.mark.parametrize(
    ("calibration", "beam", "lognormal", "tolerance"),
    [
        (0, 0, np.ones(8), 1e-9),
        (0.2, 0, np.zeros(8), 1e-6),
        (0.046, 0.1, np.ones(8), 0.05),
        (0.04, 0.1, np.arange(8) % 2, 0.05),
        (0.2, 0.08, np.ones(8), 0.05),
    ],
)
@pytest.mark.parametrize("factor", [0.8, 1.0, 1.25])
def test_marginalisation_of_calibration_and_beam_matches_quadrature(calibration, beam, lognormal, tolerance, factor):
    likelihood, covariance = make_corrected_likelihood(calibration, beam, lognormal)
    data, x, gains = likelihood.bandpowers.value, likelihood.corrections.offsets, likelihood.corrections.gains
    model = factor * data * (1 + 0.1 * np.cos(2 * np.arange(8)))

    nodes = np.linspace(-7, 7, 141)
    v = np.array(np.meshgrid(nodes, nodes)).reshape(2, -1, 1)
    scaled_model = model * (1 + gains[0] * v[0]) * (1 + gains[1] * v[1])
    r = np.where(lognormal, (data + x) * np.log((data + x) / np.maximum(scaled_model + x, 1e-9)), data - scaled_model)
    chi2, prior = (r * np.linalg.solve(covariance, r.T).T).sum(axis=1), -(v**2).sum(axis=0)[:, 0] / 2
    expected = logsumexp(prior - chi2 / 2) - logsumexp(prior)
    assert likelihood.exact({"tt": model}, {}) == pytest.approx(expected, abs=1e-3)
    assert evaluate_single_point(likelihood, {"tt": model}, {}) == pytest.approx(expected, abs=tolerance + 1e-5)

    first, second = np.array([5, 0, 2]), np.array([7, 3])
    terms = likelihood.build_conditionals([first, second])(likelihood.windows({"tt": model})[None], {})[0]
    marginals = [likelihood.select_bands(np.isin(np.arange(8), rows)) for rows in (first, [*first, *second])]
    assert terms.cumsum() == pytest.approx(
        [evaluate_single_point(marginal, {"tt": model}, {}) for marginal in marginals]
    )


def test_ln_l_is_finite_and_low_far_from_data():
    likelihood, _ = make_corrected_likelihood(0.2, 0.08, np.ones(8))
    for factors in (np.geomspace(0.7, 1e-3, 60), np.geomspace(1.5, 1e3, 60)):
        bands = likelihood.windows({"tt": np.outer(factors, likelihood.bandpowers.value)})
        ln_l = likelihood(bands, {})
        assert np.isfinite(ln_l).all()
        assert (ln_l[1:] < ln_l[0]).all()
        assert ln_l[20:].max() < -30
    assert likelihood.exact({"tt": np.full(8, np.nan)}, {}) == -np.inf


@pytest.mark.parametrize(("calibration", "lognormal"), [(0, 0), (0, 1), (0.1, 0)])
def test_simulated_data_follow_chi_squared_distribution(calibration, lognormal):
    likelihood, covariance = make_corrected_likelihood(calibration, 0, np.full(8, lognormal))
    spectra, rng = {"tt": 1.1 * likelihood.bandpowers.value}, np.random.default_rng(1)
    draws = [likelihood.simulate_data(spectra, {}, rng) for _ in range(500)]
    assert draws[0].windows is likelihood.windows
    determinant = 1 + calibration**2 * spectra["tt"] @ np.linalg.solve(covariance, spectra["tt"])
    chi2 = np.array([-2 * evaluate_single_point(draw, spectra, {}) for draw in draws]) - np.log(determinant)
    assert stats.kstest(chi2, stats.chi2(8).cdf).pvalue > 0.01
