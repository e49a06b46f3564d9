"""CLASS as a theory backend: exact spectra, one point at a time."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any, ClassVar, Literal

import numpy as np

from knotsky_hpc.foundations.arrays import Array, Indices, Mask
from knotsky_hpc.foundations.windows import Spectra, parse_matter_name
from knotsky_hpc.primordial.interface import LogPowerFunction, Spectrum
from knotsky_hpc.primordial.parametric import compute_power_law, fit_equivalent_power_law, repeat_grid
from knotsky_hpc.theory.boltzmann.configuration import TENSOR_LMAX, ClassConfiguration, solve_thermodynamics
from knotsky_hpc.theory.boltzmann.extension import CosmologyExtension
from knotsky_hpc.theory.boltzmann.matter import ExactMatterTransfer
from knotsky_hpc.theory.boltzmann.solver import MATTER_K_MAX, PIVOT_K, solve_class, write_external_spectrum
from knotsky_hpc.theory.coordinates import POWER_LAW_ROWS
from knotsky_hpc.theory.emulator.evaluation import CmbEvaluator
from knotsky_hpc.theory.emulator.matter import compute_volume_distance, get_class_volume_distance
from knotsky_hpc.theory.emulator.resolution import find_resolution_factors
from knotsky_hpc.theory.emulator.table import EmulatorTable
from knotsky_hpc.theory.hubble import add_exact_hubble_values
from knotsky_hpc.theory.interface import BackgroundScales

NonlinearModel = Literal["power_law", "none", "halofit"]

LN_A_S_MARGIN = 0.25
"""How far beyond its range of ln_A_s an emulator's lensing, which is linear in P(k) there, stays accurate."""
MIN_LENSED_LMAX = 200
"""Below this l the non-linear correction is under 1e-5, and lensing itself is negligible."""
_MATTER_ONLY_SETTINGS: Mapping[str, object] = {"output": "mPk", "lensing": "no", "P_k_max_1/Mpc": MATTER_K_MAX}
_MAX_HALOFIT_LN_A_S = 5.0
_OVERSAMPLING_FACTOR = 2


@dataclass(frozen=True)
class ClassBackend:
    """The `TheoryBackend` that passes the true P(k) to CLASS.

    Attributes
    ----------
    emulator
        Supplies the non-linear correction, where it covers the point.
    lmax
        The last multipole. If it is zero, only the matter spectra are computed.
    nonlinear
        Halofit is erratic on a kinked spectrum. With "power_law", CLASS is therefore linear, and the correction that
        halofit makes to the equivalent power law is added. "halofit" applies it to the true P(k), and "none" omits it.
    precision
        Additional settings for CLASS.
    matter
        The names of the matter spectra to compute, which are always linear.
    extension
        The parameters beyond omega_b, omega_cdm, h and tau.
    bb
        Whether to compute BB.
    resolution_factor
        The emulator resolution that the spectrum's prior requires, or None for a form without fine features. Unless it
        is None, CLASS samples k and l twice as finely as each P(k) requires.
    """

    is_exact: ClassVar[bool] = True
    is_expensive: ClassVar[bool] = True

    emulator: EmulatorTable
    lmax: int
    nonlinear: NonlinearModel
    precision: Mapping[str, float] = field(default_factory=dict)
    matter: tuple[str, ...] = ()
    extension: CosmologyExtension = field(default_factory=CosmologyExtension)
    bb: bool = False
    resolution_factor: int | None = None

    @property
    def missing_capability(self) -> str | None:
        """A description of what these spectra require and `emulator` lacks, or None."""
        specification = self.emulator.specification
        if specification.extension != self.extension:
            return f"a cosmology with {self.extension or 'only the base parameters'}"
        if self.lmax > specification.lmax:
            return f"l = {self.lmax}"
        if self.bb and not specification.bb:
            return "BB"
        if self.lmax and (self.resolution_factor or 1) > specification.resolution_factor:
            return f"features in P(k) that need {self.resolution_factor} times the default resolution"
        return None

    @property
    def can_emulate_halofit(self) -> bool:
        """Whether `emulator` has the extension, the multipoles and the spectra for the non-linear correction."""
        specification = self.emulator.specification
        return (
            specification.extension == self.extension
            and self.lmax <= specification.lmax
            and specification.bb >= self.bb
        )

    def check_capabilities(self) -> None:
        """Do nothing: CLASS computes every spectrum that can be configured."""

    def check_spectrum(self, spectrum: Spectrum, values: Array, lmax: int) -> None:
        """Do nothing: CLASS's sampling is adapted to each P(k)."""

    def describe_inaccuracy(self, log_power: LogPowerFunction) -> None:
        """Return None: CLASS is the reference."""

    def add_hubble_values(self, values: Mapping[str, float], required: Collection[str] = ()) -> dict[str, float]:
        """Return `values`, which hold one of h, H0 and theta_s_100, with h and the `required` others added."""
        return add_exact_hubble_values(values, self.extension, required)

    def solve_cosmology(self, values: Mapping[str, float]) -> ClassSolution:
        """Return the solution at `values`, which include h."""
        return ClassSolution(self, values)

    def __call__(
        self,
        cosmology: Mapping[str, float],
        log_power: LogPowerFunction,
        tensor_log_power: LogPowerFunction | None = None,
    ) -> Spectra:
        """Return all the configured spectra at one point. See `ClassSolution.compute_all_spectra`."""
        return self.solve_cosmology(cosmology).compute_all_spectra(log_power, tensor_log_power)

    def find_class_resolutions(self, log_power: LogPowerFunction, point_count: int) -> Indices:
        """Return the resolution factor of CLASS's sampling for each P(k) of a batch, in shape (point_count,)."""
        if not self.resolution_factor:
            return np.ones(point_count, dtype=int)
        required = find_resolution_factors(log_power, point_count, self.lmax, bool(self.matter))
        return _OVERSAMPLING_FACTOR * np.maximum(self.resolution_factor, required)

    def configure_class(self, resolution_factor: int | None = None) -> ClassConfiguration:
        """Return CLASS's configuration, by default at the lowest resolution that `find_class_resolutions` returns."""
        lowest_factor = _OVERSAMPLING_FACTOR * self.resolution_factor if self.resolution_factor else 1
        return ClassConfiguration.from_requirements(
            self.extension, self.lmax, self.bb, resolution_factor or lowest_factor
        )

    def run_class(
        self,
        cosmology: Mapping[str, float],
        configuration: ClassConfiguration,
        primordial: Mapping[str, object],
        has_tensors: bool,
        use_halofit: bool = False,
        skip_lensing: bool = False,
    ) -> AbstractContextManager[Any]:
        """Call `solve_class` for the configured spectra, with the settings `primordial` for P(k)."""
        settings: dict[str, object] = {"P_k_max_1/Mpc": MATTER_K_MAX} if self.matter else {}
        settings |= {**primordial, **self.precision}
        if not self.lmax:
            settings |= self.extension.make_class_settings(cosmology)
            return solve_class(cosmology, {**_MATTER_ONLY_SETTINGS, **settings})
        settings |= {"modes": "s,t", "l_max_tensors": TENSOR_LMAX} if has_tensors else {}
        settings |= {"non_linear": "halofit"} if use_halofit else {}
        return configuration.solve_cosmology(
            cosmology, configuration.get_l_max_scalars(self.lmax), settings, skip_lensing
        )

    def clip_power_law(self, power_law: Array) -> tuple[Array, Mask]:
        """Clip ln_A_s and n_s, of shape (2, point_count), to the emulator's range.

        The second result is true where ln_A_s is more than `LN_A_S_MARGIN` outside it.
        """
        region = self.emulator.specification.valid_region
        clipped = np.clip(power_law, *(np.array(corner)[POWER_LAW_ROWS, None] for corner in (region.low, region.high)))
        return clipped, np.abs(power_law[0] - clipped[0]) > LN_A_S_MARGIN

    def is_halofit_direct(self, log_power: LogPowerFunction, power_law: Array) -> Mask:
        """Return whether each P(k) equals its equivalent `power_law` (2, point_count), and CLASS applies halofit to it.

        With the base cosmology and the default lensing, the emulator supplies the correction wherever it can.
        """
        is_standard = not (self.extension or self.configure_class().has_accurate_lensing) and self.can_emulate_halofit
        is_direct = (self.clip_power_law(power_law)[1] | (not is_standard)) & (power_law[0] < _MAX_HALOFIT_LN_A_S)
        if is_direct.any():
            lnk = repeat_grid(np.linspace(-14, 3, 6000), len(is_direct))
            is_direct &= np.abs(log_power(lnk) - compute_power_law(lnk, *power_law)).max(axis=0) < 1e-9
        return np.asarray(is_direct)

    def emulate_halofit_correction(self, cosmology: Array, power_law: Array) -> Spectra:
        """Return what halofit adds to the CMB spectra of power laws, each of shape (point_count, lmax + 1).

        `cosmology` has the shape (parameter_count, point_count), and `power_law` holds the rows ln_A_s and n_s.
        """
        nonlinear, linear = (
            evaluator(cosmology, lambda lnk: compute_power_law(lnk, *power_law)) for evaluator in self._cmb_evaluators
        )
        return {name: (nonlinear[name] - linear[name])[:, : self.lmax + 1] for name in linear}

    @cached_property
    def _cmb_evaluators(self) -> tuple[CmbEvaluator, CmbEvaluator]:
        return CmbEvaluator(self.emulator, nonlinear=True), CmbEvaluator(self.emulator, nonlinear=False)


@dataclass(frozen=True)
class ClassSolution:
    """CLASS's `CosmologySolution` at `cosmology`. Each method runs CLASS."""

    backend: ClassBackend
    cosmology: Mapping[str, float]

    def compute_all_spectra(
        self, log_power: LogPowerFunction, tensor_log_power: LogPowerFunction | None = None
    ) -> Spectra:
        """Compute the lensed CMB spectra and the matter spectra that `backend` is configured for.

        Parameters
        ----------
        log_power
            ln(1e10 P) as a function of ln k, of shape (k_count, 1), with k in 1/Mpc.
        tensor_log_power
            ln(1e10 P_t), likewise. It replaces r and n_t.

        Returns
        -------
        CMB spectra of shape (lmax + 1,) and matter spectra at `MATTER_K`, in the units of `Spectra`.

        Raises
        ------
        ClassComputationError
            If CLASS rejects the point.
        """
        backend = self.backend
        configuration = backend.configure_class(int(backend.find_class_resolutions(log_power, 1)[0]))

        def run_class(use_halofit: bool) -> Spectra:
            return self._run_class(configuration, log_power, use_halofit, tensor_log_power)

        if backend.nonlinear != "power_law" or not backend.lmax:
            return run_class(backend.nonlinear == "halofit")

        power_law = fit_equivalent_power_law(log_power, 1)
        (clipped_power_law, (is_out_of_range,)), ln_A_s = backend.clip_power_law(power_law), power_law[0, 0]
        if is_out_of_range and backend.lmax < MIN_LENSED_LMAX:
            return run_class(use_halofit=False)
        if backend.is_halofit_direct(log_power, power_law)[0]:
            return run_class(use_halofit=True)

        spectra = run_class(use_halofit=False)
        if is_out_of_range:
            clipped_power_law[0] = min(ln_A_s, _MAX_HALOFIT_LN_A_S)
        if backend.can_emulate_halofit and not is_out_of_range:
            cosmology = backend.extension.make_cosmology_column(self.cosmology)
            batch = backend.emulate_halofit_correction(cosmology, clipped_power_law)
            correction = {name: values[0] for name, values in batch.items()}
        else:
            correction = self._compute_halofit_correction(clipped_power_law)
        return {name: spectra[name] + (0 if name in backend.matter else correction[name]) for name in spectra}

    def compute_spectra(
        self,
        names: tuple[str, ...],
        lmax: int,
        log_power: LogPowerFunction,
        tensor_log_power: LogPowerFunction | None = None,
    ) -> Spectra:
        """Return the lensed CMB spectra `names`, each of shape (lmax + 1,), for `lmax` up to the backend's."""
        spectra = self.compute_all_spectra(log_power, tensor_log_power)
        return {name: spectra[name][: lmax + 1] for name in names}

    def compute_sigma8(self, log_power: LogPowerFunction) -> float:
        """Return the linear rms matter fluctuation today in spheres of radius 8 Mpc/h."""
        extension_settings = self.backend.extension.make_class_settings(self.cosmology)
        with (
            write_external_spectrum(lambda lnk: log_power(lnk[:, None])[:, 0]) as primordial,
            solve_class(self.cosmology, {**_MATTER_ONLY_SETTINGS, **primordial, **extension_settings}) as solver,
        ):
            return float(solver.sigma8)

    def compute_background_scales(self) -> BackgroundScales:
        """Return the observables that do not depend on P(k)."""
        cosmology = self.backend.extension.select_scalar_cosmology(self.cosmology)
        return _compute_background_scales(tuple(cosmology.items()), self.backend.extension)

    def _compute_halofit_correction(self, power_law: Array) -> dict[str, Array]:
        """Return what halofit adds to the spectra of `power_law`, which holds ln_A_s and n_s in shape (2, 1)."""
        nonlinear, linear = (
            self._run_class(
                self.backend.configure_class(1), lambda lnk: compute_power_law(lnk, *power_law), use_halofit
            )
            for use_halofit in (True, False)
        )
        return {name: nonlinear[name] - linear[name] for name in linear}

    def _run_class(
        self,
        configuration: ClassConfiguration,
        log_power: LogPowerFunction,
        use_halofit: bool,
        tensor_log_power: LogPowerFunction | None = None,
    ) -> Spectra:
        backend, lmax = self.backend, self.backend.lmax
        tensor_power = (
            make_tensor_power(backend.extension, [self.cosmology], log_power, tensor_log_power) if lmax else None
        )
        with (
            write_external_spectrum(
                lambda lnk: log_power(lnk[:, None])[:, 0],
                configuration.resolution_factor,
                (lambda k: tensor_power(k[:, None])[:, 0]) if tensor_power else None,
            ) as primordial,
            backend.run_class(self.cosmology, configuration, primordial, bool(tensor_power), use_halofit) as solver,
        ):
            spectra = dict(configuration.get_lensed_spectra(solver, lmax)) if lmax else {}
            if not backend.bb:
                spectra.pop("bb", None)
            transfers = {name: read_matter_transfer(solver, name, log_power) for name in backend.matter}
        return spectra | {name: transfer.compute_spectrum(log_power, 1)[0] for name, transfer in transfers.items()}


@lru_cache(maxsize=8)
def _compute_background_scales(
    cosmology: tuple[tuple[str, float], ...], extension: CosmologyExtension
) -> BackgroundScales:
    with solve_thermodynamics(dict(cosmology), extension) as solver:
        return BackgroundScales(float(solver.theta_s_100), float(solver.rs_drag))


def make_tensor_power(
    extension: CosmologyExtension,
    cosmologies: Sequence[Mapping[str, float]],
    log_power: LogPowerFunction,
    tensor_log_power: LogPowerFunction | None,
) -> Callable[[Array], Array] | None:
    """Return P_t as a function of k, of shape (k_count, len(cosmologies)), or None without tensors.

    It is `tensor_log_power` if that is given, and else the power law of each cosmology's r and n_t.
    """
    if tensor_log_power:
        return lambda k: 1e-10 * np.exp(tensor_log_power(np.log(k)))
    if "r" not in extension.names:
        return None
    r, n_t = np.array([extension.get_tensor_parameters(cosmology) for cosmology in cosmologies]).T
    pivot_power = np.maximum(r * np.exp(fit_equivalent_power_law(log_power, len(cosmologies))[0]), 1e-12)
    return lambda k: 1e-10 * pivot_power * (k / PIVOT_K) ** n_t


def read_matter_transfer(solver: Any, name: str, log_power: LogPowerFunction) -> ExactMatterTransfer:
    """Return the transfer function of the matter spectrum `name`, from a solver whose P(k) is `log_power`."""
    dilation = 1.0
    if survey := parse_matter_name(name):
        redshift, fiducial_omega_m = survey
        fiducial_distance = float(compute_volume_distance(redshift, np.array([fiducial_omega_m]))[0])
        dilation = fiducial_distance / get_class_volume_distance(solver, redshift)
    return ExactMatterTransfer.from_solver(solver, dilation, log_power)
