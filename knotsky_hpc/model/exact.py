"""The likelihood from CLASS and each data set's own code, one point at a time."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Annotated

import numpy as np

from knotsky_hpc.foundations.arrays import Array, Indices
from knotsky_hpc.foundations.storage.formats import stored_as, stored_class
from knotsky_hpc.foundations.windows import Spectra
from knotsky_hpc.model.likelihood import ModelLikelihood
from knotsky_hpc.primordial.interface import LogPowerFunction
from knotsky_hpc.sampling.problem import FastLogLikelihood
from knotsky_hpc.theory.boltzmann.solver import ClassComputationError
from knotsky_hpc.theory.hubble import add_exact_hubble_values


@stored_class("Evaluation")
@dataclass(frozen=True)
class ExactEvaluation:
    """The exact likelihood at one point.

    Attributes
    ----------
    terms
        The terms of ln L, shape (term_count,). All are -inf where CLASS or the spectrum rejects the point.
    bands
        The predicted bandpowers, shape (band_count,), or None at a rejected point.
    """

    terms: Annotated[Array, stored_as("parts")]
    bands: Annotated[Array | None, stored_as("bands")]

    @property
    def ln_l(self) -> float:
        """The sum of `terms`."""
        return float(self.terms.sum())


@dataclass(frozen=True)
class ExactLikelihood(ModelLikelihood):
    """ln L from the spectra that CLASS computes, which take seconds for each point.

    A `point` has the shape (parameter_count,). The arguments `log_power` and `tensor_log_power` replace the primordial
    spectra that it defines.
    """

    is_exact = True

    def compute_named_values(self, point: Array) -> dict[str, float]:
        """Return `point` by name, with h and each other form of it that is read, as CLASS computes them.

        Raises ClassComputationError if no h gives the point's theta_s_100.
        """
        named_values = dict(zip(self.layout.parameters.priors, point.tolist(), strict=True))
        required_names = {*self.layout.spectrum.priors, *self.layout.nuisance_names}
        return add_exact_hubble_values(named_values, self.theory.extension, required_names)

    def select_spectrum_values(self, named_values: Mapping[str, float]) -> Array:
        """Return the spectrum's parameters as one column. Raises ClassComputationError if the spectrum rejects them."""
        values = np.array([named_values[name] for name in self.layout.spectrum.priors], dtype=float)[:, None]
        if self.layout.spectrum.is_rejected(values)[0]:
            raise ClassComputationError("the spectrum's function returns -inf")
        return values

    def compute_spectra(
        self, point: Array, log_power: LogPowerFunction | None = None, tensor_log_power: LogPowerFunction | None = None
    ) -> Spectra:
        """Return CLASS's spectra. Raises ClassComputationError if CLASS or the spectrum rejects the point."""
        return self.solve_spectra(self.compute_named_values(point), log_power, tensor_log_power)

    def solve_spectra(
        self,
        named_values: Mapping[str, float],
        log_power: LogPowerFunction | None = None,
        tensor_log_power: LogPowerFunction | None = None,
    ) -> Spectra:
        """Return the same as `compute_spectra`, from the result of `compute_named_values`."""
        spectrum, spectrum_values = self.layout.spectrum, self.select_spectrum_values(named_values)
        tensor_log_power = tensor_log_power or spectrum.get_tensor_log_power(spectrum_values)
        return self.theory(named_values, log_power or partial(spectrum, spectrum_values), tensor_log_power)

    def evaluate(self, point: Array, log_power: LogPowerFunction | None = None) -> ExactEvaluation:
        """Return the terms of ln L and the predicted bandpowers at one point."""
        try:
            if self.hemispheres is None:
                terms, bands = self._evaluate_data(point, log_power)
            else:
                values = point[:, None]
                log_powers = self.hemispheres.split_log_power(values, log_power or self.layout.get_log_power(values))
                results = [self._evaluate_data(point, each) for each in log_powers]
                terms = self.hemispheres.merge_terms([terms for terms, _ in results])
                bands = self.hemispheres.merge_bands([bands for _, bands in results])
        except ClassComputationError:
            return ExactEvaluation(np.full(len(self.data.components) + self.layout.has_penalty, -np.inf), None)
        return ExactEvaluation(self.layout.append_penalty(terms[:, None], point[:, None])[:, 0], bands)

    def compute_terms(self, values: Array) -> Array:
        """Return the terms of ln L, shape (term_count, point_count), in the order of `Model.term_names`."""
        terms = [self.evaluate(point).terms for point in values.T]
        return np.array(terms).reshape(-1, len(self.data.components) + self.layout.has_penalty).T

    def cache_slow_terms(self, unit_points: Array) -> FastLogLikelihood:
        """Run CLASS at `unit_points`, and return ln L for changes of the nuisance parameters alone."""
        parameters = self.layout.parameters
        values = parameters.transform_unit_points(unit_points)
        starts = [self.compute_named_values(point) for point in values.T]
        spectra, ln_penalty = [self.solve_spectra(start) for start in starts], self.layout.compute_ln_penalty(values)

        def compute_fast_ln_l(proposals: Array, indices: Indices) -> Array:
            ln_l = []
            for index, point in zip(indices, parameters.transform_unit_points(proposals).T, strict=True):
                named_values = starts[index] | dict(zip(parameters.priors, point, strict=True))
                ln_l.append(self.data.compute_exact_ln_l(spectra[index], named_values).sum())
            return np.asarray(ln_l + ln_penalty[indices])

        return compute_fast_ln_l

    def _evaluate_data(self, point: Array, log_power: LogPowerFunction | None) -> tuple[Array, Array]:
        """Return ln L of each likelihood and the bandpowers, for one primordial spectrum on the whole sky."""
        named_values = self.compute_named_values(point)
        spectra = self.solve_spectra(named_values, log_power)
        return self.data.compute_exact_ln_l(spectra, named_values), self.data.compute_bands(spectra)
