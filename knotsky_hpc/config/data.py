"""[data]: the list of likelihoods, and the rules for combining them."""

from collections.abc import Collection, Mapping
from typing import Annotated, Any, Literal, Protocol, Self

from pydantic import BeforeValidator, Field, ValidationInfo, field_validator, model_validator

from knotsky_hpc.config.likelihoods import (
    MAX_LIKELIHOOD_ELL,
    BandpowerSettings,
    ClikSettings,
    CosmoMCSettings,
    DataSetSettings,
    LikelihoodSettings,
    UserLikelihoodSettings,
)
from knotsky_hpc.config.maps import MapAnalysisSettings, MapSettings, SimulatedMapSettings, check_map_combination
from knotsky_hpc.config.section import SettingsSection, normalise_case, normalise_keys, reraise_as_value_error
from knotsky_hpc.config.truth import TruthSettings
from knotsky_hpc.foundations.errors import suggest_name
from knotsky_hpc.foundations.user_code import is_user_code


class CatalogueValidator(Protocol):
    """The checks of [data] that need the catalogue of data sets, which is in a higher layer.

    `datasets.validation` passes its implementation as pydantic's validation context. Without a context, any name
    is accepted as that of a data set, and is checked only when the data are loaded.
    """

    def get_data_set_names(self) -> Collection[str]:
        """Return the name of every data set in the catalogue, and of every combination."""

    def expand_entry(self, entry: str | DataSetSettings) -> list[str | DataSetSettings]:
        """Return the data sets of a combination, or else `entry` alone. Raise `KnotskyError` for an invalid cut."""

    def check_entry(self, entry: DataSetSettings) -> None:
        """Raise `KnotskyError` if `entry` has a cut or an option that its data set does not support."""

    def check_coverages(self, data: DataSettings) -> None:
        """Raise `KnotskyError` if two likelihoods measure the same modes."""


class MockSettings(SettingsSection):
    """The entry "mock": bandpowers that are simulated with cosmic variance and noise. The defaults resemble Planck."""

    format_1_keys = "name seed truth spectra noise_t noise_p knee beam f_sky lmax"

    name: Literal["mock"] = "mock"
    seed: int = Field(default=1, ge=0)
    """The seed of the realisation, which is independent of `sampler.seed`."""
    truth: TruthSettings = TruthSettings()
    spectra: Literal["TT", "TTTEEE"] = "TTTEEE"
    noise_t: float = Field(default=33.0, ge=0)
    """White noise in temperature, in uK arcmin."""
    noise_p: float = Field(default=65.0, ge=0)
    """White noise in polarisation, in uK arcmin."""
    knee: float = Field(default=15.0, ge=0)
    """The knee multipole: the polarisation noise spectrum is multiplied by 1 + (knee / l)^2."""
    beam: float = Field(default=7.0, ge=0)
    """The FWHM of a Gaussian beam, in arcmin."""
    f_sky: float = Field(default=0.57, gt=0, le=1)
    lmax: int = Field(default=2500, ge=2, le=MAX_LIKELIHOOD_ELL)


DataEntry = str | MockSettings | MapSettings | SimulatedMapSettings | LikelihoodSettings
"""An entry of `data.likelihoods`. A string names a data set of the catalogue, with no cuts or options."""

_ENTRY_SCHEMAS: Mapping[str, type[SettingsSection]] = {
    "mock": MockSettings,
    "map": MapSettings,
    "simulated_map": SimulatedMapSettings,
    "clik": ClikSettings,
    "cosmomc": CosmoMCSettings,
    "bandpowers": BandpowerSettings,
    "python": UserLikelihoodSettings,
}


def _parse_entry(entry: Any, info: ValidationInfo) -> Any:
    """Validate an entry with the schema that its key "name" selects."""
    if is_user_code(entry):
        entry = {"name": "python", "function": entry}
    table = normalise_keys(entry, ["name"]) if isinstance(entry, Mapping) else {"name": entry}
    if not isinstance(name := table.get("name"), str):
        raise ValueError('an entry is a name in quotes, or a table with a key "name"')
    catalogue: CatalogueValidator | None = info.context
    known_names = (*(catalogue.get_data_set_names() if catalogue else ()), *_ENTRY_SCHEMAS)
    if (name := normalise_case(name, known_names)) in _ENTRY_SCHEMAS:
        return _ENTRY_SCHEMAS[name].model_validate(table)
    if catalogue and name not in known_names:
        raise ValueError(f'no likelihood "{name}". {suggest_name(name, known_names)}')
    if len(table) == 1:
        return name
    settings = DataSetSettings.model_validate(table | {"name": name})
    if catalogue:
        with reraise_as_value_error():
            catalogue.check_entry(settings)
    return settings


class DataSettings(SettingsSection):
    """[data]: independent likelihoods, whose product is the likelihood of the analysis."""

    format_1_keys = "likelihoods foregrounds allow_overlap"

    likelihoods: list[Annotated[DataEntry, BeforeValidator(_parse_entry)]]
    foregrounds: Literal["varied", "fixed"] = "varied"
    """With "fixed", the foreground parameters are fixed at their best fit for a power law."""
    allow_overlap: bool = False
    """Whether to accept likelihoods that measure the same modes of the same sky."""

    @property
    def entries(self) -> list[MockSettings | MapSettings | SimulatedMapSettings | LikelihoodSettings]:
        """`likelihoods`, with each bare name expanded to a `DataSetSettings`."""
        return [DataSetSettings(name=entry) if isinstance(entry, str) else entry for entry in self.likelihoods]

    @field_validator("likelihoods", mode="before")
    @classmethod
    def _require_entry_list(cls, entries: Any) -> Any:
        if entries == []:
            raise ValueError("name at least one likelihood")
        return entries if isinstance(entries, list) else [entries]

    @field_validator("likelihoods")
    @classmethod
    def _expand_combinations(cls, entries: list[DataEntry], info: ValidationInfo) -> list[DataEntry]:
        """Replace each combination by its first data set, and append the others, so that no entry changes its index."""
        catalogue: CatalogueValidator | None = info.context
        expanded = list(entries)
        for index, entry in enumerate(entries):
            if catalogue and isinstance(entry, str | DataSetSettings):
                with reraise_as_value_error():
                    expanded[index], *other_members = catalogue.expand_entry(entry)
                expanded.extend(other_members)
        return expanded

    @field_validator("likelihoods")
    @classmethod
    def _check_simulation_is_alone(cls, entries: list[DataEntry]) -> list[DataEntry]:
        for entry in entries:
            if len(entries) > 1 and isinstance(entry, MockSettings | SimulatedMapSettings):
                raise ValueError(
                    f'"{entry.name}" simulates its own sky, and cannot be combined with another likelihood. Keep one.'
                )
        return entries

    @field_validator("likelihoods")
    @classmethod
    def _reject_duplicates(cls, entries: list[DataEntry]) -> list[DataEntry]:
        names = set()
        for entry in (each for each in entries if isinstance(each, str | LikelihoodSettings)):
            if (name := entry if isinstance(entry, str) else entry.likelihood_name) in names:
                has_label = not isinstance(entry, str | DataSetSettings)
                hint = "If they are different data, give each a label." if has_label else "A combination may list it."
                raise ValueError(f'"{name}" is listed twice, which would count the same sky twice. Keep one. {hint}')
            names.add(name)
        return entries

    @model_validator(mode="after")
    def _check_combination(self, info: ValidationInfo) -> Self:
        catalogue: CatalogueValidator | None = info.context
        if catalogue and not self.allow_overlap:
            with reraise_as_value_error("likelihoods: "):
                catalogue.check_coverages(self)
        check_map_combination([entry for entry in self.likelihoods if isinstance(entry, MapAnalysisSettings)])
        return self
