"""result.json: the evidence, the parameter estimates and the provenance of a finished run."""

import math
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import Field, model_validator

from knotsky_hpc.foundations.storage.formats import JsonRecord, JsonRecordFile, stored_as, to_record
from knotsky_hpc.results.power_law import PowerLawRecord
from knotsky_hpc.results.theory_version import TheoryVersion

RESULT_FILENAME = "result.json"
MIN_FIT_P_VALUE = 1e-4
"""A model does not fit a likelihood whose deviance at the best fit has a smaller p-value."""


class OneSidedLimit(NamedTuple):
    """A one-sided 95% limit. `scale` is about its distance from the prior's bound, and sets its printed digits."""

    relation: Literal["<", ">"]
    value: float
    scale: float


class MarginalMode(JsonRecord):
    """One peak of a parameter's marginal posterior. `mass` is its posterior probability."""

    mass: Annotated[float, stored_as("mass")]
    mean: Annotated[float, stored_as("mean")]
    sd: Annotated[float, stored_as("sd")]
    median: Annotated[float, stored_as("median")]
    interval_68: Annotated[tuple[float, float], stored_as("interval_68")]


class ParameterEstimate(JsonRecord):
    """Summary statistics of one parameter's marginal posterior.

    Attributes
    ----------
    mean, sd, median
        Of the weighted samples.
    interval_68, interval_95
        Equal-tailed credible intervals.
    best
        The value at the best fit.
    derived
        Whether the parameter is a function of the sampled ones.
    constrained
        For a derived parameter, false if it is prior-dominated. None for a sampled one.
    at_edge
        The bounds of the prior that truncate the posterior.
    lower_limit_95
        The 5% quantile, if the posterior peaks at the prior's upper bound.
    upper_limit_95
        The 95% quantile, if it peaks at the lower bound.
    modes
        By decreasing mass. Empty for a unimodal posterior.
    """

    mean: Annotated[float, stored_as("mean")]
    sd: Annotated[float, stored_as("sd")]
    median: Annotated[float, stored_as("median")]
    interval_68: Annotated[tuple[float, float], stored_as("interval_68")]
    interval_95: Annotated[tuple[float, float], stored_as("interval_95")]
    best: Annotated[float, stored_as("best")]
    derived: Annotated[bool, stored_as("derived")] = False
    constrained: Annotated[bool | None, stored_as("constrained")] = None
    at_edge: Annotated[tuple[Literal["low", "high"], ...], stored_as("at_edge")] = ()
    lower_limit_95: Annotated[float | None, stored_as("lower_limit_95")] = None
    upper_limit_95: Annotated[float | None, stored_as("upper_limit_95")] = None
    modes: Annotated[tuple[MarginalMode, ...], stored_as("modes")] = ()

    @property
    def limit(self) -> OneSidedLimit | None:
        """The one-sided limit, if the posterior has one."""
        if self.upper_limit_95 is not None:
            return OneSidedLimit("<", self.upper_limit_95, self.upper_limit_95 - self.interval_95[0])
        if self.lower_limit_95 is not None:
            return OneSidedLimit(">", self.lower_limit_95, self.interval_95[1] - self.lower_limit_95)
        return None


class BestFit(JsonRecord):
    """The maximum of ln L - prior_chi2 / 2 within the priors' ranges.

    Attributes
    ----------
    ln_l
        The total log-likelihood.
    parameters
        The free parameters, by name.
    chi2
        -2 ln L, by likelihood.
    prior_chi2
        The sum of ((value - mean) / sd)^2 over the Gaussian priors.
    band_count
        The number of bands of each likelihood that has bands.
    deviance
        `chi2` less that of a model that matches every band. It omits a likelihood whose normalisation is unknown.
    p_value
        The upper tail probability of each `deviance`, for `band_count` degrees of freedom.
    """

    ln_l: Annotated[float, stored_as("ln_l")]
    parameters: Annotated[dict[str, float], stored_as("parameters")]
    chi2: Annotated[dict[str, float], stored_as("chi2")]
    prior_chi2: Annotated[float, stored_as("prior_chi2")] = 0.0
    band_count: Annotated[dict[str, int], stored_as("band_count")] = Field(default_factory=dict)
    deviance: Annotated[dict[str, float], stored_as("deviance")] = Field(default_factory=dict)
    p_value: Annotated[dict[str, float], stored_as("p_value")] = Field(default_factory=dict)

    @property
    def poorly_fitted_likelihoods(self) -> list[str]:
        """The likelihoods with a p-value below MIN_FIT_P_VALUE."""
        return [name for name, p_value in self.p_value.items() if p_value < MIN_FIT_P_VALUE]

    def has_distinct_deviance(self, likelihood: str) -> bool:
        """Return whether the deviance of `likelihood` differs from its chi2 at one decimal."""
        return abs(self.deviance.get(likelihood, self.chi2[likelihood]) - self.chi2[likelihood]) > 0.05


class VerificationSummary(JsonRecord):
    """The comparison of the emulated likelihood with the exact one. All zero for `theory.method = "class"`.

    Attributes
    ----------
    samples
        The number of posterior draws at which CLASS and the data's own code gave ln L.
    shift, shift_err
        ln(Z_exact / Z_emulated), which `Result.ln_z` includes, and its standard error.
    scatter
        The standard deviation of `differences`.
    posterior_err
        A bound on the remaining error of the posterior means, in standard deviations.
    corrected
        Whether the posterior samples were reweighted.
    probes
        The number of further exact evaluations, at points where the emulator is most likely to fail.
    rejected
        The number of draws at which the exact likelihood is zero.
    differences
        ln L_exact - ln L_emulated at the other draws.
    """

    samples: Annotated[int, stored_as("samples")] = 0
    shift: Annotated[float, stored_as("shift")] = 0.0
    scatter: Annotated[float, stored_as("scatter")] = 0.0
    shift_err: Annotated[float, stored_as("shift_err")] = 0.0
    posterior_err: Annotated[float, stored_as("posterior_err")] = 0.0
    corrected: Annotated[bool, stored_as("corrected")] = False
    probes: Annotated[int, stored_as("probes")] = 0
    rejected: Annotated[int, stored_as("rejected")] = 0
    differences: Annotated[tuple[float, ...], stored_as("differences")] = ()


class SamplingSummary(JsonRecord):
    """The sampler's estimates, without the shift from verification.

    Attributes
    ----------
    ln_z, ln_z_err
        The log-evidence by bridge sampling, and its standard error.
    nested_ln_z, nested_ln_z_err
        The same by nested sampling.
    effective_samples
        The effective sample size of the weighted posterior samples.
    attempts
        The number of nested sampling runs.
    """

    ln_z: Annotated[float, stored_as("ln_z")]
    ln_z_err: Annotated[float, stored_as("ln_z_err")]
    nested_ln_z: Annotated[float, stored_as("nested_ln_z")]
    nested_ln_z_err: Annotated[float, stored_as("nested_ln_z_err")]
    effective_samples: Annotated[float, stored_as("effective_samples")]
    attempts: Annotated[int, stored_as("attempts")]


class PriorRejection(JsonRecord):
    """The fraction `share` of the prior that the spectrum's function rejects, from `draw_count` random draws."""

    share: Annotated[float, stored_as("share")]
    share_err: Annotated[float, stored_as("share_err")]
    draw_count: Annotated[int, stored_as("draw_count")]

    @property
    def ln_z_shift(self) -> float:
        """The term -ln(1 - share) of ln Z, which normalises the prior over the accepted points."""
        return -math.log1p(-self.share)

    @property
    def ln_z_shift_err(self) -> float:
        """The standard error of `ln_z_shift`."""
        return self.share_err / (1 - self.share)

    @property
    def note(self) -> str:
        """The sentence for `Result.notes`."""
        return (
            f"The spectrum rejects {100 * self.share:.3g}% of its prior. The prior is renormalised over the rest, "
            f"which adds {self.ln_z_shift:.3f} +- {self.ln_z_shift_err:.3f} to ln Z."
        )


class MultiNestSummary(JsonRecord):
    """MultiNest's two estimates of ln Z, with its own error estimates, without the shift from verification."""

    # The estimator of Result.ln_z.
    estimator: Annotated[Literal["refined", "nested", "importance"], stored_as("estimator")]
    nested_ln_z: Annotated[float, stored_as("nested_ln_z")]
    nested_ln_z_err: Annotated[float, stored_as("nested_ln_z_err")]
    importance_ln_z: Annotated[float | None, stored_as("importance_ln_z")]
    importance_ln_z_err: Annotated[float | None, stored_as("importance_ln_z_err")]
    evaluations: Annotated[int, stored_as("evaluations")]
    live_points: Annotated[int, stored_as("live_points")]
    version: Annotated[str, stored_as("version")]


class EmulatorRecord(JsonRecord):
    """The emulator that a run sampled. `rebuilt_because` is set if the one that it started with was inadequate."""

    sha256: Annotated[str, stored_as("sha256")]
    class_version: Annotated[str, stored_as("class_version")]
    rebuilt_because: Annotated[str | None, stored_as("rebuilt_because")] = None


def is_simulated(data: Iterable[str]) -> bool:
    """Return whether any of the likelihood names in `data` is that of a simulated sky."""
    return any(name.partition(".")[0] in ("mock", "simulated_map") for name in data)


class Result(JsonRecordFile):
    """The contents of result.json, whose keys are the names of these fields.

    Attributes
    ----------
    spectrum
        The form of P(k), as in `model.spectrum`.
    spectrum_parameters
        The names of its parameters.
    penalty
        The roughness penalty lambda of a smoothing spline. None for other forms.
    ln_z, ln_z_err
        The natural logarithm of the verified evidence, and its standard error. None if the penalty is non-zero or
        cross-validated, since the prior is then not normalised or depends on the data.
    evaluations, rejected
        The number of likelihood evaluations by the sampler, and the number at which CLASS or the data gave zero.
    cpu_seconds
        The CPU time, summed over all processes and resumes.
    max_ln_l
        ln L at the best fit.
    best_fit
        The best fit, with chi-squared by likelihood. None in a result of version 0.1.0.
    parameters
        Summary statistics of each free and derived parameter, by name.
    modes
        The posterior mass of each mode, by label.
    verification
        The comparison of the emulator with CLASS and the data's own code.
    sampling
        The sampler's estimates before verification.
    seed
        `sampler.seed`.
    configuration
        The settings. One that is newer than version 0.1.0 is listed only if it differs from its default.
    priors
        The prior of each parameter that the run used, fixed ones included.
    power_law
        How the model relates to the power law. None in a result of version 0.1.0.
    prior_rejection
        The fraction of the prior that a user's spectrum rejects, if any.
    data
        The checksum of each likelihood's data.
    user_code
        Digests of what the user's functions return, under "model" and the likelihoods' names. Empty in version 0.1.0.
    table
        The emulator that was sampled.
    theory_version
        It must be equal for two evidences to be compared.
    versions
        The versions of Knotsky, Python and the numerical libraries.
    multinest
        MultiNest's own estimates, if it was the sampler.
    notes
        Caveats on `ln_z` and the priors, as sentences.

    Examples
    --------
    >>> result = Result.load("out")
    >>> result.ln_z, result.parameters["h"].mean
    """

    spectrum: Annotated[str, stored_as("spectrum")]
    spectrum_parameters: Annotated[tuple[str, ...], stored_as("spectrum_parameters")] = ()
    penalty: Annotated[float | None, stored_as("penalty")] = None
    ln_z: Annotated[float | None, stored_as("ln_z")]
    ln_z_err: Annotated[float | None, stored_as("ln_z_err")]
    evaluations: Annotated[int, stored_as("evaluations")]
    rejected: Annotated[int, stored_as("rejected")]
    cpu_seconds: Annotated[float, stored_as("cpu_seconds")]
    max_ln_l: Annotated[float, stored_as("max_ln_l")]
    best_fit: Annotated[BestFit | None, stored_as("best_fit")] = None
    parameters: Annotated[dict[str, ParameterEstimate], stored_as("parameters")]
    modes: Annotated[dict[str, float], stored_as("modes")]
    verification: Annotated[VerificationSummary, stored_as("verification")]
    sampling: Annotated[SamplingSummary, stored_as("sampling")]
    seed: Annotated[int, stored_as("seed")]
    configuration: Annotated[dict[str, Any], stored_as("configuration")]
    priors: Annotated[dict[str, Any], stored_as("priors")]
    power_law: Annotated[PowerLawRecord | None, stored_as("power_law")] = None
    prior_rejection: Annotated[PriorRejection | None, stored_as("prior_rejection")] = None
    data: Annotated[dict[str, str], stored_as("data")]
    user_code: Annotated[dict[str, str], stored_as("user_code")] = Field(default_factory=dict)
    table: Annotated[EmulatorRecord, stored_as("table")]
    theory_version: Annotated[TheoryVersion, stored_as("theory_version")]
    versions: Annotated[dict[str, str], stored_as("versions")]
    multinest: Annotated[MultiNestSummary | None, stored_as("multinest")] = None
    notes: Annotated[tuple[str, ...], stored_as("notes")] = ()

    @model_validator(mode="before")
    @classmethod
    def _infer_theory_version(cls, record: Any) -> Any:
        """Add theory_version to a record of version 0.1.0, which holds all that determines it."""
        if not isinstance(record, dict) or "theory_version" in record:
            return record
        theory, table = record["configuration"].get("theory", {}), to_record(record["table"])
        inferred_version = TheoryVersion.from_unrecorded(
            user_emulator_checksum=table["sha256"] if theory.get("table") else None,
            nonlinear=theory.get("nonlinear", "power_law"),
            class_version=record["versions"].get("classy", table["class_version"]),
        )
        return record | {"theory_version": inferred_version}

    @property
    def simulated(self) -> bool:
        """Whether any of the data are simulated."""
        return is_simulated(self.data)

    @property
    def has_poor_fit(self) -> bool:
        """Whether the best fit has a p-value below MIN_FIT_P_VALUE for any likelihood. False without `best_fit`."""
        return bool(self.best_fit and self.best_fit.poorly_fitted_likelihoods)

    @property
    def poor_fit_reason(self) -> str:
        """A clause such as "chi-squared is 190.2 for 19 bands of bandpowers". Empty unless `has_poor_fit`."""
        if (fit := self.best_fit) is None:
            return ""
        return " and ".join(
            f"chi-squared is {fit.deviance[name]:.1f} for {fit.band_count[name]} bands of {name}"
            for name in fit.poorly_fitted_likelihoods
        )

    @property
    def headline(self) -> str:
        """One line with the spectrum and its evidence, or its penalty."""
        if self.ln_z is None:
            return f"{self.spectrum}: penalty {self.penalty:g}; no evidence is defined"
        return f"{self.spectrum}: ln Z = {self.ln_z:.3f} +- {self.ln_z_err:.3f}"

    @classmethod
    def load(cls, folder: str | Path) -> Result:
        """Read the result of a finished run.

        Parameters
        ----------
        folder
            The run's output directory.

        Raises
        ------
        KnotskyError
            If result.json is missing, damaged, or from a newer version of Knotsky.
        """
        return cls.read_file(Path(folder, RESULT_FILENAME), "Delete it and run again.")

    def save_to_directory(self, directory: Path) -> None:
        """Write result.json to `directory`, atomically."""
        self.write_file(directory / RESULT_FILENAME, indent=2)
