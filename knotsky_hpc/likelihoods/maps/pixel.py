"""The exact likelihood of a low-resolution map, which is Gaussian in its pixels (Tegmark 1997, PRD 55, 5895)."""

import math
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
from scipy.linalg import cholesky, solve_triangular
from scipy.special import sph_legendre_p_all

from knotsky_hpc.foundations.arrays import Array, Indices
from knotsky_hpc.foundations.storage.formats import stored_as, stored_class
from knotsky_hpc.likelihoods.maps.fiducial import fit_smooth_factor
from knotsky_hpc.sky.degrade import NSIDE
from knotsky_hpc.sky.healpix import compute_dl_per_cl, make_grid

_MAX_SCORING_STEP_COUNT = 12
# Fisher scoring has converged when a step changes ln D_l by less than this tolerance at every l from this one.
_SCORING_TOLERANCE, _MIN_CONVERGENCE_ELL = 0.15, 10


@stored_class("PixelData")
@dataclass(frozen=True, eq=False)
class PixelData:
    """The unmasked pixels of a map at Nside 16, and the terms of their covariance.

    C_ij = sum_l (2l + 1) / (4 pi) (C_l transfer_l^2 + noise_l) P_l(cos theta_ij) + delta_ij variance.

    ln L is the Gaussian log-density of the component of the map orthogonal to the templates, which marginalises
    their amplitudes.

    Attributes
    ----------
    pixels
        HEALPix indices in RING order, of shape (pixel_count,).
    values
        The temperatures in uK, of shape (pixel_count,), including the regularising noise.
    templates
        Orthonormal columns, of shape (pixel_count, template_count).
    transfer, noise
        Shape (lmax + 1,): the total beam and pixel window, and the C_l of correlated noise in uK^2.
    variance
        The variance in uK^2 of the noise that is independent between pixels, including the regularising noise.
    fiducial
        D_l in uK^2, of shape (lmax + 1,).
    """

    pixels: Annotated[Indices, stored_as("pixels")]
    values: Annotated[Array, stored_as("values")]
    templates: Annotated[Array, stored_as("templates")]
    transfer: Annotated[Array, stored_as("transfer")]
    noise: Annotated[Array, stored_as("noise")]
    variance: Annotated[float, stored_as("variance")]
    fiducial: Annotated[Array, stored_as("fiducial")]

    def compute_ln_l(self, D_l: Array) -> float:
        """Return ln L for `D_l` (lmax + 1,) in uK^2. It costs a Cholesky factorisation of C."""
        return self.whiten_vectors(D_l, np.empty((len(self.pixels), 0)))[0]

    def whiten_vectors(self, D_l: Array, vectors: Array) -> tuple[float, Array, Array]:
        """Multiply the map and `vectors` by the inverse Cholesky factor of C, and project out the templates.

        Parameters
        ----------
        D_l
            The spectrum that defines C, of shape (lmax + 1,), in uK^2.
        vectors
            Shape (pixel_count, vector_count).

        Returns
        -------
        ln L, the whitened map (pixel_count,), and the whitened vectors (pixel_count, vector_count).
        """
        modes = self.compute_modes(D_l, self.noise)
        covariance = modes @ modes.T
        covariance[np.diag_indices_from(covariance)] += self.variance
        factor = cholesky(covariance, lower=True, overwrite_a=True, check_finite=False)
        template_count = self.templates.shape[1]
        whitened = solve_triangular(factor, np.column_stack([self.templates, self.values, vectors]), lower=True)
        basis, triangle = np.linalg.qr(whitened[:, :template_count])
        projected = whitened[:, template_count:] - basis @ (basis.T @ whitened[:, template_count:])
        values, dof = projected[:, 0], len(projected) - template_count
        ln_det = 2 * (np.log(np.diag(factor)).sum() + np.log(np.abs(np.diag(triangle))).sum())
        ln_l = -(values @ values + ln_det + dof * math.log(2 * math.pi)) / 2
        return float(ln_l), values, projected[:, 1:]

    def compute_modes(self, D_l: Array, noise: Array | float = 0.0) -> Array:
        """Return the real spherical harmonics Y_lm at the pixels, times sqrt(C_l transfer_l^2 + noise_l).

        Parameters
        ----------
        D_l, noise
            Shape (lmax + 1,), in uK^2. `noise` is a C_l.

        Returns
        -------
        Shape (pixel_count, (lmax + 1)^2), in uK. Multipole l occupies the columns l^2 to (l + 1)^2 - 1.
        """
        lmax = len(self.transfer) - 1
        ell = np.repeat(np.arange(lmax + 1), 2 * np.arange(lmax + 1) + 1)
        m = np.arange(len(ell)) - ell * (ell + 1)
        theta, phi = make_grid(NSIDE).pix2ang(self.pixels).T
        ring_theta, ring_indices = np.unique(theta, return_inverse=True)
        rms = np.sqrt(D_l / compute_dl_per_cl(lmax) * self.transfer**2 + noise)
        legendre = sph_legendre_p_all(lmax, lmax, ring_theta)[0][ell, np.abs(m)].T
        polar_factors = legendre * rms[ell] * np.where(m, math.sqrt(2), 1)
        orders = np.arange(-lmax, lmax + 1)
        azimuthal_factors = np.cos(np.outer(phi, orders) + np.pi / 2 * (orders < 0))
        return np.asarray(polar_factors[ring_indices] * azimuthal_factors[:, m + lmax])


def fit_fiducial_spectrum(data: PixelData) -> PixelData:
    """Return `data` with the amplitude and tilt of `fiducial` fitted to the map by Fisher scoring."""
    ell = np.arange(2, len(data.transfer))
    first_modes, mode_counts = ell**2, 2 * ell + 1
    for _ in range(_MAX_SCORING_STEP_COUNT):
        _, values, modes = data.whiten_vectors(data.fiducial, data.compute_modes(data.fiducial))
        observed = np.add.reduceat((values @ modes) ** 2, first_modes)
        expected = np.add.reduceat((modes**2).sum(0), first_modes)
        # Each multipole acts as a band of unit expected power, of which this fraction is signal.
        signal_fraction = np.minimum(expected / mode_counts / (expected / mode_counts).max() + 1e-12, 1)
        signal = np.pad(np.diag(signal_fraction), ((0, 0), (2, 0)))
        factor = fit_smooth_factor(
            observed / expected, 1 - signal_fraction, signal, expected / signal_fraction, 2, len(ell) + 1, degree=1
        )
        data = replace(data, fiducial=data.fiducial * factor)
        if np.abs(np.log(factor[_MIN_CONVERGENCE_ELL:])).max() < _SCORING_TOLERANCE:
            break
    return data
