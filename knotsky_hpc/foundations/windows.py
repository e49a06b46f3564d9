"""Theory spectra, and the window functions that reduce them to the band powers that a likelihood reads."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from knotsky_hpc.foundations.arrays import Array
from knotsky_hpc.foundations.storage.formats import stored_as, stored_class

type Spectra = Mapping[str, Array]
"""Theory spectra by name, each of shape (..., sample_count).

"tt", "te", "ee", "bb"
    Lensed D_l = l(l+1) C_l / 2 pi in uK^2, indexed by l from 0.
"pp"
    The lensing potential, [L(L+1)]^2 C_L / 2 pi, indexed by L from 0.
`MATTER`, and each name from `format_rescaled_matter_name`
    The linear matter power spectrum at z = 0, in (Mpc/h)^3, at `MATTER_K`.
"""

MATTER = "pk"
MATTER_K = np.logspace(-4, 0.5, 289)
"""In h/Mpc. The grid contains the SDSS windows' 16 points a decade, and has 8 points per BAO period at k = 0.2."""

_GRID_SNAP_TOLERANCE = 2e-3
"""In grid steps: a k this close to a point of `MATTER_K` is that point, printed with few digits."""


def format_rescaled_matter_name(redshift: float, omega_m: float) -> str:
    """Return the name in `Spectra` of the matter spectrum that a survey infers with a fiducial cosmology.

    The survey's lengths, in Mpc/h, are a = D_V(fiducial) / D_V times the true ones, so it measures a^3 P(a k).

    Parameters
    ----------
    redshift
        The survey's effective redshift, at which D_V is evaluated.
    omega_m
        Omega_m of the flat LCDM model with which the survey converts redshifts to distances.
    """
    return f"{MATTER} {float(redshift)!r} {float(omega_m)!r}"


def parse_matter_name(name: str) -> tuple[float, ...]:
    """Return the (redshift, omega_m) of a name from `format_rescaled_matter_name`, or () for `MATTER`."""
    return tuple(map(float, name.split()[1:]))


def is_matter(name: str) -> bool:
    """Return whether `name` is `MATTER` or a rescaled matter spectrum."""
    return name.split(maxsplit=1)[0] == MATTER


def compute_matter_weights(k: Array) -> Array:
    """Return the matrix that interpolates a spectrum from `MATTER_K` to `k`, with Lagrange cubics in ln k.

    A window W of shape (band_count, k_count) has the weights ``W @ compute_matter_weights(k)``.

    Parameters
    ----------
    k
        Wavenumbers in h/Mpc, shape (k_count,). Values outside `MATTER_K` raise ValueError.

    Returns
    -------
    Shape (k_count, len(MATTER_K)).
    """
    position = np.log(k / MATTER_K[0]) / np.log(MATTER_K[1] / MATTER_K[0])
    position = np.where(np.abs(position - np.rint(position)) < _GRID_SNAP_TOLERANCE, np.rint(position), position)
    if not ((position >= 0) & (position <= len(MATTER_K) - 1)).all():
        raise ValueError(f"k must lie between {MATTER_K[0]:g} and {MATTER_K[-1]:.3g} h/Mpc")
    stencil_start = np.clip(position.astype(int) - 1, 0, len(MATTER_K) - 4)
    weights = np.zeros((len(k), len(MATTER_K)))
    for i in range(4):
        factors = [(position - stencil_start - j) / (i - j) for j in range(4) if j != i]
        weights[np.arange(len(k)), stencil_start + i] = np.prod(factors, axis=0)
    return weights


@stored_class("Windows")
@dataclass(frozen=True)
class Windows:
    """A linear map from spectra to band powers: band b is the sum over s and l of weights[s][b, l] * spectra[s][l].

    Attributes
    ----------
    weights
        By name in `Spectra`, each of shape (band_count, lmax + 1), or (band_count, len(MATTER_K)) for a matter
        spectrum. lmax may differ between the spectra.
    """

    weights: Annotated[Mapping[str, Array], stored_as("weights")]

    @property
    def size(self) -> int:
        """The number of bands."""
        return len(next(iter(self.weights.values())))

    @property
    def lmax(self) -> int:
        """The largest multipole of any window, or 0 if they read only matter spectra."""
        return max((weight.shape[1] - 1 for name, weight in self.weights.items() if not is_matter(name)), default=0)

    @property
    def matter_names(self) -> tuple[str, ...]:
        """The names of the matter spectra that the windows read."""
        return tuple(filter(is_matter, self.weights))

    def __call__(self, spectra: Spectra) -> Array:
        """Return band powers (..., band_count) from spectra (..., l_count), which may extend beyond `lmax`."""
        terms = [spectra[name][..., : weight.shape[1]] @ weight.T for name, weight in self.weights.items()]
        return np.asarray(np.sum(terms, axis=0))


def stack_windows(windows: Sequence[Windows]) -> Windows:
    """Concatenate the bands of `windows` in order, padding their weights with zeros."""
    offsets = np.cumsum([0, *(each.size for each in windows)])
    weights = {}
    for name in dict.fromkeys(name for each in windows for name in each.weights):
        blocks = {row: each.weights[name] for row, each in zip(offsets, windows, strict=False) if name in each.weights}
        weights[name] = np.zeros((offsets[-1], max(block.shape[1] for block in blocks.values())))
        for row, block in blocks.items():
            weights[name][row : row + len(block), : block.shape[1]] = block
    return Windows(weights)
