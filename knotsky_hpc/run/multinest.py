"""MultiNest (Feroz, Hobson & Bridges 2009) as the sampler of a run, with bridge sampling as a check of its ln Z."""

import math
from dataclasses import dataclass, replace

from knotsky_hpc.config import AnalysisSettings
from knotsky_hpc.config.multinest import MultiNestEstimator
from knotsky_hpc.foundations.errors import KnotskyError
from knotsky_hpc.foundations.executor import CheckpointedExecutor
from knotsky_hpc.foundations.storage.state_names import StateName
from knotsky_hpc.results.result import MultiNestSummary
from knotsky_hpc.sampling.evidence import EvidenceEstimate
from knotsky_hpc.sampling.multinest.driver import MultiNestOptions, run_multinest
from knotsky_hpc.sampling.problem import SamplerOptions, SamplingProblem
from knotsky_hpc.sampling.refinement import run_bridge_sampling
from knotsky_hpc.theory.backends import get_backend_class

# Cosmo++, the code of Knotted Sky I, runs with these live points and with the defaults of [sampler.multinest].
DEFAULT_LIVE_POINT_COUNT = 300
# MultiNest stores every evaluated point, and this many take a few GB.
DEFAULT_MAX_EVALUATIONS = 10_000_000
_ESTIMATORS: dict[str, MultiNestEstimator] = {"multinest": "refined", "multinest_paper": "nested"}
_ESTIMATOR_NAMES = {"nested": "MultiNest's nested sum", "importance": "MultiNest's importance-sampled estimate"}


@dataclass(frozen=True)
class MultiNestEvidence(EvidenceEstimate):
    """An evidence whose nested run is MultiNest's. `summary` holds MultiNest's own estimates."""

    summary: MultiNestSummary


def build_multinest_options(settings: AnalysisSettings, ndim: int) -> MultiNestOptions:
    """Return MultiNest's options for `ndim` free parameters. Raises KnotskyError for too few live points."""
    live_points, options = settings.sampler.live_points or DEFAULT_LIVE_POINT_COUNT, settings.sampler.multinest
    # With fewer, MultiNest cannot fit two ellipsoids, and may stop immediately with a meaningless ln Z.
    if live_points < (minimum := 2 * (ndim + 1)):
        raise KnotskyError(f"sampler.live_points: MultiNest needs at least {minimum} for {ndim} parameters.")
    is_expensive = get_backend_class(settings.theory.method).is_expensive
    return MultiNestOptions(live_points, options.efficiency, options.tolerance, is_expensive=is_expensive)


def sample_by_multinest(
    problem: SamplingProblem,
    sampler_options: SamplerOptions,
    executor: CheckpointedExecutor,
    settings: AnalysisSettings,
) -> MultiNestEvidence:
    """Run MultiNest, and then bridge sampling from its posterior samples."""
    options = build_multinest_options(settings, problem.ndim)
    limit = settings.sampler.max_evaluations or DEFAULT_MAX_EVALUATIONS
    multinest_run = run_multinest(
        problem, replace(sampler_options, max_evaluations=limit), options, executor.with_namespace(StateName.MULTINEST)
    )
    estimator = settings.sampler.multinest.estimator or _ESTIMATORS[settings.sampler.method]
    if estimator == "importance" and multinest_run.importance_estimate is None:
        raise KnotskyError(
            'MultiNest gave no importance-sampled evidence. Use sampler.multinest.estimator = "refined".'
        )
    bridge = run_bridge_sampling(
        problem, sampler_options, executor, multinest_run.nested, multinest_run.nested.evaluation_count
    )
    importance = multinest_run.importance_estimate or (None, None)
    summary = MultiNestSummary(
        estimator=estimator,
        nested_ln_z=multinest_run.nested_estimate[0],
        nested_ln_z_err=multinest_run.nested_estimate[1],
        importance_ln_z=importance[0],
        importance_ln_z_err=importance[1],
        evaluations=multinest_run.nested.evaluation_count.total,
        live_points=options.live_points,
        version=multinest_run.version,
    )
    return MultiNestEvidence(
        multinest_run.nested, bridge, 1, multinest_run.nested.evaluation_count + bridge.evaluation_count, summary
    )


@dataclass(frozen=True)
class ReportedEvidence:
    """The evidence that result.json reports, with its caveats."""

    ln_z: float
    ln_z_err: float
    multinest: MultiNestSummary | None = None
    notes: tuple[str, ...] = ()

    def with_shift(self, shift: float, shift_err: float) -> ReportedEvidence:
        """Add `shift` to ln Z, and the independent error `shift_err` in quadrature."""
        return replace(self, ln_z=self.ln_z + shift, ln_z_err=math.hypot(self.ln_z_err, shift_err))


def select_reported_evidence(evidence: EvidenceEstimate) -> ReportedEvidence:
    """Return bridge sampling's ln Z, unless `sampler.multinest.estimator` selects one of MultiNest's own.

    The error of such an estimate includes its offset from bridge sampling's. No shift from verification is included.
    """
    bridge = evidence.bridge
    if not isinstance(evidence, MultiNestEvidence):
        return ReportedEvidence(bridge.ln_z, bridge.ln_z_err)
    run = evidence.summary
    estimates = {"nested": (run.nested_ln_z, run.nested_ln_z_err)}
    if run.importance_ln_z is not None and run.importance_ln_z_err is not None:
        estimates["importance"] = run.importance_ln_z, run.importance_ln_z_err
    if run.estimator == "refined":
        offsets = [
            f"{_ESTIMATOR_NAMES[name]} is {_describe_offset(ln_z - bridge.ln_z, error)}."
            for name, (ln_z, error) in estimates.items()
        ]
        ln_z, error = bridge.ln_z, 0.0
        note = " ".join(["MultiNest found the posterior, and bridge sampling measured ln Z.", *offsets])
    else:
        ln_z, error = estimates[run.estimator]
        note = (
            f"ln Z is {_ESTIMATOR_NAMES[run.estimator]}, which is {_describe_offset(ln_z - bridge.ln_z, error)}. "
            "The error given includes that offset."
        )
    # Importance nested sampling is biased low on these posteriors, so an excess suggests mass that the chains lack.
    importance_ln_z, importance_err = estimates.get("importance", (bridge.ln_z, 0.0))
    excess = importance_ln_z - bridge.ln_z
    is_significant = excess > 3 * math.hypot(importance_err, bridge.ln_z_err)
    warning = (
        f"MultiNest's importance sum exceeds bridge sampling's by {excess:.2f}, so the chains may have missed a mode. "
        'The error includes that too. Check with sampler.method = "knotsky".'
    )
    error = math.hypot(error, ln_z - bridge.ln_z, bridge.ln_z_err, excess if is_significant else 0.0)
    return ReportedEvidence(ln_z, error, run, (note, warning) if is_significant else (note,))


def _describe_offset(offset: float, stated_error: float) -> str:
    direction = "above" if offset > 0 else "below"
    return f"{abs(offset):.2f} {direction} bridge sampling's (its stated error is {stated_error:.2f})"
