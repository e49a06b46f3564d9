"""The difference dA between the hemispheres' spectra A = ln(1e10 P): A_north = A + dA / 2, and A_south = A - dA / 2."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from knotsky_hpc.config.maps import AsymmetrySettings
from knotsky_hpc.foundations.arrays import Array
from knotsky_hpc.primordial.parametric import repeat_grid
from knotsky_hpc.primordial.splines import evaluate_spline

HEMISPHERE_SIGNS = {"north": 1, "south": -1}


def interpolate_difference(k: Sequence[float], dA: Array, lnk: Array) -> Array:
    """Interpolate dA linearly in ln k. It is constant beyond the first and the last node.

    Parameters
    ----------
    k
        The increasing positions of the nodes, in 1/Mpc.
    dA
        The values at the nodes, of shape (node_count, point_count).
    lnk
        ln(k Mpc) at which to evaluate, of shape (k_count, point_count).

    Returns
    -------
    dA in the shape of `lnk`.
    """
    return evaluate_spline(repeat_grid(np.log(k), dA.shape[1]), dA, lnk, False)


def get_hemisphere_sign(likelihood_name: str) -> int:
    """Return +1 for a name such as "map.north.pixels", -1 for the south, and 0 for any other likelihood."""
    return next((sign for side, sign in HEMISPHERE_SIGNS.items() if f"map.{side}." in likelihood_name), 0)


@dataclass(frozen=True)
class HemisphereOffset:
    """The function +-dA(ln k) / 2 of one simulated hemisphere. It is hashable, so that its spectra can be cached."""

    k: tuple[float, ...]
    values: tuple[float, ...]

    @classmethod
    def from_asymmetry(cls, asymmetry: AsymmetrySettings, sign: int) -> Self:
        """Return the offset of the northern hemisphere for `sign` = +1, and of the southern for -1."""
        return cls(tuple(asymmetry.k), tuple(np.resize(asymmetry.dA, len(asymmetry.k)) * sign / 2))

    def __call__(self, lnk: Array) -> Array:
        """Return the offset to A at `lnk`, both of shape (k_count, point_count)."""
        return interpolate_difference(self.k, repeat_grid(np.array(self.values), lnk.shape[1]), lnk)
