"""The maximum of the emulated posterior by Newton's method, and the Laplace approximation about it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from knotsky_hpc.datasets.truth import PLANCK_BEST_FIT, compute_fiducial_log_power
from knotsky_hpc.foundations.arrays import Array
from knotsky_hpc.foundations.errors import KnotskyError
from knotsky_hpc.foundations.priors import Normal, Prior
from knotsky_hpc.likelihoods.simall import make_differentiable
from knotsky_hpc.model.model import Model
from knotsky_hpc.sampling.optimiser import maximise_function

type LogLikelihoodFunction = Callable[[Array], Array]
"""Maps values (parameter_count, point_count) to ln L (point_count,)."""

START_COUNT = 3
# The search covers this many standard deviations on each side of a Gaussian prior's mean.
_SEARCH_RANGE_SIGMA = 10.0
_DRAWS_PER_START, _DRAW_DISTANCE_FRACTION = 16, 0.4


@dataclass(frozen=True)
class LaplaceFit:
    """The maximum of a posterior, and the Gaussian that has the same curvature.

    Attributes
    ----------
    values
        All parameters at the maximum, fixed ones included, shape (parameter_count,).
    ln_l
        ln L there, including any roughness penalty.
    names
        The parameters that were varied, which index the two matrices.
    curvature
        The negative Hessian of ln L + ln prior.
    covariance
        The inverse of `curvature`, after `compute_bounded_precision` is added to its diagonal.
    """

    values: Array
    ln_l: float
    names: list[str]
    curvature: Array
    covariance: Array


def fit_laplace_approximation(model: Model) -> LaplaceFit:
    """Maximise the emulated posterior over all free parameters, in double precision."""
    smoothed, likelihood_count = make_differentiable_model(model.with_double_precision()), len(model.data.components)

    def compute_data_ln_l(values: Array) -> Array:
        return np.asarray(smoothed.emulated.compute_terms(values)[:likelihood_count].sum(axis=0))

    return maximise_posterior(compute_data_ln_l, smoothed, model.parameters.free_names, draw_start_points(model))


def make_differentiable_model(model: Model) -> Model:
    """Return `model` with likelihoods that have continuous gradients, for an optimiser."""
    components = {name: make_differentiable(likelihood) for name, likelihood in model.data.components.items()}
    return replace(model, data=replace(model.data, components=components))


def draw_start_points(model: Model, count: int = START_COUNT, seed: int = 0) -> Array:
    """Return starting points for an optimiser, shape (parameter_count, count).

    The first is Planck's best fit, clipped to the priors. Each other one has the highest ln L among 16 points that lie
    40% of the distance from the first to a draw from the prior.
    """
    parameters, rng = model.parameters, np.random.default_rng(seed)
    fiducial = PLANCK_BEST_FIT | model.spectrum.get_default_point(compute_fiducial_log_power, {})
    ndim = len(parameters.free_names)
    medians = parameters.transform_unit_points(np.full((1, ndim), 0.5))[:, 0]
    first = np.array(
        [
            np.clip(fiducial.get(name, median), *get_search_bounds(prior))
            for (name, prior), median in zip(parameters.priors.items(), medians, strict=True)
        ]
    )[:, None]
    if count == 1:
        return first
    prior_draws = parameters.transform_unit_points(rng.random((_DRAWS_PER_START * (count - 1), ndim)))
    candidates = first + _DRAW_DISTANCE_FRACTION * (prior_draws - first)
    ln_l = model.emulated.compute_terms(candidates).sum(axis=0).reshape(count - 1, _DRAWS_PER_START)
    return np.hstack([first, candidates[:, ln_l.argmax(axis=1) + _DRAWS_PER_START * np.arange(count - 1)]])


def maximise_posterior(
    compute_ln_l: LogLikelihoodFunction, model: Model, names: Sequence[str], starts: Array
) -> LaplaceFit:
    """Maximise ln L + ln prior - lambda |R values|^2, where the last term is the spectrum's roughness penalty.

    Parameters
    ----------
    compute_ln_l
        ln L without the penalty, which the optimiser differentiates analytically.
    model
        Supplies the priors and the penalty.
    names
        The parameters to vary. All others keep their values in the first column of `starts`.
    starts
        Shape (parameter_count, start_count).

    Raises
    ------
    KnotskyError
        If the likelihood is zero at every start, or the optimiser does not converge.
    """
    rows, priors = [model.parameters.rows[name] for name in names], [model.parameters.priors[name] for name in names]
    low, high = np.array([get_search_bounds(prior) for prior in priors]).T

    def to_values(points: Array) -> Array:
        values = np.repeat(starts[:, :1], len(points), axis=1)
        values[rows] = points.T
        return values

    def compute_ln_posterior(points: Array) -> Array:
        return compute_ln_l(to_values(points)) + compute_ln_prior(priors, points)

    quadratic_penalty = None
    if (penalty := model.spectrum.penalty) is not None:
        matrix = np.zeros((len(model.spectrum.roughness), len(starts)))
        matrix[:, model.layout.spectrum_rows] = np.sqrt(2 * penalty) * model.spectrum.roughness
        quadratic_penalty = matrix[:, rows], matrix @ to_values(np.zeros((1, len(rows))))[:, 0]
    maximum = maximise_function(compute_ln_posterior, starts[rows].T, low, high, quadratic_penalty)
    if not np.isfinite(maximum.value):
        raise KnotskyError("No best fit: the likelihood is zero at every starting point. Check the priors' ranges.")
    if not maximum.converged:
        location = ", ".join(f"{name} = {value:.4g}" for name, value in zip(names, maximum.x, strict=True))
        raise KnotskyError(f"No best fit: the optimiser did not converge near {location}. Narrow the priors.")
    values = to_values(maximum.x[None])
    return LaplaceFit(
        values=values[:, 0],
        ln_l=float((compute_ln_l(values) + model.layout.compute_ln_penalty(values))[0]),
        names=list(names),
        curvature=maximum.curvature,
        covariance=np.linalg.inv(maximum.curvature + np.diag(compute_bounded_precision(priors))),
    )


def get_search_bounds(prior: Prior) -> tuple[float, float]:
    """Return finite bounds: those of `prior`, and at most 10 standard deviations from a Gaussian's mean."""
    if not isinstance(prior, Normal):
        return prior.low, prior.high
    half_width = _SEARCH_RANGE_SIGMA * prior.sd
    return max(prior.low, prior.mean - half_width), min(prior.high, prior.mean + half_width)


def compute_ln_prior(priors: Sequence[Prior], points: Array) -> Array:
    """Return -sum(((x - mean) / sd)^2) / 2 over the Gaussian priors, for `points` (point_count, len(priors))."""
    terms = [
        ((values - prior.mean) / prior.sd) ** 2
        for prior, values in zip(priors, points.T, strict=True)
        if isinstance(prior, Normal)
    ]
    return np.asarray(-sum(terms, np.zeros(len(points))) / 2)


def compute_bounded_precision(priors: Sequence[Prior]) -> Array:
    """Return 12 / (high - low)^2, the inverse variance of a uniform prior, or 0 for a Gaussian prior.

    Added to the curvature of a posterior, it keeps the variance finite where the data give no constraint.
    """
    return np.array([0 if isinstance(prior, Normal) else 12 / (prior.high - prior.low) ** 2 for prior in priors])
