"""Bayes factors against LS_0 under alternative priors."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from knotsky_hpc.comparison.bayes_factors import BayesFactor
from knotsky_hpc.comparison.runs import FinishedRun
from knotsky_hpc.comparison.verdicts import (
    describe_truncation,
    find_model_reason,
    find_withholding_reason,
    format_truncation,
    get_power_law_coordinates,
    is_truncated,
)
from knotsky_hpc.primordial.names import KNOT_BASELINE, get_prior_family
from knotsky_hpc.results.diagnostics import PriorChangeEvidence
from knotsky_hpc.results.power_law import LN_PIVOT, PowerLawFit

UNCHANGED_METHOD = "the run itself"


@dataclass(frozen=True)
class PriorVariation:
    """A range for the knots' amplitudes (`prior_kind` "A"), the free knots' k ("k") or the end knots' k ("ends")."""

    prior_kind: str
    low: float
    high: float

    @property
    def width(self) -> float:
        """The width of the range, in A or in decades of k."""
        return self.high - self.low if self.prior_kind == "A" else math.log10(self.high / self.low)


@dataclass(frozen=True)
class VariedBayesFactor:
    """The Bayes factor of one model against LS_0, with both under the same `variation`."""

    variation: PriorVariation
    model: str
    evidence: tuple[float, float]
    factor: BayesFactor
    withholding_reason: str
    method: str
    """How the model's evidence was obtained: "reweighted", "new run" or `UNCHANGED_METHOD`."""
    method_reason: str = ""
    """Why reweighting was not possible."""


def compare_under_variation(
    variation: PriorVariation, evidences: Mapping[str, PriorChangeEvidence], runs: Mapping[str, FinishedRun]
) -> Iterator[VariedBayesFactor]:
    """Yield a Bayes factor for each knot model that has a finished run and an evidence under `variation`."""
    if not (KNOT_BASELINE in evidences and KNOT_BASELINE in runs):
        return
    baseline = runs[KNOT_BASELINE]
    baseline_evidence = evidences[KNOT_BASELINE].ln_z, evidences[KNOT_BASELINE].ln_z_err
    truncation = _describe_varied_truncation(variation, baseline)
    for model, record in evidences.items():
        if model != KNOT_BASELINE and model in runs:
            evidence = record.ln_z, record.ln_z_err
            yield VariedBayesFactor(
                variation,
                model,
                evidence,
                BayesFactor.from_evidences(evidence, baseline_evidence),
                find_model_reason(runs[model], baseline) or truncation,
                UNCHANGED_METHOD if record.method == "unchanged" else record.method,
                record.rerun_reason,
            )


def compare_under_original_priors(prior_kind: str, runs: Mapping[str, FinishedRun]) -> Iterator[VariedBayesFactor]:
    """Yield the Bayes factors of the original runs, where their prior of `prior_kind` is uniform."""
    if (baseline := runs.get(KNOT_BASELINE)) is None or baseline.evidence is None:
        return
    for model, run in runs.items():
        if run.knot_count and run.evidence and (original_range := _get_original_range(prior_kind, run)):
            factor = BayesFactor.from_evidences(run.evidence, baseline.evidence)
            variation, reason = PriorVariation(prior_kind, *original_range), find_withholding_reason(run, baseline)
            yield VariedBayesFactor(variation, model, run.evidence, factor, reason, UNCHANGED_METHOD)


def select_largest_factors(factors: Iterable[VariedBayesFactor]) -> list[VariedBayesFactor]:
    """Return the largest Bayes factor that has a verdict under each prior, in increasing order."""
    ranked = sorted((each for each in factors if not each.withholding_reason), key=lambda each: each.factor.value)
    largest = {each.variation: each for each in ranked}
    return [each for each in ranked if largest[each.variation] is each]


def _get_original_range(prior_kind: str, run: FinishedRun) -> tuple[float, float] | None:
    """Return the run's range of `prior_kind`, taking the first free knot's for "A" and "k"."""
    if prior_kind == "ends":
        return run.k_range
    prior = run.result.priors[run.knot_amplitude_names[1] if prior_kind == "A" else run.knot_position_names[0]]
    if prior["kind"] != "uniform":
        return None
    return (prior["low"], prior["high"]) if prior_kind == "A" else (math.exp(prior["low"]), math.exp(prior["high"]))


def _describe_varied_truncation(variation: PriorVariation, baseline: FinishedRun) -> str:
    """Report the end knots whose priors truncate the power law's posterior under `variation`."""
    fit = baseline.power_law_fit or _estimate_fit_from_posterior(baseline)
    if fit is None or variation.prior_kind == "k":
        return describe_truncation(baseline)
    coordinates = get_power_law_coordinates(baseline)
    priors = {name: baseline.result.priors[name] for name in coordinates}
    if variation.prior_kind == "A":
        varied_range = {"low": variation.low, "high": variation.high}
        priors = {name: prior if "value" in prior else varied_range for name, prior in priors.items()}
    else:
        coordinates = dict(zip(coordinates, (math.log(variation.low), math.log(variation.high)), strict=True))
        # The new runs widen the default ranges for the new end knots, so only the user's own priors can truncate.
        user_names = {name.lower() for name in baseline.result.configuration.get("priors", {})}
        if baseline.power_law_fit:
            priors = {
                name: prior
                for name, prior in priors.items()
                if {name.lower(), get_prior_family(name).lower()} & user_names
            }
    return format_truncation([name for name, prior in priors.items() if is_truncated(fit, coordinates[name], prior)])


def _estimate_fit_from_posterior(baseline: FinishedRun) -> PowerLawFit | None:
    """Recover the fit from an untruncated LS_0. The variance of A at k_min gives the correlation of ln_A_s with n_s."""
    estimates, end_names = baseline.result.parameters, baseline.knot_amplitude_names
    if describe_truncation(baseline) or not {*end_names, "ln_A_s", "n_s"} <= estimates.keys():
        return None
    amplitude, index = estimates["ln_A_s"], estimates["n_s"]
    tilt_sd = (math.log(baseline.k_range[0]) - LN_PIVOT) * index.sd
    covariance = (estimates[end_names[0]].sd ** 2 - amplitude.sd**2 - tilt_sd**2) / 2
    return PowerLawFit(
        ln_A_s=amplitude.mean,
        ln_A_s_sd=amplitude.sd,
        n_s=index.mean,
        n_s_sd=index.sd,
        correlation=covariance / (amplitude.sd * tilt_sd) if tilt_sd else 0.0,
    )
