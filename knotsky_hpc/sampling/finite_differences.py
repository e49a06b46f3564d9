"""The gradient and the Hessian of a function from one batch of evaluations."""

import numpy as np

from knotsky_hpc.foundations.arrays import Array


def create_stencil(ndim: int) -> Array:
    """Return the offsets 0, e_i, -e_i and e_i + e_j for i < j, shape (1 + ndim (ndim + 3) / 2, ndim)."""
    identity, (i, j) = np.eye(ndim), np.triu_indices(ndim, 1)
    return np.vstack([np.zeros(ndim), identity, -identity, identity[i] + identity[j]])


def compute_differences(values: Array, ndim: int) -> tuple[Array, Array]:
    """Return the derivatives of f at the origin, with the step as the unit of length.

    Parameters
    ----------
    values
        Finite values of f at the rows of `create_stencil(ndim)`, shape (..., row_count).

    Returns
    -------
    gradient
        [f(e_i) - f(-e_i)] / 2, shape (..., ndim).
    hessian
        f(e_i) + f(-e_i) - 2 f(0) on the diagonal, and f(e_i + e_j) - f(e_i) - f(e_j) + f(0) elsewhere. The shape is
        (..., ndim, ndim).
    """
    forward, backward, pairs = np.split(values[..., 1:] - values[..., :1], [ndim, 2 * ndim], axis=-1)
    i, j = np.triu_indices(ndim, 1)
    hessian = (forward + backward)[..., None, :] * np.eye(ndim)
    hessian[..., i, j] = hessian[..., j, i] = pairs - forward[..., i] - forward[..., j]
    return (forward - backward) / 2, hessian
