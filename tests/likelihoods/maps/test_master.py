"""The MASTER likelihood: its closed form, and its bias and coverage over realisations."""

import healpy as hp
import numpy as np
import pytest
from scipy.stats import chi2

from knotsky_hpc.likelihoods.maps.estimation import compute_bin_edges, estimate_bandpowers
from knotsky_hpc.likelihoods.maps.master import POINT_SOURCE_PRIORS, MasterBandpowers, MasterLikelihood
from knotsky_hpc.sky.apodise import apodise_mask
from knotsky_hpc.sky.dipole import remove_dipole
from knotsky_hpc.sky.frames import to_unit_vector
from knotsky_hpc.sky.masks import make_latitude_mask
from knotsky_hpc.sky.master import MaskSpectra, MasterEstimator
from knotsky_hpc.sky.observation import Observation
from knotsky_hpc.sky.simulate import simulate_gaussian_sky

ELL = np.arange(96)
D_L = 1000 + 15.0 * ELL
BEAM = hp.gauss_beam(np.radians(2.5), 95)
NOISE, POINT_SOURCE_POWER, REALISATION_COUNT = 2000.0, 1e6, 200


def test_single_bin_matches_chi_squared_density():
    nu, one = 30, np.ones(1)
    measured = MasterBandpowers(
        one, 900 * one, 100 * one, np.ones((1, 1)), one, 700 * one, np.array([[2 * 800**2 / nu]]), one
    )
    totals = np.array([1000.0, 400, 3000])
    expected = chi2.logpdf(1000, nu, scale=totals / nu)
    ln_l = MasterLikelihood(measured, POINT_SOURCE_PRIORS)(totals[:, None] - 150, {"A_ps": np.full(3, 50.0)})
    np.testing.assert_allclose(ln_l, expected - expected[0], atol=1e-9)
    assert (MasterLikelihood(measured, {})(np.array([[-200], [np.nan], [np.inf]]), {}) == -np.inf).all()


@pytest.mark.parametrize(("lmin", "lmax", "width"), [(31, 1750, None), (31, 35, None), (100, 250, 7), (31, 64, 500)])
def test_bin_edges_include_requested_limits(lmin, lmax, width):
    edges = compute_bin_edges(lmin, lmax, width, np.ones(6144))
    assert {2, lmin, lmax + 1, lmax + 251} <= set(edges.tolist())
    assert np.diff(edges).min() >= 5


@pytest.mark.parametrize("has_half_difference", [False, True])
def test_amplitude_posterior_is_unbiased_and_calibrated(has_half_difference):
    mask = make_latitude_mask(32, to_unit_vector(10, 60), 15).astype(np.float32)
    weight, edges = apodise_mask(mask, 30), compute_bin_edges(31, 64, None, BEAM)
    master = MasterEstimator.from_mask_spectra(MaskSpectra.from_mask(weight, edges[-1] - 1), BEAM, edges)
    C_l = (D_L / np.maximum(ELL * (ELL + 1), 1) + POINT_SOURCE_POWER / (3000 * 3001)) * 2 * np.pi * BEAM**2
    noise = np.full(96, 0 if has_half_difference else np.radians(NOISE / 60) ** 2)
    amplitudes, ranks = np.linspace(0.4, 1.8, 500), []
    for seed in range(REALISATION_COUNT):
        values = remove_dipole(simulate_gaussian_sky(C_l, 32, NOISE, seed), mask > 0)
        difference = (
            simulate_gaussian_sky(np.zeros(2), 32, NOISE, REALISATION_COUNT + seed) if has_half_difference else None
        )
        observation = Observation(values, mask < 0, mask, BEAM, noise, difference)
        likelihood = MasterLikelihood(
            estimate_bandpowers(observation, weight, master, edges, 31, 64, np.full(96, 500.0)), POINT_SOURCE_PRIORS
        )
        density = np.exp(
            likelihood(
                np.outer(amplitudes, likelihood.windows({"tt": D_L})), {"A_ps": np.full(500, POINT_SOURCE_POWER)}
            )
        )
        ranks.append(density[amplitudes < 1].sum() / density.sum())
    # Three standard errors. A bias of a quarter of a sigma fails the first.
    assert np.mean(ranks) == pytest.approx(0.5, abs=3 / np.sqrt(12 * REALISATION_COUNT))
    assert np.mean(np.abs(np.array(ranks) - 0.5) < 0.34) == pytest.approx(0.68, abs=0.1)


def test_simulated_bandpowers_have_model_mean_and_scaled_covariance():
    one, correlation = np.ones(2), np.array([[1, -0.3], [-0.3, 1]])
    measured = MasterBandpowers(one, one, 100 * one, np.eye(2), 2 * one, 700 * one, 160**2 * correlation, one)
    likelihood, rng = MasterLikelihood(measured, POINT_SOURCE_PRIORS), np.random.default_rng(0)
    values = np.array(
        [likelihood.simulate_data({"tt": 1400 * one}, {"A_ps": 50}, rng).measured.value for _ in range(4000)]
    )
    np.testing.assert_allclose(values.mean(axis=0), 1500, atol=3 * 320 / np.sqrt(4000))
    np.testing.assert_allclose(np.cov(values.T) / 320**2, correlation, atol=0.07)
