import numpy as np
import pytest

from knotsky_hpc.theory.emulator.series import merge_series
from knotsky_hpc.theory.training.sparse_regression import fit_series

VARIABLE_COUNT = 7


def evaluate_polynomial(x):
    return np.column_stack([(1 + x[3]) ** 7 * (2 + x[0]), (1 + x[1]) * (1 + x[2]) - (1 + x[6]) ** 3])


def test_sparse_polynomial_is_recovered_from_fewer_points_than_a_dense_fit_needs():
    x, x_test = np.random.default_rng(0).uniform(-1, 1, (2, VARIABLE_COUNT, 400))
    series = fit_series(x, evaluate_polynomial(x), np.ones(400), np.arange(400), 1e-9)
    assert pytest.approx(evaluate_polynomial(x_test), abs=1e-6) == series(x_test).T
    assert merge_series([series, series])(x_test) == pytest.approx(np.vstack([series(x_test)] * 2))


def test_noise_is_not_fitted():
    rng = np.random.default_rng(0)
    x, x_test = rng.uniform(-1, 1, (2, VARIABLE_COUNT, 300))
    series = fit_series(x, x[:5].T + 0.01 * rng.standard_normal((300, 5)), np.ones(300), np.arange(300), 0)
    assert np.std(series(x_test) - x_test[:5]) < 0.005
