"""A scan of every column's profile of the posterior, which finds modes that no point of the nested run came near.

A minor mode beside a wide plateau can occupy less of the constrained prior than one live point represents. It is still
a local maximum of the profile in some column. So each column is divided into bins, and each bin keeps the point of
highest posterior density that has fallen in it. Random steps from those points improve all the profiles at once,
as in MAP-Elites (Mouret & Clune 2015). A bin's point competes only within that bin, so a mode cannot be lost.
"""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from knotsky_hpc.foundations.arrays import Array, Mask
from knotsky_hpc.foundations.executor import CheckpointedExecutor
from knotsky_hpc.foundations.storage.formats import stored_as, stored_class
from knotsky_hpc.foundations.storage.state_names import StateName
from knotsky_hpc.sampling.chains import draw_archive_differences
from knotsky_hpc.sampling.mode_search import MODE_SEARCH_PHASE
from knotsky_hpc.sampling.nested import LN_ZERO, NestedRun
from knotsky_hpc.sampling.problem import (
    CountingLikelihood,
    EvaluationCount,
    RandomStream,
    SamplerOptions,
    SamplingProblem,
)
from knotsky_hpc.sampling.reparameterisation import Reparameterisation

# Bin edges: equally spaced across the prior, and at these multiples of the posterior's standard deviation.
_UNIFORM_EDGES, _SIGMA_EDGES = np.arange(1, 64) / 64, np.linspace(-30, 30, 16)
_ITERATIONS_PER_COLUMN = 16
_CHECKPOINT_INTERVAL = 8
# Range of log10 of a step's length, in units of the difference between two posterior points.
_LOG_STEP_RANGE = -1.2, 1.0


@stored_class("Profiles")
@dataclass(frozen=True)
class PosteriorProfiles:
    """The point of highest posterior density in each bin of each column.

    Attributes
    ----------
    unit
        The points, shape (ndim, bin_count, ndim).
    ln_p
        ln L plus `compute_ln_parameter_prior` at each, or LN_ZERO for an empty bin. The shape is (ndim, bin_count).
    """

    unit: Annotated[Array, stored_as("unit")]
    ln_p: Annotated[Array, stored_as("ln_p")]
    iteration_count: Annotated[int, stored_as("iteration_count")]
    evaluation_count: Annotated[EvaluationCount, stored_as("tally")]

    def insert_points(
        self, problem: SamplingProblem, edges: Array, unit: Array, ln_l: Array, evaluation_count: EvaluationCount
    ) -> PosteriorProfiles:
        """Return the profiles after one more iteration.

        Parameters
        ----------
        edges
            The inner bin edges, shape (ndim, bin_count - 1).
        unit, ln_l, evaluation_count
            The points of this iteration (point_count, ndim), their log-likelihoods and their cost.
        """
        ln_p = ln_l + compute_ln_parameter_prior(problem, unit)
        order = np.argsort(-ln_p, kind="stable")
        best_unit, best_ln_p = self.unit.copy(), self.ln_p.copy()
        for column, column_edges in enumerate(edges):
            bins, first = np.unique(np.searchsorted(column_edges, unit[order, column]), return_index=True)
            is_improved = ln_p[order[first]] > best_ln_p[column, bins]
            bins, rows = bins[is_improved], order[first[is_improved]]
            best_unit[column, bins], best_ln_p[column, bins] = unit[rows], ln_p[rows]
        return PosteriorProfiles(
            best_unit, best_ln_p, self.iteration_count + 1, self.evaluation_count + evaluation_count
        )

    @property
    def is_secondary_maximum(self) -> Mask:
        """Whether each bin exceeds both of its neighbours and is not the global maximum, shape (ndim, bin_count)."""
        padded = np.pad(self.ln_p, ((0, 0), (1, 1)), constant_values=LN_ZERO)
        return np.asarray((self.ln_p > padded[:, :-2]) & (self.ln_p > padded[:, 2:]) & (self.ln_p < self.ln_p.max()))

    def select_parents(self, count: int, rng: np.random.Generator) -> Array:
        """Draw half of the points from the secondary maxima, and half from all bins, favouring high `ln_p`."""
        ln_p_deficit, ndim = self.ln_p.max() - self.ln_p, len(self.ln_p)
        weights = (self.ln_p > LN_ZERO) / (ln_p_deficit + 4 * ndim)
        secondary_weights = self.is_secondary_maximum * np.sqrt(weights)
        weights = weights / weights.sum() + secondary_weights / np.maximum(secondary_weights.sum(), 1e-300)
        return self.unit.reshape(-1, ndim)[rng.choice(weights.size, count, p=weights.ravel() / weights.sum())]


def compute_ln_parameter_prior(problem: SamplingProblem, unit: Array) -> Array:
    """Return the log-prior of the physical parameters, up to a constant: -z^2 / 2 for each Gaussian column."""
    return np.asarray(-(problem.to_linear(unit)[:, problem.gaussian_columns] ** 2).sum(axis=1) / 2)


def scan_profiles(
    problem: SamplingProblem,
    options: SamplerOptions,
    executor: CheckpointedExecutor,
    nested: NestedRun,
    reparameterisation: Reparameterisation,
    posterior_unit: Array,
) -> PosteriorProfiles:
    """Profile each column, starting from the points of `nested`.

    `posterior_unit` (point_count, ndim) is an approximate posterior sample, which sets the bins and the steps.
    """
    ndim, child_count = problem.ndim, options.live_points // 2
    sigma_edges = posterior_unit.mean(axis=0)[:, None] + posterior_unit.std(axis=0)[:, None] * _SIGMA_EDGES
    edges = np.sort(np.hstack([np.tile(_UNIFORM_EDGES, (ndim, 1)), sigma_edges]), axis=1)
    shape = ndim, edges.shape[1] + 1
    empty = PosteriorProfiles(np.zeros((*shape, ndim)), np.full(shape, LN_ZERO), 0, EvaluationCount())
    profiles = executor.load_state(StateName.PROFILES, PosteriorProfiles) or empty.insert_points(
        problem, edges, nested.unit, nested.ln_l, EvaluationCount()
    )
    archive, max_iteration_count = reparameterisation.from_unit(problem, posterior_unit), _ITERATIONS_PER_COLUMN * ndim
    while profiles.iteration_count <= max_iteration_count:
        rng = options.create_rng(RandomStream.PROFILES, profiles.iteration_count)
        # Half of the steps move all the columns, and the others a random subset.
        differences, is_changed = draw_archive_differences(archive, child_count, rng, max_crossover=2)
        steps = 10 ** rng.uniform(*_LOG_STEP_RANGE, (child_count, 1)) * is_changed * differences
        parents = reparameterisation.from_unit(problem, profiles.select_parents(child_count, rng))
        unit, _ = reparameterisation.to_unit(parents + steps)
        blocks = [unit[block] for block in options.split_into_blocks(child_count)]
        ln_l, block_counts = zip(*executor.pool.map(_evaluate_block, problem, blocks), strict=True)
        profiles = profiles.insert_points(
            problem, edges, unit, np.concatenate(ln_l), sum(block_counts, EvaluationCount())
        )
        if profiles.iteration_count % _CHECKPOINT_INTERVAL == 1:
            executor.save_state(StateName.PROFILES, profiles)
            executor.report_progress(MODE_SEARCH_PHASE, profiles.iteration_count - 1, max_iteration_count)
    return profiles


def _evaluate_block(problem: SamplingProblem, unit: Array) -> tuple[Array, EvaluationCount]:
    likelihood = CountingLikelihood(problem)
    return likelihood(unit), likelihood.evaluation_count
