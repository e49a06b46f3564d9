"""Three features of inflation, as examples of a spectrum of your own. See docs/spectra.md.

Each takes k in 1/Mpc, as an array, and then its parameters, which broadcast against k. Each returns P(k).
"""

import numpy as np


def power_law(k, ln_A_s, n_s):
    return 1e-10 * np.exp(ln_A_s) * (k / 0.05) ** (n_s - 1)


def cutoff(k, ln_A_s, n_s, lnk_cut, sharpness=3.35):
    """Power is lost below a wavenumber, as after a phase of fast roll (Contaldi et al. 2003, astro-ph/0303636)."""
    return power_law(k, ln_A_s, n_s) * -np.expm1(-((k / np.exp(lnk_cut)) ** sharpness))


def step(k, ln_A_s, n_s, A_step, lnk_step, width=0.2):
    """Below a wavenumber the power is 1 + A_step times that of the power law. The step takes `width` in ln k."""
    return power_law(k, ln_A_s, n_s) * (1 + A_step * (1 - np.tanh((np.log(k) - lnk_step) / width)) / 2)


def oscillation(k, ln_A_s, n_s, A_log, omega_log, phase):
    """Oscillations in ln k, as from a periodic potential. The phase is in turns."""
    return power_law(k, ln_A_s, n_s) * (1 + A_log * np.cos(omega_log * np.log(k / 0.05) + 2 * np.pi * phase))
