"""The terms, bandpowers and covariances that the readers of ACT and SPT build in the same way."""

from collections.abc import Mapping

import numpy as np

from knotsky_hpc.foundations.arrays import Array
from knotsky_hpc.foundations.windows import Windows
from knotsky_hpc.likelihoods.cuts import find_window_edges
from knotsky_hpc.likelihoods.gaussian import Term, compute_standard_deviations
from knotsky_hpc.likelihoods.interface import Bandpowers

E_FIELD_COUNTS = {"tt": 0, "te": 1, "ee": 2}
"""The number of E fields in each spectrum, in the order of the data vectors."""

CONVERGENCE_TO_POTENTIAL = 2 / np.pi
"""The ratio of the spectrum "pp", [L(L+1)]^2 C_L^phiphi / 2 pi, to the convergence spectrum C_L^kk."""


def build_spectrum_terms(weights: Mapping[str, Array], powers: Mapping[str, Mapping[str, float]]) -> list[Term]:
    """Return one term for each spectrum of a data vector that concatenates their bandpowers.

    Parameters
    ----------
    weights
        By spectrum, in the order of the data vector: the windows of its own bands, (band_count, lmax + 1).
    powers
        By spectrum, the exponents of its calibration parameters.
    """
    spectra = np.repeat(list(weights), [len(rows) for rows in weights.values()])
    terms = []
    for name, own_rows in weights.items():
        rows = np.zeros((len(spectra), own_rows.shape[1]))
        rows[spectra == name] = own_rows
        terms.append(Term(Windows({name: rows}), powers[name]))
    return terms


def build_lensing_bandpowers(bins: Array, convergence: Array, covariance: Array) -> Bandpowers:
    """Return measurements of the convergence spectrum as bandpowers of "pp".

    Parameters
    ----------
    bins
        The normalised windows, of shape (band_count, lmax + 1).
    convergence
        The measured C_L^kk, of shape (band_count,).
    covariance
        Shape (band_count, band_count), already in the units of "pp".
    """
    return Bandpowers(
        spectrum=("pp",) * len(bins),
        ell=bins @ np.arange(bins.shape[1]),
        value=CONVERGENCE_TO_POTENTIAL * convergence,
        error=compute_standard_deviations(covariance),
        edges=find_window_edges(bins),
    )


def apply_hartlap_correction(covariance: Array, simulation_count: int) -> Array:
    """Return C (N - 1) / (N - n - 2), whose inverse is unbiased (Hartlap et al. 2007, A&A 464, 399).

    Parameters
    ----------
    covariance
        The sample covariance C, of shape (n, n).
    simulation_count
        The number N of simulations from which it was estimated.
    """
    return covariance * (simulation_count - 1) / (simulation_count - len(covariance) - 2)
