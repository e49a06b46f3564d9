"""A batched stochastic search for the highest peaks of a multimodal function in the unit cube."""

from collections.abc import Callable, Sequence

import numpy as np

from knotsky_hpc.foundations.arrays import Array
from knotsky_hpc.sampling.optimiser import BatchedFunction

# Step sizes are log-uniform between these, so that no peak width has to be known.
_MIN_STEP, _MAX_STEP = 1e-3, 0.4


def search_population(
    function: BatchedFunction,
    unit_points: Array,
    columns: Sequence[int],
    stages: Sequence[tuple[int, int]],
    rng: np.random.Generator,
    complete_points: Callable[[Array], Array] | None = None,
) -> Array:
    """Run independent greedy random searches, with successive halving (Jamieson & Talwalkar 2016) between stages.

    Parameters
    ----------
    function
        The function to maximise, from (point_count, ndim) to (point_count,).
    unit_points
        The starting points, shape (point_count, ndim), in [0, 1].
    columns
        The coordinates that a step may change.
    stages
        For each stage, the number of the highest points to keep and the number of steps that each takes.
    rng
        The source of the steps.
    complete_points
        Sets the other coordinates of the trial points, given `columns`.

    Returns
    -------
    The points of the last stage, by decreasing value.
    """
    values = function(unit_points)
    for point_count, step_count in stages:
        kept = np.argsort(-values, kind="stable")[:point_count]
        unit_points, values = unit_points[kept], values[kept]
        shape = len(kept), len(columns)
        for _ in range(step_count):
            is_changed = rng.random(shape) < 1 / len(columns)
            is_changed[np.arange(len(kept)), rng.integers(len(columns), size=len(kept))] = True
            steps = _MIN_STEP * (_MAX_STEP / _MIN_STEP) ** rng.random(shape) * rng.standard_normal(shape)
            trials = unit_points.copy()
            trials[:, columns] = np.clip(trials[:, columns] + is_changed * steps, 0, 1)
            trials = complete_points(trials) if complete_points else trials
            trial_values = function(trials)
            is_better = trial_values > values
            unit_points[is_better], values[is_better] = trials[is_better], trial_values[is_better]
    return unit_points[np.argsort(-values, kind="stable")]


def select_distinct_points(points: Array, count: int, min_distance: float) -> list[int]:
    """Return the first `count` rows of `points` that differ from all earlier selected rows by `min_distance`.

    The distance is the largest difference in any column.
    """
    rows: list[int] = []
    is_available = np.ones(len(points), dtype=bool)
    while len(rows) < count and is_available.any():
        rows.append(int(is_available.argmax()))
        is_available &= np.abs(points - points[rows[-1]]).max(axis=1, initial=0) >= min_distance
    return rows
