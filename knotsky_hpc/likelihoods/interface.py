"""The `Likelihood` protocol, and the optional protocols for plots, cuts, cross-validation and simulations.

A *band* is a linear combination of theory spectra, defined by a row of a likelihood's `windows`. The emulator predicts
bands directly. A *bandpower* is a measured value; its prediction may also depend on nuisance parameters.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Annotated, Literal, Protocol, Self, runtime_checkable

import numpy as np

from knotsky_hpc.foundations.arrays import Array, Indices, Mask
from knotsky_hpc.foundations.priors import Prior
from knotsky_hpc.foundations.storage.formats import stored_as, stored_class
from knotsky_hpc.foundations.windows import Spectra, Windows

type CrossValidationRole = Literal["bands", "low_l", "tau", "alternate", "experiment"]
"""How cross-validation assigns a likelihood's data to folds.

- "bands": by bins of l.
- "low_l": undivided, as the bin of l <= `MAX_LOW_ELL`.
- "tau": undivided, to every fold, because it constrains the optical depth.
- "alternate": consecutive bandpowers go to different folds.
- "experiment": undivided, to one fold.
"""

type ConditionalLikelihood = Callable[[Array, Mapping[str, Array]], Array]
"""A function with the arguments of `Likelihood.__call__` that returns ln L of shape (point_count, group_count)."""

type ReferenceLikelihood = Callable[[Spectra, Mapping[str, float]], float]
"""ln L of one point from its spectra and nuisance parameters, by the code published with the data, such as clik."""

MAX_LOW_ELL = 32
"""The highest multipole that counts as low l."""


class Likelihood(Protocol):
    """ln L, normalised as in clik. Unphysical spectra give -inf, never NaN."""

    @property
    def windows(self) -> Windows:
        """The linear map from spectra to bands."""

    @property
    def errors(self) -> Array:
        """The approximate uncertainty of each band, of shape (windows.size,). It sets the emulator's tolerance."""

    @property
    def nuisance(self) -> Mapping[str, Prior]:
        """The default prior of each nuisance parameter, by name."""

    def __call__(self, bands: Array, nuisance: Mapping[str, Array]) -> Array:
        """Return ln L for a batch of points.

        Parameters
        ----------
        bands
            Shape (point_count, windows.size), in float32 or float64.
        nuisance
            The values of each nuisance parameter, of shape (point_count,).

        Returns
        -------
        ln L of shape (point_count,), in float64.
        """

    def exact(self, spectra: Spectra, nuisance: Mapping[str, float]) -> float:
        """Return ln L of one point from its full spectra, by the code published with the data if there is one."""


@stored_class("Bandpowers")
@dataclass(frozen=True, eq=False)
class Bandpowers:
    """Measured bandpowers.

    Attributes
    ----------
    spectrum
        The spectrum that each bandpower measures, such as "tt".
    ell
        Shape (band_count,): the central multipole or, for galaxies, the central k in h/Mpc.
    value, error
        Shape (band_count,): the measurement and its standard deviation, in the units of `Spectra`.
    edges
        Shape (band_count, 2): the published first and last multipole, if known. Windows may extend beyond them.
    """

    spectrum: Annotated[tuple[str, ...], stored_as("spectrum")]
    ell: Annotated[Array, stored_as("ell")]
    value: Annotated[Array, stored_as("value")]
    error: Annotated[Array, stored_as("error")]
    edges: Annotated[Array | Indices | None, stored_as("span")] = None

    def select_bands(self, keep: Mask) -> Bandpowers:
        """Return the bandpowers at which `keep`, of shape (band_count,), is true."""
        edges = None if self.edges is None else self.edges[keep]
        return Bandpowers(
            tuple(compress(self.spectrum, keep)), self.ell[keep], self.value[keep], self.error[keep], edges
        )


@runtime_checkable
class HasBandpowers(Protocol):
    """A likelihood whose residuals can be plotted."""

    @property
    def bandpowers(self) -> Bandpowers:
        """The measurements."""

    def predict_bandpowers(self, spectra: Spectra, nuisance: Mapping[str, float]) -> Array:
        """Return the prediction for `bandpowers.value` at one point, of shape (band_count,)."""


@runtime_checkable
class PartitionableLikelihood(Likelihood, HasBandpowers, Protocol):
    """A likelihood of bandpowers with a known joint distribution, which can be cut, split into folds and simulated."""

    @property
    def role(self) -> CrossValidationRole:
        """How cross-validation assigns the bandpowers to folds."""

    def select_bands(self, keep: Mask) -> Self:
        """Return the marginal likelihood of the bandpowers at which `keep` is true. Its `windows` may differ."""

    def build_conditionals(self, groups: Sequence[Indices]) -> ConditionalLikelihood:
        """Return the function that gives ln p(d_i | d_1, ..., d_(i-1)) for each group of bandpowers d_i.

        `groups` are disjoint arrays of indices into `bandpowers`. Bandpowers in no group are marginalised.
        """

    def simulate_data(self, spectra: Spectra, nuisance: Mapping[str, float], rng: np.random.Generator) -> Self:
        """Return the likelihood of a realisation of the data at this point. It shares the `windows` object."""


@runtime_checkable
class HasForegrounds(Protocol):
    """A likelihood with foreground parameters."""

    @property
    def foregrounds(self) -> tuple[str, ...]:
        """The nuisance parameters that `foregrounds = "fixed"` fixes."""


def get_cross_validation_role(likelihood: Likelihood) -> CrossValidationRole:
    """Return the role of any likelihood. An indivisible low-l likelihood that reads polarisation has the role "tau"."""
    if isinstance(likelihood, PartitionableLikelihood):
        return likelihood.role
    if likelihood.windows.lmax > MAX_LOW_ELL:
        return "experiment"
    return "low_l" if set(likelihood.windows.weights) == {"tt"} else "tau"


def compute_signal_to_noise(likelihood: HasBandpowers, spectra: Spectra, nuisance: Mapping[str, float]) -> Array:
    """Return |prediction| / error, of shape (band_count,). Correlations between bandpowers are ignored."""
    return np.asarray(np.abs(likelihood.predict_bandpowers(spectra, nuisance)) / likelihood.bandpowers.error)


def compute_normalised_residuals(likelihood: HasBandpowers, spectra: Spectra, nuisance: Mapping[str, float]) -> Array:
    """Return (value - prediction) / error, of shape (band_count,)."""
    bandpowers = likelihood.bandpowers
    return (bandpowers.value - likelihood.predict_bandpowers(spectra, nuisance)) / bandpowers.error
