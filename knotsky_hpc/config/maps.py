"""The entries "map" and "simulated_map" of `data.likelihoods`."""

import math
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from knotsky_hpc.config.section import SettingsSection, normalise_case, wrap_in_list
from knotsky_hpc.config.truth import TruthSettings

Frame = Literal["galactic", "ecliptic", "equatorial"]
Ordering = Literal["RING", "NESTED"]
FRAMES = ("galactic", "ecliptic", "equatorial")
MAX_PIXEL_ELL = 30
"""The pixel likelihood covers the multipoles up to this one, and the MASTER bandpowers those above."""
MAX_NODE_COUNT = 12
_MIN_BIN_WIDTH = 5


def _create_choice_validator(*choices: str) -> BeforeValidator:
    """Return a validator that accepts `choices` in any letter case."""
    return BeforeValidator(lambda value: normalise_case(value, choices) if isinstance(value, str) else value)


def _validate_number_or_file(value: Any) -> Any:
    if isinstance(value, str) or (type(value) in (int, float) and 0 <= value < math.inf):
        return value
    raise ValueError(f"this must be a non-negative number, or a file name in quotes, not {value!r}")


def _validate_column(value: Any) -> Any:
    if isinstance(value, str) or (type(value) is int and value >= 1):
        return value
    raise ValueError(f"this must be a column name in quotes, or its number counted from 1, not {value!r}")


NumberOrFile = Annotated[float | str, BeforeValidator(_validate_number_or_file)]


class MapFormatSettings(SettingsSection):
    """The properties of a HEALPix FITS file that its header may omit."""

    format_1_keys = "column ordering coordinates"

    column: Annotated[int | str, BeforeValidator(_validate_column)] | None = None
    """A name, or a number counted from 1. The default is the first column."""
    ordering: Annotated[Ordering, _create_choice_validator("RING", "NESTED")] | None = None
    coordinates: Annotated[Frame, _create_choice_validator(*FRAMES)] | None = None


class MapFileSettings(MapFormatSettings):
    """A mask or a foreground template. A bare string is short for `{ file = ... }`."""

    format_1_keys = "file"

    file: str

    @model_validator(mode="before")
    @classmethod
    def _expand_file_name(cls, entry: Any) -> Any:
        return entry if isinstance(entry, Mapping | MapFileSettings) else {"file": entry}


MapFileList = Annotated[list[MapFileSettings], BeforeValidator(wrap_in_list)]


class NodeSettings(SettingsSection):
    """The nodes of dA = ln(P_north / P_south), which is linear in ln k between the nodes and constant beyond them."""

    format_1_keys = "k"

    k: Annotated[list[float], BeforeValidator(wrap_in_list)] = Field(default_factory=lambda: [0.001, 0.01, 0.1])
    """In 1/Mpc."""

    @field_validator("k")
    @classmethod
    def _check_increasing(cls, k: list[float]) -> list[float]:
        if not (0 < len(k) <= MAX_NODE_COUNT and k[0] > 0 and k == sorted(set(k))):
            raise ValueError(f"give 1 to {MAX_NODE_COUNT} positive values of k, in 1/Mpc and in increasing order")
        return k


class DifferenceSettings(NodeSettings):
    """The prior on the difference between the hemispheres: an independent Gaussian of mean 0 for dA at each node."""

    format_1_keys = "width"

    width: float = Field(default=0.0, ge=0, le=2)
    """The standard deviation. At 0, both hemispheres have the same spectrum."""

    @property
    def parameter_names(self) -> list[str]:
        """The name of dA at each node, or none if `width` is 0."""
        return [f"dA_{number}" for number in range(1, len(self.k) + 1)] if self.width else []


class AsymmetrySettings(NodeSettings):
    """The true difference between the hemispheres of a simulated map."""

    format_1_keys = "dA"

    dA: Annotated[list[Annotated[float, Field(ge=-10, le=10)]], BeforeValidator(wrap_in_list)]
    """One value for each node, or a single value for all."""

    @model_validator(mode="after")
    def _check_value_count(self) -> Self:
        if len(self.dA) not in (1, len(self.k)):
            raise ValueError(f"dA needs one value, or one for each of k = {self.k}")
        return self


class MaskSettings(SettingsSection):
    """The masks and geometric cuts, whose product selects the region that is analysed."""

    format_1_keys = "masks galactic_cut hemisphere axis"

    masks: MapFileList = Field(default_factory=list)
    galactic_cut: float = Field(default=0.0, ge=0, lt=90)
    """The Galactic latitude, in degrees, below which the sky is masked on both sides of the plane."""
    hemisphere: Literal["full", "north", "south", "both"] = "full"
    """With "both", each hemisphere has its own likelihoods in one analysis."""
    axis: Annotated[Frame | list[float], _create_choice_validator(*FRAMES)] = "ecliptic"
    """The north pole of the hemispheres: that of a frame, or its Galactic [longitude, latitude] in degrees."""

    @field_validator("axis", mode="before")
    @classmethod
    def _validate_axis(cls, axis: Any) -> Any:
        is_pair = isinstance(axis, list) and len(axis) == 2 and all(type(angle) in (int, float) for angle in axis)
        if (is_pair and abs(axis[1]) <= 90) or (isinstance(axis, str) and normalise_case(axis, FRAMES) in FRAMES):
            return axis
        raise ValueError(f"give {', '.join(FRAMES)}, or a pole's Galactic [longitude, latitude] in degrees")


class MapAnalysisSettings(MaskSettings):
    """The settings that real and simulated maps share: how their likelihoods are built."""

    format_1_keys = "name lmin lmax apodisation bin_width templates noise_seed point_sources difference"

    name: str
    lmin: int = Field(default=2, ge=2)
    lmax: int = Field(default=1750, ge=2, le=2500)
    apodisation: float = Field(default=30.0, ge=0, le=1200)
    """The width of the cosine taper at the mask's edges, in arcmin."""
    bin_width: int | None = Field(default=None, ge=2)
    """The width of the bandpowers in l. By default it grows as sqrt(l)."""
    templates: MapFileList = Field(default_factory=list)
    """Foreground maps, whose amplitudes the pixel likelihood marginalises."""
    noise_seed: int = Field(default=1, ge=0)
    """The seed of the regularisation noise that is added to the degraded map."""
    point_sources: bool = False
    """Whether to add the nuisance parameter A_ps, the point sources' D_l at l = 3000."""
    difference: DifferenceSettings = DifferenceSettings()

    @property
    def pixel_range(self) -> tuple[int, int] | None:
        """The inclusive multipole range of the pixel likelihood, or None if it is empty."""
        return (self.lmin, min(self.lmax, MAX_PIXEL_ELL)) if self.lmin <= MAX_PIXEL_ELL else None

    @property
    def master_range(self) -> tuple[int, int] | None:
        """The inclusive multipole range of the MASTER bandpowers, or None if it is empty."""
        return (max(self.lmin, MAX_PIXEL_ELL + 1), self.lmax) if self.lmax > MAX_PIXEL_ELL else None

    @property
    def likelihood_kinds(self) -> list[str]:
        """Those of "pixels" and "master" whose multipole range is not empty."""
        return [kind for kind, ell_range in (("pixels", self.pixel_range), ("master", self.master_range)) if ell_range]

    @property
    def likelihood_names(self) -> list[str]:
        """The keys of its likelihoods in the results, such as "map.north.pixels"."""
        return [f"{prefix}.{kind}" for prefix in self.patches for kind in self.likelihood_kinds]

    @property
    def patches(self) -> dict[str, Self]:
        """The settings of each region that has its own likelihoods, by the prefix of their names."""
        if self.hemisphere != "both":
            return {self.name: self}
        return {f"{self.name}.{side}": self.model_copy(update={"hemisphere": side}) for side in ("north", "south")}

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if self.lmin > self.lmax:
            raise ValueError(f"lmin ({self.lmin}) must not be above lmax ({self.lmax})")
        if self.master_range and self.lmax - self.master_range[0] + 1 < _MIN_BIN_WIDTH:
            raise ValueError(
                f"l = {self.master_range[0]} to {self.lmax} is too narrow for a bin, which needs at least "
                f"{_MIN_BIN_WIDTH} multipoles"
            )
        if self.difference.width and self.hemisphere != "both":
            raise ValueError(f'a difference between the hemispheres needs hemisphere = "both", not "{self.hemisphere}"')
        if self.templates and not self.pixel_range:
            raise ValueError(f"templates act only up to l = {MAX_PIXEL_ELL}, but lmin is {self.lmin}")
        if self.point_sources and not self.master_range:
            raise ValueError(f"point_sources act only above l = {MAX_PIXEL_ELL}, but lmax is {self.lmax}")
        return self


class MapSettings(MapAnalysisSettings, MapFormatSettings):
    """The entry "map": a HEALPix temperature map in FITS files."""

    format_1_keys = "name file halves units beam pixel_window noise half_difference"

    name: Literal["map"] = "map"
    file: str | None = None
    halves: Annotated[list[str], Field(min_length=2, max_length=2)] | None = None
    """In place of `file`, the maps of two data splits with independent noise, such as half-missions."""
    units: Annotated[Literal["K", "mK", "uK"], _create_choice_validator("K", "mK", "uK")] | None = None
    """The default comes from the header."""
    beam: NumberOrFile | None = None
    """The FWHM of a Gaussian beam in arcmin, or a file of b_l. The default comes from the header."""
    pixel_window: bool = True
    """Whether to multiply the beam by the HEALPix pixel window."""
    noise: NumberOrFile | None = None
    """White noise in uK arcmin, or a file of the noise's C_l in uK^2."""
    half_difference: str | None = None
    """The file of (first split - second split) / 2, from which the noise is estimated."""

    @model_validator(mode="after")
    def _check_map_and_noise(self) -> Self:
        if (self.file is None) == (self.halves is None):
            raise ValueError("give either file, or halves with the files of two halves of the data")
        noise_keys = [key for key in ("noise", "half_difference", "halves") if getattr(self, key) is not None]
        if len(noise_keys) > 1:
            raise ValueError(f"{noise_keys[0]} and {noise_keys[1]} both give the noise. Keep one.")
        if self.master_range and not noise_keys:
            raise ValueError(
                f"above l = {MAX_PIXEL_ELL} the noise must be stated: give noise (in uK arcmin, which may be 0, "
                "or a file of its spectrum), half_difference or halves"
            )
        return self


class SimulatedMapSettings(MapAnalysisSettings):
    """The entry "simulated_map": a Gaussian realisation of `truth`. The defaults resemble Planck's SMICA map."""

    format_1_keys = "name seed truth nside beam noise asymmetry"

    name: Literal["simulated_map"] = "simulated_map"
    seed: int = Field(default=1, ge=0)
    """The seed of the signal and the instrumental noise."""
    truth: TruthSettings = TruthSettings()
    nside: int = Field(default=2048, ge=16, le=2048)
    beam: NumberOrFile = 5.0
    """The FWHM of a Gaussian beam in arcmin, or a file of b_l."""
    noise: float = Field(default=30.0, ge=0)
    """White noise in uK arcmin."""
    asymmetry: AsymmetrySettings | None = None


def check_map_combination(maps: Sequence[MapAnalysisSettings]) -> None:
    """Raise `ValueError` unless `maps` can be combined in one analysis."""
    kinds = [kind for entry in maps for kind in entry.likelihood_kinds]
    if len(kinds) > len(set(kinds)):
        raise ValueError(
            f"at most one map can give the pixels, up to l = {MAX_PIXEL_ELL}, and one the bandpowers above"
        )
    splits = [(entry.difference, entry.axis) for entry in maps if entry.hemisphere != "full"]
    if any(difference.width and (difference, axis) != other for difference, axis in splits for other in splits):
        raise ValueError("if the hemispheres differ, all maps with a hemisphere cut must share difference and axis")
