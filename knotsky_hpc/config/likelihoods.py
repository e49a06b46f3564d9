"""The entries of `data.likelihoods` that give one likelihood: a data set, a user's files or a user's code."""

import re
from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from knotsky_hpc.config.section import SettingsSection, add_source_checksum, normalise_keys, wrap_in_list
from knotsky_hpc.foundations.errors import KnotskyError
from knotsky_hpc.foundations.user_code import is_user_code

SPECTRUM_NAMES = ("TT", "TE", "EE", "BB", "PP")
MAX_LIKELIHOOD_ELL = 9000
_SQUARED_UNITS = {"uk": "uK^2", "muk": "uK^2", "microk": "uK^2", "mk": "mK^2", "k": "K^2"}


def _parse_spectrum_name(name: str) -> str:
    if (normalised := name.strip().upper()) not in SPECTRUM_NAMES:
        raise ValueError(f'no spectrum "{name}". Choose from: {", ".join(SPECTRUM_NAMES)}.')
    return normalised


def _parse_ell_limit(value: Any) -> int | dict[str, int]:
    limits = value.values() if isinstance(value, Mapping) else [value]
    if not all(type(limit) is int and limit >= 0 for limit in limits):
        raise ValueError("give a non-negative integer, or one for each spectrum, as in { TT = 750, EE = 300 }")
    return {_parse_spectrum_name(key): limit for key, limit in value.items()} if isinstance(value, Mapping) else value


def _normalise_units(value: Any) -> Any:
    """Accept the usual spellings of a squared temperature, such as uK^2, µK2 and mK²."""
    if not isinstance(value, str):
        return value
    text = value.casefold().replace("\N{GREEK SMALL LETTER MU}", "u").replace("\N{SUPERSCRIPT TWO}", "2")
    return _SQUARED_UNITS.get(text[:-1].rstrip("^* "), value) if text.endswith("2") else value


def _normalise_quantity(value: Any) -> Any:
    """Accept the usual spellings of C_l and D_l, such as Cl and D_ell."""
    if not isinstance(value, str):
        return value
    return {"cl": "C_l", "dl": "D_l"}.get(value.lower().replace("_", "").replace("ell", "l"), value)


def _validate_label(label: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.+-]*", label):
        example = re.sub(r"[^A-Za-z0-9_.+-]+", "_", label).strip("_.+-") or "my_data"
        raise ValueError(
            f"{label!r} becomes a key in the results, so it must start with a letter or digit and contain only ASCII "
            f'letters, digits and _ . + -, with no spaces, as in "{example}"'
        )
    return label


def _create_optional_field(**constraints: Any) -> Any:
    """Return a field that defaults to None, and is serialised only if it is set."""
    return Field(default=None, exclude_if=lambda value: value is None, **constraints)


SpectrumNames = Annotated[
    list[Annotated[str, AfterValidator(_parse_spectrum_name)]] | None, BeforeValidator(wrap_in_list)
]
EllLimit = Annotated[int | dict[str, int], BeforeValidator(_parse_ell_limit)]
"""One multipole for all spectra, or one for each spectrum by name."""
BandpowerQuantity = Annotated[Literal["C_l", "D_l"], BeforeValidator(_normalise_quantity)]
DataPath = Annotated[str, AfterValidator(lambda path: path.replace("\\", "/")), Field(min_length=1)]
"""A path, in which Windows separators are accepted."""


class CutSettings(SettingsSection):
    """Scale cuts. A band is kept only if it lies entirely within the inclusive limits."""

    format_1_keys = "lmin lmax k_min k_max spectra"

    lmin: EllLimit | None = _create_optional_field()
    lmax: EllLimit | None = _create_optional_field()
    k_min: float | None = _create_optional_field(ge=0)
    """In h/Mpc, like `k_max`. Both apply only to a matter power spectrum."""
    k_max: float | None = _create_optional_field(gt=0)
    spectra: SpectrumNames = _create_optional_field(min_length=1)
    """The spectra to keep. The default is all."""

    @property
    def has_cuts(self) -> bool:
        """Whether any cut is set."""
        return any(getattr(self, key) is not None for key in CutSettings.model_fields)

    def select_ranges(
        self, default_ranges: Mapping[str, tuple[float, float]], likelihood_name: str
    ) -> dict[str, tuple[float, float]]:
        """Return the range of each spectrum that is kept, with each limit that is set in place of the default.

        Parameters
        ----------
        default_ranges
            By lower-case name, the range of each spectrum of the likelihood: in l, or in h/Mpc for "pk".
        likelihood_name
            The name for error messages.

        Raises
        ------
        KnotskyError
            If a cut names a spectrum that the likelihood lacks, or limits l where it should limit k, or the reverse.
        """
        limit_tables = (limit for limit in (self.lmin, self.lmax) if isinstance(limit, dict))
        requested = {*(self.spectra or ()), *(key for table in limit_tables for key in table)}
        if missing := requested - set(map(str.upper, default_ranges)):
            available = ", ".join(default_ranges).upper()
            raise KnotskyError(f"{likelihood_name} has no {min(missing)}, but only {available}.")
        k_keys, ell_keys = ("k_min", "k_max"), ("lmin", "lmax")
        keys, invalid_keys = (k_keys, ell_keys) if "pk" in default_ranges else (ell_keys, k_keys)
        if any(getattr(self, key) is not None for key in invalid_keys):
            raise KnotskyError(
                f"{likelihood_name} is cut with {' and '.join(keys)}, and not with {' or '.join(invalid_keys)}."
            )
        low_key, high_key = keys
        return {
            spectrum: (self._get_limit(low_key, spectrum, low), self._get_limit(high_key, spectrum, high))
            for spectrum, (low, high) in default_ranges.items()
            if self.spectra is None or spectrum.upper() in self.spectra
        }

    def _get_limit(self, key: str, spectrum: str, default: float) -> float:
        limit = getattr(self, key)
        if isinstance(limit, dict):
            limit = limit.get(spectrum.upper())
        return float(default if limit is None else limit)


class DataSetSettings(CutSettings):
    """An entry that names a data set of the catalogue."""

    format_1_keys = "name point_sources"

    name: str
    point_sources: bool | None = _create_optional_field()
    """Whether to model unresolved point sources, for a data set that has this among its `option_names`."""

    @property
    def likelihood_name(self) -> str:
        """The likelihood's key in the results."""
        return self.name


class _LabelSettings(SettingsSection):
    format_1_keys = "label"

    label: Annotated[str, AfterValidator(_validate_label)] | None = _create_optional_field(max_length=60)
    """The likelihood's key in the results. The default is derived from its file or function."""


class _FileLikelihoodSettings(CutSettings, _LabelSettings):
    format_1_keys = "name path"

    name: str
    path: DataPath

    @property
    def likelihood_name(self) -> str:
        """The likelihood's key in the results."""
        return self.label or f"{self.name}.{PurePosixPath(self.path).stem}"


class ClikSettings(_FileLikelihoodSettings):
    """The entry "clik": a likelihood directory in Planck's clik format."""

    format_1_keys = "name sz_prior batched"

    name: Literal["clik"] = "clik"
    sz_prior: bool = True
    """Whether to apply Planck's joint prior on the thermal and kinetic SZ amplitudes."""
    batched: bool = True
    """Whether to use a vectorised implementation where one exists, instead of calling clik at each point."""


class CosmoMCSettings(_FileLikelihoodSettings):
    """The entry "cosmomc": a .dataset or .newdat file in CosmoMC's formats."""

    format_1_keys = "name"

    name: Literal["cosmomc"] = "cosmomc"


class BandpowerSettings(_FileLikelihoodSettings):
    """The entry "bandpowers": a text table of bandpowers with Gaussian errors."""

    format_1_keys = (
        "name quantity units spectrum counts columns covariance windows windows_from windows_act_on calibration"
    )

    name: Literal["bandpowers"] = "bandpowers"
    quantity: BandpowerQuantity
    units: Annotated[Literal["uK^2", "mK^2", "K^2", "dimensionless"], BeforeValidator(_normalise_units)]
    spectrum: SpectrumNames = _create_optional_field()
    """The spectra in the order of the file's rows, unless a column names them."""
    counts: list[Annotated[int, Field(ge=1)]] | None = _create_optional_field()
    """The number of rows of each of `spectrum`."""
    columns: list[str] | None = _create_optional_field()
    """The name of each column, in place of the file's header."""
    covariance: DataPath | None = _create_optional_field()
    windows: Annotated[list[DataPath] | None, BeforeValidator(wrap_in_list)] = _create_optional_field()
    """The files of the bandpower window functions."""
    windows_from: int | None = _create_optional_field(ge=0)
    """The first multipole of window files that have no column of l."""
    windows_act_on: BandpowerQuantity | None = _create_optional_field()
    """The quantity that the window functions multiply."""
    calibration: float = Field(default=0.0, ge=0, le=0.3)
    """The fractional calibration error in power, which is marginalised analytically."""

    @model_validator(mode="after")
    def _check_window_options(self) -> Self:
        if not self.windows and (self.windows_from is not None or self.windows_act_on):
            raise ValueError("windows_from and windows_act_on describe `windows`, and there are none")
        return self


class UserLikelihoodSettings(_LabelSettings):
    """The entry "python": a user's function of the spectra, or an object that implements `Likelihood`."""

    format_1_keys = "name function checksum spectra lmax"

    name: Literal["python"] = "python"
    function: str
    """As "module:function". Validation registers a Python callable, and replaces it by such a name."""
    checksum: str = ""
    """The checksum of its source. Validation sets it, so that a changed function changes the analysis's identity."""
    spectra: SpectrumNames = _create_optional_field(min_length=1)
    """The spectra that a plain function reads, up to `lmax`."""
    lmax: int | None = _create_optional_field(ge=3, le=MAX_LIKELIHOOD_ELL)

    @property
    def likelihood_name(self) -> str:
        """The likelihood's key in the results."""
        return self.label or f"python.{self.function.rpartition(':')[2]}"

    @model_validator(mode="before")
    @classmethod
    def _add_checksum(cls, table: Any) -> Any:
        if not isinstance(table, Mapping):
            return table
        table = normalise_keys(table, cls.model_fields)
        if "function" in table and not table.get("checksum"):
            if not is_user_code(table["function"]):
                raise ValueError('function: give it as "module:function", as in "my_data:ln_l"')
            table = add_source_checksum(table, "function")
        return table


LikelihoodSettings = DataSetSettings | ClikSettings | CosmoMCSettings | BandpowerSettings | UserLikelihoodSettings
