"""The evidence under a changed prior, by importance reweighting of an existing posterior."""

import math

import numpy as np

from knotsky_hpc.foundations.priors import Fixed
from knotsky_hpc.results.diagnostics import PriorChangeEvidence
from knotsky_hpc.results.result import Result
from knotsky_hpc.results.samples import Samples
from knotsky_hpc.run.preparation import ModelBuilder

MIN_EFFECTIVE_SAMPLES = 100
"""The minimum number of effective samples that rejection sampling of the new posterior would keep."""
# The quantiles of a new prior at which its largest ratio to the old one is sought.
_QUANTILES = np.linspace(1e-9, 1 - 1e-9, 1001)


class ReweightingError(Exception):
    """Reweighting cannot give this evidence, so a new run must. The message is a clause that says why."""


def reweight_evidence(old: ModelBuilder, new: ModelBuilder, result: Result, samples: Samples) -> PriorChangeEvidence:
    """Return the evidence of `new` from the `result` and `samples` of `old`, which differs only in its priors.

    Z' = Z <p' / p>, where the mean of the ratio of the new prior p' to the old prior p is over the old posterior.

    Sorted knots that share one prior have the density n! prod p(x_i), so the ratio is a product for them too.

    Raises
    ------
    ReweightingError
        If the model changes, p' extends beyond p, or fewer than `MIN_EFFECTIVE_SAMPLES` support the mean.
    """
    if result.ln_z is None or result.ln_z_err is None:
        raise ReweightingError("the run has no evidence")
    if result.prior_rejection:
        raise ReweightingError("the spectrum rejects part of the prior, whose fraction would change")
    if result.power_law:
        old_space, new_space = (analysis.resolve_priors(result.power_law.fit) for analysis in (old, new))
    else:
        # Version 0.1.0 widened no range, but a new run would.
        old_space, new_space = old.fix_foregrounds(), new.prepare_model().parameters
    if (
        old.spectrum != new.spectrum
        or old_space.ordered_groups != new_space.ordered_groups
        or old_space.rows != new_space.rows
    ):
        raise ReweightingError("the model itself changes")
    changed = {
        name: (prior, new_space.priors[name])
        for name, prior in old_space.priors.items()
        if prior != new_space.priors[name]
    }
    if not changed:
        return PriorChangeEvidence(ln_z=result.ln_z, ln_z_err=result.ln_z_err, method="unchanged")
    ln_ratio, max_ln_ratio = np.zeros(len(samples.posterior.weights)), 0.0
    for name, (old_prior, new_prior) in changed.items():
        if isinstance(old_prior, Fixed) or isinstance(new_prior, Fixed):
            raise ReweightingError(f"{name} is fixed under one of the priors")
        if new_prior.low < old_prior.low or new_prior.high > old_prior.high:
            raise ReweightingError("it reaches beyond the run's prior")
        ln_ratio += new_prior.compute_ln_density(samples[name]) - old_prior.compute_ln_density(samples[name])
        # Data in tension with both priors put the samples, and the largest ratio, beyond every quantile of the grid.
        grid = np.concatenate([new_prior(_QUANTILES), samples[name]])
        max_ln_ratio += float(np.max(new_prior.compute_ln_density(grid) - old_prior.compute_ln_density(grid)))
    # For a sub-range of a uniform prior, the acceptance rate is the posterior mass within it.
    acceptance = min(float(samples.posterior.weights @ np.exp(ln_ratio - max_ln_ratio)), 1.0)
    if (effective_count := acceptance * result.sampling.effective_samples) < MIN_EFFECTIVE_SAMPLES:
        raise ReweightingError(f"it holds only {effective_count:.0f} effective samples")
    # Exact for ratios that are 0 or their maximum, and an upper bound otherwise.
    acceptance_err = math.sqrt((1 - acceptance) / effective_count)
    # Verification measured the emulator's mean error over the posterior. Over a subset, it may differ by the scatter.
    error = math.hypot(result.ln_z_err, acceptance_err, math.sqrt(1 - acceptance) * result.verification.scatter)
    ln_z = result.ln_z + math.log(acceptance) + max_ln_ratio
    return PriorChangeEvidence(ln_z=ln_z, ln_z_err=error, method="reweighted", acceptance_err=acceptance_err)
