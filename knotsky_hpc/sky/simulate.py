"""Realisations of a Gaussian CMB temperature sky."""

import numpy as np

from knotsky_hpc.foundations.arrays import Array
from knotsky_hpc.sky.healpix import ARCMIN, Alm, compute_alm, filter_alm, get_pixel_size, synthesise_map
from knotsky_hpc.sky.masks import make_hemisphere_mask


def simulate_gaussian_sky(C_l: Array, nside: int, noise: float, seed: int) -> Array:
    """Simulate an isotropic map with white noise.

    Parameters
    ----------
    C_l
        The map's spectrum, beam included, in uK^2 and indexed by l.
    nside
        The map's resolution.
    noise
        The white noise level, in uK arcmin.
    seed
        One seed gives the same phases for any spectrum, and the same large scales at any `nside`.

    Returns
    -------
    A float32 map, in uK.
    """
    return _synthesise_noisy_map(filter_alm(_draw_unit_alm(len(C_l) - 1, seed), np.sqrt(C_l / 2)), nside, noise, seed)


def simulate_asymmetric_sky(
    north: Array, south: Array, pole: Array, transfer: Array, nside: int, noise: float, seed: int
) -> Array:
    """As `simulate_gaussian_sky`, with the C_l `north` and `south` in the two hemispheres of the unit vector `pole`.

    The hemispheres share their phases. They are joined first, and then convolved with `transfer`, indexed by l.
    """
    unit_alm, amplitudes = _draw_unit_alm(len(north) - 1, seed), np.sqrt([north / 2, south / 2])
    half_difference = synthesise_map(filter_alm(unit_alm, (amplitudes[0] - amplitudes[1]) / 2), nside)
    half_difference[~make_hemisphere_mask(nside, pole)] *= -1
    alm = filter_alm(unit_alm, amplitudes.mean(axis=0)) + compute_alm(half_difference, len(north) - 1)
    return _synthesise_noisy_map(filter_alm(alm, transfer), nside, noise, seed)


def _draw_unit_alm(lmax: int, seed: int) -> Alm:
    """Draw a_lm with a variance of 2. The draws are ordered by l, so that a higher `lmax` only appends to them."""
    signal_rng, _ = np.random.default_rng(seed).spawn(2)
    draws = signal_rng.standard_normal((lmax + 1) * (lmax + 2), np.float32).view(np.complex64)
    offsets = np.cumsum(np.arange(lmax + 1))
    return np.concatenate(
        [np.sqrt(np.float32(2)) * draws[offsets].real, *(draws[offsets[m:] + m] for m in range(1, lmax + 1))]
    )


def _synthesise_noisy_map(alm: Alm, nside: int, noise: float, seed: int) -> Array:
    values, (_, noise_rng) = synthesise_map(alm, nside), np.random.default_rng(seed).spawn(2)
    if noise:
        values += noise_rng.standard_normal(len(values), np.float32) * (noise * ARCMIN / get_pixel_size(nside))
    return values
