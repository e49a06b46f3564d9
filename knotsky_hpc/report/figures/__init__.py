"""The registry of the report's figures, in order."""

import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

import matplotlib.style

from knotsky_hpc.report.figures import corner, diagnostics, hemispheres, maps, residuals, smoothing, spectra, trends
from knotsky_hpc.report.figures.selection import FigureSelection
from knotsky_hpc.report.figures.style import STYLE, CaptionedFigure
from knotsky_hpc.report.page import SavedFigure

FIGURE_BUILDERS: tuple[Callable[[FigureSelection], Iterator[CaptionedFigure]], ...] = (
    trends.plot_evidence,
    diagnostics.plot_averages,
    diagnostics.plot_null_tests,
    diagnostics.plot_prior_sensitivity,
    smoothing.plot_scores,
    smoothing.plot_reconstructions,
    spectra.plot_spectra,
    spectra.plot_relative_spectra,
    spectra.plot_spectral_indices,
    spectra.plot_knots,
    trends.plot_parameters,
    corner.plot_corners,
    residuals.plot_residuals,
    hemispheres.plot_asymmetry,
    maps.plot_masks,
    maps.plot_bandpowers,
)
"""Each yields any number of figures."""


def write_figures(selection: FigureSelection, directory: Path) -> list[SavedFigure]:
    """Draw every figure that applies to `selection`, and save it in `directory` as PNG and PDF."""
    with matplotlib.style.context(["default", STYLE]), warnings.catch_warnings():
        # A user's label may contain characters that the font lacks. The tables show it in full.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        return [
            figure.save_to_directory(directory)
            for build_figures in FIGURE_BUILDERS
            for figure in build_figures(selection)
        ]
