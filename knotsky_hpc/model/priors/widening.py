"""Widening of the default ranges of `A_i`, `ln_A_s` and `n_s` where they truncate the power law's posterior.

A truncated baseline loses evidence that a more flexible spectrum recovers by bending, which looks like a feature.
"""

import math
from collections.abc import Collection, Iterable
from dataclasses import replace

from knotsky_hpc.foundations.priors import Uniform
from knotsky_hpc.model.parameters import ParameterSpace
from knotsky_hpc.primordial.interface import Spectrum
from knotsky_hpc.results.power_law import LN_PIVOT, PowerLawFit

HALF_WIDTH_SIGMA = 5.0
# Coarse rounding gives the same range on machines whose fits differ in the last digits.
_AMPLITUDE_DECIMALS, _INDEX_DECIMALS = 1, 2


def has_power_law_parameters(spectrum: Spectrum) -> bool:
    """Return whether the spectrum has a parameter whose posterior follows from the power law's."""
    return bool(spectrum.baseline_parameters)


def widen_default_ranges(
    parameters: ParameterSpace, spectrum: Spectrum, user_keys: Collection[str], fit: PowerLawFit | None
) -> ParameterSpace:
    """Extend each default range that truncates `fit` to its mean +- 5 standard deviations, rounded outward.

    All knots share one range, which the two end knots decide, so that every number of knots gets the same one.

    Parameters
    ----------
    parameters
        The declared priors.
    spectrum
        Supplies the default priors.
    user_keys
        The keys of `[priors]`. A prior that the user set is never changed.
    fit
        From `fit_power_law`. None leaves all priors unchanged.
    """
    if fit is None:
        return parameters
    user_names, defaults = {key.lower() for key in user_keys}, spectrum.priors
    # The values of ln k at which each parameter equals the power law's log power. None stands for its index.
    lnk_by_name: dict[str, tuple[float | None, ...]] = {"ln_A_s": (LN_PIVOT,), "n_s": (None,)}
    if amplitudes := spectrum.prior_families.get("A"):
        lnk_by_name = {} if "a" in user_names else dict.fromkeys(amplitudes, spectrum.lnk_range)
    widened = {
        name: _widen_range(default, fit, lnk_values)
        for name, lnk_values in lnk_by_name.items()
        if isinstance(default := defaults.get(name), Uniform) and name.lower() not in user_names
    }
    return replace(parameters, priors={**parameters.priors, **widened})


def find_widened_ranges(declared: ParameterSpace, resolved: ParameterSpace) -> dict[str, tuple[float, float]]:
    """Return the declared range of each parameter whose prior `widen_default_ranges` changed."""
    return {name: (prior.low, prior.high) for name, prior in declared.priors.items() if prior != resolved.priors[name]}


def _widen_range(default: Uniform, fit: PowerLawFit, lnk_values: Iterable[float | None]) -> Uniform:
    low, high = default.low, default.high
    for lnk in lnk_values:
        if fit.is_truncated(lnk, default.low, default.high):
            marginal, scale = fit.compute_marginal(lnk), 10 ** (_INDEX_DECIMALS if lnk is None else _AMPLITUDE_DECIMALS)
            low = min(low, math.floor(scale * (marginal.mean - HALF_WIDTH_SIGMA * marginal.stdev)) / scale)
            high = max(high, math.ceil(scale * (marginal.mean + HALF_WIDTH_SIGMA * marginal.stdev)) / scale)
    return replace(default, low=low, high=high)
