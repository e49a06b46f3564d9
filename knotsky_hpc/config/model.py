"""[model]: the form of the primordial power spectrum."""

import math
from collections.abc import Mapping
from itertools import pairwise
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    field_validator,
    model_validator,
)

from knotsky_hpc.config.section import SettingsSection, add_source_checksum, normalise_keys
from knotsky_hpc.foundations.user_code import is_user_code
from knotsky_hpc.primordial.catalogue import (
    CATALOGUE,
    MAX_KNOT_COUNT,
    build_spectrum,
    get_option_names,
    normalise_spectrum_name,
)
from knotsky_hpc.primordial.names import DEFAULT_K_RANGE

if TYPE_CHECKING:
    from knotsky_hpc.primordial.interface import Spectrum

SpectrumName = Annotated[str, AfterValidator(normalise_spectrum_name)]


def _parse_knots(knots: Any) -> int | list[float]:
    if type(knots) is int and 3 <= knots <= MAX_KNOT_COUNT:
        return knots
    if not (
        isinstance(knots, list) and 3 <= len(knots) <= MAX_KNOT_COUNT and all(type(k) in (int, float) for k in knots)
    ):
        raise ValueError(f"give a number of knots from 3 to {MAX_KNOT_COUNT}, or a list of that many k in 1/Mpc")
    if not all(1e-6 <= k <= 10 for k in knots):
        raise ValueError("each k must lie between 1e-6 and 10 /Mpc")
    if any(math.log(right / left) < 0.1 for left, right in pairwise(sorted(knots))):
        raise ValueError("knots must be at least 0.1 apart in ln k, for the emulator to resolve them")
    return sorted(map(float, knots))


class ModelSettings(SettingsSection):
    """[model]: a spectrum, and the options that its entry in `primordial.catalogue` declares."""

    format_1_keys = "spectrum k_min k_max knots penalty checksum"

    spectrum: SpectrumName
    """A name in the catalogue, such as "LS_3", or a user's function as "module:function"."""
    k_min: float = Field(default=DEFAULT_K_RANGE[0], gt=0)
    """The position of a free-knot spline's first knot, in 1/Mpc."""
    k_max: float = Field(default=DEFAULT_K_RANGE[1], gt=0)
    """The position of its last knot, in 1/Mpc."""
    knots: Annotated[int | list[float], BeforeValidator(_parse_knots)] | None = None
    """The number of a smoothing spline's knots, or their positions in 1/Mpc."""
    penalty: float | None = Field(default=None, ge=0, le=1e8)
    """The weight of a smoothing spline's roughness penalty. By default, cross-validation selects it."""
    checksum: str | None = None
    """The checksum of a user's source. Validation sets it, so that an edit changes the analysis's identity."""

    @property
    def is_cross_validated(self) -> bool:
        """Whether the spectrum has a penalty that cross-validation must select."""
        return "penalty" in get_option_names(self.spectrum) and self.penalty is None

    def build_spectrum(self) -> Spectrum:
        """Return the primordial spectrum that these settings describe."""
        return build_spectrum(self.spectrum, dict(self))

    @model_validator(mode="before")
    @classmethod
    def _add_checksum(cls, table: Any) -> Any:
        if not isinstance(table, Mapping):
            return table
        table = normalise_keys(table, cls.model_fields)
        return add_source_checksum(table, "spectrum") if is_user_code(table.get("spectrum")) else table

    @field_validator("knots", mode="wrap")
    @classmethod
    def _drop_unused_knots(cls, knots: Any, handler: ValidatorFunctionWrapHandler, info: ValidationInfo) -> Any:
        """Ignore `knots` for a spectrum with no options: a grid may set it along with the data, for every spectrum."""
        validated_knots = handler(knots)
        return validated_knots if "spectrum" in info.data and get_option_names(info.data["spectrum"]) else None

    @model_validator(mode="after")
    def _check_spectrum_options(self) -> Self:
        if self.k_min >= self.k_max:
            raise ValueError(f"k_min ({self.k_min:g}) must be below k_max ({self.k_max:g})")
        option_names = get_option_names(self.spectrum)
        if "k_min" not in option_names and (self.k_min, self.k_max) != DEFAULT_K_RANGE:
            if "knots" in option_names:
                raise ValueError(f"{self.spectrum} has no k_min or k_max: model.knots sets its knots' positions")
            raise ValueError(f"k_min and k_max are the positions of the end knots, and {self.spectrum} has none")
        for key in ("knots", "penalty"):
            if key not in option_names and getattr(self, key) is not None:
                spectra = [name for name, entry in CATALOGUE.items() if key in entry.option_names]
                raise ValueError(f"{key} belongs to {' and '.join(spectra)}, and does not apply to {self.spectrum}")
        return self
