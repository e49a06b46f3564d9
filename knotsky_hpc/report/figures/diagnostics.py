"""The figures that [questions] requests: the model average, the null test and the prior sensitivity."""

from collections.abc import Iterator
from itertools import islice

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from knotsky_hpc.campaign.requests import DiagnosticRequest
from knotsky_hpc.comparison.prior_sensitivity import VariedBayesFactor
from knotsky_hpc.report.diagnostics import average, null, priors
from knotsky_hpc.report.diagnostics.loading import format_sequence_prefix, get_finished_runs
from knotsky_hpc.report.figures.selection import MAX_SEQUENCE_COUNT, FigureSelection
from knotsky_hpc.report.figures.spectra import draw_quantiles, draw_spectral_index
from knotsky_hpc.report.figures.style import (
    BAYES_FACTOR_LABEL,
    COLOURS,
    GREY,
    INDEX_LABEL,
    MARKERS,
    CaptionedFigure,
    add_legend_below,
    escape_label,
)
from knotsky_hpc.results.figure import K_LABEL, POWER_LABEL, format_power_axis

_WIDTH_LABELS = {
    "A": "prior width of $A$",
    "k": "prior width of free knots [decades of $k$]",
    "ends": "range of end knots [decades of $k$]",
}


def _caption_figure(
    selection: FigureSelection, request: DiagnosticRequest, name: str, section: str, caption: str, figure: Figure
) -> CaptionedFigure:
    """Attach the caption. If the campaign has several sequences, the file name and the caption identify this one."""
    if request.name:
        name = f"{name}_{selection.report_input.diagnostic_requests.index(request) + 1}"
    is_simulated = any(run.is_simulated for run in get_finished_runs(selection.report_input, request).values())
    return CaptionedFigure(name, section, format_sequence_prefix(request) + caption, figure, is_simulated)


def plot_averages(selection: FigureSelection) -> Iterator[CaptionedFigure]:
    """Yield `average` for each sequence that has a model average."""
    caption = (
        "The spectrum and its local spectral index, averaged over the models with their posterior probabilities, and "
        "the Kullback-Leibler divergence of the posterior of P from its prior at each k."
    )
    for entry in average.compute_averages(selection.report_input):
        if isinstance(entry, average.SequenceAverage):
            figure, spectrum = Figure((5.6, 5.6), layout="constrained"), entry.spectrum
            power_axes, index_axes, divergence_axes = figure.subplots(3, sharex=True, height_ratios=(3, 3, 2))
            draw_spectral_index(index_axes, spectrum.lnk, spectrum.spectral_index)
            index_axes.set(ylabel=INDEX_LABEL)
            draw_quantiles(power_axes, spectrum.lnk, np.exp(np.clip(spectrum.log_power, -50, 50)) / 10)
            power_axes.set(yscale="log", ylabel=POWER_LABEL)
            format_power_axis(power_axes)
            power_axes.legend(ncols=3, loc="lower center")
            divergence_axes.plot(np.exp(spectrum.lnk), spectrum.divergence, color="black", linewidth=1.1)
            divergence_axes.set(xlabel=K_LABEL, ylabel=r"$D_\mathrm{KL}$ [nats]", ylim=(0, None))
            figure.align_ylabels()
            yield _caption_figure(selection, entry.request, "average", average.SECTION, caption, figure)


def plot_null_tests(selection: FigureSelection) -> Iterator[CaptionedFigure]:
    """Yield `null_test`: the null distribution of the statistic and, if a feature was injected, the power."""
    tests = (test for test in null.load_null_tests(selection.report_input) if isinstance(test, null.LoadedNullTest))
    for test in islice(tests, MAX_SEQUENCE_COUNT):
        figure = Figure((7.4 if test.injected else 4.6, 3), layout="constrained")
        panels = figure.subplots(1, 2 if test.injected else 1, squeeze=False)[0]
        bin_count = int(np.clip(2 * np.sqrt(len(test.null_statistics)), 5, 60))
        panels[0].hist(test.null_statistics, bin_count, color="#6baed6", label="power-law realisations")
        panels[0].axvline(test.observed_factor.value, color=COLOURS[1], label=f"observed, $p$ = {test.p_value:.2g}")
        panels[0].set(xlabel=r"largest $\Delta\ln Z$ of the model sequence", ylabel="realisations")
        panels[0].yaxis.set_major_locator(MaxNLocator("auto", integer=True))
        panels[0].legend()
        caption = "The distribution of the test statistic over realisations of the best-fit power law."
        if test.injected:
            _draw_detections(panels[1], test)
            caption += " Right: the power to detect the feature, with 95% intervals. The significance level is dotted."
        yield _caption_figure(selection, test.request, "null_test", null.SECTION, caption, figure)


def _draw_detections(axes: Axes, test: null.LoadedNullTest) -> None:
    points = [(power.amplitude, power.probability, *power.interval) for power in test.compute_detection_powers()]
    amplitude, probability, low, high = np.transpose(points)
    axes.errorbar(amplitude, probability, (probability - low, high - probability), fmt="o-", color=COLOURS[0], lw=1)
    axes.axhline(test.significance_level, color=GREY, linewidth=0.7, linestyle=":")
    x_label = escape_label(f"{test.options.varied_parameter} of {test.options.feature}")
    axes.set(xlabel=x_label, ylabel="detection probability", ylim=(-0.03, 1.03))


def plot_prior_sensitivity(selection: FigureSelection) -> Iterator[CaptionedFigure]:
    """Yield `other_priors`, with a panel for each kind of prior that was varied."""
    caption = (
        "Log Bayes factors against the prior width. Hollow markers come from reweighting, and filled ones from runs. "
        "The table gives the bounds of each prior, and also the Bayes factors that have no verdict."
    )
    requests = (request for request in selection.report_input.diagnostic_requests if request.prior_changes)
    for request in islice(requests, MAX_SEQUENCE_COUNT):
        all_factors, _ = priors.load_varied_factors(selection.report_input, request)
        if not (factors := [entry for entry in all_factors if not entry.withholding_reason]):
            continue
        kinds = list(dict.fromkeys(entry.variation.prior_kind for entry in factors))
        figure = Figure((1.2 + 3.1 * len(kinds), 2.9), layout="constrained")
        for axes, kind in zip(figure.subplots(1, len(kinds), sharey=True, squeeze=False)[0], kinds, strict=True):
            for index, model in enumerate(list(request.run_names)[1:]):
                if series := [entry for entry in factors if (entry.variation.prior_kind, entry.model) == (kind, model)]:
                    _draw_varied_factors(axes, series, index)
            axes.axhline(0, color=GREY, linewidth=0.7, zorder=1)
            axes.set(xlabel=_WIDTH_LABELS[kind])
            axes.locator_params("x", nbins=5)
        figure.axes[0].set(ylabel=BAYES_FACTOR_LABEL)
        add_legend_below(figure, 5)
        yield _caption_figure(selection, request, "other_priors", priors.SECTION, caption, figure)


def _draw_varied_factors(axes: Axes, series: list[VariedBayesFactor], model_index: int) -> None:
    colour = COLOURS[model_index % len(COLOURS)]
    marker = MARKERS[(model_index + model_index // len(MARKERS)) % len(MARKERS)]
    x, y, error = np.array([(entry.variation.width, entry.factor.value, entry.factor.error) for entry in series]).T
    axes.errorbar(x, y, error, fmt=f"{marker}-", color=colour, label=series[0].model, markersize=5, linewidth=1)
    is_hollow = [entry.method == "reweighted" for entry in series]
    axes.plot(x[is_hollow], y[is_hollow], marker, color=colour, markerfacecolor="white", markersize=5, zorder=3)
