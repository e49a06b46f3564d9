"""The registry of the report's tables and findings (results in sentences), in order."""

from collections.abc import Callable, Iterable, Iterator

from knotsky_hpc.report import smoothing, tables
from knotsky_hpc.report.cells import Finding, ReportTable
from knotsky_hpc.report.inputs import ReportInput


def _build_hemisphere_section(report_input: ReportInput) -> Iterator[ReportTable | Finding]:
    entries = (entry for run in report_input.runs for entry in run.result.configuration["data"]["likelihoods"])
    if any(isinstance(entry, dict) and entry.get("hemisphere") == "both" for entry in entries):
        from knotsky_hpc.report import hemispheres

        yield from hemispheres.build_section(report_input)


def _build_diagnostic_sections(report_input: ReportInput) -> Iterator[ReportTable | Finding]:
    if report_input.diagnostic_requests:
        from knotsky_hpc.report.diagnostics import average, null, priors

        for module in (average, null, priors):
            yield from module.build_section(report_input)


SECTION_BUILDERS: tuple[Callable[[ReportInput], Iterable[ReportTable | Finding]], ...] = (
    tables.build_standard_tables,
    smoothing.build_section,
    _build_hemisphere_section,
    _build_diagnostic_sections,
)
"""Each yields any number of tables and findings. One that needs NumPy imports it only if it has runs to report."""
