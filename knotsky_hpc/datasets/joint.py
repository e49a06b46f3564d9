"""The product of an analysis's independent likelihoods."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from knotsky_hpc.foundations.arrays import Array
from knotsky_hpc.foundations.priors import Prior
from knotsky_hpc.foundations.windows import Spectra
from knotsky_hpc.likelihoods.interface import Likelihood
from knotsky_hpc.theory.boltzmann.solver import get_required_lmax


@dataclass(frozen=True)
class JointLikelihood:
    """Independent likelihoods, by name. The joint band vector concatenates their bands in this order."""

    components: Mapping[str, Likelihood]

    @cached_property
    def nuisance(self) -> dict[str, Prior]:
        """The nuisance parameters of all components. A name that several use is one parameter."""
        return {name: prior for component in self.components.values() for name, prior in component.nuisance.items()}

    @property
    def lmax(self) -> int:
        """The highest multipole that the theory must supply."""
        return max(get_required_lmax(each.windows.lmax, each.windows.weights) for each in self.components.values())

    @cached_property
    def _band_slices(self) -> list[slice]:
        offsets = np.cumsum([0, *(component.windows.size for component in self.components.values())]).tolist()
        return [slice(start, stop) for start, stop in pairwise(offsets)]

    def __call__(self, bands: Array, nuisance: Mapping[str, Array]) -> Array:
        """Evaluate each component's vectorised ln L.

        Parameters
        ----------
        bands
            The joint band vector, of shape (band_count, point_count).
        nuisance
            The values of each nuisance parameter, of shape (point_count,).

        Returns
        -------
        ln L of shape (component_count, point_count).
        """
        components = zip(self.components.values(), self._band_slices, strict=True)
        return np.array([component(bands[rows].T, nuisance) for component, rows in components])

    def compute_exact_ln_l(self, spectra: Spectra, nuisance: Mapping[str, float]) -> Array:
        """Return ln L (component_count,) at one point, by each component's reference implementation, such as clik."""
        return np.array(
            [
                component.exact(spectra, {name: nuisance[name] for name in component.nuisance})
                for component in self.components.values()
            ]
        )

    def compute_bands(self, spectra: Spectra) -> Array:
        """Apply every component's windows to `spectra`, and return the joint band vector (..., band_count)."""
        return np.concatenate([component.windows(spectra) for component in self.components.values()], axis=-1)
