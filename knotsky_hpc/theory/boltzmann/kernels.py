"""The linear kernels from P(k) to the unlensed spectra, read from CLASS's internal structures.

C_l = 4 pi times the integral over ln k of P(k) and two transfer functions. P(k) is represented by its values at nodes
in ln(k D), where D is the comoving distance to recombination, with linear interpolation between them.
"""

from functools import partial
from typing import Any

import numpy as np
from scipy.interpolate import CubicSpline, RectBivariateSpline

from knotsky_hpc.foundations.arrays import Array
from knotsky_hpc.theory.boltzmann.solver import compute_class_dl_factor

_LIMBER_LNK_STEP = 0.004


def compute_linear_basis(nodes: Array, x: Array) -> Array:
    """Return the weights (len(x), len(nodes)) of linear interpolation, with constant extrapolation."""
    return np.column_stack([np.interp(x, nodes, unit) for unit in np.eye(len(nodes))])


def compute_curvature_correction(nodes: Array) -> Array:
    """Return the matrix (node_count, node_count) that subtracts h^2 f'' / 12 from a curve f, for the node spacing h.

    That is the mean error of linear interpolation.
    """
    left, right = np.diff(nodes)[:-1], np.diff(nodes)[1:]
    weight, inner = (left**3 + right**3) / (left + right) ** 2 / 6, np.arange(1, len(nodes) - 1)
    matrix = np.eye(len(nodes))
    matrix[inner, inner - 1], matrix[inner, inner + 1] = -weight / left, -weight / right
    matrix[inner, inner] += weight / left + weight / right
    return matrix


def get_class_multipoles(solver: Any, lmax: int) -> Array:
    """Return the multipoles of CLASS's transfer functions (transfer_get_l_list in its source)."""
    rescaling = solver.tr.angular_rescaling
    growth, max_step = solver.pr.l_logstep**rescaling - 1, int(solver.pr.l_linstep * rescaling)
    ell = [2]
    while ell[-1] < lmax:
        ell.append(min(ell[-1] + min(max(int(ell[-1] * growth), 1), max_step), lmax))
    if len(ell) != solver.tr.l_size_max:
        raise RuntimeError(f"This version of CLASS samples {solver.tr.l_size_max} multipoles; expected {len(ell)}.")
    return np.array(ell, dtype=float)


def get_class_wavenumbers(solver: Any, k_max: float) -> Array:
    """Return the wavenumbers, in 1/Mpc, of CLASS's transfer functions (transfer_get_q_list in its source)."""
    precision, age = solver.pr, solver.ba.conformal_age
    step = 2 * np.pi / (age - solver.th.tau_rec) * precision.q_linstep
    transition_k = precision.q_linstep / precision.q_logstep_spline
    k = [solver.pt.k_min]
    while (next_k := k[-1] + step * k[-1] / (k[-1] + transition_k)) < k_max:
        k.append(next_k)
    # CLASS rejects a wavenumber outside its grid, and rounding could put the first or the last there.
    return np.asarray(np.clip(k, k[0] * (1 + 1e-12), k[-1] * (1 - 1e-12)))


def get_cmb_k_max(solver: Any) -> float:
    """Return the k, in 1/Mpc, up to which CLASS needs the scalar sources (perturbations_get_k_list in its source)."""
    precision, lmax = solver.pr, solver.pt.l_scalar_max - solver.pr.delta_l_max
    k_max = max(precision.k_max_tau0_over_l_max * lmax, lmax + precision.k_max_tau0_above_l_max)
    return float(k_max / solver.ba.conformal_age)


def read_scalar_transfer_functions(solver: Any, ell: Array, k: Array) -> tuple[Array, Array, Array]:
    """Return those of temperature, E modes and the lensing potential at CLASS's `ell`, in shape (ell_count, k_count).

    The potential has rows only below the multipoles of `compute_limber_integrand`.
    """
    transfer = solver.tr

    def read_type(type_index: int, multipole_count: int = len(ell)) -> Array:
        return _read_transfer_functions(solver, solver.pt.index_md_scalars, type_index, multipole_count, k)

    t = read_type(transfer.index_tt_t0) + read_type(transfer.index_tt_t1) + read_type(transfer.index_tt_t2)
    limber_start = int(np.sum(ell <= solver.pr.l_switch_limber))
    return t, read_type(transfer.index_tt_e), read_type(transfer.index_tt_lcmb, limber_start)


def read_tensor_transfer_functions(solver: Any, multipole_count: int, k: Array) -> list[Array]:
    """Return those of temperature, E modes and B modes, each of shape (multipole_count, k_count)."""
    mode, type_indices = solver.pt.index_md_tensors, (solver.tr.index_tt_t2, solver.tr.index_tt_e, solver.tr.index_tt_b)
    return [_read_transfer_functions(solver, mode, index, multipole_count, k) for index in type_indices]


def get_source_wavenumbers(solver: Any) -> Array:
    """Return the wavenumbers, in 1/Mpc, at which CLASS integrates the scalar perturbations."""
    return np.asarray(solver.pt.k[0][: solver.pt.k_size[0]])


def compute_limber_integrand(solver: Any, ell: Array, lnk: Array) -> Array:
    """Return the squared transfer function of the lensing potential, of shape (ell_count, k_count).

    It is in Limber's approximation, which CLASS uses above L = 30.
    """
    perturbations, distance = solver.pt, solver.th.ra_rec
    times, source_lnk = perturbations.tau_sampling, np.log(get_source_wavenumbers(solver))
    source = perturbations.sources[0, perturbations.index_tp_phi_plus_psi, : len(times) * len(source_lnk)]
    chi = np.minimum((ell[:, None] + 0.5) / np.exp(lnk), distance)
    spline = RectBivariateSpline(times, source_lnk, source.reshape(len(times), len(source_lnk)))
    weyl = spline.ev(solver.ba.conformal_age - chi, np.broadcast_to(lnk, chi.shape))
    return np.asarray(np.pi / (2 * ell[:, None] + 1) * (weyl * (1 / chi - 1 / distance) / np.exp(lnk)) ** 2)


def compute_unlensed_kernels(solver: Any, nodes: Array) -> tuple[Array, Array]:
    """Compute the kernels of the scalar modes: a spectrum is its kernel @ P(k at the nodes).

    Parameters
    ----------
    solver
        A `classy.Class`, computed at least up to its transfer module.
    nodes
        ln(k D), of shape (node_count,).

    Returns
    -------
    ell
        CLASS's multipoles, of shape (ell_count,).
    kernels
        For tt, te, ee and pp, of shape (4, ell_count, node_count), in the units of `Spectra`.
    """
    ell, k = get_class_multipoles(solver, solver.pt.l_scalar_max), get_class_wavenumbers(solver, get_cmb_k_max(solver))
    t, e, p = read_scalar_transfer_functions(solver, ell, k)
    weights = _compute_quadrature_weights(solver, k, nodes)
    potential = np.vstack([p**2 @ weights, _compute_limber_kernel(solver, ell[len(p) :], nodes)])
    kernels = {"tt": t * t @ weights, "te": t * e @ weights, "ee": e * e @ weights, "pp": potential}
    return ell, np.stack([kernel * compute_class_dl_factor(name, ell)[:, None] for name, kernel in kernels.items()])


def compute_tensor_kernels(solver: Any, nodes: Array) -> tuple[Array, Array]:
    """As `compute_unlensed_kernels`, for tt, te, ee and bb of a solve of the tensor modes only."""
    ell, k = get_class_multipoles(solver, solver.pt.l_tensor_max), get_class_wavenumbers(solver, solver.pt.k_max)
    t, e, b = read_tensor_transfer_functions(solver, len(ell), k)
    kernels = np.stack([t * t, t * e, e * e, b * b]) @ _compute_quadrature_weights(solver, k, nodes)
    return ell, kernels * compute_class_dl_factor("tt", ell)[:, None]


def interpolate_multipoles(name: str, known_ell: Array, values: Array, ell: Array) -> Array:
    """Interpolate `values` (len(known_ell), column_count) of the spectrum `name` to `ell`, by CLASS's spline in C_l."""
    spline = CubicSpline(known_ell, values / compute_class_dl_factor(name, known_ell)[:, None])
    return np.asarray(spline(ell) * compute_class_dl_factor(name, ell)[:, None])


def _read_transfer_functions(solver: Any, mode_index: int, type_index: int, multipole_count: int, k: Array) -> Array:
    read_value, wavenumbers = solver.tr.transfer_functions_at_q, k.tolist()
    rows = (partial(read_value, mode_index, 0, type_index, row) for row in range(multipole_count))
    return np.array([np.fromiter(map(read_row, wavenumbers), float, len(k)) for read_row in rows])


def _compute_quadrature_weights(solver: Any, k: Array, nodes: Array) -> Array:
    """Return 4 pi d ln k times the interpolation from `nodes` in ln(k D), of shape (k_count, node_count)."""
    basis = compute_linear_basis(nodes, np.log(k * solver.th.ra_rec))
    return np.asarray(4 * np.pi * (np.gradient(k) / k)[:, None] * basis)


def _compute_limber_kernel(solver: Any, ell: Array, nodes: Array) -> Array:
    """Return the kernel of the lensing potential in Limber's approximation."""
    source_lnk = np.log(get_source_wavenumbers(solver))
    lnk = np.arange(source_lnk[0], source_lnk[-1], _LIMBER_LNK_STEP)
    basis = compute_linear_basis(nodes, lnk + np.log(solver.th.ra_rec))
    return np.asarray(4 * np.pi * _LIMBER_LNK_STEP * compute_limber_integrand(solver, ell, lnk) @ basis)
