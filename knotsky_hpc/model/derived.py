"""Derived parameters, and the credible bands of the primordial spectrum."""

from contextlib import suppress

import numpy as np

from knotsky_hpc.foundations.arrays import Array, Mask
from knotsky_hpc.model.model import Model
from knotsky_hpc.model.posterior import PosteriorSample, compute_moments, compute_quantiles
from knotsky_hpc.primordial.names import POWER_LAW_PARAMETERS
from knotsky_hpc.primordial.parametric import FIT_LNK, compute_power_law, fit_equivalent_power_law, repeat_grid
from knotsky_hpc.results.samples import QUANTILE_LEVELS, SpectrumBands
from knotsky_hpc.theory.boltzmann.solver import ClassComputationError
from knotsky_hpc.theory.emulator.matter import compute_sigma8_integrand
from knotsky_hpc.theory.hubble import ANGLE_NAME, HUBBLE_NAMES

MAX_MEASURED_LOG_POWER_SD = 0.2
"""P(k) counts as measured where the posterior standard deviation of ln P is below this."""
# The factor by which wavenumbers at which P(k) is not measured may increase the scatter of ln sigma8.
_MAX_SIGMA8_SCATTER_RATIO = 1.15
_ONE_SIGMA_LEVELS = (0.16, 0.84)
_THINNED_SAMPLE_COUNT = 4096
_BAND_K_COUNT = 241


def get_derived_names(model: Model) -> list[str]:
    """Return those of h, ln_A_s, n_s and sigma8 that are not parameters of the model. sigma8 needs the emulator."""
    names = (*POWER_LAW_PARAMETERS, "sigma8") if model.is_covered else POWER_LAW_PARAMETERS
    # Reports recompute a user's P(k) from the samples, which must therefore hold any form of h that it reads.
    hubble_names = [name for name in HUBBLE_NAMES if name == "h" or name in model.spectrum.priors]
    return [name for name in (*hubble_names, *names) if name not in model.parameters.priors]


def compute_derived_parameters(model: Model, values: Array) -> Array:
    """Return the derived parameters. ln_A_s and n_s are those of the equivalent power law.

    Parameters
    ----------
    model
        If it samples theta_s_100 and `model.is_covered` is false, CLASS computes h at every point.
    values
        Shape (parameter_count, point_count).

    Returns
    -------
    Shape (derived_count, point_count), in the order of `get_derived_names`.
    """
    derived = _derive_with_emulator(model, values)
    if not model.is_covered and ANGLE_NAME in model.parameters.priors:
        names = get_derived_names(model)
        hubble_rows = [row for row, name in enumerate(names) if name in HUBBLE_NAMES]
        for column, point in enumerate(values.T):
            # Nested sampling also records points that CLASS rejects. They have no weight, and keep the emulator's h.
            with suppress(ClassComputationError):
                named_values = model.exact.compute_named_values(point)
                derived[hubble_rows, column] = [named_values[names[row]] for row in hubble_rows]
    return derived


def find_constrained_parameters(model: Model, posterior: PosteriorSample, prior_values: Array) -> dict[str, bool]:
    """Return whether the data constrain each derived parameter.

    A parameter is prior-dominated if its 68% interval is at least half as wide as under the prior, of which
    `prior_values` (parameter_count, point_count) is a sample, or if it depends on k at which P(k) is not measured.
    """
    values, weights = _thin_posterior(posterior)
    log_power = model.layout.get_log_power(values)
    _, log_power_sd = compute_moments(log_power(repeat_grid(FIT_LNK, len(weights))), weights)
    is_measured = dict.fromkeys(POWER_LAW_PARAMETERS, bool((log_power_sd < MAX_MEASURED_LOG_POWER_SD).all()))
    is_measured |= dict.fromkeys(HUBBLE_NAMES, True)
    if model.is_covered:
        is_measured["sigma8"] = _is_sigma8_measured(model, values, weights)
    width = np.ptp(compute_quantiles(_derive_with_emulator(model, values), weights, _ONE_SIGMA_LEVELS), axis=0)
    prior_width = np.ptp(np.quantile(_derive_with_emulator(model, prior_values), _ONE_SIGMA_LEVELS, axis=1), axis=0)
    return {
        name: is_measured[name] and bool(is_narrow)
        for name, is_narrow in zip(get_derived_names(model), width < prior_width / 2, strict=True)
    }


def compute_credible_bands(model: Model, posterior: PosteriorSample, best_values: Array) -> SpectrumBands:
    """Return ln(1e10 P) over `spectrum.lnk_range`: its pointwise quantiles, the best fit and a reference power law.

    `best_values` has the shape (parameter_count, 1). The power law is the one equivalent to the pointwise median.
    """
    lnk = np.linspace(*model.spectrum.lnk_range, _BAND_K_COUNT)
    values, weights = _thin_posterior(posterior)
    log_power = model.layout.get_log_power(values)(repeat_grid(lnk, len(weights)))
    quantiles = compute_quantiles(log_power, weights, QUANTILE_LEVELS)
    best = model.layout.get_log_power(best_values)(lnk[:, None])[:, 0]
    median = quantiles[len(QUANTILE_LEVELS) // 2]
    power_law = fit_equivalent_power_law(lambda fit_lnk: np.interp(fit_lnk, lnk, median), 1)
    return SpectrumBands(lnk, quantiles, best, compute_power_law(lnk, *power_law))


def _derive_with_emulator(model: Model, values: Array) -> Array:
    names, layout, log_power = get_derived_names(model), model.layout, model.layout.get_log_power(values)
    derived = dict(zip(POWER_LAW_PARAMETERS, fit_equivalent_power_law(log_power, values.shape[1]), strict=True))
    hubble_names = [name for name in names if name in HUBBLE_NAMES]
    derived |= model.parameters.select_values(hubble_names, values, layout.acoustic_angle)
    if model.is_covered:
        _, integrand = compute_sigma8_integrand(model.theory.emulator, layout.compute_cosmology(values), log_power)
        derived["sigma8"] = np.sqrt(integrand.sum(axis=0))
    return np.array([derived[name] for name in names]).reshape(-1, values.shape[1])


def _is_sigma8_measured(model: Model, values: Array, weights: Array) -> bool:
    """Return whether the scatter of sigma8 comes from wavenumbers at which P(k) is measured."""
    log_power, cosmology = model.layout.get_log_power(values), model.layout.compute_cosmology(values)
    lnk, integrand = compute_sigma8_integrand(model.theory.emulator, cosmology, log_power)
    is_unmeasured: Mask = compute_moments(log_power(lnk), weights)[1] > MAX_MEASURED_LOG_POWER_SD
    total_sd, measured_sd = (
        compute_moments(np.log(terms.sum(axis=0) + 1e-300), weights)[1]
        for terms in (integrand, integrand[~is_unmeasured])
    )
    return bool(not is_unmeasured.all() and total_sd <= _MAX_SIGMA8_SCATTER_RATIO * measured_sd)


def _thin_posterior(posterior: PosteriorSample) -> tuple[Array, Array]:
    """Return the values and renormalised weights of an evenly spaced subset."""
    # The chains are interleaved, so an even stride would select only some of them.
    subset = slice(None, None, len(posterior.weights) // _THINNED_SAMPLE_COUNT | 1)
    return posterior.values[:, subset], posterior.weights[subset] / posterior.weights[subset].sum()
