"""Bandpowers and their residuals from the best fits."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from knotsky_hpc.report.figures.selection import FigureSelection
from knotsky_hpc.report.figures.style import (
    BANDPOWER_LABEL,
    COLOURS,
    GREY,
    CaptionedFigure,
    add_legend_below,
    escape_label,
)
from knotsky_hpc.results.samples import BandpowerFit

# The label of the y axis, the label of the x axis, and the factor on the bandpowers.
_CMB_AXES = BANDPOWER_LABEL, r"$\ell$", 1.0
_LENSING_AXES = r"$10^7\,[L(L+1)]^2\,C_L\,/\,2\pi$", "$L$", 1e7
_MULTIPOLE_TICKS = (2, 30, 100, 250, 500, 1000, 1500, 2500, 4000)


def plot_residuals(selection: FigureSelection) -> Iterator[CaptionedFigure]:
    """Yield `residuals`, with a row for each measured spectrum, for a leading model and its baseline."""
    for pair in selection.select_model_pairs():
        fits_by_model = {run.result.spectrum: samples.fits for run, samples in pair.samples.items()}
        *_, (run, reference) = pair.samples.items()
        if not reference.fits:
            continue
        figure = Figure((8.6, 2.1 * len(reference.fits) + 0.5), layout="constrained")
        panels = figure.subplots(len(reference.fits), 2, squeeze=False)
        for (left, right), name in zip(panels, reference.fits, strict=True):
            _draw_fits(left, right, name, {model: fits[name] for model, fits in fits_by_model.items()})
        add_legend_below(figure, 3)
        caption = (
            f"Left: the bandpowers, and the best fit of {' and '.join(fits_by_model)}{pair.caption_suffix}. Right: the "
            f"same minus the best fit of {run.result.spectrum}, in units of each bandpower's error, with ±1 shaded. "
            "Neighbouring bandpowers may be correlated. The multipole axis has a square-root scale. Likelihoods "
            "without bandpowers are not shown."
        )
        yield CaptionedFigure(f"residuals{pair.file_suffix}", "Goodness of fit", caption, figure, run.is_simulated)


def _draw_fits(left: Axes, right: Axes, name: str, fits: dict[str, BandpowerFit]) -> None:
    """Draw the bandpowers called `name` on the left, and their residuals from the last of `fits` on the right."""
    likelihood, _, spectrum = name.rpartition(" ")
    y_label, x_label, scale = _LENSING_AXES if spectrum == "pp" else _CMB_AXES
    *_, data = fits.values()
    residuals = (data.value - data.model) / data.error
    left.errorbar(data.ell, scale * data.value, scale * data.error, fmt=".", color=GREY, ms=2.5, lw=0.5, label="data")
    right.axhspan(-1, 1, color="0.93", linewidth=0, zorder=0)
    right.plot(data.ell, residuals, ".", color=GREY, markersize=3)
    for index, (model, fit) in enumerate(fits.items()):
        style: dict[str, Any] = {"color": COLOURS[index], "lw": 1.1, "ls": "--" if index else "-", "zorder": 3}
        left.plot(fit.ell, scale * fit.model, label=escape_label(model), **style)
        right.plot(fit.ell, (fit.model - data.model) / data.error, **style)
    left.set(title=escape_label(f"{likelihood}, {spectrum.upper()}"), xlabel=x_label, ylabel=y_label)
    # The limits follow the model, because the noisiest bandpowers would compress the spectrum.
    margin = float(0.1 * np.ptp(data.model) + 2 * np.median(data.error))
    left.set_ylim(scale * (float(data.model.min()) - margin), scale * (float(data.model.max()) + margin))
    y_limit = max(3.5, 1.1 * np.abs(residuals).max())
    right.set(xlabel=x_label, ylabel=r"residual / $\sigma$", ylim=(-y_limit, y_limit))
    for axes in (left, right):
        # A square-root scale resolves both the low multipoles and the acoustic peaks.
        axes.set_xscale("function", functions=(lambda ell: np.sqrt(np.abs(ell)), np.square))
        if data.ell.max() > 200:
            axes.set_xticks(_MULTIPOLE_TICKS)
        axes.set_xlim(0.6 * float(data.ell.min()), 1.04 * float(data.ell.max()))
