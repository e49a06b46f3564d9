"""Probes: points at which the emulator is most likely to fail, and which posterior draws would seldom include."""

import numpy as np

from knotsky_hpc.foundations.arrays import Array, Indices
from knotsky_hpc.model.model import Model
from knotsky_hpc.model.posterior import PosteriorSample
from knotsky_hpc.primordial.parametric import compute_power_law, fit_equivalent_power_law, repeat_grid
from knotsky_hpc.run.verification.reweighting import ReweightedPosterior
from knotsky_hpc.sampling.nested import LN_ZERO, NestedRun

INVERSE_TEMPERATURE = 0.25
"""The power of the likelihood in the tempered posterior from which distant probes are drawn."""
# The depth (mean ln L minus ln L) assigned to zero likelihood. An infinite depth would give an infinite tolerance.
_ZERO_LIKELIHOOD_DEPTH = 100.0
_OBSERVABLE_LNK = np.arange(np.log(2e-4), np.log(0.4), 0.05)
_CURVATURE_QUANTILE = 0.97


def select_high_curvature_indices(model: Model, posterior: PosteriorSample) -> list[int]:
    """Return the index of a sample whose ln P(ln k) is more curved than 97% of the others. Empty without free knots.

    The emulator's error is largest for such spectra.
    """
    if not model.spectrum.ordered_parameters:
        return []
    indices = np.arange(0, len(posterior.ln_l), _get_stride(posterior, 2048))
    log_power = model.layout.get_log_power(posterior.values[:, indices])(repeat_grid(_OBSERVABLE_LNK, len(indices)))
    order = np.argsort(np.abs(np.diff(log_power, 2, axis=0)).max(axis=0), kind="stable")
    return [int(indices[order[int(_CURVATURE_QUANTILE * len(indices))]])]


def build_power_law_probes(model: Model, posterior: PosteriorSample) -> Array:
    """Return the best power law, suppressed beyond a knot at unobserved low k, and the same at unobserved high k.

    The data cannot tell these from the power law. Their knots do not come from the emulated posterior, so they reveal a
    mode however strongly the emulator suppresses it.

    Returns
    -------
    Shape (parameter_count, probe_count), with at most two probes, and none for a spectrum without free knots.
    """
    values = posterior.values[:, :: _get_stride(posterior, 256)]
    values = values[:, ~model.emulated.find_out_of_range(values).any(axis=0)]
    if not (model.spectrum.ordered_parameters and values.size):
        return values[:, :0]
    # The best sample may be curved, and its equivalent power law may then fit too badly to reveal an error.
    power_laws = fit_equivalent_power_law(model.layout.get_log_power(values), values.shape[1])
    best = [model.emulated.compute_data_ln_l(values, lambda lnk: compute_power_law(lnk, *power_laws)).argmax()]
    spectrum_values = model.spectrum.build_probe_points(lambda lnk: compute_power_law(lnk, *power_laws[:, best]))
    points = np.repeat(values[:, best], spectrum_values.shape[1], axis=1)
    points[model.layout.spectrum_rows] = spectrum_values
    return points


def select_distant_probes(
    model: Model,
    posterior: PosteriorSample,
    nested: NestedRun,
    sampled_modes: set[int],
    probe_count: int,
    rng: np.random.Generator,
) -> Array:
    """Return dead points at which a mode that the emulator suppresses would show, as (parameter_count, count).

    They are the best point of each mode that is not in `sampled_modes`, and then draws from the tempered posterior, up
    to `probe_count` in all but at least one. The first draw is the one that lies farthest from the posterior mean.
    """
    values = model.parameters.transform_unit_points(nested.unit)
    is_valid = (nested.ln_l > LN_ZERO) & ~model.emulated.find_out_of_range(values).any(axis=0)
    labels = np.where(is_valid, model.layout.assign_modes(values), -1)
    indices = [
        np.flatnonzero(labels == label)[-1] for label in np.unique(labels) if label >= 0 and label not in sampled_modes
    ]
    tempered: Indices = nested.resample_indices(256, rng, INVERSE_TEMPERATURE)
    if len(tempered := tempered[labels[tempered] >= 0]):
        free_rows = model.parameters.free_rows
        mean, sd = posterior.values[free_rows].mean(axis=1), posterior.values[free_rows].std(axis=1)
        farthest = tempered[np.abs((values[free_rows].T[tempered] - mean) / sd).max(axis=1).argmax()]
        indices += [farthest, *tempered][: max(probe_count - len(indices), 1)]
    return values[:, indices]


def compute_ln_l_excess(
    model: Model, posterior: PosteriorSample, estimate: ReweightedPosterior, points: Array, exact_ln_l: Array
) -> Array:
    """Return how far the emulator underestimates ln L at each probe, or zero where that is within the tolerance.

    A point's depth is the posterior mean of ln L less its own ln L. The excess is the emulated depth less the exact
    one. The tolerance is 1.5 + depth / 4, since errors grow with the depth, and matter only near the peak.

    Parameters
    ----------
    points
        Shape (parameter_count, probe_count).
    exact_ln_l
        Shape (probe_count,), like the result.
    """
    offset = None if estimate.offset is None else estimate.offset[:, None]
    thinned_values = posterior.values[:, :: _get_stride(posterior, 512)]
    mean_ln_l = model.emulated.compute_terms(thinned_values, offset).sum(axis=0).mean()
    emulated_ln_l = model.emulated.compute_terms(points, offset).sum(axis=0)
    depth = np.nan_to_num(mean_ln_l - emulated_ln_l, posinf=_ZERO_LIKELIHOOD_DEPTH)
    excess = depth - (estimate.posterior.ln_l.mean() - exact_ln_l)
    return np.where(excess > 1.5 + np.maximum(depth, 0) / 4, excess, 0.0)


def _get_stride(posterior: PosteriorSample, count: int) -> int:
    """Return an odd stride that thins `posterior` to about `count` samples."""
    return len(posterior.ln_l) // count | 1
