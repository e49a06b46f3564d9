"""Fit a map's fiducial spectrum: a standard spectrum times a smooth factor, independent of the model under test."""

import numpy as np
from numpy.polynomial.legendre import legvander
from scipy.optimize import least_squares

from knotsky_hpc.foundations.arrays import Array

# A wide Gaussian prior on the coefficients of ln f, which matters only where the data do not constrain them.
_COEFFICIENT_SD = 3


def fit_smooth_factor(
    power: Array, noise: Array, signal: Array, mode_counts: Array, lmin: int, lmax: int, degree: int
) -> Array:
    """Fit f_l in power = signal @ f + noise, treating the bands as independent chi-squared variables.

    Parameters
    ----------
    power, noise, mode_counts
        Shape (band_count,): the measured power including noise, the noise, and the degrees of freedom.
    signal
        Shape (band_count, ell_count): the contribution of each multipole to each band for f = 1.
    lmin, lmax, degree
        ln f is a polynomial of this degree in ln l from `lmin` to `lmax`, and constant outside.

    Returns
    -------
    f of shape (ell_count,), indexed by l from 0.
    """
    ln_ell = np.log(np.clip(np.arange(signal.shape[1]), lmin, lmax) / lmin)
    basis = legvander(2 * ln_ell / max(ln_ell.max(), 1) - 1, degree)

    def compute_residuals(coefficients: Array) -> Array:
        ratio = power / np.maximum(signal @ np.exp(basis @ coefficients) + noise, 1e-9 * power)
        return np.concatenate([np.sqrt(mode_counts / 2) * gaussianise_ratio(ratio), coefficients / _COEFFICIENT_SD])

    return np.asarray(np.exp(basis @ least_squares(compute_residuals, np.zeros(degree + 1), bounds=(-20, 20)).x))


def gaussianise_ratio(ratio: Array) -> Array:
    """Return g(x) = sign(x - 1) sqrt(2 (x - ln x - 1)), elementwise (Hamimeche & Lewis 2008, Phys. Rev. D 77, 103013).

    If a chi-squared variable with nu degrees of freedom is x times its expectation, ln L is exactly -nu g^2 / 4.
    """
    excess = ratio - 1
    return np.asarray(np.copysign(np.sqrt(2 * np.abs(excess - np.log(ratio))), excess))
