"""Reduce an observed map to the data of its two likelihoods: low-resolution pixels, and MASTER bandpowers."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.linalg import orth
from scipy.ndimage import uniform_filter1d

from knotsky_hpc.foundations.arrays import Array, Indices, Mask
from knotsky_hpc.foundations.errors import KnotskyError
from knotsky_hpc.likelihoods.maps.fiducial import fit_smooth_factor
from knotsky_hpc.likelihoods.maps.master import MasterBandpowers
from knotsky_hpc.likelihoods.maps.pixel import PixelData, fit_fiducial_spectrum
from knotsky_hpc.sky import degrade
from knotsky_hpc.sky.dipole import make_dipole_templates
from knotsky_hpc.sky.healpix import compute_dl_per_cl, get_band_limit, get_nside, get_pixel_size
from knotsky_hpc.sky.masks import rasterise_mask
from knotsky_hpc.sky.master import MasterEstimator, compute_pseudo_spectrum
from knotsky_hpc.sky.observation import Observation

REGULARISING_NOISE = 1.0
"""In uK per pixel. It keeps the pixel covariance invertible where the beam suppresses all signal."""
MIN_PIXEL_COUNT = 100
MAX_BLANK_FRACTION = 0.01
"""A low-resolution pixel is dropped if a larger fraction of it has no data, because smoothing spreads the gaps."""
ELL_MARGIN = 250
"""The windows extend this many multipoles beyond the last bin. Higher multipoles have the fiducial power."""
MAX_LEAKAGE_FRACTION = 0.5
"""The covariance is unreliable where a larger fraction of the pseudo-spectrum has leaked from other multipoles."""
MAX_FRACTIONAL_ERROR = 0.4
"""A bandpower with a larger fractional error is poorly described by a chi-squared distribution."""


def build_pixel_data(
    observation: Observation, is_kept: Mask, templates: Sequence[Array], standard_spectrum: Array, seed: int
) -> PixelData:
    """Degrade a map to Nside 16, add regularising noise, and fit its fiducial spectrum.

    Parameters
    ----------
    is_kept
        The mask at Nside 16, of shape (3072,).
    templates
        Foreground maps, whose amplitudes are marginalised along with the monopole and the dipole.
    standard_spectrum
        D_l in uK^2, indexed by l from 0: the starting point of the fiducial spectrum.
    seed
        The seed of the regularising noise.
    """
    nside = get_nside(observation.values)
    smoothing = degrade.compute_smoothing_filter(nside, observation.transfer)
    ell_count = len(smoothing)
    if observation.is_unseen.any():
        is_kept = is_kept & degrade.degrade_mask(~observation.is_unseen, 1 - MAX_BLANK_FRACTION)
    if len(pixels := np.flatnonzero(is_kept)) < MIN_PIXEL_COUNT:
        raise KnotskyError(
            f"At Nside {degrade.NSIDE} the masks keep {len(pixels)} pixels, and the pixel likelihood needs "
            f"{MIN_PIXEL_COUNT}. Mask less of the sky, or raise lmin to exclude the large scales."
        )
    noise = observation.noise[:ell_count]
    if observation.half_difference is not None:
        pseudo_noise = compute_pseudo_spectrum(observation.half_difference, observation.mask, ell_count - 1)
        noise = _smooth_spectrum(pseudo_noise) / np.mean(observation.mask**2)
    # A map that is already at Nside 16 is not filtered, so its white noise stays independent between pixels.
    white_noise = float(noise.min()) if nside == degrade.NSIDE else 0.0
    added_noise = np.random.default_rng([seed, degrade.NSIDE]).normal(0, REGULARISING_NOISE, len(is_kept))
    foregrounds = [degrade.degrade_map(template, smoothing)[pixels] for template in templates]
    columns = np.column_stack([make_dipole_templates(degrade.NSIDE, pixels), *foregrounds])
    return fit_fiducial_spectrum(
        PixelData(
            pixels=pixels,
            values=(degrade.degrade_map(observation.values, smoothing) + added_noise)[pixels],
            templates=orth(columns / np.maximum(np.linalg.norm(columns, axis=0), 1e-300), rcond=1e-6),
            transfer=observation.transfer[:ell_count] * smoothing,
            noise=(noise - white_noise) * smoothing**2,
            variance=REGULARISING_NOISE**2 + white_noise / get_pixel_size(degrade.NSIDE) ** 2,
            fiducial=standard_spectrum[:ell_count],
        )
    )


def compute_bin_edges(lmin: int, lmax: int, width: int | None, transfer: Array) -> Indices:
    """Bin lmin <= l <= lmax, and add guard bins on both sides that absorb the leakage across those limits.

    Parameters
    ----------
    width
        The approximate bin width. If None, and for guard bins, it is max(0.7 sqrt(l), 10).
    transfer
        The beam times the pixel window, from l = 0 to the map's band limit. The guard bins end where it has fallen
        to a tenth of its value at `lmax`, or at `lmax + ELL_MARGIN`.

    Returns
    -------
    Edges that start at 2. Bin b holds edges[b] <= l < edges[b + 1].
    """
    guard_lmax = min(lmax + ELL_MARGIN, max(np.flatnonzero(transfer >= transfer[lmax] / 10)[-1], lmax))
    edges = [2]
    for stop in (lmin, lmax + 1, guard_lmax + 1):
        ell = np.arange(edges[-1], stop + 1)
        widths = np.full(len(ell), width) if width and stop == lmax + 1 else np.maximum(0.7 * np.sqrt(ell), 10)
        bin_coordinate = np.cumsum(1 / widths)
        bin_coordinate -= bin_coordinate[0]
        boundaries = np.linspace(0, bin_coordinate[-1], max(round(bin_coordinate[-1]), 1) + 1)
        edges += np.rint(np.interp(boundaries, bin_coordinate, ell))[1:].tolist()
        edges[-1] = stop
    return np.unique(edges).astype(int)


def estimate_bandpowers(
    observation: Observation,
    apodised_mask: Array,
    master: MasterEstimator,
    edges: Indices,
    lmin: int,
    lmax: int,
    standard_spectrum: Array,
) -> MasterBandpowers:
    """Estimate the bandpowers from `lmin` to `lmax` and their covariance by MASTER (Hivon et al. 2002, ApJ 567, 2).

    Parameters
    ----------
    apodised_mask, edges
        The weight map and the bin edges for which `master` was built.
    standard_spectrum
        D_l in uK^2, indexed by l from 0: the starting point of the fiducial spectrum.

    Raises
    ------
    KnotskyError
        If the mask does not resolve the bins or leaks too much power, or the stated noise exceeds the map's power.
    """
    band_limit, guard_lmax = get_band_limit(get_nside(observation.values)), edges[-1] - 1
    is_used = (edges[:-1] >= lmin) & (edges[:-1] <= lmax)
    estimator, response = master.estimator[is_used], master.response[is_used]
    mean_square_weight = master.mask_spectra.mean_square
    dl_to_map_cl = observation.transfer[: band_limit + 1] ** 2 / compute_dl_per_cl(band_limit)
    windows = response * dl_to_map_cl

    pseudo_observed = compute_pseudo_spectrum(observation.values, apodised_mask, guard_lmax)
    if observation.half_difference is None:
        noise_bias = pseudo_noise = master.predict_pseudo_spectrum(observation.noise[: band_limit + 1])
    else:
        # The spectrum of the mean of two half-mission maps minus that of their half-difference is their cross-spectrum.
        noise_bias = compute_pseudo_spectrum(observation.half_difference, apodised_mask, guard_lmax)
        pseudo_noise = _smooth_spectrum(noise_bias)
    value, noise = estimator @ (pseudo_observed - noise_bias), estimator @ pseudo_noise
    ell = ((edges[:-1] + edges[1:] - 1) / 2)[is_used]
    _check_resolved(ell, value + noise > 0)

    standard_spectrum = np.pad(standard_spectrum, (0, band_limit))[: band_limit + 1]
    mode_counts = np.diff(edges**2)[is_used] * mean_square_weight
    fiducial = standard_spectrum * fit_smooth_factor(
        value + noise, noise, windows * standard_spectrum, mode_counts, lmin, lmax, degree=min(len(ell) - 1, 2)
    )
    covariance = master.compute_covariance(master.predict_pseudo_spectrum(fiducial * dl_to_map_cl) + pseudo_noise)
    if observation.half_difference is not None:
        covariance += master.compute_covariance(pseudo_noise)
    covariance = covariance[np.ix_(is_used, is_used)]

    expected = windows @ fiducial + noise
    _check_resolved(ell, np.diag(covariance) < (MAX_FRACTIONAL_ERROR * expected) ** 2)
    _check_noise(ell, value, covariance)
    pseudo_uncoupled = (fiducial * dl_to_map_cl)[: guard_lmax + 1] * mean_square_weight + pseudo_noise
    uncoupled, observed = np.add.reduceat([pseudo_uncoupled, pseudo_observed], edges[:-1], axis=1)[:, is_used]
    _check_leakage(ell, 1 - uncoupled / observed * (value + noise) / expected)

    window_end = min(lmax + ELL_MARGIN, band_limit) + 1
    return MasterBandpowers(
        ell=ell,
        value=value - windows[:, window_end:] @ fiducial[window_end:],
        noise=noise,
        windows=windows[:, :window_end].copy(),
        point_source_template=response @ observation.transfer[: band_limit + 1] ** 2 * (2 * math.pi / (3000 * 3001)),
        fiducial=windows[:, :window_end] @ fiducial[:window_end],
        covariance=(covariance + covariance.T) / 2,
        footprint=rasterise_mask(apodised_mask),
    )


def _smooth_spectrum(spectrum: Array) -> Array:
    return np.asarray(uniform_filter1d(spectrum, 21, mode="reflect"))


def _check_resolved(ell: Array, is_resolved: Mask) -> None:
    if not is_resolved.all():
        raise KnotskyError(
            f"The bandpower at l = {ell[~is_resolved][0]:.0f} is not resolved from its neighbours: the unmasked area "
            "is too small for these bins, or the mask leaks too much power. Raise bin_width or apodisation, or narrow "
            "the range of l."
        )


def _check_noise(ell: Array, value: Array, covariance: Array) -> None:
    if (is_negative := value < -5 * np.sqrt(np.diag(covariance))).any():
        raise KnotskyError(
            f"At l = {ell[is_negative][0]:.0f} the stated noise is more than all the power in the map. White noise is "
            "in uK arcmin, and a noise spectrum is C_l in uK^2, not D_l, and not divided by the beam."
        )


def _check_leakage(ell: Array, leakage_fraction: Array) -> None:
    if (is_dominated := leakage_fraction > MAX_LEAKAGE_FRACTION).any():
        raise KnotskyError(
            f"At l = {ell[is_dominated][0]:.0f}, most of the power has leaked in from other scales through the mask's "
            "edges. Raise apodisation, or exclude that multipole with lmin or lmax."
        )
