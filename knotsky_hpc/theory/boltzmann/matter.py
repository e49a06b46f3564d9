"""CLASS's linear matter spectrum today, as a transfer function that applies to any P(k)."""

from dataclasses import dataclass
from typing import Annotated, Any, Self

import numpy as np
from scipy.interpolate import CubicSpline

from knotsky_hpc.foundations.arrays import Array
from knotsky_hpc.foundations.storage.formats import stored_as, stored_class
from knotsky_hpc.foundations.windows import MATTER_K
from knotsky_hpc.primordial.interface import LogPowerFunction
from knotsky_hpc.primordial.parametric import repeat_grid


@stored_class("ExactMatterTransfer")
@dataclass(frozen=True)
class ExactMatterTransfer:
    """The ratio of one matter spectrum at `MATTER_K` to the primordial spectrum.

    CLASS splines its own matter spectrum through 10 points a decade, which would smooth a feature. So only this ratio
    is interpolated, and the primordial factor is applied afterwards.

    Attributes
    ----------
    scale
        The wavenumbers, in 1/Mpc, are `scale * MATTER_K`. It is h times a survey's dilation of lengths.
    ln_transfer
        ln(P_matter / Mpc^3) - ln(1e10 P), of shape (len(MATTER_K),).
    """

    scale: Annotated[float, stored_as("scale")]
    ln_transfer: Annotated[Array, stored_as("ln_transfer")]

    @classmethod
    def from_solver(cls, solver: Any, dilation: float, log_power: LogPowerFunction) -> Self:
        """Read a computed `classy.Class` whose primordial spectrum is `log_power`, a batch of one."""
        k, scale = np.array(solver.pt.k[0][1 : solver.pt.k_size_pk - 1]), dilation * solver.h()
        power = np.ravel(solver.get_pk_all(k, 0.0, nonlinear=False))
        spline = CubicSpline(np.log(k), np.log(power) - log_power(np.log(k)[:, None])[:, 0], bc_type="natural")
        lnk = np.log(scale * MATTER_K)
        clipped = np.clip(lnk, *np.log(k[[0, -1]]))
        return cls(float(scale), spline(clipped) + spline(clipped, 1) * (lnk - clipped))

    def compute_spectrum(self, log_power: LogPowerFunction, point_count: int) -> Array:
        """Return the matter spectra (point_count, len(MATTER_K)), in (Mpc/h)^3, for a batch of ln(1e10 P)."""
        lnk = repeat_grid(np.log(self.scale * MATTER_K), point_count)
        return np.asarray(self.scale**3 * np.exp(self.ln_transfer + log_power(lnk).T))
