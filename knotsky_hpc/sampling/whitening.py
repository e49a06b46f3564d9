"""Compiled kernels that whiten bounded parameters by a Gaussian that differs from point to point.

The map is a Rosenblatt (1952) transformation: each column is standardised by its mean and width conditional on the
later columns. A logistic distribution replaces each conditional Gaussian, because its truncation to the prior's range
has a closed form. In all arrays the last axis runs over points, so that the inner loops vectorise.
"""

import numpy as np
from numba import njit

from knotsky_hpc.foundations.arrays import Array, Mask

MAX_EXPONENT = 200.0
"""The limit of |y| in an ordered column. Beyond it, the other columns are transformed in logarithms."""
# sigmoid(1.7 z) approximates the standard normal distribution function.
_LOGISTIC_SLOPE = 1.7
# A uniform prior on [0, 1] has precision 12. The truncation treats its bounds exactly, so a lower value fits better.
_UNIFORM_PRIOR_PRECISION = 4.0
# Where cubic knots nearly coincide, rounding would make the Cholesky factor overflow.
_MAX_FACTOR_ENTRY = 1e10
# A bound at this many logistic scales has no effect in double precision.
_NEGLIGIBLE_TAIL = 40


@njit(cache=True, error_model="numpy", fastmath=True)
def factorise_precision(design: Array, target: Array, has_gaussian_prior: Mask) -> tuple[Array, Array]:
    """Write the approximate likelihood exp(-|D x - t|^2 / 2) times the prior as exp(-|L^T x - c|^2 / 2).

    With prior precisions P (diagonal) and means m, L L^T = D^T D + P and L c = D^T t + P m. A Gaussian prior is
    standard normal, and a uniform one is approximated by a Gaussian of mean 1/2.

    Parameters
    ----------
    design
        D, shape (row_count, column_count, point_count).
    target
        t, shape (row_count, point_count).
    has_gaussian_prior
        Shape (column_count,).

    Returns
    -------
    The lower triangular L (column_count, column_count, point_count), and c (column_count, point_count).
    """
    row_count, column_count, point_count = design.shape
    # The Cholesky recurrence yields c as an extra row of L.
    factor = np.zeros((column_count + 1, column_count, point_count))
    for j in range(column_count):
        precision = 1.0 if has_gaussian_prior[j] else _UNIFORM_PRIOR_PRECISION
        for i in range(j, column_count + 1):
            entry = factor[i, j]
            entry.fill(
                precision if i == j else precision / 2 if i == column_count and not has_gaussian_prior[j] else 0.0
            )
            for row in range(row_count):
                left, right = design[row, j], design[row, i] if i < column_count else target[row]
                for p in range(point_count):
                    entry[p] += left[p] * right[p]
            for k in range(j):
                for p in range(point_count):
                    entry[p] -= factor[i, k, p] * factor[j, k, p]
            for p in range(point_count):
                # The prior's precision is a lower bound on each pivot, which rounding could otherwise make negative.
                value = np.sqrt(max(entry[p], precision)) if i == j else entry[p] / factor[j, j, p]
                entry[p] = min(max(value, -_MAX_FACTOR_ENTRY), _MAX_FACTOR_ENTRY)
    return factor[:column_count], factor[column_count]


@njit(cache=True, error_model="numpy")
def transform_conditionally(
    factor: Array, whitened_mean: Array, has_gaussian_prior: Mask, values: Array, inverse: bool
) -> tuple[Array, Array]:
    """Map whitened coordinates y to linear coordinates x, or x to y if `inverse`.

    Column i has the conditional location mu_i = (c_i - sum_{j > i} L_ji x_j) / L_ii and scale s_i = 1 / (1.7 L_ii).
    With a Gaussian prior, x_i = mu_i + s_i y_i. With a uniform prior, x_i is the quantile sigmoid(y_i) of that logistic
    distribution truncated to [0, 1].

    Parameters
    ----------
    factor, whitened_mean
        L and c from `factorise_precision`.
    has_gaussian_prior
        Shape (column_count,).
    values
        y, or x if `inverse`, shape (column_count, point_count).

    Returns
    -------
    The transformed values, and ln |det(dx / dy)| (point_count,), which is not computed if `inverse`.
    """
    column_count, point_count = values.shape
    x, y = values.copy(), values.copy()
    ln_jacobian = np.zeros(point_count)
    for i in range(column_count - 1, -1, -1):
        numerator = whitened_mean[i].copy()
        for j in range(i + 1, column_count):
            for p in range(point_count):
                numerator[p] -= factor[j, i, p] * x[j, p]
        for p in range(point_count):
            location, scale = numerator[p] / factor[i, i, p], 1 / (_LOGISTIC_SLOPE * factor[i, i, p])
            # Far outside [0, 1], the location has no effect on the truncated distribution, which is exponential.
            if not has_gaussian_prior[i]:
                location = min(max(location, -20 * scale), 1 + 20 * scale)
            low, high = -location / scale, (1 - location) / scale
            value = (x[i, p] - location) / scale if inverse else y[i, p]
            # Each branch sets at most one of these two factors of the derivative.
            derivative, ln_derivative = 1.0, 0.0
            if has_gaussian_prior[i] or (
                low < min(value, 0) - _NEGLIGIBLE_TAIL and high > max(value, 0) + _NEGLIGIBLE_TAIL
            ):
                result = value
            elif abs(value) < MAX_EXPONENT:
                limit = MAX_EXPONENT + _NEGLIGIBLE_TAIL
                result, derivative = _truncate_logistic(value, max(low, -limit), min(high, limit), inverse)
            else:
                result, ln_derivative = _truncate_logistic_in_logs(value, low, high, inverse)
            if inverse:
                y[i, p] = result
            else:
                unclipped = location + scale * result
                x[i, p] = unclipped if has_gaussian_prior[i] else min(max(unclipped, 0.0), 1.0)
                ln_jacobian[p] += np.log(scale * derivative) + ln_derivative
    return (y if inverse else x), ln_jacobian


@njit(cache=True, error_model="numpy")
def _truncate_logistic(value: float, low: float, high: float, inverse: bool) -> tuple[float, float]:
    """Return t and dt / dy at y = `value`, or y and 1 at t = `value` if `inverse`.

    They are related by sigmoid(t) = sigmoid(low) + sigmoid(y) [sigmoid(high) - sigmoid(low)].
    """
    low_odds, high_odds = np.exp(low), np.exp(high)
    low_survival, high_survival = 1 / (1 + low_odds), 1 / (1 + high_odds)
    if inverse:
        odds = np.exp(min(max(value, low), high))
        ln_mass_below = np.log(max(odds - low_odds, 1e-300) * low_survival)
        return ln_mass_below - np.log(max(high_odds - odds, 1e-16 * high_odds) * high_survival), 1.0
    odds = np.exp(value)
    numerator = low_odds * low_survival + high_odds * high_survival * odds
    denominator = low_survival + high_survival * odds
    interval_mass = (high_odds - low_odds) * high_survival * low_survival
    return np.log(numerator / denominator), odds * interval_mass / numerator / denominator


@njit(cache=True, error_model="numpy")
def _truncate_logistic_in_logs(value: float, low: float, high: float, inverse: bool) -> tuple[float, float]:
    """Evaluate `_truncate_logistic`, but return ln(dt / dy). This is slower, and cannot overflow at distant modes."""
    ln_low_cdf, ln_high_cdf = -np.logaddexp(0, -low), -np.logaddexp(0, -high)
    ln_low_survival, ln_high_survival = ln_low_cdf - low, ln_high_cdf - high
    if inverse:
        ratio = max(-np.expm1(min(low - value, 0.0)), 1e-16) / max(-np.expm1(min(value - high, 0.0)), 1e-16)
        return value + ln_low_survival - ln_high_cdf + np.log(ratio), 0.0
    ln_numerator = np.logaddexp(ln_low_cdf, ln_high_cdf + value)
    ln_denominator = np.logaddexp(ln_low_survival, ln_high_survival + value)
    ln_interval_mass = ln_high_cdf + ln_low_survival + np.log(-np.expm1(low - high))
    return ln_numerator - ln_denominator, value + ln_interval_mass - ln_numerator - ln_denominator
