"""The syntax of a prior in [priors] and [cosmology]."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, field_validator

from knotsky_hpc.config.section import SettingsSection, normalise_keys

_PRIOR_KEYS = ("normal", "log_uniform", "range", "periodic")
_PRIOR_SYNTAX_MESSAGE = (
    "a prior is one number, [low, high], { normal = [mean, sd] }, { log_uniform = [low, high] } or "
    "{ range = [low, high], periodic = true }, and its numbers are finite"
)


def _validate_range(bounds: list[float]) -> list[float]:
    if len(bounds) != 2:
        raise ValueError(f"a range is [low, high], but this has {len(bounds)} numbers")
    low, high = bounds
    if low >= high:
        cause = "reversed" if low > high else "empty; to fix a parameter, give one number"
        raise ValueError(f"the range [{low:g}, {high:g}] is {cause}")
    return bounds


_PriorRange = Annotated[list[float], AfterValidator(_validate_range)]


class NormalPriorSettings(SettingsSection):
    """A Gaussian prior: `{ normal = [mean, sd] }`."""

    format_1_keys = "normal range"

    normal: list[float]
    range: _PriorRange | None = None
    """The bounds at which it is truncated. The default is the parameter's physical range."""

    @field_validator("normal")
    @classmethod
    def _check_mean_and_sd(cls, moments: list[float]) -> list[float]:
        if len(moments) != 2 or moments[1] <= 0:
            raise ValueError("give [mean, sd], with sd above zero")
        return moments


class LogUniformPriorSettings(SettingsSection):
    """A prior that is uniform in the parameter's logarithm: `{ log_uniform = [low, high] }`."""

    log_uniform: _PriorRange

    @field_validator("log_uniform")
    @classmethod
    def _check_positive(cls, bounds: list[float]) -> list[float]:
        if bounds[0] <= 0:
            raise ValueError(f"give the range of the parameter itself, above 0, and not of its logarithm: {bounds}")
        return bounds


class PeriodicPriorSettings(SettingsSection):
    """A uniform prior whose bounds are identified: `{ range = [low, high], periodic = true }`."""

    range: _PriorRange
    periodic: Literal[True]


def _is_finite_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)


def _parse_prior_table(table: Mapping[str, Any]) -> Any:
    table = normalise_keys(table, _PRIOR_KEYS)
    if unknown_keys := [key for key in table if key not in _PRIOR_KEYS]:
        raise ValueError(f'no key "{unknown_keys[0]}". {_PRIOR_SYNTAX_MESSAGE}')
    if "normal" in table:
        return NormalPriorSettings.model_validate(table)
    if "log_uniform" in table:
        return LogUniformPriorSettings.model_validate(table)
    if table.get("periodic", False) is not False:
        return PeriodicPriorSettings.model_validate(table)
    if not isinstance(table.get("range"), list | tuple):
        raise ValueError(_PRIOR_SYNTAX_MESSAGE)
    return _parse_prior(list(table["range"]))


def _parse_prior(value: Any) -> Any:
    if isinstance(value, Mapping):
        return _parse_prior_table(value)
    if isinstance(value, list) and all(map(_is_finite_number, value)):
        return _validate_range(value)
    if _is_finite_number(value):
        return value
    raise ValueError(_PRIOR_SYNTAX_MESSAGE)


PriorSetting = float | list[float] | NormalPriorSettings | LogUniformPriorSettings | PeriodicPriorSettings
"""A number fixes the parameter, and a list is the [low, high] of a uniform prior."""
PriorField = Annotated[PriorSetting, BeforeValidator(_parse_prior)]
CosmologyField = Annotated[
    PriorSetting | str,
    BeforeValidator(lambda value: value if isinstance(value, str) else _parse_prior(value)),
]
"""A prior, or a string that is passed to CLASS unchanged."""
