"""Commander, Planck's low-l TT likelihood (Planck 2018 V, A&A 641, A5).

It is the Gaussianised Blackwell-Rao estimator of Rudjord et al. (2009, ApJ 692, 1669).
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numba import njit

from knotsky_hpc.foundations.arrays import Array, Indices
from knotsky_hpc.foundations.priors import Prior
from knotsky_hpc.foundations.windows import Spectra, Windows
from knotsky_hpc.likelihoods.batches import to_band_major, validate_nuisance_values
from knotsky_hpc.likelihoods.interface import ReferenceLikelihood

CELL_BITS = 42
"""Shifting the bits of a positive float64 right by this count gives the index of a *cell*: an interval at most 0.1%
wide. This locates a spline piece without a logarithm or a search."""

# The columns of `CommanderSplines.pieces`.
_START, _CONSTANT, _LINEAR, _QUADRATIC, _CUBIC = range(5)
# Planck's tables clip x at plus and minus this value.
_MAX_X = 5


class CommanderSplines(NamedTuple):
    """The Gaussianising transform x_l(D_l) - mu_l of each multipole, as a cubic spline in D_l (uK^2).

    Attributes
    ----------
    bounds
        Shape (ell_count, 2): the minimum and maximum D_l that clik accepts.
    pieces
        Shape (ell_count, piece_count, 5): the D_l at which a piece starts, then its coefficients in ascending powers
        of the distance from that start.
    first_cell
        Shape (ell_count,): the cell that contains the lower bound. See `CELL_BITS`.
    piece_of_cell
        Shape (ell_count, cell_count): the piece in which each cell starts, with cells counted from `first_cell`.
    """

    bounds: Array
    pieces: Array
    first_cell: Indices
    piece_of_cell: Indices


@dataclass(frozen=True, eq=False)
class Commander:
    """ln L = -(x - mu)^T C^-1 (x - mu) / 2 + sum_l ln(dx_l / dD_l) - offset, with x_l evaluated at D_l / A_planck^2.

    Attributes
    ----------
    windows
        One band for each multipole.
    whitener
        The inverse Cholesky factor of C, of shape (ell_count, ell_count).
    offset
        The constant that gives clik's normalisation.
    reference
        The code that `exact` calls.
    """

    windows: Windows
    nuisance: Mapping[str, Prior]
    splines: CommanderSplines
    whitener: Array
    offset: float
    reference: ReferenceLikelihood

    @property
    def errors(self) -> Array:
        """The derivative dD_l / dx_l at x_l = mu_l, in uK^2."""
        pieces = self.splines.pieces
        central_pieces = np.abs(pieces[..., _CONSTANT]).argmin(axis=1)
        return np.asarray(1 / pieces[np.arange(len(pieces)), central_pieces, _LINEAR])

    def __call__(self, bands: Array, nuisance: Mapping[str, Array]) -> Array:
        """Return ln L (point_count,) from D_l (point_count, ell_count) in uK^2. It is -inf outside the bounds."""
        (calibration_name,) = self.nuisance
        calibration = validate_nuisance_values(nuisance[calibration_name], len(bands))
        bands = to_band_major(bands, len(self.whitener))
        return _compute_ln_l(bands, calibration, *self.splines, self.whitener, self.offset)

    def exact(self, spectra: Spectra, nuisance: Mapping[str, float]) -> float:
        """Return ln L of one point by `reference`."""
        return self.reference(spectra, nuisance)


def build_splines(grid: Array, x: Array, curvature: Array, mu: Array) -> CommanderSplines:
    """Convert Planck's tables to polynomial pieces with a lookup table.

    Parameters
    ----------
    grid, x, curvature
        Shape (ell_count, node_count): increasing D_l in uK^2, and x and d^2x / dD_l^2 at those nodes.
    mu
        The mean of x, of shape (ell_count,).
    """
    width = np.diff(grid)
    slope = np.diff(x) / width - width * (2 * curvature[:, :-1] + curvature[:, 1:]) / 6
    columns = [grid[:, :-1], x[:, :-1] - mu[:, None], slope, curvature[:, :-1] / 2, np.diff(curvature) / (6 * width)]

    # The slope is meaningless where x is clipped. clik's bounds lie three nodes inside the clipped ones.
    nodes = np.arange(grid.shape[1])
    lowest_nodes = np.where(abs(x + _MAX_X) < 1e-4, nodes, -1).max(axis=1) + 3
    highest_nodes = np.where(abs(x - _MAX_X) < 1e-4, nodes, len(nodes)).min(axis=1) - 3
    bounds = np.take_along_axis(grid, np.column_stack([lowest_nodes, highest_nodes]), axis=1)

    first_cell, last_cell = (bounds.view(np.int64) >> CELL_BITS).T
    cells = np.minimum(first_cell[:, None] + np.arange((last_cell - first_cell).max() + 1), last_cell[:, None])
    cell_starts = (cells << CELL_BITS).view(np.float64)
    piece_of_cell = np.array([np.searchsorted(row, starts) - 1 for row, starts in zip(grid, cell_starts, strict=True)])
    return CommanderSplines(bounds, np.stack(columns, axis=-1), first_cell.copy(), piece_of_cell.astype(np.uint16))


@njit(cache=True, error_model="numpy")
def _compute_ln_l(
    bands: Array,
    calibration: Array,
    bounds: Array,
    pieces: Array,
    first_cell: Indices,
    piece_of_cell: Indices,
    whitener: Array,
    offset: float,
) -> Array:
    """Evaluate the formula of `Commander`. b, p and i index multipoles, points and spline pieces."""
    band_count, point_count = bands.shape
    scale = 1 / calibration**2
    x = np.zeros((band_count, point_count))
    jacobian = np.ones(point_count)
    for b in range(band_count):
        low, high, cell_offset, band, spline = bounds[b, 0], bounds[b, 1], first_cell[b], bands[b], pieces[b]
        for p in range(point_count):
            power = np.float64(band[p] * scale[p])
            if not low <= power <= high:
                jacobian[p] = 0
                continue
            # Planck's pieces are at least 0.19% wide, so a cell overlaps at most two.
            i = np.uint64(piece_of_cell[b, np.uint64((power.view(np.int64) >> CELL_BITS) - cell_offset)])
            i += np.uint64(power > spline[i + np.uint64(1), _START])
            t = power - spline[i, _START]
            linear, quadratic, cubic = spline[i, _LINEAR], spline[i, _QUADRATIC], spline[i, _CUBIC]
            x[b, p] = spline[i, _CONSTANT] + t * (linear + t * (quadratic + t * cubic))
            jacobian[p] *= max(linear + t * (2 * quadratic + 3 * t * cubic), 0.0)
    whitened = whitener @ x
    ln_l = np.log(jacobian) - offset
    for b in range(band_count):
        for p in range(point_count):
            ln_l[p] -= whitened[b, p] ** 2 / 2
    return ln_l
