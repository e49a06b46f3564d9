"""The evidences of a sequence of knot models on one data set, fast enough to repeat for thousands of realisations."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np

from knotsky_hpc.config import AnalysisSettings
from knotsky_hpc.datasets.joint import JointLikelihood
from knotsky_hpc.foundations import parallel
from knotsky_hpc.foundations.arrays import Array
from knotsky_hpc.foundations.errors import KnotskyError
from knotsky_hpc.foundations.executor import CheckpointedExecutor
from knotsky_hpc.foundations.priors import Normal
from knotsky_hpc.foundations.storage.formats import stored_as, stored_class
from knotsky_hpc.model.fitting.power_law import fit_power_law
from knotsky_hpc.model.knot_approximation import fit_knot_approximation
from knotsky_hpc.model.model import Model
from knotsky_hpc.model.problem import make_sampler_options, make_sampling_problem
from knotsky_hpc.results.samples import Samples
from knotsky_hpc.run.preparation import ModelBuilder, find_cached_emulator
from knotsky_hpc.sampling.evidence import estimate_evidence
from knotsky_hpc.sampling.importance import run_importance_sampling

_RESAMPLE_COUNT = 2048
# The grid on which each prior's quantile function is inverted.
_UNIT_GRID = np.linspace(0, 1, 1025)[1:-1]


def find_most_probable_sample(builder: ModelBuilder, samples: Samples) -> Array:
    """Return the sample with the highest posterior density, with its fixed parameters. Shape (parameter_count,)."""
    parameters, ln_density = builder.fix_foregrounds(), samples.posterior.ln_l.copy()
    for name, prior in parameters.priors.items():
        if isinstance(prior, Normal):
            ln_density -= ((samples[name] - prior.mean) / prior.sd) ** 2 / 2
    free_values = samples.posterior.values[ln_density.argmax(), : len(parameters.free_names)]
    return parameters.insert_fixed_values(free_values[None])[:, 0]


@stored_class("Sampled")
@dataclass(frozen=True)
class EmulatedEvidences:
    """The evidences on one data set, before verification. Each list has an entry for each model.

    Attributes
    ----------
    ln_z, ln_z_err
        The log-evidences and their standard errors.
    points
        Posterior draws, of shape (parameter_count, draw_count).
    outside_fraction
        The largest fraction of a posterior that lies outside the emulator's range.
    nested_run_count
        The number of models for which importance sampling failed, and nested sampling replaced it.
    """

    ln_z: Annotated[list[float], stored_as("ln_z")]
    ln_z_err: Annotated[list[float], stored_as("ln_z_err")]
    points: Annotated[list[Array], stored_as("points")]
    outside_fraction: Annotated[float, stored_as("outside")]
    nested_run_count: Annotated[int, stored_as("nested_runs")]


@dataclass(frozen=True)
class NullTestModels:
    """A sequence of knot models that share their data and their projected emulator.

    Attributes
    ----------
    models
        The first is the baseline, LS_0.
    settings
        Those of the baseline.
    baseline_point
        A point of the baseline that fits the observed data, of shape (parameter_count,).
    """

    models: list[Model]
    settings: AnalysisSettings
    baseline_point: Array

    @classmethod
    def from_analyses(
        cls,
        analyses: Sequence[ModelBuilder],
        baseline_point: Array,
        cache_directory: Path | None,
        emulator_checksum: str | None = None,
    ) -> NullTestModels:
        """Load the data once. `emulator_checksum` selects an emulator that the baseline's run built in the cache."""
        baseline = analyses[0].load_model(cache_directory)
        fit = fit_power_law(baseline)
        if cache_directory and emulator_checksum and emulator_checksum != baseline.theory.emulator.checksum:
            if (emulator := find_cached_emulator(emulator_checksum, cache_directory)) is None:
                raise KnotskyError(
                    f"The emulator of the run of LS_0 is no longer in {cache_directory}. Delete that run, and rerun."
                )
            baseline = baseline.with_emulator(emulator)
        models = [
            replace(baseline, parameters=analysis.resolve_priors(fit), spectrum=analysis.spectrum)
            for analysis in analyses
        ]
        return cls(models, analyses[0].settings, baseline_point)

    @property
    def baseline(self) -> Model:
        """The power law."""
        return self.models[0]

    def estimate_evidences(self, data: JointLikelihood, draw_count: int, rng: np.random.Generator) -> EmulatedEvidences:
        """Estimate each model's evidence by importance sampling, or else by nested sampling.

        `data` must have the windows of the models' own data. `draw_count` posterior draws of each model are kept.
        """
        ln_z, ln_z_err, points, outside_fraction, nested_run_count = list[float](), [], [], 0.0, 0
        baseline_point = self.baseline_point
        for model in (replace(model, data=data) for model in self.models):
            problem = make_sampling_problem(model, self.settings)
            guided_problem = replace(problem, fit_approximation=partial(fit_knot_approximation, model))
            start_point = self._find_start_point(model, baseline_point, problem.draw_from_prior(1, rng))
            if sample := run_importance_sampling(guided_problem, start_point, rng):
                evidence, unit = (sample.ln_z, sample.ln_z_err), sample.resample_points(_RESAMPLE_COUNT, rng)
            else:
                options = replace(make_sampler_options(self.settings, problem.ndim), seed=int(rng.integers(2**62)))
                bridge = estimate_evidence(problem, options, CheckpointedExecutor(parallel.create_serial_pool())).bridge
                evidence, unit = (bridge.ln_z, bridge.ln_z_err), rng.choice(bridge.unit, _RESAMPLE_COUNT)
                nested_run_count += 1
            values = model.parameters.transform_unit_points(unit)
            if not ln_z:
                # The other models' Gaussian approximations are expanded about this realisation's own power law.
                baseline_point = values.mean(axis=1)
            ln_z.append(evidence[0])
            ln_z_err.append(evidence[1])
            points.append(values[:, :draw_count].copy())
            outside_fraction = max(outside_fraction, float(model.emulated.find_out_of_range(values).mean(axis=1).max()))
        return EmulatedEvidences(ln_z, ln_z_err, points, outside_fraction, nested_run_count)

    def _find_start_point(self, model: Model, baseline_point: Array, unit: Array) -> Array:
        """Return `baseline_point` in the unit cube of `model`, with the knot positions of `unit` (1, ndim)."""
        parameters = model.parameters
        drawn_values = dict(zip(parameters.priors, parameters.transform_unit_points(unit)[:, 0], strict=True))
        log_power = self.baseline.layout.get_log_power(baseline_point[:, None])
        default_point = model.spectrum.get_default_point(log_power, drawn_values)
        targets = dict(zip(self.baseline.parameters.priors, baseline_point, strict=True))
        targets |= {name: default_point[name] for name in model.spectrum.linear_parameters}
        unit_grid = np.repeat(_UNIT_GRID[:, None], unit.shape[1], axis=1)
        quantiles = parameters.transform_unit_points(unit_grid)[parameters.free_rows]
        coordinates = [
            np.interp(targets[name], values, _UNIT_GRID) if name in targets else drawn
            for name, values, drawn in zip(parameters.free_names, quantiles, unit[0], strict=True)
        ]
        return np.array([coordinates])
