"""Everything that training requests from CLASS at one cosmology."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from knotsky_hpc.foundations.arrays import Array
from knotsky_hpc.foundations.storage.formats import stored_as, stored_class
from knotsky_hpc.theory.boltzmann.configuration import solve_thermodynamics
from knotsky_hpc.theory.boltzmann.kernels import compute_unlensed_kernels
from knotsky_hpc.theory.boltzmann.solver import MATTER_K_MAX, PIVOT_K, make_power_law_settings
from knotsky_hpc.theory.coordinates import POWER_LAW_ROWS
from knotsky_hpc.theory.emulator import layout
from knotsky_hpc.theory.emulator.matter import (
    compute_standard_omega_m,
    compute_volume_distance,
    get_class_volume_distance,
)
from knotsky_hpc.theory.emulator.specification import EmulatorSpecification


@stored_class("Sample")
@dataclass(frozen=True)
class TrainingSample:
    """CLASS's results at one training point. Spectra are in the order of `EmulatorSpecification.spectra`.

    Attributes
    ----------
    point
        The emulator's coordinates, of shape (coordinate_count,).
    scales
        The quantities whose logarithms `layout.ScaleOutput` lists.
    linear, halofit
        The lensed spectra of the scalar modes, of shape (spectrum_count, lmax + 1), without and with halofit. Only
        some samples have the latter.
    tensors
        The unlensed spectra of the tensor modes, if there are any.
    ell, kernels
        The result of `compute_unlensed_kernels`.
    matter
        The linear P_matter / P today, in Mpc^3, at `layout.MATTER_NODES`.
    """

    point: Annotated[Array, stored_as("point")]
    scales: Annotated[Array, stored_as("scales")]
    linear: Annotated[Array, stored_as("linear")]
    halofit: Annotated[Array | None, stored_as("halofit")]
    tensors: Annotated[Array | None, stored_as("tensors")]
    ell: Annotated[Array, stored_as("ell")]
    kernels: Annotated[Array, stored_as("kernels")]
    matter: Annotated[Array, stored_as("matter")]


def compute_training_sample(specification: EmulatorSpecification, task: tuple[Array, bool]) -> TrainingSample:
    """Run CLASS for `task`, an element of `specification.generate_training_points`."""
    (point, use_halofit), configuration = task, specification.class_configuration
    values, (ln_A_s, n_s) = dict(zip(specification.coordinates, point, strict=True)), point[POWER_LAW_ROWS]
    with solve_thermodynamics(values, specification.extension) as solver:
        angle = solver.theta_s_100 / 100 / layout.REFERENCE_THETA_S
    calibration_lmax = configuration.get_l_max_scalars(min(specification.lmax, layout.CALIBRATION_LMAX))
    lmax = max(int(layout.get_max_scaled_ell(specification.lmax) / angle), calibration_lmax)
    settings = {"P_k_max_1/Mpc": MATTER_K_MAX, **make_power_law_settings(ln_A_s, n_s)}

    def read_spectra(solver: object) -> Array:
        spectra = configuration.get_lensed_spectra(solver, lmax)
        return np.array([spectra[name] for name in specification.spectra])

    halofit = tensors = None
    if use_halofit:
        with configuration.solve_cosmology(values, lmax, {**settings, "non_linear": "halofit"}) as solver:
            halofit = read_spectra(solver)
    if by_name := configuration.compute_tensor_spectra(values, ln_A_s):
        tensors = np.array([by_name.get(name, np.zeros_like(by_name["tt"])) for name in specification.spectra])
    with configuration.solve_cosmology(values, lmax, settings) as solver:
        # A fine feature must be fixed in the scaled multipoles, or its response would oscillate with the angle.
        k_scaling = angle if specification.resolution_factor > 1 else 1.0
        ell, kernels = compute_unlensed_kernels(solver, layout.compute_k_nodes(specification) - np.log(k_scaling))
        k = layout.MATTER_NODES / solver.rs_drag
        primordial = 1e-10 * np.exp(ln_A_s) * (k / PIVOT_K) ** (n_s - 1)
        matter = np.ravel(solver.get_pk_all(k, 0.0, nonlinear=False)) / primordial
        scales = [angle, solver.th.ra_rec * k_scaling, solver.rs_drag]
        if specification.extension:
            omega_m = compute_standard_omega_m(point[:, None])
            scales += [
                get_class_volume_distance(solver, z) / compute_volume_distance(z, omega_m)[0]
                for z in layout.DISTANCE_REDSHIFTS
            ]
        linear = read_spectra(solver)
    return TrainingSample(point, np.array(scales), linear, halofit, tensors, ell, kernels.astype(np.float32), matter)
