"""The finished runs of one model sequence: LS_0, and the knot models that [questions] compares with it."""

from collections.abc import Mapping

from knotsky_hpc.comparison.baselines import is_baseline_of
from knotsky_hpc.comparison.runs import FinishedRun
from knotsky_hpc.comparison.verdicts import find_withholding_reason
from knotsky_hpc.primordial.names import KNOT_BASELINE


def select_comparable_runs(runs: Mapping[str, FinishedRun]) -> dict[str, FinishedRun]:
    """Drop the runs, given by model, whose resolved priors or theory differ from those of LS_0.

    This happens when a campaign keeps runs that an earlier version of Knotsky finished.
    """
    if (baseline := runs.get(KNOT_BASELINE)) is None:
        return dict(runs) if len({run.comparison_key for run in runs.values()}) == 1 else {}
    return {model: run for model, run in runs.items() if is_baseline_of(baseline, run)}


def find_sequence_withholding_reason(runs: Mapping[str, FinishedRun]) -> str:
    """Return why the knot model with the highest evidence gets no verdict, or "" if it gets one."""
    baseline, knot_runs = runs.get(KNOT_BASELINE), [run for run in runs.values() if run.knot_count]
    if baseline is None or not knot_runs:
        return ""
    return find_withholding_reason(max(knot_runs, key=lambda run: run.result.ln_z or 0), baseline)
