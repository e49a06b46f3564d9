"""MCMC on the posterior and bridge sampling of the evidence, starting from a nested sampling run.

Each generation fits a reparameterisation and a proposal mixture to the previous generation's samples, and runs chains
of twice the previous length. The proposal is fixed while they run. Generations continue until the convergence
diagnostics pass, and only the last one contributes to the result.
"""

from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
from scipy.special import logsumexp, softmax

from knotsky_hpc.foundations.arrays import Array
from knotsky_hpc.foundations.executor import CheckpointedExecutor
from knotsky_hpc.foundations.storage.formats import stored_as, stored_class
from knotsky_hpc.foundations.storage.state_names import StateName
from knotsky_hpc.sampling.bridge import estimate_bridge_evidence
from knotsky_hpc.sampling.chains import ChainTask, ChainTrace, run_chains
from knotsky_hpc.sampling.mixture import fit_mixture
from knotsky_hpc.sampling.mode_search import search_modes
from knotsky_hpc.sampling.nested import LN_ZERO, NestedRun
from knotsky_hpc.sampling.peaks import GaussianPeaks, PeakSearch
from knotsky_hpc.sampling.problem import (
    EvaluationCount,
    GaussianApproximation,
    RandomStream,
    SamplerOptions,
    SamplingProblem,
)
from knotsky_hpc.sampling.profiles import compute_ln_parameter_prior, scan_profiles
from knotsky_hpc.sampling.reparameterisation import Reparameterisation

# If independence proposals are accepted at this rate, local moves are not worth their cost.
_SUFFICIENT_ACCEPTANCE_RATE = 0.6
_MAX_TRAINING_SIZE, _MAX_ARCHIVE_SIZE = 8000, 1024
# Large samples are reparameterised in this many batches, to limit memory.
_BATCH_COUNT = 16


@stored_class("Refined")
@dataclass(frozen=True)
class BridgeSamplingState:
    """The result of one generation.

    Attributes
    ----------
    unit, ln_l
        Equally weighted posterior samples (sample_count, ndim) and their log-likelihoods. The chains' final states are
        the last rows.
    starts
        The next generation's starting points, shape (chain_count, ndim + 1), with ln L in the last column.
    ess_per_chain
        The ESS of one chain, in the parameter or log-weight that mixes most slowly.
    acceptance_rate
        The fraction of the independence proposals that were accepted.
    nonconvergence_reason
        The diagnostic that failed, or "" if this generation is the last.
    evaluation_count
        The cost of all generations so far.
    peaks
        The peaks that have their own mixture components in every generation.
    max_weight_draws
        Each chain's proposal of largest weight, if that is nonzero, with ln L in the last column.
    """

    unit: Annotated[Array, stored_as("unit")]
    ln_l: Annotated[Array, stored_as("ln_l")]
    starts: Annotated[Array, stored_as("starts")]
    ln_z: Annotated[float, stored_as("ln_z")]
    ln_z_err: Annotated[float, stored_as("ln_z_err")]
    ess_per_chain: Annotated[float, stored_as("independent")]
    acceptance_rate: Annotated[float, stored_as("accepted")]
    nonconvergence_reason: Annotated[str, stored_as("doubt")]
    generation_count: Annotated[int, stored_as("generations")]
    evaluation_count: Annotated[EvaluationCount, stored_as("tally")]
    peaks: Annotated[GaussianPeaks | None, stored_as("peaks")] = None
    max_weight_draws: Annotated[Array | None, stored_as("heaviest_draws")] = None

    @property
    def effective_size(self) -> float:
        """The ESS of all chains together."""
        return min(self.ess_per_chain * len(self.starts), len(self.ln_l))


def run_bridge_sampling(
    problem: SamplingProblem,
    options: SamplerOptions,
    executor: CheckpointedExecutor,
    nested: NestedRun,
    previous_count: EvaluationCount,
) -> BridgeSamplingState:
    """Run or resume the generations, and return the first that satisfies all of these conditions.

    - Importance sampling from the same proposal finds no posterior mass that the chains missed.
    - Each chain has an ESS of at least `options.min_ess_per_chain`.
    - The error of ln Z is at most `options.target_error`.
    - ln Z agrees with the previous generation's within 3 standard errors.

    `previous_count` is the cost of earlier stages, which counts toward `options.max_evaluations`.
    """
    initial = _create_initial_state(nested, options)
    state = executor.load_state(StateName.GENERATION, BridgeSamplingState) or initial
    approximation = None
    if problem.fit_approximation and state.nonconvergence_reason:
        approximation = problem.fit_approximation(initial.unit)
    while state.nonconvergence_reason:
        stage = f"bridge sampling ({state.nonconvergence_reason})"
        options.check_evaluation_limit(previous_count + state.evaluation_count, stage)
        state = _run_generation(problem, options, executor, nested, state, approximation, initial.unit)
        executor.save_state(
            StateName.GENERATION,
            state,
            drop=[StateName.MODE_SEARCH, StateName.PROFILES, StateName.PEAK_SEARCH, StateName.CHAINS],
        )
    return state


def _create_initial_state(nested: NestedRun, options: SamplerOptions) -> BridgeSamplingState:
    rows = nested.resample_indices(4 * options.live_points, options.create_rng(RandomStream.NESTED_RESAMPLING))
    unit, ln_l = nested.unit[rows], nested.ln_l[rows]
    return BridgeSamplingState(
        unit=unit,
        ln_l=ln_l,
        starts=np.column_stack([unit, ln_l])[: options.live_points // 2],
        ln_z=nested.ln_z,
        ln_z_err=np.inf,
        ess_per_chain=2.0,
        acceptance_rate=0.0,
        nonconvergence_reason="no generation is complete",
        generation_count=0,
        evaluation_count=EvaluationCount(),
    )


def _run_generation(
    problem: SamplingProblem,
    options: SamplerOptions,
    executor: CheckpointedExecutor,
    nested: NestedRun,
    previous: BridgeSamplingState,
    approximation: GaussianApproximation | None,
    branch_cut_sample: Array,
) -> BridgeSamplingState:
    generation = previous.generation_count
    rng = options.create_rng(RandomStream.GENERATION, generation)
    training = rng.permutation(previous.unit)[:_MAX_TRAINING_SIZE]
    # All generations have the same branch cuts, so that no cut passes between the sigma points of a stored peak.
    reparameterisation = Reparameterisation.from_sample(problem, training, approximation, branch_cut_sample)
    y = _reparameterise_in_batches(problem, reparameterisation, training)
    component_count = min(previous.effective_size, len(y)) // (25 * problem.ndim)
    mixture = fit_mixture(y, int(np.clip(component_count, min(3, len(y) // 64 + 1), 12)), rng)
    if approximation:
        # Where the approximation holds, y is standard logistic, even at ordered positions that no chain has visited.
        mixture = mixture.add_defensive_component(np.zeros(problem.ndim), 2 * np.eye(problem.ndim))
    search = PeakSearch(problem, options, executor, reparameterisation, mixture, previous.ln_z, generation)
    peaks, search_count = _update_peaks(search, nested, previous)
    mixture = peaks.extend_mixture(mixture, previous.ln_z, problem, reparameterisation)
    previous = replace(previous, peaks=peaks, evaluation_count=previous.evaluation_count + search_count)
    mixes_slowly = previous.ess_per_chain < options.min_ess_per_chain / 2
    tasks = [
        ChainTask(
            unit=previous.starts[block, :-1],
            ln_l=previous.starts[block, -1],
            reparameterisation=reparameterisation,
            mixture=mixture,
            archive=y[:_MAX_ARCHIVE_SIZE],
            cycle_count=options.initial_cycle_count * 2**generation,
            uses_local_moves=previous.acceptance_rate < _SUFFICIENT_ACCEPTANCE_RATE or mixes_slowly,
            rng=options.create_rng(RandomStream.POSTERIOR_CHAINS, generation, index),
        )
        for index, block in enumerate(options.split_into_blocks(len(previous.starts)))
    ]
    phase = f"bridge sampling, generation {generation + 1}"
    traces = executor.map_tasks(StateName.CHAINS, run_chains, problem, tasks, ChainTrace, phase=phase)
    return _assess_convergence(traces, previous, options, rng)


def _reparameterise_in_batches(problem: SamplingProblem, reparameterisation: Reparameterisation, unit: Array) -> Array:
    batches = np.array_split(unit, _BATCH_COUNT)
    return np.vstack([reparameterisation.from_unit(problem, batch) for batch in batches if len(batch)])


def _update_peaks(
    search: PeakSearch, nested: NestedRun, previous: BridgeSamplingState
) -> tuple[GaussianPeaks, EvaluationCount]:
    """Search for peaks from the points evaluated so far. The first generation adds a dedicated search for modes."""
    problem, reparameterisation = search.problem, search.reparameterisation
    known_peaks = previous.peaks or GaussianPeaks.create_empty(problem.ndim)
    evaluation_count, priority_count = EvaluationCount(), 0
    if problem.ordered_groups:
        # Relocations connect the modes of ordered columns, and the chains' large weights lie in funnels, not on peaks.
        if previous.generation_count:
            return known_peaks, evaluation_count
        candidates = search_modes(problem, search.options, search.executor, nested, reparameterisation)
        y, ln_p, evaluation_count = candidates.y, candidates.ln_p, candidates.evaluation_count
    else:
        # In each of these arrays, a row is a unit point followed by its ln L.
        point_sets = [np.column_stack([nested.unit, nested.ln_l])]
        if not previous.generation_count:
            profiles = scan_profiles(
                problem, search.options, search.executor, nested, reparameterisation, previous.unit
            )
            unit, is_maximum = profiles.unit.reshape(-1, problem.ndim), profiles.is_secondary_maximum.ravel()
            profile_points = np.column_stack([unit, profiles.ln_p.ravel() - compute_ln_parameter_prior(problem, unit)])
            maxima = np.unique(profile_points[is_maximum], axis=0)
            point_sets = [maxima, profile_points[~is_maximum], *point_sets]
            priority_count, evaluation_count = len(maxima), profiles.evaluation_count
        elif previous.max_weight_draws is not None:
            point_sets += [previous.max_weight_draws, np.column_stack([previous.unit, previous.ln_l])]
        points = np.vstack([point_set[point_set[:, -1] > LN_ZERO] for point_set in point_sets])
        y = _reparameterise_in_batches(problem, reparameterisation, points[:, :-1])
        ln_priors = [reparameterisation.compute_ln_prior(batch) for batch in np.array_split(y, _BATCH_COUNT)]
        ln_p = points[:, -1] + np.concatenate(ln_priors)
        if not previous.generation_count:
            # The profiles alone can miss a narrow mode that differs from the others in every column.
            candidates = search_modes(problem, search.options, search.executor, nested, reparameterisation)
            y, ln_p = np.vstack([y, candidates.y]), np.concatenate([ln_p, candidates.ln_p])
            evaluation_count += candidates.evaluation_count
    peaks, search_count = search.find_peaks(known_peaks, y, ln_p, priority_count)
    return peaks, evaluation_count + search_count


def _assess_convergence(
    traces: list[ChainTrace], previous: BridgeSamplingState, options: SamplerOptions, rng: np.random.Generator
) -> BridgeSamplingState:
    """Combine the blocks of chains, estimate ln Z and apply the diagnostics of `run_bridge_sampling`."""
    unit = np.concatenate([trace.unit for trace in traces], axis=1)
    ln_l = np.concatenate([trace.ln_l for trace in traces], axis=1)
    posterior_log_weights = np.concatenate([trace.posterior_log_weights for trace in traces], axis=1)
    proposal_log_weights = np.concatenate([trace.proposal_log_weights for trace in traces], axis=1)
    draws_and_weights = np.vstack([trace.max_weight_draws for trace in traces])
    max_weight_draws, max_log_weights = draws_and_weights[:, :-1], draws_and_weights[:, -1]
    ln_z, ln_z_err = estimate_bridge_evidence(posterior_log_weights, proposal_log_weights)
    ess_per_chain = min(map(_estimate_ess_per_chain, (posterior_log_weights, *np.moveaxis(unit, 2, 0))))
    starts, reason = np.column_stack([unit[-1], ln_l[-1]]), ""
    # The importance sampling estimate exceeds the bridge estimate if the chains under-represent some region.
    importance_excess = float(logsumexp(proposal_log_weights) - np.log(proposal_log_weights.size) - ln_z)
    if importance_excess > max(4 * ln_z_err, options.target_error):
        reason = "the proposals found posterior mass that the chains missed"
        # Restart the missing fraction of the chains in that region.
        is_restarted = rng.random(len(starts)) < min(-np.expm1(-importance_excess), 0.5)
        starts[is_restarted] = rng.choice(max_weight_draws, is_restarted.sum(), p=softmax(max_log_weights))
    elif ess_per_chain < options.min_ess_per_chain:
        reason = f"the effective sample size per chain is only {ess_per_chain:.1f}"
    elif ln_z_err > options.target_error:
        reason = f"the error of ln Z is still {ln_z_err:.2g}"
    elif not previous.generation_count or abs(ln_z - previous.ln_z) > 3 * np.hypot(ln_z_err, previous.ln_z_err):
        reason = "no two successive generations agree on ln Z"
    return BridgeSamplingState(
        unit=unit.reshape(-1, unit.shape[2]),
        ln_l=ln_l.ravel(),
        starts=starts,
        ln_z=ln_z,
        ln_z_err=ln_z_err,
        ess_per_chain=ess_per_chain,
        acceptance_rate=float(np.mean([trace.acceptance_rate for trace in traces])),
        nonconvergence_reason=reason,
        generation_count=previous.generation_count + 1,
        evaluation_count=sum((trace.evaluation_count for trace in traces), previous.evaluation_count),
        peaks=previous.peaks,
        max_weight_draws=max_weight_draws[np.isfinite(max_log_weights)],
    )


def _estimate_ess_per_chain(values: Array) -> float:
    """Return the variance of the ranks of `values` (step_count, chain_count) over that of the chains' mean ranks."""
    ranks = np.searchsorted(np.sort(values, axis=None), values)
    return float((ranks.var() + 1e-9) / (ranks.mean(axis=0).var(ddof=1) + 1e-9 / len(values)))
