"""Corner plots, drawn by GetDist (Lewis, arXiv:1910.13970)."""

import io
import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from knotsky_hpc.comparison.runs import FinishedRun
from knotsky_hpc.foundations.priors import Fixed, Periodic, parse_prior_record
from knotsky_hpc.report.figures.selection import FigureSelection
from knotsky_hpc.report.figures.style import COLOURS, CaptionedFigure, escape_label, format_parameter_label
from knotsky_hpc.results.samples import Samples

MAX_CORNER_PARAMETERS = 8
# The 2D kernel's width, in posterior standard deviations. GetDist's automatic width follows the narrowest mode, and
# so fragments the contours of the prior-dominated plateaus that knots have.
_KERNEL_WIDTH = 0.2
# A panel is about 170 pixels wide, so finer grids only cost time. GetDist's default has 256 bins, and it uses up to
# 960 if the kernel's correlation exceeds 0.87.
_DENSITY_SETTINGS = {"fine_bins_2D": 96, "max_corr_2D": 0.85, "smooth_scale_2D": _KERNEL_WIDTH}


def plot_corners(selection: FigureSelection) -> Iterator[CaptionedFigure]:
    """Yield `corner`, for a leading model and its baseline, and `corner_knots`, for the model's knots."""
    for pair in selection.select_model_pairs():
        run, samples = next(iter(pair.samples.items()))
        varying_names = [name for name in samples.names if np.ptp(samples[name]) > 0]
        knot_names = [name for name in varying_names if name in run.knot_parameters]
        for stem, section, names, posteriors in (
            ("corner", "Parameters", [name for name in varying_names if name not in knot_names], pair.samples),
            # A_1 is an end knot of LS_0 but a free knot of LS_1, so the baseline is not drawn.
            ("corner_knots", "Knots", knot_names, {run: samples}),
        ):
            if len(names) < 2:
                continue
            caption = f"Marginal posteriors of {' and '.join(each.result.spectrum for each in posteriors)}"
            caption += pair.caption_suffix
            if len(names) > MAX_CORNER_PARAMETERS:
                caption += f", for the first {MAX_CORNER_PARAMETERS} of {len(names)} parameters"
            caption += (
                f". The contours enclose 68% and 95% of GetDist's density estimate, whose kernel of {_KERNEL_WIDTH} "
                "standard deviations broadens any narrower structure."
            )
            figure = _draw_corner(names[:MAX_CORNER_PARAMETERS], posteriors)
            yield CaptionedFigure(stem + pair.file_suffix, section, caption, figure, run.is_simulated)


def _draw_corner(names: Sequence[str], posteriors: Mapping[FinishedRun, Samples]) -> Figure:
    """Draw the first posterior with filled contours, and the second over it with lines."""
    from getdist import plots
    from matplotlib import pyplot as plt

    # GetDist gives spaces and wildcards in a name a meaning, so it gets neutral names and no user's text.
    aliases = {name: f"p{index}" for index, name in enumerate(names)}
    plotter = plots.get_subplot_plotter(width_inch=max(1.05 * len(names) + 0.8, 5), scaling=False)
    plotter.settings.tight_layout = plotter.settings.line_labels = False
    plotter.settings.axes_fontsize, plotter.settings.axes_labelsize = 7, 9
    plotter.settings.axis_tick_x_rotation = 45
    colours = list(COLOURS[: len(posteriors)])
    with _silence_getdist():
        chains = [chain for run, each in posteriors.items() if (chain := _convert_samples(run, each, aliases))]
        plotter.triangle_plot(
            chains, list(aliases.values()), filled=[True, False][: len(chains)], contour_colors=colours[: len(chains)]
        )
    figure: Figure = plotter.fig
    # GetDist creates the figure through pyplot, which would keep it open and show it in a user's session.
    plt.close(figure)
    FigureCanvasAgg(figure)
    _label_axes(plotter.subplots, names)
    figure.subplots_adjust(left=0.1, right=1, bottom=0.1, top=1)
    figure.align_labels()
    handles = [Line2D([], [], color=colour, linewidth=2) for colour in colours]
    labels = [escape_label(run.result.spectrum) for run in posteriors]
    figure.legend(handles, labels, loc="upper right", bbox_to_anchor=(1, 0.98), fontsize=11)
    return figure


def _label_axes(panels: np.ndarray, names: Sequence[str]) -> None:
    """Label the outer axes of the lower triangle of `panels`, and hide the inner ones, whose ticks are slow to draw."""
    for column, row in combinations_with_replacement(range(len(names)), 2):
        axes = panels[row, column]
        axes.tick_params(top=False, right=False)
        for axis, name, is_outer in (
            (axes.xaxis, names[column], row == len(names) - 1),
            (axes.yaxis, names[row], column == 0 and row > 0),
        ):
            axis.set_visible(is_outer)
            if is_outer:
                axis.set_label_text(format_parameter_label(name))
                # A tick at the edge of a panel would collide with that of its neighbour.
                low, high = axis.get_view_interval()
                margin = 0.07 * (high - low)
                ticks = MaxNLocator(5, steps=[1, 2, 4, 5, 10]).tick_values(low, high)
                axis.set_ticks([tick for tick in ticks if low + margin < tick < high - margin])


def _convert_samples(run: FinishedRun, samples: Samples, aliases: Mapping[str, str]) -> Any:
    """Return `getdist.MCSamples` for those of `aliases` that vary in `samples`, or None if none does."""
    from getdist import MCSamples

    if not (names := [name for name in aliases if name in samples.names and np.ptp(samples[name]) > 0]):
        return None
    # GetDist corrects the density at a prior bound, and wraps a periodic parameter.
    priors = {name: parse_prior_record(run.result.priors[name]) for name in names if name in run.result.priors}
    ranges = {
        aliases[name]: (prior.low, prior.high, isinstance(prior, Periodic))
        for name, prior in priors.items()
        if not isinstance(prior, Fixed)
    }
    return MCSamples(
        samples=np.column_stack([samples[name] for name in names]),
        weights=samples.posterior.weights / samples.posterior.weights.max(),
        names=[aliases[name] for name in names],
        ranges=ranges,
        sampler="nested",
        settings=_DENSITY_SETTINGS,
    )


@contextmanager
def _silence_getdist() -> Iterator[None]:
    """Discard GetDist's prints, and stop its calls to the root logger from installing a handler on stderr."""
    handler = logging.NullHandler()
    # GetDist logs to the root logger itself, and this filter rejects every record that is not from Knotsky's loggers.
    root_filter = logging.Filter("knotsky_hpc")
    logging.root.addHandler(handler)
    logging.root.addFilter(root_filter)
    try:
        with redirect_stdout(io.StringIO()):
            yield
    finally:
        logging.root.removeFilter(root_filter)
        logging.root.removeHandler(handler)
