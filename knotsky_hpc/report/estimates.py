"""Select a run's parameter estimates for tables and figures."""

import math
from typing import NamedTuple

from knotsky_hpc.comparison.runs import FinishedRun
from knotsky_hpc.results.result import ParameterEstimate


class MedianInterval(NamedTuple):
    """A median and its 68% interval. All three are equal for a fixed value."""

    median: float
    low: float
    high: float


def get_knot_intervals(run: FinishedRun) -> list[tuple[MedianInterval, MedianInterval]]:
    """Return ln k and A of every knot of LS_n or CS_n, including the end knots. Empty for other spectra."""
    if run.knot_count is None:
        return []
    first, last = (_make_fixed_interval(math.log(k)) for k in run.k_range)
    positions = [first, *(get_median_interval(run, name) for name in run.knot_position_names), last]
    return list(zip(positions, (get_median_interval(run, name) for name in run.knot_amplitude_names), strict=True))


def select_non_knot_parameters(run: FinishedRun) -> dict[str, ParameterEstimate]:
    """Return the estimates of all the free and derived parameters except those of a spline's knots."""
    knot_parameters = run.knot_parameters
    return {name: estimate for name, estimate in run.result.parameters.items() if name not in knot_parameters}


def get_median_interval(run: FinishedRun, name: str) -> MedianInterval:
    """Return the median and 68% interval of a free, derived or fixed parameter."""
    if estimate := run.result.parameters.get(name):
        return MedianInterval(estimate.median, *estimate.interval_68)
    return _make_fixed_interval(run.result.priors[name]["value"])


def _make_fixed_interval(value: float) -> MedianInterval:
    return MedianInterval(value, value, value)
