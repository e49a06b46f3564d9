"""The emulator, or CLASS with the true P(k), as a theory component of Cobaya."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from cobaya.log import LoggedError
from cobaya.theory import Theory

from knotsky_hpc import config
from knotsky_hpc.config.cosmology import check_class_names, make_cosmology_extension
from knotsky_hpc.config.parameter_names import check_argument_names, split_extension_parameters
from knotsky_hpc.config.plausibility import check_point_plausibility
from knotsky_hpc.datasets.truth import PLANCK_BEST_FIT
from knotsky_hpc.foundations.arrays import Array
from knotsky_hpc.foundations.errors import KnotskyError
from knotsky_hpc.foundations.priors import Fixed
from knotsky_hpc.foundations.version import __version__
from knotsky_hpc.primordial.interface import LogPowerFunction
from knotsky_hpc.run.cobaya_solver import COSMOLOGY_PRODUCT, CosmologySolver
from knotsky_hpc.theory.backends import create_backend, get_backend_class
from knotsky_hpc.theory.boltzmann.configuration import MAX_THEORY_LMAX
from knotsky_hpc.theory.boltzmann.extension import TENSOR_PARAMETERS
from knotsky_hpc.theory.boltzmann.solver import (
    COSMOLOGY_NAMES,
    T_CMB,
    ClassComputationError,
    compute_class_dl_factor,
    get_required_lmax,
)
from knotsky_hpc.theory.class_backend import ClassBackend
from knotsky_hpc.theory.defaults import EXTENSION_DEFAULTS
from knotsky_hpc.theory.emulator.table import SHIPPED_EMULATOR_PATH, load_emulator
from knotsky_hpc.theory.hubble import ANGLE_NAME, HUBBLE_NAMES
from knotsky_hpc.theory.interface import CosmologySolution
from knotsky_hpc.theory.reusable_solve import ReusableSolve
from knotsky_hpc.theory.reusing_backend import ReusedSolution, ReusingClassBackend
from knotsky_hpc.theory.tensor_sources import get_own_tensors

# The names in Cobaya's inputs for CAMB and CLASS, each with Knotsky's name and the factor that converts its value.
_ALIASES = {
    "ombh2": ("omega_b", 1.0),
    "omch2": ("omega_cdm", 1.0),
    "H0": ("h", 0.01),
    "tau_reio": ("tau", 1.0),
    "logA": ("ln_A_s", 1.0),
    "ns": ("n_s", 1.0),
    "nrun": ("alpha_s", 1.0),
    "nnu": ("N_eff", 1.0),
    "mnu": ("m_nu", 1.0),
}
_RANGE_HINT = "Narrow the prior, build an emulator with `knotsky table build --for FILE`, or use method: class."
_SPECTRA, _VANISHING_SPECTRA = ("tt", "te", "ee", "bb", "pp"), ("tb", "eb")
_T_CMB_MICROKELVIN = 1e6 * T_CMB
_UNITS = {"1": 1.0, "muK2": _T_CMB_MICROKELVIN, "FIRASmuK2": _T_CMB_MICROKELVIN, "K2": T_CMB, "FIRASK2": T_CMB}
_WARNING_COUNTS = (1, 100, 10_000, 1_000_000)
# In evaluations per second. Cobaya uses it only if it does not measure the speeds.
_REUSED_SOLVE_SPEED = 50


class Knotsky(Theory):  # type: ignore[misc]
    """Lensed spectra for any of Knotsky's forms of P(k). The options are those of [model] and [theory].

    `cosmology` holds fixed settings for CLASS, and `varied` the names of CLASS's parameters that Cobaya samples.
    """

    # When Cobaya reweights a chain, any default but None would replace the option that the chain was run with.
    spectrum: Any = None
    k_min: float | None = None
    k_max: float | None = None
    knots: Any = None
    method: str | None = None
    nonlinear: str | None = None
    table: str | None = None
    cosmology: Any = None
    varied: Any = None
    speed = 2000
    # Otherwise Cobaya would treat an error as zero likelihood, and silently truncate the posterior.
    stop_at_error = True

    def initialize(self) -> None:
        """Validate the options and load the emulator."""
        with self._convert_errors():
            model_options = {"spectrum": "power_law"} | self._get_options("spectrum", "k_min", "k_max", "knots")
            self._spectrum = config.validate_document(config.ModelSettings, model_options, "").build_spectrum()
            self._settings = config.validate_document(
                config.TheorySettings, self._get_options("method", "nonlinear"), ""
            )
            self._emulator = load_emulator(Path(self.table or SHIPPED_EMULATOR_PATH).expanduser())
            if self._settings.nonlinear == "halofit" and not get_backend_class(self._settings.method).is_exact:
                raise KnotskyError("No emulator includes halofit on the true P(k). Reweight with method: class.")
        self._requested_lmax: dict[str, int] = {}
        self._inaccurate_count, self._is_first_point = 0, True
        self._solver: CosmologySolver | None = None
        self._last_solve: ReusableSolve | None = None

    def get_helper_theories(self) -> dict[str, Theory]:
        """With CLASS, return the slow component that takes the cosmology's parameters."""
        if not get_backend_class(self._settings.method).is_expensive:
            return {}
        slow_names = {*COSMOLOGY_NAMES, *HUBBLE_NAMES, *EXTENSION_DEFAULTS, *(self.varied or ())} - TENSOR_PARAMETERS
        keys = [key for key in self.get_can_support_params() if self._translate_key(key)[0] in slow_names]
        name = f"{self.get_name()}.solver"
        self._solver = CosmologySolver(name, keys, self._preload_solve, timing=bool(self.timer))
        if self.speed == type(self).speed:
            self.speed = _REUSED_SOLVE_SPEED
        return {name: self._solver}

    def get_requirements(self) -> list[str]:
        """Return the product of the slow component, if there is one."""
        return [COSMOLOGY_PRODUCT] if self._solver else []

    def get_version(self) -> str:
        """Return Knotsky's version."""
        return __version__

    def get_can_support_params(self) -> list[str]:
        """Return the names of all possible input parameters, with their aliases, except the slow component's."""
        names = [*COSMOLOGY_NAMES, *EXTENSION_DEFAULTS, *(self.varied or ()), *self._spectrum.priors]
        aliases = [alias for alias, (name, _) in _ALIASES.items() if name in names and alias not in names]
        slow_keys = self._solver.get_can_support_params() if self._solver else ()
        return [key for key in (*names, ANGLE_NAME, *aliases) if key not in slow_keys]

    def get_can_provide_params(self) -> list[str]:
        """Return the names of the derived parameters."""
        return [name for name in ("sigma8", "H0", "h", ANGLE_NAME, "rdrag") if name not in self._get_input_keys()]

    def must_provide(self, **requirements: Any) -> None:
        """Record the spectra and the multipoles that a likelihood requires."""
        super().must_provide(**requirements)
        for key, lmax in (requirements.get("Cl") or {}).items():
            name = key.lower() if key.lower() in (*_SPECTRA, *_VANISHING_SPECTRA) else key.lower()[::-1]
            if name in _SPECTRA:
                self._requested_lmax[name] = max(int(lmax), self._requested_lmax.get(name, 2))
            elif name not in _VANISHING_SPECTRA:
                raise LoggedError(self.log, "Knotsky has no spectrum %s, only %s.", key, ", ".join(_SPECTRA))

    def initialize_with_provider(self, provider: Any) -> None:
        """Create the backend, now that the parameters and the requirements are known."""
        super().initialize_with_provider(provider)
        with self._convert_errors():
            self._resolve_parameters(provider.model.parameterization.constant_params())
            self._lmax = max(self._requested_lmax.values(), default=2)
            if self._lmax > MAX_THEORY_LMAX:
                raise KnotskyError(f"A likelihood requires l = {self._lmax}, and the limit is {MAX_THEORY_LMAX}.")
            reference = ClassBackend(
                self._emulator,
                get_required_lmax(self._lmax, self._requested_lmax),
                self._settings.nonlinear,
                extension=self._extension,
                bb="bb" in self._requested_lmax,
                resolution_factor=1 if self._spectrum.may_have_fine_features else None,
            )
            self._backend = create_backend(self._settings.method, reference, _RANGE_HINT)
            self._backend.check_capabilities()
        self._spectrum_names = tuple(name for name in _SPECTRA if name in self._requested_lmax) or ("tt",)
        ell = np.maximum(np.arange(self._lmax + 1.0), 1)
        self._dl_factors = {name: compute_class_dl_factor(name, ell) for name in self._spectrum_names}

    def calculate(self, state: dict[str, Any], want_derived: bool = True, **inputs: float) -> bool:
        """Store the spectra and the derived parameters in `state`. Return False where the likelihood is zero."""
        values = self._convert_inputs(inputs | (self.provider.get_result(COSMOLOGY_PRODUCT) if self._solver else {}))
        with self._convert_errors():
            try:
                return self._evaluate_point(state, values, want_derived)
            except ClassComputationError:
                return False

    def get_Cl(self, ell_factor: bool = False, units: str = "FIRASmuK2") -> dict[str, Array]:
        """Return the lensed spectra, as Cobaya's `BoltzmannBase.get_Cl` does."""
        if units not in _UNITS:
            raise LoggedError(self.log, "Unknown units %r. Choose from %s.", units, ", ".join(_UNITS))
        spectra: dict[str, Any] = {
            "ell": np.arange(self._lmax + 1),
            **{name: np.zeros(self._lmax + 1) for name in _VANISHING_SPECTRA},
        }
        for name, dl in self.current_state["Cl"].items():
            unit, stored_unit = (1.0, 1.0) if name == "pp" else (_UNITS[units], _T_CMB_MICROKELVIN)
            spectra[name] = dl * ((unit / stored_unit) ** 2 if ell_factor else unit**2 / self._dl_factors[name])
        return spectra

    def _get_options(self, *names: str) -> dict[str, Any]:
        return {name: value for name in names if (value := getattr(self, name)) not in (None, {})}

    def _get_input_keys(self) -> list[str]:
        return [*(self._solver.input_params if self._solver else ()), *self.input_params]

    def _translate_key(self, key: str) -> tuple[str, float]:
        """Return Knotsky's name for Cobaya's parameter `key`, and the factor that converts its value."""
        is_unaliased = key in (*self._spectrum.priors, *(self.varied or ())) and key not in HUBBLE_NAMES
        return (key, 1.0) if is_unaliased else _ALIASES.get(key, (key, 1.0))

    def _convert_inputs(self, inputs: Mapping[str, float]) -> dict[str, float]:
        return self._defaults | {self._inputs[key][0]: value * self._inputs[key][1] for key, value in inputs.items()}

    def _preload_solve(self, inputs: Mapping[str, float]) -> None:
        """Put this cosmology's solve into the cache, so that Cobaya attributes its time to the slow component.

        The previous point predicts which solve the next one needs, if any. A wrong prediction only costs time.
        """
        if self._last_solve and isinstance(backend := self._backend, ReusingClassBackend):
            with self._convert_errors():
                try:
                    values = backend.add_hubble_values(self._convert_inputs(inputs))
                    backend.solve_cosmology(values).load_solve(self._last_solve.has_tensors)
                except ClassComputationError:
                    # The solve that this point needs may be another, so its own evaluation decides.
                    self._last_solve = None

    def _resolve_parameters(self, constants: Mapping[str, float]) -> None:
        """Map Cobaya's parameters to Knotsky's, and set the defaults and the cosmology's extension."""
        priors, varied = self._spectrum.priors, self.varied or ()
        fixed_cosmology = split_extension_parameters({}, self.cosmology or {}, "cosmology")[1]
        check_argument_names(priors, (), dict.fromkeys(varied) | fixed_cosmology)
        unaliased = [name for name in (*priors, *varied) if name not in HUBBLE_NAMES]
        self._inputs = {key: self._translate_key(key) for key in self._get_input_keys()}
        self._defaults = {
            name: fixed_cosmology.get(name, prior.median)
            for name, prior in priors.items()
            if (isinstance(prior, Fixed) or name in fixed_cosmology) and name not in (*COSMOLOGY_NAMES, *HUBBLE_NAMES)
        }
        names = ["h" if name == ANGLE_NAME else name for name, _ in self._inputs.values()]
        if duplicates := [name for name in names if names.count(name) > 1]:
            raise KnotskyError(f"Two of the parameters fix {duplicates[0]}. Keep one, and make the other derived.")
        if missing := [name for name in (*COSMOLOGY_NAMES, *unaliased) if name not in (*names, *self._defaults)]:
            raise KnotskyError(f"These are missing from params: {', '.join(missing)}.")
        extension_inputs = {
            name: constants.get(key)
            for key, (name, _) in self._inputs.items()
            if name in (*EXTENSION_DEFAULTS, *varied)
        }
        shared_defaults = {name: value for name, value in self._defaults.items() if name in EXTENSION_DEFAULTS}
        self._extension = make_cosmology_extension(shared_defaults | fixed_cosmology | extension_inputs, "cosmology")
        if not self._extension.varied:
            check_class_names(self._extension, PLANCK_BEST_FIT, "cosmology")

    def _evaluate_point(self, state: dict[str, Any], values: dict[str, float], want_derived: bool) -> bool:
        spectrum, backend = self._spectrum, self._backend
        if self._is_first_point:
            check_point_plausibility(values, spectrum, "params")
        values = backend.add_hubble_values(values, spectrum.priors)
        solution = backend.solve_cosmology(values)
        arguments = np.array([values[name] for name in spectrum.priors], dtype=float)[:, None]
        if not spectrum.is_ordered(arguments)[0] or spectrum.is_rejected(arguments)[0]:
            return False
        if self._is_first_point:
            spectrum.validate_outputs(arguments)
            self._is_first_point = False
        log_power, tensor_log_power = (
            partial(spectrum, arguments),
            get_own_tensors(spectrum, arguments, self._extension),
        )
        state["Cl"] = solution.compute_spectra(self._spectrum_names, self._lmax, log_power, tensor_log_power)
        if isinstance(solution, ReusedSolution):
            self._last_solve = solution.find_solve(log_power, tensor_log_power is not None)
        backend.check_spectrum(spectrum, arguments, self._lmax)
        # A sampler passes through such spectra during burn-in, so they are not an error.
        if inaccuracy := backend.describe_inaccuracy(log_power):
            self._inaccurate_count += 1
            if self._inaccurate_count in _WARNING_COUNTS:
                self.log.warning(
                    "%s That makes %d such point(s). If the chain stays there, use method: class, or an emulator built "
                    "for it.",
                    inaccuracy,
                    self._inaccurate_count,
                )
        if want_derived:
            state["derived"] = self._compute_derived(solution, values["h"], log_power)
        return True

    def _compute_derived(self, solution: CosmologySolution, h: float, log_power: LogPowerFunction) -> dict[str, float]:
        derived = {"h": h, "H0": h * 100}
        if {ANGLE_NAME, "rdrag"} & set(self.output_params):
            derived[ANGLE_NAME], derived["rdrag"] = solution.compute_background_scales()
        if "sigma8" in self.output_params:
            derived["sigma8"] = solution.compute_sigma8(log_power)
        return {name: derived[name] for name in self.output_params}

    @contextmanager
    def _convert_errors(self) -> Iterator[None]:
        try:
            yield
        except KnotskyError as error:
            raise LoggedError(self.log, "%s", error) from None
