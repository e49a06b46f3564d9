"""Simulate the bandpowers of an idealised experiment, with cosmic variance and noise."""

import math
from typing import Literal

import numpy as np

from knotsky_hpc.foundations.arrays import Array, Indices
from knotsky_hpc.foundations.errors import KnotskyError
from knotsky_hpc.foundations.multipoles import compute_dl_factor
from knotsky_hpc.foundations.windows import Spectra, Windows, stack_windows
from knotsky_hpc.likelihoods.interface import Bandpowers
from knotsky_hpc.likelihoods.wishart import WishartBandpowers

ARCMIN = math.pi / 10800
"""In radians."""
SPECTRUM_SETS = {"TT": ("tt",), "TTTEEE": ("tt", "te", "ee")}

MIN_BINNED_ELL = 30
BIN_STEP = 0.55
"""The width of a bin in sqrt(l): 6 multipoles at l = 30, and 55 at l = 2500."""
# The limit on lmax times the beam's FWHM in radians. There, deconvolving the beam multiplies the noise by 1e49.
_MAX_ELL_TIMES_FWHM = 25


def simulate_sky(
    truth: Spectra,
    *,
    seed: int,
    spectra: Literal["TT", "TTTEEE"] = "TTTEEE",
    noise_t: float = 33.0,
    noise_p: float = 65.0,
    knee: float = 15.0,
    beam: float = 7.0,
    f_sky: float = 0.57,
    lmax: int = 2500,
) -> WishartBandpowers:
    """Draw a realisation of the bandpowers, and return its likelihood.

    A bin is the mean of D_l weighted by 2l + 1, and has f_sky sum(2l + 1) degrees of freedom. The noise is
    N_l = noise^2 exp(l (l + 1) beam^2 / (8 ln 2)) (Knox 1995, Phys. Rev. D 52, 4307).

    Parameters
    ----------
    truth
        The true D_l in uK^2, to at least `lmax`.
    noise_t, noise_p
        The white noise in temperature and polarisation, in uK arcmin.
    knee
        The polarisation noise power is multiplied by 1 + (knee / l)^2, which sets the uncertainty of tau.
    beam
        The FWHM of a Gaussian beam, in arcmin.
    f_sky
        The observed fraction of the sky.
    """
    _check_settings(truth, spectra, f_sky, lmax, noise_t=noise_t, noise_p=noise_p, knee=knee, beam=beam)
    names, ell = SPECTRUM_SETS[spectra], np.arange(lmax + 1)
    # A Wishart distribution of n x n matrices needs more than n - 1 degrees of freedom.
    edges = _compute_bin_edges(lmax, min_mode_count=(0.5 if spectra == "TT" else 1.5) / f_sky)
    mode_counts = np.diff(edges**2)
    weights = ((edges[:-1, None] <= ell) & (ell < edges[1:, None])) * (2 * ell + 1) / mode_counts[:, None]
    windows, dof = stack_windows([Windows({name: weights}) for name in names]), f_sky * mode_counts

    noise_spectra = _compute_noise_spectra(ell, noise_t, noise_p, knee, beam)[: len(names)]
    noise = Windows({"noise": weights})({"noise": noise_spectra})
    band_edges = np.tile(np.column_stack([edges[:-1], edges[1:] - 1]), (len(names), 1))
    band_spectra, zeros = tuple(name for name in names for _ in dof), np.zeros(len(band_edges))
    placeholder = Bandpowers(band_spectra, np.tile(weights @ ell, len(names)), zeros, zeros, band_edges)
    return WishartBandpowers(windows, placeholder, noise, dof).simulate_data(truth, {}, np.random.default_rng(seed))


def _check_settings(truth: Spectra, spectra: str, f_sky: float, lmax: int, *, beam: float, **noise: float) -> None:
    if spectra not in SPECTRUM_SETS:
        raise KnotskyError(f'mock: spectra must be "TT" or "TTTEEE", not "{spectra}".')
    for name, value in (*noise.items(), ("beam", beam)):
        if not 0 <= value < math.inf:
            raise KnotskyError(f"mock: {name} must be finite and not negative, but is {value}.")
    if not 0 < f_sky <= 1:
        raise KnotskyError(f"mock: f_sky must be above 0 and at most 1, but is {f_sky}.")
    truth_lmax = min(len(truth[name]) for name in SPECTRUM_SETS[spectra]) - 1
    if not 2 <= lmax <= truth_lmax:
        raise KnotskyError(
            f"mock: lmax must lie between 2 and {truth_lmax}, where the true spectra end, but is {lmax}."
        )
    if beam * ARCMIN * lmax > _MAX_ELL_TIMES_FWHM:
        limit = int(_MAX_ELL_TIMES_FWHM / (beam * ARCMIN))
        raise KnotskyError(f"mock: beam = {beam} arcmin suppresses all signal above l = {limit}. Lower lmax to that.")


def _compute_bin_edges(lmax: int, min_mode_count: float) -> Indices:
    """Return edges such that bin b holds edges[b] <= l < edges[b + 1]. Bins with too few modes are merged."""
    high_ell_edges = np.arange(math.sqrt(MIN_BINNED_ELL), math.sqrt(lmax + 1), BIN_STEP) ** 2
    edges = [2]
    for edge in (*range(3, MIN_BINNED_ELL), *np.rint(high_ell_edges).astype(int), lmax + 1):
        if edge <= lmax + 1 and edge**2 - edges[-1] ** 2 >= min_mode_count:
            edges.append(edge)
    if len(edges) == 1:
        raise KnotskyError("mock: f_sky and lmax give too few modes to measure a spectrum. Raise f_sky or lmax.")
    return np.array([*edges[:-1], lmax + 1])


def _compute_noise_spectra(ell: Indices, noise_t: float, noise_p: float, knee: float, beam: float) -> Array:
    """Return the beam-deconvolved noise of TT, TE and EE, of shape (3, len(ell)), as D_l in uK^2."""
    sigma = beam * ARCMIN / math.sqrt(8 * math.log(2))
    unit_noise = compute_dl_factor(ell) * ARCMIN**2 * np.exp(ell * (ell + 1) * sigma**2)
    knee_factor = 1 + (knee / np.maximum(ell, 1)) ** 2
    return np.array([noise_t**2 * unit_noise, 0 * unit_noise, noise_p**2 * unit_noise * knee_factor])
