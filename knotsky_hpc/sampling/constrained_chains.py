"""Markov chains on the prior constrained to ln L > bound, which draw the new live points of nested sampling.

They move in a `Reparameterisation` fitted to the live points, in which even a funnel is nearly isotropic. Independence
proposals are therefore often accepted, and a few cycles replace hundreds of random-walk steps in the unit cube.
"""

from dataclasses import dataclass
from typing import Annotated, override

import numpy as np

from knotsky_hpc.foundations.arrays import Array, Indices
from knotsky_hpc.foundations.storage.formats import stored_as, stored_class
from knotsky_hpc.sampling.chains import (
    STEPS_PER_FAST_COLUMN,
    ChainEnsemble,
    EvaluatedProposals,
    draw_block_proposals,
    fit_block_factor,
)
from knotsky_hpc.sampling.mixture import fit_mixture
from knotsky_hpc.sampling.problem import EvaluationCount, FastParameterBlock, GaussianApproximation, SamplingProblem
from knotsky_hpc.sampling.reparameterisation import Reparameterisation

# A Gaussian approximation is too narrow if more than this fraction of the training points' |y| exceed this value.
_MAX_OUTLIER_FRACTION, _OUTLIER_THRESHOLD = 0.01, 12.0


@dataclass(frozen=True)
class ConstrainedChainTask:
    """Input of `run_constrained_chains`.

    Attributes
    ----------
    unit, ln_l
        The starting points (chain_count, ndim), and their log-likelihoods, which exceed `bound`.
    training_unit
        Other live points (point_count, ndim), to which the proposals are fitted.
    beta
        The inverse temperature at which L^beta pi most resembles the constrained prior. It tempers `approximation`.
    """

    unit: Array
    ln_l: Array
    training_unit: Array
    bound: float
    approximation: GaussianApproximation | None
    beta: float
    cycle_count: int
    rng: np.random.Generator


@stored_class("Points")
@dataclass(frozen=True)
class EvaluatedPoints:
    """New live points `unit` (point_count, ndim), their log-likelihoods, and the cost of drawing them."""

    unit: Annotated[Array, stored_as("unit")]
    ln_l: Annotated[Array, stored_as("ln_l")]
    evaluation_count: Annotated[EvaluationCount, stored_as("tally")]


@dataclass(frozen=True)
class _TemperedApproximation:
    """The Gaussian approximation to L^beta."""

    approximation: GaussianApproximation
    beta: float

    @property
    def columns(self) -> Indices:
        return self.approximation.columns

    def __call__(self, unit: Array) -> tuple[Array, Array]:
        design, target = self.approximation(unit)
        return np.sqrt(self.beta) * design, np.sqrt(self.beta) * target


class _ConstrainedEnsemble(ChainEnsemble):
    """Chains whose `ln_p` is the log-prior. The likelihood is evaluated only at proposals that the prior accepts."""

    def __init__(
        self, problem: SamplingProblem, reparameterisation: Reparameterisation, task: ConstrainedChainTask
    ) -> None:
        super().__init__(problem, reparameterisation, task.unit, task.ln_l, task.rng)
        self.bound = task.bound

    @override
    def run_metropolis_step(self, y: Array, ln_hastings_ratio: Array | float) -> EvaluatedProposals:
        unit, ln_prior = self.reparameterisation.to_unit(y)
        ln_l = np.full(len(y), -np.inf)
        if (is_evaluated := self._draw_acceptance(ln_prior + ln_hastings_ratio)).any():
            ln_l[is_evaluated] = self.likelihood(unit[is_evaluated])
        return self._accept_proposals(EvaluatedProposals(y, unit, ln_l, ln_prior, ln_l > self.bound))

    @override
    def _draw_ln_l_bounds(self) -> Array:
        return np.full(len(self.ln_l), self.bound)

    @override
    def _compute_ln_target(self) -> Array:
        return self.reparameterisation.compute_ln_prior(self.y)


def run_constrained_chains(problem: SamplingProblem, task: ConstrainedChainTask) -> EvaluatedPoints:
    """Run one block of chains on the constrained prior, and return their final states."""
    reparameterisation, archive = _fit_reparameterisation(problem, task)
    mixture = fit_mixture(archive, int(np.clip(len(archive) // (12 * problem.ndim), 1, 6)), task.rng)
    chains = _ConstrainedEnsemble(problem, reparameterisation, task)
    for _ in range(task.cycle_count):
        chains.propose_independent(mixture)
        chains.apply_local_moves(archive)
        if problem.semi_fast_block:
            chains.run_semi_fast_steps(problem.semi_fast_block, task.training_unit)
    if problem.fast_block:
        _run_fast_steps(problem.fast_block, chains, task)
    return EvaluatedPoints(chains.unit, chains.ln_l, chains.likelihood.evaluation_count)


def _fit_reparameterisation(problem: SamplingProblem, task: ConstrainedChainTask) -> tuple[Reparameterisation, Array]:
    """Return a reparameterisation, and the training points in its coordinates.

    The Gaussian approximation is widened up to twice. If it is still too narrow, the points' covariance replaces it.
    """
    training = task.training_unit
    if task.approximation:
        for beta in task.beta * 8.0 ** -np.arange(3):
            tempered = _TemperedApproximation(task.approximation, beta)
            reparameterisation = Reparameterisation.from_sample(problem, training, tempered)
            y = reparameterisation.from_unit(problem, training)
            if np.mean(np.abs(y) > _OUTLIER_THRESHOLD) <= _MAX_OUTLIER_FRACTION:
                return reparameterisation, y
    reparameterisation = Reparameterisation.from_sample(problem, training, None)
    return reparameterisation, reparameterisation.from_unit(problem, training)


def _run_fast_steps(fast_block: FastParameterBlock, chains: ChainEnsemble, task: ConstrainedChainTask) -> None:
    """Run random-walk steps in the fast columns, with their covariance conditional on the slow ones (Lewis 2013).

    Only `chains.unit` and `chains.ln_l` are updated, so no step in y may follow.
    """
    unit, ln_l, factor = chains.unit, chains.ln_l, fit_block_factor(task.training_unit, fast_block.column_count)
    compute_fast_ln_l = fast_block.cache_slow_terms(unit)
    for _ in range(STEPS_PER_FAST_COLUMN * fast_block.column_count):
        proposals = draw_block_proposals(unit, factor, task.rng)
        if len(rows := np.flatnonzero(chains.likelihood.problem.is_in_prior(proposals))):
            proposed_ln_l = chains.likelihood.record_evaluations(compute_fast_ln_l(proposals[rows], rows))
            is_accepted = proposed_ln_l > task.bound
            accepted_rows = rows[is_accepted]
            unit[accepted_rows], ln_l[accepted_rows] = proposals[accepted_rows], proposed_ln_l[is_accepted]
