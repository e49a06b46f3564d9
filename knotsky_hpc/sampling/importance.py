"""The evidence by adaptive importance sampling, for null tests, which need thousands of evidences.

Conditional on the ordered columns, a good Gaussian approximation is nearly the posterior. So the first proposal is the
prior in those columns and the approximation in the others. If the ESS is too low, a mixture is fitted to the weighted
draws, as in population Monte Carlo (Cappe et al. 2008), and is combined with the first form of proposal as a defensive
mixture (Hesterberg 1995).
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp, softmax

from knotsky_hpc.foundations.arrays import Array
from knotsky_hpc.sampling.mixture import StudentMixture, fit_mixture
from knotsky_hpc.sampling.problem import SamplingProblem
from knotsky_hpc.sampling.reparameterisation import Reparameterisation, compute_ln_logistic_density

DRAW_COUNT = 8192
MIN_EFFECTIVE_SIZE = 400
"""At this ESS, the error of ln Z is below 0.05."""
MAX_ROUND_COUNT = 6
_BATCH_SIZE = 256
# Before a proposal is fitted to them, the weights are tempered until they have this ESS.
_MIN_TRAINING_SIZE = 250
# This fraction of an adapted proposal remains the Gaussian approximation, whose support is the whole prior.
_DEFENSIVE_WEIGHT = 0.25


@dataclass(frozen=True)
class ImportanceSample:
    """Draws `unit` (draw_count, ndim) from a proposal q, with `ln_weights` = ln w = ln(L pi / q)."""

    unit: Array
    ln_weights: Array

    @property
    def ln_z(self) -> float:
        """The logarithm of the mean weight."""
        return float(logsumexp(self.ln_weights) - np.log(len(self.ln_weights)))

    @property
    def ln_z_err(self) -> float:
        """The standard error of `ln_z`: sqrt(1 / ESS - 1 / draw_count)."""
        return float(np.sqrt(1 / self.compute_effective_size() - 1 / len(self.ln_weights)))

    def compute_effective_size(self, beta: float = 1.0) -> float:
        """Return Kish's ESS of the tempered weights v = w^beta: (sum v)^2 / sum v^2."""
        return float(1 / (softmax(beta * self.ln_weights) ** 2).sum())

    def resample_points(self, count: int, rng: np.random.Generator, beta: float = 1.0) -> Array:
        """Draw rows of `unit` with probabilities proportional to w^beta. The result is (count, ndim)."""
        return self.unit[rng.choice(len(self.unit), count, p=softmax(beta * self.ln_weights))]


def run_importance_sampling(
    problem: SamplingProblem, initial_unit: Array, rng: np.random.Generator
) -> ImportanceSample | None:
    """Adapt the proposal until one round of `DRAW_COUNT` draws has an ESS of `MIN_EFFECTIVE_SIZE`.

    Parameters
    ----------
    initial_unit
        Points near the posterior, shape (point_count, ndim), at which the first Gaussian approximation is fitted.

    Returns
    -------
    The draws of the last round, or None if the adaptation fails or `problem` has no Gaussian approximation.
    """
    if problem.fit_approximation is None:
        return None
    prior_unit, mixture = problem.draw_from_prior(DRAW_COUNT, rng), None
    reparameterisation = Reparameterisation.from_sample(problem, prior_unit, problem.fit_approximation(initial_unit))
    for _ in range(MAX_ROUND_COUNT):
        sample = _draw_weighted_sample(problem, reparameterisation, mixture, rng)
        if np.isfinite(sample.ln_weights).sum() < 2 * _MIN_TRAINING_SIZE:
            break
        if sample.compute_effective_size() >= MIN_EFFECTIVE_SIZE:
            return sample
        beta = 1.0
        while sample.compute_effective_size(beta) < _MIN_TRAINING_SIZE:
            beta *= 0.8
        training = sample.resample_points(4 * _MIN_TRAINING_SIZE, rng, beta)
        reparameterisation = Reparameterisation.from_sample(problem, training, problem.fit_approximation(training))
        mixture = fit_mixture(reparameterisation.from_unit(problem, training), 3, rng)
    return None


def _draw_weighted_sample(
    problem: SamplingProblem,
    reparameterisation: Reparameterisation,
    mixture: StudentMixture | None,
    rng: np.random.Generator,
) -> ImportanceSample:
    """Draw from `mixture`, if there is one, and from the Gaussian approximation, which is standard logistic in y."""
    y = rng.logistic(size=(DRAW_COUNT, problem.ndim))
    if mixture is None:
        ln_q = compute_ln_logistic_density(y).sum(axis=1)
    else:
        defensive_count = round(_DEFENSIVE_WEIGHT * DRAW_COUNT)
        y[defensive_count:] = mixture.draw_points(DRAW_COUNT - defensive_count, rng)
        ln_q = np.logaddexp(
            np.log(_DEFENSIVE_WEIGHT) + compute_ln_logistic_density(y).sum(axis=1),
            np.log1p(-_DEFENSIVE_WEIGHT) + mixture.compute_ln_density(y),
        )
    batches = [reparameterisation.to_unit(batch) for batch in np.split(y, DRAW_COUNT // _BATCH_SIZE)]
    ln_p = np.concatenate([problem(unit) + ln_prior for unit, ln_prior in batches])
    return ImportanceSample(np.vstack([unit for unit, _ in batches]), ln_p - ln_q)
