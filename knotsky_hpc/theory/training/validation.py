"""The errors of an emulator against CLASS, at random cosmologies with oscillations in P(k)."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from knotsky_hpc.foundations.arrays import Array
from knotsky_hpc.foundations.executor import CheckpointedExecutor
from knotsky_hpc.foundations.storage.formats import stored_as, stored_class
from knotsky_hpc.foundations.storage.state_names import StateName
from knotsky_hpc.primordial.parametric import compute_power_law
from knotsky_hpc.theory.class_backend import ClassBackend
from knotsky_hpc.theory.coordinates import POWER_LAW_ROWS, to_cosmology
from knotsky_hpc.theory.emulator.evaluation import emulate_spectra
from knotsky_hpc.theory.emulator.matter import compute_sigma8_integrand
from knotsky_hpc.theory.emulator.specification import TrainingRegion
from knotsky_hpc.theory.emulator.table import EmulatorTable

OSCILLATION_AMPLITUDE = 0.15
MAX_RMS_ERRORS = {"TT": 0.01, "TT, l < 250": 0.002}


@stored_class("Errors")
@dataclass(frozen=True)
class EmulatorErrors:
    """The rms over l of the emulator's fractional error at one point. That of TE is relative to sqrt(TT EE)."""

    rms: Annotated[dict[str, float], stored_as("rms")]


def measure_emulator_errors(
    emulator: EmulatorTable, region: TrainingRegion, lmax: int, executor: CheckpointedExecutor, seed: int = 0
) -> dict[str, Array]:
    """Compare the linear spectra of `emulator` with CLASS's up to `lmax`, at uniform random points of `region`.

    P(k) is the power law times 1 + OSCILLATION_AMPLITUDE sin(2 pi ln k / period + phase), with periods of 0.5 to 5.

    Returns
    -------
    By observable, the `EmulatorErrors` of the points, of shape (region.cosmology_count,).
    """
    low, high = [*region.low, np.log(0.5), 0], [*region.high, np.log(5), 2 * np.pi]
    points = np.random.default_rng(seed).uniform(low, high, (region.cosmology_count, len(low)))
    results = executor.map_tasks(
        StateName.TABLE_CHECK,
        _measure_errors_at_point,
        (emulator, lmax),
        points,
        EmulatorErrors,
        phase="testing the emulator against CLASS",
    )
    return {name: np.array([errors.rms[name] for errors in results]) for name in results[0].rms}


def _measure_errors_at_point(shared: tuple[EmulatorTable, int], point: Array) -> EmulatorErrors:
    (emulator, lmax), coordinates, (ln_period, phase) = shared, point[:-2], point[-2:]

    def log_power(lnk: Array) -> Array:
        oscillation = OSCILLATION_AMPLITUDE * np.sin(2 * np.pi * lnk / np.exp(ln_period) + phase)
        return np.asarray(compute_power_law(lnk, *coordinates[POWER_LAW_ROWS]) + np.log1p(oscillation))

    specification, cosmology = emulator.specification, to_cosmology(coordinates)[:, None]
    factor = specification.resolution_factor if specification.resolution_factor > 1 else None
    backend = ClassBackend(
        emulator, lmax, "none", extension=specification.extension, bb=specification.bb, resolution_factor=factor
    )
    solution = backend.solve_cosmology(dict(zip(specification.coordinates, coordinates, strict=True)))
    exact, emulated = solution.compute_all_spectra(log_power), emulate_spectra(emulator, cosmology, log_power, False)
    emulated_sigma8 = np.sqrt(compute_sigma8_integrand(emulator, cosmology, log_power)[1].sum())
    scale, ell = {**exact, "te": np.sqrt(exact["tt"] * exact["ee"])}, np.arange(2, lmax + 1)
    error = {name: (emulated[name][0, ell] - exact[name][ell]) / scale[name][ell] for name in exact}
    errors = {
        "TT": error["tt"],
        "TT, l < 250": error["tt"][ell < 250],
        "TE": error["te"],
        "EE": error["ee"][ell >= 30],
        "EE, l < 30": error["ee"][ell < 30],
        **({"BB": error["bb"]} if specification.bb else {}),
        "lensing potential": error["pp"],
        "sigma8": emulated_sigma8 / solution.compute_sigma8(log_power) - 1,
    }
    return EmulatorErrors({name: float(np.sqrt(np.mean(values**2))) for name, values in errors.items()})
