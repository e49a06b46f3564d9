"""Grids with a panel of P(k) for each run, as in Knotted Sky I, Figures 3 and 4."""

from collections.abc import Callable, Iterator

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from knotsky_hpc.comparison.baselines import ComparedRun
from knotsky_hpc.comparison.curves import compute_posterior_curves, compute_true_log_power
from knotsky_hpc.comparison.runs import FinishedRun
from knotsky_hpc.foundations.arrays import Array
from knotsky_hpc.foundations.user_code import is_user_code
from knotsky_hpc.report.cells import format_bayes_factor
from knotsky_hpc.report.estimates import get_knot_intervals
from knotsky_hpc.report.figures.selection import MAX_PANEL_ROWS, FigureSelection
from knotsky_hpc.report.figures.style import COLOURS, GREY, INDEX_LABEL, CaptionedFigure, add_legend_below, escape_label
from knotsky_hpc.report.sequences import PlottedSequence
from knotsky_hpc.results.figure import K_LABEL, POWER_LABEL, RELATIVE_LABEL, draw_bands, format_power_axis
from knotsky_hpc.results.samples import Samples

_MAX_COLUMNS = 3
# In 1/Mpc. The CMB does not constrain larger scales.
_MIN_CONSTRAINED_K = 1e-4
_MIN_RELATIVE_LIMIT_PERCENT = 35

type _PanelDrawer = Callable[[Axes, FinishedRun, Samples], None]


def plot_spectra(selection: FigureSelection) -> Iterator[CaptionedFigure]:
    """Yield `spectra`: the posterior of P(k)."""

    def draw_panel(axes: Axes, run: FinishedRun, samples: Samples) -> None:
        draw_bands(axes, samples.bands, truth=compute_true_log_power(run, samples.bands.lnk))

    caption = (
        "The posterior of the primordial spectrum under each model. The dashed line is the power law fitted to the "
        "median over k = 0.01 to 0.15 / Mpc. Where the bands widen sharply, the posterior is prior-dominated."
    )
    return _plot_panel_grids(selection, selection.sequences, draw_panel, "spectra", "Spectra", caption, POWER_LABEL)


def plot_relative_spectra(selection: FigureSelection) -> Iterator[CaptionedFigure]:
    """Yield `departures`: the posterior of P(k) relative to its fitted power law."""

    def draw_panel(axes: Axes, run: FinishedRun, samples: Samples) -> None:
        draw_bands(axes, samples.bands, relative=True, truth=compute_true_log_power(run, samples.bands.lnk))
        y_limit = max(axes.get_ylim()[1], _MIN_RELATIVE_LIMIT_PERCENT)
        axes.set(xlim=(max(np.exp(samples.bands.lnk[0]), _MIN_CONSTRAINED_K), None), ylim=(-y_limit, y_limit))

    caption = "The same spectra, each as its fractional deviation from its fitted power law, for k above 0.0001 / Mpc."
    sequences = selection.sequences
    return _plot_panel_grids(selection, sequences, draw_panel, "departures", "Spectra", caption, RELATIVE_LABEL)


def plot_spectral_indices(selection: FigureSelection) -> Iterator[CaptionedFigure]:
    """Yield `indices`: the posterior of n_s(k). The panel of a user's spectrum is empty, since its code is not run."""

    def draw_panel(axes: Axes, run: FinishedRun, samples: Samples) -> None:
        if not is_user_code(run.result.spectrum):
            curves = compute_posterior_curves(run, samples, samples.bands.lnk[::2])
            draw_spectral_index(axes, curves.lnk, curves.compute_quantiles(curves.spectral_index))

    caption = "The local spectral index, 1 + d ln P / d ln k, under each model. A dotted line marks scale invariance."
    return _plot_panel_grids(selection, selection.sequences, draw_panel, "indices", "Spectra", caption, INDEX_LABEL)


def plot_knots(selection: FigureSelection) -> Iterator[CaptionedFigure]:
    """Yield `knots`: the marginal intervals of the knots, over the 68% band of the spectrum."""

    def draw_panel(axes: Axes, run: FinishedRun, samples: Samples) -> None:
        _, low, _, high, _ = samples.bands.quantiles
        axes.fill_between(samples.bands.lnk, low, high, color="#dbe9f6", linewidth=0, label="68% band")
        knots = get_knot_intervals(run)
        for index, (x, y) in enumerate(knots):
            is_end = index in (0, len(knots) - 1)
            axes.errorbar(
                x.median,
                y.median,
                xerr=[[x.median - x.low], [x.high - x.median]],
                yerr=[[y.median - y.low], [y.high - y.median]],
                fmt="s" if is_end else "o",
                color="black" if is_end else COLOURS[1],
                label="end knots" if is_end else "free knots",
                markersize=3.5,
                elinewidth=0.9,
            )
        axes.set_xlabel(r"$\ln(k\,\mathrm{Mpc})$")
        axes.margins(x=0.04, y=0.1)

    caption = (
        "Marginal medians and 68% intervals of the knots. A wide interval often spans two modes, because a knot that "
        "the data do not need can lie below or above the constrained range of k."
    )
    sequences = [sequence for sequence in selection.sequences if sequence.entries[0].run.knot_count is not None]
    y_label = r"$A = \ln(10^{10}\,\mathcal{P})$"
    return _plot_panel_grids(selection, sequences, draw_panel, "knots", "Knots", caption, y_label)


def draw_quantiles(axes: Axes, lnk: Array, quantiles: Array) -> None:
    """Draw the median and the 68% and 95% bands against k, from `QUANTILE_LEVELS` of shape (5, k_count)."""
    k, (low_95, low_68, median, high_68, high_95) = np.exp(lnk), quantiles
    axes.fill_between(k, low_95, high_95, color="#c6dbef", linewidth=0, label="95%")
    axes.fill_between(k, low_68, high_68, color="#6baed6", linewidth=0, label="68%")
    axes.plot(k, median, color="#08306b", linewidth=1.4, label="median")
    axes.set(xscale="log", xlim=(k[0], k[-1]))


def draw_spectral_index(axes: Axes, lnk: Array, quantiles: Array) -> None:
    """Draw quantiles (5, k_count) of n_s(k), with limits that suit the best-constrained quarter of `lnk`."""
    draw_quantiles(axes, lnk, quantiles)
    axes.axhline(1, color=GREY, linewidth=0.7, linestyle=":")
    widths = quantiles[-1] - quantiles[0]
    is_constrained = widths <= np.quantile(widths, 0.25)
    low, high = quantiles[0, is_constrained].min(), quantiles[-1, is_constrained].max()
    margin = max(high - low, 0.1)
    axes.set(xlim=(max(np.exp(lnk[0]), _MIN_CONSTRAINED_K), None), ylim=(low - margin, high + margin))


def _plot_panel_grids(
    selection: FigureSelection,
    sequences: list[PlottedSequence],
    draw_panel: _PanelDrawer,
    name: str,
    section: str,
    caption: str,
    y_label: str,
) -> Iterator[CaptionedFigure]:
    """Yield one figure for every `_MAX_COLUMNS` sequences."""
    for number, start in enumerate(range(0, len(sequences), _MAX_COLUMNS), 1):
        columns = sequences[start : start + _MAX_COLUMNS]
        figure = _draw_panel_grid(selection, columns, draw_panel)
        figure.supylabel(y_label, fontsize=10)
        is_simulated = all(sequence.is_simulated for sequence in columns)
        yield CaptionedFigure(f"{name}_{number}" if number > 1 else name, section, caption, figure, is_simulated)


def _draw_panel_grid(selection: FigureSelection, sequences: list[PlottedSequence], draw_panel: _PanelDrawer) -> Figure:
    """Draw a column for each sequence, with the same limits in every panel."""
    row_count = min(max(len(sequence.entries) for sequence in sequences), MAX_PANEL_ROWS)
    size_inches = max(3.3 * len(sequences) + 0.6, 6), max(1.45 * row_count + 1, 4.4 if row_count > 1 else 3.2)
    figure = Figure(size_inches, layout="constrained")
    grid = figure.add_gridspec(row_count, len(sequences))
    for column, sequence in enumerate(sequences):
        entries = sequence.entries[:row_count]
        for row, entry in enumerate(entries):
            axes = figure.add_subplot(grid[row, column])
            axes.set(xlabel=K_LABEL, title="" if row else escape_label(sequence.name))
            if samples := selection.load_samples(entry.run):
                draw_panel(axes, entry.run, samples)
            _annotate_panel(axes, entry, has_samples=samples is not None)
            axes.tick_params(labelleft=column == 0, labelbottom=entry is entries[-1])
            axes.xaxis.label.set_visible(entry is entries[-1])
    _share_limits(figure.axes)
    add_legend_below(figure, 6)
    return figure


def _share_limits(panels: list[Axes]) -> None:
    if populated := [axes for axes in panels if axes.has_data()]:
        x, y = np.array([[axes.get_xlim(), axes.get_ylim()] for axes in populated]).swapaxes(0, 1)
        for axes in panels:
            axes.set(xscale=populated[0].get_xscale(), yscale=populated[0].get_yscale())
            axes.set(xlim=(x.min(), x.max()), ylim=(y.min(), y.max()))
            if axes.get_yscale() == "log":
                format_power_axis(axes)
            # Minor ticks would dominate the drawing time.
            axes.xaxis.set_minor_locator(NullLocator())
            axes.yaxis.set_minor_locator(NullLocator())


def _annotate_panel(axes: Axes, entry: ComparedRun, has_samples: bool) -> None:
    text = escape_label(entry.run.result.spectrum)
    if entry.run.is_smoothing_spline:
        text += rf", $\lambda$ = {entry.run.result.penalty:g}"
    if not has_samples:
        text += ": samples.h5 cannot be read"
    elif entry.factor and entry.run.knot_count:
        text += r":  $\Delta\ln Z$ = " + format_bayes_factor(entry.factor).replace("-", "\N{MINUS SIGN}")
    box = {"facecolor": "white", "edgecolor": "none", "alpha": 0.8, "pad": 1.5}
    axes.text(0.55, 0.08, text, transform=axes.transAxes, ha="center", bbox=box, fontsize=8, in_layout=False)
