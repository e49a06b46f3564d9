"""Laplace approximations to many peaks of an unbounded log-density at once."""

from collections.abc import Callable

import numpy as np

from knotsky_hpc.foundations.arrays import Array
from knotsky_hpc.sampling.finite_differences import compute_differences, create_stencil

_MAX_NEWTON_STEPS = 10
_INITIAL_WIDTH = 0.2
# The finite-difference step in standard deviations: large, so that float32 rounding does not enter the Hessian.
_DIFFERENCE_STEP = 0.3
# Bounds on the eigenvalues of the Hessian in the previous step's axes: a width grows by a factor of 3 at most.
_CURVATURE_RANGE = 1 / 9, 1e4
# Multiples of the Newton step.
_STEP_LENGTHS = np.array([0, 0.03, 0.1, 0.25, 0.5, 1, 2, 4])


def fit_gaussians(ln_density: Callable[[Array], Array], starts: Array) -> tuple[Array, Array]:
    """Fit a Gaussian to the peak above each start by Newton's method, with all the starts in each batch.

    Derivatives are finite differences along the current axes, so the steps adapt to the peak's own shape. A fit whose
    stencil meets zero density keeps its current axes.

    Parameters
    ----------
    ln_density
        Maps (..., ndim) to (...).
    starts
        Shape (start_count, ndim).

    Returns
    -------
    Centres (start_count, ndim) and axes (start_count, ndim, ndim). The rows of A are 1-sigma axes: covariance = A^T A.
    """
    count, ndim = starts.shape
    stencil = _DIFFERENCE_STEP * create_stencil(ndim)
    centres, axes, active = starts.copy(), np.tile(_INITIAL_WIDTH * np.eye(ndim), (count, 1, 1)), np.arange(count)
    for _ in range(_MAX_NEWTON_STEPS):
        values = ln_density(centres[active, None] + stencil @ axes[active])
        is_finite = np.isfinite(values).all(axis=1)
        values, active = values[is_finite], active[is_finite]
        if not len(active):
            break
        gradient, hessian = compute_differences(values, ndim)
        curvatures, directions = np.linalg.eigh(-hessian / _DIFFERENCE_STEP**2)
        curvatures = np.clip(np.abs(curvatures), *_CURVATURE_RANGE)
        # Scaling by the symmetric root keeps the axes' orientation, so the stencil does not rotate between steps.
        scaling = (directions / np.sqrt(curvatures)[:, None]) @ directions.mT
        axes[active] = scaling @ axes[active]
        whitened_gradient = (gradient / _DIFFERENCE_STEP)[:, None] @ scaling
        trials = centres[active, None] + _STEP_LENGTHS[:, None] * (whitened_gradient @ axes[active])
        trial_values = ln_density(trials)
        centres[active] = trials[np.arange(len(active)), trial_values.argmax(axis=1)]
        gain = trial_values.max(axis=1) - values[:, 0]
        active = active[(gain > 0.2) | (np.abs(np.log(curvatures)).max(axis=1) > 1)]
        if not len(active):
            break
    return centres, axes
