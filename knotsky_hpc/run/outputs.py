"""The output files other than result.json: samples.h5, the chains, the sky footprint and pk.png."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from knotsky_hpc.foundations.arrays import Array
from knotsky_hpc.foundations.parallel import Pool
from knotsky_hpc.foundations.storage.atomic import write_atomically
from knotsky_hpc.likelihoods.interface import HasBandpowers
from knotsky_hpc.model.derived import compute_credible_bands, compute_derived_parameters, get_derived_names
from knotsky_hpc.model.model import Model
from knotsky_hpc.model.posterior import PosteriorSample
from knotsky_hpc.results import chains
from knotsky_hpc.results.footprint import write_footprint
from knotsky_hpc.results.result import ParameterEstimate
from knotsky_hpc.results.samples import BandpowerFit, DeadPoints, Samples, SpectrumBands, WeightedSamples
from knotsky_hpc.run.marginals import summarise_marginal
from knotsky_hpc.sampling.nested import NestedRun

FIGURE_FILENAME = "pk.png"
_CHUNK_SIZE = 2048


def write_output_files(
    model: Model,
    posterior: PosteriorSample,
    best_values: Array,
    nested: NestedRun,
    title: str,
    directory: Path,
    pool: Pool,
) -> Samples:
    """Compute the derived parameters and the bands of P(k), write the files, and return the contents of samples.h5.

    Parameters
    ----------
    best_values
        The best fit, of shape (parameter_count, 1).
    title
        The title of the figure.
    """
    values = np.hstack([posterior.values, model.parameters.transform_unit_points(nested.unit)])
    chunks = np.split(values, range(_CHUNK_SIZE, values.shape[1], _CHUNK_SIZE), axis=1)
    # The figure takes longest, so it goes first, and the other processes derive the parameters meanwhile.
    jobs: list[Callable[[Model], Any]] = [partial(_render_figure, posterior, best_values, title)]
    (bands, png), *derived_chunks = pool.map(
        _apply_job, model, jobs + [partial(compute_derived_parameters, values=chunk) for chunk in chunks]
    )
    stored_values = np.vstack([values[model.parameters.free_rows], np.hstack(derived_chunks)]).T
    posterior_values, dead_values = np.split(stored_values, [len(posterior.ln_l)])
    samples = Samples(
        names=[*model.parameters.free_names, *get_derived_names(model)],
        derived=len(get_derived_names(model)),
        posterior=WeightedSamples(posterior_values, posterior.ln_l, posterior.weights),
        nested=DeadPoints(dead_values, nested.ln_l, nested.birth),
        bands=bands,
        fits=_compute_bandpower_fits(model, best_values) if model.is_covered else {},
    )
    samples.save_to_directory(directory)
    write_footprint(model.data.components.values(), directory)
    chains.write_posterior_chain(samples, model.parameters.priors, directory)
    chains.write_nested_chain(samples, directory)
    with write_atomically(directory / FIGURE_FILENAME) as temporary:
        temporary.write_bytes(png)
    return samples


def _apply_job(model: Model, job: Callable[[Model], Any]) -> Any:
    return job(model)


def _render_figure(
    posterior: PosteriorSample, best_values: Array, title: str, model: Model
) -> tuple[SpectrumBands, bytes]:
    from knotsky_hpc.results.figure import render_bands_png

    bands = compute_credible_bands(model, posterior, best_values)
    return bands, render_bands_png(bands, title)


def _compute_bandpower_fits(model: Model, best: Array) -> dict[str, BandpowerFit]:
    fits = {}
    nuisance = {name: float(values[0]) for name, values in model.layout.select_nuisance(best).items()}
    for name, likelihood in model.data.components.items():
        if isinstance(likelihood, HasBandpowers):
            log_power = model.get_likelihood_log_power(name, best)
            spectra = {key: values[0] for key, values in model.emulated.compute_spectra(best, log_power).items()}
            data, predicted = likelihood.bandpowers, likelihood.predict_bandpowers(spectra, nuisance)
            for spectrum in dict.fromkeys(data.spectrum):
                rows = np.array(data.spectrum) == spectrum
                fits[f"{name} {spectrum}"] = BandpowerFit(
                    data.ell[rows], data.value[rows], data.error[rows], predicted[rows]
                )
    return fits


def compute_estimates(
    model: Model, samples: Samples, best_values: Array, effective_size: float, constrained: Mapping[str, bool]
) -> dict[str, ParameterEstimate]:
    """Summarise each free and derived parameter. `constrained` is false for a prior-dominated derived one."""
    best = np.concatenate(
        [best_values[model.parameters.free_rows, 0], compute_derived_parameters(model, best_values)[:, 0]]
    )
    weights, priors = samples.posterior.weights, model.parameters.priors
    return {
        name: summarise_marginal(samples[name], weights, effective_size, value, priors.get(name)).model_copy(
            update={"derived": name in constrained, "constrained": constrained.get(name)}
        )
        for name, value in zip(samples.names, best.tolist(), strict=True)
    }
