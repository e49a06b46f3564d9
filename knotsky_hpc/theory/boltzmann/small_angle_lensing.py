"""CLASS's default lensing, for a batch of spectra.

CLASS sums the change of the correlation functions over every l, at equally spaced angles up to pi / 16 (lensing_init in
its source). At those angles each term varies with l over no less than 32 multipoles, apart from its factor C_l. So the
terms are evaluated at every eighth l only, and the adjoint of a spline turns all the C_l into weights for them.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numba import njit

from knotsky_hpc.foundations.arrays import Array, Indices
from knotsky_hpc.theory.boltzmann.full_sky_lensing import (
    DEFLECTION_ORDERS,
    SPECTRUM_ORDERS,
    add_correlation_changes,
    tabulate_wigner_d,
)
from knotsky_hpc.theory.boltzmann.splines import InterpolationAdjoint

# The largest angle is pi divided by this, which is the default of CLASS's non_accurate_lensing_boundary.
_ANGLE_DIVISOR = 16
_MAX_ELL_STEP = 8
# The step in l grows by one in this many multipoles, because a high-order spline needs nearly uniform nodes.
_ELL_PER_STEP_INCREMENT = 16
_SPLINE_DEGREE = 7


@dataclass(frozen=True)
class _InputTables:
    """The Wigner functions (node_count, order_count, angle_count) at the multipoles `nodes`.

    `deflection` (2, node_count, angle_count) holds the terms of sigma^2 and C_gl,2, in double precision.
    """

    nodes: Indices
    adjoint: InterpolationAdjoint
    wigner_d: Array
    deflection: Array


def compute_lensed_cl_batch(unlensed: dict[str, Array], ell: Indices) -> dict[str, Array]:
    """Lens a batch of CMB spectra, by the sums of Challinor & Lewis 2005 (astro-ph/0502425, section III).

    Parameters
    ----------
    unlensed
        C_l of tt, te, ee, bb and the lensing potential pp, each of shape (unlensed_lmax + 1, point_count).
    ell
        The multipoles of the result, in increasing order.

    Returns
    -------
    C_l of tt, te and ee, each of shape (ell_count, point_count), in the units of the input.
    """
    tt, te, ee, bb, pp = (unlensed[name] for name in ("tt", "te", "ee", "bb", "pp"))
    unlensed_lmax, all_ell = len(tt) - 1, np.arange(len(tt))[:, None]
    tables = _tabulate_inputs(unlensed_lmax)
    terms = (2 * all_ell + 1) / (4 * np.pi) * np.array([tt, te, ee + bb, ee - bb, all_ell * (all_ell + 1) * pp])
    weights = tables.adjoint(np.moveaxis(terms, 0, -1)[2:]).transpose(1, 0, 2)
    variance, quadrupole = np.ascontiguousarray(weights[..., -1]) @ tables.deflection
    correlations = _compute_correlation_changes(
        tables.nodes, tables.wigner_d, np.ascontiguousarray(weights[..., :-1]), np.maximum(variance, 0), quadrupole
    )
    transform = _tabulate_output_transform(unlensed_lmax, tuple(ell.tolist()))
    tt_change, te_change, plus, minus = transform @ np.ascontiguousarray(correlations.transpose(1, 2, 0))
    return {"tt": tt[ell] + tt_change, "te": te[ell] + te_change, "ee": ee[ell] + (plus + minus) / 2}


def _get_angles(unlensed_lmax: int) -> Array:
    angle_count = 2 * unlensed_lmax // _ANGLE_DIVISOR - 1
    return np.arange(1, angle_count + 1) * (np.pi / _ANGLE_DIVISOR / angle_count)


@lru_cache(maxsize=1)
def _tabulate_inputs(unlensed_lmax: int) -> _InputTables:
    multipoles = [2]
    # A spline is least accurate near its ends, so the nodes continue beyond the last multipole.
    while multipoles[-1] < unlensed_lmax + _MAX_ELL_STEP * _SPLINE_DEGREE:
        multipoles.append(multipoles[-1] + min(multipoles[-1] // _ELL_PER_STEP_INCREMENT + 1, _MAX_ELL_STEP))
    nodes, rows, deflection_rows = np.array(multipoles), [], []
    for d in tabulate_wigner_d(_get_angles(unlensed_lmax), nodes):
        monopole, quadrupole = d[DEFLECTION_ORDERS]
        rows.append(d.astype(np.float32))
        deflection_rows.append([1 - monopole, quadrupole.copy()])
    adjoint = InterpolationAdjoint.from_nodes(nodes.astype(float), np.arange(2.0, unlensed_lmax + 1), _SPLINE_DEGREE)
    return _InputTables(nodes, adjoint, np.array(rows), np.stack(deflection_rows, axis=1))


@lru_cache(maxsize=2)
def _tabulate_output_transform(unlensed_lmax: int, ell: tuple[int, ...]) -> Array:
    """Return the quadrature from the four correlation functions to C_l, of shape (4, ell_count, angle_count)."""
    angles = _get_angles(unlensed_lmax)
    weights = 2 * np.pi * np.sin(angles) * angles[0]
    return np.stack([d[SPECTRUM_ORDERS] * weights for d in tabulate_wigner_d(angles, np.array(ell))], axis=1)


@njit(cache=True, fastmath=True)
def _compute_correlation_changes(
    nodes: Indices, wigner_d: Array, weights: Array, variances: Array, quadrupoles: Array
) -> Array:
    """Return lensed minus unlensed correlations (point_count, 4, angle_count) for `weights` (point_count, nodes, 4)."""
    out = np.zeros((len(weights), 4, wigner_d.shape[2]))
    for point in range(len(weights)):
        variance, step = variances[point], 0
        damping = np.exp(-nodes[0] * (nodes[0] + 1) / 2 * variance)
        ratio, ratio_step = np.ones_like(variance), np.ones_like(variance)
        for node in range(len(nodes)):
            ell, spectra = nodes[node], weights[point, node]
            add_correlation_changes(ell, spectra, wigner_d[node], damping, variance, quadrupoles[point], out[point])
            # While the step in l is constant, exp(-l (l + 1) sigma^2 / 2) follows from two products.
            if node + 1 < len(nodes) and nodes[node + 1] - ell != step:
                step = nodes[node + 1] - ell
                ratio, ratio_step = np.exp(-step * (2 * ell + 1 + step) / 2 * variance), np.exp(-step * step * variance)
            for angle in range(len(variance)):
                damping[angle] *= ratio[angle]
                ratio[angle] *= ratio_step[angle]
    return out
