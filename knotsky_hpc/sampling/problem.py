"""The input of every sampler: a log-likelihood on the unit cube, and the sampler's options."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import Annotated, Protocol

import numpy as np
from scipy.special import ndtri

from knotsky_hpc.foundations.arrays import Array, Indices, Mask
from knotsky_hpc.foundations.errors import KnotskyError
from knotsky_hpc.foundations.storage.formats import stored_as, stored_class

ZERO_LIKELIHOOD_HINT = "Check the priors, and any fixed values, with `knotsky evaluate`."

type FastLogLikelihood = Callable[[Array, Indices], Array]
"""ln L of points (point_count, ndim) that differ only in their fast columns from the given rows of a cached batch."""


@dataclass(frozen=True)
class FastParameterBlock:
    """The last `column_count` columns, which are cheap to vary while the others are fixed (Lewis 2013).

    `cache_slow_terms` takes a batch (point_count, ndim), and computes the part of ln L that depends on the other
    columns.
    """

    column_count: int
    cache_slow_terms: Callable[[Array], FastLogLikelihood]


@dataclass(frozen=True)
class SemiFastBlock:
    """The last `column_count` columns, in which a step is cheap because the likelihood caches its own slow terms.

    Their cost is between those of the slow and the fast parameters. `is_cheap` takes a
    batch (point_count, ndim), and returns a mask of the points where a step is cheap. It must not depend on the cache.
    """

    column_count: int
    is_cheap: Callable[[Array], Mask]


class GaussianApproximation(Protocol):
    """A Gaussian approximation to the likelihood in `columns`, conditional on the ordered columns.

    It only shapes proposals, so an inaccurate approximation costs time and biases no result.
    """

    @property
    def columns(self) -> Indices:
        """All columns that are in no ordered group, from the best constrained to the least."""

    def __call__(self, unit: Array, /) -> tuple[Array, Array]:
        """Return D and t such that ln L is approximately -|D x - t|^2 / 2, up to a constant.

        Here x is `columns` of `SamplingProblem.to_linear`.

        Parameters
        ----------
        unit
            Shape (point_count, ndim). Only the ordered columns are defined.

        Returns
        -------
        The design matrices D (row_count, column_count, point_count) and the targets t (row_count, point_count).
        """


@dataclass(frozen=True)
class SamplingProblem:
    """A batched log-likelihood, under a uniform prior on the unit cube.

    Attributes
    ----------
    log_likelihood
        Maps (point_count, ndim) to (point_count,). It returns -inf where the likelihood is zero.
    ndim
        The number of sampled parameters.
    ordered_groups
        Groups of columns whose values are in increasing order. The prior is uniform on that part of the cube.
    gaussian_columns
        Columns that are the quantiles of a Gaussian prior.
    fit_approximation
        Builds the model's Gaussian approximation from approximate posterior samples (point_count, ndim).
    fast_block
        The fast parameters, if there are any.
    periodic_columns
        Columns in which 0 and 1 are the same point. They are neither ordered nor Gaussian.
    semi_fast_block
        The parameters that every cycle of a chain also varies on their own, if there are any.
    """

    log_likelihood: Callable[[Array], Array]
    ndim: int
    ordered_groups: tuple[tuple[int, ...], ...] = ()
    gaussian_columns: tuple[int, ...] = ()
    fit_approximation: Callable[[Array], GaussianApproximation] | None = None
    fast_block: FastParameterBlock | None = None
    periodic_columns: tuple[int, ...] = ()
    semi_fast_block: SemiFastBlock | None = None

    def is_in_prior(self, unit: Array) -> Mask:
        """Return whether each row of `unit` (point_count, ndim) is in the unit cube, with every group in order."""
        is_inside = ((unit >= 0) & (unit <= 1)).all(axis=1)
        for group in self.ordered_groups:
            is_inside &= (np.diff(unit[:, group], axis=1) > 0).all(axis=1)
        return np.asarray(is_inside)

    def draw_from_prior(self, count: int, rng: np.random.Generator) -> Array:
        """Return independent prior samples, shape (count, ndim)."""
        unit = rng.random((count, self.ndim))
        for group in self.ordered_groups:
            unit[:, group] = np.sort(unit[:, group], axis=1)
        return unit

    def to_linear(self, unit: Array) -> Array:
        """Convert the Gaussian columns of `unit` (point_count, ndim) from quantiles to standard normal deviates.

        A parameter with a uniform or Gaussian prior is a linear function of its column of the result.
        """
        x = unit.copy()
        x[:, self.gaussian_columns] = ndtri(np.clip(unit[:, self.gaussian_columns], 1e-300, 1 - 1e-16))
        return x

    def __call__(self, unit: Array) -> Array:
        """Return `log_likelihood(unit)`, or raise KnotskyError if it contains NaN or +inf."""
        return _check_log_likelihood(self.log_likelihood(unit))


def _check_log_likelihood(ln_l: Array) -> Array:
    if not ln_l.max(initial=-np.inf) < np.inf:
        raise KnotskyError("The log-likelihood returned NaN or +inf. Where the likelihood is zero it must return -inf.")
    return ln_l


@stored_class("Tally")
@dataclass(frozen=True)
class EvaluationCount:
    """The `total` number of likelihood evaluations, of which `rejected` returned zero likelihood."""

    total: Annotated[int, stored_as("evaluations")] = 0
    rejected: Annotated[int, stored_as("rejected")] = 0

    def __add__(self, other: EvaluationCount) -> EvaluationCount:
        return EvaluationCount(self.total + other.total, self.rejected + other.rejected)


class CountingLikelihood:
    """The log-likelihood of `problem`, with a count of its evaluations."""

    def __init__(self, problem: SamplingProblem) -> None:
        self.problem, self.evaluation_count = problem, EvaluationCount()

    def __call__(self, unit: Array) -> Array:
        """Return ln L (point_count,) at `unit` (point_count, ndim)."""
        return self.record_evaluations(self.problem.log_likelihood(unit))

    def record_evaluations(self, ln_l: Array) -> Array:
        """Check and count the values `ln_l`, and return them."""
        _check_log_likelihood(ln_l)
        self.evaluation_count += EvaluationCount(len(ln_l), int(np.count_nonzero(ln_l == -np.inf)))
        return ln_l


class RandomStream(IntEnum):
    """The first element of each spawn key in `SamplerOptions.create_rng`. Changing a value changes seeded results."""

    PRIOR_DRAWS = 0
    NESTED_ROUND = 1
    CONSTRAINED_CHAINS = 2
    NESTED_RESAMPLING = 3
    GENERATION = 4
    POSTERIOR_CHAINS = 5
    NEXT_ATTEMPT_SEED = 6
    MODE_SEARCH = 8
    PEAK_MASSES = 9
    MULTINEST_SEED = 9  # Its key has one element and those of PEAK_MASSES have three, so the streams are independent.
    PROFILES = 10


@dataclass(frozen=True)
class SamplerOptions:
    """Settings of the sampler. None depends on the number of processes, so neither does the result.

    Attributes
    ----------
    seed
        The root of all random streams.
    target_error
        The largest acceptable standard error of ln Z.
    live_points
        The number of live points in nested sampling. Bridge sampling runs half as many chains.
    sweeps
        Nested sampling adapts its chains' length until the correlation between their two ends is 2^-sweeps.
    block_size
        The number of chains in one task, which is also the batch size of the likelihood.
    initial_cycle_count
        The chain length in the first generation of bridge sampling. It doubles in each later one.
    min_ess_per_chain
        The ESS that each of those chains must reach in every parameter.
    max_evaluations
        The sampler fails after this number of likelihood evaluations.
    """

    seed: int = 1
    target_error: float = 0.1
    live_points: int = 512
    sweeps: int = 2
    block_size: int = 128
    initial_cycle_count: int = 48
    min_ess_per_chain: float = 8.0
    max_evaluations: int = 2_000_000_000

    def create_rng(self, *key: int) -> np.random.Generator:
        """Return the generator of the stream `key`, which is independent of all other keys' streams."""
        return np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=tuple(map(int, key))))

    def split_into_blocks(self, count: int) -> list[slice]:
        """Return slices that cover `count` rows, with `block_size` rows in all but the last."""
        return [slice(start, start + self.block_size) for start in range(0, count, self.block_size)]

    def check_evaluation_limit(self, evaluation_count: EvaluationCount, stage: str) -> None:
        """Raise KnotskyError, naming `stage`, if `evaluation_count` exceeds `max_evaluations`."""
        if evaluation_count.total > self.max_evaluations:
            raise KnotskyError(
                f"No evidence: {evaluation_count.total:,} likelihood evaluations exceed sampler.max_evaluations "
                f"during {stage}. Increase it and run again, or narrow the priors."
            )
