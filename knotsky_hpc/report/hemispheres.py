"""The report's section on whether the hemispheres have different spectra."""

from collections.abc import Iterator
from dataclasses import dataclass

from knotsky_hpc.comparison.bayes_factors import JEFFREYS_SCALE
from knotsky_hpc.comparison.hemispheres import (
    MIN_EFFECTIVE_SAMPLES,
    WidthBayesFactor,
    compute_width_factors,
    group_asymmetry_runs,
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
from knotsky_hpc.report.inputs import ReportInput
from knotsky_hpc.report.naming import name_groups

SECTION = "Hemispheres"
_MAX_FINDINGS = 6


@dataclass(frozen=True)
class WidthScan:
    """The Bayes factors of runs that differ only in the prior width, by increasing width. The last has a run."""

    name: str
    factors: list[WidthBayesFactor]


def compute_width_scans(report_input: ReportInput) -> list[WidthScan]:
    """Return a scan for each family of runs that has a baseline."""
    pairs = [(family.baseline, family.runs) for family in group_asymmetry_runs(report_input.runs) if family.baseline]
    names = name_groups([list(runs.values()) for _, runs in pairs])
    has_several_spectra = len({baseline.result.spectrum for baseline, _ in pairs}) > 1
    return [
        WidthScan(
            f"{name}, {baseline.result.spectrum}" if has_several_spectra else name,
            compute_width_factors(baseline, runs),
        )
        for name, (baseline, runs) in zip(names, pairs, strict=True)
    ]


def build_section(report_input: ReportInput) -> Iterator[ReportTable | Finding]:
    """Yield a finding for each scan, and the table `hemispheres`."""
    families = group_asymmetry_runs(report_input.runs)
    if unpaired := [run for family in families if not family.baseline for run in family.runs.values()]:
        yield Finding(
            SECTION,
            f"To compare {unpaired[0].name}{' and others' if len(unpaired) > 1 else ''} with a single spectrum for "
            "both hemispheres, add a run with difference.width = 0 and the same data and priors.",
        )
    if scans := compute_width_scans(report_input):
        yield from (_describe_scan(scan, is_named=len(scans) > 1) for scan in scans[:_MAX_FINDINGS])
        yield _build_table(scans)


def _describe_scan(scan: WidthScan, is_named: bool) -> Finding:
    entries = [entry for entry in scan.factors if entry.direct]
    verdicts = [
        f"no verdict: {entry.withholding_reason}" if entry.withholding_reason else entry.factor.verdict
        for entry in entries
    ]
    factors = "; ".join(
        f"{format_bayes_factor(entry.factor)} at a prior width of {entry.width:g} ({verdict})"
        for entry, verdict in zip(entries, verdicts, strict=True)
    )
    is_selected = len(entries) > 1 and any(verdict.split()[-1] == "favoured" for verdict in verdicts)
    caveat = " Choosing the width a posteriori overstates the evidence." if is_selected else ""
    subject = "A separate spectrum for each hemisphere" + (f" ({scan.name})" if is_named else "")
    return Finding(SECTION, f"{subject}, against a single spectrum, has Δ ln Z = {factors}.{caveat}", is_headline=True)


def _build_table(scans: list[WidthScan]) -> ReportTable:
    columns: tuple[TableCell, ...]
    columns = "comparison", "prior width", "direct", "reweighted", "verdict", "Jeffreys scale", "note"
    rows: list[TableRow] = []
    records: list[CsvRecord] = []
    for name, entry in ((scan.name, entry) for scan in scans for entry in scan.factors):
        factors = entry.direct, entry.reweighted
        verdict = entry.factor.verdict, entry.factor.describe_strength(JEFFREYS_SCALE), ""
        if entry.withholding_reason:
            verdict = "", "", f"no verdict: {entry.withholding_reason}"
        factor_cells = (format_number(format_bayes_factor(factor)) if factor else "" for factor in factors)
        cells = name if len(scans) > 1 else "", format_number(f"{entry.width:g}"), *factor_cells, *verdict
        rows.append(dict(zip(columns, cells, strict=True)))
        numbers = (item for factor in factors for item in ((factor.value, factor.error) if factor else (None, None)))
        records.append((name, entry.width, entry.run.name if entry.run else "", *numbers, *verdict))
    return ReportTable(
        "hemispheres",
        SECTION,
        "Δ ln Z of a separate spectrum for each hemisphere against a single spectrum, with a shared cosmology. The "
        "prior width is the standard deviation of ln(P_north / P_south) at each node. A direct value comes from a run "
        "at that width. A reweighted value comes from the next wider run, and is given if its effective sample size is "
        f"at least {MIN_EFFECTIVE_SAMPLES}.",
        *arrange_rows(rows, columns),
        "comparison width run direct direct_err reweighted reweighted_err verdict jeffreys note",
        records,
    )
