"""pk.png: the credible bands of P(k), absolute and relative to the equivalent power law."""

import io

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from knotsky_hpc.foundations.arrays import Array
from knotsky_hpc.results.samples import SpectrumBands

K_LABEL = r"$k\ [\mathrm{Mpc}^{-1}]$"
POWER_LABEL = r"$10^9\,\mathcal{P}(k)$"
RELATIVE_LABEL = "from the power law [%]"


def draw_bands(axes: Axes, bands: SpectrumBands, relative: bool = False, truth: Array | None = None) -> None:
    """Plot the 68% and 95% credible bands of P(k), with the median, the best fit and the equivalent power law.

    Parameters
    ----------
    relative
        If true, plot the departure from the equivalent power law, in percent. Otherwise plot 1e9 P(k).
    truth
        ln(1e10 P) of a simulation at `bands.lnk`, of shape (k_count,).
    """

    def convert_to_ordinate(log_power: Array) -> Array:
        log_power = np.clip(log_power, -50, 50)
        return 100 * np.expm1(log_power - bands.power_law) if relative else np.exp(log_power) / 10

    k, (low_95, low_68, median, high_68, high_95) = np.exp(bands.lnk), map(convert_to_ordinate, bands.quantiles)
    axes.fill_between(k, low_95, high_95, color="#c6dbef", linewidth=0, label="95%")
    axes.fill_between(k, low_68, high_68, color="#6baed6", linewidth=0, label="68%")
    axes.plot(k, median, color="#08306b", linewidth=1.4, label="median")
    axes.plot(k, convert_to_ordinate(bands.best), color="#d94801", linewidth=1, label="best fit")
    axes.plot(k, convert_to_ordinate(bands.power_law), color="black", linewidth=0.8, linestyle="--", label="power law")
    if truth is not None:
        axes.plot(k, convert_to_ordinate(truth), color="#00a060", linewidth=1.6, linestyle=":", label="truth")
    axes.set(xscale="log", xlim=(k[0], k[-1]))
    if relative:
        # Wide enough for the best-measured quarter of the range, and for any feature in it.
        is_narrow = high_95 - low_95 <= np.quantile(high_95 - low_95, 0.25)
        limit = max(2.5 * np.abs([low_95[is_narrow], high_95[is_narrow]]).max(), 1.0)
        axes.set_ylim(-limit, limit)
    else:
        axes.set(yscale="log", ylim=(max(low_95.min() / 1.3, 3e-3), min(high_95.max() * 1.3, 30)))
        format_power_axis(axes)


def format_power_axis(axes: Axes) -> None:
    """Label a logarithmic y axis with decimal numbers, with more ticks per decade if it spans few decades."""
    decades = np.ptp(np.log10(axes.get_ylim()))
    axes.yaxis.set_major_locator(LogLocator(subs=(1,) if decades > 2.4 else (1, 3) if decades > 1.2 else (1, 2, 3, 5)))
    axes.yaxis.set_major_formatter("{x:g}")
    axes.yaxis.set_minor_formatter(NullFormatter())


def render_bands_png(bands: SpectrumBands, title: str) -> bytes:
    """Return the contents of pk.png."""
    figure = Figure(figsize=(7, 5.6))
    top, bottom = figure.subplots(2, sharex=True, height_ratios=(3, 2))
    figure.subplots_adjust(left=0.14, right=0.97, bottom=0.1, top=0.93, hspace=0.06)
    draw_bands(top, bands)
    draw_bands(bottom, bands, relative=True)
    top.set(title=title, ylabel=POWER_LABEL)
    top.legend(frameon=False, ncols=2, fontsize="small")
    bottom.set(xlabel=K_LABEL, ylabel=RELATIVE_LABEL)
    figure.savefig(image := io.BytesIO(), format="png", dpi=150)
    return image.getvalue()
