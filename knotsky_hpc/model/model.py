"""The composition of priors, a primordial spectrum, data and theory into the model that a run samples."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import DTypeLike

from knotsky_hpc.config.maps import DifferenceSettings
from knotsky_hpc.datasets.joint import JointLikelihood
from knotsky_hpc.datasets.maps.asymmetry import get_hemisphere_sign
from knotsky_hpc.foundations.arrays import Array
from knotsky_hpc.foundations.errors import KnotskyError
from knotsky_hpc.foundations.windows import stack_windows
from knotsky_hpc.model.emulated import EmulatedLikelihood
from knotsky_hpc.model.exact import ExactLikelihood
from knotsky_hpc.model.hemispheres import HemisphereSplit
from knotsky_hpc.model.layout import ParameterLayout
from knotsky_hpc.model.likelihood import ModelLikelihood
from knotsky_hpc.model.parameters import ParameterSpace
from knotsky_hpc.model.resolution import find_prior_resolution
from knotsky_hpc.model.reused import ReusedLikelihood
from knotsky_hpc.model.tensor_modes import train_tensor_emulator
from knotsky_hpc.primordial.interface import LogPowerFunction, Spectrum
from knotsky_hpc.theory.acoustic_angle import AcousticAngle
from knotsky_hpc.theory.backends import get_backend_class
from knotsky_hpc.theory.boltzmann.configuration import MAX_THEORY_LMAX
from knotsky_hpc.theory.class_backend import ClassBackend, NonlinearModel
from knotsky_hpc.theory.emulator.projection import BandProjection, project_emulator
from knotsky_hpc.theory.emulator.table import EmulatorTable
from knotsky_hpc.theory.emulator.tensors import TensorEmulator
from knotsky_hpc.theory.reusing_backend import ReusingClassBackend


@dataclass(frozen=True)
class Model:
    """The inputs of a posterior, and the three parts that compute with them: `layout`, `emulated` and `exact`.

    The parts are derived from the fields, so `dataclasses.replace` gives a consistent model as long as the data's
    windows and the cosmological priors, on which `projection` depends, are unchanged.

    Attributes
    ----------
    parameters
        The priors and the row of each parameter.
    spectrum
        The form of the primordial spectrum.
    data
        The likelihoods.
    theory
        The settings of CLASS, and the emulator.
    projection
        The emulator, projected onto the data's windows. None if `theory.missing_capability` is set.
    is_covered
        Whether the emulator's range covers the posterior, so that it can compute sigma8 and the best-fit spectra.
    tensors
        The emulator of the tensor modes, for a spectrum that supplies its own.
    asymmetry
        The settings of the difference between the hemispheres' spectra. None for one spectrum on the whole sky.
    """

    parameters: ParameterSpace
    spectrum: Spectrum
    data: JointLikelihood
    theory: ClassBackend
    projection: BandProjection | None
    is_covered: bool = True
    tensors: TensorEmulator | None = None
    asymmetry: DifferenceSettings | None = None

    @classmethod
    def from_components(
        cls,
        parameters: ParameterSpace,
        spectrum: Spectrum,
        data: JointLikelihood,
        emulator: EmulatorTable,
        nonlinear: NonlinearModel,
        asymmetry: DifferenceSettings | None = None,
    ) -> Model:
        """Configure the theory for the spectra that `data` read, and project `emulator` in single precision."""
        if data.lmax > MAX_THEORY_LMAX:
            raise KnotskyError(
                f"The data reach l = {data.lmax}, and the limit is {MAX_THEORY_LMAX}. Set their lmax at or below it."
            )
        windows = [likelihood.windows for likelihood in data.components.values()]
        matter_names = tuple(dict.fromkeys(name for each in windows for name in each.matter_names))
        has_bb = any("bb" in each.weights for each in windows)
        resolution = find_prior_resolution(spectrum, parameters, data.lmax, bool(matter_names))
        theory = ClassBackend(
            emulator, data.lmax, nonlinear, {}, matter_names, parameters.extension, has_bb, resolution
        )
        projection = _make_projection(parameters, data, theory, np.float32)
        tensors = train_tensor_emulator(spectrum, parameters, theory)
        return cls(parameters, spectrum, data, theory, projection, tensors=tensors, asymmetry=asymmetry)

    def with_emulator(self, emulator: EmulatorTable) -> Model:
        """Return the same model on another emulator."""
        return self.from_components(
            self.parameters, self.spectrum, self.data, emulator, self.theory.nonlinear, self.asymmetry
        )

    def with_double_precision(self) -> Model:
        """Return the same model in double precision, which is slower, but smooth enough for finite differences."""
        return replace(self, projection=_make_projection(self.parameters, self.data, self.theory, np.float64))

    @cached_property
    def layout(self) -> ParameterLayout:
        """The rows of an array of parameter values that each component reads."""
        acoustic_angle = AcousticAngle(self.theory.extension, self.theory.emulator)
        return ParameterLayout(self.parameters, self.spectrum, tuple(self.data.nuisance), acoustic_angle)

    @cached_property
    def emulated(self) -> EmulatedLikelihood:
        """The likelihood on the emulator."""
        return EmulatedLikelihood(self.layout, self.data, self.theory, self._hemispheres, self.projection, self.tensors)

    @cached_property
    def exact(self) -> ExactLikelihood:
        """The likelihood from CLASS and each data set's own code."""
        return ExactLikelihood(self.layout, self.data, self.theory, self._hemispheres)

    @cached_property
    def reused(self) -> ReusedLikelihood:
        """The same as `exact`, from one CLASS solve for each cosmology."""
        theory = ReusingClassBackend.from_reference(self.theory)
        return ReusedLikelihood(self.layout, self.data, theory, self._hemispheres)

    @property
    def term_names(self) -> list[str]:
        """The terms of ln L. A penalty is one, so that sampling, verification and reweighting all include it."""
        return [*self.data.components, "penalty"] if self.layout.has_penalty else [*self.data.components]

    def select_likelihood(self, method: str) -> ModelLikelihood:
        """Return `emulated` or `reused`, according to the setting `theory.method`."""
        return self.reused if get_backend_class(method).is_exact else self.emulated

    def get_likelihood_log_power(self, likelihood_name: str, values: Array) -> LogPowerFunction:
        """Return ln(1e10 P) as a function of ln k, on the part of the sky that one likelihood observes."""
        mean = self.layout.get_log_power(values)
        if self._hemispheres is None:
            return mean
        return self._hemispheres.shift_log_power(get_hemisphere_sign(likelihood_name), values, mean)

    @cached_property
    def _hemispheres(self) -> HemisphereSplit | None:
        if self.asymmetry is None:
            return None
        return HemisphereSplit.from_settings(self.asymmetry, self.parameters, self.data)


def _make_projection(
    parameters: ParameterSpace, data: JointLikelihood, theory: ClassBackend, dtype: DTypeLike
) -> BandProjection | None:
    if theory.missing_capability:
        return None
    low, high = (tuple(corner.tolist()) for corner in parameters.cosmology_bounds)
    windows = stack_windows([likelihood.windows for likelihood in data.components.values()])
    errors = np.concatenate([likelihood.errors for likelihood in data.components.values()])
    return project_emulator(theory.emulator, windows, errors, low, high, theory.nonlinear != "none", dtype)
