"""A Gaussian approximation to ln L in all free parameters but the knots' positions, conditional on those positions.

ln L is expanded once to second order, in A = ln(1e10 P) on a fixed grid and in the parameters outside the spectrum.
A spline is linear in its amplitudes, so that quadratic form gives a Gaussian in them for any positions of the knots.
The sampler uses it for proposals, and the best fit for starting points. An inaccurate approximation costs only time.

A parameter's *linear coordinate* x is its unit-cube coordinate, or the normal deviate of that under a Gaussian prior.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtr

from knotsky_hpc.foundations.arrays import Array, Indices
from knotsky_hpc.foundations.priors import Fixed, LogUniform, Normal, Prior
from knotsky_hpc.model.emulated import BATCH_SIZE
from knotsky_hpc.model.model import Model
from knotsky_hpc.model.parameters import ParameterSpace
from knotsky_hpc.primordial.interface import Spectrum
from knotsky_hpc.primordial.parametric import repeat_grid
from knotsky_hpc.primordial.splines import evaluate_spline

LNK_GRID = np.concatenate([np.arange(-10.4, -7.1, 0.3), np.arange(-7.1, -1.2, 0.125), np.linspace(-1.1, 0, 5)])
"""The nodes of the expansion in A, with k in 1/Mpc. They are densest over the acoustic peaks."""
# The largest finite-difference steps: in a unit-cube coordinate, in a normal deviate, and relative to a positive value.
_MAX_UNIT_STEP, _MAX_DEVIATE_STEP, _MAX_RELATIVE_STEP = 0.1, 2.0, 0.4
# Eigenvectors of the Hessian with less curvature than this, in units of the largest steps, are dropped.
_MIN_CURVATURE = 0.05
_HESSIAN_PASS_COUNT, _STEP_ADJUSTMENT_COUNT = 2, 4


@dataclass(frozen=True)
class KnotApproximation:
    """The sampler's `GaussianApproximation` for a spline: ln L = -|D x - t|^2 / 2 + constant at fixed positions.

    Attributes
    ----------
    parameters, spectrum
        Those of the model.
    columns
        The unit-cube columns of x: the parameters outside the spectrum, and then the amplitudes from high to low k.
    other_design
        The columns of D for the parameters outside the spectrum, shape (rank, other_count).
    grid_design
        The response of the residual to A on `LNK_GRID`, shape (rank, grid_size).
    target
        t for A = 0, shape (rank,).
    amplitude_transforms
        Shape (amplitude_count, 2): each amplitude is offset + slope * x. The slope of a fixed one is zero.
        A log-uniform one has (0, 1), because its tangent depends on the knot's position.
    reference
        A on `LNK_GRID` at the centre of the expansion.
    """

    parameters: ParameterSpace
    spectrum: Spectrum
    columns: Indices
    other_design: Array
    grid_design: Array
    target: Array
    amplitude_transforms: Array
    reference: Array

    def __call__(self, unit_points: Array) -> tuple[Array, Array]:
        """Return D (rank, len(columns), point_count) and t (rank, point_count) at these points' knot positions."""
        position_rows = [self.parameters.rows[name] for name in self.spectrum.ordered_parameters]
        point_count, knot_count, amplitude_count = len(unit_points), len(position_rows), len(self.amplitude_transforms)
        # Each basis function is the spline with one amplitude at 1 and the others at 0.
        values = np.empty((knot_count + amplitude_count, amplitude_count, point_count))
        values[:knot_count] = self.parameters.transform_unit_points(unit_points)[position_rows, None]
        values[knot_count:] = np.eye(amplitude_count)[..., None]
        basis = self.spectrum(values.reshape(len(values), -1), repeat_grid(LNK_GRID, amplitude_count * point_count))
        response = (self.grid_design @ basis).reshape(-1, amplitude_count, point_count)

        offsets, slopes = self.amplitude_transforms.T
        free_indices, other_count = np.flatnonzero(slopes)[::-1], self.other_design.shape[1]
        design = np.empty((len(response), len(self.columns), point_count))
        design[:, :other_count] = self.other_design[..., None]
        design[:, other_count:] = response[:, free_indices] * slopes[free_indices, None]
        target = self.target[:, None] - offsets @ response

        for column, index in enumerate(free_indices, other_count):
            prior = self.parameters.priors[self.spectrum.linear_parameters[index]]
            if isinstance(prior, LogUniform):
                # The data fix an amplitude to a small part of its prior, so the tangent must be taken there.
                lnk_min, lnk_max = self.spectrum.lnk_range
                lnk = np.broadcast_to([lnk_min, *values[:knot_count, 0], lnk_max][index], point_count)
                offset, slope = _compute_tangent(prior, np.interp(lnk, LNK_GRID, self.reference))
                target -= design[:, column] * offset
                design[:, column] *= slope
        return design, target

    def with_model(self, model: Model) -> KnotApproximation:
        """Return the same approximation for a model that differs only in its knots."""
        columns, transforms = _locate_linear_parameters(model)
        return replace(
            self, parameters=model.parameters, spectrum=model.spectrum, columns=columns, amplitude_transforms=transforms
        )


def fit_knot_approximation(model: Model, unit_points: Array) -> KnotApproximation:
    """Expand the emulated ln L about the mean parameters and the median spectrum of a rough posterior sample.

    Parameters
    ----------
    model
        One whose spectrum is a spline with free knots.
    unit_points
        The sample, shape (point_count, ndim).
    """
    parameters, values = model.parameters, model.parameters.transform_unit_points(unit_points)
    other_names = _get_other_names(model)
    other_rows, other_count = [parameters.rows[name] for name in other_names], len(other_names)
    centre = values.mean(axis=1)
    transforms = [_linearise_prior(parameters.priors[name], centre[parameters.rows[name]]) for name in other_names]
    offsets, slopes = np.array(transforms).reshape(-1, 2).T
    reference = np.median(model.layout.get_log_power(values)(repeat_grid(LNK_GRID, len(unit_points))), axis=1)

    def compute_batch_ln_l(steps: Array) -> Array:
        point_count = steps.shape[1]
        points = np.repeat(centre[:, None], point_count, axis=1)
        points[other_rows] += slopes[:, None] * steps[:other_count]
        nodes, node_log_power = repeat_grid(LNK_GRID, point_count), repeat_grid(reference, point_count)
        # The steps are relative changes of P, in which the spectra are linear. To first order they are changes of A.
        relative_change = np.ascontiguousarray(steps[other_count:])

        def compute_log_power(lnk: Array) -> Array:
            change = evaluate_spline(nodes, relative_change, lnk, False)
            return evaluate_spline(nodes, node_log_power, lnk, False) + np.log1p(change)

        return model.emulated.compute_data_ln_l(points, compute_log_power)

    def compute_ln_l(steps: Array) -> Array:
        batches = np.array_split(steps, -(-steps.shape[1] // BATCH_SIZE), axis=1)
        return np.concatenate([compute_batch_ln_l(batch) for batch in batches])

    other_steps = [_get_max_step(parameters.priors[name]) for name in other_names]
    max_steps = np.concatenate([other_steps, np.full(len(LNK_GRID), _MAX_RELATIVE_STEP)])
    design, step_target = _fit_quadratic_form(compute_ln_l, max_steps)
    origin = np.concatenate([(centre[other_rows] - offsets) / slopes, reference])
    columns, amplitude_transforms = _locate_linear_parameters(model)
    return KnotApproximation(
        parameters,
        model.spectrum,
        columns=columns,
        other_design=design[:, :other_count],
        grid_design=np.ascontiguousarray(design[:, other_count:]),
        target=design @ origin + step_target,
        amplitude_transforms=amplitude_transforms,
        reference=reference,
    )


def _linearise_prior(prior: Prior, centre: float | None = None) -> tuple[float, float]:
    """Return the offset and slope of a parameter as a function of its linear coordinate.

    For a log-uniform prior they are those of the tangent at `centre`, or (0, 1) if there is no centre.
    """
    if isinstance(prior, LogUniform):
        offset, slope = (0, 1) if centre is None else _compute_tangent(prior, np.array(centre))
        return float(offset), float(slope)
    if isinstance(prior, Normal):
        low, median, high = prior(ndtr(np.array([-1.0, 0.0, 1.0])))
        return median, (high - low) / 2
    return prior.low, prior.high - prior.low


def _compute_tangent(prior: LogUniform, centre: Array) -> tuple[Array, Array]:
    """Return the offset and slope of the tangent to the prior's quantile function, where that equals `centre`."""
    centre = np.clip(centre, prior.low, prior.high)
    slope = centre * prior.ln_width
    return centre - slope * prior.compute_cdf(centre), slope


def _get_max_step(prior: Prior) -> float:
    """Return the largest step of a linear coordinate. Two such steps leave a log-uniform parameter positive."""
    if isinstance(prior, LogUniform):
        return min(_MAX_UNIT_STEP, _MAX_RELATIVE_STEP / prior.ln_width)
    return _MAX_DEVIATE_STEP if isinstance(prior, Normal) else _MAX_UNIT_STEP


def _get_other_names(model: Model) -> list[str]:
    return [name for name in model.parameters.free_names if name not in model.spectrum.priors]


def _locate_linear_parameters(model: Model) -> tuple[Indices, Array]:
    """Return `KnotApproximation.columns` and `KnotApproximation.amplitude_transforms`."""
    priors, amplitude_names = model.parameters.priors, model.spectrum.linear_parameters
    free_amplitudes = [name for name in reversed(amplitude_names) if not isinstance(priors[name], Fixed)]
    columns = [model.parameters.free_names.index(name) for name in (*_get_other_names(model), *free_amplitudes)]
    return np.array(columns, dtype=np.intp), np.array([_linearise_prior(priors[name]) for name in amplitude_names])


def _fit_quadratic_form(compute_ln_l: Callable[[Array], Array], max_steps: Array) -> tuple[Array, Array]:
    """Return D (rank, ndim) and t (rank,) for which ln L(x) = -|D x - t|^2 / 2 + constant near x = 0.

    `compute_ln_l` maps (ndim, point_count) to (point_count,). The derivatives are central differences, with steps of
    at most `max_steps` (ndim,) that lower ln L by about 1, so that rounding and piecewise-constant likelihoods do not
    affect them. A second pass, along the eigenvectors of the first Hessian, resolves the degenerate directions.
    """
    ndim = len(max_steps)
    central_ln_l, steps = compute_ln_l(np.zeros((ndim, 1))), np.diag(max_steps)
    if not np.isfinite(central_ln_l).all():
        return np.zeros((1, ndim)), np.zeros(1)
    first, second = np.triu_indices(ndim, 1)
    for _ in range(_HESSIAN_PASS_COUNT):
        steps /= np.max(np.abs(steps) / max_steps[:, None], axis=0)
        for _ in range(_STEP_ADJUSTMENT_COUNT):
            diagonal = 2 * central_ln_l - compute_ln_l(steps) - compute_ln_l(-steps)
            steps /= np.sqrt(np.clip(diagonal / 2, 1, 400))
        forward, backward = compute_ln_l(steps), compute_ln_l(-steps)
        pair_steps, diagonal = steps[:, first] + steps[:, second], 2 * central_ln_l - forward - backward
        hessian = np.diag(diagonal)
        with np.errstate(invalid="ignore"):
            pair_curvature = 2 * central_ln_l - compute_ln_l(pair_steps) - compute_ln_l(-pair_steps)
            hessian[first, second] = hessian[second, first] = (pair_curvature - diagonal[first] - diagonal[second]) / 2
            gradient = _zero_non_finite((forward - backward) / 2)
        # From coordinates in units of `max_steps` to the basis of `steps`.
        to_step_basis = np.linalg.inv(steps) * max_steps
        curvatures, eigenvectors = np.linalg.eigh(to_step_basis.T @ _zero_non_finite(hessian) @ to_step_basis)
        steps = max_steps[:, None] * eigenvectors
    is_kept = curvatures >= min(_MIN_CURVATURE, curvatures.max())
    scales, axes = np.sqrt(np.maximum(curvatures[is_kept], 1e-12)), eigenvectors[:, is_kept].T
    return scales[:, None] * axes / max_steps, (axes @ to_step_basis.T @ gradient) / scales


def _zero_non_finite(array: Array) -> Array:
    return np.nan_to_num(array, nan=0, posinf=0, neginf=0)
