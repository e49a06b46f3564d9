"""The report's section on the null test, and on the power to detect an injected feature."""

from collections.abc import Iterator
from dataclasses import dataclass

from knotsky_hpc.campaign.requests import DiagnosticRequest, NullTestRequest
from knotsky_hpc.comparison.null_test import NullTestStatistics
from knotsky_hpc.report.cells import (
    CsvRecord,
    Finding,
    ReportTable,
    TableCell,
    TableRow,
    arrange_rows,
    format_bayes_factor,
    format_number,
    format_with_error,
)
from knotsky_hpc.report.diagnostics.loading import (
    describe_withheld_verdict,
    format_sequence_prefix,
    get_finished_runs,
    load_diagnostic,
)
from knotsky_hpc.report.inputs import ReportInput
from knotsky_hpc.results.diagnostics import NullSimulations, RealisationEvidences

SECTION = "Null test"
_NULL_QUANTILES = {"null 5%": 0.05, "null median": 0.5, "null 95%": 0.95}


@dataclass(frozen=True)
class LoadedNullTest(NullTestStatistics):
    """The null test of one model sequence, with its request."""

    request: DiagnosticRequest
    options: NullTestRequest
    missing_injections: list[str]
    """A sentence for each injected amplitude that has no result."""


def load_null_tests(report_input: ReportInput) -> Iterator[LoadedNullTest | Finding]:
    """Yield each requested null test, or a finding that says why it has no result."""
    for request in report_input.diagnostic_requests:
        if (options := request.null_test) is None:
            continue
        null = load_diagnostic(report_input, options.directory, NullSimulations)
        if isinstance(null, str) or null.observed is None:
            yield Finding(SECTION, f"{format_sequence_prefix(request)}The null test has no result. {null}")
            continue
        injected, missing = {}, []
        for amplitude, directory in sorted(options.injected):
            if isinstance(loaded := load_diagnostic(report_input, directory, NullSimulations), str):
                missing.append(f"The injection with {options.varied_parameter} = {amplitude:g} has no result. {loaded}")
            else:
                injected[amplitude] = loaded
        yield LoadedNullTest(null, null.observed, injected, options.level, request, options, missing)


def build_section(report_input: ReportInput) -> Iterator[ReportTable | Finding]:
    """Yield a finding for each test, and the tables `null_test`, `null_skies` and `detection`."""
    tests = []
    for test in load_null_tests(report_input):
        if isinstance(test, Finding):
            yield test
            continue
        tests.append(test)
        sentences = [
            _describe_p_value(test) + describe_withheld_verdict(report_input, test.request),
            *_describe_discrepancies(report_input, test),
            *test.missing_injections,
        ]
        yield Finding(SECTION, format_sequence_prefix(test.request) + " ".join(sentences))
    if tests:
        yield from (_build_summary_table(tests), _build_realisation_table(tests))
    if any(test.injected for test in tests):
        yield _build_detection_table(tests)


def _describe_p_value(test: LoadedNullTest) -> str:
    low, high = test.p_value_interval
    return (
        f"The largest log Bayes factor against a power law is Δ ln Z = {format_bayes_factor(test.observed_factor)}, "
        f"for {test.best_model}. It is reached by {test.exceedance_count:,} of {len(test.null_statistics):,} power-law "
        f"realisations: p = {test.p_value:.2g}, with a 95% interval of {low:.2g} to {high:.2g}."
    )


def _describe_discrepancies(report_input: ReportInput, test: LoadedNullTest) -> Iterator[str]:
    """Warn of each model for which the test's evidence estimator disagrees with the full run, on the observed data."""
    for model, evidence, run_evidence in test.find_discrepancies(get_finished_runs(report_input, test.request)):
        yield (
            f"Do not trust this test: for {model} on the observed data, its estimator gives ln Z = "
            f"{format_with_error(*evidence)}, but the full run gives {format_with_error(*run_evidence)}."
        )


def _build_summary_table(tests: list[LoadedNullTest]) -> ReportTable:
    rows: list[TableRow] = []
    records: list[CsvRecord] = []
    for test in tests:
        null, factor, (low, high) = test.null, test.observed_factor, test.p_value_interval
        rows.append(
            {
                "sequence": test.request.name,
                "max Δ ln Z": format_number(format_bayes_factor(factor)),
                "model": test.best_model,
                "realisations": format_number(str(len(null.realisations))),
                "exceedances": format_number(str(test.exceedance_count)),
                "p": format_number(f"{test.p_value:.2g}"),
                "95% interval": f"{low:.2g} to {high:.2g}",
                "max ln Z error": format_number(f"{test.max_evidence_error:.2f}"),
                "CLASS spectra": format_number(str(null.exact_spectrum_count)),
                "CPU seconds": format_number(f"{null.cpu_seconds:.0f}"),
            }
        )
        statistic = factor.value, factor.error, test.best_model
        significance = len(null.realisations), test.exceedance_count, test.p_value, low, high
        costs = null.exact_spectrum_count, null.nested_run_count, null.cpu_seconds
        records.append((test.request.name, *statistic, *significance, test.max_evidence_error, *costs))
    return ReportTable(
        "null_test",
        SECTION,
        "The test statistic is the largest Δ ln Z of the model sequence. If r of N realisations of the best-fit power "
        "law reach or exceed its observed value, p = (r + 1) / (N + 1). The max ln Z error is taken over all models "
        "and realisations.",
        *arrange_rows(rows, rows[0]),
        "ladder gain gain_err model skies exceeding p p_low_95 p_high_95 largest_err exact_spectra nested_runs "
        "cpu_seconds",
        records,
    )


def _iterate_realisations(test: LoadedNullTest) -> Iterator[tuple[float | None, str, RealisationEvidences]]:
    """Yield the injected amplitude, the CSV label and the evidences of the observed data and of each realisation."""
    yield None, "real", test.observed
    for amplitude, simulations in ((None, test.null), *test.injected.items()):
        for index, realisation in enumerate(simulations.realisations):
            yield amplitude, str(index), realisation


def _build_realisation_table(tests: list[LoadedNullTest]) -> ReportTable:
    columns: tuple[TableCell, ...] = ("sequence", "model", "observed", *_NULL_QUANTILES)
    rows: list[TableRow] = []
    records: list[CsvRecord] = []
    for test in tests:
        name = test.request.name
        for amplitude, label, realisation in _iterate_realisations(test):
            models = zip(test.null.spectra, realisation.ln_z, realisation.ln_z_err, realisation.shift, strict=True)
            records += [
                (name, amplitude, label, model, ln_z, error, ln_z - realisation.ln_z[0], shift, realisation.scatter)
                for model, ln_z, error, shift in models
            ]
        for index, model in enumerate(test.null.spectra[1:], 1):
            observed = test.observed.ln_z[index] - test.observed.ln_z[0]
            values = observed, *test.compute_null_quantiles(index, list(_NULL_QUANTILES.values()))
            cells: tuple[TableCell, ...] = name, model, *(format_number(f"{value:+z.2f}") for value in values)
            rows.append(dict(zip(columns, cells, strict=True)))
    return ReportTable(
        "null_skies",
        SECTION,
        "Each model's Δ ln Z on the observed data, and its quantiles over the power-law realisations. The CSV file has "
        "every evidence of every realisation.",
        *arrange_rows(rows, columns),
        "ladder amplitude sky model ln_z ln_z_err delta_ln_z shift scatter",
        records,
    )


def _build_detection_table(tests: list[LoadedNullTest]) -> ReportTable:
    rows: list[TableRow] = []
    records: list[CsvRecord] = []
    for test in tests:
        options = test.options
        for power in test.compute_detection_powers():
            low, high = power.interval
            rows.append(
                {
                    "sequence": test.request.name,
                    "feature": f"{options.feature}, {options.varied_parameter} = {power.amplitude:g}",
                    "realisations": format_number(str(power.realisation_count)),
                    "detections": format_number(str(power.detection_count)),
                    "power": format_number(f"{power.probability:.2f}"),
                    "95% interval": f"{low:.2f} to {high:.2f}",
                    "median of max Δ ln Z": format_number(f"{power.median_statistic:+z.2f}"),
                }
            )
            injection = test.request.name, options.feature, options.varied_parameter, power.amplitude, options.level
            counts = power.realisation_count, power.detection_count
            records.append((*injection, *counts, power.probability, low, high, power.median_statistic))
    return ReportTable(
        "detection",
        SECTION,
        "The power is the probability that a realisation with the injected feature has a p-value of at most "
        f"{tests[0].options.level:g}. Its interval does not include the sampling error of the power-law realisations.",
        *arrange_rows(rows, rows[0]),
        "ladder feature parameter amplitude level skies detected chance chance_low_95 chance_high_95 median_gain",
        records,
    )
