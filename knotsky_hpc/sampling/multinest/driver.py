"""One MultiNest run: evaluate the points that it requests, and convert its output to a `NestedRun`."""

import logging
import math
import re
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from knotsky_hpc.foundations.arrays import Array
from knotsky_hpc.foundations.errors import KnotskyError
from knotsky_hpc.foundations.executor import CheckpointedExecutor
from knotsky_hpc.foundations.order_statistics import to_sorted_uniform
from knotsky_hpc.foundations.storage.formats import stored_as, stored_class
from knotsky_hpc.foundations.storage.state_names import StateName
from knotsky_hpc.sampling.multinest.evaluation_log import EvaluationLog
from knotsky_hpc.sampling.multinest.process import MultiNestProcess, start_multinest
from knotsky_hpc.sampling.nested import LN_ZERO, PRIOR_SAMPLING_PHASE, NestedRun
from knotsky_hpc.sampling.problem import (
    ZERO_LIKELIHOOD_HINT,
    EvaluationCount,
    RandomStream,
    SamplerOptions,
    SamplingProblem,
)

_PHASE = "nested sampling by MultiNest"
# The cost of a prefetch, in single-point evaluations of an emulated likelihood.
_PREFETCH_COST = 40
_MAX_PREFETCH_COUNT = 512
# Another CPU may round MultiNest's points differently.
_REPLAY_KEY_TOLERANCE = 1e-9
_SEED_LIMIT = 30_000


@dataclass(frozen=True)
class MultiNestOptions:
    """MultiNest's nlive, efr and tol. If the likelihood `is_expensive`, each point is a checkpointed task."""

    live_points: int
    efficiency: float
    tolerance: float
    is_expensive: bool = False


@stored_class("Scan")
@dataclass(frozen=True)
class MultiNestOutput:
    """MultiNest's points, and its two estimates, each as ln Z and the error that it reports.

    `importance_estimate` is from importance nested sampling (Feroz et al. 2019), and is None if it is not finite.
    """

    nested: Annotated[NestedRun, stored_as("nested")]
    nested_estimate: Annotated[tuple[float, float], stored_as("summed")]
    importance_estimate: Annotated[tuple[float, float] | None, stored_as("importance")]
    version: Annotated[str, stored_as("version")]


def run_multinest(
    problem: SamplingProblem,
    sampler_options: SamplerOptions,
    options: MultiNestOptions,
    executor: CheckpointedExecutor,
) -> MultiNestOutput:
    """Run or resume MultiNest on `problem`. Only the seed and the evaluation limit come from `sampler_options`."""
    if saved_run := executor.load_state(StateName.MULTINEST_RUN, MultiNestOutput):
        return saved_run
    log = EvaluationLog(executor, options.live_points, page_size=32 if options.is_expensive else 2048)
    arguments = {
        "n_dims": problem.ndim,
        "n_live_points": options.live_points,
        "sampling_efficiency": options.efficiency,
        "evidence_tolerance": options.tolerance,
        "seed": int(sampler_options.create_rng(RandomStream.MULTINEST_SEED).integers(_SEED_LIMIT)),
    }
    with start_multinest(arguments) as process:
        _serve_requests(process, problem, sampler_options, options, log, executor)
        points, output = process.receive_array().reshape(-1, problem.ndim + 2), process.read_output()
    log.flush_page()
    if (nested_estimate := _parse_estimate(r"ln\(ev\)=", output)) is None:
        raise KnotskyError(f"MultiNest reported no finite evidence. The end of its output: {output.strip()[-200:]}")
    run = MultiNestOutput(
        _build_nested_run(problem, points, options.live_points, log.evaluation_count),
        nested_estimate,
        _parse_estimate(r"Importance Nested Sampling ln\(Z\):", output),
        "".join(re.findall(r"MultiNest v(\S+)", output)[:1]),
    )
    executor.save_state(StateName.MULTINEST_RUN, run, drop=log.state_names)
    return run


def _serve_requests(
    process: MultiNestProcess,
    problem: SamplingProblem,
    sampler_options: SamplerOptions,
    options: MultiNestOptions,
    log: EvaluationLog,
    executor: CheckpointedExecutor,
) -> None:
    """Replay the saved evaluations, and then respond to each request until MultiNest finishes."""
    executor.report_progress(_PHASE, *log.estimate_progress(problem.ndim))
    prefetch_count = _choose_prefetch_count(log.acceptance_rate, options, executor)
    used_count, request = process.exchange_messages(prefetch_count, _REPLAY_KEY_TOLERANCE, log.evaluations)
    if used_count < log.evaluation_count.total:
        logging.getLogger(__name__).warning(
            "MultiNest diverges from the checkpoint after %d of %d evaluations, and continues from there. "
            "The build of MultiNest or the type of CPU may have changed.",
            used_count,
            log.evaluation_count.total,
        )
        log.truncate_evaluations(used_count)
    while len(request):
        rows = request.reshape(-1, problem.ndim + 1)
        keys, unit = rows[:, 0], _to_ordered_cube(problem, rows[:, 1:])
        task_name = f"{StateName.MULTINEST_REQUEST_PREFIX} {keys[0].hex()}"
        if options.is_expensive:
            phase = None if log.evaluation_count.total or used_count else PRIOR_SAMPLING_PHASE
            ln_l = np.array(executor.map_tasks(task_name, _evaluate_point, problem, unit, float, phase))
        else:
            ln_l = problem(unit)
        # MultiNest ignores points of zero likelihood and stalls on a plateau, so each gets a distinct low value.
        evaluations = np.column_stack([keys, np.where(ln_l > LN_ZERO, ln_l, LN_ZERO * (1 + keys * 1e6 % 1))])
        used_count, request = process.exchange_messages(prefetch_count, 0.0, evaluations)
        if log.append_evaluations(evaluations[:used_count], task_name):
            _check_evaluation_count(log.evaluation_count, sampler_options, options)
            detail = f"{log.evaluation_count.total:,} evaluations"
            executor.report_progress(_PHASE, *log.estimate_progress(problem.ndim), detail)
            prefetch_count = _choose_prefetch_count(log.acceptance_rate, options, executor)


def _choose_prefetch_count(acceptance_rate: float, options: MultiNestOptions, executor: CheckpointedExecutor) -> int:
    """Return the batch size. Evaluations after the first point that MultiNest accepts are wasted."""
    if options.is_expensive:
        return min(executor.pool.size, math.ceil(3 / acceptance_rate))
    # The emulator's last digits depend on the batch size, so here it must not depend on the pool.
    if acceptance_rate * _PREFETCH_COST < 1:
        return min(math.ceil(10 / math.sqrt(acceptance_rate)), _MAX_PREFETCH_COUNT)
    return 1


def _evaluate_point(problem: SamplingProblem, unit: Array) -> float:
    return float(problem(unit[None])[0])


def _check_evaluation_count(count: EvaluationCount, sampler_options: SamplerOptions, options: MultiNestOptions) -> None:
    sampler_options.check_evaluation_limit(count, _PHASE)
    if count.rejected == count.total >= options.live_points:
        raise KnotskyError(
            f"The likelihood is zero at all of {count.total:,} draws from the prior. {ZERO_LIKELIHOOD_HINT}"
        )


def _to_ordered_cube(problem: SamplingProblem, cube: Array) -> Array:
    """Map MultiNest's unit cube onto the part in which each ordered group is sorted, with uniform density."""
    unit = cube.copy()
    for group in problem.ordered_groups:
        unit[:, group] = to_sorted_uniform(np.log(np.maximum(1 - unit[:, group], 1e-300)))
    return unit


def _build_nested_run(
    problem: SamplingProblem, points: Array, live_count: int, evaluation_count: EvaluationCount
) -> NestedRun:
    """Convert `points`, whose columns are the coordinates, the call index and ln L."""
    points = points[np.argsort(points[:, -1], kind="stable")]
    cube, call_indices, ln_l = points[:, :-2], points[:, -2], np.maximum(points[:, -1], LN_ZERO)
    dead_count = len(points) - live_count
    # Each dead point is replaced by one new point, so the order of the calls gives the birth contours.
    birth = np.empty_like(ln_l)
    birth[np.argsort(call_indices)] = np.concatenate([np.full(live_count, -np.inf), ln_l[:dead_count]])
    live_counts = np.concatenate([np.full(dead_count, float(live_count)), np.arange(live_count, 0, -1.0)])
    # As in `nested`, one round halves the prior volume.
    round_count = round(dead_count / live_count / math.log(2))
    return NestedRun(
        _to_ordered_cube(problem, cube), ln_l, birth, live_counts, live_count, round_count, evaluation_count
    )


def _parse_estimate(label_pattern: str, output: str) -> tuple[float, float] | None:
    """Return the last "value +/- error" after the label, or None if it is missing, NaN or Fortran's overflow marker."""
    try:
        value, error = map(float, re.findall(rf"{label_pattern}\s*(\S+)\s*\+/-\s*(\S+)", output)[-1])
    except IndexError, ValueError:
        return None
    return (value, error) if math.isfinite(value + error) else None
