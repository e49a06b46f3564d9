"""Extraction of the cosmology, the primordial spectrum and the nuisance parameters from an array of values."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from knotsky_hpc.foundations.arrays import Array, Indices, Mask
from knotsky_hpc.model.parameters import ParameterSpace
from knotsky_hpc.primordial.interface import LogPowerFunction, Spectrum
from knotsky_hpc.theory.acoustic_angle import AcousticAngle


@dataclass(frozen=True)
class ParameterLayout:
    """The rows of an array of parameter values that each component of a model reads.

    Every argument named `values` has the shape (parameter_count, point_count). Its rows are all the parameters, fixed
    ones included, in the order of `parameters.priors`.

    Attributes
    ----------
    parameters
        The priors and the row of each parameter.
    spectrum
        The form of the primordial spectrum.
    nuisance_names
        The parameters that the likelihoods read.
    acoustic_angle
        Converts between h and theta_s_100 with the emulator.
    """

    parameters: ParameterSpace
    spectrum: Spectrum
    nuisance_names: tuple[str, ...]
    acoustic_angle: AcousticAngle

    @cached_property
    def spectrum_rows(self) -> slice:
        """The rows of the spectrum's parameters, except those that it shares with the cosmology."""
        first = len(self.parameters.cosmology_names)
        return slice(first, first + sum(self.parameters.rows.get(name, -1) >= first for name in self.spectrum.priors))

    @property
    def has_penalty(self) -> bool:
        """Whether ln L includes a non-zero roughness penalty."""
        return bool(self.spectrum.penalty)

    def compute_cosmology(self, values: Array) -> Array:
        """Return the rows omega_b, omega_cdm, h, tau and the varied extension parameters, for the emulator."""
        return self.parameters.compute_cosmology(values, self.acoustic_angle)

    def select_nuisance(self, values: Array) -> dict[str, Array]:
        """Return each parameter that the likelihoods read, with the shape (point_count,)."""
        return self.parameters.select_values(self.nuisance_names, values, self.acoustic_angle)

    def get_spectrum_values(self, values: Array) -> Array:
        """Return the spectrum's parameters, one row for each of `spectrum.priors`, including cosmological ones."""
        if self._is_spectrum_contiguous:
            return values[self.spectrum_rows]
        return np.array([*self.parameters.select_values(self.spectrum.priors, values, self.acoustic_angle).values()])

    def get_log_power(self, values: Array) -> LogPowerFunction:
        """Return ln(1e10 P) of the scalar modes at these points, as a function of ln k."""
        return partial(self.spectrum, self.get_spectrum_values(values))

    def get_tensor_log_power(self, values: Array) -> LogPowerFunction:
        """Return ln(1e10 P_t) at these points as a function of ln k, for a spectrum that supplies tensor modes."""
        return partial(self.spectrum.compute_tensor_log_power, self.get_spectrum_values(values))

    def is_rejected(self, values: Array) -> Mask:
        """Return whether the spectrum excludes each point from the prior, shape (point_count,)."""
        return self.spectrum.is_rejected(self.get_spectrum_values(values))

    def is_ordered(self, values: Array) -> Mask:
        """Return whether each point's knots increase between the two end knots, shape (point_count,)."""
        return self.spectrum.is_ordered(self.get_spectrum_values(values))

    def assign_modes(self, values: Array) -> Indices:
        """Return each point's index into `spectrum.mode_names`, or zeros if the spectrum names no modes."""
        return self.spectrum.assign_modes(self.get_spectrum_values(values))

    def compute_ln_penalty(self, values: Array) -> Array:
        """Return the roughness penalty's term of ln L, shape (point_count,). It is zero without a penalty."""
        return self.spectrum.compute_ln_penalty(self.get_spectrum_values(values))

    def append_penalty(self, data_terms: Array, values: Array) -> Array:
        """Append the penalty, if there is one, as a row to `data_terms` (likelihood_count, point_count)."""
        return np.vstack([data_terms, self.compute_ln_penalty(values)]) if self.has_penalty else data_terms

    @cached_property
    def _is_spectrum_contiguous(self) -> bool:
        return bool(self.spectrum_rows.stop - self.spectrum_rows.start == len(self.spectrum.priors))
