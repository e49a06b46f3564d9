"""The top level of the analysis file, and its tables [sampler], [theory] and [verification]."""

from typing import Literal, Self

from pydantic import Field, model_validator

from knotsky_hpc.config.cross_validation import CrossValidationSettings
from knotsky_hpc.config.data import DataSettings
from knotsky_hpc.config.model import ModelSettings
from knotsky_hpc.config.multinest import MultiNestSettings
from knotsky_hpc.config.priors import CosmologyField, PriorField
from knotsky_hpc.config.section import SettingsSection


class SamplerSettings(SettingsSection):
    """[sampler]: the nested sampler, and the precision and cost limit of the evidence."""

    format_1_keys = "method seed target_error live_points sweeps max_evaluations multinest"

    method: Literal["knotsky", "multinest", "multinest_paper"] = "knotsky"
    """The built-in sampler, MultiNest, or MultiNest with the settings of the Knotted Sky papers."""
    seed: int = Field(default=1, ge=0)
    target_error: float = Field(default=0.1, ge=0.002)
    """The maximum standard error of ln Z, including that of the verification."""
    live_points: int | None = Field(default=None, ge=16, le=100_000)
    """The default depends on `theory.method`."""
    sweeps: int = Field(default=2, ge=1, le=100)
    """Each sweep halves the correlation that is allowed between a live point and its replacement."""
    max_evaluations: int | None = Field(default=None, ge=1)
    """The number of likelihood evaluations after which the run stops. The default depends on `theory.method`."""
    multinest: MultiNestSettings = MultiNestSettings()

    @model_validator(mode="after")
    def _check_multinest_is_used(self) -> Self:
        if self.method == "knotsky" and self.multinest != MultiNestSettings():
            raise ValueError('[sampler.multinest] has no effect without method = "multinest"')
        return self


class TheorySettings(SettingsSection):
    """[theory]: how the angular power spectra are computed during sampling."""

    format_1_keys = "method nonlinear table"

    method: Literal["table", "class"] = "table"
    """The value "table" selects the emulator, and "class" runs CLASS at every point."""
    nonlinear: Literal["power_law", "none", "halofit"] = "power_law"
    """The non-linear correction to lensing: Halofit on the equivalent power law, none, or Halofit on the true P(k)."""
    table: str | None = None
    """The path of an emulator from `knotsky table build`. The default is the shipped emulator."""


class VerificationSettings(SettingsSection):
    """[verification]: the comparison of the emulated likelihood with CLASS and the data's own code."""

    format_1_keys = "pilot max_draws"

    pilot: int = Field(default=16, ge=4, le=10_000)
    """The number of posterior samples in the first batch, whose scatter determines how many more are needed."""
    max_draws: int = Field(default=200, ge=4, le=100_000)
    """If more samples than this would be needed, the run trains a more accurate emulator instead."""


class AnalysisSettings(SettingsSection):
    """The validated settings of one analysis, with a field for each TOML table."""

    format_1_keys = "model data priors cosmology sampler theory verification cross_validation"

    model: ModelSettings
    data: DataSettings
    priors: dict[str, PriorField] = Field(default_factory=dict)
    """By parameter name, the priors that replace the defaults."""
    cosmology: dict[str, CosmologyField] = Field(default_factory=dict)
    """Extensions of the base cosmology: N_eff, m_nu, r, n_t, or any input of CLASS under its own name."""
    sampler: SamplerSettings = SamplerSettings()
    theory: TheorySettings = TheorySettings()
    verification: VerificationSettings = VerificationSettings()
    cross_validation: CrossValidationSettings | None = None
