"""Parametric forms of A(ln k) = ln(1e10 P), with k in 1/Mpc, and the power law that is equivalent to any form.

Each formula takes `lnk` of shape (k_count, point_count) and parameters of shape (point_count,), and returns A in the
shape of `lnk`.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from knotsky_hpc.foundations.arrays import Array
from knotsky_hpc.foundations.priors import Fixed, Prior, Uniform
from knotsky_hpc.primordial.interface import LogPowerFunction, Spectrum

LN_PIVOT = math.log(0.05)
"""ln k_0, where the pivot scale k_0 is in 1/Mpc."""


@dataclass(frozen=True)
class ParametricSpectrum(Spectrum):
    """A spectrum that is given by a formula.

    Attributes
    ----------
    formula
        `formula(lnk, **parameters)` returns A.
    default_priors
        The formula's parameters, in order, with their default priors.
    linear_amplitudes
        The parameters that multiply a feature. A formula that has any is tested against the emulator's resolution.
    """

    formula: Callable[..., Array]
    default_priors: Mapping[str, Prior]
    linear_amplitudes: tuple[str, ...] = ()

    @property
    def priors(self) -> Mapping[str, Prior]:
        """The `default_priors`."""
        return self.default_priors

    @property
    def linear_parameters(self) -> tuple[str, ...]:
        """The `linear_amplitudes`."""
        return self.linear_amplitudes

    @property
    def may_have_fine_features(self) -> bool:
        """Whether the formula has any `linear_amplitudes`."""
        return bool(self.linear_amplitudes)

    def __call__(self, values: Array, lnk: Array) -> Array:
        """Return the formula at `lnk`, evaluated in the dtype of `lnk`."""
        return self.formula(lnk, **dict(zip(self.priors, values.astype(lnk.dtype), strict=True)))


def compute_power_law(lnk: Array, ln_A_s: Array, n_s: Array) -> Array:
    """Return A = ln_A_s + (n_s - 1) ln(k / k_0), where ln_A_s is ln(1e10 A_s) (Knotted Sky I, Eq. 2.5)."""
    return ln_A_s + (n_s - 1) * (lnk - LN_PIVOT)


def compute_running_power_law(lnk: Array, ln_A_s: Array, n_s: Array, alpha_s: Array) -> Array:
    """Return A of the power law plus (alpha_s / 2) ln^2(k / k_0), where alpha_s = d n_s / d ln k."""
    return compute_power_law(lnk, ln_A_s, n_s) + alpha_s / 2 * (lnk - LN_PIVOT) ** 2


def compute_modulated_power_law(lnk: Array, ln_A_s: Array, n_s: Array, A_mod: Array, wavelength: Array) -> Array:
    """Return A for P = P_power_law + 1e-10 A_mod cos(2 pi ln k / ln wavelength) (Knotted Sky I, Eq. 4.1).

    P is clipped below at 1e-16, so that its logarithm exists.
    """
    power = np.exp(compute_power_law(lnk, ln_A_s, n_s)) + A_mod * np.cos(2 * math.pi * lnk / np.log(wavelength))
    return np.asarray(np.log(np.maximum(power, 1e-6)))


POWER_LAW = ParametricSpectrum(compute_power_law, {"ln_A_s": Uniform(2.5, 3.7), "n_s": Uniform(0.8, 1.2)})
RUNNING = ParametricSpectrum(compute_running_power_law, {**POWER_LAW.priors, "alpha_s": Uniform(-0.2, 0.2)})
MODULATED = ParametricSpectrum(
    compute_modulated_power_law,
    {**POWER_LAW.priors, "A_mod": Uniform(-5.0, 5.0), "wavelength": Fixed(0.01)},
    linear_amplitudes=("A_mod",),
)

_FIT_EDGES_LNK = np.linspace(math.log(0.01), math.log(0.15), 25)
FIT_LNK = (_FIT_EDGES_LNK[1:] + _FIT_EDGES_LNK[:-1]) / 2
"""The values of ln k at which `fit_equivalent_power_law` samples a spectrum."""
_FIT_MATRIX = np.linalg.pinv(np.column_stack([np.ones_like(FIT_LNK), FIT_LNK - LN_PIVOT]))


def repeat_grid(lnk: Array, point_count: int) -> Array:
    """Repeat `lnk` (k_count,) for every point of a batch, which gives the shape (k_count, point_count)."""
    return np.repeat(lnk[:, None], point_count, axis=1)


def fit_equivalent_power_law(log_power: LogPowerFunction, point_count: int) -> Array:
    """Fit a power law to each point's spectrum, by least squares in A(ln k) over k = 0.01 to 0.15 /Mpc.

    Parameters
    ----------
    log_power
        A(ln k) of a batch of points.
    point_count
        The size of that batch.

    Returns
    -------
    The rows ln_A_s and n_s, shape (2, point_count).
    """
    coefficients = _FIT_MATRIX @ log_power(repeat_grid(FIT_LNK, point_count))
    coefficients[1] += 1  # The slope is n_s - 1.
    return np.asarray(coefficients)
