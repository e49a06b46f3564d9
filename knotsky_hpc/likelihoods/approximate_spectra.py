"""Analytic envelopes of the CMB spectra, for tolerances and plausibility checks that need no Boltzmann code."""

import numpy as np

from knotsky_hpc.foundations.arrays import Array


def compute_approximate_spectrum(name: str, ell: Array) -> Array:
    """Return the observed spectrum to a factor of a few, usually an underestimate.

    Parameters
    ----------
    name
        "tt", "te", "ee", "bb" or "pp". "te" gives the bound sqrt(TT EE).
    ell
        Multipoles, as floats.

    Returns
    -------
    Values with the shape of `ell`, in the units of `Spectra`.
    """
    if name == "te":
        return np.sqrt(compute_approximate_spectrum("tt", ell) * compute_approximate_spectrum("ee", ell))
    spectra = {
        "tt": 1000 / (1 + (ell / 1300) ** 4),
        "ee": 0.003 + 10 * ell**2 / (ell**2 + 400**2) / (1 + (ell / 2000) ** 6),
        "bb": 1e-5 + 0.08 * (ell / 600) ** 2 / (1 + (ell / 1000) ** 4),
        "pp": 1e-7 / (1 + ell / 200) ** 1.3,
    }
    return spectra[name]
