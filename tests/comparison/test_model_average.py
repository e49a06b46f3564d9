"""Divergences and model probabilities, against closed forms and Monte Carlo."""

import math

import numpy as np
import pytest

from knotsky_hpc.comparison.model_average import compute_divergence, compute_model_probabilities


@pytest.mark.parametrize("width", [0.004, 0.3])
def test_the_divergence_of_a_gaussian_from_a_uniform_prior(width):
    rng, equal_weights = np.random.default_rng(0), np.full(20_000, 1 / 20_000)
    actual = compute_divergence(rng.normal(1, width, 20_000), equal_weights, rng.uniform(-2, 4, 20_000), equal_weights)
    assert actual == pytest.approx(math.log(6 / (width * math.sqrt(2 * math.pi * math.e))), abs=0.06)


def test_the_divergence_of_weighted_draws_from_a_gaussian_prior():
    rng, equal_weights = np.random.default_rng(1), np.full(20_000, 1 / 20_000)
    draws, prior = rng.normal(0, 1, (2, 20_000))
    weights = np.exp(draws**2 / 2 - ((draws - 0.5) / 0.4) ** 2 / 2)
    expected = math.log(1 / 0.4) + (0.4**2 + 0.5**2 - 1) / 2
    assert compute_divergence(draws, weights / weights.sum(), prior, equal_weights) == pytest.approx(expected, abs=0.03)
    assert compute_divergence(draws, equal_weights, prior, equal_weights) < 0.02


def test_model_probability_error_matches_monte_carlo_scatter():
    prior, ln_z, errors = np.array([0.5, 0.3, 0.2]), np.array([0.0, 0.4, -1.0]), np.array([0.05, 0.1, 0.02])
    draws = prior * np.exp(np.random.default_rng(0).normal(ln_z, errors, (20_000, 3)))
    scatter = (draws / draws.sum(axis=1, keepdims=True)).std(axis=0)
    assert compute_model_probabilities(prior, ln_z, errors)[1] == pytest.approx(scatter, rel=0.03)
