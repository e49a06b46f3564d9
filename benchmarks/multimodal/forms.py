"""Users' spectra whose posteriors have several modes."""

import numpy as np


def power_law(k, ln_A_s, n_s):
    return 1e-10 * np.exp(ln_A_s) * (k / 0.05) ** (n_s - 1)


def bump(k, ln_A_s, n_s, height, lnk_bump, width=0.2):
    return power_law(k, ln_A_s, n_s) * (1 + height * np.exp(-(((np.log(k) - lnk_bump) / width) ** 2)))


def oscillation(k, ln_A_s, n_s, A_log, omega_log, phase):
    return power_law(k, ln_A_s, n_s) * (1 + A_log * np.cos(omega_log * np.log(k / 0.05) + 2 * np.pi * phase))


def wave_packet(k, ln_A_s, n_s, height, lnk_packet):
    """Each side lobe of the carrier is a mode in `lnk_packet`."""
    offset = np.log(k) - lnk_packet
    return power_law(k, ln_A_s, n_s) * (1 + height * np.exp(-(offset**2)) * np.cos(10 * offset))
