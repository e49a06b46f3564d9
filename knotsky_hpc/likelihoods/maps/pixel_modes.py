"""The pixel likelihood in the basis of the spherical harmonics whose power varies, the *free modes*.

Let d be the map, C its fiducial covariance, and Y the free modes scaled by their fiducial rms. Define the Gram matrix
G = Y^T C^-1 Y and the projection g = Y^T C^-1 d. If the power of the modes is multiplied by 1 + delta, with delta
diagonal, then the Woodbury identity gives exactly

    2 (ln L - ln L_fiducial) = g^T delta (1 + G delta)^-1 g - ln det(1 + G delta),

and g is Gaussian with covariance G + G delta G. Only g depends on the realisation.
"""

import hashlib
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import pairwise

import numpy as np
from scipy.linalg import lu_factor, lu_solve

from knotsky_hpc.foundations.arrays import Array, Indices
from knotsky_hpc.likelihoods.maps.pixel import PixelData

# Many realisations are verified at the same few spectra. Each factorisation takes 7 MB.
_FACTORISATION_CACHE_SIZE = 32


@dataclass(frozen=True, eq=False)
class ModeCoupling:
    """The coupling of the free modes by the mask.

    Attributes
    ----------
    ell
        The free multipoles, of shape (ell_count,). An argument `ratio` is D_l / fiducial D_l at these multipoles.
    gram_matrix
        G, of shape (mode_count, mode_count), with 2l + 1 modes for each multipole.
    """

    ell: Indices
    gram_matrix: Array

    @property
    def edges(self) -> Indices:
        """The index of each multipole's first mode, followed by mode_count."""
        return np.cumsum([0, *(2 * self.ell + 1)])

    @cached_property
    def block_eigensystems(self) -> list[tuple[Array, Array]]:
        """The eigenvalues and eigenvectors of each multipole's diagonal block of G."""
        return [np.linalg.eigh(self.gram_matrix[start:stop, start:stop]) for start, stop in pairwise(self.edges)]

    @cached_property
    def _residual_covariance_root(self) -> Array:
        """The symmetric square root of G - G^2, the covariance that noise and the fixed multipoles add to g.

        Unlike the eigenvectors, it is unique, so a seed gives the same draw with any LAPACK.
        """
        eigenvalues, eigenvectors = np.linalg.eigh(self.gram_matrix)
        return np.asarray(eigenvectors * np.sqrt(np.maximum(eigenvalues * (1 - eigenvalues), 0)) @ eigenvectors.T)

    def draw_projection(self, ratio: Array, rng: np.random.Generator) -> Array:
        """Draw g, of shape (mode_count,), for a sky whose spectrum is `ratio` times the fiducial."""
        signal, residual = rng.standard_normal((2, len(self.gram_matrix)))
        amplitudes = np.sqrt(self.repeat_per_mode(ratio)) * signal
        return np.asarray(self.gram_matrix @ amplitudes + self._residual_covariance_root @ residual)

    def compute_ln_l(self, projection: Array, ratio: Array) -> float:
        """Return ln L - ln L_fiducial for g = `projection` (mode_count,) and delta = `ratio` - 1."""
        factorisation = _factorise_system(self, tuple(ratio))
        solution = lu_solve(factorisation, projection, check_finite=False)
        quadratic = projection * self.repeat_per_mode(ratio - 1) @ solution
        return float(quadratic - np.log(np.abs(np.diag(factorisation[0]))).sum()) / 2

    def repeat_per_mode(self, values: Array) -> Array:
        """Expand `values` from shape (ell_count,) to (mode_count,)."""
        return np.repeat(values, 2 * self.ell + 1)


@lru_cache(_FACTORISATION_CACHE_SIZE)
def _factorise_system(coupling: ModeCoupling, ratio: tuple[float, ...]) -> tuple[Array, Indices]:
    """Return the LU factorisation of 1 + G delta."""
    G = coupling.gram_matrix
    factors, pivots = lu_factor(np.eye(len(G)) + G * coupling.repeat_per_mode(np.array(ratio) - 1))
    return factors, pivots


def compute_free_modes(data: PixelData, lmin: int, lmax: int) -> Array:
    """Return Y for lmin <= l <= lmax, of shape (pixel_count, mode_count), in uK."""
    return data.compute_modes(data.fiducial)[:, lmin**2 : (lmax + 1) ** 2]


@dataclass(frozen=True)
class _ContentKey:
    """A cache key that compares `data` by its digest, because each unpickled copy is a new object."""

    digest: bytes
    data: PixelData = field(compare=False)


def get_mode_coupling(data: PixelData, lmin: int, lmax: int) -> ModeCoupling:
    """Return the coupling for lmin <= l <= lmax. Each process caches it, so realisations are pickled without G."""
    content = b"".join(np.asarray(each).tobytes() for each in vars(data).values())
    return _compute_mode_coupling(_ContentKey(hashlib.sha256(content).digest(), data), lmin, lmax)


@lru_cache(2)
def _compute_mode_coupling(key: _ContentKey, lmin: int, lmax: int) -> ModeCoupling:
    _, _, modes = key.data.whiten_vectors(key.data.fiducial, compute_free_modes(key.data, lmin, lmax))
    return ModeCoupling(np.arange(lmin, lmax + 1), modes.T @ modes)
