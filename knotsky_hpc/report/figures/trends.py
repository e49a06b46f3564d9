"""The evidence and the parameters against the number of knots, as in Knotted Sky I, Figures 5 and 6."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from knotsky_hpc.comparison.baselines import ComparedRun
from knotsky_hpc.comparison.bayes_factors import COSMOLOGY_SCALE, JEFFREYS_SCALE, SCALE_THRESHOLDS
from knotsky_hpc.report.estimates import MedianInterval, get_median_interval, select_non_knot_parameters
from knotsky_hpc.report.figures.selection import FigureSelection
from knotsky_hpc.report.figures.style import (
    BAYES_FACTOR_LABEL,
    COLOURS,
    GREY,
    MARKERS,
    CaptionedFigure,
    add_legend_below,
    escape_label,
    format_parameter_label,
)
from knotsky_hpc.report.sequences import PlottedSequence

_X_LABEL = "number of free knots"


def plot_evidence(selection: FigureSelection) -> Iterator[CaptionedFigure]:
    """Yield `evidence`, with a line for each sequence in which a knot model has a verdict."""
    sequences = [
        sequence
        for sequence in selection.sequences
        if any(entry.run.knot_count and entry.has_verdict for entry in sequence.entries)
    ]
    if not sequences:
        return
    figure = Figure((6.4, 3.6), layout="constrained")
    axes = figure.subplots()
    _draw_sequences(axes, sequences, _get_factor_interval, x_spread=0, line_style="-")
    low, high = axes.get_ylim()
    axes.set(xlabel=_X_LABEL, ylabel=BAYES_FACTOR_LABEL, ylim=(min(low, -1.5), max(high, 1.5)))
    _shade_scales(axes)
    add_legend_below(figure, _count_legend_columns(sequences))
    caption = (
        "Log Bayes factors against the number of free knots. Positive values favour the knots. The shaded ranges are "
        "the categories of the Jeffreys scale / the cosmology scale. Error bars may be smaller than the markers. Runs "
        "with no verdict are omitted."
    )
    yield CaptionedFigure("evidence", "Evidence", caption, figure, all(each.is_simulated for each in sequences))


def _get_factor_interval(entry: ComparedRun) -> MedianInterval | None:
    if (factor := entry.factor) is None or (entry.withholding_reason and entry.run.knot_count):
        return None
    return MedianInterval(factor.value, factor.value - factor.error, factor.value + factor.error)


def _shade_scales(axes: Axes) -> None:
    low, high = axes.get_ylim()
    axes.axhline(0, color=GREY, linewidth=0.7, zorder=1)
    edges = [-math.inf, *(-threshold for threshold in reversed(SCALE_THRESHOLDS)), *SCALE_THRESHOLDS, math.inf]
    for index, (bottom, top) in enumerate(pairwise(np.clip(edges, low, high))):
        category = abs(index - len(SCALE_THRESHOLDS))
        axes.axhspan(bottom, top, color=str(1 - 0.04 * category), linewidth=0, zorder=0)
        if top - bottom > 0.045 * (high - low):
            label = " / ".join(dict.fromkeys((JEFFREYS_SCALE[category], COSMOLOGY_SCALE[category])))
            transform = axes.get_yaxis_transform()
            axes.text(1.015, (bottom + top) / 2, label, transform=transform, va="center", color=GREY, fontsize=8)


def plot_parameters(selection: FigureSelection) -> Iterator[CaptionedFigure]:
    """Yield `parameters`, with a panel for each parameter other than the knots'."""
    sequences = [each for each in selection.sequences if each.entries[-1].run.knot_count and len(each.entries) > 1]
    runs = (entry.run for sequence in sequences for entry in sequence.entries)
    if not (names := dict.fromkeys(name for run in runs for name in select_non_knot_parameters(run))):
        return
    row_count = math.ceil(len(names) / 2)
    figure = Figure((7.4, 1.55 * row_count + 0.5), layout="constrained")
    for index, name in enumerate(names):
        axes = figure.add_subplot(row_count, 2, index + 1)
        get_interval = partial(_get_parameter_interval, name)
        _draw_sequences(axes, sequences, get_interval, x_spread=0.4, line_style="", parameter_name=name)
        axes.set(ylabel=format_parameter_label(name), xlabel=_X_LABEL if index >= len(names) - 2 else "")
        axes.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 4, 5, 10]))
        axes.margins(y=0.12)
    figure.align_ylabels()
    add_legend_below(figure, _count_legend_columns(sequences))
    caption = (
        "Marginal medians and 68% intervals of the parameters against the number of free knots. "
        "A hollow marker is a prior-dominated value."
    )
    yield CaptionedFigure("parameters", "Parameters", caption, figure, all(each.is_simulated for each in sequences))


def _get_parameter_interval(name: str, entry: ComparedRun) -> MedianInterval | None:
    return get_median_interval(entry.run, name) if name in entry.run.result.parameters else None


def _draw_sequences(
    axes: Axes,
    sequences: list[PlottedSequence],
    get_interval: Callable[[ComparedRun], MedianInterval | None],
    x_spread: float,
    line_style: str,
    parameter_name: str = "",
) -> None:
    """Draw error bars, offset over `x_spread`. A marker is hollow where `parameter_name` is prior-dominated."""
    for index, sequence in enumerate(sequences):
        if not (intervals := {entry.run: interval for entry in sequence.entries if (interval := get_interval(entry))}):
            continue
        x_offset = x_spread * (index - (len(sequences) - 1) / 2) / len(sequences)
        x = np.array([run.knot_count for run in intervals]) + x_offset
        y, low, high = np.array(list(intervals.values())).T
        colour, marker, label = COLOURS[index], MARKERS[index], escape_label(sequence.name, 80)
        errors = y - low, high - y
        axes.errorbar(x, y, errors, fmt=marker + line_style, color=colour, label=label, markersize=5, linewidth=1)
        estimates = [run.result.parameters.get(parameter_name) for run in intervals]
        is_hollow = [estimate is not None and estimate.constrained is False for estimate in estimates]
        axes.plot(x[is_hollow], y[is_hollow], marker, color=colour, markerfacecolor="white", markersize=5, zorder=3)
    knot_counts = [entry.run.knot_count or 0 for sequence in sequences for entry in sequence.entries]
    axes.set_xlim(min(knot_counts) - 0.4, max(knot_counts) + 0.4)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))


def _count_legend_columns(sequences: list[PlottedSequence]) -> int:
    return max(80 // (max(len(sequence.name) for sequence in sequences) + 8), 1)
