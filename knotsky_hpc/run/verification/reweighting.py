"""The exact evidence and posterior, from the exact likelihood at a few draws from the emulated posterior.

By importance sampling, Z_exact / Z_emulated is the posterior mean of exp(ln L_exact - ln L_emulated).
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import logsumexp, softmax

from knotsky_hpc.foundations.arrays import Array, Indices
from knotsky_hpc.model.exact import ExactEvaluation
from knotsky_hpc.model.model import Model
from knotsky_hpc.model.posterior import PosteriorSample

MAX_MEAN_BIAS_SIGMA = 0.1
"""The tolerance on posterior means. Weights with the relative scatter s move no mean by more than s sigma."""


@dataclass(frozen=True)
class VerificationDraws:
    """Posterior samples at which the exact likelihood is known.

    Attributes
    ----------
    indices
        Into the posterior samples. Shape (draw_count,).
    masses
        The posterior mass that each draw represents. Shape (draw_count,), with a sum of one.
    exact
        The exact evaluation of each draw.
    """

    indices: Indices
    masses: Array
    exact: list[ExactEvaluation]

    @property
    def exact_ln_l(self) -> Array:
        """The exact ln L of each draw, of shape (draw_count,)."""
        return np.array([evaluation.ln_l for evaluation in self.exact])


@dataclass(frozen=True)
class ReweightedPosterior:
    """An estimate of the exact posterior and evidence.

    Attributes
    ----------
    posterior
        The same samples, with corrected ln L and weights.
    shift, shift_err
        ln(Z_exact / Z_emulated), and its standard error.
    weight_scatter
        The standard deviation of the draws' residual importance weights, whose mean is one.
    posterior_err
        A bound on the error of the posterior means, in standard deviations.
    efficiency
        Kish's effective sample size of the weights from `offset`, divided by the number of samples.
    offset
        The correction that was added to the emulated bandpowers, of shape (band_count,), or None.
    """

    posterior: PosteriorSample
    shift: float
    shift_err: float
    weight_scatter: float
    posterior_err: float
    efficiency: float
    offset: Array | None


def reweight_posterior(model: Model, posterior: PosteriorSample, draws: VerificationDraws) -> ReweightedPosterior:
    """Reweight an equally weighted `posterior`, after a correction of the bandpowers if that reduces the scatter.

    The emulator's error in each band is nearly constant across the posterior, so its mean over the draws corrects ln L
    at every sample. Each draw's residual is computed with the correction from the other draws (leave-one-out).
    """
    uncorrected = _estimate_correction(posterior, draws, posterior.ln_l, posterior.ln_l[draws.indices], None)
    exact_bands = [evaluation.bands for evaluation in draws.exact if evaluation.bands is not None]
    if uncorrected.weight_scatter <= MAX_MEAN_BIAS_SIGMA or len(exact_bands) < len(draws.indices):
        return uncorrected
    values = posterior.values[:, draws.indices]
    emulated_bands = model.emulated.compute_bands(values)
    band_errors = np.array(exact_bands).T - emulated_bands
    offset = band_errors @ draws.masses
    leave_one_out_offsets = (offset[:, None] - band_errors * draws.masses) / (1 - draws.masses)
    draw_terms = model.data(emulated_bands + leave_one_out_offsets, model.layout.select_nuisance(values))
    draw_ln_l = draw_terms.sum(axis=0) + model.layout.compute_ln_penalty(values)
    sample_ln_l = model.emulated.compute_terms(posterior.values, offset[:, None]).sum(axis=0)
    if not (np.isfinite(sample_ln_l).all() and np.isfinite(draw_ln_l).all()):
        return uncorrected
    corrected = _estimate_correction(posterior, draws, sample_ln_l, draw_ln_l, offset)
    return corrected if corrected.weight_scatter < uncorrected.weight_scatter else uncorrected


def _estimate_correction(
    posterior: PosteriorSample, draws: VerificationDraws, sample_ln_l: Array, draw_ln_l: Array, offset: Array | None
) -> ReweightedPosterior:
    """Reweight by an approximation to the exact ln L, given at every sample and at the draws, and by its residuals."""
    ln_weights = sample_ln_l - posterior.ln_l
    weights: Array = softmax(ln_weights)
    efficiency = float(1 / (weights**2).sum() / len(weights))
    masses = softmax(np.log(draws.masses) + ln_weights[draws.indices])
    residuals = draws.exact_ln_l - draw_ln_l
    if not np.isfinite(residuals).any():
        return ReweightedPosterior(posterior, -np.inf, np.inf, np.inf, np.inf, 0.0, offset)
    residual_shift = float(logsumexp(residuals, b=masses))
    excess = np.exp(residuals - residual_shift) - 1
    effective_count = 1 / (masses**2).sum()
    scatter = np.sqrt(effective_count / max(effective_count - 1, 1e-9) * masses @ excess**2)
    # A mean whose scatter is estimated from n draws has Student's variance, in which n - 3 replaces n.
    error = np.sqrt(effective_count / max(effective_count - 3, 0.5) * masses**2 @ excess**2)
    chain_variance = (1 / efficiency - 1) / posterior.effective_size
    if scatter > MAX_MEAN_BIAS_SIGMA:
        weights = _tilt_weights(posterior.values, weights, draws.indices, masses * excess)
    return ReweightedPosterior(
        posterior=replace(posterior, ln_l=sample_ln_l + residual_shift, weights=weights),
        shift=float(logsumexp(ln_weights) - np.log(len(weights)) + residual_shift),
        shift_err=float(np.sqrt(error**2 + chain_variance)),
        weight_scatter=float(scatter),
        posterior_err=float(scatter if scatter <= MAX_MEAN_BIAS_SIGMA else 2 * error),
        efficiency=efficiency,
        offset=offset,
    )


def _tilt_weights(values: Array, weights: Array, draw_indices: Indices, mass_changes: Array) -> Array:
    """Tilt `weights` exponentially, so that the means move as they do under the draws' `mass_changes`.

    The shift of the whitened means is shrunk toward zero by its noise (James & Stein 1961).
    """
    standardised = values[np.ptp(values, axis=1) > 0]
    standardised = standardised - (standardised @ weights)[:, None]
    standardised /= np.sqrt(standardised**2 @ weights)[:, None]
    correlation = standardised * weights @ standardised.T + 1e-10 * np.eye(len(standardised))
    whitened = np.linalg.solve(np.linalg.cholesky(correlation), standardised)
    terms = whitened[:, draw_indices] * mass_changes
    slope = terms.sum(axis=1)
    shrinkage = max(0.0, float(1 - (terms**2).sum() / (slope @ slope)))
    tilted = weights * np.exp(np.clip(shrinkage * slope @ whitened, -1, 1))
    return np.asarray(tilted / tilted.sum())
