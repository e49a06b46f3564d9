"""The default sampler: nested sampling locates the posterior, and bridge sampling measures the evidence."""

import math
from dataclasses import dataclass, replace
from itertools import count
from typing import Annotated

from knotsky_hpc.foundations.executor import CheckpointedExecutor
from knotsky_hpc.foundations.storage.formats import stored_as, stored_class
from knotsky_hpc.foundations.storage.state_names import StateName
from knotsky_hpc.sampling.nested import NestedRun, run_nested_sampling
from knotsky_hpc.sampling.problem import EvaluationCount, RandomStream, SamplerOptions, SamplingProblem
from knotsky_hpc.sampling.refinement import BridgeSamplingState, run_bridge_sampling

# Limits, in standard errors, on the nested ln Z minus the bridge ln Z. A positive difference suggests a mode that the
# chains missed. A negative one is more often due to short chains in nested sampling, so its limit is wider.
_MIN_TENSION, _MAX_TENSION = -5, 3
# A positive difference that is due to short chains falls below this fraction when their length doubles.
_MAX_EXCESS_RATIO = 0.6


@stored_class("Evidence")
@dataclass(frozen=True)
class EvidenceEstimate:
    """The two stages of the last attempt, and the cost of all attempts. `bridge` has the final ln Z and posterior."""

    nested: Annotated[NestedRun, stored_as("nested")]
    bridge: Annotated[BridgeSamplingState, stored_as("refined")]
    attempt_count: Annotated[int, stored_as("attempts")]
    evaluation_count: Annotated[EvaluationCount, stored_as("tally")]


def estimate_evidence(
    problem: SamplingProblem, options: SamplerOptions, executor: CheckpointedExecutor
) -> EvidenceEstimate:
    """Run nested sampling and bridge sampling, and repeat both until two estimates of ln Z agree.

    The error from bridge sampling excludes modes that its chains never visit, so its ln Z is compared with that of
    nested sampling. If they disagree, the next attempt has a new seed, 1.5 times the live points and twice the sweeps.
    It is also accepted if it reproduces the previous bridge estimate while the excess of the nested one decreases.

    Raises
    ------
    KnotskyError
        If `options.max_evaluations` is exceeded, or the likelihood is NaN, +inf or zero on nearly all of the prior.
    """
    evaluation_count, previous_bridge, previous_excess = EvaluationCount(), None, 0.0
    for attempt in count():
        attempt_executor = executor.with_namespace(f"{StateName.ATTEMPT_PREFIX} {attempt}")
        nested = run_nested_sampling(problem, options, attempt_executor, evaluation_count)
        evaluation_count += nested.evaluation_count
        bridge = run_bridge_sampling(problem, options, attempt_executor, nested, evaluation_count)
        evaluation_count += bridge.evaluation_count
        if _MIN_TENSION <= _compute_tension(nested, bridge) <= _MAX_TENSION:
            break
        excess = nested.ln_z - bridge.ln_z
        is_reproduced = previous_bridge and abs(_compute_tension(previous_bridge, bridge)) <= _MAX_TENSION
        if is_reproduced and excess < _MAX_EXCESS_RATIO * max(previous_excess, 0):
            break
        previous_bridge, previous_excess = bridge, excess
        seed = int(options.create_rng(RandomStream.NEXT_ATTEMPT_SEED).integers(2**62))
        options = replace(options, seed=seed, live_points=options.live_points * 3 // 2, sweeps=2 * options.sweeps)
    return EvidenceEstimate(nested, bridge, attempt + 1, evaluation_count)


def _compute_tension(reference: NestedRun | BridgeSamplingState, bridge: BridgeSamplingState) -> float:
    """Return the ln Z of `reference` minus that of `bridge`, in units of their combined standard error."""
    return (reference.ln_z - bridge.ln_z) / math.hypot(reference.ln_z_err, bridge.ln_z_err)
