"""The likelihood on the emulator, for batches of points. This is the sampler's hot path."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from knotsky_hpc.foundations.arrays import Array, Indices, Mask
from knotsky_hpc.foundations.errors import KnotskyError
from knotsky_hpc.foundations.windows import MATTER, Spectra, stack_windows
from knotsky_hpc.model.likelihood import ModelLikelihood
from knotsky_hpc.primordial.interface import LogPowerFunction
from knotsky_hpc.sampling.problem import FastLogLikelihood
from knotsky_hpc.theory.emulator.evaluation import emulate_spectra
from knotsky_hpc.theory.emulator.projection import BandProjection
from knotsky_hpc.theory.emulator.tensors import TensorEmulator
from knotsky_hpc.theory.emulator_backend import BUILD_HINT, EmulatorBackend

BATCH_SIZE = 256
"""The number of points whose working arrays fit in one core's cache."""


@dataclass(frozen=True)
class EmulatedLikelihood(ModelLikelihood):
    """ln L from the bandpowers that the emulator predicts.

    An argument named `log_power` replaces the primordial spectrum that `values` define.

    Attributes
    ----------
    projection
        The emulator, projected onto the data's windows. None if `theory.missing_capability` is set.
    tensors
        The emulator of the tensor modes, for a spectrum that supplies its own.
    """

    is_exact = False

    projection: BandProjection | None
    tensors: TensorEmulator | None

    @cached_property
    def backend(self) -> EmulatorBackend:
        """The checks of the emulator's range."""
        return EmulatorBackend(self.theory)

    def require_projection(self) -> BandProjection:
        """Return `projection`, or raise KnotskyError if the emulator cannot predict these data."""
        if self.projection is None:
            raise KnotskyError(f"This analysis needs an emulator for {self.theory.missing_capability}. {BUILD_HINT}")
        return self.projection

    def find_out_of_range(self, values: Array) -> Mask:
        """Return which cosmological parameters lie outside the emulator's range, where it repeats its boundary values.

        The result has the shape of `layout.compute_cosmology(values)`.
        """
        return self.backend.find_out_of_range(self.layout.compute_cosmology(values))

    def compute_spectra(self, values: Array, log_power: LogPowerFunction | None = None) -> Spectra:
        """Return the unbinned CMB spectra and the matter spectra, each of shape (point_count, ell_count or k_count)."""
        self.require_projection()
        theory, cosmology = self.theory, self.layout.compute_cosmology(values)
        log_power, matter_names = log_power or self.layout.get_log_power(values), sorted({MATTER, *theory.matter})
        spectra = emulate_spectra(theory.emulator, cosmology, log_power, theory.nonlinear != "none", matter_names)
        if self.tensors:
            return self.tensors.add_to_spectra(spectra, cosmology, self.layout.get_tensor_log_power(values))
        return spectra

    def compute_bands(self, values: Array, log_power: LogPowerFunction | None = None) -> Array:
        """Return the predicted bandpowers of all likelihoods, concatenated to the shape (band_count, point_count)."""
        log_power = log_power or self.layout.get_log_power(values)
        if self.hemispheres is None:
            return self._project_spectrum(values, log_power)
        log_powers = self.hemispheres.split_log_power(values, log_power)
        return self.hemispheres.merge_bands([self._project_spectrum(values, each) for each in log_powers])

    def compute_data_ln_l(self, values: Array, log_power: LogPowerFunction | None = None) -> Array:
        """Return the sum of the data's terms of ln L, shape (point_count,), without any penalty or rejection."""
        terms = self.data(self.compute_bands(values, log_power), self.layout.select_nuisance(values))
        return np.asarray(terms.sum(axis=0))

    def compute_terms(self, values: Array, band_offset: Array | None = None) -> Array:
        """Return the terms of ln L.

        Parameters
        ----------
        values
            Shape (parameter_count, point_count).
        band_offset
            A correction that is added to the predicted bandpowers, shape (band_count, 1).

        Returns
        -------
        Shape (term_count, point_count), in the order of `Model.term_names`. A rejected point has -inf.
        """
        terms = np.empty((len(self.data.components), values.shape[1]))
        for start in range(0, values.shape[1], BATCH_SIZE):
            batch = values[:, start : start + BATCH_SIZE]
            bands = self.compute_bands(batch)
            terms[:, start : start + BATCH_SIZE] = self.data(
                bands if band_offset is None else bands + band_offset, self.layout.select_nuisance(batch)
            )
        if self.layout.spectrum.is_user_defined:
            terms[:, self.layout.is_rejected(values)] = -np.inf
        return self.layout.append_penalty(terms, values)

    def cache_slow_terms(self, unit_points: Array) -> FastLogLikelihood:
        """Compute the bandpowers at `unit_points`, and return ln L for changes of the nuisance parameters alone."""
        transform = self.layout.parameters.transform_unit_points
        values = transform(unit_points)
        bands, ln_penalty = self.compute_bands(values), self.layout.compute_ln_penalty(values)

        def compute_fast_ln_l(proposals: Array, indices: Indices) -> Array:
            terms = self.data(bands.take(indices, axis=1), self.layout.select_nuisance(transform(proposals)))
            return np.asarray(terms.sum(axis=0) + ln_penalty[indices])

        return compute_fast_ln_l

    def _project_spectrum(self, values: Array, log_power: LogPowerFunction) -> Array:
        cosmology = self.layout.compute_cosmology(values)
        bands = self.require_projection()(cosmology, log_power)
        if self._projected_tensors:
            bands += self._projected_tensors(cosmology, self.layout.get_tensor_log_power(values))
        return bands

    @cached_property
    def _projected_tensors(self) -> TensorEmulator | None:
        windows = [likelihood.windows for likelihood in self.data.components.values()]
        return self.tensors and self.tensors.project_onto_windows(stack_windows(windows))
