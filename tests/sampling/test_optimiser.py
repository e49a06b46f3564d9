"""Newton's method within bounds, against SciPy and known maxima."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import lsq_linear, rosen

from knotsky_hpc.sampling.optimiser import maximise_function


@given(st.integers(1, 12), st.integers(0, 2**32 - 1))
def test_ill_conditioned_quadratic_matches_bounded_least_squares(size, seed):
    rng = np.random.default_rng(seed)
    matrix = np.geomspace(1, 300, size)[:, None] * np.linalg.qr(rng.normal(size=(size, size)))[0]
    target, bound = matrix @ rng.normal(size=size), np.ones(size)

    def evaluate_within_bounds(x):
        assert (np.abs(x) <= 1 + 1e-12).all()
        return -((x @ matrix.T - target) ** 2).sum(axis=1) / 2

    result = maximise_function(evaluate_within_bounds, rng.uniform(-1, 1, (1, size)), -bound, bound)
    assert result.converged
    assert result.value == pytest.approx(-lsq_linear(matrix, target, (-1, 1), "bvls").cost, abs=1e-4)


def test_rosenbrock_maximum_and_curvature():
    result = maximise_function(lambda x: -rosen(x.T), np.array([[-1.2, 1.0]]), np.full(2, -5.0), np.full(2, 5.0))
    assert result.x == pytest.approx([1, 1], abs=2e-3)
    assert result.curvature == pytest.approx(np.array([[802, -400], [-400, 200]]), rel=1e-2)


def test_highest_maximum_is_returned_despite_start_at_zero_density():
    def evaluate_two_peaks(x):
        peaks = np.logaddexp(-50 * (x[:, 0] - 1) ** 2, 1 - 50 * (x[:, 0] - 3) ** 2)
        return np.where(x[:, 0] < 4, peaks, -np.inf)

    bounds = np.zeros(1), np.full(1, 5.0)
    assert maximise_function(evaluate_two_peaks, np.array([[1.01], [4.5], [2.7]]), *bounds).x == pytest.approx(
        [3], abs=1e-3
    )
    assert not maximise_function(evaluate_two_peaks, np.array([[4.5]]), *bounds).converged
