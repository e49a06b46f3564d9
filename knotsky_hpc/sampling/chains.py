"""Metropolis-Hastings chains on the posterior, which also record the log-weights for bridge sampling.

A cycle is one independence step (Tierney 1994), optionally followed by local moves: one differential evolution step
(ter Braak & Vrugt 2008), and relocations of single members of each ordered group. These act on the coordinates y of
a `Reparameterisation`. If the problem has a `SemiFastBlock`, each cycle ends with random-walk steps in its columns,
which act on the unit cube.
"""

from dataclasses import dataclass
from typing import Annotated, NamedTuple

import numpy as np

from knotsky_hpc.foundations.arrays import Array, Mask
from knotsky_hpc.foundations.storage.formats import stored_as, stored_class
from knotsky_hpc.sampling.mixture import StudentMixture
from knotsky_hpc.sampling.problem import CountingLikelihood, EvaluationCount, SamplingProblem, SemiFastBlock
from knotsky_hpc.sampling.reparameterisation import (
    Reparameterisation,
    compute_ln_logistic_density,
    from_order_statistics,
    to_order_statistics,
)

# A longer chain is thinned to at least this many samples, and fewer than twice as many.
_MIN_THINNED_SAMPLE_COUNT = 32
_PERIODIC_STEP_INTERVAL = 4
STEPS_PER_FAST_COLUMN = 3


@dataclass(frozen=True)
class ChainTask:
    """Input of `run_chains`.

    Each chain starts at a row of `unit` (chain_count, ndim), where the log-likelihood is `ln_l`. It discards
    `cycle_count // 3` burn-in cycles, and records `cycle_count` cycles.
    """

    unit: Array
    ln_l: Array
    reparameterisation: Reparameterisation
    mixture: StudentMixture  # The independence proposal q, in y.
    archive: Array  # (point_count, ndim): earlier samples in y, for differential evolution.
    cycle_count: int
    uses_local_moves: bool
    rng: np.random.Generator


@stored_class("Log")
@dataclass(frozen=True)
class ChainTrace:
    """Output of `run_chains`.

    Attributes
    ----------
    unit, ln_l
        The thinned samples, shapes (sample_count, chain_count, ndim) and (sample_count, chain_count).
    posterior_log_weights, proposal_log_weights
        ln(L pi / q) at the chains' states and at their independence proposals, shape (cycle_count, chain_count).
    max_weight_draws
        Each chain's proposal of largest weight, shape (chain_count, ndim + 2): the unit point, ln L and the log-weight.
    acceptance_rate
        The fraction of the independence proposals that were accepted.
    """

    unit: Annotated[Array, stored_as("unit")]
    ln_l: Annotated[Array, stored_as("ln_l")]
    posterior_log_weights: Annotated[Array, stored_as("held")]
    proposal_log_weights: Annotated[Array, stored_as("drawn")]
    max_weight_draws: Annotated[Array, stored_as("heaviest")]
    acceptance_rate: Annotated[float, stored_as("accepted")]
    evaluation_count: Annotated[EvaluationCount, stored_as("tally")]


class EvaluatedProposals(NamedTuple):
    """One proposal for each chain, with the target's log-density `ln_p` and the Metropolis-Hastings decision."""

    y: Array
    unit: Array
    ln_l: Array
    ln_p: Array
    is_accepted: Mask


class IndependenceStep(NamedTuple):
    """The proposals of an independence step, and ln(L pi / q) at the previous states and at those proposals."""

    proposals: EvaluatedProposals
    posterior_log_weights: Array
    proposal_log_weights: Array


def count_relocations(group: tuple[int, ...]) -> int:
    """Return the number of relocation moves in each cycle for the ordered `group`: a third of its size, rounded up."""
    return (len(group) + 2) // 3


def draw_archive_differences(
    archive: Array, count: int, rng: np.random.Generator, max_crossover: float = 1.0
) -> tuple[Array, Mask]:
    """Draw the directions of `count` differential evolution steps.

    Parameters
    ----------
    archive
        Earlier samples, shape (point_count, ndim).
    max_crossover
        Each step changes each column with one probability, which is uniform between 0 and this value.

    Returns
    -------
    Differences of random pairs of rows, and the columns to change, at least one in each row. Both are (count, ndim).
    """
    ndim = archive.shape[1]
    first, second = archive[rng.integers(len(archive), size=(2, count))]
    is_changed = rng.random((count, ndim)) < max_crossover * rng.random((count, 1))
    is_changed[np.arange(count), rng.integers(ndim, size=count)] = True
    return first - second, is_changed


def fit_block_factor(unit: Array, column_count: int) -> Array:
    """Return the factor (column_count, ndim) of `draw_block_proposals` for the last columns of the samples `unit`.

    The steps have the covariance of those columns conditional on the others (Lewis 2013), divided by `column_count`.
    """
    deviations = np.vstack([unit - unit.mean(axis=0), np.diag(1e-3 * unit.std(axis=0) + 1e-12)])
    # The factor is upper triangular, so its last rows change only the last columns.
    return np.asarray(np.linalg.qr(deviations / np.sqrt(len(unit) * column_count), mode="r")[-column_count:])


def draw_block_proposals(unit: Array, factor: Array, rng: np.random.Generator) -> Array:
    """Return a symmetric random-walk proposal, at a log-uniform scale, for each row of `unit` (chain_count, ndim)."""
    scales = 2.5 * 5 ** -rng.random((len(unit), 1))
    return np.asarray(unit + scales * rng.standard_normal((len(unit), len(factor))) @ factor)


class ChainEnsemble:
    """Independent Markov chains that advance together, so that each call of the likelihood is a batch.

    The state has one row for each chain: `unit` and `y` (chain_count, ndim), and `ln_l` and `ln_p` (chain_count,).
    """

    def __init__(
        self,
        problem: SamplingProblem,
        reparameterisation: Reparameterisation,
        unit: Array,
        ln_l: Array,
        rng: np.random.Generator,
    ) -> None:
        self.likelihood, self.reparameterisation, self.rng = CountingLikelihood(problem), reparameterisation, rng
        self.unit, self.ln_l, self.y = unit.copy(), ln_l.copy(), reparameterisation.from_unit(problem, unit)
        self.ln_p = self._compute_ln_target()

    def run_metropolis_step(self, y: Array, ln_hastings_ratio: Array | float) -> EvaluatedProposals:
        """Move each chain to its proposal y' with probability min(1, p(y') q(y | y') / [p(y) q(y' | y)]).

        Parameters
        ----------
        y
            The proposals y', shape (chain_count, ndim).
        ln_hastings_ratio
            ln[q(y | y') / q(y' | y)], shape (chain_count,), or 0 for a symmetric proposal.
        """
        unit, ln_prior = self.reparameterisation.to_unit(y)
        ln_l = self.likelihood(unit)
        ln_p = ln_l + ln_prior
        is_accepted = self._draw_acceptance(ln_p + ln_hastings_ratio)
        return self._accept_proposals(EvaluatedProposals(y, unit, ln_l, ln_p, is_accepted))

    def propose_independent(self, mixture: StudentMixture) -> IndependenceStep:
        """Run a Metropolis-Hastings step whose proposals are independent draws from `mixture`."""
        y = mixture.draw_points(len(self.y), self.rng)
        ln_q, proposed_ln_q = mixture.compute_ln_density(np.vstack([self.y, y])).reshape(2, -1)
        posterior_log_weights = self.ln_p - ln_q
        proposals = self.run_metropolis_step(y, ln_q - proposed_ln_q)
        return IndependenceStep(proposals, posterior_log_weights, proposals.ln_p - proposed_ln_q)

    def apply_local_moves(self, archive: Array) -> None:
        """Run one differential evolution step from `archive` (point_count, ndim), and each group's relocations."""
        self._run_differential_step(archive)
        for group in self.reparameterisation.ordered_groups:
            for _ in range(count_relocations(group)):
                self._relocate_member(group)

    def run_periodic_step(self) -> None:
        """Step in one periodic column modulo 1. Unlike a step in y, this can cross the branch cut."""
        problem, rng, count = self.likelihood.problem, self.rng, len(self.y)
        unit, index = self.unit.copy(), (np.arange(count), rng.choice(problem.periodic_columns, count))
        unit[index] = (unit[index] + rng.uniform(-0.5, 0.5, count) * 100 ** -rng.random(count)) % 1
        y = self.reparameterisation.from_unit(problem, unit)
        # The proposal is symmetric in the unit cube, so the Jacobians of the reparameterisation cancel.
        compute_ln_prior = self.reparameterisation.compute_ln_prior
        self.run_metropolis_step(y, compute_ln_prior(self.y) - compute_ln_prior(y))

    def run_semi_fast_steps(self, block: SemiFastBlock, samples: Array) -> None:
        """Run random-walk steps in the columns of `block`, scaled to `samples` (point_count, ndim) of the unit cube.

        A chain neither enters nor leaves the region where `block.is_cheap`, which preserves detailed balance. The steps
        are in the unit cube, because a round trip through y would change the last digits of the slow columns.
        """
        problem, factor = self.likelihood.problem, fit_block_factor(samples, block.column_count)
        is_active = block.is_cheap(self.unit)
        for _ in range(STEPS_PER_FAST_COLUMN * block.column_count):
            proposals, bounds = draw_block_proposals(self.unit, factor, self.rng), self._draw_ln_l_bounds()
            rows = np.flatnonzero(is_active & problem.is_in_prior(proposals))
            if len(rows) and len(rows := rows[block.is_cheap(proposals[rows])]):
                ln_l = self.likelihood(proposals[rows])
                is_accepted = ln_l > bounds[rows]
                accepted_rows = rows[is_accepted]
                self.unit[accepted_rows], self.ln_l[accepted_rows] = proposals[accepted_rows], ln_l[is_accepted]
        self.y = self.reparameterisation.from_unit(problem, self.unit)
        self.ln_p = self._compute_ln_target()

    def _draw_ln_l_bounds(self) -> Array:
        """Return the ln L that each chain's symmetric proposal in the unit cube must exceed."""
        return np.asarray(self.ln_l + np.log1p(-self.rng.random(len(self.ln_l))))

    def _compute_ln_target(self) -> Array:
        return np.asarray(self.ln_l + self.reparameterisation.compute_ln_prior(self.y))

    def _draw_acceptance(self, ln_p: Array) -> Mask:
        """Apply the Metropolis test to `ln_p`, which includes the Hastings ratio."""
        return np.asarray(ln_p > self.ln_p + np.log1p(-self.rng.random(len(ln_p))))

    def _accept_proposals(self, proposals: EvaluatedProposals) -> EvaluatedProposals:
        y, unit, ln_l, ln_p, is_accepted = proposals
        for state, proposed in ((self.y, y), (self.unit, unit), (self.ln_l, ln_l), (self.ln_p, ln_p)):
            np.copyto(state.T, proposed.T, where=is_accepted)
        return proposals

    def _run_differential_step(self, archive: Array) -> None:
        """Step along a difference of two rows of `archive`, in random columns, with a log-uniform scale."""
        differences, is_changed = draw_archive_differences(archive, len(self.y), self.rng)
        scale = 2.0 * 8 ** -self.rng.random(len(self.y)) / np.sqrt(is_changed.sum(axis=1))
        self.run_metropolis_step(self.y + scale[:, None] * is_changed * differences, 0.0)

    def _relocate_member(self, group: tuple[int, ...]) -> None:
        """Shift one member of an ordered group modulo 1, and sort the group again.

        The other columns keep their y, so their unit values follow the conditional Gaussian approximation.
        """
        rng, count = self.rng, len(self.y)
        positions = to_order_statistics(self.y[:, group])
        index = np.arange(count), rng.integers(len(group), size=count)
        shifts = rng.uniform(-0.5, 0.5, count) * np.minimum(30 ** rng.uniform(-1, 1, count), 1)
        positions[index] = (positions[index] + shifts) % 1
        y = self.y.copy()
        y[:, group] = from_order_statistics(np.sort(positions, axis=1))
        ln_jacobian_ratios = compute_ln_logistic_density(self.y[:, group]) - compute_ln_logistic_density(y[:, group])
        self.run_metropolis_step(y, ln_jacobian_ratios.sum(axis=1))


def run_chains(problem: SamplingProblem, task: ChainTask) -> ChainTrace:
    """Run one block of chains on the posterior of `problem`."""
    chains = ChainEnsemble(problem, task.reparameterisation, task.unit, task.ln_l, task.rng)
    thinning = max(task.cycle_count // _MIN_THINNED_SAMPLE_COUNT, 1)
    unit_samples, ln_l_samples, posterior_log_weights, proposal_log_weights, acceptance_rates = [], [], [], [], []
    max_weight_draws = np.full((len(task.unit), problem.ndim + 2), -np.inf)
    for cycle in range(-(task.cycle_count // 3), task.cycle_count):
        step = chains.propose_independent(task.mixture)
        if task.uses_local_moves:
            chains.apply_local_moves(task.archive)
            if problem.periodic_columns and cycle % _PERIODIC_STEP_INTERVAL == 0:
                chains.run_periodic_step()
        if problem.semi_fast_block:
            chains.run_semi_fast_steps(problem.semi_fast_block, task.reparameterisation.to_unit(task.archive)[0])
        if cycle < 0:
            continue
        posterior_log_weights.append(step.posterior_log_weights)
        proposal_log_weights.append(step.proposal_log_weights)
        acceptance_rates.append(step.proposals.is_accepted.mean())
        draws = np.column_stack([step.proposals.unit, step.proposals.ln_l, step.proposal_log_weights])
        has_larger_weight = step.proposal_log_weights > max_weight_draws[:, -1]
        max_weight_draws[has_larger_weight] = draws[has_larger_weight]
        if (cycle + 1) % thinning == 0:
            unit_samples.append(chains.unit.copy())
            ln_l_samples.append(chains.ln_l.copy())
    return ChainTrace(
        unit=np.array(unit_samples),
        ln_l=np.array(ln_l_samples),
        posterior_log_weights=np.array(posterior_log_weights),
        proposal_log_weights=np.array(proposal_log_weights),
        max_weight_draws=max_weight_draws,
        acceptance_rate=float(np.mean(acceptance_rates)),
        evaluation_count=chains.likelihood.evaluation_count,
    )
