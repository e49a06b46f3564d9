"""answer.json: the result of one diagnostic task, which is a set of null simulations or a change of prior."""

from pathlib import Path
from typing import Annotated, Literal, Self

from knotsky_hpc.foundations.storage.formats import JsonRecord, JsonRecordFile, stored_as

DIAGNOSTIC_FILENAME = "answer.json"


class DiagnosticResult(JsonRecordFile):
    """A record that is stored as answer.json in the directory of its task."""

    @classmethod
    def load_from_directory(cls, directory: Path) -> Self:
        """Read the record in `directory`. Raises KnotskyError if it is missing or damaged."""
        return cls.read_file(directory / DIAGNOSTIC_FILENAME, "Delete it and run again.")

    def save_to_directory(self, directory: Path) -> None:
        """Write the record to `directory`, atomically."""
        self.write_file(directory / DIAGNOSTIC_FILENAME)


class RealisationEvidences(JsonRecord):
    """The verified evidences of a model sequence on one realisation. Each list starts with the power-law baseline.

    Attributes
    ----------
    ln_z, ln_z_err
        The log-evidence of each model, including `shift`, and its standard error.
    shift
        The correction to each ln Z from CLASS's spectra.
    scatter
        The standard deviation of ln L_exact - ln L_emulated, pooled over the models.
    """

    ln_z: Annotated[list[float], stored_as("ln_z")]
    ln_z_err: Annotated[list[float], stored_as("ln_z_err")]
    shift: Annotated[list[float], stored_as("shift")]
    scatter: Annotated[float, stored_as("scatter")]

    @property
    def best_index(self) -> int:
        """The index of the model with the highest evidence, other than the baseline."""
        return max(range(1, len(self.ln_z)), key=self.ln_z.__getitem__)

    @property
    def max_log_bayes_factor(self) -> float:
        """The test statistic: the highest ln Z of a model with knots, less that of the baseline."""
        return self.ln_z[self.best_index] - self.ln_z[0]


class NullSimulations(DiagnosticResult):
    """The evidences on data that are simulated from one true spectrum.

    Attributes
    ----------
    spectra
        The names of the models, in the order of every list of evidences.
    truth
        The parameters of the simulations.
    realisations
        The evidences on each simulated data set.
    observed
        The evidences on the observed data, by the same method. None if a feature is injected.
    exact_spectrum_count
        The number of CLASS spectra that verified the evidences.
    nested_run_count
        The number of evidences that needed nested sampling, because importance sampling failed.
    cpu_seconds
        The CPU time of all processes.
    """

    spectra: Annotated[list[str], stored_as("spectra")]
    truth: Annotated[dict[str, float], stored_as("truth")]
    realisations: Annotated[list[RealisationEvidences], stored_as("skies")]
    observed: Annotated[RealisationEvidences | None, stored_as("real")]
    exact_spectrum_count: Annotated[int, stored_as("exact_spectra")]
    nested_run_count: Annotated[int, stored_as("nested_runs")]
    cpu_seconds: Annotated[float, stored_as("cpu_seconds")]


class PriorChangeEvidence(DiagnosticResult):
    """One model's evidence under a changed prior.

    Attributes
    ----------
    ln_z, ln_z_err
        The log-evidence and its standard error.
    method
        How it was obtained.
    acceptance_err
        The part of `ln_z_err` that is due to the finite number of samples within the new prior.
    rerun_reason
        Why reweighting was not possible, if `method` is "new run".
    """

    ln_z: Annotated[float, stored_as("ln_z")]
    ln_z_err: Annotated[float, stored_as("ln_z_err")]
    method: Annotated[Literal["unchanged", "reweighted", "new run"], stored_as("method")]
    acceptance_err: Annotated[float, stored_as("share_err")] = 0.0
    rerun_reason: Annotated[str, stored_as("why")] = ""
