"""Physical bounds on the built-in parameters, and plausible ranges that detect a wrong choice of units."""

import math
from collections.abc import Collection, Mapping

import numpy as np

from knotsky_hpc.config.parameter_names import SHARED_NAMES
from knotsky_hpc.foundations.errors import KnotskyError
from knotsky_hpc.foundations.priors import Fixed, Normal, Periodic, Prior
from knotsky_hpc.primordial.interface import Spectrum
from knotsky_hpc.primordial.names import get_prior_family

# Reionisation that is only half complete today still gives about 0.002, and CLASS has no solution below that.
MIN_TAU = 0.004
_UNBOUNDED = (-math.inf, math.inf)
_POSITIVE = (1e-6, math.inf)
_PHYSICAL_BOUNDS = {
    **dict.fromkeys(("omega_b", "omega_cdm", "h", "H0", "theta_s_100"), _POSITIVE),
    "tau": (MIN_TAU, math.inf),
    # The one massive neutrino alone contributes 1.0132.
    "N_eff": (1.0132, math.inf),
    **dict.fromkeys(("m_nu", "r"), (0.0, math.inf)),
    **dict.fromkeys(("wavelength", "P"), _POSITIVE),
}
# The correlation coefficients of Planck's foreground models.
_CORRELATION_COEFFICIENTS = ("r_ps", "r_cib", "xi_sz_cib")

_LOG_POWER_HINT = "It is ln(1e10 P), which is about 3 in our sky, and not P itself."
# Open intervals, each with a hint for the error message. A value outside is an error of units, such as H0 for h.
_PLAUSIBLE_RANGES = {
    "omega_b": (0, 1, "It is Omega_b h^2, about 0.022."),
    "omega_cdm": (0, 2, "It is Omega_cdm h^2, about 0.12."),
    "h": (0, 3, "For km/s/Mpc, use H0."),
    "H0": (3, 300, "It is in km/s/Mpc; h is H0 / 100."),
    "theta_s_100": (0.3, 3, "It is 100 times the angle in radians, about 1.04."),
    "tau": (0, 1, ""),
    "A_planck": (0, 2, ""),
    "ln_A_s": (1e-3, 20, _LOG_POWER_HINT),
    "A": (-100, 100, _LOG_POWER_HINT),
    "A_ps": (-1e4, 1e4, ""),
    "wavelength": (0, 1, ""),
    "P": (1e-4, 1e3, "It is 1e9 P, about 2.1 in our sky."),
    "N_eff": (1.02, 20, ""),
    "m_nu": (-1e-9, 10, "It is in eV."),
    "r": (-1e-9, 10, ""),
    "n_t": (-5, 5, ""),
    **dict.fromkeys(("n_s", "alpha_s", "A_mod", "lnk"), (-100, 100, "")),
}
# A non-zero ln(1e10 P) below the minimum magnitude is probably P. One above the maximum (P > 1) is probably 1e10 P.
_MIN_LOG_POWER_MAGNITUDE, _MAX_LOG_POWER = 1e-4, math.log(1e10)
# If every knot lies below this, the prior is on ln P or log10 P.
_MIN_LOG_POWER_OF_ALL_KNOTS = -5.0
_ONE_SIGMA_QUANTILES = np.array([0.16, 0.84])


def has_known_meaning(name: str, spectrum: Spectrum) -> bool:
    """Return whether `name` has limits here. A user's own parameter has none, even if it is called A or P."""
    if name in (*SHARED_NAMES, "ln_A_s", "A_planck", "A_ps"):
        return True
    return name in spectrum.priors and not spectrum.is_user_defined and get_prior_family(name) in _PLAUSIBLE_RANGES


def get_physical_bounds(
    name: str, default: Prior, spectrum: Spectrum, nuisance: Collection[str]
) -> tuple[float, float]:
    """Return the bounds that physics sets on a parameter, where a Gaussian that names no range is truncated."""
    family = get_prior_family(name)
    if has_known_meaning(name, spectrum) and family == "lnk":
        return default.low, default.high
    if name in nuisance and name in _CORRELATION_COEFFICIENTS:
        return 0.0, 1.0
    if name in nuisance and default.low == 0 < default.high and not isinstance(default, Periodic):
        # A likelihood declares a foreground's power non-negative by a prior that starts at zero.
        return 0.0, math.inf
    return _PHYSICAL_BOUNDS.get(family, _UNBOUNDED) if has_known_meaning(name, spectrum) else _UNBOUNDED


def check_plausibility(name: str, prior: Prior, location: str) -> None:
    """Raise KnotskyError if the prior of a parameter of known meaning, or of a family of knots, has the wrong units."""
    family = get_prior_family(name)
    low, high = prior(_ONE_SIGMA_QUANTILES) if isinstance(prior, Normal) else (prior.low, prior.high)
    minimum, maximum, hint = _PLAUSIBLE_RANGES[family]
    if not (minimum < low and high < maximum):
        lower = "at or above 0" if -1e-6 < minimum < 0 else f"above {minimum:g}"
        raise KnotskyError(f"{location}.{name}: it must stay {lower} and below {maximum:g}. {hint}".rstrip())
    if family == "A" and (
        0 < max(abs(low), abs(high)) < _MIN_LOG_POWER_MAGNITUDE
        or prior.median > _MAX_LOG_POWER
        or (name == "A" and high < _MIN_LOG_POWER_OF_ALL_KNOTS)
    ):
        raise KnotskyError(f"{location}.{name}: a value of {prior.median:.3g} has the wrong units. {hint}")
    if isinstance(prior, Periodic):
        raise KnotskyError(f"{location}.{name}: this parameter is not periodic. Give it the range [low, high].")


def check_point_plausibility(values: Mapping[str, float], spectrum: Spectrum, location: str) -> None:
    """Raise KnotskyError if the value of a parameter of known meaning has the wrong units."""
    for name, value in values.items():
        if has_known_meaning(name, spectrum):
            check_plausibility(name, Fixed(value), location)
