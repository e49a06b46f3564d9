"""Summaries of one parameter's marginal posterior: moments, intervals, one-sided limits and modes."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Literal

import numpy as np

from knotsky_hpc.foundations.arrays import Array
from knotsky_hpc.foundations.circular import unwrap_about_mean
from knotsky_hpc.foundations.priors import LogUniform, Periodic, Prior
from knotsky_hpc.model.posterior import compute_moments, compute_quantiles
from knotsky_hpc.results.result import MarginalMode, ParameterEstimate
from knotsky_hpc.results.samples import QUANTILE_LEVELS

# A Gaussian's density at 1.96 sigma, over its maximum. Above it, the 95% highest-density interval reaches the bound.
MIN_DENSITY_AT_BOUND = 0.147
# Two peaks are separate modes if the density between them falls below this fraction of the lower one's.
MAX_VALLEY_DENSITY = 0.2
# A group of samples too small for a density is a mode if a gap of _MIN_GAP_SIGMAS separates it.
_MIN_GAP_SIGMAS, _MIN_MODE_MASS = 5.0, 0.002
# Fewer effective samples than this are outliers of a heavy tail, and not a mode.
_MIN_MODE_SAMPLE_COUNT = 5
_SAMPLES_PER_BIN, _MIN_BIN_COUNT, _MAX_BIN_COUNT = 50, 8, 100
# The density at a bound is the mean over this fraction of the posterior, and the maximum is over twice as much.
_BOUND_MASS = 0.025


def summarise_marginal(
    values: Array, weights: Array, effective_size: float, best: float, prior: Prior | None = None
) -> ParameterEstimate:
    """Summarise weighted samples of one parameter.

    Parameters
    ----------
    values, weights
        Shape (sample_count,). The weights sum to one.
    effective_size
        The number of independent samples, which sets the resolution of the search for modes.
    best
        The value at the best fit.
    prior
        None for a derived parameter. Under a log-uniform prior, densities are those of ln x. Under a periodic one,
        samples are unwrapped about their circular mean, and there are no bounds.
    """
    if isinstance(prior, Periodic):
        values = unwrap_about_mean(values, weights, prior)
        best -= prior.period * round((best - float(values @ weights)) / prior.period)
    order = np.argsort(values, kind="stable")
    values, weights = values[order], weights[order]
    mean, sd = compute_moments(values, weights)
    lowest, low, median, high, highest = compute_quantiles(values, weights, QUANTILE_LEVELS)
    transform = np.log if isinstance(prior, LogUniform) else np.asarray
    coordinates = transform(values)

    at_edge: tuple[Literal["low", "high"], ...] = ()
    low_density = high_density = 0.0
    if prior is not None and not isinstance(prior, Periodic):
        bounds = transform([prior.low, prior.high])
        distances = np.abs(transform([lowest, highest]) - bounds)
        # A Gaussian that is truncated at 1.8 sigma just meets this condition.
        is_near = distances < compute_moments(coordinates, weights)[1] / 4
        at_edge = (*(("low",) if is_near[0] else ()), *(("high",) if is_near[1] else ()))
        low_density, high_density = _compute_densities_at_bounds(coordinates, weights, bounds)
    lower_limit, upper_limit = compute_quantiles(values, weights, (0.05, 0.95))

    if isinstance(prior, Periodic):
        # A mode may lie opposite the circular mean, so the circle is divided where the samples are sparsest.
        start = int(np.diff(values, prepend=values[-1] - prior.period).argmax())
        values = coordinates = np.concatenate([values[start:], values[:start] + prior.period])
        weights = np.roll(weights, -start)
    edges = [0, *_find_mode_boundaries(coordinates, weights, effective_size), len(values)]
    modes = [_summarise_mode(values[a:b], weights[a:b], prior) for a, b in pairwise(edges)] if len(edges) > 2 else []
    return ParameterEstimate(
        mean=float(mean),
        sd=float(sd),
        median=median,
        interval_68=(low, high),
        interval_95=(lowest, highest),
        best=best,
        at_edge=at_edge,
        lower_limit_95=lower_limit if _is_one_sided(high_density, low_density) else None,
        upper_limit_95=upper_limit if _is_one_sided(low_density, high_density) else None,
        modes=tuple(sorted(modes, key=lambda mode: -mode.mass)),
    )


def label_modes(estimates: Mapping[str, ParameterEstimate], names: Sequence[str]) -> dict[str, float]:
    """Return masses by a label such as "omega near 18.3", for the one of `names` that has the most modes."""
    name = max((name for name in names if name in estimates), key=lambda name: len(estimates[name].modes), default=None)
    modes = estimates[name].modes if name else ()
    digits = next(n for n in range(3, 18) if len({f"{mode.median:.{n}g}" for mode in modes}) == len(modes))
    return {f"{name} near {mode.median:.{digits}g}": mode.mass for mode in modes}


def _is_one_sided(density: float, opposite_density: float) -> bool:
    """Return whether one bound sets a limit. A posterior that is about as high at both is prior-dominated."""
    return density > MIN_DENSITY_AT_BOUND and opposite_density < density / 2


def _compute_densities_at_bounds(values: Array, weights: Array, bounds: Array) -> tuple[float, float]:
    """Return the density at the lower and at the upper bound, over the maximum density."""
    levels = compute_quantiles(values, weights, tuple(np.linspace(0, 1, round(1 / _BOUND_MASS) + 1)))
    peak_width = float((levels[8:] - levels[:-8]).min()) / 8
    densities = []
    for bound, edges in zip(bounds, (levels[1:3], levels[-2:-4:-1]), strict=True):
        near, far = np.maximum(np.abs(np.diff([bound, *edges])), 1e-300)
        # Extrapolate ln density from the centres of the two outermost bins to the bound, but never upwards.
        densities.append(peak_width / near * min(far / near, 1) ** (near / (near + far)) if np.isfinite(near) else 0.0)
    return densities[0], densities[1]


def _find_mode_boundaries(values: Array, weights: Array, effective_size: float) -> list[int]:
    """Return the indices at which a new mode starts in the sorted `values`, whose weights may sum to less than one."""
    if (index := _find_valley(values, weights, effective_size) or _find_gap(values, weights, effective_size)) is None:
        return []
    left = _find_mode_boundaries(values[:index], weights[:index], effective_size)
    right = _find_mode_boundaries(values[index:], weights[index:], effective_size)
    return [*left, index, *(index + boundary for boundary in right)]


def _find_valley(values: Array, weights: Array, effective_size: float) -> int | None:
    """Bins of equal mass resolve a peak of any width, and a bin's density is inversely proportional to its width."""
    cumulative = np.cumsum(weights)
    bin_count = int(cumulative[-1] * np.clip(effective_size / _SAMPLES_PER_BIN, _MIN_BIN_COUNT, _MAX_BIN_COUNT))
    if bin_count < 3:
        return None
    edges = np.searchsorted(cumulative, np.linspace(0, cumulative[-1], bin_count + 1)).clip(max=len(values) - 1)
    widths = np.diff(values[edges])
    lower_peak = np.maximum(np.minimum.accumulate(widths), np.minimum.accumulate(widths[::-1])[::-1])
    ratios = np.divide(lower_peak, widths, out=np.ones(bin_count), where=lower_peak > 0)
    if ratios[valley := int(ratios.argmin())] >= MAX_VALLEY_DENSITY:
        return None
    return int(edges[valley] + 1 + np.diff(values[edges[valley] : edges[valley + 1] + 1]).argmax())


def _find_gap(values: Array, weights: Array, effective_size: float) -> int | None:
    """Return the index after the widest gap in the sorted `values`, if that gap separates two modes."""
    cumulative = np.cumsum(weights)
    min_mass = max(_MIN_MODE_MASS, _MIN_MODE_SAMPLE_COUNT / effective_size)
    is_inner = np.minimum(cumulative, cumulative[-1] - cumulative)[:-1] >= min_mass
    gaps = np.diff(values) * is_inner
    if not gaps.any():
        return None
    index = int(gaps.argmax()) + 1
    sds = [
        compute_moments(values[part], weights[part] / weights[part].sum())[1] for part in (np.s_[:index], np.s_[index:])
    ]
    return index if gaps[index - 1] > _MIN_GAP_SIGMAS * max(sds) else None


def _summarise_mode(values: Array, weights: Array, prior: Prior | None) -> MarginalMode:
    mass = float(weights.sum())
    if isinstance(prior, Periodic):
        values = unwrap_about_mean(values, weights / mass, prior)
    mean, sd = compute_moments(values, weights / mass)
    low, median, high = compute_quantiles(values, weights, QUANTILE_LEVELS[1:-1])
    return MarginalMode(mass=mass, mean=float(mean), sd=float(sd), median=median, interval_68=(low, high))
