"""SimAll, Planck's low-l EE likelihood: a tabulated ln P for each multipole (Planck 2018 V, A&A 641, A5)."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from numba import njit

from knotsky_hpc.foundations.arrays import Array
from knotsky_hpc.foundations.priors import Prior
from knotsky_hpc.foundations.windows import Spectra, Windows
from knotsky_hpc.likelihoods.batches import evaluate_single_point, to_band_major, validate_nuisance_values
from knotsky_hpc.likelihoods.interface import Likelihood, ReferenceLikelihood


@dataclass(frozen=True, eq=False)
class SimAll:
    """ln L = sum_l ln_probabilities[l, floor(D_l / (A_planck^2 step))], or -inf if an index is out of range.

    Attributes
    ----------
    windows
        One band for each multipole.
    nuisance
        The prior of the one parameter, the calibration A_planck, under any name.
    ln_probabilities
        Shape (ell_count, step_count).
    step
        The spacing of the table in D_l, in uK^2.
    reference
        The code that `exact` calls, if there is any.
    is_smooth
        Whether a quadratic B-spline, extrapolated linearly, replaces the piecewise-constant lookup.
    """

    windows: Windows
    nuisance: Mapping[str, Prior]
    ln_probabilities: Array
    step: float
    reference: ReferenceLikelihood | None
    is_smooth: bool = False

    @property
    def errors(self) -> Array:
        """Half the width, in uK^2, of the interval in which each multipole's ln P is within 1/2 of its maximum."""
        is_inside = self.ln_probabilities > self.ln_probabilities.max(axis=1, keepdims=True) - 0.5
        return np.asarray(self.step * is_inside.sum(axis=1) / 2)

    def __call__(self, bands: Array, nuisance: Mapping[str, Array]) -> Array:
        """Return ln L (point_count,) from D_l (point_count, ell_count) in uK^2."""
        (calibration_name,) = self.nuisance
        calibration = validate_nuisance_values(nuisance[calibration_name], len(bands))
        kernel = _compute_smooth_ln_l if self.is_smooth else _compute_ln_l
        return kernel(to_band_major(bands, len(self.ln_probabilities)), calibration, self.ln_probabilities, self.step)

    def exact(self, spectra: Spectra, nuisance: Mapping[str, float]) -> float:
        """Return ln L of one point by `reference`, unless the point is outside the table or `is_smooth` is set."""
        # clipy does not check its index: a negative one wraps around, and a large one raises an exception.
        if (
            (ln_l := evaluate_single_point(self, spectra, nuisance)) == -math.inf
            or self.is_smooth
            or not self.reference
        ):
            return ln_l
        return self.reference(spectra, nuisance)


def make_differentiable(likelihood: Likelihood) -> Likelihood:
    """Return a likelihood with the same windows and a continuous gradient, for optimisers. Only `SimAll` changes."""
    return replace(likelihood, is_smooth=True) if isinstance(likelihood, SimAll) else likelihood


@njit(cache=True, error_model="numpy")
def _compute_ln_l(bands: Array, calibration: Array, ln_probabilities: Array, step: float) -> Array:
    scale = 1 / (calibration**2 * step)
    # The margin keeps clipy's index in range too, although its arithmetic rounds differently.
    end = ln_probabilities.shape[1] * (1 - 1e-12)
    ln_l = np.zeros(bands.shape[1])
    for b in range(len(ln_probabilities)):
        row, band = ln_probabilities[b], bands[b]
        for p in range(len(ln_l)):
            position = band[p] * scale[p]
            ln_l[p] += row[np.uint32(position)] if 0 <= position < end else -np.inf
    return ln_l


@njit(cache=True, error_model="numpy")
def _compute_smooth_ln_l(bands: Array, calibration: Array, ln_probabilities: Array, step: float) -> Array:
    scale, max_index = 1 / (calibration**2 * step), ln_probabilities.shape[1] - 2
    ln_l = np.zeros(bands.shape[1])
    for b in range(len(ln_probabilities)):
        row, band = ln_probabilities[b], bands[b]
        for p in range(len(ln_l)):
            position = band[p] * scale[p]
            if not np.isfinite(position):
                ln_l[p] = -np.inf
                continue
            i = int(min(max(position, 1.0), max_index))
            x = position - i - 0.5
            clipped, curvature = min(max(x, -0.5), 0.5), row[i + 1] - 2 * row[i] + row[i - 1]
            ln_l[p] += row[i] + x * (row[i + 1] - row[i - 1]) / 2 + curvature * (clipped * (x - clipped / 2) + 0.125)
    return ln_l
