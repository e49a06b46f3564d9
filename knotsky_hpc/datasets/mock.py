"""The data source of the `mock` likelihood: a realisation of bandpowers, given true spectra from CLASS."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from knotsky_hpc.config import MockSettings
from knotsky_hpc.datasets.interface import DataDescription
from knotsky_hpc.datasets.truth import compute_true_spectra, resolve_true_values
from knotsky_hpc.likelihoods.interface import Likelihood
from knotsky_hpc.likelihoods.simulated_sky import SPECTRUM_SETS, simulate_sky
from knotsky_hpc.theory.boltzmann.solver import get_required_lmax


@dataclass(frozen=True)
class MockSource:
    """The `DataSource` of simulated bandpowers. It has no nuisance parameters."""

    entry: MockSettings
    needs_preparation: ClassVar[bool] = False

    def describe_data(self) -> DataDescription:
        """Validate `truth`, without computing its spectra."""
        resolve_true_values(self.entry.truth)
        return DataDescription()

    def compute_checksums(self) -> dict[str, str]:
        """Hash the settings, because the last digits of the simulated data depend on the machine."""
        return {self.entry.name: hashlib.sha256(self.entry.model_dump_json().encode()).hexdigest()}

    def load_likelihoods(self, cache_directory: Path | None) -> dict[str, Likelihood]:  # noqa: ARG002
        """Compute the true spectra with CLASS, and draw the bandpowers. Nothing is written to `cache_directory`."""
        entry = self.entry
        spectra = compute_true_spectra(entry.truth, get_required_lmax(entry.lmax, SPECTRUM_SETS[entry.spectra]))
        return {entry.name: simulate_sky(spectra, **entry.model_dump(exclude={"name", "truth"}))}
