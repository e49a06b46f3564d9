"""A weighted sample of the posterior, and its summary statistics."""

from dataclasses import dataclass

import numpy as np

from knotsky_hpc.foundations.arrays import Array


@dataclass(frozen=True)
class PosteriorSample:
    """Weighted points of the posterior.

    Attributes
    ----------
    values
        All parameters, fixed ones included, shape (parameter_count, point_count).
    ln_l
        Shape (point_count,).
    weights
        Shape (point_count,), with a sum of one.
    effective_size
        The effective sample size of the Markov chains, before any importance weights.
    """

    values: Array
    ln_l: Array
    weights: Array
    effective_size: float


def compute_moments(values: Array, weights: Array) -> tuple[Array, Array]:
    """Return the mean and standard deviation of `values` (..., point_count), for `weights` that sum to one."""
    mean = values @ weights
    return mean, np.sqrt((values - mean[..., None]) ** 2 @ weights)


def compute_quantiles(values: Array, weights: Array, levels: tuple[float, ...]) -> Array:
    """Return weighted quantiles, shape (level_count, ...), of `values` (..., point_count), without interpolation."""
    return np.quantile(values, levels, axis=-1, weights=weights, method="inverted_cdf")
