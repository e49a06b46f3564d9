"""The bridge sampling estimator of the evidence (Meng & Wong 1996, Statistica Sinica 6, 831)."""

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit

from knotsky_hpc.foundations.arrays import Array


def estimate_bridge_evidence(posterior_log_weights: Array, proposal_log_weights: Array) -> tuple[float, float]:
    """Estimate ln Z from the log-weights w = ln(L pi / q) of samples of the posterior and of a proposal q.

    With the optimal bridge function and equal sample sizes, Z is the root of

        f(ln Z) = <sigmoid(w - ln Z)>_q - <sigmoid(ln Z - w)>_posterior.

    Both terms are bounded, so unlike importance sampling the estimator has a finite variance for any tails of q. Each
    chain gives an independent estimate of f. The error of ln Z is their standard error divided by |df / d ln Z|, so it
    includes the autocorrelation within the chains.

    Parameters
    ----------
    posterior_log_weights
        w at the states of independent Markov chains on the posterior, shape (cycle_count, chain_count).
    proposal_log_weights
        w at independent draws from q, with the same shape. It is -inf where L is zero.

    Returns
    -------
    ln Z and its standard error, which is inf if L is zero at every draw from q.
    """

    def compute_chain_residuals(ln_z: float) -> Array:
        return np.asarray((expit(proposal_log_weights - ln_z) - expit(ln_z - posterior_log_weights)).mean(axis=0))

    median = np.median(posterior_log_weights)
    if not np.isfinite(proposal_log_weights).any():
        return float(median), np.inf
    maximum = max(posterior_log_weights.max(), proposal_log_weights[np.isfinite(proposal_log_weights)].max())
    ln_z = brentq(lambda value: compute_chain_residuals(value).mean(), median - 1e3, maximum + 50, xtol=1e-12)
    slope = sum((expit(w - ln_z) * expit(ln_z - w)).mean() for w in (posterior_log_weights, proposal_log_weights))
    residuals = compute_chain_residuals(ln_z)
    return ln_z, float(residuals.std(ddof=1) / np.sqrt(len(residuals)) / max(slope, 1e-300))
