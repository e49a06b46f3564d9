"""The table `truth` of a simulated entry of `data.likelihoods`."""

from pydantic import Field

from knotsky_hpc.config.model import ModelSettings, SpectrumName


class TruthSettings(ModelSettings):
    """The primordial spectrum and cosmology from which a sky is simulated."""

    format_1_keys = "spectrum parameters cosmology"

    spectrum: SpectrumName = "power_law"
    parameters: dict[str, float] = Field(default_factory=dict)
    """The true values. A parameter that is omitted takes its value in Planck's best fit, if it has one."""
    cosmology: dict[str, float | str] = Field(default_factory=dict)
    """Extensions of the base cosmology, with the keys of [cosmology]."""
