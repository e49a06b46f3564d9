"""A digest of what a spectrum returns, which changes with any file, module or global that a user's function reads."""

import numpy as np

from knotsky_hpc.foundations.arrays import Array
from knotsky_hpc.foundations.digests import compute_numerical_digest, draw_fixed_uniform
from knotsky_hpc.primordial.interface import SUPPORTED_K_RANGE, Spectrum

_SAMPLE_COUNT = 2**17
_GOLDEN_RATIO = (1 + 5**0.5) / 2


def compute_spectrum_digest(spectrum: Spectrum, values: Array) -> str:
    """Return a digest of the scalar and tensor spectra, and of the rejections, at `values`.

    `values` has the shape (parameter_count, point_count). Each point has its own evenly spaced ln k over
    `SUPPORTED_K_RANGE`. The grids interleave, so that together they have a spacing of about 2e-4.
    """
    point_count = values.shape[1]
    k_count = _SAMPLE_COUNT // point_count
    offsets = (draw_fixed_uniform(1, 1) + _GOLDEN_RATIO * np.arange(point_count)) % 1
    lnk_min, lnk_max = np.log(SUPPORTED_K_RANGE)
    lnk = lnk_min + (lnk_max - lnk_min) * (np.arange(k_count)[:, None] + offsets) / k_count
    outputs = [spectrum(values, lnk), spectrum.is_rejected(values)]
    if tensor_amplitude := spectrum.get_tensor_log_power(values):
        outputs.append(tensor_amplitude(lnk))
    return compute_numerical_digest(outputs)
