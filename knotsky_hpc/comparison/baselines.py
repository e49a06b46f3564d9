"""Finished runs, grouped into comparisons, each with its baseline, Bayes factor and verdict."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from knotsky_hpc.comparison.bayes_factors import SCALE_THRESHOLDS, BayesFactor
from knotsky_hpc.comparison.keys import get_baseline_key, list_matching_baseline_keys
from knotsky_hpc.comparison.runs import FinishedRun
from knotsky_hpc.comparison.verdicts import find_withholding_reason


@dataclass(frozen=True, eq=False)
class ComparedRun:
    """A run and its Bayes factor. `baseline` and `factor` are both None if there is no baseline or no evidence."""

    run: FinishedRun
    baseline: FinishedRun | None = None
    factor: BayesFactor | None = None
    withholding_reason: str = ""
    """Why `factor` supports no verdict on features. Empty if it does, and for the baseline itself."""

    @property
    def has_verdict(self) -> bool:
        """Whether `factor` supports a verdict on features."""
        return self.factor is not None and self.baseline is not self.run and not self.withholding_reason


@dataclass(frozen=True, eq=False)
class ComparisonGroup:
    """Runs that share their data, theory and priors."""

    name: str
    entries: list[ComparedRun]

    @property
    def is_simulated(self) -> bool:
        """Whether the data are simulated."""
        return self.entries[0].run.is_simulated

    @property
    def verdict_factors(self) -> list[tuple[FinishedRun, BayesFactor]]:
        """The Bayes factors that have a verdict on features."""
        return [(entry.run, entry.factor) for entry in self.entries if entry.factor and entry.has_verdict]

    @property
    def leading_factor(self) -> tuple[FinishedRun, BayesFactor]:
        """The one of `verdict_factors` that `rank_factor` ranks highest."""
        return max(self.verdict_factors, key=lambda pair: rank_factor(pair[1]))


def rank_factor(factor: BayesFactor) -> tuple[bool, bool, float]:
    """Return a sort key: whether `factor.low`, then `factor.high`, reaches the first threshold, and then ln B."""
    return factor.low >= SCALE_THRESHOLDS[0], factor.high >= SCALE_THRESHOLDS[0], factor.value


def select_largest_factor(entries: Iterable[ComparedRun]) -> tuple[ComparedRun, BayesFactor]:
    """Return the entry with the largest Bayes factor, whether or not it has a verdict, and that factor."""
    return max(((entry, entry.factor) for entry in entries if entry.factor), key=lambda pair: pair[1].value)


def group_comparable_runs(runs: Sequence[FinishedRun]) -> list[list[FinishedRun]]:
    """Group runs by comparison key, and knot models also by the priors of their end knots.

    Other spectra have no end knots. They join the knot models where those have exactly one baseline key.
    """
    keys = [(run.comparison_key, None if run.knot_count is None else get_baseline_key(run.description)) for run in runs]
    knot_baselines = {key for key, run in zip(keys, runs, strict=True) if run.knot_count == 0 and run.evidence}
    counts = Counter(comparison_key for comparison_key, _ in knot_baselines)
    unique = {comparison_key: key for comparison_key, key in knot_baselines if counts[comparison_key] == 1}
    groups = defaultdict(list)
    for (comparison_key, baseline_key), run in zip(keys, runs, strict=True):
        groups[comparison_key, baseline_key or unique.get(comparison_key)].append(run)
    return list(groups.values())


def compare_runs(runs: Sequence[FinishedRun]) -> list[ComparedRun]:
    """Pair each of these runs, which share a comparison key, with its baseline.

    Among several baselines, one with the run's estimator and seed comes first, then LS_0 before CS_0, and then the one
    with the smallest error.
    """
    candidates = sorted(
        (run for run in runs if run.is_baseline and run.evidence),
        key=lambda run: (run.result.spectrum != run.description.model_name, run.result.ln_z_err),
    )
    baselines = {
        (baseline_key, sampler_key): run
        for run in reversed(candidates)
        for baseline_key in list_matching_baseline_keys(run.description)
        for sampler_key in _list_sampler_keys(run)
    }
    compared = []
    for run in runs:
        baseline_key = get_baseline_key(run.description)
        matches = (baselines.get((baseline_key, sampler_key)) for sampler_key in _list_sampler_keys(run))
        compared.append(compare_with_baseline(run, next(filter(None, matches), None)))
    return compared


def compare_with_baseline(run: FinishedRun, baseline: FinishedRun | None) -> ComparedRun:
    """Return the Bayes factor of `run`, with any reason to withhold its verdict."""
    if baseline is None or run.evidence is None or baseline.evidence is None:
        return ComparedRun(run)
    if run is baseline:
        return ComparedRun(run, run, BayesFactor(0.0, 0.0))
    factor = BayesFactor.from_evidences(run.evidence, baseline.evidence)
    return ComparedRun(run, baseline, factor, find_withholding_reason(run, baseline))


def is_baseline_of(baseline: FinishedRun, run: FinishedRun) -> bool:
    """Return whether `baseline` is the power law of `run`, with the same data, theory and resolved priors."""
    return (
        baseline.is_baseline
        and baseline.comparison_key == run.comparison_key
        and get_baseline_key(run.description) in list_matching_baseline_keys(baseline.description)
    )


def _list_sampler_keys(run: FinishedRun) -> list[tuple[object, ...]]:
    """Return what a baseline may share with a run, most specific first. MultiNest's own estimators are biased."""
    sampler = run.result.configuration.get("sampler", {})
    estimator = sampler.get("method"), sampler.get("multinest", {}).get("estimator")
    return [(*estimator, run.result.seed), estimator, (run.result.seed,), ()]
