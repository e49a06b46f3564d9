"""The reparameterisation, the proposal mixture and the bridge sampling estimator."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from knotsky_hpc.sampling.bridge import estimate_bridge_evidence
from knotsky_hpc.sampling.mixture import fit_mixture
from knotsky_hpc.sampling.problem import SamplingProblem
from knotsky_hpc.sampling.reparameterisation import Reparameterisation

PROBLEM = SamplingProblem(lambda unit: unit[:, 0], 6, ordered_groups=((1, 2, 3),), gaussian_columns=(5,))


def fit_reparameterisation(seed, width):
    rng = np.random.default_rng(seed)
    unit = PROBLEM.draw_from_prior(400, rng) ** 2
    unit[:, 4] = 0.3 + width * (unit[:, 0] + unit[:, 4])
    return Reparameterisation.from_sample(PROBLEM, unit, None), rng


@given(st.integers(0, 1000), st.sampled_from([1e-4, 1e-2, 0.3]))
def test_reparameterisation_is_bijection_onto_ordered_cube(seed, width):
    reparameterisation, rng = fit_reparameterisation(seed, width)
    y = 2 * rng.standard_normal((20, 6))
    unit = reparameterisation.to_unit(y)[0]
    assert ((unit >= 0) & (unit <= 1)).all()
    assert (np.diff(unit[:, 1:4]) >= 0).all()
    assert reparameterisation.from_unit(PROBLEM, unit) == pytest.approx(y, abs=1e-5)


@given(st.integers(0, 1000), st.sampled_from([1e-4, 1e-2, 0.3]))
def test_prior_density_is_numerical_jacobian_times_permutation_count(seed, width):
    reparameterisation, rng = fit_reparameterisation(seed, width)
    y = 2 * rng.standard_normal((1, 6))
    jacobian = (
        reparameterisation.to_unit(y + 1e-6 * np.eye(6))[0] - reparameterisation.to_unit(y - 1e-6 * np.eye(6))[0]
    ) / 2e-6
    assert reparameterisation.to_unit(y)[1][0] == pytest.approx(np.linalg.slogdet(jacobian)[1] + np.log(6), abs=1e-3)


def test_the_mixture_has_scipys_density_and_draws_from_it():
    rng = np.random.default_rng(0)
    mixture = fit_mixture(np.vstack([rng.normal(-3, 1, (300, 2)), rng.normal(2, 0.3, (600, 2))]), 2, rng)
    components = zip(mixture.weights, mixture.means, mixture.cholesky_factors, mixture.degrees_of_freedom, strict=True)
    y = mixture.draw_points(100_000, rng)
    expected = sum(
        weight * stats.multivariate_t(mean, factor @ factor.T, nu).pdf(y) for weight, mean, factor, nu in components
    )
    assert mixture.compute_ln_density(y) == pytest.approx(np.log(expected))
    assert np.mean(stats.multivariate_normal([2, 2], 0.05).pdf(y) / expected) == pytest.approx(1, abs=0.02)


def test_bridge_error_includes_autocorrelation():
    rng = np.random.default_rng(0)

    def compute_ln_weight(x):
        return 2.5 + stats.norm.logpdf(x, 1, 2) - stats.norm.logpdf(x)

    pulls = []
    for _ in range(100):
        repeated_states = np.repeat(rng.normal(1, 2, (2, 100)), 10, axis=0)
        ln_z, error = estimate_bridge_evidence(
            compute_ln_weight(repeated_states), compute_ln_weight(rng.standard_normal((20, 100)))
        )
        pulls.append((ln_z - 2.5) / error)
    assert np.std(pulls) == pytest.approx(1, abs=0.21)
    assert np.mean(pulls) == pytest.approx(0, abs=0.3)
