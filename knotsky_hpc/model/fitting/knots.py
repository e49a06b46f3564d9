"""Global maximisation for a spline with free knots, which adds one knot at a time.

A knot that lies on a linear or natural cubic spline leaves the spline unchanged. So the best fit with n - 1 knots is a
candidate for n knots, and the objective cannot decrease with n.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from knotsky_hpc.foundations.arrays import Array
from knotsky_hpc.model.fitting.objective import FitObjective
from knotsky_hpc.model.knot_approximation import KnotApproximation, fit_knot_approximation
from knotsky_hpc.sampling.population_search import search_population, select_distinct_points

_INSERTION_COUNT, _RANDOM_COUNT = 96, 384
# The number of points kept, and of steps that each takes, in each stage of the population search.
_STAGES = ((96, 6), (32, 8))
_LOCAL_SEARCH_COUNT = 3
# The minimum distance between two starting points' knots, as a fraction of the range of ln k.
_MIN_START_DISTANCE = 0.04
_BOUND_ITERATIONS = 3
# Prior precisions: the ridge regularises unconstrained coordinates, and the other fixes one at an active bound.
_RIDGE, _BOUND_PRECISION = 1.0, 1e12
# Coincident knots of a cubic spline make the Hessian singular to rounding.
_RELATIVE_RIDGE = 1e-12


def find_knot_maxima(objective: FitObjective) -> Array:
    """Return local maxima, shape (parameter_count, maximum_count), by decreasing objective."""
    sequence = [objective]
    while smaller := _remove_knot(sequence[0]):
        sequence.insert(0, smaller)
    first = sequence[0]
    maxima = first.find_local_maxima(first.find_start())
    if not objective.parameters.ordered_columns or not np.isfinite(first.evaluate(maxima)).all():
        return maxima if len(sequence) == 1 else objective.find_start()
    approximation = fit_knot_approximation(first.model, first.to_unit(maxima))
    if first.parameters.ordered_columns:
        maxima = _search_positions(first, approximation, maxima, maxima)
    for larger in sequence[1:]:
        inserted = [_insert_knot(larger, point) for point in maxima.T[:2]]
        # Clipping an amplitude to its prior changes the spline, so not every insertion preserves the objective.
        incumbent = larger.select_best_point(inserted[0])
        maxima = _search_positions(larger, approximation.with_model(larger.model), incumbent, np.hstack(inserted))
    return maxima


def _search_positions(
    objective: FitObjective, approximation: KnotApproximation, incumbent: Array, candidates: Array
) -> Array:
    """Search from `candidates` and from random positions. The result includes `incumbent`, the best point so far."""
    columns = [column for group in objective.parameters.ordered_columns for column in group]
    rng = np.random.default_rng(len(columns))
    draws = np.repeat(objective.to_unit(incumbent), _RANDOM_COUNT, axis=0)
    draws[:, columns] = rng.random((_RANDOM_COUNT, len(columns)))
    complete_points = partial(_fit_linear_parameters, objective, approximation)
    population = complete_points(np.vstack([objective.to_unit(candidates), draws]))
    population = search_population(objective.evaluate_unit_points, population, columns, _STAGES, rng, complete_points)
    starts = population[select_distinct_points(population[:, columns], _LOCAL_SEARCH_COUNT, _MIN_START_DISTANCE)]
    return objective.sort_points(np.hstack([objective.find_local_maxima(objective.to_values(starts)), incumbent]))


def _remove_knot(objective: FitObjective) -> FitObjective | None:
    """Return the objective with one knot fewer, or None if there is no free knot or the free knots' priors differ."""
    parameters, priors, spectrum = objective.parameters, objective.parameters.priors, objective.model.spectrum
    positions, amplitudes = spectrum.ordered_parameters, spectrum.linear_parameters
    if parameters.ordered_groups != (tuple(positions),) or len({priors[name] for name in amplitudes[1:-1]}) > 1:
        return None
    smaller = spectrum.with_knot_count(len(positions) - 1)
    smaller_priors = {name: prior for name, prior in priors.items() if name not in (positions[-1], amplitudes[-1])}
    smaller_priors[smaller.linear_parameters[-1]] = priors[amplitudes[-1]]
    groups = (tuple(smaller.ordered_parameters),) if smaller.ordered_parameters else ()
    return objective.with_spectrum(smaller, replace(parameters, priors=smaller_priors, ordered_groups=groups))


def _insert_knot(objective: FitObjective, point: Array) -> Array:
    """Add a knot on the spline of `point`, which has one knot fewer than `objective`, at each of a grid of positions.

    The result has the shape (parameter_count, _INSERTION_COUNT).
    """
    spectrum, first_row = objective.model.spectrum, objective.model.layout.spectrum_rows.start
    knot_count = len(spectrum.ordered_parameters) - 1
    smaller = spectrum.with_knot_count(knot_count)
    cosmology, spectrum_values, nuisance = np.split(point, [first_row, first_row + len(smaller.priors)])
    positions, amplitudes = np.split(spectrum_values, [knot_count])
    unit_grid = (np.arange(_INSERTION_COUNT)[:, None] + 0.5) / _INSERTION_COUNT
    new_positions = objective.to_values(np.repeat(unit_grid, len(objective.parameters.free_names), 1))[first_row]
    prior = objective.parameters.priors[spectrum.linear_parameters[1]]
    new_amplitudes = np.clip(smaller(spectrum_values[:, None], new_positions[:, None])[:, 0], prior.low, prior.high)
    indices = np.searchsorted(positions, new_positions)
    columns = [
        [*cosmology, *np.insert(positions, index, lnk), *np.insert(amplitudes, index + 1, amplitude), *nuisance]
        for index, lnk, amplitude in zip(indices, new_positions, new_amplitudes, strict=True)
    ]
    return np.array(columns).T


def _fit_linear_parameters(objective: FitObjective, approximation: KnotApproximation, unit_points: Array) -> Array:
    """Set all but the knots' positions to the maximum of the Gaussian approximation, with an active set of bounds."""
    unit_points, columns = objective.normalise_points(unit_points), approximation.columns
    if not len(columns):
        return unit_points
    design, target = approximation(unit_points)
    design = design.transpose(2, 1, 0)
    hessian, gradient = design @ design.transpose(0, 2, 1), (design @ target.T[..., None])[..., 0]
    points = objective.to_linear(unit_points)
    low, high = (bound[columns] for bound in objective.bounds)
    is_gaussian = np.isin(columns, objective.parameters.gaussian_columns)
    centre = np.where(is_gaussian, 0, points[:, columns])
    precision = np.broadcast_to(np.where(is_gaussian, 1, _RIDGE), centre.shape)
    for _ in range(_BOUND_ITERATIONS):
        matrix = hessian + (precision[..., None] + _RELATIVE_RIDGE * hessian) * np.eye(len(columns))
        solution = np.linalg.solve(matrix, (gradient + precision * centre)[..., None])[..., 0]
        clipped = np.clip(solution, low, high)
        is_outside = clipped != solution
        centre, precision = np.where(is_outside, clipped, centre), np.where(is_outside, _BOUND_PRECISION, precision)
    points[:, columns] = clipped
    return objective.from_linear(points)
