"""Linear and natural cubic splines for batches of points, which lie along the last axis so that loops vectorise."""

import numpy as np
from numba import njit

from knotsky_hpc.foundations.arrays import Array

# Coincident knots form a step. This minimum width keeps its slope finite.
_MIN_SEGMENT_WIDTH = 1e-9


def evaluate_spline(knot_x: Array, knot_y: Array, x: Array, is_cubic: bool) -> Array:
    """Interpolate each point's knots with a spline, which is constant beyond the first and last knot.

    Parameters
    ----------
    knot_x, knot_y
        Shape (knot_count, point_count), with `knot_x` non-decreasing along the first axis.
    x
        Where to evaluate each point's spline, shape (x_count, point_count).
    is_cubic
        Whether the spline is a natural cubic, with zero second derivative at both ends, or linear.

    Returns
    -------
    Values with the shape and dtype of `x`.
    """
    y = np.empty(x.shape, x.dtype)
    _evaluate_segments(_compute_coefficients(knot_x, knot_y, is_cubic).astype(x.dtype, copy=False), x, y)
    return y


@njit(cache=True, error_model="numpy", fastmath=True)
def _compute_coefficients(x: Array, y: Array, is_cubic: bool) -> Array:
    """Return c (knot_count, 5, point_count): c[i, 0] is x_i, and c[i, 1 + n] multiplies (x - x_i)^n in segment i."""
    knot_count, point_count = x.shape
    c, scratch = np.zeros((knot_count, 5, point_count)), np.zeros((3, knot_count, point_count))
    width, d2y, upper = scratch[0], scratch[1], scratch[2]
    for i in range(knot_count):
        for p in range(point_count):
            c[i, 0, p], c[i, 1, p] = x[i, p], y[i, p]
    for i in range(knot_count - 1):
        for p in range(point_count):
            width[i, p] = max(x[i + 1, p] - x[i, p], _MIN_SEGMENT_WIDTH)
            c[i, 2, p] = (y[i + 1, p] - y[i, p]) / width[i, p]
    if not is_cubic:
        return c
    # The Thomas algorithm solves the tridiagonal system for the second derivatives d2y: first the forward elimination.
    for i in range(1, knot_count - 1):
        for p in range(point_count):
            pivot = 2 * (width[i - 1, p] + width[i, p]) - width[i - 1, p] * upper[i - 1, p]
            rhs = 6 * (c[i, 2, p] - c[i - 1, 2, p])
            upper[i, p], d2y[i, p] = width[i, p] / pivot, (rhs - width[i - 1, p] * d2y[i - 1, p]) / pivot
    for i in range(knot_count - 2, -1, -1):
        for p in range(point_count):
            d2y[i, p] -= upper[i, p] * d2y[i + 1, p]
            c[i, 2, p] -= width[i, p] * (2 * d2y[i, p] + d2y[i + 1, p]) / 6
            c[i, 3, p], c[i, 4, p] = d2y[i, p] / 2, (d2y[i + 1, p] - d2y[i, p]) / (6 * width[i, p])
    return c


@njit(cache=True, fastmath=True)
def _evaluate_segments(c: Array, x: Array, y: Array) -> None:
    """Write to `y` the splines at `x`, for coefficients `c` from `_compute_coefficients`."""
    knot_count, _, point_count = c.shape
    # Each knot's range over the batch lets a row of x skip the segments that none of its points lie in.
    knot_min, knot_max = np.empty(knot_count), np.empty(knot_count)
    for i in range(knot_count):
        knot_min[i], knot_max[i] = np.inf, -np.inf
        for p in range(point_count):
            knot_min[i], knot_max[i] = min(knot_min[i], c[i, 0, p]), max(knot_max[i], c[i, 0, p])
    for j in range(len(x)):
        x_min, x_max = x[j, 0], x[j, 0]
        for p in range(point_count):
            x_min, x_max = min(x_min, x[j, p]), max(x_max, x[j, p])
            first_y, last_y = c[0, 1, p], c[knot_count - 1, 1, p]
            y[j, p] = first_y if x[j, p] < c[0, 0, p] else last_y
        for i in range(knot_count - 1):
            if knot_min[i] > x_max or knot_max[i + 1] < x_min:
                continue
            for p in range(point_count):
                t = x[j, p] - c[i, 0, p]
                is_in_segment = (t >= 0) & (x[j, p] < c[i + 1, 0, p])
                value = c[i, 1, p] + t * (c[i, 2, p] + t * (c[i, 3, p] + t * c[i, 4, p]))
                y[j, p] = value if is_in_segment else y[j, p]
