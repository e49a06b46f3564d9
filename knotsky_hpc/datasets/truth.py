"""The fiducial model, which is Planck's best fit, and the true parameters and spectra of simulated skies."""

from collections.abc import Mapping
from functools import cache, lru_cache

import numpy as np

from knotsky_hpc.config import TruthSettings
from knotsky_hpc.config.cosmology import check_class_names, make_cosmology_extension
from knotsky_hpc.config.parameter_names import (
    check_argument_names,
    match_names,
    select_hubble_name,
    split_extension_parameters,
)
from knotsky_hpc.config.plausibility import check_point_plausibility
from knotsky_hpc.config.section import normalise_case
from knotsky_hpc.foundations.arrays import Array
from knotsky_hpc.foundations.errors import KnotskyError
from knotsky_hpc.foundations.priors import Fixed
from knotsky_hpc.foundations.windows import Spectra
from knotsky_hpc.primordial.digest import compute_spectrum_digest
from knotsky_hpc.primordial.interface import LogPowerFunction, Spectrum
from knotsky_hpc.primordial.parametric import compute_power_law
from knotsky_hpc.theory.boltzmann.extension import CosmologyExtension
from knotsky_hpc.theory.boltzmann.solver import COSMOLOGY_NAMES, ClassComputationError
from knotsky_hpc.theory.class_backend import ClassBackend
from knotsky_hpc.theory.defaults import EXTENSION_DEFAULTS
from knotsky_hpc.theory.emulator.evaluation import emulate_spectra
from knotsky_hpc.theory.emulator.resolution import find_required_resolution
from knotsky_hpc.theory.emulator.table import load_emulator
from knotsky_hpc.theory.hubble import FIDUCIAL_HUBBLE_VALUES, HUBBLE_NAMES, add_exact_hubble_values
from knotsky_hpc.theory.tensor_sources import find_own_tensor_parameters, get_own_tensors

PLANCK_BEST_FIT = {
    "omega_b": 0.0223828,
    "omega_cdm": 0.1201075,
    **FIDUCIAL_HUBBLE_VALUES,
    "tau": 0.05430842,
    "ln_A_s": 3.044784,
    "n_s": 0.9660499,
    "alpha_s": 0.0,
    "A_mod": 0.0,
    "A_planck": 1.000442,
    "A_ps": 0.0,
}
"""The best fit of Planck 2018 VI to TT, TE, EE, low l and lensing, with zero for the parameters that it lacks."""


def compute_fiducial_log_power(lnk: Array) -> Array:
    """Return A = ln(1e10 P) of Planck's best-fit power law, in the shape of `lnk`."""
    return compute_power_law(lnk, np.array(PLANCK_BEST_FIT["ln_A_s"]), np.array(PLANCK_BEST_FIT["n_s"]))


@cache
def compute_fiducial_tt() -> Array:
    """Return the TT D_l of Planck's best fit, in uK^2 and indexed by l, from the shipped emulator."""
    cosmology = np.array([[PLANCK_BEST_FIT[name]] for name in COSMOLOGY_NAMES])
    return np.asarray(emulate_spectra(load_emulator(), cosmology, compute_fiducial_log_power, nonlinear=True)["tt"][0])


def build_true_extension(truth: TruthSettings) -> CosmologyExtension:
    """Return the cosmology extension of `truth.cosmology`, and of N_eff, m_nu, r and n_t in `truth.parameters`."""
    spectrum, extension_values = truth.build_spectrum(), _get_extension_values(truth)
    values = PLANCK_BEST_FIT | {
        normalise_case(key, spectrum.priors): value for key, value in (truth.parameters | extension_values).items()
    }
    fixed_priors = {name: Fixed(value) for name, value in values.items() if not isinstance(value, str)}
    spectrum_tensor_names = find_own_tensor_parameters(spectrum, {**spectrum.priors, **fixed_priors})
    inputs = {name: value for name, value in extension_values.items() if name not in spectrum_tensor_names}
    extension = make_cosmology_extension(inputs, "truth.cosmology")
    check_class_names(extension, PLANCK_BEST_FIT, "truth.cosmology")
    return extension


def resolve_true_values(truth: TruthSettings) -> dict[str, float]:
    """Return the base cosmological parameters and then the spectrum's, by name.

    A parameter takes its value from `truth`, or else from the spectrum's fixed default, or else from `PLANCK_BEST_FIT`.
    The spectrum's defaults never set the base cosmology.

    Raises
    ------
    KnotskyError
        If a parameter is unknown, missing or implausible, or if the knots are out of order.
    """
    spectrum, extension, location = truth.build_spectrum(), build_true_extension(truth), "truth.parameters"
    names = list(dict.fromkeys([*COSMOLOGY_NAMES, *spectrum.priors]))
    user_values = _get_user_values(truth, spectrum, names, location)
    hubble_name = select_hubble_name(user_values, location) or "h"
    defaults = PLANCK_BEST_FIT | {
        name: prior.value
        for name, prior in spectrum.priors.items()
        if isinstance(prior, Fixed) and name not in (*COSMOLOGY_NAMES, *HUBBLE_NAMES)
    }
    # Only one of h, H0 and theta_s_100 is an input. The others are derived from it.
    defaults = {name: value for name, value in defaults.items() if name == hubble_name or name not in HUBBLE_NAMES}
    try:
        values = add_exact_hubble_values(defaults | user_values, extension, names)
    except ClassComputationError as error:
        raise KnotskyError(f"CLASS rejects {location}: {error}") from None
    if missing_names := [name for name in names if name not in values]:
        raise KnotskyError(f"{location}: {truth.spectrum} needs {', '.join(missing_names)}.")
    if not spectrum.is_ordered(_to_parameter_column(spectrum, values))[0]:
        lnk_min, lnk_max = spectrum.lnk_range
        raise KnotskyError(f"{location}: the knots must be in order, between ln k = {lnk_min:.4g} and {lnk_max:.4g}.")
    return {name: values[name] for name in names}


def compute_true_spectra(
    truth: TruthSettings, lmax: int, offset: LogPowerFunction | None = None, bb: bool = False
) -> Spectra:
    """Compute the spectra of `truth` with CLASS, so that an analysis of a simulated sky tests the emulator too.

    Parameters
    ----------
    offset
        A hashable function of ln k that is added to A = ln(1e10 P).
    bb
        Whether BB is required.

    Returns
    -------
    The spectra by name, indexed by l up to `lmax`, as a likelihood's windows take them. The latest few are cached.
    """
    return _compute_cached_spectra(truth.model_dump_json(), compute_truth_digest(truth), lmax, offset, bb)


def compute_truth_digest(truth: TruthSettings) -> str | None:
    """Return a digest of a user's spectrum at the true parameters, or None for a built-in spectrum."""
    if not (spectrum := truth.build_spectrum()).is_user_defined:
        return None
    return compute_spectrum_digest(spectrum, _to_parameter_column(spectrum, resolve_true_values(truth)))


def _get_extension_values(truth: TruthSettings) -> dict[str, float | str]:
    """Return the extension parameters that `truth` sets, and the defaults of those that its spectrum reads."""
    priors = truth.build_spectrum().priors
    defaults = {
        name: prior.value for name, prior in priors.items() if name in EXTENSION_DEFAULTS and isinstance(prior, Fixed)
    }
    _, user_values = split_extension_parameters(truth.parameters, truth.cosmology, "truth")
    return {**defaults, **user_values}


def _get_user_values(truth: TruthSettings, spectrum: Spectrum, names: list[str], location: str) -> dict[str, float]:
    """Validate the numbers in `truth`, and return them under their canonical names."""
    extension_values = _get_extension_values(truth)
    other_values, _ = split_extension_parameters(truth.parameters, {}, "truth")
    check_argument_names(spectrum.priors, (), extension_values)
    keys = match_names(other_values, list(dict.fromkeys([*names, *HUBBLE_NAMES])), location, tuple(EXTENSION_DEFAULTS))
    values = {name: other_values[key] for name, key in keys.items()}
    values |= {name: value for name, value in extension_values.items() if not isinstance(value, str)}
    check_point_plausibility(values, spectrum, location)
    return values


def _to_parameter_column(spectrum: Spectrum, values: Mapping[str, float]) -> Array:
    """Return the spectrum's parameters as one point, of shape (parameter_count, 1)."""
    return np.array([values[name] for name in spectrum.priors]).reshape(-1, 1)


@lru_cache(4)
def _compute_cached_spectra(
    truth_json: str, _digest: str | None, lmax: int, offset: LogPowerFunction | None, bb: bool
) -> Spectra:
    """Cache by the JSON of the settings, which are unhashable. `_digest` is only part of the cache key."""
    truth = TruthSettings.model_validate_json(truth_json)
    values, spectrum = resolve_true_values(truth), truth.build_spectrum()
    column = _to_parameter_column(spectrum, values)
    spectrum.validate_outputs(column)
    factor = find_required_resolution(spectrum, column, lmax, False) if spectrum.may_have_fine_features else None
    try:
        backend = ClassBackend(
            load_emulator(), lmax, "power_law", extension=build_true_extension(truth), bb=bb, resolution_factor=factor
        )
        tensor_log_power = get_own_tensors(spectrum, column, backend.extension)
        return backend(values, lambda lnk: spectrum(column, lnk) + (offset(lnk) if offset else 0), tensor_log_power)
    except ClassComputationError as error:
        raise KnotskyError(f"CLASS rejects truth.parameters: {error}") from None
