"""Bayes factors for a separate spectrum in each hemisphere, by the width of the prior on their difference."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp, softmax

from knotsky_hpc.comparison.bayes_factors import BayesFactor
from knotsky_hpc.comparison.keys import get_comparison_key
from knotsky_hpc.comparison.runs import FinishedRun
from knotsky_hpc.comparison.verdicts import describe_poor_fit, describe_truncation
from knotsky_hpc.config.maps import DifferenceSettings
from knotsky_hpc.foundations.arrays import Array
from knotsky_hpc.foundations.errors import KnotskyError
from knotsky_hpc.results.samples import QUANTILE_LEVELS, Samples

REWEIGHTED_WIDTHS = tuple(float(f"{digit}e{power}") for power in (-3, -2, -1, 0) for digit in (1, 2, 3, 5, 7))
MIN_EFFECTIVE_SAMPLES = 200
"""The smallest effective sample size for which a reweighted evidence is reported."""
_QUANTILE_SAMPLE_COUNT = 8192


@dataclass(frozen=True)
class WidthBayesFactor:
    """The Bayes factor at one prior width: `direct` from a run at that width, `reweighted` from the next wider run."""

    width: float
    run: FinishedRun | None
    direct: BayesFactor | None
    reweighted: BayesFactor | None
    withholding_reason: str

    @property
    def factor(self) -> BayesFactor:
        """The direct value if there is one, and otherwise the reweighted one."""
        return next(factor for factor in (self.direct, self.reweighted) if factor)


@dataclass(frozen=True)
class AsymmetryFamily:
    """Runs that differ only in the prior width, by width, and their baseline with width 0."""

    baseline: FinishedRun | None
    runs: dict[float, FinishedRun]


def get_difference(run: FinishedRun) -> DifferenceSettings | None:
    """Return the `difference` settings of `run`, or None if it has none or [priors] overrides their prior."""
    entries = (entry for entry in run.result.configuration["data"]["likelihoods"] if isinstance(entry, dict))
    if (setting := next((entry["difference"] for entry in entries if entry.get("hemisphere") == "both"), None)) is None:
        return None
    difference = DifferenceSettings.model_validate(setting)
    prior = {"kind": "normal", "mean": 0, "sd": difference.width}
    return difference if all(run.result.priors.get(name) == prior for name in difference.parameter_names) else None


def group_asymmetry_runs(runs: Sequence[FinishedRun]) -> list[AsymmetryFamily]:
    """Group the runs on both hemispheres. Among duplicates, the run with the smallest error is used."""
    baselines: dict[str, FinishedRun] = {}
    families: dict[tuple[str, tuple[float, ...]], dict[float, FinishedRun]] = defaultdict(dict)
    for run in runs:
        if run.evidence and (difference := get_difference(run)):
            key = get_comparison_key(run.description, "asymmetry")
            if difference.width:
                family = families[key, tuple(difference.k)]
                family[difference.width] = _select_more_precise(run, family.get(difference.width))
            else:
                baselines[key] = _select_more_precise(run, baselines.get(key))
    return [AsymmetryFamily(baselines.get(key), family) for (key, _), family in families.items()]


def _select_more_precise(run: FinishedRun, other: FinishedRun | None) -> FinishedRun:
    return min(other or run, run, key=lambda each: each.result.ln_z_err or 0)


def compute_width_factors(baseline: FinishedRun, runs: Mapping[float, FinishedRun]) -> list[WidthBayesFactor]:
    """Return the Bayes factors by increasing width: at the runs' widths, and at `REWEIGHTED_WIDTHS` below them."""
    direct, reweighted, reasons = dict[float, BayesFactor](), dict[float, BayesFactor](), dict[float, str]()
    previous_width = min(runs) / 10
    for width, run in sorted(runs.items()):
        assert run.evidence
        assert baseline.evidence
        direct[width] = BayesFactor.from_evidences(run.evidence, baseline.evidence)
        reasons[width] = describe_poor_fit(run, baseline) or describe_truncation(baseline)
        # The figures report a damaged samples.h5.
        with suppress(KnotskyError):
            samples = Samples.load(run.directory)
            for target in {previous_width, *REWEIGHTED_WIDTHS} & {*runs, *REWEIGHTED_WIDTHS}:
                if previous_width <= target < width and (change := reweight_width(run, samples, target / width)):
                    error = math.hypot(direct[width].error, change.error)
                    reweighted[target] = BayesFactor(direct[width].value + change.value, error)
                    reasons.setdefault(target, reasons[width])
        previous_width = width
    return [
        WidthBayesFactor(width, runs.get(width), direct.get(width), reweighted.get(width), reasons[width])
        for width in sorted(reasons)
    ]


def reweight_width(run: FinishedRun, samples: Samples, ratio: float) -> BayesFactor | None:
    """Return the change in ln Z if the width is multiplied by `ratio`: ln of the posterior mean of the prior ratio.

    The result is None if the effective sample size after reweighting is below `MIN_EFFECTIVE_SAMPLES`.
    """
    difference = get_difference(run)
    assert difference is not None
    scaled = _get_node_samples(difference, samples) / difference.width
    ln_prior_ratio = ((1 - ratio**-2) * scaled**2 / 2 - math.log(ratio)).sum(axis=0)
    weights, effective_size = samples.posterior.weights, run.result.sampling.effective_samples
    old_weights, new_weights = weights / weights.sum(), weights * softmax(ln_prior_ratio)
    new_weights /= new_weights.sum()
    if effective_size * (old_weights @ old_weights) / (new_weights @ new_weights) < MIN_EFFECTIVE_SAMPLES:
        return None
    variance = np.sum((new_weights - old_weights) ** 2) / (old_weights @ old_weights) / effective_size
    return BayesFactor(float(logsumexp(ln_prior_ratio, b=old_weights)), math.sqrt(variance))


def compute_difference_quantiles(difference: DifferenceSettings, samples: Samples, lnk: Array) -> Array:
    """Return the `QUANTILE_LEVELS` of ln(P_north / P_south), shape (level_count, k_count), at `lnk` (k_count,)."""
    # The tables need neither the spectra nor the maps, whose imports are slow.
    from knotsky_hpc.comparison.curves import get_thinning_slice
    from knotsky_hpc.datasets.maps.asymmetry import interpolate_difference
    from knotsky_hpc.model.posterior import compute_quantiles

    thinning = get_thinning_slice(samples, _QUANTILE_SAMPLE_COUNT)
    node_values = np.ascontiguousarray(_get_node_samples(difference, samples)[:, thinning])
    curves = interpolate_difference(difference.k, node_values, np.repeat(lnk[:, None], node_values.shape[1], axis=1))
    return compute_quantiles(curves, samples.posterior.weights[thinning], QUANTILE_LEVELS)


def _get_node_samples(difference: DifferenceSettings, samples: Samples) -> Array:
    """Return dA = ln(P_north / P_south), shape (node_count, sample_count)."""
    return np.array([samples[name] for name in difference.parameter_names])
