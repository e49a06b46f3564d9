"""Validation of the cosmological parameters beyond omega_b, omega_cdm, h and tau."""

from collections.abc import Mapping

from knotsky_hpc.config.parameter_names import explain_name
from knotsky_hpc.foundations.errors import KnotskyError
from knotsky_hpc.theory.boltzmann.extension import CosmologyExtension
from knotsky_hpc.theory.boltzmann.solver import ClassComputationError, solve_class
from knotsky_hpc.theory.defaults import EXTENSION_DEFAULTS

_BASE_NAMES = "omega_b omega_cdm omega_m h h0 tau tau_reio z_reio 100*theta_s theta_s_100"
_PRIMORDIAL_NAMES = (
    "a_s ln_a_s ln10^{10}a_s ln_a_s_1e10 sigma8 s8 n_s alpha_s beta_s alpha_t k_pivot pk_ini_type command ic"
)
_INTERNAL_NAMES = (
    "output lensing modes l_max_scalars l_max_tensors non_linear t_cmb omega_g p_k_max_1/mpc p_k_max_h/mpc root"
)
# CLASS's names that a user may not set, in lower case, each with the reason.
_RESERVED_NAMES = {
    **dict.fromkeys(_BASE_NAMES.split(), "omega_b, omega_cdm, h and tau fix it, and their priors go in [priors]"),
    **dict.fromkeys(_PRIMORDIAL_NAMES.split(), "the primordial spectrum is adiabatic, and [model] gives it"),
    **dict.fromkeys(_INTERNAL_NAMES.split(), "Knotsky sets it"),
}
_MASSLESS_NEUTRINO_NAMES = ("N_ur", "omega_ur", "Omega_ur")
_CONFLICTING_NAMES = {
    "N_eff": (*_MASSLESS_NEUTRINO_NAMES, "N_ncdm", "T_ncdm", "ksi_ncdm"),
    "m_nu": (*_MASSLESS_NEUTRINO_NAMES, "N_ncdm", "m_ncdm", "omega_ncdm", "Omega_ncdm"),
}


def make_cosmology_extension(values: Mapping[str, float | str | None], section: str) -> CosmologyExtension:
    """Validate the additional parameters, and drop those that are fixed at their default.

    Parameters
    ----------
    values
        Each parameter's fixed value, or None if it varies.
    section
        The key under which the user gave them, for error messages.

    Returns
    -------
    The extension, with its parameters sorted by name.
    """
    for name, value in values.items():
        if reason := _RESERVED_NAMES.get(name.lower()):
            raise KnotskyError(f"{section}.{name} cannot be set: {reason}. {explain_name(name) or ''}".rstrip())
        if isinstance(value, str) and (name in EXTENSION_DEFAULTS or (name == "deg_ncdm" and "N_ncdm" not in values)):
            raise KnotskyError(f'{section}.{name} must be a number or a prior, not "{value}".')
        if conflicts := [other for other in _CONFLICTING_NAMES.get(name, ()) if other in values]:
            raise KnotskyError(f"{section}: {name} and {conflicts[0]} set the same quantity. Keep one.")
    if ("N_ncdm" in values) != any(name in values for name in _MASSLESS_NEUTRINO_NAMES):
        raise KnotskyError(
            f"{section}: N_ur or N_ncdm alone would change N_eff, since the other keeps its value (2.0308 and 1). "
            "Give both, or use N_eff, m_nu and deg_ncdm instead."
        )
    if "n_t" in values and values.get("r", 0) == 0:
        raise KnotskyError(f"{section}: n_t has no effect without tensors. Give r too.")
    varied = [name for name, value in values.items() if value is None]
    # An n_t of 0 is kept, since omitting it means n_t = -r / 8.
    fixed = [
        (name, value)
        for name, value in values.items()
        if value is not None and (value != EXTENSION_DEFAULTS.get(name) or name == "n_t")
    ]
    return CosmologyExtension(tuple(sorted(varied)), tuple(sorted(fixed)))


def check_class_names(extension: CosmologyExtension, point: Mapping[str, float], section: str) -> None:
    """Raise KnotskyError unless CLASS's input parser accepts `extension` at `point`. Only CLASS knows its names."""
    if extension.names.issubset(EXTENSION_DEFAULTS):
        return
    try:
        with solve_class(point, extension.make_class_settings(point), "input"):
            pass
    except (KnotskyError, ClassComputationError) as error:
        raise KnotskyError(f"{section}: {error} Its names are those of explanatory.ini, in their own case.") from None
