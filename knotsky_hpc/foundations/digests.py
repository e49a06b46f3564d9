"""Digests of floating-point results that do not depend on their last bits, which differ between processors."""

import hashlib
from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from knotsky_hpc.foundations.arrays import Array

_PROJECTION_COUNT = 3
_QUANTUM = 1e-6
# Finite substitutes, outside the range of any logarithm of a double.
_NON_FINITE_VALUES = {"nan": 3000.0, "posinf": 2000.0, "neginf": -2000.0}


def draw_fixed_uniform(seed: int, *shape: int) -> Array:
    """Return values in [0, 1) from NumPy's legacy generator, whose stream is guaranteed never to change."""
    return np.random.RandomState(seed).random_sample(shape)


def compute_numerical_digest(arrays: Iterable[ArrayLike]) -> str:
    """Return a SHA-256 of arrays whose elements are of order one, such as logarithms.

    Rounding each of n elements would put one of them on a rounding boundary with a probability that grows as n. So
    each array is reduced to a few sums with fixed weights in [-1, 1], and only those are rounded, to 1e-6. A change of
    1e-5 in one element changes the digest, as does 1e-5 / sqrt(n) in all. Noise of 1e-15 in each of a million elements
    does so with a probability of about 1e-6.
    """
    digest = hashlib.sha256()
    for array in arrays:
        values = np.nan_to_num(np.ravel(array).astype(float), **_NON_FINITE_VALUES)  # type: ignore[call-overload]
        weights = 2 * draw_fixed_uniform(0, _PROJECTION_COUNT, len(values)) - 1
        sums = np.rint((weights * values).sum(axis=1) / _QUANTUM)
        digest.update(repr((len(values), [int(each) for each in sums])).encode())
    return digest.hexdigest()
