"""Statistics of periodic parameters."""

import numpy as np

from knotsky_hpc.foundations.arrays import Array
from knotsky_hpc.foundations.priors import Periodic

# In periods. A broad posterior includes the bounds wherever its mean lies.
_MAX_BOUND_DISTANCE = 0.1


def unwrap_about_mean(values: Array, weights: Array, prior: Periodic) -> Array:
    """Shift samples by whole periods to within half a period of their circular mean.

    The circular mean is period / (2 pi) arg sum_i w_i exp(2 pi i x_i / period). Ordinary moments and quantiles of the
    result do not depend on where the prior's bounds divide the circle. The mean is taken in [low, high], except that
    one just below ``high``, whose central 95% includes that bound, is reported about ``low``: -0.003 +- 0.013, not
    0.997 +- 0.013.

    Parameters
    ----------
    values, weights
        Shape (sample_count,). The weights sum to one.

    Returns
    -------
    Shape (sample_count,). Values may lie outside [low, high].
    """
    period = prior.period
    angle = np.angle(weights @ np.exp(2j * np.pi * (values - prior.low) / period))
    centre = prior.low + period * (angle / (2 * np.pi) % 1)
    unwrapped = values - period * np.round((values - centre) / period)
    is_at_bound = prior.high - centre < _MAX_BOUND_DISTANCE * period and weights @ (unwrapped > prior.high) > 0.025
    return np.asarray(unwrapped - period if is_at_bound else unwrapped)
