"""The resolution in k and l that an emulator, and CLASS itself, need for a given P(k).

The test uses a model of the emulator's sampling. In the Sachs-Wolfe limit, and averaged over the oscillations of j_l,
the fraction of C_l that comes from k D < x is sqrt(1 - (l + 1/2)^2 / x^2). The C_l of P on a dense grid are compared
with those of P at the emulator's k nodes, interpolated between the emulator's multipoles.
"""

from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
from scipy.interpolate import make_interp_spline
from scipy.ndimage import gaussian_filter1d

from knotsky_hpc.foundations.arrays import Array, Indices
from knotsky_hpc.foundations.errors import KnotskyError
from knotsky_hpc.primordial.interface import LogPowerFunction, Spectrum
from knotsky_hpc.primordial.parametric import compute_power_law, fit_equivalent_power_law, repeat_grid
from knotsky_hpc.theory.boltzmann.kernels import compute_curvature_correction, compute_linear_basis
from knotsky_hpc.theory.emulator.layout import compute_k_nodes, get_block_multipoles
from knotsky_hpc.theory.emulator.specification import DEFAULT_LNK_SPACING, EmulatorSpecification

RESOLUTION_FACTORS = (1, 2, 4, 8)
# A feature is resolved if its error, in units of cosmic variance, is below absolute + relative * its norm.
_ABSOLUTE_TOLERANCE_SIGMA, _RELATIVE_TOLERANCE = 0.5, 0.03
_RECOMBINATION_DISTANCE = 13900.0  # Mpc
_LNK_STEP = 0.003
_MULTIPOLE_COUNT = 400
# The windows of galaxy surveys are interpolated on a grid in k that has this resolution factor.
_MAX_MATTER_RESOLUTION_FACTOR = 2
_MATTER_LMAX = 3000
_BATCH_SIZE = 128


class UnresolvedFeatureError(KnotskyError):
    """No resolution factor suffices for the spectrum at `point_index` of a batch."""

    def __init__(self, message: str, point_index: int = 0) -> None:
        super().__init__(message)
        self.point_index = point_index


class _DenseGrid(NamedTuple):
    """The reference sampling. `projection` (ell_count, k_count) takes P at `ln_kd` to C_l at `ell`."""

    ln_kd: Array
    ell: Array
    inverse_cosmic_error: Array
    projection: Array


def find_required_resolution(
    spectrum: Spectrum, values: Array, lmax: int, has_matter: bool, tolerance_factor: float = 1.0
) -> int:
    """Return the largest of `find_resolution_factors` for `spectrum` at `values` (parameter_count, point_count).

    Raises KnotskyError, with the parameter values, for a point that no factor resolves.
    """
    required = 1
    for start in range(0, values.shape[1], _BATCH_SIZE):
        batch = values[:, start : start + _BATCH_SIZE]
        log_power = _get_total_log_power(spectrum, batch)
        try:
            factors = find_resolution_factors(log_power, batch.shape[1], lmax, has_matter, tolerance_factor)
        except UnresolvedFeatureError as error:
            point = zip(spectrum.priors, batch[:, error.point_index], strict=True)
            raise KnotskyError(f"At {', '.join(f'{name} = {value:.4g}' for name, value in point)}, {error}") from None
        required = max(required, int(factors.max()))
    return required


def find_resolution_factors(
    log_power: LogPowerFunction, point_count: int, lmax: int, has_matter: bool = False, tolerance_factor: float = 1.0
) -> Indices:
    """Find the smallest of `RESOLUTION_FACTORS` that resolves each spectrum of a batch.

    Parameters
    ----------
    log_power
        ln(1e10 P) as a function of ln k, of shape (k_count, point_count).
    point_count
        The size of the batch.
    lmax
        The last multipole of the data.
    has_matter
        Whether the data include a galaxy power spectrum.
    tolerance_factor
        Multiplies the permitted error.

    Returns
    -------
    The factors, of shape (point_count,).

    Raises
    ------
    UnresolvedFeatureError
        If none resolves some spectrum.
    """
    lmax = max(lmax, _MATTER_LMAX if has_matter else 30)
    factors = [factor for factor in RESOLUTION_FACTORS if factor <= _MAX_MATTER_RESOLUTION_FACTOR or not has_matter]
    power_law = fit_equivalent_power_law(log_power, point_count)

    def compute_power_ratio(ln_kd: Array) -> Array:
        lnk = repeat_grid(ln_kd - np.log(_RECOMBINATION_DISTANCE), point_count)
        return np.asarray(np.exp(np.clip(log_power(lnk) - compute_power_law(lnk, *power_law), -30, 30)))

    grid = _make_dense_grid(lmax)
    expected = grid.projection @ compute_power_ratio(grid.ln_kd)
    # Where the model's power is suppressed, the errors of the data are still those of the power law.
    sigma = np.maximum(expected, 1) / grid.inverse_cosmic_error[:, None]
    feature_norm = np.linalg.norm(_make_high_pass_filter(lmax) @ expected / sigma, axis=0)
    tolerance = tolerance_factor * (_ABSOLUTE_TOLERANCE_SIGMA + _RELATIVE_TOLERANCE * feature_norm)
    required = np.zeros(point_count, dtype=int)
    for factor in factors:
        k_nodes, projection = _make_emulator_sampling(lmax, factor)
        residuals = (projection @ compute_power_ratio(k_nodes) - expected) / sigma
        required[(required == 0) & (np.linalg.norm(residuals, axis=0) < tolerance)] = factor
        if required.all():
            return required
    point_index = int(required.argmin())
    feature_k = grid.ell[np.abs(residuals[:, point_index]).argmax()] / _RECOMBINATION_DISTANCE
    raise UnresolvedFeatureError(
        f"P(k) has a feature near k = {feature_k:.1g} /Mpc that is finer than "
        f"{'the galaxy windows resolve' if has_matter else 'any emulator resolves'}, and it would be smoothed away. "
        f"Widen it or narrow its prior: the limit is about {12 * factors[-1]} radians, or a step of "
        f"{0.1 / factors[-1]:.2g}, in a unit of ln k.",
        point_index,
    )


def _get_total_log_power(spectrum: Spectrum, values: Array) -> LogPowerFunction:
    """Return ln(1e10 (P + P_t)), in which a feature of the tensor spectrum counts by its fraction of the power."""
    if (tensor_log_power := spectrum.get_tensor_log_power(values)) is None:
        return partial(spectrum, values)
    return lambda lnk: np.logaddexp(spectrum(values, lnk), tensor_log_power(lnk))


def _compute_sachs_wolfe_weights(ell: Array, ln_kd: Array) -> Array:
    """Return the fraction of each C_l that comes from each cell of the dense grid, of shape (ell_count, k_count)."""
    edges = np.exp([-np.inf, *(ln_kd[1:] - _LNK_STEP / 2), np.inf])
    return np.asarray(np.diff(np.sqrt(1 - ((ell[:, None] + 0.5) / np.maximum(edges, ell[:, None] + 0.5)) ** 2)))


@lru_cache(4)
def _make_dense_grid(lmax: int) -> _DenseGrid:
    ln_kd = np.arange(np.log(2.4), np.log(3 * lmax), _LNK_STEP)
    # The multipoles are irregularly spaced, so that no oscillation is aliased.
    ell = np.unique(np.rint(2 * (lmax / 2) ** np.random.default_rng(0).random(_MULTIPOLE_COUNT) ** 0.6))
    return _DenseGrid(ln_kd, ell, np.sqrt((ell + 0.5) * np.gradient(ell)), _compute_sachs_wolfe_weights(ell, ln_kd))


@lru_cache(4)
def _make_high_pass_filter(lmax: int) -> Array:
    """Return the matrix that removes from C_l all structure broader than about 1/3 in ln l."""
    ln_ell = np.log(_make_dense_grid(lmax).ell)
    uniform_grid = np.arange(ln_ell[0], ln_ell[-1], 0.01)
    smoothed = gaussian_filter1d(compute_linear_basis(ln_ell, uniform_grid), 15, axis=0, mode="nearest")
    high_pass = np.eye(len(ln_ell)) - compute_linear_basis(uniform_grid, ln_ell) @ smoothed
    return np.asarray(high_pass @ high_pass)


@lru_cache(16)
def _make_emulator_sampling(lmax: int, resolution_factor: int) -> tuple[Array, Array]:
    """Return an emulator's k nodes, and the matrix from P there to C_l at the dense grid's multipoles."""
    grid, spacing = _make_dense_grid(lmax), DEFAULT_LNK_SPACING / resolution_factor
    specification = EmulatorSpecification((), max(lmax, 400), spacing, resolution_factor=resolution_factor)
    k_nodes = compute_k_nodes(specification)
    ell_nodes = np.concatenate([get_block_multipoles(name, specification) for name in ("tt low", "tt high")])
    weights = _compute_sachs_wolfe_weights(ell_nodes, grid.ln_kd)
    at_nodes = weights @ compute_linear_basis(k_nodes, grid.ln_kd) @ compute_curvature_correction(k_nodes)
    return k_nodes, make_interp_spline(ell_nodes, at_nodes, k=5)(grid.ell)
