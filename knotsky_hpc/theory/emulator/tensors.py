"""An emulator of the CMB spectra of tensor modes, for any primordial tensor spectrum P_t(k).

At one cosmology the unlensed spectra are linear in P_t: C_l = 4 pi times the integral over ln k of P_t and two transfer
functions. That kernel, on nodes in ln(k D), where D is the distance to recombination, is a polynomial in the
cosmological parameters. `training.tensors` fits it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from knotsky_hpc.foundations.arrays import Array, Indices
from knotsky_hpc.foundations.blas import limit_blas_threads
from knotsky_hpc.foundations.errors import KnotskyError
from knotsky_hpc.foundations.windows import Spectra, Windows
from knotsky_hpc.primordial.interface import LogPowerFunction
from knotsky_hpc.theory.boltzmann.configuration import TENSOR_LMAX
from knotsky_hpc.theory.coordinates import BASE_COSMOLOGY_ROWS, COSMOLOGY_EXTENSION_ROWS

TENSOR_SPECTRA = ("tt", "te", "ee", "bb")
TAU_DEGREE = 5
"""The polynomial's degree in tau, which sets the reionisation peak. That in any other parameter is lower."""
_NEGLIGIBLE_WEIGHT = 1e-7


@dataclass(frozen=True, eq=False)
class TensorEmulator:
    """Linear combinations of the tensor modes' D_l, in uK^2, for cosmologies between `low` and `high`.

    D_l at each node in l is exp(polynomial) times (polynomial kernel @ P_t at `ln_kd`).
    """

    low: Array
    high: Array
    exponents: Indices
    """Shape (term_count, parameter_count)."""
    ln_kd: Array
    ln_distance: Array
    """Coefficients of ln(D / Mpc), shape (term_count,)."""
    ln_scale: Array
    """Shape (term_count, node_count)."""
    kernels: Array
    """Shape (term_count, node_count, k_count)."""
    weights: Array
    """From the nodes to the outputs, shape (output_count, node_count)."""

    @limit_blas_threads()
    def __call__(self, cosmology: Array, tensor_log_power: LogPowerFunction) -> Array:
        """Return the outputs (output_count, point_count) for `cosmology` (parameter_count, point_count)."""
        terms = compute_monomials(self.exponents, _normalise_cosmology(cosmology, self.low, self.high))
        power = 1e-10 * np.exp(tensor_log_power(self.ln_kd[:, None] - self.ln_distance @ terms))
        nodes = np.einsum("tnp,tp->np", self.kernels @ power, terms) * np.exp(self.ln_scale.T @ terms)
        return np.asarray(self.weights @ nodes)

    def check_range(self, cosmology: Array, names: Sequence[str]) -> None:
        """Raise KnotskyError unless every column of `cosmology`, whose rows are `names`, lies in the trained range."""
        is_outside = ~np.isclose(cosmology, np.clip(cosmology, self.low[:, None], self.high[:, None]), rtol=1e-6)
        if is_outside.any():
            row, column = np.argwhere(is_outside)[0]
            raise KnotskyError(
                f"{names[row]} = {cosmology[row, column]:g} is outside its prior, and the tensor modes are emulated "
                f"only from {self.low[row]:g} to {self.high[row]:g}. Widen the prior."
            )

    def project_onto_windows(self, windows: Windows) -> TensorEmulator:
        """From an emulator of full spectra, return one of the bands of `windows`, without the unused nodes."""
        by_spectrum = self.weights.reshape(len(TENSOR_SPECTRA), TENSOR_LMAX + 1, -1)
        weights = np.zeros((windows.size, by_spectrum.shape[-1]))
        for name, interpolation in zip(TENSOR_SPECTRA, by_spectrum, strict=True):
            if (window := windows.weights.get(name)) is not None:
                weights += window[:, : TENSOR_LMAX + 1] @ interpolation[: window.shape[1]]
        magnitudes = np.abs(weights)
        is_used = (magnitudes > _NEGLIGIBLE_WEIGHT * magnitudes.max(axis=1, keepdims=True)).any(axis=0)
        kernels = np.ascontiguousarray(self.kernels[:, is_used])
        return replace(self, ln_scale=self.ln_scale[:, is_used], kernels=kernels, weights=weights[:, is_used])

    def add_to_spectra(self, spectra: Spectra, cosmology: Array, tensor_log_power: LogPowerFunction) -> Spectra:
        """Return `spectra`, each (point_count, lmax + 1), plus the tensor modes. For an emulator of full spectra."""
        total = dict(spectra)
        tensors = self(cosmology, tensor_log_power).reshape(len(TENSOR_SPECTRA), TENSOR_LMAX + 1, -1)
        for name, tensor in zip(TENSOR_SPECTRA, tensors, strict=True):
            if name in total:
                total[name] = total[name].copy()
                total[name][:, : TENSOR_LMAX + 1] += tensor[: total[name].shape[1]].T
        return total


def compute_monomials(exponents: Indices, unit_points: Array) -> Array:
    """Return the monomials (term_count, point_count) at `unit_points` (parameter_count, point_count)."""
    powers = np.polynomial.polynomial.polyvander(unit_points, TAU_DEGREE)
    return np.asarray(powers[np.arange(len(unit_points)), :, exponents].prod(axis=1))


def denormalise_cosmology(unit_points: Array, low: Array, high: Array) -> Array:
    """Map the polynomial's variables (parameter_count, point_count), in [-1, 1], to cosmologies in the range."""
    lower, upper = _linearise_cosmology(low)[:, None], _linearise_cosmology(high)[:, None]
    linear = lower + (upper - lower) * (unit_points + 1) / 2
    return np.concatenate([linear[BASE_COSMOLOGY_ROWS] ** 3, linear[COSMOLOGY_EXTENSION_ROWS]])


def _normalise_cosmology(cosmology: Array, low: Array, high: Array) -> Array:
    """Map the range onto [-1, 1]. Points beyond it are clipped, as the scalar emulator clips them."""
    lower, upper = _linearise_cosmology(low)[:, None], _linearise_cosmology(high)[:, None]
    width = np.where(upper > lower, upper - lower, 1)
    return np.asarray(np.clip(2 * (_linearise_cosmology(cosmology) - lower) / width - 1, -1, 1))


def _linearise_cosmology(cosmology: Array) -> Array:
    """Take the cube root of the four base parameters, in which the distances and z_reio are closer to linear."""
    return np.concatenate([np.cbrt(cosmology[BASE_COSMOLOGY_ROWS]), cosmology[COSMOLOGY_EXTENSION_ROWS]])
