"""The smoothing spline of Verde & Peiris (2008): a natural cubic spline in P itself, and its roughness penalty."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numba import njit
from scipy.interpolate import CubicSpline

from knotsky_hpc.foundations.arrays import Array
from knotsky_hpc.foundations.priors import Prior, Uniform
from knotsky_hpc.primordial.interface import LogPowerFunction, Spectrum

POWER_UNIT = 1e-9
"""The spline interpolates the scaled power p = P / POWER_UNIT."""
MIN_SCALED_POWER = 0.01
"""p is clipped below at this value between the end knots, where a cubic could be negative."""
# In 1/Mpc. Two knots lie below l = 100 and three above, as in the paper's WMAP analysis. The sixth covers small-scale
# CMB and galaxy data.
_DEFAULT_KNOTS_K = (2e-4, 3e-3, 0.015, 0.035, 0.07, 0.2)
# The power-law extrapolation beyond an end knot changes A by at most this much.
_MAX_EXTRAPOLATION = 30.0
# `lnk_range` extends this far beyond each end knot, which is a factor of about 2 in k.
_LNK_MARGIN = 0.7


@dataclass(frozen=True)
class SmoothingSpline(Spectrum):
    """A natural cubic spline p(ln k) through the parameters P_i, extrapolated beyond each end as the tangent power law.

    Attributes
    ----------
    lnk
        The fixed, increasing positions of the knots, with k in 1/Mpc.
    penalty
        The weight lambda. The penalty is subtracted from ln L: Eq. 2 of the paper has the wrong sign.
    """

    lnk: tuple[float, ...]
    penalty: float = 0.0

    @classmethod
    def from_knots(cls, knots: int | Sequence[float] = len(_DEFAULT_KNOTS_K), penalty: float = 0.0) -> SmoothingSpline:
        """Build the spline from the knots' k in 1/Mpc, or from their number.

        5 or 6 knots take the default positions. Any other number is spaced evenly in ln k from 2e-4 to 0.2 /Mpc.
        """
        if isinstance(knots, int):
            k_min, *_, k_max = _DEFAULT_KNOTS_K
            knots = _DEFAULT_KNOTS_K[:knots] if knots in (5, 6) else np.geomspace(k_min, k_max, knots).tolist()
        return cls(tuple(map(math.log, knots)), penalty)

    @property
    def priors(self) -> Mapping[str, Prior]:
        """P_i, the value of p at each knot."""
        return {f"P_{i}": Uniform(0.1, 8.0) for i in range(len(self.lnk))}

    @property
    def prior_families(self) -> Mapping[str, Sequence[str]]:
        """The key "P" sets every P_i."""
        return {"P": list(self.priors)}

    @property
    def linear_parameters(self) -> Sequence[str]:
        """Every P_i."""
        return list(self.priors)

    @property
    def lnk_range(self) -> tuple[float, float]:
        """The range of the knots, with a margin at each end."""
        return self.lnk[0] - _LNK_MARGIN, self.lnk[-1] + _LNK_MARGIN

    def with_penalty(self, penalty: float) -> SmoothingSpline:
        """Return the same spline with lambda = `penalty`."""
        return replace(self, penalty=penalty)

    def get_default_point(
        self,
        reference: LogPowerFunction,
        known: Mapping[str, float],  # noqa: ARG002
    ) -> dict[str, float]:
        """Return the P_i that lie on `reference`."""
        power = 1e-10 * np.exp(reference(np.array(self.lnk)[:, None])[:, 0])
        return dict(zip(self.priors, (power / POWER_UNIT).tolist(), strict=True))

    @cached_property
    def _basis(self) -> CubicSpline:
        return CubicSpline(self.lnk, np.eye(len(self.lnk)), bc_type="natural")

    @cached_property
    def roughness(self) -> Array:
        """R (2 * segment_count, knot_count), such that the integral of (d^2 p / d ln k^2)^2 over ln k is |R p|^2.

        The second derivative is linear in each segment, so two Gauss-Legendre nodes integrate its square exactly.
        """
        half_widths = np.diff(self.lnk)[:, None] / 2
        nodes = np.array(self.lnk[:-1])[:, None] + half_widths * (1 + np.array([-1, 1]) / math.sqrt(3))
        return np.asarray(np.sqrt(half_widths)[..., None] * self._basis(nodes, 2)).reshape(-1, len(self.lnk))

    @cached_property
    def _coefficient_matrices(self) -> tuple[Array, Array]:
        """The maps from the P_i to the cubics (segment_count, 4, knot_count) and to the end slopes (2, knot_count)."""
        return np.ascontiguousarray(self._basis.c.swapaxes(0, 1)), self._basis([self.lnk[0], self.lnk[-1]], 1)

    def __call__(self, values: Array, lnk: Array) -> Array:
        """Return A = ln(1e10 POWER_UNIT p) at `lnk`."""
        cubic_matrix, slope_matrix = self._coefficient_matrices
        end_tilts = slope_matrix @ values / np.maximum(values[[0, -1]], MIN_SCALED_POWER)
        power, log_power = _evaluate_segments(
            np.array(self.lnk, lnk.dtype),
            (cubic_matrix @ values).astype(lnk.dtype),
            end_tilts.astype(lnk.dtype),
            np.ascontiguousarray(lnk),
        )
        # NumPy's logarithm is vectorised, and numba's is not.
        log_power += np.log(power, out=power)
        return log_power


@njit(cache=True, fastmath=True)
def _evaluate_segments(knots: Array, cubics: Array, tilts: Array, lnk: Array) -> tuple[Array, Array]:
    """Return 1e10 P at `lnk` clipped to the range of `knots`, and the change in A from there to `lnk`.

    `cubics` (segment_count, 4, point_count) has the highest power first. `tilts` (2, point_count) is d ln p / d ln k
    at the end knots. `lnk` and both results have the shape (k_count, point_count).
    """
    real, last = lnk.dtype.type, len(knots) - 1
    power, offset = np.empty_like(lnk), np.empty_like(lnk)
    for j in range(len(lnk)):
        power_row, offset_row, x = power[j], offset[j], lnk[j]
        x_min, x_max = x[0], x[0]
        for p in range(len(x)):
            x_min, x_max = min(x_min, x[p]), max(x_max, x[p])
            change = tilts[0, p] * min(x[p] - knots[0], real(0)) + tilts[1, p] * max(x[p] - knots[last], real(0))
            offset_row[p], power_row[p] = max(min(change, real(_MAX_EXTRAPOLATION)), real(-_MAX_EXTRAPOLATION)), 0
        for i in range(last):
            if (i > 0 and knots[i] > x_max) or (i < last - 1 and knots[i + 1] < x_min):
                continue
            cubic, start = cubics[i], knots[i]
            for p in range(len(x)):
                t = min(max(x[p], knots[0]), knots[last]) - start
                value = ((cubic[0, p] * t + cubic[1, p]) * t + cubic[2, p]) * t + cubic[3, p]
                power_row[p] = real(1e10 * POWER_UNIT) * max(value, real(MIN_SCALED_POWER)) if t >= 0 else power_row[p]
    return power, offset
