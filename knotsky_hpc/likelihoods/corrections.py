"""Corrections to Gaussian bandpowers: the offset log-normal form, and marginalised calibration and beam errors."""

from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
from numba import njit
from numpy.polynomial.hermite_e import hermegauss
from scipy.special import logsumexp

from knotsky_hpc.foundations.arrays import Array, Indices, Mask
from knotsky_hpc.foundations.storage.formats import stored_as, stored_class

_NEWTON_STEP_COUNT = 2
_QUADRATURE_NODE_COUNT = 15
# The logarithm is extrapolated linearly below this argument, so that ln L is finite for every model.
_MIN_LOG_ARGUMENT = 0.02


@stored_class("Distortions")
@dataclass(frozen=True, eq=False)
class BandpowerCorrections:
    """A modified residual r in ln L = -r^T C^-1 r / 2.

    An offset log-normal band has r = s ln((data + x) / (model + x)) (Bond, Jaffe & Knox 2000, ApJ 533, 19), and a
    Gaussian band has r = data - model.

    The model is multiplied by (1 + g_1 v_1) (1 + g_2 v_2). The standard normal variables v_1 (calibration) and v_2
    (beam) are marginalised by Laplace's method, which is exact for one variable and Gaussian bands (Bridle et al.
    2002, MNRAS 335, 1193).

    Attributes
    ----------
    offsets
        x, of shape (band_count,), in the units of the bandpowers.
    scales
        s, of shape (band_count,): the published value plus x, or 0 to mark a Gaussian band.
    gains
        g, of shape (2, band_count): the fractional errors in power due to the calibration and to the beam.
    """

    offsets: Annotated[Array, stored_as("offsets")]
    scales: Annotated[Array, stored_as("scales")]
    gains: Annotated[Array, stored_as("gains")]

    def select_bands(self, keep: Mask | Indices) -> BandpowerCorrections:
        """Return the corrections of the bands that `keep` indexes."""
        return BandpowerCorrections(self.offsets[keep], self.scales[keep], np.ascontiguousarray(self.gains[:, keep]))

    def compute_ln_l(self, models: Array, data: Array, whitener: Array) -> Array:
        """Return ln L, marginalised over v by Laplace's method.

        Parameters
        ----------
        models
            The predicted bandpowers, of shape (band_count, point_count).
        data
            The measured bandpowers, of shape (band_count,).
        whitener
            The inverse Cholesky factor of C.

        Returns
        -------
        ln L of shape (point_count,).
        """
        return np.asarray(_marginalise_gains(models, data, self.offsets, self.scales, self.gains, whitener)[0])

    def integrate_ln_l(self, model: Array, data: Array, whitener: Array) -> float:
        """Return `compute_ln_l` for one `model` (band_count,), but by Gauss-Hermite quadrature about the mode of v."""
        ln_l, mode, fisher = _marginalise_gains(
            model[:, None].copy(), data, self.offsets, self.scales, self.gains, whitener
        )
        if not np.isfinite(ln_l[0]):
            return -np.inf
        nodes, weights = hermegauss(_QUADRATURE_NODE_COUNT)
        grid, cholesky = np.reshape(np.meshgrid(nodes, nodes), (2, -1)), np.linalg.cholesky(fisher[..., 0])
        v = mode + np.linalg.solve(cholesky.T, grid)
        scaled_models = model[:, None] * (1 + self.gains[..., None] * v[:, None]).prod(axis=0)
        conditional_ln_l = replace(self, gains=0 * self.gains).compute_ln_l(scaled_models, data, whitener)
        ln_integrand = conditional_ln_l + (grid**2 - v**2).sum(axis=0) / 2
        grid_weights = np.outer(weights, weights).ravel() / (2 * np.pi * np.diag(cholesky).prod())
        return float(logsumexp(ln_integrand, b=grid_weights))

    def simulate_values(self, model: Array, residual: Array, rng: np.random.Generator) -> Array:
        """Draw v, and return the data that have this `residual` about `model`. All have shape (band_count,)."""
        scaled_model = model * (1 + self.gains * rng.normal(size=(2, 1))).prod(axis=0)
        is_lognormal = self.scales > 0
        ratio = np.exp(residual / np.where(is_lognormal, self.scales, np.inf))
        lognormal_values = (scaled_model + self.offsets) * ratio - self.offsets
        return np.asarray(np.where(is_lognormal, lognormal_values, scaled_model + residual))


@njit(cache=True, error_model="numpy")
def _marginalise_gains(
    models: Array, data: Array, offsets: Array, scales: Array, gains: Array, whitener: Array
) -> tuple[Array, Array, Array]:
    """Find the mode of v by Gauss-Newton steps. b and p index bands and points.

    Returns ln L (point_count,), the mode (2, point_count) and the Fisher matrix there (2, 2, point_count).
    """
    band_count, point_count = models.shape
    v, fisher, ln_l = np.zeros((2, point_count)), np.empty((2, 2, point_count)), np.empty(point_count)
    # Each row holds r, -dr/dv_1 and -dr/dv_2 for all points, so that one matrix product whitens them.
    rows = np.empty((band_count, 3 * point_count))
    step_count = _NEWTON_STEP_COUNT if np.any(gains) else 0
    # These bounds keep each factor 1 + g v positive.
    max_v_1, max_v_2 = 0.9 / np.abs(gains[0]).max(), 0.9 / np.abs(gains[1]).max()
    for step in range(step_count + 1):
        for b in range(band_count):
            g_1, g_2, x, s, row = gains[0, b], gains[1, b], offsets[b], scales[b], rows[b]
            for p in range(point_count):
                factor_1, factor_2 = 1 + g_1 * v[0, p], 1 + g_2 * v[1, p]
                scaled_model = models[b, p] * factor_1 * factor_2
                residual, slope = data[b] - scaled_model, models[b, p]
                if s > 0:
                    ratio = (scaled_model + x) / (data[b] + x)
                    clipped = max(ratio, _MIN_LOG_ARGUMENT)
                    residual = -s * (np.log(clipped) + ratio / clipped - 1)
                    slope = slope * s / ((data[b] + x) * clipped)
                row[p] = residual
                row[point_count + p], row[2 * point_count + p] = slope * g_1 * factor_2, slope * g_2 * factor_1
        whitened = whitener @ rows
        for p in range(point_count):
            v_1, v_2 = v[0, p], v[1, p]
            chi2, score_1, score_2, f_11, f_12, f_22 = v_1**2 + v_2**2, -v_1, -v_2, 1.0, 0.0, 1.0
            for b in range(band_count):
                r, j_1, j_2 = whitened[b, p], whitened[b, point_count + p], whitened[b, 2 * point_count + p]
                chi2, score_1, score_2 = chi2 + r * r, score_1 + j_1 * r, score_2 + j_2 * r
                f_11, f_12, f_22 = f_11 + j_1 * j_1, f_12 + j_1 * j_2, f_22 + j_2 * j_2
            determinant = f_11 * f_22 - f_12**2
            if step < step_count:
                v[0, p] = min(max(v_1 + (f_22 * score_1 - f_12 * score_2) / determinant, -max_v_1), max_v_1)
                v[1, p] = min(max(v_2 + (f_11 * score_2 - f_12 * score_1) / determinant, -max_v_2), max_v_2)
            else:
                value = -(chi2 + np.log(determinant)) / 2
                ln_l[p] = value if value < np.inf else -np.inf
                fisher[0, 0, p], fisher[0, 1, p], fisher[1, 0, p], fisher[1, 1, p] = f_11, f_12, f_12, f_22
    return ln_l, v, fisher
