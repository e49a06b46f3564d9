"""The Bayes factor for a difference between the hemispheres, and the posterior of that difference."""

from collections.abc import Iterator

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from knotsky_hpc.comparison.hemispheres import compute_difference_quantiles, get_difference
from knotsky_hpc.comparison.runs import FinishedRun
from knotsky_hpc.report.figures.selection import MAX_SEQUENCE_COUNT, FigureSelection
from knotsky_hpc.report.figures.spectra import draw_quantiles
from knotsky_hpc.report.figures.style import COLOURS, GREY, CaptionedFigure, add_legend_below, escape_label
from knotsky_hpc.report.hemispheres import SECTION, WidthScan, compute_width_scans
from knotsky_hpc.results.figure import K_LABEL
from knotsky_hpc.results.samples import Samples


def plot_asymmetry(selection: FigureSelection) -> Iterator[CaptionedFigure]:
    """Yield `hemispheres`, with a row for each scan over the prior width."""
    if not (scans := compute_width_scans(selection.report_input)[:MAX_SEQUENCE_COUNT]):
        return
    figure = Figure((7.0, 2.6 * len(scans)), layout="constrained")
    widest_runs = [run for scan in scans if (run := scan.factors[-1].run)]
    for scan, run, (left, right) in zip(scans, widest_runs, figure.subplots(len(scans), 2, squeeze=False), strict=True):
        _draw_scan(left, scan)
        left.set_title(escape_label(scan.name) if len(scans) > 1 else "")
        if samples := selection.load_samples(run):
            _draw_difference(right, run, samples)
    add_legend_below(figure, 6)
    caption = (
        "Left: the log Bayes factor of a separate spectrum for each hemisphere, against the prior width of their "
        "difference. Right: the posterior of that difference under the widest prior. The dotted lines are that prior's "
        "68% interval at the nodes, so a 68% band that reaches both is prior-dominated."
    )
    yield CaptionedFigure("hemispheres", SECTION, caption, figure, all(run.is_simulated for run in widest_runs))


def _draw_scan(axes: Axes, scan: WidthScan) -> None:
    axes.axhline(0, color=GREY, linewidth=0.7)
    for label, style, colour, factors in (
        ("reweighted", ".-", GREY, {entry.width: entry.reweighted for entry in scan.factors}),
        ("direct", "s", COLOURS[1], {entry.width: entry.direct for entry in scan.factors}),
    ):
        if points := [(width, factor.value, factor.error) for width, factor in factors.items() if factor]:
            widths, values, errors = np.transpose(points)
            axes.errorbar(widths, values, errors, fmt=style, color=colour, label=label, markersize=4, linewidth=0.8)
    axes.set(xscale="log", xlabel="prior width", ylabel=r"$\Delta\ln Z$")


def _draw_difference(axes: Axes, run: FinishedRun, samples: Samples) -> None:
    difference = get_difference(run)
    assert difference is not None
    node_lnk = np.log(difference.k)
    lnk = np.union1d(np.linspace(node_lnk[0] - 1, node_lnk[-1] + 1, 60), node_lnk)
    draw_quantiles(axes, lnk, compute_difference_quantiles(difference, samples, lnk))
    for y, style in ((0, "-"), (-difference.width, ":"), (difference.width, ":")):
        axes.axhline(y, color=GREY, linewidth=0.7, linestyle=style)
    axes.set(xlabel=K_LABEL, ylabel=r"$\ln(\mathcal{P}_\mathrm{north} / \mathcal{P}_\mathrm{south})$")
