"""Training of an emulator: run CLASS at the training points, compute the regression targets, and fit them."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Annotated

import numpy as np

from knotsky_hpc.foundations.arrays import Array
from knotsky_hpc.foundations.errors import KnotskyError
from knotsky_hpc.foundations.executor import CheckpointedExecutor
from knotsky_hpc.foundations.storage.formats import stored_as, stored_class
from knotsky_hpc.foundations.storage.state_names import StateName
from knotsky_hpc.theory.boltzmann.configuration import solve_thermodynamics
from knotsky_hpc.theory.boltzmann.solver import (
    FIXED_CLASS_SETTINGS,
    ClassComputationError,
    get_class_version,
    make_power_law_settings,
)
from knotsky_hpc.theory.coordinates import POWER_LAW_ROWS, to_cosmology
from knotsky_hpc.theory.emulator import layout
from knotsky_hpc.theory.emulator.series import ChebyshevSeries
from knotsky_hpc.theory.emulator.specification import EmulatorSpecification
from knotsky_hpc.theory.emulator.table import FORMAT_VERSION, EmulatorBlock, EmulatorTable, load_emulator
from knotsky_hpc.theory.training.fit import RegressionDesign, compute_k_node_scales, fit_block
from knotsky_hpc.theory.training.incremental import get_base_scales, pad_series_variables
from knotsky_hpc.theory.training.rows import TrainingRows, compute_calibration_factor, compute_training_rows
from knotsky_hpc.theory.training.samples import TrainingSample, compute_training_sample

_MAX_CHECKED_CORNERS = 16


@stored_class("Anchor")
@dataclass(frozen=True)
class CalibrationFactor:
    """A checkpointed result of `compute_calibration_factor`."""

    factor: Annotated[Array, stored_as("factor")]


def hash_specification(specification: EmulatorSpecification) -> str:
    """Return the cache key of the emulator that `specification` and the installed CLASS produce."""
    content = [FORMAT_VERSION, specification.to_description(), get_class_version(), FIXED_CLASS_SETTINGS]
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()[:16]


def build_emulator(specification: EmulatorSpecification, executor: CheckpointedExecutor) -> EmulatorTable:
    """Train an emulator. On one `executor`, specifications with the same leading regions share those CLASS runs."""
    _check_corners(specification)
    samples = _compute_samples(specification, executor)
    executor = executor.with_namespace(hash_specification(specification))
    central_index = len(samples) - specification.regions[-1].cosmology_count
    calibration_factors = _compute_calibration_factors(specification, samples[central_index], executor)
    all_rows = executor.map_tasks(
        StateName.TABLE_ROWS,
        compute_training_rows,
        (specification, calibration_factors),
        enumerate(samples),
        TrainingRows,
        phase="lensing the kernels",
    )
    k_node_scales = compute_k_node_scales(specification, all_rows[central_index])
    block_names = list(layout.get_block_nodes(specification))
    blocks = executor.map_tasks(
        StateName.TABLE_BLOCKS,
        fit_block,
        (specification, k_node_scales),
        [(name, [rows.select_block(name) for rows in all_rows]) for name in block_names],
        EmulatorBlock,
        phase="fitting the emulator",
    )
    scales, matter = _fit_scales_and_matter(specification, samples)
    return EmulatorTable(
        specification=specification,
        class_version=get_class_version(),
        k_nodes=layout.compute_k_nodes(specification),
        k_node_scales=k_node_scales,
        scales=scales,
        blocks=dict(zip(block_names, blocks, strict=True)),
        matter_nodes=layout.MATTER_NODES,
        matter=matter,
    )


def _check_corners(specification: EmulatorSpecification) -> None:
    """Fail within a second, and not after many minutes, if CLASS cannot solve the corners of the valid region."""
    region, names = specification.valid_region, specification.extension.cosmology_names
    ranges = zip(to_cosmology(region.low).tolist(), to_cosmology(region.high).tolist(), strict=True)
    corners = sorted(set(product(*ranges)))
    for index in np.random.default_rng(0).permutation(len(corners))[:_MAX_CHECKED_CORNERS]:
        cosmology = dict(zip(names, corners[index], strict=True))
        try:
            with solve_thermodynamics(cosmology, specification.extension) as solver:
                if solver.ba.sgnK:
                    raise KnotskyError(
                        'The emulator supports flat universes only. For curvature, set theory.method = "class".'
                    )
        except ClassComputationError as error:
            point = ", ".join(f"{name} = {value:g}" for name, value in cosmology.items())
            raise KnotskyError(
                f"No emulator can cover {point}, which CLASS rejects: {error}\n"
                'Narrow the priors, or set theory.method = "class" with theory.nonlinear = "none".'
            ) from None


def _compute_samples(specification: EmulatorSpecification, executor: CheckpointedExecutor) -> list[TrainingSample]:
    samples: list[TrainingSample] = []
    for index in range(len(specification.regions)):
        key = hash_specification(replace(specification, regions=specification.regions[: index + 1]))
        try:
            samples += executor.map_tasks(
                f"{StateName.TABLE_SAMPLES_PREFIX} {key}",
                compute_training_sample,
                specification,
                specification.generate_training_points(index),
                TrainingSample,
                phase="running CLASS for an emulator",
            )
        except ClassComputationError as error:
            raise KnotskyError(
                f"CLASS rejects a point inside the emulator's training region: {error}\nNarrow the priors."
            ) from None
    return samples


def _compute_calibration_factors(
    specification: EmulatorSpecification, sample: TrainingSample, executor: CheckpointedExecutor
) -> Array | None:
    """Return the stacked calibration factors at `sample`, without and with halofit, or None if none is needed."""
    # Accurate lensing does not depend on CLASS's l_max_scalars, and a preliminary emulator only locates the posterior.
    is_preliminary = specification.is_incremental and len(specification.regions) == 1
    if specification.class_configuration.has_accurate_lensing or is_preliminary:
        return None
    calibration_factors = executor.map_tasks(
        StateName.EMULATOR_CALIBRATIONS,
        _run_calibration_task,
        (specification, sample),
        [False, True],
        CalibrationFactor,
    )
    return np.array([calibration.factor for calibration in calibration_factors])


def _run_calibration_task(shared: tuple[EmulatorSpecification, TrainingSample], use_halofit: bool) -> CalibrationFactor:
    specification, sample = shared
    lmax, factor = min(specification.lmax, layout.CALIBRATION_LMAX), specification.resolution_factor
    # For fine features the exact backend samples twice as finely as the emulator does.
    configuration = replace(specification.class_configuration, resolution_factor=2 * factor if factor > 1 else 1)
    spectra, settings = sample.linear, make_power_law_settings(*sample.point[POWER_LAW_ROWS])
    if use_halofit and sample.halofit is not None:
        spectra, settings["non_linear"] = sample.halofit, "halofit"
    cosmology = dict(zip(specification.coordinates, sample.point, strict=True))
    with configuration.solve_cosmology(cosmology, configuration.get_l_max_scalars(lmax), settings) as solver:
        return CalibrationFactor(compute_calibration_factor(spectra, configuration.get_lensed_spectra(solver, lmax)))


def _fit_scales_and_matter(
    specification: EmulatorSpecification, samples: Sequence[TrainingSample]
) -> tuple[ChebyshevSeries, ChebyshevSeries]:
    design = RegressionDesign.from_points(specification, np.array([sample.point[None] for sample in samples]))
    ln_scales, ln_matter = np.log([sample.scales for sample in samples]), np.log([sample.matter for sample in samples])
    if specification.is_incremental:
        scales = design.fit_residual(get_base_scales(specification, ln_scales.shape[1]), ln_scales, 2e-6)
        return scales, design.fit_residual(pad_series_variables(load_emulator().matter, specification), ln_matter, 1e-4)
    modes, basis = design.fit_modes(ln_matter, 1e-4)
    return design.fit_outputs(ln_scales, 3e-6), ChebyshevSeries(modes.exponents, modes.coefficients @ basis.T)
