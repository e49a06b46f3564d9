"""Transfer functions: the factors on the sky's a_lm in a map. C_l is multiplied by their square."""

import math
from functools import cache

import numpy as np
from numpy.polynomial.legendre import leggauss, legvander

from knotsky_hpc.foundations.arrays import Array
from knotsky_hpc.sky.healpix import ARCMIN, make_grid

_MAX_HEALPIX_NSIDE = 1 << 29
# The generator and the size of the lattice: two consecutive Fibonacci numbers.
_FIBONACCI_LATTICE = (2584, 4181)
_NODES_PER_SIDE = 4


def compute_gaussian_beam(fwhm: float, lmax: int) -> Array:
    """Return b_l = exp(-l (l + 1) fwhm^2 / (16 ln 2)), of shape (lmax + 1,), for `fwhm` in arcmin."""
    ell = np.arange(lmax + 1.0)
    return np.asarray(np.exp(-ell * (ell + 1) * (fwhm * ARCMIN) ** 2 / (16 * math.log(2))))


@cache
def compute_pixel_window(nside: int) -> Array:
    """Return the pixel window, of shape (4 nside + 1,).

    Its square is the mean of P_l(cos angle) over pairs of points in the same pixel.
    """
    nodes, weights = leggauss(_NODES_PER_SIDE)
    corners = _sample_face_pixels(nside)
    x, y = ((corners[:, :, None] + (nodes + 1) / 2) / nside * _MAX_HEALPIX_NSIDE).astype(np.int64)
    # HEALPix has equal areas, so a pixel is a uniform square in the coordinates of its face. Of the 12 faces, 8 are
    # congruent to face 0 and 4 to face 4.
    x, y, face = np.broadcast_arrays(x[:, :, None], y[:, None, :], np.reshape([0, 4], (2, 1, 1, 1)))
    grid = make_grid(_MAX_HEALPIX_NSIDE, "NEST")
    points = grid.pix2vec(grid.xyf2pix(np.stack([x, y, face], axis=-1))).reshape(2, corners.shape[1], -1, 3)
    distance = (1 - points @ points.swapaxes(-1, -2)).ravel()
    area = np.outer(weights, weights).ravel()
    weights_by_face = np.multiply.outer([2.0, 1.0], np.outer(area, area))
    pair_weights = np.repeat(weights_by_face[:, None], points.shape[1], axis=1).ravel()
    # The pairs are binned by distance, so that P_l is evaluated only once per bin.
    bins = (np.abs(distance) / distance.max() * 1000).astype(int)
    bin_weights = np.bincount(bins, pair_weights)
    is_filled = bin_weights > 0
    mean_distance = np.bincount(bins, pair_weights * distance)[is_filled] / bin_weights[is_filled]
    return np.asarray(np.sqrt(bin_weights[is_filled] @ legvander(1 - mean_distance, 4 * nside) / bin_weights.sum()))


def _sample_face_pixels(nside: int) -> Array:
    """Return x and y (2, pixel_count) of all the pixels of a face, or of a Fibonacci lattice of them."""
    generator, count = _FIBONACCI_LATTICE
    if nside**2 <= count:
        return np.indices((nside, nside), dtype=float).reshape(2, -1)
    return np.asarray(np.floor((np.outer([1, generator], np.arange(count)) % count + 0.5) / count * nside))
