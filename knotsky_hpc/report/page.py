"""Write report.html, a single file with embedded figures."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import jinja2

from knotsky_hpc.foundations.storage.atomic import write_atomically
from knotsky_hpc.foundations.version import __version__
from knotsky_hpc.report.cells import Finding, ReportTable
from knotsky_hpc.report.inputs import ReportInput
from knotsky_hpc.report.naming import format_count, format_setting
from knotsky_hpc.report.tables import PROBLEMS_SECTION

REPORT_FILE = "report.html"
MAX_PAGE_ROWS = 500
# Any other section that a finding, table or figure names is placed between these two groups.
_FIRST_SECTIONS = (PROBLEMS_SECTION, "Evidence")
_LAST_SECTIONS = ("Spectra", "Knots", "Parameters", "Goodness of fit", "Verification")


@dataclass(frozen=True)
class SavedFigure:
    """A figure's PNG file, with its section and caption."""

    section: str
    caption: str
    png_path: Path
    width_inches: float

    @property
    def base64_png(self) -> str:
        """The file's contents, for a data URL."""
        return base64.b64encode(self.png_path.read_bytes()).decode()


def write_page(
    report_input: ReportInput,
    headline: str,
    tables: Sequence[ReportTable],
    findings: Sequence[Finding],
    figures: Sequence[SavedFigure],
    limit_notes: Sequence[str],
) -> None:
    """Write report.html into `report_input.directory`. `limit_notes` say which runs the figures omit."""
    tables = [table for table in tables if table.rows]
    parts: list[Finding | ReportTable | SavedFigure] = [*findings, *tables, *figures]
    used_sections = [part.section for part in parts]
    other_sections = (section for section in used_sections if section not in _LAST_SECTIONS)
    section_order = dict.fromkeys([*_FIRST_SECTIONS, *other_sections, *_LAST_SECTIONS])
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("knotsky_hpc.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"format_setting": format_setting, "format_count": format_count}
    page = environment.get_template(f"{REPORT_FILE}.j2").render(
        title=report_input.directory.resolve().name,
        headline=headline,
        run_count=len(report_input.runs),
        comparisons=report_input.comparisons,
        sections=[section for section in section_order if section in used_sections],
        tables=tables,
        findings=findings,
        figures=figures,
        limit_notes=limit_notes,
        max_rows=MAX_PAGE_ROWS,
        version=__version__,
    )
    with write_atomically(report_input.directory / REPORT_FILE) as path:
        path.write_text(page, encoding="utf-8", errors="replace")
