"""The interface between an entry of `data.likelihoods` and the analysis."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, Protocol

from knotsky_hpc.datasets.overlap import SkyCoverage
from knotsky_hpc.foundations.priors import Prior
from knotsky_hpc.likelihoods.interface import HasForegrounds, Likelihood


@dataclass(frozen=True)
class DataDescription:
    """What the analysis knows of a data source before any sky is simulated or any map is transformed."""

    nuisance_priors: Mapping[str, Prior] = field(default_factory=dict)
    """The default priors, in the order of the likelihoods' nuisance parameters."""
    foreground_names: Sequence[str] = ()
    """The nuisance parameters that `foregrounds = "fixed"` fixes."""
    coverages: Sequence[SkyCoverage] = ()
    """The sky and ranges that only the files determine. The settings supply all others."""
    likelihoods: Mapping[str, Likelihood] = field(default_factory=dict)
    """By name, the likelihoods that validation has already loaded."""


class DataSource(Protocol):
    """One entry of `data.likelihoods`. It supplies one or more independent likelihoods of any observables."""

    needs_preparation: ClassVar[bool]
    """Whether `load_likelihoods` writes products to its cache directory, for the runs of a campaign to share."""

    def describe_data(self) -> DataDescription:
        """Validate the data without any expensive computation, or raise `KnotskyError`."""

    def compute_checksums(self) -> dict[str, str]:
        """Return a machine-independent checksum of the data of each likelihood, by the likelihood's name."""

    def load_likelihoods(self, cache_directory: Path | None) -> dict[str, Likelihood]:
        """Return the likelihoods by name. Expensive products are cached in `cache_directory`, if it is given."""


@dataclass(frozen=True)
class LoadedLikelihood:
    """A likelihood with its cuts applied, and its provenance."""

    likelihood: Likelihood
    checksum: str
    """Of the data before any cuts."""
    coverage: SkyCoverage | None = None
    """Set only where the files, and not the settings, determine it."""


@dataclass(frozen=True)
class LikelihoodSource:
    """The `DataSource` of one likelihood that is cheap to load: a data set, a user's files or a user's code."""

    name: str
    read_likelihood: Callable[[], LoadedLikelihood]
    needs_preparation: ClassVar[bool] = False

    def describe_data(self) -> DataDescription:
        """Load the likelihood, which validates it."""
        loaded = self.read_likelihood()
        likelihood = loaded.likelihood
        return DataDescription(
            nuisance_priors=likelihood.nuisance,
            foreground_names=likelihood.foregrounds if isinstance(likelihood, HasForegrounds) else (),
            coverages=[loaded.coverage] if loaded.coverage else [],
            likelihoods={self.name: likelihood},
        )

    def compute_checksums(self) -> dict[str, str]:
        """Return the checksum of the data before any cuts."""
        return {self.name: self.read_likelihood().checksum}

    def load_likelihoods(self, cache_directory: Path | None) -> dict[str, Likelihood]:  # noqa: ARG002
        """Return the one likelihood. Nothing is written to `cache_directory`."""
        return {self.name: self.read_likelihood().likelihood}
