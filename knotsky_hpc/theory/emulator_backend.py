"""The emulator as a theory backend, with every check of the range in which it is valid."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar

import numpy as np

from knotsky_hpc.foundations.arrays import Array, Mask
from knotsky_hpc.foundations.errors import KnotskyError
from knotsky_hpc.foundations.windows import Spectra
from knotsky_hpc.primordial.interface import LogPowerFunction, Spectrum
from knotsky_hpc.primordial.parametric import fit_equivalent_power_law
from knotsky_hpc.theory.acoustic_angle import AcousticAngle
from knotsky_hpc.theory.class_backend import LN_A_S_MARGIN, MIN_LENSED_LMAX, ClassBackend
from knotsky_hpc.theory.coordinates import H_ROW, LN_A_S_ROW, to_cosmology
from knotsky_hpc.theory.emulator.full_spectra import FullSpectrumEvaluator
from knotsky_hpc.theory.emulator.layout import REFERENCE_THETA_S, ScaleOutput
from knotsky_hpc.theory.emulator.matter import compute_sigma8_integrand
from knotsky_hpc.theory.emulator.resolution import find_required_resolution
from knotsky_hpc.theory.emulator.table import EmulatorTable
from knotsky_hpc.theory.hubble import ANGLE_NAME, HUBBLE_NAMES, convert_from_h
from knotsky_hpc.theory.interface import BackgroundScales

BUILD_HINT = (
    "A run trains an emulator automatically. Otherwise build one with `knotsky table build --for FILE`, and set "
    "theory.table."
)
# Draws from the prior set the emulator's resolution. A point between them may need slightly more.
_RESOLUTION_TOLERANCE_FACTOR = 1.5
# Replaces LN_A_S_MARGIN for data below MIN_LENSED_LMAX, where lensing is negligible.
_UNLENSED_LN_A_S_MARGIN = 1.5


@dataclass(frozen=True)
class EmulatorBackend:
    """The `TheoryBackend` that approximates `reference` by `reference.emulator`. `hint` ends its error messages."""

    is_exact: ClassVar[bool] = False
    is_expensive: ClassVar[bool] = False

    reference: ClassBackend
    hint: str = BUILD_HINT
    _evaluators: dict[tuple[tuple[str, ...], int], FullSpectrumEvaluator] = field(
        default_factory=dict, init=False, repr=False, compare=False
    )

    @property
    def emulator(self) -> EmulatorTable:
        """The trained emulator."""
        return self.reference.emulator

    def check_capabilities(self) -> None:
        """Raise KnotskyError if the emulator lacks the reference's extension, multipoles, BB or resolution."""
        if missing := self.reference.missing_capability:
            options = f"--lmax {self.reference.lmax}{' --bb' if self.reference.bb else ''}"
            raise KnotskyError(
                f"The likelihoods need an emulator for {missing}. Build one with `knotsky table build {options} -o "
                "TABLE`, adding --for FILE for an extended cosmology, and give it as the option `table`."
            )

    def check_spectrum(self, spectrum: Spectrum, values: Array, lmax: int) -> None:
        """Raise KnotskyError unless P(k) at `values` (parameter_count, point_count) is resolved up to `lmax`."""
        if not self.reference.resolution_factor:
            return
        has_matter, available = bool(self.reference.matter), self.emulator.specification.resolution_factor
        required = find_required_resolution(spectrum, values, lmax, has_matter, _RESOLUTION_TOLERANCE_FACTOR)
        if lmax and required > available:
            raise KnotskyError(
                f"P(k) at this point requires resolution_factor={required}, but the emulator has "
                f"resolution_factor={available}. It must be trained for a prior that includes the point. {self.hint}"
            )

    def find_out_of_range(self, cosmology: Array) -> Mask:
        """Return which entries of `cosmology` (parameter_count, point_count) lie outside the emulator's range.

        The emulator clips such values to its range. If it is for another extension, all entries are outside.
        """
        if self.emulator.specification.extension != self.reference.extension:
            return np.ones(cosmology.shape, dtype=bool)
        low, high = self._cosmology_bounds
        return ~((cosmology >= low[:, None]) & (cosmology <= high[:, None]))

    def check_cosmology(self, cosmology: Array, rows: slice = slice(None)) -> None:
        """Raise KnotskyError if these `rows` of `cosmology` (parameter_count, point_count) leave the range."""
        is_outside = self.find_out_of_range(cosmology)
        if is_outside[rows].any():
            index, column = np.argwhere(is_outside[rows])[0]
            row = range(len(cosmology))[rows][index]
            raise KnotskyError(
                f"{self.reference.extension.cosmology_names[row]} = {cosmology[row, column]:g} is outside "
                f"{self._describe_range(row)}. {self.hint}"
            )

    def is_amplitude_out_of_range(self, ln_A_s: Array) -> Mask:
        """Return where the equivalent power law's `ln_A_s` is too far from the trained range for accurate lensing."""
        region = self.emulator.specification.valid_region
        margin = LN_A_S_MARGIN if self.reference.lmax >= MIN_LENSED_LMAX else _UNLENSED_LN_A_S_MARGIN
        return np.asarray((ln_A_s < region.low[LN_A_S_ROW] - margin) | (ln_A_s > region.high[LN_A_S_ROW] + margin))

    def describe_inaccuracy(self, log_power: LogPowerFunction) -> str | None:
        """Return a message if `is_amplitude_out_of_range` holds for this P(k), or else None."""
        ln_A_s, _ = fit_equivalent_power_law(log_power, 1)
        if not self.is_amplitude_out_of_range(ln_A_s)[0]:
            return None
        region = self.emulator.specification.valid_region
        return (
            f"ln_A_s = {ln_A_s[0]:.2f} is outside the emulator's range, {region.low[LN_A_S_ROW]:g} to "
            f"{region.high[LN_A_S_ROW]:g}, so the error of lensing is at least 1%."
        )

    def add_hubble_values(self, values: Mapping[str, float], required: Collection[str] = ()) -> dict[str, float]:
        """Return `values`, which hold one of h, H0 and theta_s_100, with h and the `required` others added."""
        values = dict(values)
        if "h" not in values:
            values["h"] = values["H0"] / 100 if "H0" in values else self._solve_h(values)
        for name in HUBBLE_NAMES:
            if name in required and name not in values:
                cosmology = self.reference.extension.make_cosmology_column(values)
                values[name] = float(convert_from_h(name, cosmology, self._acoustic_angle)[0])
        return values

    def solve_cosmology(self, values: Mapping[str, float]) -> EmulatorSolution:
        """Return the solution at `values`, which include h. Raise KnotskyError outside the emulator's range."""
        cosmology = self.reference.extension.make_cosmology_column(values)
        self.check_cosmology(cosmology)
        return EmulatorSolution(self, cosmology)

    def get_evaluator(self, names: tuple[str, ...], lmax: int) -> FullSpectrumEvaluator:
        """Return the evaluator of the spectra `names` up to `lmax`, which is built on the first call."""
        if (names, lmax) not in self._evaluators:
            is_nonlinear = self.reference.nonlinear != "none"
            self._evaluators[names, lmax] = FullSpectrumEvaluator(self.emulator, names, lmax, is_nonlinear)
        return self._evaluators[names, lmax]

    @cached_property
    def _cosmology_bounds(self) -> tuple[Array, Array]:
        region = self.emulator.specification.valid_region
        return to_cosmology(region.low), to_cosmology(region.high)

    @cached_property
    def _acoustic_angle(self) -> AcousticAngle:
        return AcousticAngle(self.reference.extension, self.emulator)

    def _describe_range(self, row: int) -> str:
        low, high = self._cosmology_bounds
        return f"the emulator's range, {low[row]:g} to {high[row]:g}"

    def _solve_h(self, values: Mapping[str, float]) -> float:
        low, high = (bound[H_ROW] for bound in self._cosmology_bounds)
        cosmology = self.reference.extension.make_cosmology_column({**values, "h": low})
        self.check_cosmology(cosmology)
        h = float(self._acoustic_angle.solve_h(cosmology, np.array([values[ANGLE_NAME]]))[0])
        if not low <= h <= high:
            raise KnotskyError(
                f"{ANGLE_NAME} = {values[ANGLE_NAME]:g} requires an h outside {self._describe_range(H_ROW)}. "
                f"{self.hint}"
            )
        return h


@dataclass(frozen=True)
class EmulatorSolution:
    """The emulator's `CosmologySolution` at `cosmology`, of shape (parameter_count, 1)."""

    backend: EmulatorBackend
    cosmology: Array

    def compute_spectra(
        self,
        names: tuple[str, ...],
        lmax: int,
        log_power: LogPowerFunction,
        tensor_log_power: LogPowerFunction | None = None,
    ) -> Spectra:
        """Return the lensed CMB spectra `names`, each of shape (lmax + 1,), computed in single precision."""
        if tensor_log_power:
            raise KnotskyError(
                "Outside a run, a function that returns a tensor spectrum needs the option `method: class`."
            )
        spectra = self.backend.get_evaluator(names, lmax)(self.cosmology, log_power)
        return dict(zip(names, spectra[..., 0].astype(float), strict=True))

    def compute_sigma8(self, log_power: LogPowerFunction) -> float:
        """Return the linear rms matter fluctuation today in spheres of radius 8 Mpc/h."""
        _, terms = compute_sigma8_integrand(self.backend.emulator, self.cosmology, log_power)
        return float(np.sqrt(terms.sum()))

    def compute_background_scales(self) -> BackgroundScales:
        """Return the observables that do not depend on P(k)."""
        emulator = self.backend.emulator
        scales = np.exp(emulator.scales(emulator.transfer.compute_variables(self.cosmology)))[:, 0]
        theta_s_100 = scales[ScaleOutput.ANGLE] * (100 * REFERENCE_THETA_S)
        return BackgroundScales(float(theta_s_100), float(scales[ScaleOutput.R_DRAG]))
