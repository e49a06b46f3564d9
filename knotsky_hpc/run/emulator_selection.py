"""The emulators that a run trains for itself, if the configured one lacks a capability or fails verification."""

import logging
from dataclasses import replace
from pathlib import Path

import numpy as np

from knotsky_hpc.foundations.arrays import Array
from knotsky_hpc.foundations.executor import CheckpointedExecutor
from knotsky_hpc.foundations.storage.create_once import create_file_once
from knotsky_hpc.foundations.storage.state_names import StateName
from knotsky_hpc.model.model import Model
from knotsky_hpc.model.parameters import ParameterSpace
from knotsky_hpc.primordial.parametric import POWER_LAW, fit_equivalent_power_law
from knotsky_hpc.run.resume import check_stored_points
from knotsky_hpc.sampling.nested import run_nested_sampling
from knotsky_hpc.sampling.problem import EvaluationCount, SamplerOptions, SamplingProblem
from knotsky_hpc.theory.class_backend import LN_A_S_MARGIN
from knotsky_hpc.theory.coordinates import (
    COSMOLOGY_EXTENSION_ROWS,
    LN_A_S_ROW,
    POWER_LAW_ROWS,
    to_coordinates,
    to_cosmology,
)
from knotsky_hpc.theory.emulator.resolution import RESOLUTION_FACTORS
from knotsky_hpc.theory.emulator.specification import (
    DEFAULT_LNK_SPACING,
    SHIPPED_SPECIFICATION,
    EmulatorSpecification,
    TrainingRegion,
)
from knotsky_hpc.theory.emulator.table import EmulatorTable, load_emulator, save_emulator
from knotsky_hpc.theory.training.build import build_emulator, hash_specification

# Bounds are rounded to a grid of this many steps, so that most runs of a campaign request the same emulator.
_BOUND_GRID_STEPS = 8
# The training cosmologies in each of the two regions, by the number of varied cosmological parameters.
_COSMOLOGY_COUNTS = (6, 10, 18, 32, 48, 72, 104, 144)
_MIN_LMAX = 300
# Training points around a posterior have this multiple of its width, and at least this fraction of the prior's.
_INFLATION, _MIN_RELATIVE_WIDTH = 3.0, 0.01
_TAIL_PROBABILITY = 0.001


def ensure_emulator(model: Model, cache_directory: Path, executor: CheckpointedExecutor) -> Model:
    """Return `model` if its emulator has every capability that it needs, and otherwise on a newly trained one.

    The new emulator is concentrated on the power law's posterior, which is sampled on a preliminary emulator of the
    whole prior. Neither depends on the form of P(k), so the runs of a campaign share both.
    """
    if not (missing := model.theory.missing_capability):
        return model
    logging.getLogger(__name__).warning("This analysis needs its own emulator, for %s.", missing)
    power_law_model = _make_power_law_model(model, load_emulator())
    needs_preliminary = bool(power_law_model.theory.missing_capability)
    wide = _specify_wide_emulator(
        model, is_dense=needs_preliminary or model.theory.bb or model.theory.lmax > SHIPPED_SPECIFICATION.lmax
    )
    if needs_preliminary:
        power_law_model = power_law_model.with_emulator(load_or_build_emulator(wide, cache_directory, executor))
    posterior = _sample_posterior(power_law_model, executor.with_namespace(StateName.PRELIMINARY_RUN))
    cosmology_count = 3 + (3 if wide.is_refinement_only else 5) * _count_varied_parameters(wide.valid_region)
    specification = _add_posterior_region(wide, _compute_coordinates(power_law_model, posterior), cosmology_count)
    return model.with_emulator(load_or_build_emulator(specification, cache_directory, executor))


def specify_posterior_emulator(model: Model, values: Array) -> EmulatorSpecification:
    """Specify an emulator that is most accurate around the samples `values` (parameter_count, point_count).

    Its range is the shipped one within the prior, extended to the prior's bound wherever the samples exceed it.
    """
    coordinates, theory = _compute_coordinates(model, values), model.theory
    sample_low, sample_high = np.quantile(coordinates, [_TAIL_PROBABILITY, 1 - _TAIL_PROBABILITY], axis=1)
    (prior_low, prior_high), (shipped_low, shipped_high) = _get_prior_box(model), _get_shipped_box(model)
    exceeds_low, exceeds_high = sample_low < shipped_low, sample_high > shipped_high
    # The range follows a well-constrained amplitude. The linear response suffices for an unconstrained one.
    min_ln_A_s, max_ln_A_s = np.clip(np.quantile(coordinates[LN_A_S_ROW], [0.05, 0.95]), -6, 5.5)
    if max_ln_A_s - min_ln_A_s > 2:
        min_ln_A_s, max_ln_A_s = shipped_low[LN_A_S_ROW], shipped_high[LN_A_S_ROW]
    is_in_shipped_range = not (
        to_cosmology(exceeds_low | exceeds_high).any()
        or min_ln_A_s < shipped_low[LN_A_S_ROW] - LN_A_S_MARGIN
        or max_ln_A_s > shipped_high[LN_A_S_ROW] + LN_A_S_MARGIN
    )
    if is_in_shipped_range and (theory.resolution_factor or theory.emulator.specification.is_incremental):
        wide = _specify_wide_emulator(model, is_dense=True)
        if theory.resolution_factor:
            factor = min(2 * theory.emulator.specification.resolution_factor, RESOLUTION_FACTORS[-1])
            wide = replace(wide, resolution_factor=factor, spacing=DEFAULT_LNK_SPACING / factor)
        return _add_posterior_region(wide, coordinates, 6 + 8 * _count_varied_parameters(wide.valid_region))

    # The equivalent power law has no prior, so these bounds take the place of one.
    prior_low[POWER_LAW_ROWS] = min(2.0, np.floor(min_ln_A_s - 0.5)), 0.6
    prior_high[POWER_LAW_ROWS] = max(4.2, np.ceil(2 * max_ln_A_s + 1) / 2), 1.4
    low = np.where(exceeds_low, prior_low, np.maximum(prior_low, shipped_low))
    high = np.where(exceeds_high, prior_high, np.minimum(prior_high, shipped_high))
    low[LN_A_S_ROW] = max(low[LN_A_S_ROW], np.floor(sample_low[LN_A_S_ROW] - 1))
    high[LN_A_S_ROW] = min(high[LN_A_S_ROW], np.ceil(sample_high[LN_A_S_ROW] + 1))
    step = np.where(high > low, (high - low) / _BOUND_GRID_STEPS, 1)
    inner_low = np.clip(low + step * np.floor((sample_low - low) / step - 0.25), low, np.maximum(high - step, low))
    inner_high = low + step * np.ceil((sample_high - low) / step + 0.25)
    inner_high = np.clip(inner_high, np.minimum(inner_low + step, high), high)
    count = _get_cosmology_count(_make_region(low, high))
    specification = _make_specification(
        model, _make_region(low, high, count), _make_region(inner_low, inner_high, count)
    )
    return replace(specification, spacing=min(specification.spacing, DEFAULT_LNK_SPACING / 2))


def specify_prior_emulator(model: Model, ln_A_s: float | None = None) -> EmulatorSpecification:
    """Specify an emulator that is uniformly accurate over the prior. `ln_A_s` recentres its range of amplitudes."""
    low, high = _get_prior_box(model)
    if ln_A_s is not None:
        low[LN_A_S_ROW], high[LN_A_S_ROW] = round(ln_A_s - 0.6, 1), round(ln_A_s + 0.6, 1)
    return _make_specification(model, _make_region(low, high, 2 * _get_cosmology_count(_make_region(low, high))))


def load_or_build_emulator(
    specification: EmulatorSpecification, cache_directory: Path, executor: CheckpointedExecutor
) -> EmulatorTable:
    """Return the emulator of `specification`, and train it first if `cache_directory` does not hold it."""

    def write_emulator(path: Path) -> None:
        save_emulator(build_emulator(specification, executor.with_namespace(StateName.TABLE_BUILD)), path)

    def report_waiting() -> None:
        executor.report_progress("waiting for another run to build an emulator", 0, 1)

    path = cache_directory / f"table-{hash_specification(specification)}" / "table.h5"
    return load_emulator(create_file_once(path, write_emulator, report_waiting))


def _sample_posterior(model: Model, executor: CheckpointedExecutor) -> Array:
    """Return equally weighted samples (parameter_count, point_count) from a short nested sampling run."""
    parameters, options = model.parameters, SamplerOptions(live_points=256)
    problem = SamplingProblem(
        model.emulated.compute_ln_l,
        len(parameters.free_names),
        gaussian_columns=parameters.gaussian_columns,
        fast_block=model.emulated.make_fast_block(),
    )
    check_stored_points(problem, executor)
    nested = run_nested_sampling(problem, options, executor, EvaluationCount())
    return parameters.transform_unit_points(nested.unit[nested.resample_indices(4096, options.create_rng(8))])


def _make_specification(model: Model, *regions: TrainingRegion) -> EmulatorSpecification:
    theory, factor = model.theory, model.theory.resolution_factor or 1
    lmax = max(theory.lmax, _MIN_LMAX)
    return EmulatorSpecification(regions, lmax, DEFAULT_LNK_SPACING / factor, theory.extension, theory.bb, factor)


def _specify_wide_emulator(model: Model, is_dense: bool) -> EmulatorSpecification:
    """Specify an emulator of the prior: an incremental one within the shipped range, if the two overlap.

    With `is_dense`, an incremental one has enough training points to locate the posterior.
    """
    (low, high), (shipped_low, shipped_high) = _get_prior_box(model), _get_shipped_box(model)
    is_incremental = bool((low <= shipped_high).all() and (high >= shipped_low).all())
    if is_incremental:
        low, high = np.clip(low, shipped_low, shipped_high), np.clip(high, shipped_low, shipped_high)
        count = 2 + (3 if is_dense else 1) * _count_varied_parameters(_make_region(low, high))
    else:
        count = _get_cosmology_count(_make_region(low, high))
    return replace(_make_specification(model, _make_region(low, high, count)), is_incremental=is_incremental)


def _add_posterior_region(
    specification: EmulatorSpecification, coordinates: Array, count: int
) -> EmulatorSpecification:
    """Add `count` quasi-random training points, from an inflated Gaussian fit to the samples `coordinates`."""
    from scipy.stats import qmc

    low, high = np.array(specification.valid_region.low), np.array(specification.valid_region.high)
    unit = (np.clip(coordinates.T, low, high) - low) / np.where(high > low, high - low, 1)
    covariance = _INFLATION**2 * np.cov(unit.T) + _MIN_RELATIVE_WIDTH**2 * np.eye(len(low))
    draws = qmc.MultivariateNormalQMC(unit.mean(axis=0), covariance, rng=1).random(2 ** count.bit_length())
    # The first point, at which the emulator is calibrated, is the mean. The others are reflected at the boundary.
    points = low + (high - low) * np.vstack([unit.mean(axis=0), 1 - np.abs(draws[: count - 1] % 2 - 1)])
    region = _make_region(points.min(axis=0), points.max(axis=0), count)
    region = replace(region, points=tuple(map(tuple, points.tolist())))
    return replace(specification, regions=(*specification.regions, region))


def _make_power_law_model(model: Model, emulator: EmulatorTable) -> Model:
    priors = model.parameters.priors
    cosmology_priors, nuisance_priors = (
        {name: priors[name] for name in names if name in priors}
        for names in (model.parameters.cosmology_names, model.data.nuisance)
    )
    parameters = ParameterSpace(
        {**cosmology_priors, **POWER_LAW.priors, **nuisance_priors}, (), model.parameters.extension
    )
    return Model.from_components(parameters, POWER_LAW, model.data, emulator, model.theory.nonlinear)


def _compute_coordinates(model: Model, values: Array) -> Array:
    power_law = fit_equivalent_power_law(model.layout.get_log_power(values), values.shape[1])
    return to_coordinates(model.layout.compute_cosmology(values), power_law)


def _get_prior_box(model: Model) -> tuple[Array, Array]:
    """Return the bounds of the prior in the emulator's coordinates, with the shipped range for the power law."""
    (low, high), shipped = model.parameters.cosmology_bounds, SHIPPED_SPECIFICATION.valid_region
    return (
        to_coordinates(low, np.array(shipped.low[POWER_LAW_ROWS])),
        to_coordinates(high, np.array(shipped.high[POWER_LAW_ROWS])),
    )


def _get_shipped_box(model: Model) -> tuple[Array, Array]:
    """Return the shipped emulator's bounds, followed by the prior's for the extension's parameters."""
    (low, high), shipped = model.parameters.cosmology_bounds, SHIPPED_SPECIFICATION.valid_region
    return np.append(shipped.low, low[COSMOLOGY_EXTENSION_ROWS]), np.append(
        shipped.high, high[COSMOLOGY_EXTENSION_ROWS]
    )


def _make_region(low: Array, high: Array, cosmology_count: int = 0) -> TrainingRegion:
    return TrainingRegion(tuple(low.tolist()), tuple(high.tolist()), cosmology_count)


def _count_varied_parameters(region: TrainingRegion) -> int:
    return int(np.sum(to_cosmology(np.greater(region.high, region.low))))


def _get_cosmology_count(region: TrainingRegion) -> int:
    return _COSMOLOGY_COUNTS[min(_count_varied_parameters(region), len(_COSMOLOGY_COUNTS) - 1)]
