"""Samples as functions of k: A = ln(1e10 P), and the local spectral index n_s(k) = 1 + dA / d ln k."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from knotsky_hpc.comparison.runs import FinishedRun
from knotsky_hpc.config import ModelSettings, TruthSettings
from knotsky_hpc.datasets.truth import resolve_true_values
from knotsky_hpc.foundations.arrays import Array
from knotsky_hpc.foundations.user_code import is_user_code
from knotsky_hpc.primordial.interface import Spectrum
from knotsky_hpc.primordial.parametric import repeat_grid
from knotsky_hpc.results.samples import QUANTILE_LEVELS, Samples

MAX_CURVE_COUNT = 4096
_LNK_STEP = 1e-4


@dataclass(frozen=True)
class SpectrumCurves:
    """Weighted samples of P(k) on a grid of ln k, with k in 1/Mpc."""

    lnk: Array
    """Shape (k_count,)."""
    log_power: Array
    """A = ln(1e10 P), shape (k_count, sample_count)."""
    spectral_index: Array
    """n_s(k), shape (k_count, sample_count)."""
    weights: Array
    """Shape (sample_count,), with sum 1."""

    def compute_quantiles(self, values: Array) -> Array:
        """Return the `QUANTILE_LEVELS` of `log_power` or `spectral_index`, shape (level_count, k_count)."""
        return np.quantile(values, QUANTILE_LEVELS, axis=1, weights=self.weights, method="inverted_cdf")


def get_thinning_slice(samples: Samples, target_count: int) -> slice:
    """Return a slice that thins the posterior to about `target_count` samples."""
    # Samples of different chains are interleaved, and an even stride would select only some of the chains.
    return slice(None, None, len(samples.posterior.weights) // target_count | 1)


def build_run_spectrum(run: FinishedRun) -> Spectrum:
    """Rebuild the spectrum of `run` from its recorded [model] settings."""
    return ModelSettings.model_validate(run.result.configuration["model"]).build_spectrum()


def compute_posterior_curves(run: FinishedRun, samples: Samples, lnk: Array) -> SpectrumCurves:
    """Evaluate about `MAX_CURVE_COUNT` of the posterior `samples` of `run` at `lnk`, of shape (k_count,)."""
    thinning = get_thinning_slice(samples, MAX_CURVE_COUNT)
    weights = samples.posterior.weights[thinning]
    values = {name: samples[name][thinning] for name in samples.names[: len(samples.names) - samples.derived]}
    return compute_curves(run, values, weights / weights.sum(), lnk)


def compute_curves(run: FinishedRun, values: Mapping[str, Array], weights: Array, lnk: Array) -> SpectrumCurves:
    """Evaluate the spectrum of `run`, and its local index by central differences.

    Parameters
    ----------
    run
        Supplies the spectrum and the values of its fixed parameters.
    values
        The free parameters by name, each of shape (sample_count,).
    weights
        Shape (sample_count,), with sum 1.
    lnk
        Increasing values of ln k, with k in 1/Mpc, shape (k_count,).
    """
    spectrum, sample_count = build_run_spectrum(run), len(weights)
    parameters = np.array(
        [
            values[name] if name in values else np.full(sample_count, run.result.priors[name]["value"])
            for name in spectrum.priors
        ]
    )
    # A spline is constant beyond its end knots, so the differences there are one-sided.
    left, right = np.maximum(lnk - _LNK_STEP, lnk[0]), np.minimum(lnk + _LNK_STEP, lnk[-1])
    log_power, at_left, at_right = (
        spectrum(parameters, repeat_grid(grid, sample_count)) for grid in (lnk, left, right)
    )
    return SpectrumCurves(lnk, log_power, 1 + (at_right - at_left) / (right - left)[:, None], weights)


def compute_true_log_power(run: FinishedRun, lnk: Array) -> Array | None:
    """Return A = ln(1e10 P) of the input spectrum of simulated data at `lnk`. Both have the shape (k_count,).

    The result is None for real data, and for a user's spectrum, whose code a report never executes.
    """
    entries = run.result.configuration["data"]["likelihoods"]
    settings = next((entry["truth"] for entry in entries if isinstance(entry, dict) and "truth" in entry), None)
    if settings is None or is_user_code(settings["spectrum"]):
        return None
    truth = TruthSettings.model_validate(settings)
    values, spectrum = resolve_true_values(truth), truth.build_spectrum()
    return spectrum(np.array([[values[name]] for name in spectrum.priors]), lnk[:, None])[:, 0]
