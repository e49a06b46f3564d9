"""The nodes in l and k at which an emulator stores its values.

Each CMB spectrum has two *blocks*, such as "tt low" and "tt high". Above `SPLIT_ELL` the nodes are in the scaled
multipole l theta_s / REFERENCE_THETA_S, in which the acoustic peaks do not move with the cosmology. Below it, and for
the lensing potential ("pp low"), they are in l.
"""

from enum import IntEnum
from functools import lru_cache
from typing import Any

import numpy as np
from numba import njit
from scipy.interpolate import make_interp_spline

from knotsky_hpc.foundations.arrays import Array
from knotsky_hpc.theory.boltzmann.configuration import get_low_k_refinement
from knotsky_hpc.theory.emulator.specification import EmulatorSpecification

SCALAR_SPECTRA = ("tt", "te", "ee", "pp")
REFERENCE_THETA_S = 1.04e-2
SPLIT_ELL = 165
HIGH_ELL_STEP = 30
CALIBRATION_LMAX = 2508
"""Up to this l an emulator is calibrated to CLASS as it is run for Planck."""
_FIRST_SCALED_ELL = 75
_LOW_ELL_NODES = np.array([*range(2, 31), 32, 35, 39, 44, 50, 57, 66, 77, 90, 105, 122, 142, SPLIT_ELL], dtype=float)

MATTER_NODES = np.concatenate(
    [np.geomspace(2.5e-3, 3, 40, endpoint=False), np.arange(3, 70, 0.6), np.geomspace(70.5, 500, 16)]
)
"""In k r_drag, in which the baryon acoustic oscillations do not move with the cosmology."""

DISTANCE_REDSHIFTS = np.array([0.01, 0.15, 0.35, 0.6, 1.0, 1.6, 2.5, 4.0])
"""Where an emulator of an extended cosmology stores the volume distance D_V."""


class ScaleOutput(IntEnum):
    """The outputs of `EmulatorTable.scales`. Each is a natural logarithm."""

    ANGLE = 0
    """theta_s / REFERENCE_THETA_S."""
    DISTANCE = 1
    """The distance to recombination D, in Mpc. If `resolution_factor` > 1, it is multiplied by the angle ratio."""
    R_DRAG = 2
    """In Mpc."""
    FIRST_VOLUME_DISTANCE = 3
    """From here on, for an extended cosmology: D_V over its value in flat LCDM, at each of `DISTANCE_REDSHIFTS`."""


def compute_k_nodes(specification: EmulatorSpecification) -> Array:
    """Return the nodes in ln(k D) between which P(k) is linear. D is the distance to recombination.

    Below k D of about 40 they follow CLASS's own wavenumbers, since a narrower interval would contain none of those.
    Far beyond the last multipole only lensing depends on P(k), through a broad kernel, so the spacing grows.
    """
    nodes, factor = [0.098], specification.resolution_factor
    coarsening_kd = 6000 if factor == 1 else min(3 * specification.lmax, 6000)
    while (kd := nodes[-1]) < max(4e4, 10 * specification.lmax):
        coarsening = np.clip((kd / coarsening_kd) ** min(factor, 2), 1, 4 * factor)
        # No multipole depends on k D < 2, at any resolution.
        class_spacing = 2.83 / (kd + 15.6 * (get_low_k_refinement(factor) if kd > 2 else 1))
        nodes.append(kd * (1 + max(class_spacing, specification.spacing * coarsening)))
    return np.log(nodes)


def get_max_scaled_ell(lmax: int) -> float:
    """Return the last scaled multipole, with a margin above `lmax` for a larger acoustic angle and for interpolation.

    CLASS is expensive at high l, so the margin is smaller there.
    """
    return max(1.125 * lmax, min(1.3 * lmax + 150, 4500))


def get_ell_step(specification: EmulatorSpecification) -> float:
    """Return the spacing of the nodes of the high-l blocks."""
    return HIGH_ELL_STEP / specification.resolution_factor


def get_low_ell_nodes(specification: EmulatorSpecification) -> Array:
    """Return the multipoles of the low-l blocks of the CMB spectra."""
    factor = specification.resolution_factor
    positions = np.arange((len(_LOW_ELL_NODES) - 1) * factor + 1) / factor
    return np.unique(np.rint(np.interp(positions, np.arange(len(_LOW_ELL_NODES)), _LOW_ELL_NODES)))


def get_scaled_ell_nodes(specification: EmulatorSpecification) -> Array:
    """Return the scaled multipoles of the high-l blocks."""
    stop = get_max_scaled_ell(specification.lmax) + 1
    return np.arange(_FIRST_SCALED_ELL, stop, get_ell_step(specification), dtype=float)


def get_potential_nodes(lmax: int) -> Array:
    """Return the multipoles of the lensing potential's block."""
    return np.unique(np.rint(np.geomspace(2, lmax, 36)))


def get_block_nodes(specification: EmulatorSpecification) -> dict[str, Array]:
    """Return the nodes of each block, by its name."""
    ranges = {"low": get_low_ell_nodes(specification), "high": get_scaled_ell_nodes(specification)}
    names = [name for name in specification.spectra if name != "pp"]
    cmb_nodes = {f"{name} {ell_range}": nodes for name in names for ell_range, nodes in ranges.items()}
    return {**cmb_nodes, "pp low": get_potential_nodes(specification.lmax)}


def get_block_multipoles(block_name: str, specification: EmulatorSpecification) -> Array:
    """Return the unscaled multipoles at which a block is evaluated."""
    if block_name.endswith("high"):
        step = get_ell_step(specification)
        return np.arange(SPLIT_ELL + step, specification.lmax + step, step, dtype=float)
    return get_block_nodes(specification)[block_name]


@lru_cache(8)
def get_interpolation_matrices(name: str, specification: EmulatorSpecification) -> dict[str, Array]:
    """Return the quintic spline from the multipoles of each block of the spectrum `name` to every l.

    Each matrix has the shape (lmax + 1, block_multipole_count), and is zero below l = 2.
    """
    block_names = [block_name for block_name in get_block_nodes(specification) if block_name.startswith(name)]
    multipoles = [get_block_multipoles(block_name, specification) for block_name in block_names]
    known_ell, ell = np.concatenate(multipoles), np.arange(2, specification.lmax + 1)
    to_abscissa = np.log if name == "pp" else np.asarray
    spline = make_interp_spline(to_abscissa(known_ell), np.eye(len(known_ell)), k=5)
    matrix = np.pad(spline(to_abscissa(ell)), ((2, 0), (0, 0)))
    matrix[np.abs(matrix) < 1e-9] = 0
    boundaries = np.cumsum([len(block_ell) for block_ell in multipoles])[:-1]
    return dict(zip(block_names, np.split(matrix, boundaries, axis=1), strict=True))


@njit(cache=True, fastmath=True, error_model="numpy")
def interpolate_scaled_nodes(values: Array, angle: Array, out: Array, step: float) -> None:
    """Interpolate a high-l block from its scaled nodes to its multipoles, by six-point Lagrange interpolation.

    Parameters
    ----------
    values
        At the leading nodes of `get_scaled_ell_nodes`, of shape (node_count, point_count).
    angle
        theta_s / REFERENCE_THETA_S, of shape (point_count,).
    out
        Receives the values at the leading multipoles of `get_block_multipoles`, in shape (ell_count, point_count).
    step
        The result of `get_ell_step`.
    """
    one, last = values.dtype.type(1), values.dtype.type(len(values) - 3)
    two, three = one + one, one + one + one
    c12, c24, c120 = values.dtype.type(1 / 12), values.dtype.type(1 / 24), values.dtype.type(1 / 120)
    start, point_count = values.dtype.type(_FIRST_SCALED_ELL / step), values.shape[1]
    index, weights = np.empty(point_count, np.int32), np.empty((6, point_count), values.dtype)
    for j in range(len(out)):
        ell_in_steps = values.dtype.type(SPLIT_ELL / step + j + 1)
        for p in range(point_count):
            position = max(min(ell_in_steps * angle[p] - start, last), two)
            cell = min(np.floor(position), last - one)
            # Clipped again as an integer, since a NaN passes the clips above and numba checks no array bounds.
            index[p], t = min(max(int(cell), 2), len(values) - 4), position - cell
            a, b, c = (t + two) * (t + one), t * (t - one), (t - two) * (t - three)
            weights[0, p], weights[1, p] = -(t + one) * b * c * c120, (t + two) * b * c * c24
            weights[2, p], weights[3, p] = -a * (t - one) * c * c12, a * t * c * c12
            weights[4, p], weights[5, p] = -a * b * (t - three) * c24, a * b * (t - two) * c120
        row, common_index = out[j], index[0]
        # Near the posterior most points share a cell. The first loop assumes that all do, and so vectorises.
        for p in range(point_count):
            row[p] = _apply_stencil(weights, values, common_index, p)
        for p in range(point_count):
            if index[p] != common_index:
                row[p] = _apply_stencil(weights, values, index[p], p)


@njit(inline="always", fastmath=True)
def _apply_stencil(w: Array, v: Array, i: int, p: int) -> Any:
    low = w[0, p] * v[i - 2, p] + w[1, p] * v[i - 1, p] + w[2, p] * v[i, p]
    return low + w[3, p] * v[i + 1, p] + w[4, p] * v[i + 2, p] + w[5, p] * v[i + 3, p]
