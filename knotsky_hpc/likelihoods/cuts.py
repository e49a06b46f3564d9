"""Restrict a likelihood to ranges of l or k, and truncate the negligible tails of its windows."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from knotsky_hpc.foundations.arrays import Array, Indices, Mask
from knotsky_hpc.foundations.errors import KnotskyError
from knotsky_hpc.foundations.windows import Windows
from knotsky_hpc.likelihoods.approximate_spectra import compute_approximate_spectrum
from knotsky_hpc.likelihoods.gaussian import GaussianBandpowers
from knotsky_hpc.likelihoods.interface import Bandpowers, Likelihood, PartitionableLikelihood

# Truncation may shift the whitened bands by this norm, for spectra this many times the approximate ones.
_MAX_TAIL_SHIFT_SIGMA, _SPECTRUM_SAFETY_FACTOR = 0.02, 4.0
# Below this multipole, tau and the shape of P(k) can take a spectrum far from the approximate one.
_MIN_TRUNCATION_ELL = 1500
# An upper bound on D_l of BB, in uK^2.
_MAX_BB_POWER = 0.2


def apply_cuts(likelihood: Likelihood, ranges: Mapping[str, tuple[float, float]], name: str) -> Likelihood:
    """Return the marginal likelihood of the bandpowers that lie entirely within the range of their spectrum.

    Parameters
    ----------
    ranges
        The inclusive range of l, or of k in h/Mpc, for each spectrum to keep. A bandpower without `edges` is
        located at its centre.
    name
        The likelihood's name, for error messages.
    """
    if not isinstance(likelihood, PartitionableLikelihood):
        raise KnotskyError(f"{name} is not made of bandpowers, so it cannot be cut.")
    bandpowers = likelihood.bandpowers
    edges = _get_band_edges(bandpowers)
    if not (keep := find_bands_in_ranges(bandpowers.spectrum, edges, ranges)).any():
        spectra = ", ".join(dict.fromkeys(map(str.upper, bandpowers.spectrum)))
        raise KnotskyError(
            f"{name}: the cuts leave no bands. It has {spectra} from {edges[:, 0].min():g} to {edges[:, 1].max():g}."
        )
    return likelihood if keep.all() else likelihood.select_bands(keep)


def find_bands_in_ranges(
    spectra: Iterable[str], edges: Array | Indices, ranges: Mapping[str, tuple[float, float]]
) -> Mask:
    """Return whether the `edges` (band_count, 2) of each band lie within the range of its spectrum, if it has one."""
    low, high = np.array([ranges.get(name, (np.inf, -np.inf)) for name in spectra]).T
    return np.asarray((low <= edges[:, 0]) & (edges[:, 1] <= high))


def find_window_edges(weights: Array) -> Array:
    """Return the first and last l with a non-zero weight, of shape (band_count, 2), for `weights` (band_count, l)."""
    return np.array([np.flatnonzero(row)[[0, -1]] for row in weights], dtype=float)


def get_measured_ranges(likelihood: Likelihood) -> dict[str, tuple[float, float]]:
    """Return the range of l or k that the bandpowers of each spectrum cover. It is empty if they cannot be cut."""
    if not isinstance(likelihood, PartitionableLikelihood):
        return {}
    spectra, edges = np.array(likelihood.bandpowers.spectrum), _get_band_edges(likelihood.bandpowers)
    return {
        name: (edges[spectra == name, 0].min(), edges[spectra == name, 1].max())
        for name in dict.fromkeys(spectra.tolist())
    }


def _get_band_edges(bandpowers: Bandpowers) -> Array | Indices:
    return np.column_stack([bandpowers.ell, bandpowers.ell]) if bandpowers.edges is None else bandpowers.edges


def truncate_window_tails(likelihood: Likelihood) -> Likelihood:
    """Drop the high multipoles at which a Gaussian likelihood's windows are negligible, so CLASS need not compute them.

    Published windows often extend to the end of their file. Other likelihoods, and those with a `reference` that reads
    every multipole, are returned unchanged.
    """
    if not isinstance(likelihood, GaussianBandpowers) or likelihood.reference:
        return likelihood
    original, weights = likelihood.windows, dict(likelihood.windows.weights)
    for name in {"tt", "te", "ee"} & set(weights):
        ell = np.arange(weights[name].shape[1], dtype=float)
        contributions = _SPECTRUM_SAFETY_FACTOR * np.abs(weights[name]) * compute_approximate_spectrum(name, ell)
        tail_shifts = np.linalg.norm(np.cumsum(contributions[:, ::-1], axis=1), axis=0)
        end = max(np.sum(tail_shifts > _MAX_TAIL_SHIFT_SIGMA), _MIN_TRUNCATION_ELL)
        weights[name] = np.ascontiguousarray(weights[name][:, :end])
    # A reduction of lmax by less than 10% does not justify the approximation.
    if Windows(weights).lmax > 0.9 * original.lmax:
        weights = dict(original.weights)
    # Negligible leakage of BB into other bandpowers does not justify emulating BB.
    has_bb_leakage = "bb" in weights and "bb" not in likelihood.bandpowers.spectrum
    if has_bb_leakage and _MAX_BB_POWER * np.linalg.norm(np.abs(weights["bb"]).sum(axis=1)) < _MAX_TAIL_SHIFT_SIGMA:
        del weights["bb"]
    return replace(likelihood, windows=Windows(weights))
