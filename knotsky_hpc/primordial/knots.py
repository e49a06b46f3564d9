"""Linear and cubic splines in A(ln k) whose knots are free (Knotted Sky I, section 2.3)."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from knotsky_hpc.foundations.arrays import Array, Indices, Mask
from knotsky_hpc.foundations.priors import Prior, Uniform
from knotsky_hpc.primordial.interface import LogPowerFunction, Spectrum
from knotsky_hpc.primordial.names import (
    DEFAULT_K_RANGE,
    KNOT_BASELINE,
    get_end_amplitude_names,
    get_knot_amplitude_names,
    get_knot_position_names,
)
from knotsky_hpc.primordial.parametric import repeat_grid
from knotsky_hpc.primordial.splines import evaluate_spline

_MODE_NAMES = ("last knot below k = 0.01", "last knot at k = 0.01 to 0.2", "last knot above k = 0.2")
_MODE_EDGES_LNK = np.log([0.01, 0.2])
# The CMB does not constrain P(k) outside this range of ln k.
_MEASURED_LNK = np.log([5e-5, 0.4])
# The root-mean-square change of A over that range which the data cannot detect.
_UNDETECTABLE_CHANGE = 1e-4
# A knot may lie this far outside `lnk_range`, so that a prior can end at a rounded value of ln k.
_LNK_TOLERANCE = 1e-3


@dataclass(frozen=True)
class KnotSpline(Spectrum):
    """LS_n or CS_n: a spline through n free knots and two end knots, which is constant beyond the end knots.

    The parameters are the positions lnk_1 to lnk_n, and then the amplitudes A_0 to A_(n+1).

    Attributes
    ----------
    knot_count
        n, the number of free knots.
    is_cubic
        Whether the spline is a natural cubic (CS_n) or linear (LS_n).
    lnk_min, lnk_max
        The fixed positions of the end knots, with k in 1/Mpc.
    """

    knot_count: int
    is_cubic: bool
    lnk_min: float = math.log(DEFAULT_K_RANGE[0])
    lnk_max: float = math.log(DEFAULT_K_RANGE[1])

    @property
    def ordered_parameters(self) -> list[str]:
        """The positions lnk_1 to lnk_n."""
        return get_knot_position_names(self.knot_count)

    @property
    def linear_parameters(self) -> list[str]:
        """The amplitudes A_0 to A_(n+1)."""
        return get_knot_amplitude_names(self.knot_count)

    @property
    def priors(self) -> Mapping[str, Prior]:
        """Positions that are uniform between the end knots, and amplitudes that are uniform on [-2, 4]."""
        return {
            **dict.fromkeys(self.ordered_parameters, Uniform(self.lnk_min, self.lnk_max)),
            **dict.fromkeys(self.linear_parameters, Uniform(-2.0, 4.0)),
        }

    @property
    def prior_families(self) -> Mapping[str, Sequence[str]]:
        """The key "A" sets every amplitude, and "lnk" every position."""
        return {"A": self.linear_parameters, "lnk": self.ordered_parameters}

    @property
    def lnk_range(self) -> tuple[float, float]:
        """The positions of the end knots."""
        return self.lnk_min, self.lnk_max

    @property
    def baseline(self) -> str:
        """LS_0, the spline with no free knots."""
        return KNOT_BASELINE

    @property
    def baseline_parameters(self) -> Mapping[str, str]:
        """The amplitudes of the end knots."""
        return get_end_amplitude_names(self.knot_count)

    @property
    def mode_names(self) -> Sequence[str]:
        """The ranges of k that `assign_modes` distinguishes, if there is a free knot."""
        return _MODE_NAMES if self.knot_count else ()

    def __call__(self, values: Array, lnk: Array) -> Array:
        """Return the spline at `lnk`."""
        positions, amplitudes = values[: self.knot_count], values[self.knot_count :]
        knot_lnk = np.empty((self.knot_count + 2, values.shape[1]))
        knot_lnk[0], knot_lnk[1:-1], knot_lnk[-1] = self.lnk_min, positions, self.lnk_max
        return evaluate_spline(knot_lnk, np.ascontiguousarray(amplitudes), lnk, self.is_cubic)

    def with_knot_count(self, knot_count: int) -> KnotSpline:
        """Return the same kind of spline with `knot_count` free knots."""
        return replace(self, knot_count=knot_count)

    def assign_modes(self, values: Array) -> Indices:
        """Label each point by whether its last knot lies below, within or above the best-measured range of k."""
        if not self.knot_count:
            return super().assign_modes(values)
        return np.asarray(np.searchsorted(_MODE_EDGES_LNK, values[self.knot_count - 1]))

    def is_ordered(self, values: Array) -> Mask:
        """Return whether each point's knots are sorted and lie between the end knots."""
        positions = values[: self.knot_count]
        is_inside = (positions > self.lnk_min - _LNK_TOLERANCE) & (positions < self.lnk_max + _LNK_TOLERANCE)
        return np.asarray(is_inside.all(axis=0) & (positions[1:] >= positions[:-1]).all(axis=0))

    def get_default_point(self, reference: LogPowerFunction, known: Mapping[str, float]) -> dict[str, float]:
        """Space the knots evenly between those whose positions are `known`, with amplitudes on `reference`."""
        known_lnk = {index: known[name] for index, name in enumerate(self.ordered_parameters, 1) if name in known}
        known_lnk = {0: self.lnk_min, **known_lnk, self.knot_count + 1: self.lnk_max}
        lnk = np.interp(np.arange(self.knot_count + 2), list(known_lnk), list(known_lnk.values()))
        return dict(zip(self.priors, [*lnk[1:-1].tolist(), *reference(lnk[:, None])[:, 0].tolist()], strict=True))

    def build_probe_points(self, reference: LogPowerFunction) -> Array:
        """Put every free knot below the measured range of k, and then above it, with A falling by 2 toward the end."""
        points = []
        for edge, end in zip(_MEASURED_LNK, self.lnk_range, strict=True):
            if self.knot_count and self.lnk_min < edge < self.lnk_max:
                positions = np.sort(np.linspace(edge, end, self.knot_count + 1)[:-1])
                lnk = np.array([self.lnk_min, *positions, self.lnk_max])
                change = self._project_to_unmeasured(positions, -2 * np.maximum((lnk - edge) / (end - edge), 0))
                points.append(np.concatenate([positions, reference(lnk[:, None])[:, 0] + change]))
        return np.reshape(points, (-1, len(self.priors))).T

    def _project_to_unmeasured(self, positions: Array, change: Array) -> Array:
        """Return the change of the amplitudes nearest to `change` that leaves A unchanged over the measured range.

        For a linear spline that is `change` itself. A cubic spline responds everywhere unless its knots cancel.
        """
        size = len(change)
        lnk = np.linspace(_MEASURED_LNK[0], _MEASURED_LNK[1], 64)
        basis = self(np.vstack([repeat_grid(positions, size), np.eye(size)]), repeat_grid(lnk, size))
        return np.linalg.solve(np.eye(size) + basis.T @ basis / (len(basis) * _UNDETECTABLE_CHANGE**2), change)
