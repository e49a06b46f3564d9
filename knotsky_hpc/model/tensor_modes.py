"""The tensor emulator of a model whose spectrum function returns its own tensor spectrum."""

import numpy as np

from knotsky_hpc.model.parameters import ParameterSpace
from knotsky_hpc.model.resolution import draw_spectrum_values
from knotsky_hpc.primordial.interface import Spectrum
from knotsky_hpc.theory.class_backend import ClassBackend
from knotsky_hpc.theory.coordinates import to_cosmology
from knotsky_hpc.theory.emulator.tensors import TensorEmulator
from knotsky_hpc.theory.tensor_sources import check_no_tensor_parameters
from knotsky_hpc.theory.training.tensors import build_tensor_emulator


def train_tensor_emulator(
    spectrum: Spectrum, parameters: ParameterSpace, theory: ClassBackend
) -> TensorEmulator | None:
    """Return an emulator for the part of the prior that `theory.emulator` covers, or None if none is needed yet."""
    if not (spectrum.is_user_defined and spectrum.has_tensors(draw_spectrum_values(spectrum, parameters))):
        return None
    check_no_tensor_parameters(theory.extension.names)
    if theory.missing_capability or not theory.lmax:
        return None
    region = theory.emulator.specification.valid_region
    low, high = np.clip(parameters.cosmology_bounds, to_cosmology(region.low), to_cosmology(region.high)).tolist()
    return build_tensor_emulator(tuple(low), tuple(high), theory.extension, theory.resolution_factor or 1)
