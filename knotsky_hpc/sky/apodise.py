"""Apodisation of a mask, which limits the leakage of power from large scales to small ones."""

import math

import numpy as np
from numba import njit

from knotsky_hpc.foundations.arrays import Array, Indices, Mask
from knotsky_hpc.sky.healpix import ARCMIN, get_nside, get_pixel_size, iterate_pixel_chunks, make_grid

MIN_TAPER_PIXELS = 4


def apodise_mask(mask: Array, width: float) -> Array:
    """Multiply `mask` by sin^2(pi x / 2) where x < 1. x is the chord to the nearest masked pixel over that of `width`.

    Parameters
    ----------
    mask
        Shape (pixel_count,), zero where the sky is masked.
    width
        In arcmin. At least `MIN_TAPER_PIXELS` pixels are used.

    Returns
    -------
    The apodised mask, in float32.
    """
    nside = get_nside(mask)
    radius, rings = max(width * ARCMIN, MIN_TAPER_PIXELS * get_pixel_size(nside)), make_grid(nside).sht_info()
    taper = np.ones(len(mask), np.float32)
    starts, sizes = rings["ringstart"].astype(np.int64), rings["nphi"].astype(np.int64)
    _update_nearest_distances(taper, _find_edge_pixels(mask > 0), radius, rings["theta"], rings["phi0"], starts, sizes)
    is_tapered = taper < 1
    taper[is_tapered] = np.sin(np.pi / 2 * np.sqrt(taper[is_tapered])) ** 2
    taper *= mask
    return taper


def _find_edge_pixels(is_unmasked: Mask) -> Indices:
    """Return the masked pixels that have an unmasked neighbour."""
    nside, edges = get_nside(is_unmasked), []
    for pixels in iterate_pixel_chunks(nside):
        masked = pixels[~is_unmasked[pixels]]
        neighbours = make_grid(nside).neighbors(masked) if len(masked) else np.empty((0, 8), int)
        edges.append(masked[(is_unmasked[neighbours] & (neighbours >= 0)).any(axis=1)])
    return np.concatenate(edges)


@njit(cache=True)
def _update_nearest_distances(
    x_squared: Array, edge_pixels: Indices, radius: float, theta: Array, phi0: Array, starts: Indices, sizes: Indices
) -> None:
    """Lower `x_squared` to (1 - cos d) / (1 - cos radius) wherever an edge pixel is at an angle d < `radius`.

    The last four arguments describe each ring: its colatitude, first longitude, first pixel and pixel count.
    """
    cos, sin, scale = np.cos(theta), np.sin(theta), 1 / (1 - math.cos(radius))
    for pixel in edge_pixels:
        centre_ring = np.searchsorted(starts, pixel, side="right") - 1
        phi = phi0[centre_ring] + 2 * math.pi * (pixel - starts[centre_ring]) / sizes[centre_ring]
        first_ring = np.searchsorted(theta, theta[centre_ring] - radius)
        for ring in range(first_ring, np.searchsorted(theta, theta[centre_ring] + radius)):
            # cos d = cos_product + sin_product * cos(difference of longitudes).
            cos_product, sin_product = cos[centre_ring] * cos[ring], sin[centre_ring] * sin[ring]
            step = 2 * math.pi / sizes[ring]
            half_width = math.acos(min(max((math.cos(radius) - cos_product) / sin_product, -1.0), 1.0))
            first = math.floor((phi - half_width - phi0[ring]) / step)
            angle, twice_cos_step = phi0[ring] + first * step - phi, 2 * math.cos(step)
            previous_cos, current_cos, offset = math.cos(angle - step), math.cos(angle), first % sizes[ring]
            for _ in range(int(2 * half_width / step) + 2):
                index = starts[ring] + offset
                x_squared[index] = min(x_squared[index], max(1 - cos_product - sin_product * current_cos, 0.0) * scale)
                previous_cos, current_cos = current_cos, twice_cos_step * current_cos - previous_cos
                offset = offset + 1 if offset + 1 < sizes[ring] else 0
