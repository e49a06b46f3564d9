"""Flat-sky lensing by correlation functions, to second order in C_gl,2 (Lewis & Challinor 2006, astro-ph/0601594).

An emulator takes its lensed spectra from CLASS. This module supplies their response to a change in P(k).
"""

from functools import cache

import numpy as np
from scipy.special import j0, j1, jv

from knotsky_hpc.foundations.arrays import Array

ELL_STEP = 8
_MAX_ANGLE = 0.196  # radians


def get_lensing_multipoles(lmax: float) -> Array:
    """Return the multipoles of the input and the output spectra."""
    return np.arange(ELL_STEP / 2, lmax, ELL_STEP)


@cache
def _tabulate_bessel_functions(lmax_in_thousands: int) -> tuple[Array, dict[int, Array]]:
    """Return angles that resolve these multipoles, and by even order n, J_n((l + 1/2) angle)."""
    angle_count = 490 * max(lmax_in_thousands // 4 - 1, 1)
    angles = np.arange(1, angle_count + 1) * _MAX_ANGLE / angle_count
    x = angles[:, None] * (get_lensing_multipoles(1000 * lmax_in_thousands) + 0.5)
    orders = [j0(x), j1(x)]
    for n in range(1, 8):
        orders.append(2 * n / x * orders[n] - orders[n - 1])
        # The recurrence is unstable below x = n.
        orders[-1][x < 10] = jv(n + 1, x[x < 10])
    return angles, {n: orders[n] for n in (0, 2, 4, 6, 8)}


class FlatSkyLensing:
    """Lensing of spectra at `get_lensing_multipoles(lmax)`, in the units of `Spectra`.

    The input spectra are tt, te and ee, since scalar modes have no unlensed bb. The output includes bb if `bb` is set.
    """

    def __init__(self, lmax: float, bb: bool) -> None:
        self.ell, self.bb = get_lensing_multipoles(lmax), bb
        self.angles, bessel = _tabulate_bessel_functions(4 * (int(lmax) // 4000 + 1))
        self.bessel = {n: values[:, : len(self.ell)] for n, values in bessel.items()}
        self.measure = ELL_STEP * (self.ell + 0.5) / (self.ell * (self.ell + 1))

    def compute_deflection(self, pp: Array) -> Array:
        """Return sigma^2(r) and C_gl,2(r), of shape (2, angle_count, ...), from the potential `pp` (ell_count, ...)."""
        return np.stack([((1 - self.bessel[0]) * self.measure) @ pp, (self.bessel[2] * self.measure) @ pp])

    def compute_operators(self, deflection: Array) -> dict[int, Array]:
        """Return, by spin, the matrix (angle_count, ell_count) from a spectrum to the change of its correlation."""
        (variance, quadrupole), laplacian, j = deflection, self.ell * (self.ell + 1), self.bessel
        damping, x = np.exp(-variance[:, None] * laplacian / 2), quadrupole[:, None] * laplacian / 4
        # The coefficients of the Bessel functions whose order differs from the spin by 0, 2 and 4.
        c0, c2, c4 = damping * (1 + x**2) - 1, damping * x, damping * x**2 / 2
        return {
            m: (c0 * j[m] + c2 * (j[abs(m - 2)] + j[m + 2]) + c4 * (j[abs(m - 4)] + j[m + 4])) * self.measure
            for m in (0, 2, 4)
        }

    def compute_correction(self, operators: dict[int, Array], unlensed: Array) -> Array:
        """Return the lensed minus the `unlensed` spectra (3, ell_count, ...), in shape (3 or 4, ell_count, ...)."""
        return self._transform_to_spectra(self._compute_correlations(operators, unlensed))

    def compute_potential_response(self, deflection: Array, unlensed: Array, perturbation: Array) -> Array:
        """Return the first-order change of the lensed spectra, of shape (3 or 4, ell_count, column_count).

        Each column of `perturbation` (ell_count, column_count) is a change of the potential's spectrum.
        """
        correlations = self._compute_correlations(self.compute_operators(deflection), unlensed)
        total = np.zeros((*correlations.shape, perturbation.shape[1]))
        for component, change in enumerate(self.compute_deflection(perturbation)):
            step = 1e-4 * deflection[0]
            operators = self.compute_operators(deflection + step * np.eye(2)[component][:, None])
            total += ((self._compute_correlations(operators, unlensed) - correlations) / step)[..., None] * change
        return self._transform_to_spectra(total)

    @staticmethod
    def _compute_correlations(operators: dict[int, Array], unlensed: Array) -> Array:
        tt, te, ee = unlensed
        return np.stack([operators[0] @ tt, operators[2] @ te, operators[0] @ ee, operators[4] @ ee])

    def _transform_to_spectra(self, correlations: Array) -> Array:
        taper = np.sin(np.pi / 2 * np.clip(3 * (1 - self.angles / _MAX_ANGLE), 0, 1)) ** 2
        weight = self.angles[0] * self.angles * taper * (self.ell * (self.ell + 1))[:, None]
        tt, te, plus, minus = (
            (self.bessel[m].T * weight) @ xi for m, xi in zip((0, 2, 0, 4), correlations, strict=True)
        )
        spectra = [tt, te, (plus + minus) / 2]
        return np.stack([*spectra, (plus - minus) / 2] if self.bb else spectra)
