"""Maximisation of a smooth function within bounds, by Newton's method with Levenberg-Marquardt damping.

Each iteration makes two batched calls: one for the finite differences, and one for the trial steps of all lengths and
dampings. Internally the bounds are scaled to the unit cube.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from knotsky_hpc.foundations.arrays import Array, Mask
from knotsky_hpc.sampling.finite_differences import compute_differences, create_stencil

BatchedFunction = Callable[[Array], Array]
"""A log-density in float64, from (point_count, ndim) to (point_count,). It may return -inf."""
QuadraticPenalty = tuple[Array, Array]
"""A (row_count, ndim) and b (row_count,) of an added term -|A x + b|^2 / 2.

Its derivatives are analytic, so its curvature may be far larger than that of the function.
"""

DEFAULT_TOLERANCE = 1e-7
"""The iteration stops when the predicted gain of the next step is below this."""
# At a kink the derivatives predict a gain that no step achieves. A smaller gain than this still counts as converged.
_NEGLIGIBLE_GAIN = 0.02
_MAX_ITERATION_COUNT = 200
# The finite-difference step, in units of each coordinate's conditional standard deviation.
_DIFFERENCE_STEP = 3e-3
# Multiples of the Newton step.
_STEP_LENGTHS = np.array([2, 1.4, 1, 0.6, 0.3, 0.1, 0.01])
# Added to the diagonal of the curvature, in the unit cube.
_MIN_CURVATURE, _DAMPINGS = 1e-3, np.geomspace(1, 1e9, 13)


@dataclass(frozen=True)
class OptimisationResult:
    """The maximum `value` of a function, including any penalty, and its position `x` (ndim,)."""

    x: Array
    value: float
    curvature: Array
    """The negative Hessian (ndim, ndim), made positive definite, which it need not be at a bound."""
    converged: bool


def maximise_function(
    function: BatchedFunction,
    starts: Array,
    low: Array,
    high: Array,
    quadratic_penalty: QuadraticPenalty | None = None,
    tolerance: float = DEFAULT_TOLERANCE,
) -> OptimisationResult:
    """Return the highest of the local maxima that Newton's method reaches from `starts`.

    Parameters
    ----------
    function
        The function to maximise. It is evaluated only within the bounds.
    starts
        Shape (start_count, ndim).
    low, high
        Finite bounds, shape (ndim,).
    quadratic_penalty
        A term to add to `function`.
    tolerance
        An ascent stops when the predicted gain of its next step is below this.
    """
    width = high - low
    matrix, offset = quadratic_penalty or (np.zeros((0, len(width))), np.zeros(0))
    unit_penalty = matrix * width, offset + matrix @ low

    def evaluate_unit_points(unit: Array) -> Array:
        return function(low + width * unit)

    maxima = [
        _find_local_maximum(evaluate_unit_points, unit_penalty, np.clip((start - low) / width, 0, 1), tolerance)
        for start in starts
    ]
    best = max(maxima, key=lambda maximum: maximum.value)
    converged = any(maximum.converged and maximum.value > best.value - _NEGLIGIBLE_GAIN for maximum in maxima)
    return OptimisationResult(low + width * best.x, best.value, best.curvature / np.outer(width, width), converged)


def _find_local_maximum(
    function: BatchedFunction, penalty: QuadraticPenalty, x: Array, tolerance: float
) -> OptimisationResult:
    """Ascend from `x` within the unit cube."""
    matrix, offset = penalty

    def evaluate_with_penalty(points: Array) -> Array:
        return np.asarray(function(points) - ((points @ matrix.T + offset) ** 2).sum(axis=1) / 2)

    value, predicted_gain = float(evaluate_with_penalty(x[None])[0]), np.inf
    difference_steps: Array = np.full(len(x), 1e-5)
    curvature: Array = np.eye(len(x))
    for _ in range(_MAX_ITERATION_COUNT if np.isfinite(value) else 0):
        gradient, hessian = _compute_derivatives(function, x, difference_steps)
        if not np.isfinite(hessian).all():
            break
        difference_steps = np.minimum(_DIFFERENCE_STEP / np.sqrt(np.diag(_make_positive_definite(-hessian))), 1e-3)
        gradient, hessian = gradient - matrix.T @ (matrix @ x + offset), hessian - matrix.T @ matrix
        curvature = _make_positive_definite(-hessian)
        is_free = ~(((x == 0) & (gradient < 0)) | ((x == 1) & (gradient > 0)))
        newton_step, *damped_steps = _compute_steps(x, gradient, -hessian, is_free)
        predicted_gain = max(float(gradient @ step) for step in (newton_step, *damped_steps)) / 2
        if predicted_gain < tolerance:
            break
        trials = np.clip(x + np.vstack([_STEP_LENGTHS[:, None] * newton_step, *damped_steps]), 0, 1)
        values = evaluate_with_penalty(trials)
        if not values.max() > value + tolerance / 10:
            break
        x, value = trials[values.argmax()], float(values.max())
    return OptimisationResult(x, value, curvature, bool(predicted_gain < _NEGLIGIBLE_GAIN))


def _compute_steps(x: Array, gradient: Array, curvature: Array, is_free: Mask) -> list[Array]:
    """Return the Newton step and then the damped steps, which change only the coordinates in `is_free`."""
    eigenvalues, eigenvectors = np.linalg.eigh(curvature[np.ix_(is_free, is_free)])
    absolute_curvature = (eigenvectors * np.abs(eigenvalues)) @ eigenvectors.T
    steps: list[Array] = []
    for damping in (_MIN_CURVATURE, *_DAMPINGS):
        step, matrix = np.zeros(len(x)), absolute_curvature + damping * np.eye(len(eigenvalues))
        step[is_free] = _solve_bounded_step(matrix, gradient[is_free], x[is_free])
        steps.append(step)
    return steps


def _solve_bounded_step(matrix: Array, gradient: Array, x: Array) -> Array:
    """Solve `matrix` step = `gradient` by an active-set method: fix the first coordinate to hit a bound, and repeat."""
    step, is_free = np.zeros(len(x)), np.ones(len(x), dtype=bool)
    while is_free.any():
        step[is_free] = np.linalg.solve(
            matrix[is_free][:, is_free], gradient[is_free] - matrix[is_free][:, ~is_free] @ step[~is_free]
        )
        is_outside = is_free & ((x + step < 0) | (x + step > 1))
        if not is_outside.any():
            break
        step_to_bound = np.where(step > 0, 1 - x, -x)
        first = np.flatnonzero(is_outside)[np.argmin(step_to_bound[is_outside] / step[is_outside])]
        step[first], is_free[first] = step_to_bound[first], False
    return step


def _make_positive_definite(curvature: Array) -> Array:
    eigenvalues, eigenvectors = np.linalg.eigh(curvature)
    return np.asarray((eigenvectors * np.maximum(np.abs(eigenvalues), _MIN_CURVATURE)) @ eigenvectors.T)


def _compute_derivatives(function: BatchedFunction, x: Array, steps: Array) -> tuple[Array, Array]:
    """Return the gradient and the Hessian at `x`, from a stencil that is shifted to lie within the unit cube.

    The Hessian is NaN if `function` is not finite on the stencil.
    """
    ndim, centre = len(x), np.clip(x, steps, 1 - steps)
    values = function(centre + create_stencil(ndim) * steps)
    if not np.isfinite(values).all():
        return np.zeros(ndim), np.full((ndim, ndim), np.nan)
    gradient, hessian = compute_differences(values, ndim)
    hessian /= np.outer(steps, steps)
    return gradient / steps + hessian @ (x - centre), hessian
