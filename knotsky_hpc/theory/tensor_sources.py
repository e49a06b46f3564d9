"""Whether the tensor spectrum comes from a user's function, or from the cosmology's r and n_t. It is never both."""

from collections.abc import Mapping

import numpy as np

from knotsky_hpc.foundations.arrays import Array
from knotsky_hpc.foundations.errors import KnotskyError
from knotsky_hpc.foundations.priors import UNSET, Fixed, Prior
from knotsky_hpc.primordial.interface import LogPowerFunction, Spectrum
from knotsky_hpc.theory.boltzmann.extension import TENSOR_PARAMETERS, CosmologyExtension
from knotsky_hpc.theory.hubble import FIDUCIAL_HUBBLE_VALUES

_DRAW_COUNT = 512


def find_own_tensor_parameters(spectrum: Spectrum, priors: Mapping[str, Prior]) -> frozenset[str]:
    """Return the arguments r and n_t of a spectrum that returns tensors under `priors`: the cosmology ignores them."""
    names = TENSOR_PARAMETERS.intersection(spectrum.priors)
    known_priors = {name: Fixed(value) for name, value in FIDUCIAL_HUBBLE_VALUES.items()} | dict(priors)
    spectrum_priors = [known_priors.get(name, UNSET) for name in spectrum.priors]
    if not names or UNSET in spectrum_priors:
        return frozenset()
    rng = np.random.default_rng(0)
    values = [
        np.full(_DRAW_COUNT, prior.value) if isinstance(prior, Fixed) else prior(rng.random(_DRAW_COUNT))
        for prior in spectrum_priors
    ]
    return names if spectrum.has_tensors(np.array(values)) else frozenset()


def get_own_tensors(spectrum: Spectrum, values: Array, extension: CosmologyExtension) -> LogPowerFunction | None:
    """Return `spectrum.get_tensor_log_power(values)`, which replaces any r and n_t among the spectrum's arguments.

    Raises KnotskyError if `extension` has an r or n_t that is not such an argument.
    """
    if tensor_log_power := spectrum.get_tensor_log_power(values):
        check_no_tensor_parameters(extension.names.difference(spectrum.priors))
    return tensor_log_power


def check_no_tensor_parameters(names: frozenset[str]) -> None:
    """For a spectrum that returns tensors, raise KnotskyError if the cosmology's parameter `names` include r or n_t."""
    if TENSOR_PARAMETERS & names:
        raise KnotskyError(
            "The spectrum's function returns a tensor spectrum, so the cosmology's r would add a second one. Remove r "
            "and n_t, or make them arguments of a function that returns a pair at every point."
        )
