"""The last stage of a run: the best fit, the output files, and result.json."""

import platform
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

import numpy as np

from knotsky_hpc.config import AnalysisSettings
from knotsky_hpc.foundations.executor import CheckpointedExecutor
from knotsky_hpc.foundations.priors import get_prior_record
from knotsky_hpc.foundations.version import __version__
from knotsky_hpc.model.derived import find_constrained_parameters
from knotsky_hpc.model.fitting.search import find_best_point
from knotsky_hpc.model.priors.rejection import estimate_prior_rejection
from knotsky_hpc.model.problem import make_sampler_options
from knotsky_hpc.results.power_law import PowerLawRecord
from knotsky_hpc.results.result import EmulatorRecord, PriorRejection, Result, SamplingSummary, is_simulated
from knotsky_hpc.run.inference import VerifiedSolution, draw_prior_values
from knotsky_hpc.run.marginals import label_modes
from knotsky_hpc.run.multinest import ReportedEvidence, select_reported_evidence
from knotsky_hpc.run.outputs import compute_estimates, write_output_files
from knotsky_hpc.run.preparation import USER_EMULATOR_KEY, ModelBuilder

_REJECTION_STREAM = 20
_RECORDED_PACKAGES = ("classy", "clipy-like", "numpy", "scipy", "numba")


def write_result(
    solution: VerifiedSolution,
    builder: ModelBuilder,
    power_law: PowerLawRecord,
    directory: Path,
    executor: CheckpointedExecutor,
) -> Result:
    """Write every output file to `directory`. result.json is the last, so a directory that has one is complete."""
    settings, model, posterior = builder.settings, solution.model, solution.verified.posterior
    executor.report_progress("finding the best fit", 0, 1)
    best = find_best_point(model, settings.theory.method, posterior)

    executor.report_progress("writing the results", 0, 1)
    nested, bridge = solution.evidence.nested, solution.evidence.bridge
    evidence, rejection = _compute_final_evidence(solution, settings)
    penalty = model.spectrum.penalty
    # A penalty is an unnormalised prior, and a cross-validated one depends on the data.
    has_evidence = not (penalty or settings.model.is_cross_validated)
    data_checksums = {name: checksum for name, checksum in builder.checksums.items() if name != USER_EMULATOR_KEY}
    subject = (
        f"{settings.model.spectrum} on a simulated sky" if is_simulated(data_checksums) else settings.model.spectrum
    )
    headline = f"ln Z = {evidence.ln_z:.2f} ± {evidence.ln_z_err:.2f}" if has_evidence else f"λ = {penalty:g}"
    samples = write_output_files(
        model, posterior, best.values, nested, f"{subject}: {headline}", directory, executor.pool
    )

    # The weights reduce the chains' effective sample size by Kish's factor.
    effective_size = bridge.effective_size / (len(posterior.weights) * float((posterior.weights**2).sum()))
    is_constrained = find_constrained_parameters(model, posterior, draw_prior_values(model, settings))
    estimates = compute_estimates(model, samples, best.values, effective_size, is_constrained)
    mode_masses = np.bincount(
        model.layout.assign_modes(posterior.values), posterior.weights, len(model.spectrum.mode_names)
    )
    named_modes = dict(zip(model.spectrum.mode_names, mode_masses.tolist(), strict=False))
    result = Result(
        spectrum=settings.model.spectrum,
        spectrum_parameters=tuple(model.spectrum.priors),
        penalty=penalty,
        ln_z=evidence.ln_z if has_evidence else None,
        ln_z_err=evidence.ln_z_err if has_evidence else None,
        evaluations=solution.evaluation_count.total,
        rejected=solution.evaluation_count.rejected,
        max_ln_l=best.record.ln_l,
        best_fit=best.record,
        parameters=estimates,
        modes=named_modes or label_modes(estimates, list(model.spectrum.priors)),
        verification=solution.verified.summary,
        sampling=SamplingSummary(
            ln_z=bridge.ln_z,
            ln_z_err=bridge.ln_z_err,
            nested_ln_z=nested.ln_z,
            nested_ln_z_err=nested.ln_z_err,
            effective_samples=effective_size,
            attempts=solution.evidence.attempt_count,
        ),
        seed=settings.sampler.seed,
        configuration=settings.model_dump(mode="json", exclude_none=True),
        priors={name: get_prior_record(prior) for name, prior in model.parameters.priors.items()},
        power_law=power_law,
        prior_rejection=rejection,
        data=data_checksums,
        user_code=builder.user_digests,
        table=EmulatorRecord(
            sha256=model.theory.emulator.checksum,
            class_version=model.theory.emulator.class_version,
            rebuilt_because=solution.rebuild_reason,
        ),
        theory_version=builder.theory_version,
        versions={
            "knotsky_hpc": __version__,
            "python": platform.python_version(),
            **{package: version(package) for package in _RECORDED_PACKAGES},
        },
        cpu_seconds=executor.get_cpu_seconds(),
        multinest=evidence.multinest,
        notes=(*model.parameters.notes, *evidence.notes),
    )
    result.save_to_directory(directory)
    return result


def _compute_final_evidence(
    solution: VerifiedSolution, settings: AnalysisSettings
) -> tuple[ReportedEvidence, PriorRejection | None]:
    """Add to the sampler's ln Z the shift from verification, and the normalisation of a partly rejected prior."""
    model, verification = solution.model, solution.verified.summary
    rng = make_sampler_options(settings, len(model.parameters.free_names)).create_rng(_REJECTION_STREAM)
    rejection = estimate_prior_rejection(model, settings.sampler.target_error, rng)
    evidence = select_reported_evidence(solution.evidence).with_shift(verification.shift, verification.shift_err)
    if rejection:
        evidence = evidence.with_shift(rejection.ln_z_shift, rejection.ln_z_shift_err)
        evidence = replace(evidence, notes=(*evidence.notes, rejection.note))
    return evidence, rejection
