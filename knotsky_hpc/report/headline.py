"""The report's first sentence, which says whether the evidence favours features over a power law."""

from collections.abc import Iterable, Sequence

from knotsky_hpc.comparison.baselines import ComparedRun, ComparisonGroup, rank_factor, select_largest_factor
from knotsky_hpc.comparison.bayes_factors import COSMOLOGY_SCALE, JEFFREYS_SCALE, BayesFactor
from knotsky_hpc.comparison.runs import FinishedRun
from knotsky_hpc.report.cells import Finding, format_bayes_factor, format_with_error
from knotsky_hpc.report.inputs import ReportInput
from knotsky_hpc.report.naming import format_count, format_data_name

_FAVOURED, _UNDECIDED, _NOT_FAVOURED = _CONCLUSIONS = (
    "the evidence favours {} over a power law",
    "the errors of ln Z are too large to decide whether {} are favoured over a power law",
    "there is no appreciable evidence for {} over a power law",
)


def compose_headline(report_input: ReportInput, findings: Sequence[Finding] = ()) -> str:
    """Summarise all the runs in one sentence, which also counts the runs that it excludes."""
    if not report_input.runs:
        return f"No run has a result yet: {format_count(len(report_input.problems), 'run')} missing, failed or damaged."
    tested = [comparison for comparison in report_input.comparisons if comparison.verdict_factors]
    subject = _name_subject(run for comparison in tested for run, _ in comparison.verdict_factors)
    withheld = [entry for _, entry in report_input.entries if entry.withholding_reason and not entry.run.is_baseline]
    headlines = [finding.text.removesuffix(".") for finding in findings if finding.is_headline]
    if headlines and not any(run.knot_count for run in report_input.runs):
        conclusion = headlines[0]
    elif len(tested) > 1:
        conclusion = _describe_comparisons(tested, subject)
    elif tested:
        conclusion = _describe_comparison(tested[0], subject, is_named=len(report_input.comparisons) > 1)
    else:
        conclusion = _describe_withheld_verdict(withheld) if withheld else _describe_missing_test(report_input.runs)
    return "; ".join([conclusion, *_list_caveats(report_input, withheld, is_tested=bool(tested))]) + "."


def _name_subject(runs: Iterable[FinishedRun]) -> str:
    return "knots" if all(run.knot_count for run in runs) else "features"


def _name_data(run: FinishedRun) -> str:
    return "a simulated sky" if run.is_simulated else format_data_name(run)


def _select_conclusion(comparison: ComparisonGroup) -> str:
    is_favoured, may_be_favoured, _ = rank_factor(comparison.leading_factor[1])
    return _FAVOURED if is_favoured else _UNDECIDED if may_be_favoured else _NOT_FAVOURED


def _describe_comparison(comparison: ComparisonGroup, subject: str, is_named: bool) -> str:
    run, factor = comparison.leading_factor
    name = f" ({comparison.name})" if is_named and comparison.name != format_data_name(run) else ""
    run_count, conclusion = len(comparison.verdict_factors), _select_conclusion(comparison).format(subject)
    is_best = all(factor.value >= other.value for _, other in comparison.verdict_factors)
    rank = f", the best of {run_count} runs with {subject}," if run_count > 1 and is_best else ""
    return f"On {_name_data(run)}{name}, {conclusion}: {run.result.spectrum}{rank} has {_describe_verdict(run, factor)}"


def _describe_comparisons(tested: list[ComparisonGroup], subject: str) -> str:
    conclusions = list(map(_select_conclusion, tested))
    simulated_count = sum(comparison.is_simulated for comparison in tested)
    simulated = f" ({'all' if simulated_count == len(tested) else simulated_count} on simulated skies)"
    comparisons = f"{len(tested)} comparisons{simulated if simulated_count else ''}"
    overview = f"In each of {comparisons}, {conclusions[0].format(subject)}"
    if len(set(conclusions)) > 1:
        parts = [f"in {conclusions.count(each)} {each.format(subject)}" for each in _CONCLUSIONS if each in conclusions]
        overview = f"Of {comparisons}, {', '.join(parts[:-1])}, and {parts[-1]}"
    comparison = max(tested, key=lambda each: rank_factor(each.leading_factor[1]))
    run, factor = comparison.leading_factor
    name = f"{comparison.name}, simulated" if comparison.is_simulated else comparison.name
    return f"{overview}: the leading model is {run.result.spectrum} ({name}), with {_describe_verdict(run, factor)}"


def _describe_factor(run: FinishedRun, factor: BayesFactor) -> str:
    return f"Δ ln Z = {format_bayes_factor(factor)} against {run.description.baseline_spectrum}"


def _describe_verdict(run: FinishedRun, factor: BayesFactor) -> str:
    jeffreys, cosmology = factor.describe_strength(JEFFREYS_SCALE), factor.describe_strength(COSMOLOGY_SCALE)
    strength = f'"{jeffreys}" on the Jeffreys scale and "{cosmology}" on the cosmology scale'
    if jeffreys == cosmology:
        strength = f'"{jeffreys}" on both scales'
    elif factor.verdict.endswith("disfavoured"):
        strength = f"evidence against it that is {strength}"
    return f"{_describe_factor(run, factor)}, {strength}"


def _describe_withheld_verdict(withheld: list[ComparedRun]) -> str:
    entry, factor = select_largest_factor(withheld)
    rank = f", the best of {len(withheld):,} runs," if len(withheld) > 1 else ""
    return (
        f"On {_name_data(entry.run)}, {entry.run.result.spectrum}{rank} has {_describe_factor(entry.run, factor)}, "
        f"but there is no verdict, because {entry.withholding_reason}"
    )


def _describe_missing_test(runs: Sequence[FinishedRun]) -> str:
    if len(runs) > 1:
        simulated_count = sum(run.is_simulated for run in runs)
        simulated = f" ({simulated_count:,} on a simulated sky)" if simulated_count else ""
        overview = f"{len(runs):,} runs have finished{simulated}"
    else:
        evidence = f"ln Z = {format_with_error(*runs[0].evidence)}" if runs[0].evidence else "no evidence"
        overview = f"On {_name_data(runs[0])}, {runs[0].result.spectrum} has {evidence}"
    if poor_fit := next((run for run in runs if run.poor_fit_reason), None):
        reason = f"{poor_fit.result.spectrum} does not fit the data: {poor_fit.poor_fit_reason}"
        return f"{overview}, but there is no verdict, because {reason}"
    if (run := next((run for run in runs if run.evidence and not run.is_baseline), None)) is None:
        return f"{overview}, but there is no verdict, because no model other than a power law has an evidence"
    return (
        f"{overview}, but {_name_subject([run])} cannot be compared with a power law, because there is "
        f"no finished {run.description.baseline_spectrum} with the same data, theory and priors"
    )


def _list_caveats(report_input: ReportInput, withheld: list[ComparedRun], is_tested: bool) -> list[str]:
    exclusions, caveats = [], []
    if problem_count := len(report_input.problems):
        exclusions.append(f"{problem_count:,} of the {problem_count + len(report_input.runs):,} runs, with no result")
    unpaired = [
        entry.run
        for _, entry in report_input.entries
        if entry.run.evidence and not (entry.factor or entry.run.is_baseline)
    ]
    if unpaired and (is_tested or withheld):
        exclusions.append(f"{format_count(len(unpaired), 'run')} with {_name_subject(unpaired)} but no Bayes factor")
    if withheld and is_tested:
        entry, _ = select_largest_factor(withheld)
        example = f"{entry.run.name}: {entry.withholding_reason}"
        exclusions.append(f"{format_count(len(withheld), 'run')} with no verdict ({example})")
    if exclusions:
        caveats.append(f"this excludes {', and '.join(exclusions)}")
    if noted_count := sum(bool(run.result.notes) for run in report_input.runs):
        caveats.append(f"see the sampler's note on {format_count(noted_count, 'run')} in the table")
    return caveats
