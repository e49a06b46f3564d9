"""The report's section on the sensitivity of the Bayes factors to the priors."""

from collections.abc import Iterator

from knotsky_hpc.campaign.requests import DiagnosticRequest
from knotsky_hpc.comparison.prior_sensitivity import (
    PriorVariation,
    VariedBayesFactor,
    compare_under_original_priors,
    compare_under_variation,
    select_largest_factors,
)
from knotsky_hpc.report.cells import (
    CsvRecord,
    Finding,
    ReportTable,
    TableCell,
    TableRow,
    arrange_rows,
    format_bayes_factor,
    format_number,
)
from knotsky_hpc.report.diagnostics.loading import format_sequence_prefix, get_finished_runs, load_diagnostic
from knotsky_hpc.report.inputs import ReportInput
from knotsky_hpc.report.naming import format_count
from knotsky_hpc.report.tables import DELTA_LN_Z
from knotsky_hpc.results.diagnostics import PriorChangeEvidence

SECTION = "Prior sensitivity"
_PRIOR_KIND_NAMES = {"A": "amplitudes A", "k": "free knots' k", "ends": "end knots' k"}


def load_varied_factors(
    report_input: ReportInput, request: DiagnosticRequest
) -> tuple[list[VariedBayesFactor], list[str]]:
    """Return the Bayes factors, including those under the original priors, and the cause of each missing evidence."""
    runs, factors, causes = get_finished_runs(report_input, request), list[VariedBayesFactor](), list[str]()
    for change in request.prior_changes:
        evidences = {}
        for model, directory in change.directories.items():
            if isinstance(loaded := load_diagnostic(report_input, directory, PriorChangeEvidence), str):
                causes.append(loaded)
            else:
                evidences[model] = loaded
        factors += compare_under_variation(PriorVariation(change.prior_kind, change.low, change.high), evidences, runs)
    row_keys = set(map(_get_row_key, factors))
    for prior_kind in dict.fromkeys(change.prior_kind for change in request.prior_changes):
        factors += [
            each for each in compare_under_original_priors(prior_kind, runs) if _get_row_key(each) not in row_keys
        ]
    kinds, models = list(_PRIOR_KIND_NAMES), list(request.run_names)

    def get_sort_key(entry: VariedBayesFactor) -> tuple[float, ...]:
        variation = entry.variation
        return kinds.index(variation.prior_kind), variation.width, variation.low, models.index(entry.model)

    return sorted(factors, key=get_sort_key), causes


def _get_row_key(entry: VariedBayesFactor) -> tuple[str, str, str]:
    return entry.variation.prior_kind, entry.model, f"{entry.variation.low:.6g} {entry.variation.high:.6g}"


def _name_variation(variation: PriorVariation) -> str:
    return f"{_PRIOR_KIND_NAMES[variation.prior_kind]} from {variation.low:.3g} to {variation.high:.3g}"


def build_section(report_input: ReportInput) -> Iterator[ReportTable | Finding]:
    """Yield a finding for each sequence, and the table `other_priors`."""
    if not (requests := [request for request in report_input.diagnostic_requests if request.prior_changes]):
        return
    columns: tuple[TableCell, ...]
    columns = "sequence", "prior", "model", DELTA_LN_Z, "verdict", "method", "reason for a new run", "note"
    rows: list[TableRow] = []
    records: list[CsvRecord] = []
    for request in requests:
        factors, causes = load_varied_factors(report_input, request)
        yield Finding(SECTION, format_sequence_prefix(request) + _describe_factors(factors, causes))
        for entry in factors:
            factor, variation, reason = entry.factor, entry.variation, entry.withholding_reason
            verdict, note = ("", f"no verdict: {reason}") if reason else (factor.verdict, "")
            texts = verdict, entry.method, entry.method_reason, note
            cells = request.name, _name_variation(variation), entry.model, format_number(format_bayes_factor(factor))
            rows.append(dict(zip(columns, (*cells, *texts), strict=True)))
            row_key = request.name, variation.prior_kind, variation.low, variation.high, entry.model
            records.append((*row_key, *entry.evidence, factor.value, factor.error, *texts))
    yield ReportTable(
        "other_priors",
        SECTION,
        "Log Bayes factors against LS_0 under the same prior, with A = ln(1e10 P) and k in 1/Mpc. The method says how "
        "the evidence of the knot model was obtained.",
        *arrange_rows(rows, columns),
        "ladder varied low high model ln_z ln_z_err delta_ln_z delta_ln_z_err verdict method because note",
        records,
    )


def _describe_factors(factors: list[VariedBayesFactor], causes: list[str]) -> str:
    largest = [
        f"{format_bayes_factor(entry.factor)} ({entry.model}, {_name_variation(entry.variation)})"
        for entry in select_largest_factors(factors)
    ]
    if len(largest) > 1:
        text = f"Over {len(largest)} priors, the sequence's largest Δ ln Z ranges from {largest[0]} to {largest[-1]}."
    elif largest:
        text = f"Only one prior has a verdict, and its largest Δ ln Z is {largest[0]}."
    else:
        text = f"There is no {'verdict' if factors else 'Bayes factor'} under another prior yet."
    if withheld := [entry for entry in factors if entry.withholding_reason]:
        example = f"{_name_variation(withheld[0].variation)}: {withheld[0].withholding_reason}"
        text += f" This excludes {format_count(len(withheld), 'Bayes factor')} with no verdict ({example})."
    if causes:
        text += f" Missing evidences: {len(causes)}. {causes[0]}"
    return text
