"""A bijection between the unit cube and the order statistics of uniform variables, along the last axis."""

import numpy as np

from knotsky_hpc.foundations.arrays import Array


def to_sorted_uniform(ln_complement: Array) -> Array:
    """Map v in the unit cube onto 0 < x_1 < ... < x_n < 1, with uniform density n!.

    Each x_i is the minimum of the n - i + 1 variables that remain, so
    ln(1 - x_i) = sum_{j <= i} ln(1 - v_j) / (n - j + 1).

    Parameters
    ----------
    ln_complement
        ln(1 - v), shape (..., n). The logarithm keeps full precision where v is close to 1.

    Returns
    -------
    x, shape (..., n).
    """
    return -np.expm1(np.cumsum(ln_complement / np.arange(ln_complement.shape[-1], 0, -1), axis=-1))


def from_sorted_uniform(x: Array) -> Array:
    """Invert `to_sorted_uniform`: return ln(1 - v) for sorted values `x` in [0, 1]. Both have the shape (..., n)."""
    return np.diff(np.log1p(-np.minimum(x, 1 - 1e-16)), prepend=0, axis=-1) * np.arange(x.shape[-1], 0, -1)
