"""The Hubble parameter h that gives an acoustic angle, 100 theta_s = 100 r_s / D_M at recombination."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from knotsky_hpc.foundations.arrays import Array
from knotsky_hpc.theory.boltzmann.configuration import solve_thermodynamics
from knotsky_hpc.theory.boltzmann.extension import CosmologyExtension
from knotsky_hpc.theory.boltzmann.solver import ClassComputationError
from knotsky_hpc.theory.coordinates import BASE_COSMOLOGY_ROWS, H_ROW
from knotsky_hpc.theory.emulator.layout import REFERENCE_THETA_S, ScaleOutput
from knotsky_hpc.theory.emulator.matter_transfer import MatterTransfer
from knotsky_hpc.theory.emulator.series import ChebyshevSeries
from knotsky_hpc.theory.emulator.specification import SHIPPED_SPECIFICATION
from knotsky_hpc.theory.emulator.table import EmulatorTable, load_emulator

# d ln theta_s / d ln h at fixed physical densities, near Planck's best fit.
_TYPICAL_SLOPE = 0.19
_INITIAL_LN_H = -0.4
# A fixed count makes each point's result independent of the rest of its batch.
_SECANT_STEP_COUNT = 4
_LN_H_TOLERANCE = 1e-6
_LN_H_LIMITS = (math.log(0.05), math.log(5.0))
_MAX_CLASS_STEP_COUNT = 20


@dataclass(frozen=True)
class AcousticAngle:
    """The emulated 100 theta_s, on batches. Cosmologies have the shape (parameter_count, point_count).

    Beyond the emulator's range of h the angle is extrapolated as a power of h. So every angle has a solution, and one
    that the emulator does not cover is recognised by its h.
    """

    extension: CosmologyExtension
    emulator: EmulatorTable | None = None
    """None selects the shipped emulator."""

    @property
    def is_approximate(self) -> bool:
        """Whether `emulator` was not trained for `extension`, so that the base cosmology's angle is used."""
        return (self.emulator.specification if self.emulator else SHIPPED_SPECIFICATION).extension != self.extension

    def compute_angle(self, cosmology: Array) -> Array:
        """Return 100 theta_s, of shape (point_count,)."""
        return np.exp(self._compute_ln_angle(cosmology.copy(), np.log(cosmology[H_ROW])))

    def solve_h(self, cosmology: Array, theta_s_100: Array) -> Array:
        """Return the h, of shape (point_count,), that gives these angles. The row of h in `cosmology` is ignored."""
        cosmology, target = cosmology.copy(), np.log(theta_s_100)
        ln_h, slope = np.full(len(target), _INITIAL_LN_H), np.full(len(target), _TYPICAL_SLOPE)
        residual = self._compute_ln_angle(cosmology, ln_h) - target
        for _ in range(_SECANT_STEP_COUNT - 1):
            step = -residual / slope
            ln_h += step
            previous, residual = residual, self._compute_ln_angle(cosmology, ln_h) - target
            np.divide(residual - previous, step, out=slope, where=np.abs(step) > 1e-10)
            np.clip(slope, 0.02, 1, out=slope)
        return np.asarray(np.exp(np.clip(ln_h - residual / slope, *_LN_H_LIMITS)))

    @cached_property
    def _interpolant(self) -> tuple[MatterTransfer, ChebyshevSeries]:
        emulator = self.emulator if self.emulator and not self.is_approximate else load_emulator()
        return emulator.transfer, emulator.scales.select_outputs(np.array([ScaleOutput.ANGLE]))

    def _compute_ln_angle(self, workspace: Array, ln_h: Array) -> Array:
        """Return ln(100 theta_s). Overwrites the row of h in `workspace`."""
        transfer, series = self._interpolant
        bounds = transfer.variable_transform
        covered_ln_h = np.clip(ln_h, np.log(bounds.low[H_ROW]), np.log(bounds.high[H_ROW]))
        workspace[H_ROW] = np.exp(covered_ln_h)
        cosmology = workspace[BASE_COSMOLOGY_ROWS] if self.is_approximate else workspace
        ln_angle = series(transfer.compute_variables(cosmology))[0] + math.log(100 * REFERENCE_THETA_S)
        return np.asarray(ln_angle + _TYPICAL_SLOPE * (ln_h - covered_ln_h))


def compute_exact_angle(cosmology: Mapping[str, float], extension: CosmologyExtension) -> float:
    """Return 100 theta_s from CLASS. Raise `ClassComputationError` where CLASS rejects the cosmology."""
    with solve_thermodynamics(cosmology, extension) as solver:
        return float(solver.theta_s_100)


def solve_exact_h(cosmology: Mapping[str, float], extension: CosmologyExtension, theta_s_100: float) -> float:
    """Return the h at which CLASS gives `theta_s_100`, by the secant method. Any h in `cosmology` is ignored.

    Raises `ClassComputationError` if there is none between 0.05 and 5.
    """
    from scipy.optimize import root_scalar

    @cache
    def compute_residual(ln_h: float) -> float:
        if not _LN_H_LIMITS[0] < ln_h < _LN_H_LIMITS[1]:
            raise ClassComputationError(f"no h between 0.05 and 5 gives theta_s_100 = {theta_s_100:g}")
        return math.log(compute_exact_angle({**cosmology, "h": math.exp(ln_h)}, extension) / theta_s_100)

    # The offset keeps the secant's two starting points apart when the first is already the solution.
    second_ln_h = _INITIAL_LN_H - float(np.clip(compute_residual(_INITIAL_LN_H) / _TYPICAL_SLOPE, -1, 1)) + 1e-4
    solution = root_scalar(
        lambda ln_h: compute_residual(float(ln_h)),
        x0=_INITIAL_LN_H,
        x1=second_ln_h,
        xtol=_LN_H_TOLERANCE,
        maxiter=_MAX_CLASS_STEP_COUNT,
    )
    if not solution.converged:
        raise ClassComputationError(f"the search for the h that gives theta_s_100 = {theta_s_100:g} did not converge")
    return math.exp(solution.root)
