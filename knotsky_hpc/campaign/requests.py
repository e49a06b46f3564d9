"""The diagnostics that [questions] requests, as campaign.json records them. Paths are relative to the campaign."""

from typing import Annotated, Literal

from pydantic import ConfigDict, Field

from knotsky_hpc.foundations.storage.formats import JsonRecord, stored_as

type PriorKind = Literal["A", "k", "ends"]


class NullTestRequest(JsonRecord):
    """A null test: where its result is, its significance `level`, and any injected feature."""

    directory: Annotated[str, stored_as("folder")]
    level: Annotated[float, stored_as("level")]
    feature: Annotated[str, stored_as("feature")] = ""
    varied_parameter: Annotated[str, stored_as("vary")] = ""
    injected: Annotated[list[tuple[float, str]], stored_as("injected")] = Field(default_factory=list)
    """Each injected amplitude, and the directory of its result."""


class PriorSensitivityRequest(JsonRecord):
    """One alternative prior, uniform on [`low`, `high`], and where each model's evidence under it is."""

    prior_kind: Annotated[PriorKind, stored_as("varied")]
    low: Annotated[float, stored_as("low")]
    high: Annotated[float, stored_as("high")]
    directories: Annotated[dict[str, str], stored_as("folders")]
    """By model name."""


class DiagnosticRequest(JsonRecord):
    """The diagnostics of one model sequence: runs with knots that differ only in their spectrum."""

    model_config = ConfigDict(frozen=False)

    name: Annotated[str, stored_as("name")]
    """Empty if the campaign has only one sequence."""
    run_names: Annotated[dict[str, str], stored_as("runs")]
    """By model name. LS_0 is the first, and stands for CS_0 too."""
    model_prior: Annotated[dict[str, float], stored_as("model_prior")] = Field(default_factory=dict)
    """Prior probabilities by model name."""
    null_test: Annotated[NullTestRequest | None, stored_as("null")] = None
    prior_changes: Annotated[list[PriorSensitivityRequest], stored_as("priors")] = Field(default_factory=list)
