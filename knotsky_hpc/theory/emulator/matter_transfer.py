"""Batched interpolation of the ratio of the matter spectrum to the primordial spectrum."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numba import njit
from scipy.interpolate import CubicSpline

from knotsky_hpc.foundations.arrays import Array
from knotsky_hpc.theory.emulator.layout import ScaleOutput
from knotsky_hpc.theory.emulator.series import ChebyshevSeries, VariableTransform, merge_series
from knotsky_hpc.theory.emulator.specification import EmulatorSpecification

# ln_A_s and n_s.
_FIDUCIAL_POWER_LAW = np.array([[3.1], [0.965]])


@dataclass(frozen=True)
class MatterTransfer:
    """ln(P_matter / P) as a cubic spline in ln(k r_drag), whose values and slopes are linear in a few modes."""

    variable_transform: VariableTransform
    modes: ChebyshevSeries
    """Its outputs are ln r_drag, and then the modes."""
    nodes: Array
    basis: Array
    """The values and the slopes, of shape (2, node_count, mode_count)."""

    @classmethod
    def from_series(
        cls, specification: EmulatorSpecification, scales: ChebyshevSeries, nodes: Array, matter: ChebyshevSeries
    ) -> Self:
        """Build it from the fields `scales`, `matter_nodes` and `matter` of an `EmulatorTable`."""
        left, singular_values, right = np.linalg.svd(matter.coefficients, full_matrices=False)
        is_kept, ln_nodes = singular_values > 1e-10, np.log(nodes)
        ln_r_drag = ChebyshevSeries(scales.exponents, scales.coefficients[:, [ScaleOutput.R_DRAG]])
        modes = ChebyshevSeries(matter.exponents, left[:, is_kept] * singular_values[is_kept])
        basis = np.stack([right[is_kept].T, CubicSpline(ln_nodes, right[is_kept].T)(ln_nodes, 1)])
        return cls(VariableTransform(specification), merge_series([ln_r_drag, modes]), ln_nodes, basis)

    def compute_variables(self, cosmology: Array) -> Array:
        """Return the series' variables at a fiducial power law, for quantities that do not depend on P(k)."""
        power_law = np.repeat(_FIDUCIAL_POWER_LAW, cosmology.shape[1], axis=1)
        return self.variable_transform(self.variable_transform.make_coordinates(cosmology, power_law))

    def __call__(self, cosmology: Array, lnk: Array) -> Array:
        """Return ln(P_matter / P), with P_matter in Mpc^3, at `lnk` (k_count, point_count), with k in 1/Mpc."""
        outputs = self.modes(self.compute_variables(cosmology))
        ln_r_drag, modes = outputs[0], outputs[1:]
        values, slopes = self.basis @ modes
        return _interpolate_hermite(self.nodes, values, slopes, lnk, ln_r_drag)


@njit(cache=True, fastmath=True, error_model="numpy")
def _interpolate_hermite(nodes: Array, values: Array, slopes: Array, lnk: Array, shift: Array) -> Array:
    """Evaluate the cubic Hermite spline (node_count, point_count) at `lnk` + `shift`, with linear extrapolation."""
    out, widths = np.empty(lnk.shape), nodes[1:] - nodes[:-1]
    inverse_widths, cells, last_cell = 1 / widths, np.zeros(len(shift), np.int64), len(nodes) - 2
    for j in range(len(lnk)):
        for p in range(len(shift)):
            x, i = lnk[j, p] + shift[p], cells[p]
            while i < last_cell and x > nodes[i + 1]:
                i += 1
            while i > 0 and x < nodes[i]:
                i -= 1
            cells[p], t = i, (x - nodes[i]) * inverse_widths[i]
            left_slope, right_slope = slopes[i, p] * widths[i], slopes[i + 1, p] * widths[i]
            rise = values[i + 1, p] - values[i, p]
            if t < 0:
                out[j, p] = values[i, p] + t * left_slope
            elif t > 1:
                out[j, p] = values[i + 1, p] + (t - 1) * right_slope
            else:
                cubic = left_slope + right_slope - 2 * rise
                out[j, p] = values[i, p] + t * (left_slope + t * (rise - left_slope - cubic + t * cubic))
    return out
