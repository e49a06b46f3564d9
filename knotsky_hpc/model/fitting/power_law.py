"""The posterior of a power law given the data alone: a fit that is the same for every spectrum on those data."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from knotsky_hpc.foundations.arrays import Array
from knotsky_hpc.foundations.blas import limit_blas_threads
from knotsky_hpc.foundations.priors import Fixed, Prior, Uniform
from knotsky_hpc.model.fitting.laplace import (
    compute_bounded_precision,
    compute_ln_prior,
    draw_start_points,
    get_search_bounds,
    make_differentiable_model,
)
from knotsky_hpc.model.model import Model
from knotsky_hpc.primordial.parametric import POWER_LAW
from knotsky_hpc.results.power_law import PowerLawFit
from knotsky_hpc.sampling.optimiser import maximise_function
from knotsky_hpc.theory.boltzmann.extension import CosmologyExtension
from knotsky_hpc.theory.emulator.table import load_emulator

_SEARCH_PRIORS = {"ln_A_s": Uniform(-6.0, 9.0), "n_s": Uniform(-1.0, 3.0)}
_AMPLITUDE_GRID_SIZE = 151
# The Laplace approximation is used if every bound lies at least this many standard deviations from the maximum.
_MIN_BOUND_DISTANCE_SIGMA = 2.5
_CHAIN_COUNT = 128
_STEPS_PER_DIMENSION = 12


@limit_blas_threads()
def fit_power_law(model: Model) -> PowerLawFit | None:
    """Estimate the posterior moments of ln_A_s and n_s on the emulator, marginalised over all other parameters.

    Parameters
    ----------
    model
        Supplies the data and the priors of the cosmological and nuisance parameters. Its spectrum, the priors of that
        spectrum and the sampler's seed have no effect.

    Returns
    -------
    The Laplace approximation, or the moments of short Metropolis chains if a bound is close to the maximum. None if no
    emulator covers the data, or if the likelihood is zero for every amplitude.
    """
    if (reference := _build_power_law_model(model)) is None:
        return None
    parameters = reference.parameters
    priors = [parameters.priors[name] for name in parameters.free_names]
    low, high = np.array([get_search_bounds(prior) for prior in priors]).T
    amplitude_column, index_column = (parameters.free_names.index(name) for name in _SEARCH_PRIORS)

    def compute_ln_posterior(points: Array) -> Array:
        ln_l = reference.emulated.compute_terms(parameters.insert_fixed_values(points)).sum(axis=0)
        ln_posterior = ln_l + compute_ln_prior(priors, points)
        return np.where(np.isnan(ln_posterior), -np.inf, ln_posterior)

    starts = np.repeat(draw_start_points(reference, 1)[parameters.free_rows].T, _AMPLITUDE_GRID_SIZE, axis=0)
    starts[:, amplitude_column] = np.linspace(low[amplitude_column], high[amplitude_column], _AMPLITUDE_GRID_SIZE)
    maximum = maximise_function(compute_ln_posterior, starts[[compute_ln_posterior(starts).argmax()]], low, high)
    if not np.isfinite(maximum.value):
        return None
    mean, covariance = maximum.x, np.linalg.inv(maximum.curvature + np.diag(compute_bounded_precision(priors)))
    bound_distance = np.minimum(mean - low, high - mean) / np.sqrt(np.diag(covariance))
    if not maximum.converged or bound_distance.min() < _MIN_BOUND_DISTANCE_SIGMA:
        samples = _sample_posterior(compute_ln_posterior, mean, covariance, low, high)
        mean, covariance = samples.mean(axis=0), np.cov(samples.T)
    sd = np.sqrt(np.diag(covariance))[[amplitude_column, index_column]]
    if not (sd > 0).all():
        return None
    return PowerLawFit(
        ln_A_s=mean[amplitude_column],
        ln_A_s_sd=sd[0],
        n_s=mean[index_column],
        n_s_sd=sd[1],
        correlation=covariance[amplitude_column, index_column] / sd.prod(),
    )


def _build_power_law_model(model: Model) -> Model | None:
    """Return a double-precision model with one power law for the whole sky, or None if no emulator covers the data."""
    parameters, theory = model.parameters, replace(model.theory, resolution_factor=None)
    if theory.missing_capability:
        # An extended cosmology has no emulator until the run builds one, so the fit uses the base cosmology.
        parameters = replace(parameters, extension=CosmologyExtension())
        theory = replace(theory, emulator=load_emulator(), extension=CosmologyExtension())
        if theory.missing_capability:
            return None
    priors: dict[str, Prior] = {name: parameters.priors[name] for name in parameters.cosmology_names}
    priors |= _SEARCH_PRIORS | {
        name: parameters.priors[name]
        for name in model.data.nuisance
        if name in parameters.priors and name not in _SEARCH_PRIORS
    }
    if model.asymmetry:
        priors |= dict.fromkeys(model.asymmetry.parameter_names, Fixed(0.0))
    parameters = replace(parameters, priors=priors, ordered_groups=())
    return make_differentiable_model(Model(parameters, POWER_LAW, model.data, theory, None).with_double_precision())


def _sample_posterior(
    compute_ln_posterior: Callable[[Array], Array], start: Array, covariance: Array, low: Array, high: Array
) -> Array:
    """Return samples (sample_count, ndim) from the second half of random-walk Metropolis chains with a fixed seed.

    The step size starts at 2.38 / sqrt(ndim) (Roberts, Gelman & Gilks 1997), and adapts to an acceptance rate of 0.25.
    """
    rng, ndim = np.random.default_rng(0), len(start)
    points = np.repeat(start[None], _CHAIN_COUNT, axis=0)
    ln_posterior = np.repeat(compute_ln_posterior(start[None]), _CHAIN_COUNT)
    cholesky, step_size, trace = np.linalg.cholesky(covariance), 2.38 / np.sqrt(ndim), []
    for _ in range(_STEPS_PER_DIMENSION * ndim):
        proposals = points + step_size * rng.standard_normal(points.shape) @ cholesky.T
        is_inside = ((proposals >= low) & (proposals <= high)).all(axis=1)
        proposed = np.full(_CHAIN_COUNT, -np.inf)
        proposed[is_inside] = compute_ln_posterior(proposals[is_inside])
        is_accepted = proposed > ln_posterior - rng.standard_exponential(_CHAIN_COUNT)
        points = np.where(is_accepted[:, None], proposals, points)
        ln_posterior = np.where(is_accepted, proposed, ln_posterior)
        step_size *= np.exp(is_accepted.mean() - 0.25)
        trace.append(points)
    return np.vstack(trace[len(trace) // 2 :])
