"""Masks: float32 maps that are 0 where the sky is masked, and up to 1 elsewhere."""

from collections.abc import Callable

import numpy as np

from knotsky_hpc.foundations.arrays import Array, Mask
from knotsky_hpc.sky.healpix import get_nside, iterate_pixel_chunks, make_grid


def resample_mask(mask: Array, nside: int, rotation: Array | None = None) -> Array:
    """Return `mask` at `nside`, rotated by the matrix `rotation`. A pixel takes the minimum of those inside it."""
    if get_nside(mask) == nside and rotation is None:
        return mask
    source, target = make_grid(get_nside(mask)), make_grid(nside)
    matrix = np.eye(3) if rotation is None else rotation
    resampled = np.concatenate(
        [mask[source.vec2pix(target.pix2vec(pixels) @ matrix)] for pixels in iterate_pixel_chunks(nside)]
    )
    if get_nside(mask) > nside:
        for pixels in iterate_pixel_chunks(get_nside(mask)):
            np.minimum.at(resampled, target.vec2pix(source.pix2vec(pixels) @ matrix.T), mask[pixels])
    return resampled


def make_hemisphere_mask(nside: int, pole: Array) -> Mask:
    """Return the pixels within 90 degrees of the unit vector `pole`. Those on the boundary are in neither half."""
    return _select_by_sin_latitude(nside, pole, lambda sin_latitude: sin_latitude > 1e-12)


def make_latitude_mask(nside: int, pole: Array, degrees: float) -> Mask:
    """Return the pixels more than `degrees` from the equator of the unit vector `pole`."""
    return _select_by_sin_latitude(nside, pole, lambda sin_latitude: np.abs(sin_latitude) > np.sin(np.radians(degrees)))


def rasterise_mask(mask: Array) -> Array:
    """Return `mask` on a 1 degree grid (180, 360). Latitude increases from -90, and longitude decreases from 180."""
    theta, phi = np.radians(np.meshgrid(179.5 - np.arange(180), (179.5 - np.arange(360)) % 360, indexing="ij"))
    return np.asarray(mask[make_grid(get_nside(mask)).ang2pix(np.stack([theta, phi], axis=-1))], dtype=np.float16)


def _select_by_sin_latitude(nside: int, pole: Array, predicate: Callable[[Array], Mask]) -> Mask:
    return np.concatenate(
        [predicate(make_grid(nside).pix2vec(pixels) @ pole) for pixels in iterate_pixel_chunks(nside)]
    )
