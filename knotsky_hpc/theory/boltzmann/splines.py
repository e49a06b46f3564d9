"""Splines as linear operators: CLASS's interpolation in l and integration in k, and the adjoint of interpolation."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.interpolate import BSpline, CubicSpline, make_interp_spline
from scipy.sparse import csr_array
from scipy.sparse.linalg import SuperLU, splu

from knotsky_hpc.foundations.arrays import Array


def interpolate_cl(known_ell: Array, cl: Array, lmax: int) -> Array:
    """Interpolate C_l as CLASS does: by a cubic spline whose end slopes are those of parabolas through three points.

    Parameters
    ----------
    known_ell
        The multipoles of `cl`, from 2, of shape (ell_count,).
    cl
        Shape (ell_count, ...).
    lmax
        The last multipole of the result.

    Returns
    -------
    Shape (lmax + 1, ...), with zeros at l = 0 and 1.
    """
    slopes = np.gradient(cl, known_ell, axis=0, edge_order=2)
    values = CubicSpline(known_ell, cl, bc_type=((1, slopes[0]), (1, slopes[-1])))(np.arange(lmax + 1.0))
    values[:2] = 0
    return np.asarray(values)


def compute_spline_quadrature(x: Array) -> Array:
    """Return the weights w for which w @ y is the integral of the cubic spline through the points (x, y)."""
    knots, collocation = _factorise_collocation(x, 3)
    return np.asarray(collocation.solve((knots[4:] - knots[:-4]) / 4, "T"))


@dataclass(frozen=True)
class InterpolationAdjoint:
    """The map from weights c at points x to weights w at nodes, with w @ f(nodes) = c @ f(x) for any spline f."""

    basis: csr_array
    collocation: SuperLU[np.float64]

    @classmethod
    def from_nodes(cls, nodes: Array, x: Array, degree: int) -> Self:
        """Build it for splines of an odd `degree` through `nodes`, which span `x`."""
        knots, collocation = _factorise_collocation(nodes, degree)
        return cls(csr_array(BSpline.design_matrix(x, knots, degree).T), collocation)

    def __call__(self, weights: Array) -> Array:
        """Return the weights (node_count, ...) that are equivalent to `weights` (len(x), ...)."""
        columns = self.collocation.solve(self.basis @ weights.reshape(len(weights), -1), "T")
        return np.asarray(columns).reshape(-1, *weights.shape[1:])


def _factorise_collocation(nodes: Array, degree: int) -> tuple[Array, SuperLU[np.float64]]:
    """Return the knots of a not-a-knot spline, and the LU factors of the map from its coefficients to its values."""
    knots = make_interp_spline(nodes, nodes, degree).t
    return knots, splu(BSpline.design_matrix(nodes, knots, degree).tocsc())
