"""The sampling and verification stage, which builds a new emulator if the first one fails."""

import logging
import math
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from knotsky_hpc.config import AnalysisSettings
from knotsky_hpc.foundations.arrays import Array
from knotsky_hpc.foundations.errors import KnotskyError
from knotsky_hpc.foundations.executor import CheckpointedExecutor
from knotsky_hpc.model.model import Model
from knotsky_hpc.model.posterior import PosteriorSample
from knotsky_hpc.model.problem import make_sampler_options, make_sampling_problem
from knotsky_hpc.results.result import VerificationSummary
from knotsky_hpc.run.emulator_selection import ensure_emulator, load_or_build_emulator, specify_posterior_emulator
from knotsky_hpc.run.multinest import sample_by_multinest
from knotsky_hpc.run.resume import check_stored_points
from knotsky_hpc.run.verification.verifier import (
    MAX_OUTSIDE_FRACTION,
    VerificationError,
    VerifiedPosterior,
    verify_posterior,
)
from knotsky_hpc.sampling.evidence import EvidenceEstimate, estimate_evidence
from knotsky_hpc.sampling.problem import EvaluationCount
from knotsky_hpc.theory.coordinates import BACKGROUND_ROWS, TAU_ROW

_VERIFICATION_STREAM = 7
_PRIOR_DRAW_COUNT = 1024


@dataclass(frozen=True)
class VerifiedSolution:
    """The outcome of `sample_and_verify`.

    Attributes
    ----------
    model
        The model, with the emulator that was finally sampled.
    evidence
        The sampler's estimates for that model.
    verified
        The posterior and the shift in ln Z, after verification.
    evaluation_count
        Includes the sampling on an emulator that failed.
    rebuild_reason
        Why the first emulator was replaced, if it was.
    """

    model: Model
    evidence: EvidenceEstimate
    verified: VerifiedPosterior
    evaluation_count: EvaluationCount
    rebuild_reason: str | None


def sample_and_verify(
    model: Model, settings: AnalysisSettings, cache_directory: Path, executor: CheckpointedExecutor
) -> VerifiedSolution:
    """Sample the posterior of `model`, and verify it unless the likelihood is exact.

    If verification fails, an emulator is built for this posterior in `cache_directory`, and both steps are repeated.
    Raises KnotskyError if that fails too.
    """
    if model.select_likelihood(settings.theory.method).is_exact:
        return _sample_exact(model, settings, cache_directory, executor)
    model = ensure_emulator(model, cache_directory, executor)
    evaluation_count, rebuild_reason = EvaluationCount(), None
    while True:
        evidence, posterior = _sample_posterior(model, settings, executor)
        evaluation_count += evidence.evaluation_count
        allowed_error = math.sqrt(settings.sampler.target_error**2 - evidence.bridge.ln_z_err**2)
        rng = make_sampler_options(settings, len(model.parameters.free_names)).create_rng(_VERIFICATION_STREAM)
        try:
            verified = verify_posterior(
                model,
                posterior,
                evidence.nested,
                settings.verification,
                allowed_error,
                rng,
                _enter_emulator_namespace(model, executor),
            )
            return VerifiedSolution(model, evidence, verified, evaluation_count, rebuild_reason)
        except VerificationError as error:
            # No emulator reproduces halofit's erratic response to a kink in P(k).
            is_due_to_halofit = (
                settings.theory.nonlinear == "halofit" and not model.emulated.find_out_of_range(error.region).any()
            )
            if rebuild_reason or is_due_to_halofit:
                context = "Even with an emulator built for this posterior" if rebuild_reason else "With halofit"
                raise KnotskyError(
                    f"No evidence is reported. {context}, {error}.\n"
                    'Raise verification.max_draws or sampler.target_error, or set theory.method = "class".'
                ) from None
            rebuild_reason = str(error)
            logging.getLogger(__name__).warning("Building an emulator for this analysis, because %s.", rebuild_reason)
            model = _rebuild_emulator(model, error.region, cache_directory, executor)


def draw_prior_values(model: Model, settings: AnalysisSettings) -> Array:
    """Return fixed draws (parameter_count, draw_count) from the prior, without those that the spectrum rejects."""
    unit = make_sampling_problem(model, settings).draw_from_prior(_PRIOR_DRAW_COUNT, np.random.default_rng(0))
    values = model.parameters.transform_unit_points(unit)
    is_rejected = model.layout.is_rejected(values)
    return values[:, ~is_rejected] if 0 < is_rejected.sum() < len(is_rejected) else values


def _sample_exact(
    model: Model, settings: AnalysisSettings, cache_directory: Path, executor: CheckpointedExecutor
) -> VerifiedSolution:
    """Sample with CLASS. The emulator supplies only the non-linear correction and the derived parameters."""
    rebuild_reason = None
    if settings.theory.nonlinear == "power_law" and not model.theory.missing_capability:
        # Nothing verifies that correction afterwards, so the emulator must cover the prior. It hardly depends on tau.
        draws = draw_prior_values(model, settings)
        if model.emulated.find_out_of_range(draws)[BACKGROUND_ROWS].any():
            rebuild_reason = "the prior extends beyond the emulator's range"
            draws[TAU_ROW] = np.maximum(draws[TAU_ROW], model.theory.emulator.specification.valid_region.low[TAU_ROW])
            model = _rebuild_emulator(model, draws, cache_directory, executor)
    evidence, posterior = _sample_posterior(model, settings, executor)
    is_covered = (
        not model.theory.missing_capability
        and model.emulated.find_out_of_range(posterior.values)[BACKGROUND_ROWS].any(axis=0).mean()
        <= MAX_OUTSIDE_FRACTION
    )
    model, verified = replace(model, is_covered=bool(is_covered)), VerifiedPosterior(posterior, VerificationSummary())
    return VerifiedSolution(model, evidence, verified, evidence.evaluation_count, rebuild_reason)


def _sample_posterior(
    model: Model, settings: AnalysisSettings, executor: CheckpointedExecutor
) -> tuple[EvidenceEstimate, PosteriorSample]:
    """Run the sampler of `sampler.method`, and return its evidence and its equally weighted posterior samples."""
    executor, problem = _enter_emulator_namespace(model, executor), make_sampling_problem(model, settings)
    check_stored_points(problem, executor)
    options = make_sampler_options(settings, problem.ndim)
    if settings.sampler.method == "knotsky":
        evidence = estimate_evidence(problem, options, executor)
    else:
        evidence = sample_by_multinest(problem, options, executor, settings)
    bridge = evidence.bridge
    weights = np.full(len(bridge.ln_l), 1 / len(bridge.ln_l))
    values = model.parameters.transform_unit_points(bridge.unit)
    return evidence, PosteriorSample(values, bridge.ln_l, weights, bridge.effective_size)


def _enter_emulator_namespace(model: Model, executor: CheckpointedExecutor) -> CheckpointedExecutor:
    """Return an executor whose checkpointed states belong to the emulator of `model` alone."""
    return executor.with_namespace(model.theory.emulator.checksum[:16])


def _rebuild_emulator(model: Model, points: Array, cache_directory: Path, executor: CheckpointedExecutor) -> Model:
    """Return `model` with an emulator that is trained around `points` (parameter_count, point_count)."""
    specification = specify_posterior_emulator(model, points)
    return model.with_emulator(load_or_build_emulator(specification, cache_directory, executor))
