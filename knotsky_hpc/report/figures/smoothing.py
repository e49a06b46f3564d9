"""Cross-validation scores, and smoothing-spline reconstructions as in Verde & Peiris, Figures 2 to 8."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from knotsky_hpc.comparison.curves import build_run_spectrum, compute_posterior_curves, compute_true_log_power
from knotsky_hpc.comparison.runs import FinishedRun
from knotsky_hpc.report.figures.selection import MAX_PANEL_ROWS, FigureSelection
from knotsky_hpc.report.figures.spectra import draw_quantiles
from knotsky_hpc.report.figures.style import COLOURS, GREY, INDEX_LABEL, CaptionedFigure, add_legend_below, escape_label
from knotsky_hpc.report.smoothing import SECTION, LoadedCrossValidation, is_cross_validated, load_cross_validations
from knotsky_hpc.results.figure import K_LABEL, POWER_LABEL
from knotsky_hpc.results.samples import Samples

_MAX_COLUMNS, _MAX_SCORE_PANELS, _MAX_TOP_TICKS = 3, 12, 6


def plot_scores(selection: FigureSelection) -> Iterator[CaptionedFigure]:
    """Yield `scores`, with a panel for each cross-validation."""
    validations, _ = load_cross_validations(selection.report_input)
    if not (selected := validations[:_MAX_SCORE_PANELS]):
        return
    column_count, row_count = min(len(selected), _MAX_COLUMNS), math.ceil(len(selected) / _MAX_COLUMNS)
    figure = Figure((max(3.3 * column_count, 5), 2.9 * row_count), layout="constrained")
    for index, validation in enumerate(selected):
        _draw_scores(figure.add_subplot(row_count, column_count, index + 1), validation)
    figure.supylabel("score minus best score", fontsize=10)
    add_legend_below(figure, 2)
    caption = (
        "The cross-validation score against the penalty, relative to the best score, with paired standard errors. The "
        "scale is linear down to -1 and logarithmic below. The upper axis gives the effective degrees of freedom."
    )
    if len(validations) > len(selected):
        caption += f" These are the first {len(selected)} of {len(validations):,}."
    yield CaptionedFigure("scores", SECTION, caption, figure, all(each.is_simulated for each in selected))


def _draw_scores(axes: Axes, validation: LoadedCrossValidation) -> None:
    scores = validation.selection.scores
    penalty, deficit, error = np.array([(each.penalty, each.deficit, each.error) for each in scores], dtype=float).T
    axes.errorbar(penalty, -deficit, error, fmt="o-", color=COLOURS[0], markersize=3, linewidth=0.9, label="score")
    axes.axvline(validation.selection.penalty, color=COLOURS[1], linewidth=1, linestyle="--", label=r"chosen $\lambda$")
    axes.axhline(0, color=GREY, linewidth=0.6)
    if penalty[0]:
        axes.set_xscale("log")
    else:
        axes.set_xscale("symlog", linthresh=penalty[1], linscale=0.5)
    axes.set_yscale("symlog", linthresh=1)
    axes.set(xlabel=r"$\lambda$", ylim=(min(-1.5 * np.nanmax(deficit + error), -1.1), 1.1))
    axes.yaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_locator(NullLocator())
    axes.tick_params(top=False)
    ticks, top = scores[:: math.ceil(len(scores) / _MAX_TOP_TICKS)], axes.secondary_xaxis("top")
    top.set_ticks([each.penalty for each in ticks], [f"{each.degrees_of_freedom:.1f}" for each in ticks], fontsize=7)
    top.xaxis.set_minor_locator(NullLocator())
    axes.set_title(escape_label(validation.name))


def plot_reconstructions(selection: FigureSelection) -> Iterator[CaptionedFigure]:
    """Yield `reconstruction` for the cross-validated splines, and `fixed_penalty` for the others."""
    entries = selection.report_input.entries
    splines = [(comparison.name, entry.run) for comparison, entry in entries if entry.run.is_smoothing_spline]
    for name, cross_validated, penalty_source in (
        ("reconstruction", True, "the cross-validated penalty"),
        ("fixed_penalty", False, "each value of model.penalty"),
    ):
        runs = [(title, run) for title, run in splines if is_cross_validated(run) == cross_validated]
        rows = [
            (title, run, samples) for title, run in runs[:MAX_PANEL_ROWS] if (samples := selection.load_samples(run))
        ]
        if not rows:
            continue
        figure = Figure((7.6, max(1.6 * len(rows) + 0.6, 3)), layout="constrained")
        panels = figure.subplots(len(rows), 2, sharex=True, sharey="col", squeeze=False)
        for (power_axes, index_axes), (title, run, samples) in zip(panels, rows, strict=True):
            _draw_reconstruction(power_axes, index_axes, run, samples)
            power_axes.set_title(escape_label(title, 60) + rf",  $\lambda$ = {run.result.penalty:g}", loc="left")
        _set_axis_limits(panels, [samples for _, _, samples in rows])
        add_legend_below(figure, 6)
        caption = (
            f"The smoothing spline at {penalty_source}, and its local spectral index. "
            "A horizontal dotted line marks scale invariance."
        )
        if len(runs) > MAX_PANEL_ROWS:
            caption += f" These are the first {MAX_PANEL_ROWS} of {len(runs):,} runs."
        yield CaptionedFigure(name, SECTION, caption, figure, all(run.is_simulated for _, run, _ in rows))


def _draw_reconstruction(power_axes: Axes, index_axes: Axes, run: FinishedRun, samples: Samples) -> None:
    bands, curves = samples.bands, compute_posterior_curves(run, samples, samples.bands.lnk[::2])
    k = np.exp(bands.lnk)
    draw_quantiles(power_axes, bands.lnk, np.exp(bands.quantiles) / 10)
    power_axes.plot(k, np.exp(bands.best) / 10, color="#d94801", linewidth=1, label="best fit")
    draw_quantiles(index_axes, curves.lnk, curves.compute_quantiles(curves.spectral_index))
    index_axes.axhline(1, color=GREY, linewidth=0.7, linestyle=":")
    if (truth := compute_true_log_power(run, bands.lnk)) is not None:
        style: dict[str, Any] = {"color": "#00a060", "linewidth": 1.6, "linestyle": ":"}
        power_axes.plot(k, np.exp(truth) / 10, label="truth", **style)
        index_axes.plot(k, 1 + np.gradient(truth, bands.lnk), **style)
    knot_k, transform = np.exp(getattr(build_run_spectrum(run), "lnk", ())), power_axes.get_xaxis_transform()
    power_axes.plot(knot_k, np.full(len(knot_k), 0.96), "kv", markersize=3, transform=transform, label="knots")
    power_axes.set_ylabel(POWER_LABEL)
    index_axes.set_ylabel(INDEX_LABEL)


def _set_axis_limits(panels: np.ndarray, row_samples: list[Samples]) -> None:
    """Set limits that contain the 68% bands except at their prior-dominated ends, which would compress the rest."""
    k = np.exp([samples.bands.lnk[[0, -1]] for samples in row_samples])
    for column, min_margin in zip(panels.T, (0.3, 0.05), strict=True):
        # The second collection of a panel is its 68% band.
        band_edges = [axes.collections[1].get_paths()[0].vertices[:, 1] for axes in column]
        low, high = np.quantile(np.concatenate(band_edges), [0.04, 0.96])
        margin = max((high - low) / 3, min_margin)
        column[-1].set(xlabel=K_LABEL, xlim=(k.min(), k.max()), ylim=(low - margin, high + margin))
        column[-1].xaxis.set_minor_locator(NullLocator())
