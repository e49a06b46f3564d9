"""When a Bayes factor supports no verdict on features, and why. Each function returns "" if it finds no reason."""

import math
from collections.abc import Mapping

from knotsky_hpc.comparison.keys import BASE_COSMOLOGY, PriorRecord
from knotsky_hpc.comparison.runs import FinishedRun
from knotsky_hpc.primordial.names import get_knot_amplitude_names
from knotsky_hpc.results.power_law import LN_PIVOT, MAX_CONSTRAINED_SD, Nesting, PowerLawFit

_NESTING_REASONS: Mapping[Nesting | None, str] = {
    "nested": "",
    "power_law": "both models are power laws",
    "not_nested": "the model does not contain the power law within its prior",
    "other_priors": "the model contains the power law, but not under the baseline's priors",
    "other_tensors": "the model has tensors and the baseline has none; an argument r gives them to both",
    None: "the result does not record whether the model contains the power law; run it in a new directory",
}
# Results of version 0.1.0 record no nesting. Its built-in spectra are power laws where these parameters are zero.
_NESTING_PARAMETERS = {"running": "alpha_s", "modulated": "A_mod"}
# A fixed value or a Gaussian prior conflicts with the power law's posterior beyond this many standard deviations.
_MAX_TENSION_SIGMA = 2.0
_GAUSSIAN_SUPPORT_SIGMA = 3.0
# `at_edge` is set once a bound excludes about 3.6% of a posterior. A fit that then predicts under 1% is inaccurate.
_NEGLIGIBLE_FRACTION = 0.01
# A posterior peaks at a bound if its mean is within this many standard deviations of it: a half-Gaussian's is at 1.32.
_MAX_BOUND_DISTANCE_SIGMA = 1.4
# The data, and not the prior, set the width of a posterior whose standard deviation is below this part of the range.
_MAX_RELATIVE_WIDTH = 0.1


def find_withholding_reason(run: FinishedRun, baseline: FinishedRun) -> str:
    """Return why the Bayes factor of `run` against its `baseline` gets no verdict."""
    return find_model_reason(run, baseline) or describe_truncation(baseline)


def find_model_reason(run: FinishedRun, baseline: FinishedRun) -> str:
    """Return a reason that holds under any priors of the power law: no nesting, a poor fit or a cut cosmology."""
    return (
        _NESTING_REASONS[get_nesting(run, baseline)]
        or describe_poor_fit(run, baseline)
        or describe_cosmology_truncation(run, baseline)
    )


def describe_cosmology_truncation(run: FinishedRun, baseline: FinishedRun) -> str:
    """Report a cosmological prior that excludes what the data prefer, if `run` beats its baseline.

    A feature can then imitate the excluded cosmology. A real feature may also push the baseline against a bound, but it
    leaves the model's own posterior clear of that bound.
    """
    if (run.result.ln_z or 0) <= (baseline.result.ln_z or 0):
        return ""
    estimates, baseline_estimates = run.result.parameters, baseline.result.parameters
    for name in (name for name in BASE_COSMOLOGY if name in estimates and name in baseline_estimates):
        estimate, prior = baseline_estimates[name], baseline.result.priors.get(name, {})
        is_narrow = estimate.sd < _MAX_RELATIVE_WIDTH * (prior.get("high", math.inf) - prior.get("low", -math.inf))
        for edge in (edge for edge in estimate.at_edge if edge in estimates[name].at_edge):
            if is_narrow and abs(estimate.mean - prior[edge]) < _MAX_BOUND_DISTANCE_SIGMA * estimate.sd:
                return f"the data prefer {name} beyond its prior's bound at {prior[edge]:g}, which features can mimic"
    return ""


def describe_poor_fit(run: FinishedRun, baseline: FinishedRun) -> str:
    """Report a poor fit of the model, or of a baseline with a higher evidence.

    A poor fit of a baseline with a lower evidence is no reason: a real feature causes exactly that.
    """
    if run.poor_fit_reason:
        return f"the model does not fit the data: {run.poor_fit_reason}"
    if baseline.poor_fit_reason and (baseline.result.ln_z or 0) > (run.result.ln_z or 0):
        return f"the baseline does not fit the data: {baseline.poor_fit_reason}"
    return ""


def get_nesting(run: FinishedRun, baseline: FinishedRun) -> Nesting | None:
    """Return how the spectrum of `run` relates to the power law, or None if its result does not say."""
    if run.knot_count:
        return "nested" if _can_knots_match_baseline(run, baseline) else "not_nested"
    if run.is_baseline:
        return "power_law"
    if run.result.power_law:
        return run.result.power_law.nesting
    if (name := _NESTING_PARAMETERS.get(run.result.spectrum)) not in run.result.priors:
        return None
    low, high = _get_support(run.result.priors[name])
    return "power_law" if low == high == 0 else "nested" if low <= 0 <= high else "not_nested"


def describe_truncation(baseline: FinishedRun) -> str:
    """Report the parameters of the power law whose priors, in this run, truncate its posterior."""
    fit, names = baseline.power_law_fit, []
    for name, lnk in get_power_law_coordinates(baseline).items():
        if (fit and is_truncated(fit, lnk, baseline.result.priors[name])) or _is_posterior_at_edge(baseline, name, lnk):
            names.append(name)
    return format_truncation(names)


def format_truncation(names: list[str]) -> str:
    """Return the reason for these truncated parameters."""
    return f"the prior on {' and '.join(names)} truncates the power law's posterior" if names else ""


def get_power_law_coordinates(run: FinishedRun) -> dict[str, float | None]:
    """Return the ln k at which each of the run's power-law parameters is the amplitude, and None for the index."""
    coordinates: dict[str, float | None] = {"ln_A_s": LN_PIVOT, "n_s": None}
    coordinates |= zip(get_knot_amplitude_names(0), map(math.log, run.k_range), strict=True)
    return {own_name: coordinates[name] for name, own_name in run.description.baseline_parameters.items()}


def is_truncated(fit: PowerLawFit, lnk: float | None, prior: PriorRecord) -> bool:
    """Return whether `prior` truncates `fit.compute_marginal(lnk)`, by its range or a conflicting central value."""
    if (centre := prior.get("value", prior.get("mean"))) is not None:
        marginal = fit.compute_marginal(lnk)
        if abs(centre - marginal.mean) > _MAX_TENSION_SIGMA * math.hypot(marginal.stdev, prior.get("sd", 0)):
            return True
    return fit.is_truncated(lnk, prior.get("low", -math.inf), prior.get("high", math.inf))


def _is_posterior_at_edge(run: FinishedRun, name: str, lnk: float | None) -> bool:
    """Return whether a baseline's posterior shows a truncation that its power-law fit, if any, did not predict."""
    estimates, prior = run.result.parameters, run.result.priors[name]
    if not (run.is_baseline and name in estimates and estimates[name].at_edge):
        return False
    if fit := run.power_law_fit:
        excluded_fraction = fit.compute_excluded_fraction(lnk, prior.get("low", -math.inf), prior.get("high", math.inf))
        return fit.is_constrained and excluded_fraction < _NEGLIGIBLE_FRACTION
    return all(estimates[each].sd < max_sd for each, max_sd in MAX_CONSTRAINED_SD.items() if each in estimates)


def _can_knots_match_baseline(run: FinishedRun, baseline: FinishedRun) -> bool:
    """Return whether the priors of every free knot let it lie within the 95% band of the baseline's straight line."""
    first_lnk, last_lnk = map(math.log, run.k_range)
    first_interval, last_interval = (
        estimate.interval_95
        if (estimate := baseline.result.parameters.get(name))
        else _get_support(baseline.result.priors[name])
        for name in baseline.knot_amplitude_names
    )
    for position_name, amplitude_name in zip(run.knot_position_names, run.knot_amplitude_names[1:-1], strict=True):
        band = [
            start + (lnk - first_lnk) / (last_lnk - first_lnk) * (end - start)
            for lnk in _get_support(run.result.priors[position_name])
            for start, end in zip(first_interval, last_interval, strict=True)
        ]
        low, high = _get_support(run.result.priors[amplitude_name])
        if max(band) < low or min(band) > high:
            return False
    return True


def _get_support(prior: PriorRecord) -> tuple[float, float]:
    """Return the range of `prior`, cutting a Gaussian at `_GAUSSIAN_SUPPORT_SIGMA`."""
    if "value" in prior:
        return prior["value"], prior["value"]
    centre, half_width = prior.get("mean", 0), _GAUSSIAN_SUPPORT_SIGMA * prior.get("sd", math.inf)
    return max(prior.get("low", -math.inf), centre - half_width), min(prior.get("high", math.inf), centre + half_width)
