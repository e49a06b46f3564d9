"""The masks and the bandpowers of runs on maps, as in Knotted Sky I, Figure 7."""

import math
from collections.abc import Iterator

import numpy as np
from matplotlib.figure import Figure

from knotsky_hpc.comparison.baselines import ComparisonGroup
from knotsky_hpc.foundations.arrays import Array
from knotsky_hpc.report.figures.selection import MAX_SEQUENCE_COUNT, FigureSelection
from knotsky_hpc.report.figures.style import (
    BANDPOWER_LABEL,
    COLOURS,
    GREY,
    MARKERS,
    CaptionedFigure,
    add_legend_below,
    escape_label,
)
from knotsky_hpc.results.footprint import read_footprint
from knotsky_hpc.results.samples import BandpowerFit

_MAX_COLUMNS = 3


def plot_masks(selection: FigureSelection) -> Iterator[CaptionedFigure]:
    """Yield `masks`, with a Mollweide projection of each distinct mask."""
    masks: dict[bytes, tuple[ComparisonGroup, Array]] = {}
    for comparison in selection.report_input.comparisons[:MAX_SEQUENCE_COUNT]:
        if (image := read_footprint(comparison.entries[0].run.directory)) is not None:
            masks.setdefault(image.tobytes(), (comparison, image))
    if not masks:
        return
    column_count, row_count = min(len(masks), _MAX_COLUMNS), math.ceil(len(masks) / _MAX_COLUMNS)
    figure = Figure((3.0 * column_count, 1.85 * row_count), layout="constrained")
    for index, (comparison, image) in enumerate(masks.values()):
        axes = figure.add_subplot(row_count, column_count, index + 1, projection="mollweide")
        x, y = np.linspace(-np.pi, np.pi, image.shape[1] + 1), np.linspace(-np.pi, np.pi, len(image) + 1) / 2
        axes.pcolormesh(x, y, image, cmap="gray", vmin=0, vmax=1, rasterized=True)
        axes.set(xticks=[], yticks=[], title=escape_label(comparison.name) if len(masks) > 1 else "")
    caption = "The apodised masks, in the map's coordinates. White is unmasked, and longitude increases to the left."
    is_simulated = all(comparison.is_simulated for comparison, _ in masks.values())
    yield CaptionedFigure("masks", "Maps", caption, figure, is_simulated)


def plot_bandpowers(selection: FigureSelection) -> Iterator[CaptionedFigure]:
    """Yield `bandpowers`, which compares the MASTER bandpowers of two or more maps or hemispheres."""
    if len(series := list(_iterate_bandpowers(selection))[:MAX_SEQUENCE_COUNT]) < 2:
        return
    figure = Figure((6.4, 4.4), layout="constrained")
    upper, lower = figure.subplots(2, sharex=True, height_ratios=(3, 2))
    reference_comparison, reference_name, reference = series[0]
    upper.plot(reference.ell, reference.model, color=GREY, linewidth=0.8)
    lower.axhline(0, color=GREY, linewidth=0.8)
    for index, (_, name, fit) in enumerate(series):
        ell_offset = 0.5 * np.gradient(fit.ell) * ((index + 0.5) / len(series) - 0.5) if len(fit.ell) > 1 else 0
        style = {"fmt": MARKERS[index], "color": COLOURS[index], "markersize": 2.5, "linewidth": 0.7}
        upper.errorbar(fit.ell + ell_offset, fit.value, fit.error, label=escape_label(name), **style)
        model = np.interp(fit.ell, reference.ell, reference.model, left=np.nan, right=np.nan)
        lower.errorbar(fit.ell + ell_offset, 100 * (fit.value / model - 1), 100 * fit.error / model, **style)
    upper.set(ylabel=BANDPOWER_LABEL)
    lower.set(xlabel=r"$\ell$", ylabel="residual [%]")
    add_legend_below(figure, _MAX_COLUMNS)
    caption = (
        "MASTER bandpowers of the maps, offset slightly in multipole for clarity. The line is the best fit of "
        f"{reference_comparison.entries[0].run.result.spectrum} to the first ({reference_name}), and the residuals "
        "are relative to it."
    )
    is_simulated = all(comparison.is_simulated for comparison, _, _ in series)
    yield CaptionedFigure("bandpowers", "Maps", caption, figure, is_simulated)


def _iterate_bandpowers(selection: FigureSelection) -> Iterator[tuple[ComparisonGroup, str, BandpowerFit]]:
    """Yield each distinct set of MASTER bandpowers, with its comparison and a name."""
    by_data: dict[str, ComparisonGroup] = {}
    for comparison in selection.report_input.comparisons:
        by_data.setdefault(str(comparison.entries[0].run.result.data), comparison)
    for comparison in list(by_data.values())[:MAX_SEQUENCE_COUNT]:
        samples = selection.load_samples(comparison.entries[0].run)
        for name, fit in samples.fits.items() if samples else ():
            if name.endswith(".master tt"):
                # The name is "map.master tt", or "map.north.master tt" for a hemisphere.
                hemisphere = name.split(".")[1:-1]
                parts = [comparison.name, *hemisphere] if len(by_data) > 1 or not hemisphere else hemisphere
                yield comparison, ", ".join(parts), fit
