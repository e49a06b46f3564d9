"""Load the runs and the stored diagnostics of one model sequence."""

from knotsky_hpc.campaign.manifest import ManifestDiagnostic
from knotsky_hpc.campaign.requests import DiagnosticRequest
from knotsky_hpc.campaign.state import RunStatus, read_run_state
from knotsky_hpc.comparison.runs import FinishedRun
from knotsky_hpc.comparison.sequences import find_sequence_withholding_reason, select_comparable_runs
from knotsky_hpc.foundations.errors import KnotskyError
from knotsky_hpc.report.inputs import ReportInput
from knotsky_hpc.results.diagnostics import DIAGNOSTIC_FILENAME, DiagnosticResult


def load_diagnostic[D: DiagnosticResult](report_input: ReportInput, directory: str, result_type: type[D]) -> D | str:
    """Return the diagnostic in `directory`, which is relative to the campaign's, or the reason that there is none."""
    state = read_run_state(report_input.directory, ManifestDiagnostic("", directory, "", DIAGNOSTIC_FILENAME))
    if state.status != RunStatus.FINISHED:
        return f"Its state is: {state.status}. {state.detail}".strip()
    try:
        return result_type.load_from_directory(report_input.directory / directory)
    except KnotskyError as error:
        return str(error)


def get_finished_runs(report_input: ReportInput, request: DiagnosticRequest) -> dict[str, FinishedRun]:
    """Return the sequence's runs that have an evidence and can be compared with its LS_0, by model."""
    runs = {model: report_input.runs_by_name.get(name) for model, name in request.run_names.items()}
    return select_comparable_runs({model: run for model, run in runs.items() if run and run.evidence})


def describe_withheld_verdict(report_input: ReportInput, request: DiagnosticRequest) -> str:
    """Return a sentence, with a leading space, if the sequence's evidences support no verdict on features."""
    reason = find_sequence_withholding_reason(get_finished_runs(report_input, request))
    return f" This supports no verdict on features, because {reason}." if reason else ""


def format_sequence_prefix(request: DiagnosticRequest) -> str:
    """Return the sequence's name, if it has one, to precede a sentence about it."""
    return f"({request.name}) " if request.name else ""
