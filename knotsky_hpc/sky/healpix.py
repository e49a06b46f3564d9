"""The HEALPix grid (Gorski et al. 2005) and its harmonic transforms. A map has shape (12 nside^2,), in RING order."""

import math
from collections.abc import Iterator
from typing import Any

import ducc0
import numpy as np
from numpy.typing import NDArray

from knotsky_hpc.foundations.arrays import Array, Indices
from knotsky_hpc.foundations.multipoles import compute_dl_factor

type Alm = NDArray[np.complexfloating[Any, Any]]
"""Harmonic coefficients for m >= 0, in HEALPix's order: all l for m = 0, then for m = 1, and so on."""

ARCMIN = math.pi / 10800
"""In radians."""
_PIXELS_PER_CHUNK = 1 << 20


def make_grid(nside: int, ordering: str = "RING") -> Any:
    """Return ducc0's `Healpix_Base`, for the ordering "RING" or "NEST"."""
    return ducc0.healpix.Healpix_Base(nside, ordering)


def get_nside(values: NDArray[Any]) -> int:
    """Return the Nside of the map `values`."""
    return math.isqrt(len(values) // 12)


def get_pixel_size(nside: int) -> float:
    """Return the square root of a pixel's area, in radians."""
    return math.sqrt(math.pi / 3) / nside


def get_band_limit(nside: int) -> int:
    """Return the highest multipole that a map represents."""
    return 3 * nside - 1


def iterate_pixel_chunks(nside: int) -> Iterator[Indices]:
    """Yield all pixel indices in chunks, which bounds the memory that their unit vectors take."""
    for start in range(0, 12 * nside**2, _PIXELS_PER_CHUNK):
        yield np.arange(start, min(start + _PIXELS_PER_CHUNK, 12 * nside**2))


def sample_pixels(nside: int, max_count: int) -> Indices:
    """Return all pixel indices, or a seeded uniform sample of at most `max_count` of them."""
    if (pixel_count := 12 * nside**2) <= max_count:
        return np.arange(pixel_count)
    return np.unique(np.random.default_rng(0).integers(pixel_count, size=max_count))


def get_alm_lmax(alm: Alm) -> int:
    """Return the highest multipole of `alm`."""
    return (math.isqrt(8 * len(alm) + 1) - 3) // 2


def get_alm_multipoles(lmax: int) -> Indices:
    """Return the l of each coefficient of an `Alm`."""
    return np.concatenate([np.arange(m, lmax + 1, dtype=np.int16) for m in range(lmax + 1)])


def synthesise_map(alm: Alm, nside: int) -> Array:
    """Return the sum of a_lm Y_lm at the pixels' centres, in the precision of `alm`."""
    return np.asarray(ducc0.sht.synthesis(alm=alm[None], lmax=get_alm_lmax(alm), **_get_ring_geometry(nside))[0])


def compute_alm(values: Array, lmax: int, iterations: int = 0) -> Alm:
    """Return the a_lm of the map `values` as a sum over pixels, refined by `iterations` Jacobi iterations."""
    nside = get_nside(values)
    sums = ducc0.sht.adjoint_synthesis(map=values[None], lmax=lmax, **_get_ring_geometry(nside))[0]
    alm: Alm = sums * get_pixel_size(nside) ** 2
    for _ in range(iterations):
        alm += compute_alm(values - synthesise_map(alm, nside), lmax)
    return alm


def compute_cl(alm: Alm) -> Array:
    """Return C_l, the mean of |a_lm|^2 over m, of shape (lmax + 1,)."""
    lmax = get_alm_lmax(alm)
    squares = np.abs(alm).astype(np.float64) ** 2
    squares[lmax + 1 :] *= 2
    return np.asarray(np.bincount(get_alm_multipoles(lmax), squares) / (2 * np.arange(lmax + 1) + 1))


def filter_alm(alm: Alm, transfer: Array) -> Alm:
    """Return `alm` times `transfer`, which is indexed by l."""
    return np.asarray(alm * transfer.astype(alm.real.dtype)[get_alm_multipoles(get_alm_lmax(alm))])


def compute_dl_per_cl(lmax: int) -> Array:
    """Return D_l / C_l, of shape (lmax + 1,). It is infinite below l = 2, so that D_l gives C_l = 0 there."""
    ell = np.arange(lmax + 1.0)
    return np.where(ell < 2, np.inf, compute_dl_factor(ell))


def _get_ring_geometry(nside: int) -> dict[str, Any]:
    return {**make_grid(nside).sht_info(), "spin": 0, "theta_interpol": nside > 256}
