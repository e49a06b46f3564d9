"""Write the tables, figures and HTML report for the runs in a directory."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from knotsky_hpc.foundations.storage.atomic import guard_write, write_atomically
from knotsky_hpc.report import tables
from knotsky_hpc.report.cells import Finding, ReportTable
from knotsky_hpc.report.formats import format_plain_table, normalise_text, write_table
from knotsky_hpc.report.headline import compose_headline
from knotsky_hpc.report.inputs import ReportInput
from knotsky_hpc.report.loading import load_report_input
from knotsky_hpc.report.page import REPORT_FILE, SavedFigure, write_page
from knotsky_hpc.report.sections import SECTION_BUILDERS

FIGURES_DIRECTORY = "figures"
# These list the figures and tables of the previous report, so that only those are ever deleted.
_FIGURE_LIST_FILE, _TABLE_LIST_FILE = ".drawn", ".tabled"
_SUMMARY_TABLES = (tables.EVIDENCE_TABLE, tables.CHI_SQUARED_TABLE, tables.PROBLEMS_TABLE)
_MAX_SUMMARY_LINES = 40


@dataclass(frozen=True)
class CollectionOutput:
    """The return value of `collect`."""

    report_input: ReportInput
    report_path: Path
    summary: str
    """Text for a terminal: the evidences, chi-squared values, problems, findings and the path of the report."""


def collect(folder: str | Path, figures: bool = True) -> CollectionOutput:
    """Write the tables, the figures and report.html.

    Parameters
    ----------
    folder
        The output directory of a campaign or a run, or any directory with runs below it. The report is written there.
    figures
        Whether to draw the figures. Without them, matplotlib is not imported.
    """
    directory = Path(folder)
    report_input = load_report_input(directory)
    parts = [part for build_section in SECTION_BUILDERS for part in build_section(report_input)]
    findings = [part for part in parts if isinstance(part, Finding)]
    report_tables = [part for part in parts if isinstance(part, ReportTable)]
    # The tables are written first, so that they exist even if a figure fails.
    for table in report_tables:
        write_table(table, directory)
    _remove_stale_files(directory / _TABLE_LIST_FILE, {table.name for table in report_tables}, (".csv", ".md", ".tex"))

    saved_figures: list[SavedFigure] = []
    limit_notes, problems = list[str](), list(report_input.problems)
    if figures:
        from knotsky_hpc.report.figures import write_figures
        from knotsky_hpc.report.figures.selection import FigureSelection

        selection = FigureSelection.from_report_input(report_input)
        saved_figures, limit_notes = write_figures(selection, directory / FIGURES_DIRECTORY), selection.limit_notes
        problems += selection.unreadable
    figure_names = {figure.png_path.stem for figure in saved_figures}
    _remove_stale_files(directory / FIGURES_DIRECTORY / _FIGURE_LIST_FILE, figure_names, (".png", ".pdf"))

    report_tables.append(tables.build_problem_table(problems))
    write_table(report_tables[-1], directory)
    headline, report_path = compose_headline(report_input, findings), directory / REPORT_FILE
    write_page(report_input, headline, report_tables, findings, saved_figures, limit_notes)
    return CollectionOutput(report_input, report_path, _format_summary(headline, report_tables, findings, report_path))


def _format_summary(
    headline: str, report_tables: Sequence[ReportTable], findings: Sequence[Finding], report_path: Path
) -> str:
    listings = [
        format_plain_table(table, _MAX_SUMMARY_LINES)
        for table in report_tables
        if table.name in _SUMMARY_TABLES and table.rows
    ]
    sentences = [
        normalise_text(finding.text)
        for finding in findings[:_MAX_SUMMARY_LINES]
        if not headline.startswith(finding.text.removesuffix("."))
    ]
    return "\n\n".join([*listings, headline, *sentences, f"The report is {report_path}"])


def _remove_stale_files(list_path: Path, current_stems: set[str], suffixes: tuple[str, ...]) -> None:
    """Delete the files that `list_path` names and this report did not rewrite, and update the list."""
    with guard_write(list_path):
        previous_stems = set(list_path.read_text(errors="replace").split()) if list_path.exists() else set()
        for path in list_path.parent.glob("*"):
            if path.stem in previous_stems - current_stems and path.suffix in suffixes:
                path.unlink(missing_ok=True)
    if current_stems:
        with write_atomically(list_path) as temporary:
            temporary.write_text("\n".join(sorted(current_stems)))
