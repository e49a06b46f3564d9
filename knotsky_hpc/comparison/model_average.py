"""Model probabilities, and P(k) marginalised over the number of knots (Handley et al., arXiv:1908.00906)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, softmax, xlogy

from knotsky_hpc.comparison.curves import SpectrumCurves, compute_curves, compute_posterior_curves
from knotsky_hpc.comparison.runs import FinishedRun
from knotsky_hpc.foundations.arrays import Array
from knotsky_hpc.foundations.priors import Fixed, parse_prior_record
from knotsky_hpc.results.samples import Samples

_K_COUNT, _PRIOR_DRAW_COUNT = 121, 4096
# The quantile levels that define the bins of the divergence. They are densest in the tails.
_DIVERGENCE_LEVELS = np.concatenate([[0], ndtr(np.linspace(-3, 3, 31)), [1]])


@dataclass(frozen=True)
class WeightedModel:
    """A run, with the prior and posterior probabilities of its model."""

    run: FinishedRun
    prior: float
    posterior: float
    posterior_err: float


@dataclass(frozen=True)
class AverageSpectrum:
    """The posterior of P(k), marginalised over models."""

    lnk: Array
    """Shape (k_count,), with k in 1/Mpc."""
    log_power: Array
    """The `QUANTILE_LEVELS` of A = ln(1e10 P), shape (level_count, k_count)."""
    spectral_index: Array
    """The same quantiles of n_s(k)."""
    divergence: Array
    """The Kullback-Leibler divergence of the posterior of A from its prior, in nats, shape (k_count,)."""


def compute_model_probabilities(prior: Array, ln_z: Array, ln_z_err: Array) -> tuple[Array, Array]:
    """Return P(model | data), proportional to P(model) Z, and its propagated error. All shapes are (model_count,)."""
    probabilities = softmax(np.log(prior) + ln_z)
    jacobian = np.diag(probabilities) - np.outer(probabilities, probabilities)
    return probabilities, np.sqrt(jacobian**2 @ ln_z_err**2)


def compute_divergence(posterior: Array, weights: Array, prior: Array, prior_weights: Array) -> float:
    """Return the Kullback-Leibler divergence of one variable, the integral of p ln(p / prior), in nats.

    The bins are quantiles of the posterior. The prior's mass in each is interpolated between the prior's own quantiles,
    because a bin may be too narrow to contain any prior sample.

    Parameters
    ----------
    posterior, weights
        Posterior samples and their weights, with sum 1. Both have the shape (sample_count,).
    prior, prior_weights
        The same for the prior.
    """
    edges = np.unique(np.quantile(posterior, _DIVERGENCE_LEVELS, weights=weights, method="inverted_cdf"))
    if len(edges) < 2:
        return 0.0
    quantiles = np.quantile(prior, _DIVERGENCE_LEVELS, weights=prior_weights, method="inverted_cdf")
    quantiles[0], quantiles[-1] = min(quantiles[0], edges[0]), max(quantiles[-1], edges[-1])
    mass = np.histogram(posterior, edges, weights=weights)[0]
    prior_mass = np.diff(np.interp(edges, quantiles, _DIVERGENCE_LEVELS))
    return max(float(xlogy(mass, mass / prior_mass).sum()), 0.0)


def compute_model_weights(
    runs: Mapping[str, FinishedRun], model_prior: Mapping[str, float]
) -> dict[str, WeightedModel]:
    """Return the probabilities by model. The result is empty unless `runs` has every model with a non-zero prior."""
    prior = {model: probability for model, probability in model_prior.items() if probability}
    if not prior or not prior.keys() <= runs.keys():
        return {}
    evidences = np.array([runs[model].evidence for model in prior]).T
    posterior, errors = compute_model_probabilities(np.array(list(prior.values())), *evidences)
    return {
        model: WeightedModel(runs[model], prior[model], float(posterior[index]), float(errors[index]))
        for index, model in enumerate(prior)
    }


def average_spectra(models: Sequence[WeightedModel]) -> AverageSpectrum:
    """Mix the models' posteriors of P(k). Raise KnotskyError if a run's samples cannot be read."""
    k_min, k_max = models[0].run.k_range
    lnk = np.linspace(np.log(k_min), np.log(k_max), _K_COUNT)
    posterior = _mix_curves(
        [compute_posterior_curves(model.run, Samples.load(model.run.directory), lnk) for model in models],
        [model.posterior for model in models],
    )
    prior = _mix_curves([_draw_prior_curves(model.run, lnk) for model in models], [model.prior for model in models])
    divergences = [
        compute_divergence(posterior_values, posterior.weights, prior_values, prior.weights)
        for posterior_values, prior_values in zip(posterior.log_power, prior.log_power, strict=True)
    ]
    quantiles = posterior.compute_quantiles(posterior.log_power), posterior.compute_quantiles(posterior.spectral_index)
    return AverageSpectrum(lnk, *quantiles, np.array(divergences))


def _draw_prior_curves(run: FinishedRun, lnk: Array) -> SpectrumCurves:
    rng, values = np.random.default_rng(0), {}
    for name, record in run.result.priors.items():
        if not isinstance(prior := parse_prior_record(record), Fixed):
            values[name] = prior(rng.random(_PRIOR_DRAW_COUNT))
    # The positions' ranges are identical or disjoint, so sorting independent draws gives their ordered prior.
    if positions := [name for name in run.knot_position_names if name in values]:
        values |= zip(positions, np.sort([values[name] for name in positions], axis=0), strict=True)
    return compute_curves(run, values, np.full(_PRIOR_DRAW_COUNT, 1 / _PRIOR_DRAW_COUNT), lnk)


def _mix_curves(components: Sequence[SpectrumCurves], probabilities: Sequence[float]) -> SpectrumCurves:
    return SpectrumCurves(
        components[0].lnk,
        np.hstack([curves.log_power for curves in components]),
        np.hstack([curves.spectral_index for curves in components]),
        np.concatenate([weight * curves.weights for curves, weight in zip(components, probabilities, strict=True)]),
    )
