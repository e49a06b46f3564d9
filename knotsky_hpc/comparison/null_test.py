"""The p-value of a model sequence's largest Bayes factor among null realisations, and the power to detect a feature."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import median

import numpy as np
from scipy.stats import binomtest

from knotsky_hpc.comparison.bayes_factors import BayesFactor
from knotsky_hpc.comparison.runs import FinishedRun
from knotsky_hpc.results.diagnostics import NullSimulations, RealisationEvidences

# Two values of one ln Z are inconsistent if they differ by more than both of these.
_MAX_DISCREPANCY_SIGMA, _MIN_DISCREPANCY = 4.0, 0.1


def compute_p_value(statistic: float, null_statistics: Sequence[float]) -> float:
    """Return (r + 1) / (N + 1), where r of the N null statistics are at least `statistic`. It is exact for any N."""
    return (sum(other >= statistic for other in null_statistics) + 1) / (len(null_statistics) + 1)


def compute_binomial_interval(success_count: int, trial_count: int) -> tuple[float, float]:
    """Return the 95% Clopper-Pearson interval for the probability of success."""
    low, high = binomtest(success_count, trial_count).proportion_ci()
    return float(low), float(high)


@dataclass(frozen=True)
class DetectionPower:
    """The outcome of the null test on the realisations with one amplitude of an injected feature."""

    amplitude: float
    realisation_count: int
    detection_count: int
    median_statistic: float

    @property
    def probability(self) -> float:
        """The fraction of the realisations in which the feature is detected."""
        return self.detection_count / self.realisation_count

    @property
    def interval(self) -> tuple[float, float]:
        """The 95% interval of `probability`, for a fixed set of null realisations."""
        return compute_binomial_interval(self.detection_count, self.realisation_count)


@dataclass(frozen=True)
class NullTestStatistics:
    """A Monte Carlo test of the power law. The statistic is the largest ln Z of a knot model minus that of LS_0."""

    null: NullSimulations
    observed: RealisationEvidences
    injected: dict[float, NullSimulations]
    """The finished simulations with an injected feature, by its amplitude."""
    significance_level: float

    @cached_property
    def null_statistics(self) -> list[float]:
        """The statistic of each power-law realisation."""
        return [realisation.max_log_bayes_factor for realisation in self.null.realisations]

    @property
    def observed_factor(self) -> BayesFactor:
        """The statistic of the observed data."""
        errors = self.observed.ln_z_err
        return BayesFactor(self.observed.max_log_bayes_factor, math.hypot(errors[0], errors[self.observed.best_index]))

    @property
    def best_model(self) -> str:
        """The knot model with the highest evidence on the observed data."""
        return self.null.spectra[self.observed.best_index]

    @property
    def exceedance_count(self) -> int:
        """The number of null realisations whose statistic is at least the observed one."""
        return sum(statistic >= self.observed.max_log_bayes_factor for statistic in self.null_statistics)

    @property
    def p_value(self) -> float:
        """See `compute_p_value`."""
        return compute_p_value(self.observed.max_log_bayes_factor, self.null_statistics)

    @property
    def p_value_interval(self) -> tuple[float, float]:
        """The 95% interval of the p-value that infinitely many realisations would give."""
        return compute_binomial_interval(self.exceedance_count, len(self.null_statistics))

    @property
    def max_evidence_error(self) -> float:
        """The largest error of any ln Z, on the observed data or a null realisation."""
        return max(max(realisation.ln_z_err) for realisation in (self.observed, *self.null.realisations))

    def compute_detection_powers(self) -> Iterator[DetectionPower]:
        """Yield the power at each injected amplitude. A detection is a p-value of at most `significance_level`."""
        for amplitude, simulations in self.injected.items():
            statistics = [realisation.max_log_bayes_factor for realisation in simulations.realisations]
            p_values = (compute_p_value(statistic, self.null_statistics) for statistic in statistics)
            detection_count = sum(p_value <= self.significance_level for p_value in p_values)
            yield DetectionPower(amplitude, len(statistics), detection_count, median(statistics))

    def compute_null_quantiles(self, model_index: int, levels: Sequence[float]) -> list[float]:
        """Return quantiles of one model's log Bayes factor over the power-law realisations."""
        return list(np.quantile([each.ln_z[model_index] - each.ln_z[0] for each in self.null.realisations], levels))

    def find_discrepancies(
        self, runs: Mapping[str, FinishedRun]
    ) -> Iterator[tuple[str, tuple[float, float], tuple[float, float]]]:
        """Yield each model whose observed evidence is inconsistent with that in `runs`, with the two evidences."""
        for model, ln_z, error in zip(self.null.spectra, self.observed.ln_z, self.observed.ln_z_err, strict=True):
            if model in runs and (evidence := runs[model].evidence):
                difference = BayesFactor.from_evidences((ln_z, error), evidence)
                if abs(difference.value) > max(_MAX_DISCREPANCY_SIGMA * difference.error, _MIN_DISCREPANCY):
                    yield model, (ln_z, error), evidence
