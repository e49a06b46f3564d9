"""The row order of arrays of cosmological parameters. Points run along the last axis.

A *cosmology* has the rows omega_b, omega_cdm, h and tau, and then the varied parameters of its extension. An emulator's
*coordinates* are the same, with ln_A_s and n_s of the equivalent power law inserted after tau.
"""

import numpy as np
from numpy.typing import ArrayLike

from knotsky_hpc.foundations.arrays import Array

BASE_COORDINATES = ("omega_b", "omega_cdm", "h", "tau", "ln_A_s", "n_s")

# Rows of both a cosmology and coordinates.
OMEGA_B_ROW, OMEGA_CDM_ROW, H_ROW, TAU_ROW = range(4)
BACKGROUND_ROWS = slice(OMEGA_B_ROW, TAU_ROW)
"""omega_b, omega_cdm and h, which determine the expansion history."""
BASE_COSMOLOGY_ROWS = slice(OMEGA_B_ROW, TAU_ROW + 1)

# Rows of a cosmology only.
COSMOLOGY_EXTENSION_ROWS = slice(TAU_ROW + 1, None)

# Rows of coordinates only.
LN_A_S_ROW, N_S_ROW = 4, 5
POWER_LAW_ROWS = slice(LN_A_S_ROW, N_S_ROW + 1)
BASE_COORDINATE_ROWS = slice(OMEGA_B_ROW, N_S_ROW + 1)
COORDINATE_EXTENSION_ROWS = slice(N_S_ROW + 1, None)


def to_coordinates(cosmology: Array, power_law: Array) -> Array:
    """Insert `power_law`, ln_A_s and n_s of shape (2, ...), into `cosmology`, of shape (parameter_count, ...)."""
    return np.concatenate([cosmology[BASE_COSMOLOGY_ROWS], power_law, cosmology[COSMOLOGY_EXTENSION_ROWS]])


def to_cosmology(coordinates: ArrayLike) -> Array:
    """Remove the rows of ln_A_s and n_s from `coordinates`, of shape (coordinate_count, ...)."""
    return np.delete(np.asarray(coordinates), POWER_LAW_ROWS, axis=0)
