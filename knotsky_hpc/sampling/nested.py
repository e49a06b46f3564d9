"""Nested sampling (Skilling 2006, Bayesian Analysis 1, 833), with half of the live points replaced in each round.

The evidence is Z = integral of L dX, where X is the prior volume above the likelihood L. Removing the lowest of n live
points multiplies X by t ~ Beta(n, 1). A round removes its points one at a time without replacement, so n varies, as in
dynamic nested sampling (Higson et al. 2019). Constrained chains then replace them in parallel.
"""

import math
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
from scipy.special import logsumexp, softmax

from knotsky_hpc.foundations.arrays import Array, Indices
from knotsky_hpc.foundations.errors import KnotskyError
from knotsky_hpc.foundations.executor import CheckpointedExecutor
from knotsky_hpc.foundations.storage.formats import stored_as, stored_class
from knotsky_hpc.foundations.storage.state_names import StateName
from knotsky_hpc.sampling.chains import count_relocations
from knotsky_hpc.sampling.constrained_chains import ConstrainedChainTask, EvaluatedPoints, run_constrained_chains
from knotsky_hpc.sampling.problem import (
    ZERO_LIKELIHOOD_HINT,
    CountingLikelihood,
    EvaluationCount,
    GaussianApproximation,
    RandomStream,
    SamplerOptions,
    SamplingProblem,
)

MAX_LIVE_EVIDENCE_FRACTION = 0.05
"""The run ends when the live points contribute less than this fraction of the evidence."""
LN_ZERO = -1e29
"""The stored ln L of a point with zero likelihood.

It is finite, so that a point born above it differs from one drawn from the whole prior. Other programs need that to
measure the prior volume with zero likelihood, and anesthetic reads -1e30 and below as -inf.
"""
PRIOR_SAMPLING_PHASE = "drawing from the prior"
_MAX_PRIOR_BATCH_COUNT = 200
# The Gaussian approximation is refitted to this many of the best points...
_APPROXIMATION_POINT_COUNT = 32
# ... whenever the spread of the live points' ln L has decreased by this factor.
_REFIT_SPREAD_RATIO = 12.0
# Proposals are fitted to at most this many live points.
_MAX_TRAINING_SIZE = 1024


@stored_class("Nested")
@dataclass(frozen=True)
class NestedRun:
    """All points of a run in order of increasing ln L: the dead points, and then `live_count` live points.

    Attributes
    ----------
    unit, ln_l
        The points and their log-likelihoods, shapes (point_count, ndim) and (point_count,).
    birth
        The birth contour of each point: the bound on ln L under which it was drawn.
    live_counts
        The number of live points at each point's removal. The final live points are removed without replacement.
    """

    unit: Annotated[Array, stored_as("unit")]
    ln_l: Annotated[Array, stored_as("ln_l")]
    birth: Annotated[Array, stored_as("birth")]
    live_counts: Annotated[Array, stored_as("alive")]
    live_count: Annotated[int, stored_as("live")]
    round_count: Annotated[int, stored_as("rounds")]
    evaluation_count: Annotated[EvaluationCount, stored_as("tally")]

    def compute_ln_weights(self, beta: float = 1.0, rng: np.random.Generator | None = None) -> Array:
        """Return each point's term of the trapezium rule, ln[L_i^beta (X_{i-1} - X_{i+1}) / 2], shape (point_count,).

        Parameters
        ----------
        beta
            The inverse temperature.
        rng
            Draws the compression factors X_i / X_{i-1} from Beta(n_i, 1). The default is their mean, n_i / (n_i + 1).
        """
        ln_compression = np.log1p(1 / self.live_counts) if rng is None else rng.exponential(1 / self.live_counts)
        ln_x = np.concatenate([[0], -np.cumsum(ln_compression), [-np.inf]])
        return np.asarray(beta * self.ln_l + ln_x[:-2] + np.log(-np.expm1(ln_x[2:] - ln_x[:-2]) / 2))

    @property
    def ln_z(self) -> float:
        """The log-evidence, with the mean compression factors."""
        return float(logsumexp(self.compute_ln_weights()))

    @property
    def ln_z_err(self) -> float:
        """The standard deviation of ln Z over random compression factors. It excludes any bias from short chains."""
        rng = np.random.default_rng(0)
        return float(np.std([logsumexp(self.compute_ln_weights(rng=rng)) for _ in range(100)], ddof=1))

    def resample_indices(self, count: int, rng: np.random.Generator, beta: float = 1.0) -> Indices:
        """Draw `count` row indices, which are an equally weighted sample of the density proportional to L^beta pi."""
        return rng.choice(len(self.ln_l), count, p=softmax(self.compute_ln_weights(beta)))


@stored_class("Running")
@dataclass(frozen=True)
class NestedSamplingState:
    """The checkpoint between two rounds.

    Attributes
    ----------
    cycle_count
        The adapted length of the next round's chains, before it is rounded up.
    approximation_points
        The unit points to which the current Gaussian approximation is fitted.
    ln_l_spread
        The maximum minus the median of the live points' ln L, when those points were selected.
    """

    run: Annotated[NestedRun, stored_as("run")]
    cycle_count: Annotated[float, stored_as("cycles")]
    approximation_points: Annotated[Array, stored_as("guiding")]
    ln_l_spread: Annotated[float, stored_as("spread")]


def run_nested_sampling(
    problem: SamplingProblem, options: SamplerOptions, executor: CheckpointedExecutor, previous_count: EvaluationCount
) -> NestedRun:
    """Run or resume nested sampling, until the live points' evidence is negligible or they all have the same ln L.

    `previous_count` is the cost of earlier stages, which counts toward `options.max_evaluations`.
    """
    state = executor.load_state(StateName.NESTED_RUN, NestedSamplingState)
    state, approximation = state or _draw_initial_state(problem, options, executor), None
    while True:
        run = state.run
        live_ln_l, ln_weights = run.ln_l[-run.live_count :], run.compute_ln_weights()
        ln_z = logsumexp(ln_weights)
        live_fraction = np.exp(logsumexp(ln_weights[-run.live_count :]) - ln_z)
        if live_fraction < MAX_LIVE_EVIDENCE_FRACTION or live_ln_l[0] == live_ln_l[-1]:
            return run
        options.check_evaluation_limit(previous_count + run.evaluation_count, "nested sampling")
        total_rounds = run.round_count + _estimate_remaining_rounds(live_ln_l, problem.ndim)
        detail = f"estimated ln Z {ln_z:.6g}, {run.evaluation_count.total:,} evaluations"
        executor.report_progress("nested sampling", run.round_count, total_rounds, detail)
        spread = float(live_ln_l[-1] - np.median(live_ln_l))
        if spread * _REFIT_SPREAD_RATIO < state.ln_l_spread:
            best_points = run.unit[-min(_APPROXIMATION_POINT_COUNT, run.live_count // 4) :]
            state, approximation = replace(state, approximation_points=best_points, ln_l_spread=spread), None
        if problem.fit_approximation and not approximation:
            approximation = problem.fit_approximation(state.approximation_points)
        state = _run_round(problem, options, executor, state, approximation)
        executor.save_state(StateName.NESTED_RUN, state, drop=[StateName.NESTED_BLOCKS])


def _estimate_remaining_rounds(live_ln_l: Array, ndim: int) -> float:
    """Extrapolate for progress reports: near a Gaussian peak in d dimensions, the spread of ln L scales as X^(2/d)."""
    spread = live_ln_l[-1] - max(np.median(live_ln_l), -1e9)
    effective_ndim = min(ndim, 8)
    return float(1 + max(0.0, 4 + effective_ndim / 2 * np.log2(max(spread, 1e-9) / effective_ndim * 2)))


def _draw_prior_block(problem: SamplingProblem, task: tuple[int, np.random.Generator]) -> EvaluatedPoints:
    likelihood, unit = CountingLikelihood(problem), problem.draw_from_prior(*task)
    return EvaluatedPoints(unit, np.maximum(likelihood(unit), LN_ZERO), likelihood.evaluation_count)


def _draw_initial_state(
    problem: SamplingProblem, options: SamplerOptions, executor: CheckpointedExecutor
) -> NestedSamplingState:
    """Draw from the prior until `live_points // 2` points have L > 0. The others measure the volume where L = 0."""
    blocks: list[EvaluatedPoints] = []
    state_names: list[str] = []
    sizes = [len(range(options.live_points)[block]) for block in options.split_into_blocks(options.live_points)]
    for batch in range(_MAX_PRIOR_BATCH_COUNT):
        tasks = [(size, options.create_rng(RandomStream.PRIOR_DRAWS, batch, index)) for index, size in enumerate(sizes)]
        state_names.append(f"{StateName.PRIOR_DRAW_PREFIX} {batch}")
        blocks += executor.map_tasks(
            state_names[-1], _draw_prior_block, problem, tasks, EvaluatedPoints, phase=PRIOR_SAMPLING_PHASE
        )
        evaluation_count = sum((block.evaluation_count for block in blocks), EvaluationCount())
        options.check_evaluation_limit(evaluation_count, "the initial draws from the prior")
        if sum(np.sum(block.ln_l > LN_ZERO) for block in blocks) >= options.live_points // 2:
            empty = np.empty(0)
            empty_run = NestedRun(np.empty((0, problem.ndim)), empty, empty, empty, 0, 0, EvaluationCount())
            run = _replace_live_points(empty_run, 0, blocks, -np.inf)
            state = NestedSamplingState(run, 2 + problem.ndim / 2, empty_run.unit, np.inf)
            executor.save_state(StateName.NESTED_RUN, state, drop=state_names)
            return state
    raise KnotskyError(
        f"The likelihood is zero at {evaluation_count.rejected:,} of {evaluation_count.total:,} draws from the prior. "
        f"{ZERO_LIKELIHOOD_HINT}"
    )


def _run_round(
    problem: SamplingProblem,
    options: SamplerOptions,
    executor: CheckpointedExecutor,
    state: NestedSamplingState,
    approximation: GaussianApproximation | None,
) -> NestedSamplingState:
    """Raise the likelihood bound to the median, and replace the live points at or below it."""
    run = state.run
    unit, ln_l = run.unit[-run.live_count :], run.ln_l[-run.live_count :]
    # All points of a plateau are removed together (Fowlie, Handley & Su 2021), unless it is the highest.
    bound = ln_l[max(run.live_count - options.live_points // 2 - 1, 0)]
    bound = min(bound, ln_l[ln_l < ln_l[-1]][-1])
    rng = options.create_rng(RandomStream.NESTED_ROUND, run.round_count)
    survivors = rng.permutation(np.flatnonzero(ln_l > bound))
    new_count = max(options.live_points - len(survivors), 2)
    # The inverse temperature -d ln X / d ln L at the bound is about 1 / <ln L - bound>, in any dimension.
    beta, cycle_count, tasks = 1 / float(np.mean(ln_l[survivors] - bound)), math.ceil(state.cycle_count), []
    # Chains start in one half and use proposals fitted to the other, so a proposal is independent of the chain's state.
    halves = np.array_split(survivors, 2) if len(survivors) > 1 else [survivors, survivors]
    has_enough_survivors = len(survivors) > 2 * problem.ndim + 4
    for half, chain_count in enumerate((new_count // 2, new_count - new_count // 2)):
        starts = np.resize(halves[half], chain_count)
        training = (unit[halves[1 - half]] if has_enough_survivors else rng.permutation(unit))[:_MAX_TRAINING_SIZE]
        for index, block in enumerate(options.split_into_blocks(chain_count)):
            rows = starts[block]
            block_rng = options.create_rng(RandomStream.CONSTRAINED_CHAINS, run.round_count, half, index)
            tasks.append(
                ConstrainedChainTask(
                    unit[rows], ln_l[rows], training, bound, approximation, beta, cycle_count, block_rng
                )
            )
    blocks = executor.map_tasks(StateName.NESTED_BLOCKS, run_constrained_chains, problem, tasks, EvaluatedPoints)
    return replace(
        state,
        run=replace(_replace_live_points(run, len(survivors), blocks, bound), round_count=run.round_count + 1),
        cycle_count=_adapt_cycle_count(problem, options, state.cycle_count, _compute_rank_correlation(tasks, blocks)),
    )


def _adapt_cycle_count(
    problem: SamplingProblem, options: SamplerOptions, cycle_count: float, correlation: float
) -> float:
    """Move halfway, in logarithm, to the length at which an exponentially decaying `correlation` is 2^-sweeps."""
    required_count = math.ceil(cycle_count) * options.sweeps / -np.log2(np.clip(correlation, 0.02, 0.95))
    steps_per_cycle = 2 + sum(map(count_relocations, problem.ordered_groups))
    max_cycles_per_sweep = (12 + 3 * problem.ndim) / steps_per_cycle
    limits = 2 * options.sweeps, options.sweeps * max_cycles_per_sweep
    return float(np.clip(np.sqrt(cycle_count * required_count), *limits))


def _compute_rank_correlation(starts: list[ConstrainedChainTask], ends: list[EvaluatedPoints]) -> float:
    """Return Spearman's correlation of the chains' two ends, averaged over the slower half of the columns and ln L."""
    start_ranks, end_ranks = (
        np.vstack([np.column_stack([block.unit, block.ln_l]) for block in blocks]).argsort(axis=0).argsort(axis=0)
        for blocks in (starts, ends)
    )
    correlations = np.sort(1 - ((start_ranks - end_ranks) ** 2).mean(axis=0) / (2 * start_ranks.var(axis=0)))
    return float(correlations[len(correlations) // 2 :].mean())


def _replace_live_points(run: NestedRun, survivor_count: int, blocks: list[EvaluatedPoints], bound: float) -> NestedRun:
    """Mark all but the last `survivor_count` points as dead, and add those of `blocks` with birth contour `bound`."""
    dead_count = len(run.ln_l) - survivor_count
    ln_l = np.concatenate([run.ln_l, *(block.ln_l for block in blocks)])
    order = np.concatenate([np.arange(dead_count), dead_count + np.argsort(ln_l[dead_count:], kind="stable")])
    live_count = len(ln_l) - dead_count
    return NestedRun(
        unit=np.vstack([run.unit, *(block.unit for block in blocks)])[order],
        ln_l=ln_l[order],
        birth=np.concatenate([run.birth, np.full(live_count - survivor_count, bound)])[order],
        live_counts=np.concatenate([run.live_counts[:dead_count], np.arange(live_count, 0, -1.0)]),
        live_count=live_count,
        round_count=run.round_count,
        evaluation_count=sum((block.evaluation_count for block in blocks), run.evaluation_count),
    )
