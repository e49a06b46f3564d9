"""A finished run, and the record of a run that has no usable result."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from knotsky_hpc.comparison.keys import RunDescription, get_comparison_key
from knotsky_hpc.primordial.names import get_knot_amplitude_names, get_knot_count, get_knot_position_names
from knotsky_hpc.results.power_law import PowerLawFit
from knotsky_hpc.results.result import Result

_REQUIRED_SETTINGS = {"model": ("k_min", "k_max"), "data": ("likelihoods",), "theory": ("method",)}


@dataclass(frozen=True, eq=False)
class FinishedRun:
    """A run's result.json, with its name and output directory."""

    name: str
    directory: Path
    result: Result
    labels: tuple[str, ...]
    """The grid labels or settings, other than the spectrum, that distinguish it from the other runs."""

    @cached_property
    def knot_count(self) -> int | None:
        """The number of free knots of LS_n or CS_n. None for any other spectrum."""
        return get_knot_count(self.result.spectrum)

    @property
    def knot_position_names(self) -> list[str]:
        """The parameters that hold ln k of the free knots."""
        return [] if self.knot_count is None else get_knot_position_names(self.knot_count)

    @property
    def knot_amplitude_names(self) -> list[str]:
        """The parameters that hold A of all the knots. The first and last belong to the end knots."""
        return [] if self.knot_count is None else get_knot_amplitude_names(self.knot_count)

    @property
    def is_smoothing_spline(self) -> bool:
        """Whether the spectrum has a roughness penalty."""
        return self.result.penalty is not None

    @property
    def knot_parameters(self) -> tuple[str, ...]:
        """The positions and values of the knots of any built-in spline. Empty for other spectra."""
        is_spline = self.knot_count is not None or self.is_smoothing_spline
        return tuple(self.result.spectrum_parameters) if is_spline else ()

    @property
    def k_range(self) -> tuple[float, float]:
        """`model.k_min` and `model.k_max` in 1/Mpc, where the end knots lie."""
        settings = self.result.configuration["model"]
        return settings["k_min"], settings["k_max"]

    @cached_property
    def description(self) -> RunDescription:
        """The properties that decide which runs this one can be compared with."""
        return RunDescription.from_result(self.result)

    @cached_property
    def comparison_key(self) -> str:
        """See `get_comparison_key`."""
        return get_comparison_key(self.description)

    @property
    def is_baseline(self) -> bool:
        """Whether the spectrum is LS_0, CS_0 or power_law."""
        return self.description.is_baseline

    @property
    def power_law_fit(self) -> PowerLawFit | None:
        """The Gaussian approximation to the power law's posterior on these data, if the run recorded one."""
        return self.result.power_law.fit if self.result.power_law else None

    @cached_property
    def poor_fit_reason(self) -> str:
        """Why the model does not fit, or "". A result without a best fit is judged by its stored bandpowers."""
        if self.result.best_fit:
            return self.result.poor_fit_reason
        from knotsky_hpc.comparison.stored_fits import describe_stored_misfit  # It imports NumPy and h5py.

        return describe_stored_misfit(self.directory)

    @property
    def evidence(self) -> tuple[float, float] | None:
        """The pair of ln Z and its standard error. None for a smoothing spline, which has no evidence."""
        ln_z, error = self.result.ln_z, self.result.ln_z_err
        return None if ln_z is None or error is None else (ln_z, error)

    @property
    def is_simulated(self) -> bool:
        """Whether the data are simulated."""
        return self.result.simulated

    def find_missing_field(self) -> str | None:
        """Name a missing field that comparisons need and that the schema of result.json does not enforce."""
        settings = self.result.configuration
        for section, keys in _REQUIRED_SETTINGS.items():
            if not (isinstance(settings.get(section), dict) and all(key in settings[section] for key in keys)):
                return f"complete configuration.{section}"
        for name in (*self.knot_amplitude_names, *self.knot_position_names, *self.result.spectrum_parameters):
            prior, estimate = self.result.priors.get(name), self.result.parameters.get(name)
            if estimate and estimate.derived:
                # A user's function may take a form of h other than the sampled one.
                continue
            if not (isinstance(prior, dict) and (estimate or "value" in prior)):
                return f"prior or estimate of {name}"
        return None if self.result.data else "data"


@dataclass(frozen=True)
class RunProblem:
    """A run that is unfinished, has failed or has a damaged file."""

    name: str
    state: str
    cause: str
