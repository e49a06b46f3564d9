"""The input of a report: the finished runs, their comparison groups, and the runs without a result."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from knotsky_hpc.campaign.requests import DiagnosticRequest
from knotsky_hpc.comparison.baselines import ComparedRun, ComparisonGroup, compare_runs, group_comparable_runs
from knotsky_hpc.comparison.runs import FinishedRun, RunProblem
from knotsky_hpc.report.naming import name_groups


@dataclass(frozen=True, eq=False)
class ReportInput:
    """The runs that were found in `directory`."""

    runs: Sequence[FinishedRun]
    problems: Sequence[RunProblem]
    directory: Path
    diagnostic_requests: Sequence[DiagnosticRequest]
    """What [questions] requests, for each model sequence."""

    @cached_property
    def comparisons(self) -> list[ComparisonGroup]:
        """The groups of runs that share their data, theory and priors."""
        groups = group_comparable_runs(self.runs)
        return list(map(ComparisonGroup, name_groups(groups), map(compare_runs, groups), strict=True))

    @cached_property
    def runs_by_name(self) -> dict[str, FinishedRun]:
        """The finished runs, by name."""
        return {run.name: run for run in self.runs}

    @cached_property
    def entries(self) -> list[tuple[ComparisonGroup, ComparedRun]]:
        """Each run's group and its comparison with its baseline, in the order of `runs`."""
        by_run = {entry.run: (comparison, entry) for comparison in self.comparisons for entry in comparison.entries}
        return [by_run[run] for run in self.runs]
