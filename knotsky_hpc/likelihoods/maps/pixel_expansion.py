"""The low-l likelihood of a map, with a fast expansion of the pixel likelihood for sampling.

In the notation of `pixel_modes`, the diagonal block of G for one multipole gives the exact ln L as a function of that
multipole's delta, its *curve*. The off-diagonal blocks give cross terms, which are kept to second order in variables
that stay bounded for any delta:

    ln L = ln L_fiducial + sum_l curve_l(delta_l) + sum_i u_i^T X_i u_i,    u_i = delta / (1 + damping_i delta).

The two values of i are the quadratic form and the determinant.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, Self

import numpy as np
from numba import njit
from scipy.interpolate import CubicSpline

from knotsky_hpc.foundations.arrays import Array, Indices
from knotsky_hpc.foundations.priors import Prior
from knotsky_hpc.foundations.storage.formats import stored_as, stored_class
from knotsky_hpc.foundations.windows import Spectra, Windows
from knotsky_hpc.likelihoods.batches import to_band_major
from knotsky_hpc.likelihoods.maps.pixel import PixelData
from knotsky_hpc.likelihoods.maps.pixel_modes import ModeCoupling, compute_free_modes, get_mode_coupling

# The curves are cubic splines in ln(1 + delta), on equal intervals from -_MAX_LN_RATIO to _MAX_LN_RATIO.
_MAX_LN_RATIO, _INTERVAL_COUNT = 16.0, 256
# A damping below 1 keeps u finite at delta = -1.
_MAX_DAMPING = 0.9


@stored_class("Expansion")
@dataclass(frozen=True, eq=False)
class PixelExpansion:
    """The coefficients of the expansion.

    Attributes
    ----------
    ell
        The free multipoles, of shape (ell_count,).
    fiducial_ln_l, chi2
        Scalars: ln L and d^T C^-1 d for the fiducial spectrum.
    curves
        Shape (ell_count, interval_count, 4): spline coefficients, in descending powers.
    damping
        Shape (2, ell_count).
    cross_terms
        X, of shape (2, ell_count, ell_count), with zero diagonals.
    errors
        The conditional standard deviation of each ln D_l, from the Fisher matrix.
    """

    ell: Annotated[Indices, stored_as("ell")]
    fiducial_ln_l: Annotated[Array, stored_as("level")]
    chi2: Annotated[Array, stored_as("chi2")]
    curves: Annotated[Array, stored_as("curves")]
    damping: Annotated[Array, stored_as("damping")]
    cross_terms: Annotated[Array, stored_as("cross")]
    errors: Annotated[Array, stored_as("errors")]


def expand_pixel_likelihood(data: PixelData, lmin: int, lmax: int) -> PixelExpansion:
    """Expand ln L about `data.fiducial` in the multipoles lmin <= l <= lmax."""
    fiducial_ln_l, values, modes = data.whiten_vectors(data.fiducial, compute_free_modes(data, lmin, lmax))
    coupling = ModeCoupling(np.arange(lmin, lmax + 1), modes.T @ modes)
    return _build_expansion(coupling, values @ modes, fiducial_ln_l, float(values @ values))


def _build_expansion(coupling: ModeCoupling, projection: Array, fiducial_ln_l: float, chi2: float) -> PixelExpansion:
    G, first_modes = coupling.gram_matrix, coupling.edges[:-1]
    nodes = np.linspace(-_MAX_LN_RATIO, _MAX_LN_RATIO, _INTERVAL_COUNT + 1)
    delta, curves = np.expm1(nodes)[:, None], []
    blocks = zip(np.split(projection, first_modes[1:]), coupling.block_eigensystems, strict=True)
    for block_projection, (eigenvalues, eigenvectors) in blocks:
        variance_ratio = 1 + delta * np.clip(eigenvalues, 0, 1)
        quadratic = delta * (block_projection @ eigenvectors) ** 2 / variance_ratio
        curves.append((quadratic - np.log(variance_ratio)).sum(axis=1) / 2)

    def sum_blocks(matrix: Array) -> Array:
        return np.add.reduceat(np.add.reduceat(matrix, first_modes, axis=0), first_modes, axis=1)

    fisher = sum_blocks(G**2) / 2
    cross_terms = np.array([-sum_blocks(G * np.outer(projection, projection)) / 2, fisher / 2])
    # This damping also reproduces the mean third-order term when neighbouring multipoles vary coherently.
    block_traces = np.add.reduceat(np.diag(G), first_modes)
    coherent_coupling = 2 * np.diag(fisher) / block_traces + 2 * fisher.sum(axis=1) / block_traces
    return PixelExpansion(
        ell=coupling.ell,
        fiducial_ln_l=np.asarray(fiducial_ln_l),
        chi2=np.asarray(chi2),
        curves=np.ascontiguousarray(CubicSpline(nodes, curves, axis=1).c.T),
        damping=np.minimum(np.array([coherent_coupling / 2, coherent_coupling / 3]), _MAX_DAMPING),
        cross_terms=cross_terms * (1 - np.eye(len(fisher))),
        errors=1 / np.sqrt(np.diag(fisher)),
    )


@dataclass(frozen=True, eq=False)
class PixelLikelihood:
    """A `Likelihood` of D_l at the free multipoles. All other multipoles keep their fiducial power.

    Attributes
    ----------
    simulated_projection
        The g of a realisation from `simulate_data`, which then replaces `data.values`.
    """

    data: PixelData
    expansion: PixelExpansion
    nuisance: Mapping[str, Prior] = field(default_factory=dict)
    simulated_projection: Array | None = None

    @cached_property
    def windows(self) -> Windows:
        """One band of TT for each free multipole."""
        return Windows({"tt": np.eye(self.expansion.ell[-1] + 1)[self.expansion.ell]})

    @property
    def errors(self) -> Array:
        """The conditional standard deviation of each D_l, in uK^2."""
        return np.asarray(self.expansion.errors * self.data.fiducial[self.expansion.ell])

    def __call__(self, bands: Array, nuisance: Mapping[str, Array]) -> Array:  # noqa: ARG002
        """Return ln L (point_count,) by the expansion, from D_l (point_count, ell_count) in uK^2."""
        expansion = self.expansion
        ratio = to_band_major(bands, len(expansion.ell)) / self.data.fiducial[expansion.ell, None]
        is_valid = ((ratio >= 0) & (ratio < np.inf)).all(axis=0)
        ratio = np.fmin(np.fmax(ratio, math.exp(-_MAX_LN_RATIO)), 1e30)
        u = (ratio - 1) / (1 + expansion.damping[:, :, None] * (ratio - 1))
        ln_l = _sum_curves(np.log(ratio), expansion.curves) + np.einsum("ilp,ilp->p", u, expansion.cross_terms @ u)
        return np.where(is_valid, expansion.fiducial_ln_l + ln_l, -np.inf)

    def exact(self, spectra: Spectra, nuisance: Mapping[str, float]) -> float:  # noqa: ARG002
        """Return ln L of one point without the expansion."""
        D_l = self.data.fiducial.copy()
        D_l[self.expansion.ell] = spectra["tt"][self.expansion.ell]
        if not ((D_l >= 0) & (D_l < np.inf)).all():
            return -math.inf
        if self.simulated_projection is not None:
            return self._coupling.compute_ln_l(self.simulated_projection, self._compute_ratio(spectra))
        try:
            return self.data.compute_ln_l(D_l)
        except np.linalg.LinAlgError:
            # Rounding errors exceed the regularising noise only for a spectrum about 1e12 times that of the map.
            return -math.inf

    def simulate_data(self, spectra: Spectra, nuisance: Mapping[str, float], rng: np.random.Generator) -> Self:  # noqa: ARG002
        """Return the likelihood of a realisation of `spectra`, with the same mask and ln L_fiducial = 0."""
        projection = self._coupling.draw_projection(self._compute_ratio(spectra), rng)
        expansion = _build_expansion(self._coupling, projection, 0.0, math.nan)
        return replace(self, expansion=expansion, simulated_projection=projection)

    @property
    def _coupling(self) -> ModeCoupling:
        return get_mode_coupling(self.data, int(self.expansion.ell[0]), int(self.expansion.ell[-1]))

    def _compute_ratio(self, spectra: Spectra) -> Array:
        return np.asarray(spectra["tt"][self.expansion.ell] / self.data.fiducial[self.expansion.ell])


@njit(cache=True)
def _sum_curves(ln_ratio: Array, curves: Array) -> Array:
    """Sum the curves at `ln_ratio` (ell_count, point_count). They are extrapolated linearly above the last node."""
    total, step = np.zeros(ln_ratio.shape[1]), 2 * _MAX_LN_RATIO / _INTERVAL_COUNT
    for row in range(len(ln_ratio)):
        for p in range(len(total)):
            interval = min(max(int((ln_ratio[row, p] + _MAX_LN_RATIO) / step), 0), _INTERVAL_COUNT - 1)
            x, c = ln_ratio[row, p] + _MAX_LN_RATIO - interval * step, curves[row, interval]
            clipped = min(x, step)
            total[p] += (c[0] * clipped + c[1]) * clipped**2 + c[2] * x + c[3]
    return total
