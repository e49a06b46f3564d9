"""The report's section on the model average."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from knotsky_hpc.campaign.requests import DiagnosticRequest
from knotsky_hpc.comparison.model_average import AverageSpectrum, WeightedModel, average_spectra, compute_model_weights
from knotsky_hpc.foundations.errors import KnotskyError
from knotsky_hpc.primordial.names import KNOT_BASELINE
from knotsky_hpc.report.cells import (
    CsvRecord,
    Finding,
    ReportTable,
    TableCell,
    TableRow,
    arrange_rows,
    format_interval,
    format_number,
    format_with_error,
)
from knotsky_hpc.report.diagnostics.loading import describe_withheld_verdict, format_sequence_prefix, get_finished_runs
from knotsky_hpc.report.inputs import ReportInput

SECTION = "Model average"
MAX_AVERAGE_COUNT = 6
_QUANTILE_NAMES = ("low_95", "low_68", "median", "high_68", "high_95")
_ROW_STRIDE = 10


@dataclass(frozen=True)
class SequenceAverage:
    """The model-averaged spectrum of one model sequence."""

    request: DiagnosticRequest
    spectrum: AverageSpectrum


@lru_cache(1)
def compute_averages(report_input: ReportInput) -> list[SequenceAverage | Finding]:
    """Average the first `MAX_AVERAGE_COUNT` complete sequences. A finding replaces an average that fails."""
    averages: list[SequenceAverage | Finding] = []
    for request in report_input.diagnostic_requests:
        if models := compute_model_weights(get_finished_runs(report_input, request), request.model_prior):
            if len(averages) == MAX_AVERAGE_COUNT:
                return [*averages, Finding(SECTION, f"P(k) is averaged for the first {MAX_AVERAGE_COUNT} sequences.")]
            try:
                averages.append(SequenceAverage(request, average_spectra(list(models.values()))))
            except KnotskyError as error:
                averages.append(Finding(SECTION, f"{format_sequence_prefix(request)}P(k) cannot be averaged. {error}"))
    return averages


def build_section(report_input: ReportInput) -> Iterator[ReportTable | Finding]:
    """Yield a finding for each sequence, and the tables `average_models` and `average_spectrum`."""
    if not (requests := [request for request in report_input.diagnostic_requests if request.model_prior]):
        return
    rows: list[TableRow] = []
    records: list[CsvRecord] = []
    for request in requests:
        models = compute_model_weights(get_finished_runs(report_input, request), request.model_prior)
        yield Finding(SECTION, format_sequence_prefix(request) + _describe_probabilities(report_input, request, models))
        for name, model in models.items():
            prior = format_number(f"{model.prior:.3f}")
            posterior = format_number(format_with_error(model.posterior, max(model.posterior_err, 1e-4)))
            rows.append({"sequence": request.name, "model": name, "prior": prior, "posterior": posterior})
            records.append((request.name, name, model.run.name, model.prior, model.posterior, model.posterior_err))
    yield ReportTable(
        "average_models",
        SECTION,
        "The prior and posterior probability of each model. LS_0 and CS_0 are the same model, and count once.",
        *arrange_rows(rows, ("sequence", "model", "prior", "posterior")),
        "ladder model run prior posterior posterior_err",
        records,
    )
    averages = compute_averages(report_input)
    yield from (each for each in averages if isinstance(each, Finding))
    yield _build_spectrum_table([each for each in averages if isinstance(each, SequenceAverage)])


def _describe_probabilities(
    report_input: ReportInput, request: DiagnosticRequest, models: Mapping[str, WeightedModel]
) -> str:
    if not models:
        runs = get_finished_runs(report_input, request)
        missing = [model for model, probability in request.model_prior.items() if probability and model not in runs]
        return f"There is no model average yet: it needs {', '.join(missing)} with the same theory and priors."
    best_name = max(models, key=lambda name: models[name].posterior)
    best = models[best_name]
    text = (
        f"Of the {len(models)} models in the average, {best_name} is the most probable, with a posterior probability "
        f"of {best.posterior:.1%} (prior {best.prior:.1%})."
    )
    if best_name != KNOT_BASELINE and (baseline := models.get(KNOT_BASELINE)):
        text += f" {KNOT_BASELINE} has {baseline.posterior:.1%} (prior {baseline.prior:.1%})."
    return text + describe_withheld_verdict(report_input, request)


def _build_spectrum_table(averages: list[SequenceAverage]) -> ReportTable:
    columns = ("sequence", "k", "A", "spectral index", "KL divergence")
    rows: list[TableRow] = []
    records: list[CsvRecord] = []
    for average in averages:
        name, spectrum = average.request.name, average.spectrum
        for index, k in enumerate(np.exp(spectrum.lnk).tolist()):
            log_power, spectral_index = (
                spectrum.log_power[:, index].tolist(),
                spectrum.spectral_index[:, index].tolist(),
            )
            divergence = float(spectrum.divergence[index])
            records.append((name, k, *log_power, *spectral_index, divergence))
            if index % _ROW_STRIDE == 0:
                intervals = (format_interval(mid, low, high) for _, low, mid, high, _ in (log_power, spectral_index))
                numbers = format_number(f"{k:.3g}"), *intervals, format_number(f"{divergence:.2f}")
                cells: tuple[TableCell, ...] = name, *numbers
                rows.append(dict(zip(columns, cells, strict=True)))
    quantile_columns = (f"{quantity}_{level}" for quantity in ("A", "n_s") for level in _QUANTILE_NAMES)
    return ReportTable(
        "average_spectrum",
        SECTION,
        "Medians and 68% intervals of the model-averaged A = ln(1e10 P) and local spectral index, with k in 1/Mpc, and "
        "the Kullback-Leibler divergence of the posterior of A from its prior, in nats. The CSV file has "
        f"{_ROW_STRIDE} times as many values of k, and also 95% intervals.",
        *arrange_rows(rows, columns),
        " ".join(["ladder k", *quantile_columns, "divergence"]),
        records,
    )
