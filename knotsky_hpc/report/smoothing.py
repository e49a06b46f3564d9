"""The report's section on smoothing splines: the cross-validation of each penalty, and the parameters."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from knotsky_hpc.comparison.baselines import ComparisonGroup
from knotsky_hpc.comparison.runs import FinishedRun
from knotsky_hpc.foundations.errors import KnotskyError
from knotsky_hpc.report.cells import (
    CsvRecord,
    Finding,
    MathCell,
    ReportTable,
    TableRow,
    arrange_rows,
    format_number,
    format_with_error,
)
from knotsky_hpc.report.estimate_cells import describe_notation, format_estimate, get_limit_fields
from knotsky_hpc.report.inputs import ReportInput
from knotsky_hpc.report.symbols import get_symbol
from knotsky_hpc.report.tables import SPLINE_POWER_LAW_NOTE
from knotsky_hpc.results.cross_validation import SELECTION_FILENAME, PenaltySelection
from knotsky_hpc.results.result import ParameterEstimate

SECTION = "Smoothing spline"
_LAMBDA = MathCell("λ", r"\lambda", "<i>&lambda;</i>")
_TABULATED_PARAMETERS = ("omega_b", "omega_cdm", "h", "tau", "sigma8", "n_s", "alpha_s")
_PARAMETRIC_NAMES = {"power_law": "power law", "running": "running"}
_CROSS_VALIDATED_NAME = "spline, chosen λ"
_MAX_LISTED_PENALTIES = 4


@dataclass(frozen=True)
class LoadedCrossValidation:
    """One cross-validation, which several runs may share."""

    name: str
    selection: PenaltySelection
    reused_by: list[str]
    """The names of the other comparisons that use its penalty."""
    is_simulated: bool

    @property
    def data_name(self) -> str:
        """`name`, with a mark for simulated data."""
        return f"{self.name} (simulated)" if self.is_simulated else self.name


class _PenaltyUse(NamedTuple):
    comparison: ComparisonGroup
    run: FinishedRun
    selection: PenaltySelection


def is_cross_validated(run: FinishedRun) -> bool:
    """Return whether `run` is a smoothing spline whose penalty was selected by cross-validation."""
    return run.is_smoothing_spline and run.result.configuration["model"].get("penalty") is None


def load_cross_validations(report_input: ReportInput) -> tuple[list[LoadedCrossValidation], list[str]]:
    """Return each distinct cross-validation, and an error message for each that cannot be read."""
    uses_by_fingerprint: dict[str, list[_PenaltyUse]] = {}
    errors = []
    for comparison, entry in report_input.entries:
        if is_cross_validated(entry.run):
            try:
                selection = PenaltySelection.read_file(entry.run.directory / SELECTION_FILENAME)
            except KnotskyError as error:
                errors.append(f"{error} The scores of {entry.run.name} are omitted.")
                continue
            uses_by_fingerprint.setdefault(selection.fingerprint, []).append(
                _PenaltyUse(comparison, entry.run, selection)
            )
    # The source is the run on whose own data the penalty was selected. It may not be part of this report.
    sources = [next((use for use in uses if not use.selection.reused), None) for uses in uses_by_fingerprint.values()]
    source_counts = Counter(source.comparison for source in sources if source)
    loaded = []
    for source, uses in zip(sources, uses_by_fingerprint.values(), strict=True):
        comparison, run, selection = source or uses[0]
        if source is None:
            name = " + ".join(selection.band_counts)
        else:
            name = comparison.name if source_counts[comparison] == 1 else run.name
        reused_by = dict.fromkeys(use.comparison.name for use in uses if use.selection.reused)
        loaded.append(LoadedCrossValidation(name, selection, list(reused_by), run.is_simulated))
    return loaded, errors


def build_section(report_input: ReportInput) -> Iterator[ReportTable | Finding]:
    """Yield a finding for each cross-validation, and the tables `smoothing` and `scores`."""
    validations, errors = load_cross_validations(report_input)
    yield from (Finding(SECTION, error) for error in errors)
    if len(validations) > 1:
        yield Finding(SECTION, _summarise_penalties(validations), is_headline=True)
    for validation in validations:
        reuse = f" It is reused for {', '.join(validation.reused_by)}." if validation.reused_by else ""
        text = f"On {validation.data_name}, {validation.selection.description}.{reuse}"
        yield Finding(SECTION, text, is_headline=len(validations) == 1)
    if any(run.is_smoothing_spline for run in report_input.runs):
        yield _build_parameter_table(report_input)
    if validations:
        yield _build_score_table(validations)


def _summarise_penalties(validations: list[LoadedCrossValidation]) -> str:
    clauses = [
        f"λ = {each.selection.penalty:g}{', the edge of its grid,' if each.selection.edge else ''} on {each.data_name}"
        for each in validations[:_MAX_LISTED_PENALTIES]
    ]
    if len(validations) > _MAX_LISTED_PENALTIES:
        clauses.append(f"and {len(validations) - _MAX_LISTED_PENALTIES:,} more")
    return f"Cross-validation chooses {'; '.join(clauses)}."


def _build_score_table(validations: list[LoadedCrossValidation]) -> ReportTable:
    rows: list[TableRow] = []
    records: list[CsvRecord] = []
    for validation in validations:
        selection = validation.selection
        for index, score in enumerate(selection.scores):
            is_chosen, is_best = score.penalty == selection.penalty, score.penalty == selection.best_penalty
            notes = {"chosen": is_chosen, "best score": is_best, "ruled out by the held-out data": score.score is None}
            row: TableRow = {
                "data": "" if index else validation.name,
                _LAMBDA: format_number(f"{score.penalty:.12g}"),
                "degrees of freedom": format_number(f"{score.degrees_of_freedom:.2f}"),
                "note": ", ".join(note for note, applies in notes.items() if applies),
            }
            if score.score is not None and score.deficit is not None and score.error is not None:
                row["score"] = format_number(f"{score.score:.2f}")
                row["deficit"] = "" if is_best else format_number(format_with_error(score.deficit, score.error))
            rows.append(row)
            numbers = score.penalty, score.degrees_of_freedom, score.score, score.deficit, score.error
            records.append((validation.name, *numbers, is_chosen, is_best))
    return ReportTable(
        "scores",
        SECTION,
        "The score is ln L of the held-out data, summed over the folds. The deficit is the best score minus this one, "
        "with its paired standard error. The effective degrees of freedom are averaged over the folds; a straight line "
        "has 2.",
        *arrange_rows(rows, ("data", _LAMBDA, "degrees of freedom", "score", "deficit", "note")),
        "data penalty degrees_of_freedom score behind_best paired_error chosen best",
        records,
    )


def _build_parameter_table(report_input: ReportInput) -> ReportTable:
    """Tabulate the parameters with one column for each model, as in Verde & Peiris, Tables 1 to 4."""
    rows: list[TableRow] = []
    records: list[CsvRecord] = []
    estimates: list[ParameterEstimate] = []
    column_ranks: dict[str, tuple[int, float]] = {}
    for comparison in report_input.comparisons:
        columns = _assign_columns(comparison)
        splines = {column: run for column, run in columns.items() if run.is_smoothing_spline}
        if not splines:
            continue
        column_ranks |= {column: _rank_by_flexibility(run) for column, run in columns.items()}
        rows.append({"data": comparison.name, "parameter": _LAMBDA})
        rows[-1] |= {column: format_number(f"{run.result.penalty:.12g}") for column, run in splines.items()}
        for name in _TABULATED_PARAMETERS:
            row: TableRow = {}
            for column, run in columns.items():
                if estimate := run.result.parameters.get(name):
                    estimates.append(estimate)
                    row[column] = format_estimate(estimate, as_mean=True)
                    numbers = estimate.mean, estimate.sd, *get_limit_fields(estimate)
                    records.append((comparison.name, run.name, _name_model(run), run.result.penalty, name, *numbers))
            if row:
                rows.append(row | {"parameter": get_symbol(name)})
    return ReportTable(
        "smoothing",
        SECTION,
        "Posterior means and standard deviations under each model of the spectrum. A spline's amplitude and spectral "
        f"index are {SPLINE_POWER_LAW_NOTE}.{describe_notation(estimates)}",
        *arrange_rows(rows, ("data", "parameter", *sorted(column_ranks, key=column_ranks.__getitem__))),
        "data run form penalty parameter mean sd lower_limit_95 upper_limit_95 modes",
        records,
    )


def _assign_columns(comparison: ComparisonGroup) -> dict[str, FinishedRun]:
    """Return the smoothing splines and the parametric models of `comparison`, by a unique column heading."""
    runs = (entry.run for entry in comparison.entries)
    names = {
        run: _name_model(run) for run in runs if run.is_smoothing_spline or run.result.spectrum in _PARAMETRIC_NAMES
    }
    name_counts = Counter(names.values())
    return {f"{name} ({run.name})" if name_counts[name] > 1 else name: run for run, name in names.items()}


def _name_model(run: FinishedRun) -> str:
    if run.is_smoothing_spline:
        return _CROSS_VALIDATED_NAME if is_cross_validated(run) else f"spline, λ = {run.result.penalty:g}"
    return _PARAMETRIC_NAMES[run.result.spectrum]


def _rank_by_flexibility(run: FinishedRun) -> tuple[int, float]:
    """Return a sort key: the parametric models, the cross-validated spline, then splines by decreasing penalty."""
    order, name = [*_PARAMETRIC_NAMES.values(), _CROSS_VALIDATED_NAME], _name_model(run)
    return (order.index(name), 0) if name in order else (len(order), -(run.result.penalty or 0))
