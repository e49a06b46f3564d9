"""Maps and masks at the resolution of the pixel likelihood (Knotted Sky I, section 4)."""

import numpy as np

from knotsky_hpc.foundations.arrays import Array, Mask
from knotsky_hpc.sky.beams import compute_gaussian_beam, compute_pixel_window
from knotsky_hpc.sky.healpix import compute_alm, filter_alm, get_band_limit, get_nside, synthesise_map

NSIDE = 16
"""The HEALPix resolution of a degraded map."""
FWHM_ARCMIN = 600.0
"""The Gaussian beam of a degraded map."""
MASK_THRESHOLD = 0.8
"""A pixel is kept where the smoothed mask is at least this."""
LMAX = 4 * NSIDE
"""The highest multipole in the pixel covariance."""


def compute_smoothing_filter(nside: int, transfer: Array) -> Array:
    """Return the filter in l that replaces a map's `transfer` function by a 10 degree beam, for `degrade_map`.

    A map that is smoother than that is not deconvolved, and one that is already at Nside 16 is not filtered.
    """
    if nside == NSIDE:
        return np.ones(LMAX + 1)
    target = (compute_gaussian_beam(FWHM_ARCMIN, LMAX) * compute_pixel_window(NSIDE))[: get_band_limit(NSIDE) + 1]
    return np.asarray(target / np.maximum(transfer[: len(target)], target))


def degrade_map(values: Array, smoothing_filter: Array) -> Array:
    """Return the map `values` at Nside 16, in float64, with its a_lm multiplied by `smoothing_filter`."""
    if (nside := get_nside(values)) == NSIDE:
        return values.astype(np.float64)
    alm = compute_alm(values, len(smoothing_filter) - 1, iterations=3 if nside <= 128 else 0)
    return synthesise_map(filter_alm(alm.astype(np.complex128), smoothing_filter), NSIDE)


def degrade_mask(mask: Array | Mask, threshold: float = MASK_THRESHOLD) -> Mask:
    """Return the pixels at Nside 16 in which `mask`, smoothed by 10 degrees, is at least `threshold`."""
    smoothing_filter = compute_smoothing_filter(get_nside(mask), np.ones(LMAX + 1))
    return degrade_map(np.asarray(mask, np.float32), smoothing_filter) >= threshold
