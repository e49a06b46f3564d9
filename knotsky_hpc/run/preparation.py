"""The stages before sampling, which turn an analysis file into the model that is sampled."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from knotsky_hpc.config import AnalysisSettings
from knotsky_hpc.config.parameter_names import SHARED_NAMES
from knotsky_hpc.datasets.loading import collect_nuisance_priors, compute_data_checksums, load_data, needs_preparation
from knotsky_hpc.datasets.validation import validate_with_catalogue
from knotsky_hpc.foundations.errors import KnotskyError
from knotsky_hpc.foundations.priors import Fixed, Prior
from knotsky_hpc.foundations.user_code import set_module_search_path
from knotsky_hpc.model.fitting.power_law import fit_power_law
from knotsky_hpc.model.hemispheres import find_asymmetry
from knotsky_hpc.model.model import Model
from knotsky_hpc.model.parameters import ParameterSpace
from knotsky_hpc.model.priors.nesting import classify_nesting
from knotsky_hpc.model.priors.optical_depth import resolve_tau_prior
from knotsky_hpc.model.priors.resolution import resolve_parameters
from knotsky_hpc.model.priors.widening import find_widened_ranges, has_power_law_parameters, widen_default_ranges
from knotsky_hpc.results.identity import USER_CODE_KEY, build_identity
from knotsky_hpc.results.power_law import PowerLawFit, PowerLawRecord
from knotsky_hpc.results.theory_version import TheoryVersion
from knotsky_hpc.run.foregrounds import build_power_law_document, fit_foregrounds, select_foregrounds_to_fix
from knotsky_hpc.run.resume import RunConditions
from knotsky_hpc.run.user_digests import check_digests_unchanged, compute_data_digests, compute_user_digests
from knotsky_hpc.theory.emulator.table import SHIPPED_EMULATOR_PATH, EmulatorTable, load_emulator

USER_EMULATOR_KEY = "table"
"""The key of the checksum of `theory.table` in `ModelBuilder.checksums`."""


class ModelBuilder:
    """The validated settings of an analysis, and the stages that build its model.

    Each stage calls those before it, and caches its result:

    1. `parameters` resolves the declared priors, without any fit.
    2. `fix_foregrounds` fits the foregrounds, if `data.foregrounds` is "fixed".
    3. `load_model` loads the data, and projects the emulator onto their windows.
    4. `prepare_model` fits a power law, and widens each default prior range that would truncate it.

    Parameters
    ----------
    document
        The contents of an analysis file.
    source
        The path of that file, if any. Error messages begin with it, and a user's modules are imported from its
        directory.
    """

    def __init__(self, document: Mapping[str, Any], source: str = "") -> None:
        with set_module_search_path(source):
            self.settings = validate_with_catalogue(AnalysisSettings, document, source)
        self.source = source
        self.spectrum = self.settings.model.build_spectrum()
        self._fixed_parameters: ParameterSpace | None = None
        self._model: Model | None = None
        self._prepared_model: Model | None = None
        self._power_law_fit: PowerLawFit | None = None

    @cached_property
    def parameters(self) -> ParameterSpace:
        """The declared priors, before `fix_foregrounds` and `prepare_model` change any."""
        nuisance = self._nuisance_priors
        with self.prefix_errors():
            parameters = resolve_parameters(self.spectrum, nuisance, self.settings.priors, self.settings.cosmology)
            return resolve_tau_prior(parameters, self.settings.data)

    @property
    def names(self) -> list[str]:
        """The sampled parameters, in column order. They exclude fixed parameters, and foregrounds that are fitted."""
        return [name for name in self.parameters.free_names if name not in self._foregrounds_to_fix]

    @property
    def shared_parameters(self) -> tuple[str, ...]:
        """The spectrum's parameters that are cosmological or nuisance parameters too, apart from its power law's."""
        names = {*SHARED_NAMES, *self.settings.cosmology, *self._nuisance_priors}
        names -= set(self.spectrum.baseline_parameters.values())
        if "r" not in self.spectrum.priors and not self.parameters.extension.names.issuperset({"r", "n_t"}):
            # Without r, an argument n_t only shapes the function's own tensors.
            names.remove("n_t")
        return tuple(name for name in self.spectrum.priors if name in names)

    @cached_property
    def emulator(self) -> EmulatorTable:
        """The emulator in `theory.table`, or else the shipped one."""
        return load_emulator(Path(self.settings.theory.table or SHIPPED_EMULATOR_PATH).expanduser())

    @property
    def theory_version(self) -> TheoryVersion:
        """The theory version of a run that starts now."""
        return TheoryVersion.from_installed(self.emulator.checksum, self.settings.theory.nonlinear)

    @cached_property
    def checksums(self) -> dict[str, str]:
        """The checksum of each likelihood's data, and that of any `theory.table`."""
        user_emulator = {USER_EMULATOR_KEY: self.emulator.checksum} if self.settings.theory.table else {}
        return compute_data_checksums(self.settings.data) | user_emulator

    @cached_property
    def user_digests(self) -> dict[str, str]:
        """Digests of what the user's spectrum, likelihoods and simulated truths return. Empty if there are none."""
        return compute_user_digests(self.spectrum, self.settings.data, self.parameters)

    @property
    def input_identity(self) -> dict[str, Any]:
        """The settings, `checksums` and `user_digests`: the identity of the analysis, apart from cross-validation."""
        identity = build_identity(self.settings, self.checksums)
        return identity | {USER_CODE_KEY: self.user_digests} if self.user_digests else identity

    @property
    def needs_preparation(self) -> bool:
        """Whether `load_model` stores anything in its cache directory."""
        return needs_preparation(self.settings.data)

    def fix_foregrounds(self) -> ParameterSpace:
        """Return `parameters`, with the foregrounds at their best fit if `data.foregrounds` is "fixed".

        The fit takes a second or two, and is shared by all analyses in this process that differ only in their spectrum.
        """
        if not self._foregrounds_to_fix:
            return self.parameters
        if self._fixed_parameters is None:
            with self.prefix_errors():
                document = json.dumps(build_power_law_document(self.settings, self.spectrum))
                digests = compute_data_digests(self.settings.data, self.parameters)
                best_values = _fit_power_law_document(document, (*self.checksums.values(), *digests.values()))
            fixed_priors = {name: Fixed(best_values[name]) for name in self._foregrounds_to_fix}
            self._fixed_parameters = replace(self.parameters, priors={**self.parameters.priors, **fixed_priors})
        return self._fixed_parameters

    def load_model(self, cache_directory: Path | None = None) -> Model:
        """Return the model with the priors of `fix_foregrounds`. Costly products of maps go to `cache_directory`."""
        if self._model is None:
            # The digests must describe the user's code as it is when the data are loaded.
            _ = self.user_digests
            data = load_data(self.settings.data, cache_directory)
            nonlinear, asymmetry = self.settings.theory.nonlinear, find_asymmetry(self.settings.data)
            self._model = Model.from_components(
                self.fix_foregrounds(), self.spectrum, data, self.emulator, nonlinear, asymmetry
            )
        return self._model

    def prepare_model(self, cache_directory: Path | None = None) -> Model:
        """Return the model that a run samples: that of `load_model`, with priors that do not truncate a power law."""
        if self._prepared_model is None:
            model = self.load_model(cache_directory)
            self._power_law_fit = fit_power_law(model) if has_power_law_parameters(self.spectrum) else None
            self._prepared_model = replace(model, parameters=self.resolve_priors(self._power_law_fit))
        return self._prepared_model

    def resolve_priors(self, fit: PowerLawFit | None) -> ParameterSpace:
        """Return the priors of `fix_foregrounds`, with each default range widened where it truncates `fit`."""
        return widen_default_ranges(self.fix_foregrounds(), self.spectrum, self.settings.priors, fit)

    def resolve_conditions(self, cache_directory: Path | None = None) -> RunConditions:
        """Return the theory version and the resolved priors of a run that starts now."""
        return RunConditions.from_priors(self.theory_version, self.prepare_model(cache_directory).parameters.priors)

    def build_power_law_record(self, cache_directory: Path | None = None) -> PowerLawRecord:
        """Return the power-law fit of `prepare_model`, the ranges that it widened, and how the spectrum nests it."""
        parameters = self.prepare_model(cache_directory).parameters
        return PowerLawRecord(
            nesting=classify_nesting(
                self.spectrum, parameters.select_priors(self.spectrum.priors), self.shared_parameters
            ),
            fit=self._power_law_fit,
            widened=find_widened_ranges(self.fix_foregrounds(), parameters),
            shared_parameters=self.shared_parameters,
        )

    def check_user_code_unchanged(self) -> None:
        """Raise KnotskyError if the user's code no longer returns what `user_digests` recorded."""
        check_digests_unchanged(
            self.user_digests, compute_user_digests(self.spectrum, self.settings.data, self.parameters)
        )

    @contextmanager
    def prefix_errors(self) -> Iterator[None]:
        """Prefix the message of a KnotskyError with `source`. Subclasses, which callers may handle, pass unchanged."""
        try:
            yield
        except KnotskyError as error:
            if type(error) is not KnotskyError or not self.source:
                raise
            raise KnotskyError(f"{self.source}: {error}") from None

    @cached_property
    def _nuisance_priors(self) -> dict[str, Prior]:
        return collect_nuisance_priors(self.settings.data)

    @cached_property
    def _foregrounds_to_fix(self) -> list[str]:
        return select_foregrounds_to_fix(self.settings, self.parameters)


@lru_cache(64)
def _fit_power_law_document(document_json: str, _checksums: tuple[str, ...]) -> dict[str, float]:
    """Fit the foregrounds. `_checksums` only invalidates the cache when the data or the user's code change."""
    return fit_foregrounds(ModelBuilder(json.loads(document_json)).prepare_model())


def find_cached_emulator(checksum: str, cache_directory: Path) -> EmulatorTable | None:
    """Return the emulator with `checksum` among those that runs have built in `cache_directory`, or None."""
    emulators = map(load_emulator, sorted(cache_directory.glob("table-*/table.h5")))
    return next((emulator for emulator in emulators if emulator.checksum == checksum), None)
