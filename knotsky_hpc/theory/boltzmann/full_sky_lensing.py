"""Accurate lensing, by correlation functions on the whole sky (Challinor & Lewis 2005, astro-ph/0502425, section III).

CLASS's `accurate_lensing` does the same sums, but holds twelve Wigner functions at every l and angle: 19 GB for
l = 9000. Here they follow from their recurrence as they are needed.
"""

import math

import numpy as np
from numba import njit

from knotsky_hpc.foundations.arrays import Array

# The orders (m, n) of d^l_mn. The first four are those of TT, TE, EE + BB and EE - BB.
_WIGNER_ORDERS = np.array(
    [(0, 0), (2, 0), (2, 2), (2, -2), (1, 1), (1, -1), (3, 1), (3, -1), (3, -3), (4, 0), (4, -2), (4, -4)]
)
# So many angles at a time stay in a core's cache.
_ANGLE_BATCH_SIZE = 128


def compute_lensed_cl(unlensed: dict[str, Array], lmax: int) -> dict[str, Array]:
    """C_l of tt, te, ee and bb up to lmax, from those and the potential's pp, which must reach well beyond it."""
    from ducc0.misc import GL_thetas, GL_weights

    tt, te, ee, bb, pp = (unlensed[name] for name in ("tt", "te", "ee", "bb", "pp"))
    ell, count = np.arange(len(tt), dtype=float), len(tt)
    density = (2 * ell + 1) / (4 * math.pi)
    spectra, potential = density * np.array([tt, te, ee + bb, ee - bb]), density * ell * (ell + 1) * pp
    angles, weights, change = GL_thetas(count), GL_weights(count, 1), np.zeros((4, lmax + 1))
    factors = _compute_recurrence_coefficients(ell)
    for start in range(0, count, _ANGLE_BATCH_SIZE):
        theta = angles[start : start + _ANGLE_BATCH_SIZE]
        mu, first = np.cos(theta), _compute_initial_wigner_d(theta)
        correlations = _compute_correlation_changes(
            mu, first, factors, spectra, *_compute_deflection_correlations(mu, first, factors, potential)
        )
        _accumulate_spectra(mu, first, factors, correlations * weights[start : start + _ANGLE_BATCH_SIZE], change)
    added = {"tt": change[0], "te": change[1], "ee": (change[2] + change[3]) / 2, "bb": (change[2] - change[3]) / 2}
    return {name: unlensed[name][: lmax + 1] + part for name, part in added.items()}


def _compute_initial_wigner_d(theta: Array) -> Array:
    """d^m_mn (orders, angles), at which each recurrence starts, with the sign that makes it positive."""
    half = theta / 2
    return np.array(
        [
            math.sqrt(math.comb(2 * m, m + n)) * np.cos(half) ** (m + n) * np.sin(half) ** (m - n)
            for m, n in _WIGNER_ORDERS
        ]
    )


def _compute_recurrence_coefficients(ell: Array) -> Array:
    """a, b and c, (l, orders, 3), of d^(l+1) = (a mu - b) d^l - c d^(l-1)."""
    (m, n), j = _WIGNER_ORDERS.T, ell[:, None]
    here, above = (np.sqrt(np.maximum(at**2 - m**2, 0) * np.maximum(at**2 - n**2, 0)) for at in (j, j + 1))
    scale, safe = (j + 1) / np.maximum(above, 1e-300) * (j >= m), np.maximum(j, 1)
    return np.stack([scale * (2 * j + 1), scale * (2 * j + 1) * m * n / (safe * (j + 1)), scale * here / safe], axis=2)


@njit(cache=True, fastmath=True)
def _advance_recurrence(
    ell: int, orders: range, mu: Array, first: Array, factors: Array, d: Array, before: Array
) -> None:
    """Take d from l - 1 to l, and `before` from l - 2 to l - 1."""
    for i in orders:
        a, b, c = factors[max(ell - 1, 0), i]
        for p in range(len(mu)):
            d[i, p], before[i, p] = (a * mu[p] - b) * d[i, p] - c * before[i, p], d[i, p]
        if ell == _WIGNER_ORDERS[i, 0]:
            for p in range(len(mu)):
                d[i, p] = first[i, p]


@njit(cache=True, fastmath=True)
def _compute_deflection_correlations(mu: Array, first: Array, factors: Array, potential: Array) -> tuple[Array, Array]:
    """sigma^2 and C_gl,2 at each angle (Eq. 35)."""
    d, before = np.zeros_like(first), np.zeros_like(first)
    variance, quadrupole = np.zeros_like(mu), np.zeros_like(mu)
    for ell in range(len(potential)):
        _advance_recurrence(ell, range(4, 6), mu, first, factors, d, before)
        for p in range(len(mu)):
            variance[p] += potential[ell] * (1 - d[4, p])
            quadrupole[p] += potential[ell] * d[5, p]
    return variance, quadrupole


@njit(cache=True, fastmath=True)
def _compute_correlation_changes(
    mu: Array, first: Array, factors: Array, spectra: Array, variance: Array, quadrupole: Array
) -> Array:
    """Lensed minus unlensed correlation functions (4, angles), to second order in C_gl,2 (Eqs. 38 and 54 to 56)."""
    d, before, out = np.zeros_like(first), np.zeros_like(first), np.zeros((4, len(mu)))
    damping, ratio, step = np.ones_like(mu), np.ones_like(mu), np.exp(-variance)
    for ell in range(spectra.shape[1]):
        _advance_recurrence(ell, range(len(first)), mu, first, factors, d, before)
        tt, te, plus, minus = spectra[:, ell]
        squared = ell * (ell + 1.0)
        # The gradient of a spin-2 field raises or lowers its spin, with these factors in place of l (l + 1).
        up, down = math.sqrt(max(squared - 6, 0.0)), math.sqrt(max(squared - 2, 0.0))
        for p in range(len(mu)):
            c, f = quadrupole[p] / 2, damping[p]
            y = (c * squared) ** 2 / 4
            out[0, p] += tt * ((f * (1 + y) - 1) * d[0, p] + f * (c * squared * d[5, p] + y * d[3, p]))
            g = f * (1 + variance[p])
            linear = c * math.sqrt(squared) * (down * d[4, p] + up * d[7, p]) / 2
            out[1, p] += te * ((g * (1 + 1.5 * y) - 1) * d[1, p] + g * (linear + y * d[10, p] / 2))
            g = f * (1 + 2 * variance[p])
            out[2, p] += plus * ((g * (1 + y) - 1) * d[2, p] + g * (c * up * down * d[6, p] + y * d[9, p]))
            linear = c * (down * down * d[5, p] + up * up * d[8, p]) / 2
            out[3, p] += minus * ((g * (1 + y) - 1) * d[3, p] + g * (linear + y * (d[0, p] + d[11, p]) / 2))
            # exp(-l (l + 1) sigma^2 / 2) for the next l.
            ratio[p] *= step[p]
            damping[p] *= ratio[p]
    return out


@njit(cache=True, fastmath=True)
def _accumulate_spectra(mu: Array, first: Array, factors: Array, weighted: Array, out: Array) -> None:
    """Add these angles' share to the spectra `out` (4, l)."""
    d, before = np.zeros_like(first), np.zeros_like(first)
    for ell in range(out.shape[1]):
        _advance_recurrence(ell, range(4), mu, first, factors, d, before)
        for i in range(4):
            total = 0.0
            for p in range(len(mu)):
                total += weighted[i, p] * d[i, p]
            out[i, ell] += total
