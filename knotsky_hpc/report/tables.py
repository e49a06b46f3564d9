"""The tables of every report. They need only each run's result.json."""

import re
from collections.abc import Sequence

from knotsky_hpc.comparison.baselines import ComparedRun
from knotsky_hpc.comparison.bayes_factors import COSMOLOGY_SCALE, JEFFREYS_SCALE, VERDICT_SIGMA
from knotsky_hpc.comparison.runs import FinishedRun, RunProblem
from knotsky_hpc.primordial.names import KNOT_BASELINE
from knotsky_hpc.report.cells import (
    CsvRecord,
    MathCell,
    ReportTable,
    TableCell,
    TableRow,
    arrange_rows,
    concatenate_math,
    format_annotation,
    format_bayes_factor,
    format_number,
    format_with_error,
)
from knotsky_hpc.report.estimate_cells import describe_notation, format_estimate, get_limit_fields
from knotsky_hpc.report.estimates import MedianInterval, get_knot_intervals, select_non_knot_parameters
from knotsky_hpc.report.inputs import ReportInput
from knotsky_hpc.report.naming import format_count
from knotsky_hpc.report.symbols import get_symbol
from knotsky_hpc.results.result import MIN_FIT_P_VALUE, BestFit, ParameterEstimate

EVIDENCE_TABLE, CHI_SQUARED_TABLE, PROBLEMS_TABLE = "evidence", "chi_squared", "problems"
PROBLEMS_SECTION = "Missing, failed and damaged runs"
LN_Z = MathCell("ln Z", r"\ln Z", "ln <i>Z</i>")
DELTA_LN_Z = MathCell("Δ ln Z", r"\Delta\ln Z", "Δ ln <i>Z</i>")
SPLINE_POWER_LAW_NOTE = "those of the power law fitted to it over k = 0.01 to 0.15 / Mpc"
_MAX_LN_L = MathCell("max ln L", r"\max\ln\mathcal{L}", "max ln <i>L</i>")
_KNOT_LNK = MathCell("ln k", r"\ln k_i", "ln <i>k<sub>i</sub></i>")
_KNOT_AMPLITUDE = MathCell("A", "A_i", "<i>A<sub>i</sub></i>")
_VERDICT_COLUMNS = ("verdict", "Jeffreys scale", "cosmology scale", "note")
_PRIORS_COLUMN = "χ² of Gaussian priors"


def build_standard_tables(report_input: ReportInput) -> list[ReportTable]:
    """Build the tables that every report has, except that of problems, which also depends on the figures."""
    return [
        build_evidence_table(report_input),
        build_knot_table(report_input),
        build_parameter_table(report_input),
        build_chi_squared_table(report_input),
        build_verification_table(report_input),
    ]


def build_evidence_table(report_input: ReportInput) -> ReportTable:
    """Tabulate each run's evidence, Bayes factor and verdict."""
    baseline_names = {entry.baseline.name for _, entry in report_input.entries if entry.baseline}
    is_baseline_implicit = baseline_names <= {KNOT_BASELINE}
    rows: list[TableRow] = []
    records: list[CsvRecord] = []
    for comparison, entry in report_input.entries:
        run, result, factor = entry.run, entry.run.result, entry.factor
        *strengths, note = _describe_verdict(entry)
        widening = result.power_law.describe_widening(result.priors) if result.power_law else ""
        verdict = (*strengths, "; ".join(filter(None, (note, widening, " ".join(result.notes)))))
        baseline_name = entry.baseline.name if entry.baseline else ""
        rows.append(
            {
                **_get_identity_cells(run),
                "comparison": comparison.name if len(report_input.comparisons) > 1 else "",
                "data": "simulated" if run.is_simulated else "",
                LN_Z: format_number(format_with_error(*run.evidence)) if run.evidence else "",
                DELTA_LN_Z: _format_factor_cell(entry),
                "baseline": "" if is_baseline_implicit or entry.baseline is run else baseline_name,
                **dict(zip(_VERDICT_COLUMNS, verdict, strict=True)),
            }
        )
        numbers = (result.ln_z, result.ln_z_err, *((factor.value, factor.error) if factor else (None, None)))
        context = comparison.name, run.is_simulated, result.seed
        records.append((run.name, result.spectrum, *numbers, baseline_name, *verdict, *context))
    columns: tuple[TableCell, ...] = ("comparison", "data", LN_Z, DELTA_LN_Z, "baseline", *_VERDICT_COLUMNS)
    return ReportTable(
        EVIDENCE_TABLE,
        "Evidence",
        "Log evidences, and log Bayes factors Δ ln Z against the baseline: the power law with the same data, theory "
        "and priors, which is LS_0 for knots and power_law for other spectra. A positive Δ ln Z favours the model. "
        f"Errors are standard errors. If a threshold of a scale lies within {VERDICT_SIGMA} of them, both categories "
        "are given.",
        *arrange_rows(rows, (*_get_identity_columns(report_input), *columns)),
        "run spectrum ln_z ln_z_err delta_ln_z delta_ln_z_err baseline verdict jeffreys cosmology note "
        "comparison simulated seed",
        records,
    )


def _format_factor_cell(entry: ComparedRun) -> TableCell:
    if entry.factor is None:
        return ""
    return format_number("0" if entry.baseline is entry.run else format_bayes_factor(entry.factor))


def _describe_verdict(entry: ComparedRun) -> tuple[str, str, str, str]:
    """Return the verdict, its strength on each scale, and a note."""
    run, factor = entry.run, entry.factor
    if factor is None:
        missing = f"no {run.description.baseline_spectrum} with these data, theory and priors"
        return "", "", "", missing if run.evidence else "no evidence is defined"
    if entry.baseline is run:
        return "baseline", "", "", f"poor fit: {run.poor_fit_reason}" if run.poor_fit_reason else ""
    if entry.withholding_reason:
        return "", "", "", f"no verdict: {entry.withholding_reason}"
    return factor.verdict, factor.describe_strength(JEFFREYS_SCALE), factor.describe_strength(COSMOLOGY_SCALE), ""


def build_knot_table(report_input: ReportInput) -> ReportTable:
    """Tabulate the position and amplitude of every knot, as in Knotted Sky I, Table 3."""
    rows: list[TableRow] = []
    records: list[CsvRecord] = []
    estimates: list[ParameterEstimate] = []
    for run in report_input.runs:
        # The positions of the end knots are settings, and have no estimate.
        positions = [None, *map(run.result.parameters.get, run.knot_position_names), None]
        amplitudes = list(map(run.result.parameters.get, run.knot_amplitude_names))
        estimates += filter(None, (*positions, *amplitudes))
        for index, (lnk, amplitude) in enumerate(get_knot_intervals(run)):
            rows.append(
                {
                    **(_get_identity_cells(run) if index == 0 else {}),
                    "knot": str(index),
                    _KNOT_LNK: _format_knot(positions[index], lnk),
                    _KNOT_AMPLITUDE: _format_knot(amplitudes[index], amplitude),
                }
            )
            limits = *get_limit_fields(positions[index]), *get_limit_fields(amplitudes[index])
            records.append((run.name, run.result.spectrum, index, *lnk, *amplitude, *limits))
    return ReportTable(
        "knots",
        "Knots",
        "Marginal medians and 68% intervals of each knot's position and amplitude, with k in 1/Mpc and A = ln(1e10 P). "
        f"A value without an interval is fixed.{describe_notation(estimates, with_marks=False)}",
        *arrange_rows(rows, (*_get_identity_columns(report_input), "knot", _KNOT_LNK, _KNOT_AMPLITUDE)),
        "run spectrum knot lnk lnk_low_68 lnk_high_68 A A_low_68 A_high_68 "
        "lnk_lower_limit_95 lnk_upper_limit_95 lnk_modes A_lower_limit_95 A_upper_limit_95 A_modes",
        records,
    )


def _format_knot(estimate: ParameterEstimate | None, interval: MedianInterval) -> MathCell:
    return format_estimate(estimate, with_marks=False) if estimate else format_number(f"{interval.median:z.2f}")


def build_parameter_table(report_input: ReportInput) -> ReportTable:
    """Tabulate the parameters other than the knots', as in Knotted Sky I, Table 4."""
    by_run = {run: select_non_knot_parameters(run) for run in report_input.runs}
    is_derived = {name: estimate.derived for estimates in by_run.values() for name, estimate in estimates.items()}
    symbols = {name: get_symbol(name) for name in sorted(is_derived, key=is_derived.__getitem__)}
    rows: list[TableRow] = [
        _get_identity_cells(run) | {symbols[name]: format_estimate(estimate) for name, estimate in estimates.items()}
        for run, estimates in by_run.items()
    ]
    has_spline = any(run.knot_parameters for run in by_run)
    return ReportTable(
        "parameters",
        "Parameters",
        "Marginal medians and 68% intervals. An empty cell is a parameter that is fixed or not in the model."
        + (f" A spline's amplitude and spectral index are {SPLINE_POWER_LAW_NOTE}." if has_spline else "")
        + describe_notation(estimate for estimates in by_run.values() for estimate in estimates.values()),
        *arrange_rows(rows, (*_get_identity_columns(report_input), *symbols.values())),
        "run spectrum parameter mean sd median low_68 high_68 low_95 high_95 best derived constrained at_edge "
        "lower_limit_95 upper_limit_95 modes",
        (_build_estimate_record(run, *item) for run, estimates in by_run.items() for item in estimates.items()),
    )


def _build_estimate_record(run: FinishedRun, name: str, estimate: ParameterEstimate) -> CsvRecord:
    numbers = estimate.mean, estimate.sd, estimate.median, *estimate.interval_68, *estimate.interval_95, estimate.best
    flags = estimate.derived, estimate.constrained, " ".join(estimate.at_edge)
    return run.name, run.result.spectrum, name, *numbers, *flags, *get_limit_fields(estimate)


def build_chi_squared_table(report_input: ReportInput) -> ReportTable:
    """Tabulate chi-squared at the best fit: one row for each run, and one CSV record for each of its likelihoods."""
    rows: list[TableRow] = []
    records: list[CsvRecord] = []
    headings: dict[str, str] = {}
    for run in report_input.runs:
        if fit := run.result.best_fit:
            headings |= {name: f"χ² of {name}" for name in fit.chi2}
            row = _get_identity_cells(run) | {headings[name]: _format_chi_squared(fit, name) for name in fit.chi2}
            row[_PRIORS_COLUMN] = format_number(f"{fit.prior_chi2:.1f}") if fit.prior_chi2 else ""
            rows.append(row | {"poor fit to": ", ".join(fit.poorly_fitted_likelihoods)})
            for name, chi2 in fit.chi2.items():
                statistics = chi2, fit.deviance.get(name), fit.band_count.get(name), fit.p_value.get(name)
                records.append((run.name, run.result.spectrum, name, *statistics, fit.prior_chi2))
    return ReportTable(
        CHI_SQUARED_TABLE,
        "Goodness of fit",
        "χ² = -2 ln L of each likelihood at the best fit, with its number of bandpowers. The deviance, given where it "
        "differs, is χ² minus that of a model that matches every bandpower. A fit is poor if the p-value of the "
        f"deviance is below {MIN_FIT_P_VALUE:g}.",
        *arrange_rows(rows, (*_get_identity_columns(report_input), *headings.values(), _PRIORS_COLUMN, "poor fit to")),
        "run spectrum likelihood chi2 deviance band_count p_value prior_chi2",
        records,
    )


def _format_chi_squared(fit: BestFit, name: str) -> MathCell:
    details = [f"deviance {fit.deviance[name]:z.1f}"] if fit.has_distinct_deviance(name) else []
    details += [format_count(fit.band_count[name], "band")] if name in fit.band_count else []
    value = format_number(f"{fit.chi2[name]:z.1f}")
    return concatenate_math([value, format_annotation(", ".join(details))]) if details else value


def build_verification_table(report_input: ReportInput) -> ReportTable:
    """Tabulate each run's verification against CLASS, and its cost."""
    verification_columns = "verified samples", "ln Z correction", "ln L scatter"
    cost_columns = "effective samples", "evaluations", "CPU seconds"
    rows: list[TableRow] = []
    records: list[CsvRecord] = []
    for run in report_input.runs:
        result, summary = run.result, run.result.verification
        costs = result.sampling.effective_samples, result.evaluations, result.cpu_seconds
        row = _get_identity_cells(run) | {_MAX_LN_L: format_number(f"{result.max_ln_l:.2f}")}
        row |= zip(cost_columns, (format_number(f"{cost:.0f}") for cost in costs), strict=True)
        if summary.samples:
            correction = format_with_error(summary.shift, summary.shift_err, signed=True)
            texts = str(summary.samples), correction, f"{summary.scatter:.3f}"
            row |= zip(verification_columns, map(format_number, texts), strict=True)
        rows.append(row)
        numbers = result.max_ln_l, summary.samples, summary.shift, summary.shift_err, summary.scatter
        records.append((run.name, result.spectrum, *numbers, *costs))
    return ReportTable(
        "checks",
        "Verification",
        "Verification of the emulator against CLASS and the data's own likelihood code, at posterior samples. The "
        "correction is already included in ln Z, and its error in that of ln Z. The scatter is that of the exact minus "
        "the emulated ln L. A run that samples with CLASS directly needs no verification.",
        *arrange_rows(rows, (*_get_identity_columns(report_input), _MAX_LN_L, *verification_columns, *cost_columns)),
        "run spectrum max_ln_l draws shift shift_err scatter effective_samples evaluations cpu_seconds",
        records,
    )


def build_problem_table(problems: Sequence[RunProblem]) -> ReportTable:
    """Tabulate the runs that are unfinished, have failed or have a damaged file."""
    columns = ("run", "state", "cause")
    rows = [(problem.name, problem.state, problem.cause) for problem in problems]
    caption = "Runs that are missing, failed or damaged."
    return ReportTable(PROBLEMS_TABLE, PROBLEMS_SECTION, caption, columns, rows, " ".join(columns), rows)


def _get_identity_cells(run: FinishedRun) -> TableRow:
    return {"run": run.name, "spectrum": run.result.spectrum}


def _get_identity_columns(report_input: ReportInput) -> tuple[str, ...]:
    """Return the first columns. The spectrum is omitted if every run's name contains it."""
    is_redundant = all(re.search(rf"{re.escape(run.result.spectrum)}(?!\d)", run.name) for run in report_input.runs)
    return ("run",) if is_redundant else ("run", "spectrum")
