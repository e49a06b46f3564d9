"""A search for posterior peaks that the proposal mixture does not cover.

Bridge sampling measures only the mass that its chains can reach, and the scatter between chains does not reveal the
rest. A mode with 1% of the mass often has no point in the sample to which the mixture is fitted, and its absence is
several standard errors of ln Z. But points that were evaluated earlier lie in its basin, and the importance weight
w = L pi / (Z q) identifies them at no cost. Newton's method fits a Gaussian to the peak above such a point,
and importance sampling measures its mass. The peak then has a component in the mixture of every later generation.

The components only shape proposals, so an inaccurate fit costs time and biases nothing.
"""

from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import logsumexp, softmax

from knotsky_hpc.foundations.arrays import Array, Indices, Mask
from knotsky_hpc.foundations.executor import CheckpointedExecutor
from knotsky_hpc.foundations.storage.formats import stored_as, stored_class
from knotsky_hpc.foundations.storage.state_names import StateName
from knotsky_hpc.sampling.laplace import fit_gaussians
from knotsky_hpc.sampling.mixture import StudentMixture
from knotsky_hpc.sampling.problem import (
    CountingLikelihood,
    EvaluationCount,
    RandomStream,
    SamplerOptions,
    SamplingProblem,
)
from knotsky_hpc.sampling.reparameterisation import Reparameterisation

# A point is uncovered where ln w exceeds this. A chain stays at such a point for about w cycles.
_UNCOVERED_LN_WEIGHT = 3.0
# Each round fits this many starts, selected from the uncovered points of highest density.
_START_COUNT, _SHORTLIST_SIZE = 8, 256
# The search ends after this many consecutive rounds that add no peak.
_MAX_EMPTY_ROUNDS, _MAX_ROUNDS = 2, 32
_PRIORITY_ROUNDS = 3
# A peak is added if its uncovered fraction of the posterior exceeds this times `SamplerOptions.target_error`.
_MIN_RELATIVE_MASS = 1 / 400
_MIN_PEAK_WEIGHT, _MIN_BASE_WEIGHT = 0.002, 0.25
_DEGREES_OF_FREEDOM = 6.0
_MASS_DRAW_COUNT = 64


@stored_class("Peaks")
@dataclass(frozen=True)
class GaussianPeaks:
    """Gaussian fits to peaks, stored as points of the unit cube because the coordinates y change each generation."""

    # (peak_count, 2 ndim, ndim): the centre plus and minus each 1-sigma axis
    sigma_points: Annotated[Array, stored_as("sigma_points")]
    # (peak_count,): ln of the evidence by which the peak exceeded the mixture
    ln_mass: Annotated[Array, stored_as("ln_mass")]

    @classmethod
    def create_empty(cls, ndim: int) -> GaussianPeaks:
        """Return a set of no peaks."""
        return cls(np.empty((0, 2 * ndim, ndim)), np.empty(0))

    def extend_mixture(
        self, base: StudentMixture, ln_z: float, problem: SamplingProblem, reparameterisation: Reparameterisation
    ) -> StudentMixture:
        """Return `base`, whose mass is exp(`ln_z`), with one more component for each peak, weighted by mass."""
        if not len(self.ln_mass):
            return base
        y = reparameterisation.from_unit(problem, self.sigma_points.reshape(-1, problem.ndim)).reshape(
            self.sigma_points.shape
        )
        offsets = y - (centres := y.mean(axis=1))[:, None]
        covariances = offsets.mT @ offsets / 2
        covariances += np.eye(problem.ndim) * (1e-9 * covariances + 1e-18)
        weights = np.maximum(softmax(np.append(ln_z, self.ln_mass)), _MIN_PEAK_WEIGHT)
        weights[0] = max(weights[0], _MIN_BASE_WEIGHT)
        return base.add_components(weights[1:] / weights.sum(), centres, covariances, _DEGREES_OF_FREEDOM)


@stored_class("PeakSearchState")
@dataclass(frozen=True)
class PeakSearchState:
    """The checkpoint between two rounds of `PeakSearch.find_peaks`."""

    peaks: Annotated[GaussianPeaks, stored_as("peaks")]
    is_tried: Annotated[Mask, stored_as("tried")]  # (candidate_count,): whether each has been a start
    round_count: Annotated[int, stored_as("round_count")]
    empty_round_count: Annotated[int, stored_as("empty_round_count")]
    evaluation_count: Annotated[EvaluationCount, stored_as("tally")]


@dataclass(frozen=True)
class PeakSearch:
    """The search of one generation. `base` is the mixture fitted to its sample, and `ln_z` the current estimate."""

    problem: SamplingProblem
    options: SamplerOptions
    executor: CheckpointedExecutor
    reparameterisation: Reparameterisation
    base: StudentMixture
    ln_z: float
    generation: int

    def find_peaks(
        self, known: GaussianPeaks, y: Array, ln_p: Array, priority_count: int
    ) -> tuple[GaussianPeaks, EvaluationCount]:
        """Fit the peaks above candidate points that the mixture does not cover, with a checkpoint after each round.

        Parameters
        ----------
        known
            The peaks of earlier generations.
        y, ln_p
            The candidates (candidate_count, ndim), and ln(L pi) at each.
        priority_count
            The number of leading candidates that are local maxima of an earlier search. The first rounds take the
            highest of those, and do not count as empty.

        Returns
        -------
        The known and the new peaks, and the cost of the search.
        """
        state = self.executor.load_state(StateName.PEAK_SEARCH, PeakSearchState)
        state = state or PeakSearchState(known, np.zeros(len(y), dtype=bool), 0, 0, EvaluationCount())
        while state.empty_round_count < _MAX_EMPTY_ROUNDS and state.round_count < _MAX_ROUNDS:
            ln_weights = ln_p - self._compute_ln_covered(state.peaks, y)
            uncovered = np.flatnonzero((ln_weights > _UNCOVERED_LN_WEIGHT) & ~state.is_tried)
            if not len(uncovered):
                break
            self.executor.report_progress("searching for uncovered peaks", state.round_count, _MAX_ROUNDS)
            priority = uncovered[uncovered < priority_count]
            if state.round_count < _PRIORITY_ROUNDS and len(priority):
                starts = priority[np.argsort(-ln_p[priority], kind="stable")[: 2 * _START_COUNT]]
                state = replace(self._run_round(state, y, starts), empty_round_count=0)
            else:
                state = self._run_round(state, y, uncovered[_select_starts(y[uncovered], ln_p[uncovered])])
            self.executor.save_state(StateName.PEAK_SEARCH, state)
        return state.peaks, state.evaluation_count

    def _compute_ln_covered(self, peaks: GaussianPeaks, y: Array) -> Array:
        """Return ln(Z q) at `y`: the part of L pi for which the mixture accounts."""
        mixture = peaks.extend_mixture(self.base, self.ln_z, self.problem, self.reparameterisation)
        ln_q = np.concatenate([mixture.compute_ln_density(block) for block in np.array_split(y, len(y) // 1024 + 1)])
        return np.asarray(ln_q + logsumexp(np.append(peaks.ln_mass, self.ln_z)))

    def _run_round(self, state: PeakSearchState, y: Array, starts: Indices) -> PeakSearchState:
        evaluation_count, peaks, ndim = state.evaluation_count, state.peaks, self.problem.ndim

        def compute_ln_density(points: Array) -> Array:
            nonlocal evaluation_count
            rows = points.reshape(-1, ndim)
            tasks = [(self.reparameterisation, rows[block]) for block in self.options.split_into_blocks(len(rows))]
            values, block_counts = zip(*self.executor.pool.map(_evaluate_block, self.problem, tasks), strict=True)
            evaluation_count = sum(block_counts, evaluation_count)
            return np.concatenate(values).reshape(points.shape[:-1])

        centres, axes = fit_gaussians(compute_ln_density, y[starts])
        standard = StudentMixture.from_scale_matrices(
            np.ones(1), np.zeros((1, ndim)), np.eye(ndim)[None], np.full(1, _DEGREES_OF_FREEDOM)
        )
        deviates = standard.draw_points(
            _MASS_DRAW_COUNT, self.options.create_rng(RandomStream.PEAK_MASSES, self.generation, state.round_count)
        )
        draws = centres[:, None] + deviates @ axes
        ln_p = compute_ln_density(draws)
        ln_terms = (
            ln_p - standard.compute_ln_density(deviates) + np.linalg.slogdet(axes)[1][:, None] - np.log(len(deviates))
        )
        # One at a time, so that a second fit to the same peak finds it covered.
        for index in np.argsort(-logsumexp(ln_terms, axis=1), kind="stable"):
            ln_weights = ln_p[index] - self._compute_ln_covered(peaks, draws[index])
            ln_uncovered = logsumexp(np.where(ln_weights > _UNCOVERED_LN_WEIGHT - 1, ln_terms[index], -np.inf))
            ln_total = logsumexp(np.append(peaks.ln_mass, self.ln_z))
            if ln_uncovered - ln_total > np.log(_MIN_RELATIVE_MASS * self.options.target_error):
                has_excess = ln_weights > 0
                ln_mass = logsumexp(ln_terms[index, has_excess], b=-np.expm1(-ln_weights[has_excess]))
                sigma_points, _ = self.reparameterisation.to_unit(
                    centres[index] + np.vstack([axes[index], -axes[index]])
                )
                peaks = GaussianPeaks(
                    np.vstack([peaks.sigma_points, sigma_points[None]]), np.append(peaks.ln_mass, ln_mass)
                )
        is_tried = state.is_tried.copy()
        is_tried[starts] = True
        empty_round_count = state.empty_round_count + 1 if peaks is state.peaks else 0
        return PeakSearchState(peaks, is_tried, state.round_count + 1, empty_round_count, evaluation_count)


def _evaluate_block(problem: SamplingProblem, task: tuple[Reparameterisation, Array]) -> tuple[Array, EvaluationCount]:
    reparameterisation, y = task
    likelihood, (unit, ln_prior) = CountingLikelihood(problem), reparameterisation.to_unit(y)
    return likelihood(unit) + ln_prior, likelihood.evaluation_count


def _select_starts(y: Array, ln_p: Array) -> Indices:
    """Select the rows of high `ln_p` that are farthest from any higher one, which tend to lie in different basins."""
    shortlist = np.argsort(-ln_p, kind="stable")[:_SHORTLIST_SIZE]
    distances = cdist(y[shortlist], y[shortlist])
    nearest_higher = np.where(np.tri(len(shortlist), k=-1, dtype=bool), distances, np.inf).min(axis=1)
    # Half come from the top of the shortlist, so that a wide plateau's distant points cannot displace a higher peak.
    top = np.argsort(-nearest_higher[: 2 * _START_COUNT], kind="stable")[: _START_COUNT // 2]
    selected = np.union1d(top, np.argsort(-nearest_higher, kind="stable")[: _START_COUNT // 2])
    return np.asarray(shortlist[selected[nearest_higher[selected] > 0]])
