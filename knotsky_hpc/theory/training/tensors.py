"""Training of a `TensorEmulator`: CLASS's tensor kernels at a few cosmologies, fitted by a polynomial."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import product

import numpy as np

from knotsky_hpc.foundations.arrays import Array, Indices
from knotsky_hpc.foundations.blas import limit_blas_threads
from knotsky_hpc.foundations.errors import KnotskyError
from knotsky_hpc.theory.boltzmann.configuration import TENSOR_LMAX, solve_tensors
from knotsky_hpc.theory.boltzmann.extension import CosmologyExtension
from knotsky_hpc.theory.boltzmann.kernels import (
    compute_curvature_correction,
    compute_tensor_kernels,
    interpolate_multipoles,
)
from knotsky_hpc.theory.boltzmann.solver import ClassComputationError
from knotsky_hpc.theory.coordinates import TAU_ROW
from knotsky_hpc.theory.emulator.layout import compute_k_nodes
from knotsky_hpc.theory.emulator.specification import DEFAULT_LNK_SPACING, Corner, EmulatorSpecification
from knotsky_hpc.theory.emulator.tensors import (
    TAU_DEGREE,
    TENSOR_SPECTRA,
    TensorEmulator,
    compute_monomials,
    denormalise_cosmology,
)

_ELL_NODES = np.unique(np.rint([*range(2, 24), *np.geomspace(24, 200, 22), *np.linspace(200, TENSOR_LMAX, 33)]))
# The degree in any parameter but tau.
_DEGREE = 2
_SOLVES_PER_TERM = 1.3
_MAX_KD = 4000.0


@lru_cache(4)
@limit_blas_threads()
def build_tensor_emulator(
    low: Corner, high: Corner, extension: CosmologyExtension, resolution_factor: int = 1
) -> TensorEmulator:
    """Train an emulator of the tensor modes.

    Parameters
    ----------
    low, high
        The range of each of `extension.cosmology_names`. If all are fixed, CLASS is solved once.
    extension
        The parameters beyond omega_b, omega_cdm, h and tau.
    resolution_factor
        The factor by which the nodes in k are denser than the default.

    Returns
    -------
    An emulator whose outputs are D_l of each of `TENSOR_SPECTRA`, from l = 0 to `TENSOR_LMAX`.
    """
    lower, upper = np.array(low), np.array(high)
    exponents = _select_exponents((upper > lower).tolist())
    unit_points = _select_training_points(exponents)
    cosmologies = denormalise_cosmology(unit_points, lower, upper)
    spacing = DEFAULT_LNK_SPACING / resolution_factor
    ln_kd = compute_k_nodes(EmulatorSpecification((), TENSOR_LMAX, spacing, resolution_factor=resolution_factor))
    ln_kd = ln_kd[ln_kd < np.log(_MAX_KD)]
    solutions = [_compute_kernels(cosmology, extension, ln_kd) for cosmology in cosmologies.T]
    kernels = np.array([kernel for _, kernel in solutions])
    # The spectra of a flat P_t span decades with tau, so their logarithms are fitted. TE changes sign.
    tt, _, ee, bb = np.moveaxis(np.abs(kernels.sum(axis=-1)), 1, 0)
    scale = np.stack([tt, np.sqrt(tt * ee), ee, bb], axis=1).reshape(len(kernels), -1)
    pseudoinverse = np.linalg.pinv(compute_monomials(exponents, unit_points).T)
    interpolation = interpolate_multipoles("tt", _ELL_NODES, np.eye(len(_ELL_NODES)), np.arange(2.0, TENSOR_LMAX + 1))
    return TensorEmulator(
        lower,
        upper,
        exponents,
        ln_kd,
        ln_distance=pseudoinverse @ np.log([distance for distance, _ in solutions]),
        ln_scale=pseudoinverse @ np.log(scale),
        kernels=np.tensordot(pseudoinverse, kernels.reshape(*scale.shape, -1) / scale[..., None], 1),
        weights=np.kron(np.eye(len(TENSOR_SPECTRA)), np.pad(interpolation, ((2, 0), (0, 0)))),
    )


def _compute_kernels(cosmology: Array, extension: CosmologyExtension, ln_kd: Array) -> tuple[float, Array]:
    """Return D in Mpc, and the kernels (spectrum_count, ell_count, k_count) from P_t to D_l."""
    values = dict(zip(extension.cosmology_names, cosmology.tolist(), strict=True))
    try:
        with solve_tensors(values, extension, {}) as solver:
            distance, (ell, kernels) = solver.th.ra_rec, compute_tensor_kernels(solver, ln_kd)
    except ClassComputationError as error:
        point = ", ".join(f"{name} = {value:.4g}" for name, value in values.items())
        raise KnotskyError(f"CLASS cannot compute tensor modes at {point}. Narrow the priors. {error}") from None
    at_nodes = np.array([interpolate_multipoles("tt", ell, kernel, _ELL_NODES) for kernel in kernels])
    return distance, at_nodes @ compute_curvature_correction(ln_kd)


def _select_exponents(is_varied: Sequence[bool]) -> Indices:
    """Return the exponents (term_count, parameter_count): quadratic in all, and of higher degree in tau."""
    exponents = []
    degrees = [(TAU_DEGREE if row == TAU_ROW else _DEGREE) * varied for row, varied in enumerate(is_varied)]
    for term in product(*(range(degree + 1) for degree in degrees)):
        other_degree = sum(term) - term[TAU_ROW]
        if other_degree <= _DEGREE and term[TAU_ROW] <= (TAU_DEGREE, 3, 0)[other_degree]:
            exponents.append(term)
    return np.array(exponents)


def _select_training_points(exponents: Indices) -> Array:
    """Return points (parameter_count, solve_count) in [-1, 1]: a greedy D-optimal design for the fit."""
    term_count, parameter_count = exponents.shape
    candidates = np.cos(np.pi * np.random.default_rng(0).random((parameter_count, 4096)))
    terms = compute_monomials(exponents, candidates)
    information = 1e-6 * np.eye(term_count)
    selected = []
    for _ in range(int(_SOLVES_PER_TERM * term_count)):
        selected.append(int((terms * np.linalg.solve(information, terms)).sum(axis=0).round(6).argmax()))
        information += np.outer(terms[:, selected[-1]], terms[:, selected[-1]])
    return candidates[:, selected]
