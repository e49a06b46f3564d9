"""Analytic spectra with about the amplitudes of the CMB's, for tests that need no Boltzmann code."""

import numpy as np

ELL = np.arange(2601.0)


def make_analytic_spectra():
    """Return TT, TE, EE and the lensing potential to l = 2600, in the units of `Spectra`."""
    tt = 1000 * (1 + 3 * np.sin(ELL / 100) ** 2) * np.exp(-((ELL / 1300) ** 2))
    ee = 0.02 + 30 * np.sin(ELL / 900) ** 2
    return {"tt": tt, "te": 0.5 * np.cos(ELL / 50) * np.sqrt(tt * ee), "ee": ee, "pp": 1e-7 / (1 + ELL / 200)}
