"""A search for modes that nested sampling lost. Without `ordered_groups`, the module `profiles` also searches.

A narrow mode can lose all its live points and still contain much of the evidence. But its basin of attraction is wide,
and contains early dead points. Adaptive random-walk chains start at isolated dead points, and their final states are
the candidates for `peaks.PeakSearch`. These chains are an optimiser: their states are not posterior samples.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import Annotated

import numpy as np
from scipy.spatial.distance import cdist

from knotsky_hpc.foundations.arrays import Array, Indices
from knotsky_hpc.foundations.executor import CheckpointedExecutor
from knotsky_hpc.foundations.storage.formats import stored_as, stored_class
from knotsky_hpc.foundations.storage.state_names import StateName
from knotsky_hpc.sampling.chains import ChainEnsemble
from knotsky_hpc.sampling.nested import LN_ZERO, NestedRun
from knotsky_hpc.sampling.problem import EvaluationCount, RandomStream, SamplerOptions, SamplingProblem
from knotsky_hpc.sampling.reparameterisation import Reparameterisation

MODE_SEARCH_PHASE = "searching for modes"
_TARGET_ACCEPTANCE_RATE, _ADAPTATION_RATE = 0.25, 0.4


@dataclass(frozen=True)
class ModeSearchTask:
    """Input of `run_adaptive_chains`: starting points `unit` (chain_count, ndim), with log-likelihoods `ln_l`."""

    unit: Array
    ln_l: Array
    reparameterisation: Reparameterisation
    step_count: int
    rng: np.random.Generator


@stored_class("Summits")
@dataclass(frozen=True)
class ModeCandidates:
    """The chains' final states `y` (chain_count, ndim), and ln(L pi) at each."""

    y: Annotated[Array, stored_as("y")]
    ln_p: Annotated[Array, stored_as("ln_p")]
    evaluation_count: Annotated[EvaluationCount, stored_as("tally")]
    # Checkpoints of earlier versions contain these two fields. Nothing reads them.
    centre: Annotated[Array | None, stored_as("centre")] = None
    width: Annotated[Array | None, stored_as("width")] = None


def run_adaptive_chains(problem: SamplingProblem, task: ModeSearchTask) -> ModeCandidates:
    """Run random-walk Metropolis chains, each of which adapts its step size to an acceptance rate of 1/4."""
    chains = ChainEnsemble(problem, task.reparameterisation, task.unit, task.ln_l, task.rng)
    ln_step_sizes = np.log(0.02 * np.linalg.norm(chains.y, axis=1) / np.sqrt(problem.ndim) + 0.1)
    for _ in range(task.step_count):
        steps = np.exp(ln_step_sizes)[:, None] * task.rng.standard_normal(chains.y.shape)
        is_accepted = chains.run_metropolis_step(chains.y + steps, 0.0).is_accepted
        ln_step_sizes += _ADAPTATION_RATE * (is_accepted - _TARGET_ACCEPTANCE_RATE)
    return ModeCandidates(chains.y, chains.ln_p, chains.likelihood.evaluation_count)


def search_modes(
    problem: SamplingProblem,
    options: SamplerOptions,
    executor: CheckpointedExecutor,
    nested: NestedRun,
    reparameterisation: Reparameterisation,
) -> ModeCandidates:
    """Run adaptive chains from up to `options.live_points // 4` isolated points of `nested`."""
    rows = select_isolated_points(nested, options.live_points // 4)
    blocks = [half[block] for half in (rows[::2], rows[1::2]) for block in options.split_into_blocks(len(half))]
    step_count, tasks = 20 * problem.ndim + 6 * nested.round_count, []
    for index, block in enumerate(blocks):
        rng = options.create_rng(RandomStream.MODE_SEARCH, index)
        tasks.append(ModeSearchTask(nested.unit[block], nested.ln_l[block], reparameterisation, step_count, rng))
    results = executor.map_tasks(
        StateName.MODE_SEARCH, run_adaptive_chains, problem, tasks, ModeCandidates, phase=MODE_SEARCH_PHASE
    )
    return ModeCandidates(
        np.vstack([result.y for result in results]),
        np.concatenate([result.ln_p for result in results]),
        sum((result.evaluation_count for result in results), EvaluationCount()),
    )


def select_isolated_points(nested: NestedRun, count: int) -> Indices:
    """Return up to `count` rows of `nested` that are far from any point of higher likelihood.

    The last dead point of a lost mode is such a point. The run is divided into segments of about one round. Each point
    is compared with its own segment and the next, by the Mahalanobis distance of those two. This is nearest-better
    clustering (Preuss 2010).
    """
    rows = np.flatnonzero(nested.ln_l > LN_ZERO)
    # Thinning limits the cost, which is quadratic in the number of live points.
    rows = rows[:: max(nested.live_count // 2048, 1)]
    segments, selected = np.array_split(rows, min(nested.round_count + 2, count + 1)), []
    for segment, next_segment in pairwise(segments):
        unit = nested.unit[np.concatenate([segment, next_segment])]
        covariance = np.atleast_2d(np.cov(unit.T)) + 1e-20 * np.eye(unit.shape[1])
        whitened = np.linalg.solve(np.linalg.cholesky(covariance + np.diag(1e-8 * covariance.diagonal())), unit.T).T
        distances = cdist(whitened[: len(segment)], whitened, "sqeuclidean")
        nearest_higher = np.where(np.tri(*distances.shape, dtype=bool), np.inf, distances).min(axis=1)
        selected.append(segment[np.argsort(-nearest_higher, kind="stable")[: count // (len(segments) - 1)]])
    return np.concatenate(selected)
