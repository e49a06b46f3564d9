"""The emulated linear matter spectrum today, and the quantities derived from it."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.interpolate import make_interp_spline

from knotsky_hpc.foundations.arrays import Array, Indices
from knotsky_hpc.foundations.windows import MATTER_K, parse_matter_name
from knotsky_hpc.primordial.interface import LogPowerFunction
from knotsky_hpc.theory.coordinates import H_ROW, OMEGA_B_ROW, OMEGA_CDM_ROW
from knotsky_hpc.theory.emulator.layout import DISTANCE_REDSHIFTS, ScaleOutput
from knotsky_hpc.theory.emulator.table import EmulatorTable

_SIGMA8_NODE_COUNT = 240
_HUBBLE_DISTANCE = 2997.92458  # Mpc/h
_OMEGA_NEUTRINO = 0.06 / 93.14
_QUADRATURE_NODES, _QUADRATURE_WEIGHTS = np.polynomial.legendre.leggauss(6)
# ln(1e10 P_matter) is clipped to this, so that an overshooting spline gives a finite spectrum.
_MAX_LOG_POWER = 60.0


def emulate_matter_spectrum(
    emulator: EmulatorTable, cosmology: Array, log_power: LogPowerFunction, lnk: Array
) -> Array:
    """Emulate the linear matter spectrum today. Beyond its nodes the transfer function is a power law.

    Parameters
    ----------
    emulator
        The trained emulator.
    cosmology
        Shape (parameter_count, point_count).
    log_power
        The primordial ln(1e10 P) as a function of ln k.
    lnk
        Shape (k_count, point_count), with k in 1/Mpc.

    Returns
    -------
    P_matter in Mpc^3, in the shape of `lnk`.
    """
    ln_power = emulator.transfer(cosmology, lnk)
    ln_power += log_power(lnk)
    return np.asarray(1e-10 * np.exp(np.minimum(ln_power, _MAX_LOG_POWER, out=ln_power), out=ln_power))


def compute_volume_distance(redshift: float, omega_m: Array) -> Array:
    """Return D_V = (D_M^2 c z / H)^(1/3) in Mpc/h (Eisenstein et al. 2005, Eq. 2).

    The cosmology is flat LCDM. `omega_m` is Omega_m, of shape (point_count,), and so is the result.
    """
    z = np.append(redshift * (_QUADRATURE_NODES + 1) / 2, redshift)[:, None]
    inverse_hubble = (1 + omega_m * ((1 + z) ** 3 - 1)) ** -0.5
    mean_inverse_hubble = _QUADRATURE_WEIGHTS @ inverse_hubble[:-1] / 2
    return np.asarray(_HUBBLE_DISTANCE * redshift * np.cbrt(mean_inverse_hubble**2 * inverse_hubble[-1]))


def compute_standard_omega_m(cosmology: Array) -> Array:
    """Return Omega_m (point_count,) of `cosmology` (parameter_count, point_count), with one 0.06 eV neutrino."""
    return np.asarray((cosmology[OMEGA_B_ROW] + cosmology[OMEGA_CDM_ROW] + _OMEGA_NEUTRINO) / cosmology[H_ROW] ** 2)


def get_class_volume_distance(solver: Any, z: float) -> float:
    """Return D_V at the redshift `z` in Mpc/h, from CLASS's background."""
    return float(solver.h() * np.cbrt(((1 + z) * solver.angular_distance(z)) ** 2 * z / solver.Hubble(z)))


def emulate_observed_matter(
    emulator: EmulatorTable, cosmology: Array, log_power: LogPowerFunction, name: str, k: Array = MATTER_K
) -> Array:
    """Return the matter spectrum `name` of `Spectra`, in (Mpc/h)^3 and of shape (k_count, point_count).

    `k` is in h/Mpc. For a survey the result is a^3 P_matter(a k), with the dilation a = D_V(fiducial) / D_V.
    """
    scale = cosmology[H_ROW]
    if survey := parse_matter_name(name):
        redshift, fiducial_omega_m = survey
        distance = compute_volume_distance(redshift, np.append(compute_standard_omega_m(cosmology), fiducial_omega_m))
        scale = scale * distance[-1] / distance[:-1]
        if emulator.specification.extension:
            scales = emulator.scales(emulator.transfer.compute_variables(cosmology))
            ln_distance_ratio = make_interp_spline(DISTANCE_REDSHIFTS, scales[ScaleOutput.FIRST_VOLUME_DISTANCE :])
            scale /= np.exp(ln_distance_ratio(min(redshift, DISTANCE_REDSHIFTS[-1])))
    lnk = np.log(k)[:, None] + np.log(scale)
    return np.asarray(scale**3 * emulate_matter_spectrum(emulator, cosmology, log_power, lnk))


@dataclass(frozen=True)
class MatterBands:
    """The bands, at the indices `rows`, that read the matter spectrum `name`, at the wavenumbers `k` that they use."""

    emulator: EmulatorTable
    name: str
    rows: Indices
    k: Array
    weights: Array

    @classmethod
    def from_weights(cls, emulator: EmulatorTable, name: str, weights: Array) -> Self:
        """Keep the non-zero rows and columns of `weights`, of shape (band_count, len(MATTER_K))."""
        rows, columns = np.flatnonzero(weights.any(axis=1)), np.flatnonzero(weights.any(axis=0))
        return cls(emulator, name, rows, MATTER_K[columns], weights[np.ix_(rows, columns)])

    def __call__(self, cosmology: Array, log_power: LogPowerFunction) -> Array:
        """Return the bands (len(rows), point_count) for `cosmology` (parameter_count, point_count)."""
        return self.weights @ emulate_observed_matter(self.emulator, cosmology, log_power, self.name, self.k)


def compute_sigma8_integrand(
    emulator: EmulatorTable, cosmology: Array, log_power: LogPowerFunction
) -> tuple[Array, Array]:
    """Compute the quadrature terms k^3 P_matter W(k R)^2 d ln k / (2 pi^2), for a top hat of radius R = 8 Mpc/h.

    Returns
    -------
    lnk, terms
        Each of shape (node_count, point_count), with k in 1/Mpc. The terms of a point sum to its sigma_8^2.
    """
    ln_x, step = np.linspace(np.log(5e-3), np.log(40), _SIGMA8_NODE_COUNT, retstep=True)
    x, lnk = np.exp(ln_x), ln_x[:, None] + np.log(cosmology[H_ROW] / 8)
    window = 3 * (np.sin(x) - x * np.cos(x)) / x**3
    power = emulate_matter_spectrum(emulator, cosmology, log_power, lnk)
    return lnk, step * window[:, None] ** 2 * np.exp(3 * lnk) * power / (2 * np.pi**2)
