"""Importance sampling from a Gaussian approximation, against closed forms."""

import math

import numpy as np
import pytest
from scipy.integrate import quad

from knotsky_hpc.sampling.importance import run_importance_sampling
from knotsky_hpc.sampling.problem import SamplingProblem
from knotsky_hpc.sampling.reparameterisation import ConstantApproximation

WIDTH = 0.01


def create_problem(centre, ln_profile):
    """A narrow Gaussian in two columns, times a profile in an ordered pair. The approximation is centred on 0.5."""

    def compute_ln_l(unit):
        return ln_profile(unit[:, 1]) - (((unit[:, 2:] - centre) / WIDTH) ** 2).sum(axis=1) / 2

    approximation = ConstantApproximation(np.array([2, 3]), np.eye(2) / WIDTH, np.full(2, 0.5 / WIDTH))
    return SamplingProblem(compute_ln_l, 4, ordered_groups=((0, 1),), fit_approximation=lambda _: approximation)


def compute_ln_bump(x):
    return np.log(1 + 500 * np.exp(-(((x - 0.7) / 0.002) ** 2) / 2))


@pytest.mark.parametrize(
    ("centre", "ln_profile"), [(0.5, np.zeros_like), (0.5, compute_ln_bump), (0.54, compute_ln_bump)]
)
def test_evidence_and_error_are_correct_with_a_biased_approximation(centre, ln_profile):
    # The larger of two sorted uniform variables has the density 2 x.
    profile = quad(lambda x: 2 * x * np.exp(ln_profile(x)), 0, 1, points=[0.69, 0.7, 0.71])[0]
    expected = math.log(profile * 2 * math.pi * WIDTH**2)
    samples = [
        run_importance_sampling(create_problem(centre, ln_profile), None, np.random.default_rng(seed))
        for seed in range(12)
    ]
    pulls = np.array([(sample.ln_z - expected) / sample.ln_z_err for sample in samples])
    assert abs(pulls.mean()) < 3 / math.sqrt(12)
    assert 0.5 < pulls.std() < 1.6


def test_posterior_with_too_few_draws_returns_none():
    def compute_ln_top_hat(x):
        return np.where(np.abs(x - 0.7) < 1e-4, 0.0, -np.inf)

    assert run_importance_sampling(create_problem(0.5, compute_ln_top_hat), None, np.random.default_rng(0)) is None
