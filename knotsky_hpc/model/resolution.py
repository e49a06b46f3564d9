"""The emulator resolution that the prior of a spectrum with fine features requires."""

import numpy as np

from knotsky_hpc.foundations.arrays import Array
from knotsky_hpc.model.parameters import ParameterSpace
from knotsky_hpc.primordial.interface import Spectrum
from knotsky_hpc.theory.acoustic_angle import AcousticAngle
from knotsky_hpc.theory.emulator.resolution import find_required_resolution

_DRAW_COUNT = 512


def find_prior_resolution(spectrum: Spectrum, parameters: ParameterSpace, lmax: int, has_matter: bool) -> int | None:
    """Return `find_required_resolution` over the prior, or None for a form that has no fine features."""
    if not spectrum.may_have_fine_features:
        return None
    values = draw_spectrum_values(spectrum, parameters)
    spectrum.validate_outputs(values)
    return find_required_resolution(spectrum, values, lmax, has_matter)


def draw_spectrum_values(spectrum: Spectrum, parameters: ParameterSpace) -> Array:
    """Return seeded draws (parameter_count, point_count) that favour the priors' bounds, where features are finest."""
    unit = np.random.default_rng(0).beta(0.4, 0.4, (_DRAW_COUNT, len(parameters.free_names))).clip(1e-4, 1 - 1e-4)
    values = parameters.transform_unit_points(unit)
    by_name = parameters.select_values(spectrum.priors, values, AcousticAngle(parameters.extension))
    return np.array([*by_name.values()]).reshape(-1, _DRAW_COUNT)
