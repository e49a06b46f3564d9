"""The monopole and dipole of a masked map."""

import math

import numpy as np

from knotsky_hpc.foundations.arrays import Array, Indices, Mask
from knotsky_hpc.sky.healpix import get_nside, make_grid, sample_pixels, synthesise_map

_MAX_FIT_PIXELS = 1 << 18


def make_dipole_templates(nside: int, pixels: Indices) -> Array:
    """Return 1, x, y and z at `pixels`, in shape (len(pixels), 4)."""
    return np.column_stack([np.ones(len(pixels)), make_grid(nside).pix2vec(pixels)])


def remove_dipole(values: Array, is_unmasked: Mask) -> Array:
    """Return the map `values` minus the least-squares monopole and dipole of its unmasked pixels."""
    nside = get_nside(values)
    pixels = sample_pixels(nside, _MAX_FIT_PIXELS)
    pixels = pixels[is_unmasked[pixels]]
    mean, x, y, z = np.linalg.lstsq(make_dipole_templates(nside, pixels), values[pixels])[0]
    alm = math.sqrt(4 * math.pi) * np.array([mean, z / math.sqrt(3), (1j * y - x) / math.sqrt(6)])
    fit = synthesise_map(alm.astype(np.complex64), nside)
    return np.asarray(np.subtract(values, fit, out=fit))
