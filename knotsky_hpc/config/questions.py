"""[questions]: the diagnostics of a sequence of knot models: model averaging, null tests and prior sensitivity."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from knotsky_hpc.config.model import ModelSettings
from knotsky_hpc.config.section import SettingsSection, normalise_case
from knotsky_hpc.primordial.names import get_model_name

MAX_REALISATION_COUNT = 100_000
MAX_LIST_LENGTH = 50
MODEL_PRIORS = ("equal", "half")


def _parse_model_prior(value: Any) -> Any:
    if isinstance(value, str) and (name := normalise_case(value, MODEL_PRIORS)) in MODEL_PRIORS:
        return name
    if not isinstance(value, Mapping) or not all(
        type(weight) in (int, float) and 0 <= weight < 1e300 for weight in value.values()
    ):
        raise ValueError('give "equal", "half", or non-negative weights, as in { LS_0 = 2, LS_1 = 1 }')
    weights = {
        get_model_name(ModelSettings.model_validate({"spectrum": name}).spectrum): weight
        for name, weight in value.items()
    }
    if len(weights) < len(value):
        raise ValueError("a model has two weights. LS_0 and CS_0 are one model")
    if not any(weights.values()):
        raise ValueError("at least one weight must be above zero")
    return weights


class ModelAverageSettings(SettingsSection):
    """[questions.average]: the Bayesian model average over the number of knots."""

    format_1_keys = "prior"

    prior: Annotated[str | dict[str, float], BeforeValidator(_parse_model_prior)] = "equal"
    """The models' prior probabilities: "equal", "half" (half of it on the baseline), or a weight for each name."""


def _check_distinct(values: list[Any]) -> list[Any]:
    if len(values) > MAX_LIST_LENGTH:
        raise ValueError(f"it has {len(values)} entries, and the limit is {MAX_LIST_LENGTH}")
    if duplicates := [value for index, value in enumerate(values) if value in values[:index]]:
        raise ValueError(f"{duplicates[0]} appears twice")
    return values


class InjectedFeatureSettings(ModelSettings):
    """[questions.null.feature]: a spectrum with a feature, whose realisations measure the detection rate."""

    format_1_keys = "vary amplitudes parameters skies"

    vary: str
    """The parameter that takes each value of `amplitudes`."""
    amplitudes: Annotated[list[float], Field(min_length=1), AfterValidator(_check_distinct)]
    parameters: dict[str, float] = Field(default_factory=dict)
    """The values of the spectrum's other parameters."""
    skies: int = Field(default=20, ge=1, le=MAX_REALISATION_COUNT)
    """The number of realisations at each amplitude."""


class NullTestSettings(SettingsSection):
    """[questions.null]: the distribution of the Bayes factors over realisations of a power law."""

    format_1_keys = "skies seed draws level feature"

    skies: int = Field(default=100, ge=1, le=MAX_REALISATION_COUNT)
    """The number of realisations."""
    seed: int = Field(default=1, ge=0)
    draws: int = Field(default=6, ge=3, le=1000)
    """The number of CLASS spectra for each model, with which the emulator is verified on the realisations."""
    level: float = Field(default=0.05, gt=0, lt=1)
    """The significance level: the p-value at or below which an injected feature counts as detected."""
    feature: InjectedFeatureSettings | None = None

    @model_validator(mode="after")
    def _check_level_is_reachable(self) -> Self:
        if self.feature and 1 / (self.skies + 1) > self.level:
            raise ValueError(
                f"with {self.skies} skies no p-value is as low as the level of {self.level:g}, so no feature could be "
                "detected. Raise skies or level"
            )
        return self


def _parse_ranges(value: Any) -> Any:
    """Accept a list of [low, high], or a single one."""
    ranges = [value] if isinstance(value, list) and value and not isinstance(value[0], list) else value
    for bounds in ranges if isinstance(ranges, list) else [None]:
        if not (isinstance(bounds, list) and len(bounds) == 2 and all(type(bound) in (int, float) for bound in bounds)):
            raise ValueError("give a list of ranges, as in [[low, high], [low, high]]")
        low, high = bounds
        if not low < high:
            raise ValueError(f"the range [{low:g}, {high:g}] is reversed or empty")
    return ranges


def _check_positive(ranges: list[list[float]]) -> list[list[float]]:
    if any(low <= 0 for low, _ in ranges):
        raise ValueError("these are ranges of k in 1/Mpc, and not of ln k, so they must lie above zero")
    return ranges


RangeList = Annotated[list[list[float]], BeforeValidator(_parse_ranges), AfterValidator(_check_distinct)]


class PriorSensitivitySettings(SettingsSection):
    """[questions.priors]: alternative prior ranges, under each of which the evidences are computed again."""

    format_1_keys = "A k ends"

    A: RangeList = Field(default_factory=list)
    """Ranges of the knots' amplitudes, ln(1e10 P)."""
    k: Annotated[RangeList, AfterValidator(_check_positive)] = Field(default_factory=list)
    """Ranges of the free knots' positions, in 1/Mpc."""
    ends: Annotated[RangeList, AfterValidator(_check_positive)] = Field(default_factory=list)
    """Positions of the two end knots, in 1/Mpc."""

    @model_validator(mode="after")
    def _check_not_empty(self) -> Self:
        if not (self.A or self.k or self.ends):
            raise ValueError("give ranges for A, k or ends, as in A = [[0, 4], [-4, 6]]")
        return self


class DiagnosticSettings(SettingsSection):
    """[questions]: each diagnostic is computed only if its table is present."""

    format_1_keys = "average null priors"

    average: ModelAverageSettings | None = None
    null: NullTestSettings | None = None
    priors: PriorSensitivitySettings | None = None


class DiagnosticDocument(SettingsSection):
    """A document with only [questions], so that the path in a validation error starts with "questions"."""

    questions: DiagnosticSettings
