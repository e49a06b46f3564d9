"""The high-l likelihood of a map, from its MASTER bandpowers (Hivon et al. 2002, ApJ 567, 2)."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Self

import numpy as np
from scipy.linalg import solve_triangular
from scipy.special import gammaincinv, ndtr

from knotsky_hpc.foundations.arrays import Array
from knotsky_hpc.foundations.priors import Prior, Uniform
from knotsky_hpc.foundations.storage.formats import stored_as, stored_class
from knotsky_hpc.foundations.windows import Spectra, Windows
from knotsky_hpc.likelihoods.batches import evaluate_single_point, to_band_major, validate_nuisance_values
from knotsky_hpc.likelihoods.interface import Bandpowers
from knotsky_hpc.likelihoods.maps.fiducial import gaussianise_ratio

POINT_SOURCE_PRIORS: Mapping[str, Prior] = {"A_ps": Uniform(0.0, 200.0)}
"""A_ps is D_l of unresolved point sources at l = 3000, in uK^2."""


@stored_class("Measured")
@dataclass(frozen=True, eq=False)
class MasterBandpowers:
    """The bandpowers of a map, as D_l in uK^2. Arrays have shape (bin_count,) unless stated otherwise.

    Attributes
    ----------
    ell
        The bin centres.
    value
        The estimate, minus the noise and the fiducial power that leaks in from multipoles beyond `windows`.
    windows
        Shape (bin_count, ell_count): the weights on the theory's D_l.
    point_source_template
        The bandpowers for A_ps = 1.
    fiducial
        The bandpowers of the fiducial spectrum.
    covariance
        Shape (bin_count, bin_count), for the fiducial spectrum.
    footprint
        An image of the apodised mask, for the report.
    """

    ell: Annotated[Array, stored_as("ell")]
    value: Annotated[Array, stored_as("value")]
    noise: Annotated[Array, stored_as("noise")]
    windows: Annotated[Array, stored_as("windows")]
    point_source_template: Annotated[Array, stored_as("sources")]
    fiducial: Annotated[Array, stored_as("fiducial")]
    covariance: Annotated[Array, stored_as("covariance")]
    footprint: Annotated[Array, stored_as("footprint")]


@dataclass(frozen=True, eq=False)
class MasterLikelihood:
    """ln L = -g(x)^T R^-1 g(x) / 2, with x_b = (measured D_b + noise_b) / (predicted D_b + noise_b).

    g is `gaussianise_ratio` (Hamimeche & Lewis 2008), and R is the covariance of x for the fiducial spectrum. Errors
    scale with the prediction, so R hardly depends on the model, and g accounts for the Gaussian's determinant.

    The prediction includes point sources if `nuisance` contains "A_ps".
    """

    measured: MasterBandpowers
    nuisance: Mapping[str, Prior]

    @property
    def windows(self) -> Windows:
        """One band of TT for each bin."""
        return Windows({"tt": self.measured.windows})

    @property
    def errors(self) -> Array:
        """The standard deviations for the fiducial spectrum, in uK^2."""
        return np.sqrt(np.diag(self.measured.covariance))

    @property
    def bandpowers(self) -> Bandpowers:
        """The measurements, with the noise subtracted."""
        return Bandpowers(("tt",) * len(self.errors), self.measured.ell, self.measured.value, self.errors)

    @cached_property
    def _whitener(self) -> Array:
        """The inverse Cholesky factor of R."""
        total = self.measured.fiducial + self.measured.noise
        return solve_triangular(np.linalg.cholesky(self.measured.covariance), np.diag(total), lower=True)

    def __call__(self, bands: Array, nuisance: Mapping[str, Array]) -> Array:
        """Return ln L (point_count,) from binned D_l (point_count, bin_count) in uK^2."""
        data = self.measured
        total = to_band_major(bands, len(data.value)) + data.noise[:, None]
        if "A_ps" in self.nuisance:
            total += np.outer(data.point_source_template, validate_nuisance_values(nuisance["A_ps"], len(bands)))
        with np.errstate(all="ignore"):
            residuals = self._whitener @ gaussianise_ratio((data.value + data.noise)[:, None] / total)
            chi2 = np.einsum("bp,bp->p", residuals, residuals)
        return np.where(np.isnan(chi2), -np.inf, -chi2 / 2)

    def exact(self, spectra: Spectra, nuisance: Mapping[str, float]) -> float:
        """Return ln L of one point."""
        return evaluate_single_point(self, spectra, nuisance)

    def predict_bandpowers(self, spectra: Spectra, nuisance: Mapping[str, float]) -> Array:
        """Return the CMB plus point sources at one point, of shape (bin_count,)."""
        amplitude = nuisance["A_ps"] if "A_ps" in self.nuisance else 0
        return self.windows(spectra) + self.measured.point_source_template * amplitude

    def simulate_data(self, spectra: Spectra, nuisance: Mapping[str, float], rng: np.random.Generator) -> Self:
        """Return the likelihood of a realisation at this point, with the same mask.

        Each x_b is gamma-distributed with mean 1 and variance R_bb. A Gaussian copula supplies the correlations.
        """
        data = self.measured
        normal = np.linalg.cholesky(data.covariance) @ rng.standard_normal(len(data.value)) / self.errors
        gamma_shape = ((data.fiducial + data.noise) / self.errors) ** 2
        ratio = gammaincinv(gamma_shape, ndtr(normal)) / gamma_shape
        total = ratio * (self.predict_bandpowers(spectra, nuisance) + data.noise)
        return replace(self, measured=replace(data, value=total - data.noise))
