"""Convert batches to the memory layout of the numba kernels. These check no bounds, so shapes are validated here."""

from collections.abc import Mapping

import numpy as np

from knotsky_hpc.foundations.arrays import Array
from knotsky_hpc.foundations.windows import Spectra
from knotsky_hpc.likelihoods.interface import Likelihood


def to_band_major(bands: Array, band_count: int) -> Array:
    """Transpose `bands` (point_count, band_count) to a C-contiguous array, on which loops over points vectorise.

    Nothing is copied if `bands` is Fortran-contiguous.
    """
    if bands.ndim != 2 or bands.shape[1] != band_count:
        raise ValueError(f"expected bands of shape (point_count, {band_count}), not {bands.shape}")
    return np.ascontiguousarray(bands.T)


def validate_nuisance_values(values: Array, point_count: int) -> Array:
    """Return the values of one nuisance parameter as a contiguous float64 array of shape (point_count,)."""
    values = np.ascontiguousarray(values, dtype=np.float64)
    if values.shape != (point_count,):
        raise ValueError(f"expected a nuisance parameter of shape ({point_count},), not {values.shape}")
    return values


def evaluate_single_point(likelihood: Likelihood, spectra: Spectra, nuisance: Mapping[str, float]) -> float:
    """Return ln L of one point by the batched code, `likelihood.__call__`."""
    with np.errstate(invalid="ignore", over="ignore"):
        bands = likelihood.windows(spectra)
    return float(likelihood(bands[None], to_single_point_batch(nuisance))[0])


def to_single_point_batch(nuisance: Mapping[str, float]) -> dict[str, Array]:
    """Convert each value to an array of shape (1,)."""
    return {name: np.array([value]) for name, value in nuisance.items()}
