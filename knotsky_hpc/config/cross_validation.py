"""[cross_validation]: the selection of a smoothing spline's roughness penalty."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, field_validator

from knotsky_hpc.config.section import SettingsSection, normalise_case

DEFAULT_PENALTIES = [0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0, 300.0, 1e3, 3e3, 1e4, 3e4]
MAX_FOLD_COUNT = 1000
MAX_PENALTY_COUNT = 200
MAX_PENALTY = 1e8
_SPLIT_METHODS = ("interleaved", "alternate", "shared")


def _parse_split_method(value: Any) -> Any:
    method = normalise_case(value, _SPLIT_METHODS) if isinstance(value, str) else value
    if method not in _SPLIT_METHODS and not (type(method) is int and method >= 1):
        raise ValueError(f'give the number of a fold, from 1, or "interleaved", "alternate" or "shared", not {value!r}')
    return method


SplitMethod = Annotated[int | Literal["interleaved", "alternate", "shared"], BeforeValidator(_parse_split_method)]
"""How a likelihood is divided among the folds. An integer assigns all of it to that fold, counted from 1."""


class CrossValidationSettings(SettingsSection):
    """[cross_validation]: the folds, and the penalties that are scored on them."""

    format_1_keys = "folds penalties starts signal_to_noise split reuse"

    folds: int = Field(default=2, ge=2, le=MAX_FOLD_COUNT)
    penalties: list[Annotated[float, Field(ge=0, le=MAX_PENALTY)]] = DEFAULT_PENALTIES
    """The candidate values of `model.penalty`, sorted and without duplicates."""
    starts: int = Field(default=3, ge=1, le=100)
    """The number of starting points of each fit."""
    signal_to_noise: float | None = Field(default=None, gt=0)
    """The signal-to-noise ratio of each interleaved bin. The default is that of the low multipoles."""
    split: dict[str, SplitMethod] = Field(default_factory=dict)
    """By likelihood name, the method that replaces the likelihood's default."""
    reuse: str | dict[str, Any] | None = None
    """The grid label of the run whose penalty is reused. A campaign replaces the label by that run's document."""

    @field_validator("penalties")
    @classmethod
    def _sort_penalties(cls, penalties: list[float]) -> list[float]:
        if not 2 <= len(distinct := sorted(set(penalties))) <= MAX_PENALTY_COUNT:
            raise ValueError(f"give 2 to {MAX_PENALTY_COUNT} different values. For just one, set model.penalty.")
        return distinct
