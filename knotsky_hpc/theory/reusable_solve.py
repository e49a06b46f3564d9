"""One CLASS solve for many primordial spectra.

At a fixed cosmology, the unlensed spectra are linear in P(k), and most of a CLASS run computes transfer functions that
do not depend on it. A "solve" is the set of transfer functions of one cosmology, which `solve_reusable` computes.
`compute_reused_spectra` returns from it the spectra of a "whole run", in which `ClassBackend` passes P(k) to CLASS.
"""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from scipy.interpolate import CubicSpline

from knotsky_hpc.foundations.arrays import Array, Mask
from knotsky_hpc.foundations.blas import limit_blas_threads
from knotsky_hpc.foundations.storage.formats import stored_as, stored_class
from knotsky_hpc.foundations.windows import Spectra
from knotsky_hpc.primordial.interface import LogPowerFunction
from knotsky_hpc.primordial.parametric import compute_power_law, fit_equivalent_power_law, repeat_grid
from knotsky_hpc.theory.boltzmann.extension import TENSOR_PARAMETERS
from knotsky_hpc.theory.boltzmann.matter import ExactMatterTransfer
from knotsky_hpc.theory.boltzmann.solver import (
    convert_log_power,
    get_class_version,
    make_power_law_settings,
    make_primordial_grid,
)
from knotsky_hpc.theory.boltzmann.transfer import CmbTransfer, PowerFunction, UnsupportedSolveError
from knotsky_hpc.theory.class_backend import MIN_LENSED_LMAX, ClassBackend, make_tensor_power, read_matter_transfer

# CLASS needs some primordial spectrum. The transfer functions do not depend on it.
_REFERENCE_LN_A_S, _REFERENCE_N_S = 3.044, 0.965
# With any of these settings, CLASS's integrals over k or its lensing differ from those of `CmbTransfer`.
_UNSUPPORTED_SETTINGS = frozenset(
    {
        "Omega_k",
        "ic",
        "lcmb_tilt",
        "want_lcmb_full_limber",
        "lensing_C0_order",
        "lensing_C2_order",
        "non_accurate_lensing_boundary",
    }
)


@stored_class("ReusableSolve")
@dataclass(frozen=True)
class ReusableSolve:
    """The transfer functions of one cosmology.

    Attributes
    ----------
    cosmology
        omega_b, omega_cdm, h, tau and the varied extension parameters, with r and n_t at zero.
    resolution_factor
        The refinement of CLASS's sampling in k and l, relative to its default.
    cmb
        None if the backend computes only matter spectra.
    matter
        The transfer function of each matter spectrum, by its name in `Spectra`.
    """

    cosmology: Annotated[dict[str, float], stored_as("cosmology")]
    resolution_factor: Annotated[int, stored_as("resolution_factor")]
    cmb: Annotated[CmbTransfer | None, stored_as("cmb")]
    matter: Annotated[dict[str, ExactMatterTransfer], stored_as("matter")]

    @property
    def has_tensors(self) -> bool:
        """Whether the tensor modes were solved."""
        return self.cmb is not None and self.cmb.tensors is not None


def describe_reuse_obstacle(backend: ClassBackend) -> str | None:
    """Return why each P(k) needs its own CLASS run with this `backend`, or None if solves can be reused."""
    if names := _UNSUPPORTED_SETTINGS & {*backend.extension.names, *backend.precision}:
        return f"CLASS's setting {min(names)} changes its integrals over k or its lensing"
    if "accurate_lensing" in backend.precision:
        return "CLASS's own accurate lensing is selected"
    if backend.lmax and backend.nonlinear == "halofit":
        return "halofit on the true P(k) is not linear in P(k)"
    if backend.lmax and backend.nonlinear == "power_law" and not backend.can_emulate_halofit:
        return f"the non-linear correction needs an emulator for {backend.missing_capability}"
    return None


def get_solve_key(backend: ClassBackend, cosmology: Mapping[str, float], has_tensors: bool = False) -> str:
    """Return a SHA-256 of all that the result of `solve_reusable` depends on, for the same arguments."""
    inputs = (
        get_class_version(),
        backend.extension.select_scalar_cosmology(cosmology),
        sorted((name, value) for name, value in backend.extension.fixed if name not in TENSOR_PARAMETERS),
        sorted(backend.precision.items()),
        (configuration := backend.configure_class()).has_accurate_lensing,
        (configuration.resolution_factor, backend.lmax and configuration.get_l_max_scalars(backend.lmax)),
        (backend.matter, _needs_tensors(backend, has_tensors)),
    )
    return hashlib.sha256(repr(inputs).encode()).hexdigest()


@limit_blas_threads()
def solve_reusable(backend: ClassBackend, cosmology: Mapping[str, float], has_tensors: bool = False) -> ReusableSolve:
    """Run CLASS once, and keep all that does not depend on the primordial spectra.

    Parameters
    ----------
    backend
        Defines the spectra and CLASS's settings.
    cosmology
        Values of `backend.extension.cosmology_names`. Other keys, r and n_t are ignored.
    has_tensors
        Whether to solve the tensor modes, even if `backend.extension` has no r.

    Raises
    ------
    ClassComputationError
        If CLASS rejects the cosmology.
    UnsupportedSolveError
        If `describe_reuse_obstacle` gives a reason, or the result does not reproduce CLASS's own spectra.
    """
    if obstacle := describe_reuse_obstacle(backend):
        raise UnsupportedSolveError(f"A CLASS solve cannot be reused, because {obstacle}.")
    cosmology, configuration = backend.extension.select_scalar_cosmology(cosmology), backend.configure_class()
    primordial = make_power_law_settings(_REFERENCE_LN_A_S, _REFERENCE_N_S)
    if has_tensors := _needs_tensors(backend, has_tensors):
        primordial |= {"r": 1.0, "n_t": _REFERENCE_N_S - 1, "alpha_t": 0.0}

    def log_power(lnk: Array) -> Array:
        return compute_power_law(lnk, np.array([_REFERENCE_LN_A_S]), np.array([_REFERENCE_N_S]))

    def power(lnk: Array) -> Array:
        return convert_log_power(log_power(lnk[:, None]))

    with backend.run_class(cosmology, configuration, primordial, has_tensors, skip_lensing=True) as solver:
        cmb = CmbTransfer.from_solver(solver, configuration.has_accurate_lensing, power) if backend.lmax else None
        matter = {name: read_matter_transfer(solver, name, log_power) for name in backend.matter}
    return ReusableSolve(cosmology, configuration.resolution_factor, cmb, matter)


def find_reusable_points(backend: ClassBackend, log_power: LogPowerFunction, point_count: int) -> Mask:
    """Return whether `compute_reused_spectra` is valid for each P(k) of a batch, in shape (point_count,).

    It is not if P(k) needs a higher resolution factor than the backend's lowest, or if the backend takes its non-linear
    correction from CLASS and not from the emulator.
    """
    is_reusable = backend.find_class_resolutions(log_power, point_count) == backend.configure_class().resolution_factor
    if backend.nonlinear != "power_law" or not backend.lmax:
        return np.asarray(is_reusable)
    power_law = fit_equivalent_power_law(log_power, point_count)
    is_out_of_range, is_emulated = (
        backend.clip_power_law(power_law)[1],
        ~backend.is_halofit_direct(log_power, power_law),
    )
    return np.asarray(is_reusable & np.where(is_out_of_range, backend.lmax < MIN_LENSED_LMAX, is_emulated))


@limit_blas_threads()
def compute_reused_spectra(
    backend: ClassBackend,
    solve: ReusableSolve,
    log_power: LogPowerFunction,
    point_count: int,
    tensor_log_power: LogPowerFunction | None = None,
    tensor_values: Mapping[str, Array] | None = None,
) -> Spectra:
    """Compute the spectra of `backend` for a batch of primordial spectra, at the cosmology of `solve`.

    The result is valid where `find_reusable_points` is true.

    Parameters
    ----------
    backend
        The one that made `solve`, or any with the same `get_solve_key`.
    solve
        The transfer functions.
    log_power
        ln(1e10 P) as a function of ln k, of shape (k_count, point_count), with k in 1/Mpc.
    point_count
        The size of the batch.
    tensor_log_power
        ln(1e10 P_t), likewise. It replaces r and n_t.
    tensor_values
        r and n_t, each of shape (point_count,), if `backend.extension` varies them.

    Returns
    -------
    Lensed CMB spectra of shape (point_count, lmax + 1) and matter spectra of shape (point_count, len(MATTER_K)), in the
    units of `Spectra`.
    """
    matter = {name: transfer.compute_spectrum(log_power, point_count) for name, transfer in solve.matter.items()}
    if solve.cmb is None:
        return matter
    if missing := TENSOR_PARAMETERS.intersection(backend.extension.varied).difference(tensor_values or ()):
        raise ValueError(f"tensor_values lacks {min(missing)}, which the cosmology varies.")
    cosmologies = [
        solve.cosmology | {name: float(row[point]) for name, row in (tensor_values or {}).items()}
        for point in range(point_count)
    ]
    lnk = make_primordial_grid(solve.resolution_factor)
    power = _interpolate_power(lnk, convert_log_power(log_power(repeat_grid(lnk, point_count))))
    tensor_power = None
    if compute_tensor_power := make_tensor_power(backend.extension, cosmologies, log_power, tensor_log_power):
        tensor_power = _interpolate_power(lnk, compute_tensor_power(repeat_grid(np.exp(lnk), point_count)))
    spectra = dict(solve.cmb.compute_lensed_spectra(backend.lmax, power, tensor_power))
    if not backend.bb:
        spectra.pop("bb", None)
    if backend.nonlinear == "power_law":
        power_law, is_out_of_range = backend.clip_power_law(fit_equivalent_power_law(log_power, point_count))
        columns = np.hstack([backend.extension.make_cosmology_column(each) for each in cosmologies])
        correction = backend.emulate_halofit_correction(columns, power_law)
        spectra = {name: values + correction[name] * ~is_out_of_range[:, None] for name, values in spectra.items()}
    return spectra | matter


def _needs_tensors(backend: ClassBackend, has_tensors: bool) -> bool:
    return bool(backend.lmax) and (has_tensors or "r" in backend.extension.names)


def _interpolate_power(lnk: Array, power: Array) -> PowerFunction:
    """Return the spline of ln P through `power` (len(lnk), point_count), which CLASS makes of an external spectrum."""
    spline = CubicSpline(lnk, np.log(np.maximum(power, np.finfo(float).tiny)))
    return lambda lnk: np.exp(spline(lnk))
