"""Digests of what the user's code in an analysis returns. They are part of the analysis's identity.

The settings' `checksum` covers a function's source. These also cover the files, installed modules and indirectly
imported modules that it reads.
"""

from collections.abc import Iterable, Mapping

import numpy as np

from knotsky_hpc.config import DataSettings, MockSettings
from knotsky_hpc.config.likelihoods import UserLikelihoodSettings
from knotsky_hpc.config.maps import SimulatedMapSettings
from knotsky_hpc.datasets.likelihood_source import load_likelihood
from knotsky_hpc.datasets.truth import compute_truth_digest
from knotsky_hpc.foundations.arrays import Array
from knotsky_hpc.foundations.digests import draw_fixed_uniform
from knotsky_hpc.foundations.errors import KnotskyError
from knotsky_hpc.foundations.priors import Fixed
from knotsky_hpc.likelihoods.digest import compute_likelihood_digest
from knotsky_hpc.model.parameters import ParameterSpace
from knotsky_hpc.primordial.digest import compute_spectrum_digest
from knotsky_hpc.primordial.interface import Spectrum

MODEL_KEY = "model"
_SPECTRUM_POINT_COUNT, _LIKELIHOOD_POINT_COUNT = 256, 64
_BOUND_MARGIN = 1e-4


def compute_user_digests(spectrum: Spectrum, data: DataSettings, parameters: ParameterSpace) -> dict[str, str]:
    """Return the digests of a user's spectrum, under `MODEL_KEY`, and of the user's code in `data`. Empty if none."""
    digests = compute_data_digests(data, parameters)
    if spectrum.is_user_defined:
        points = _draw_test_points(spectrum.priors, parameters, _SPECTRUM_POINT_COUNT)
        values = np.reshape(list(points.values()), (-1, _SPECTRUM_POINT_COUNT))
        digests[MODEL_KEY] = compute_spectrum_digest(spectrum, values)
    return digests


def compute_data_digests(data: DataSettings, parameters: ParameterSpace) -> dict[str, str]:
    """Return the digest of each likelihood that the user wrote, or that simulates a user's spectrum, by its name."""
    digests = {}
    for entry in data.entries:
        if isinstance(entry, UserLikelihoodSettings):
            likelihood = load_likelihood(entry).likelihood
            nuisance = _draw_test_points(likelihood.nuisance, parameters, _LIKELIHOOD_POINT_COUNT)
            digests[entry.likelihood_name] = compute_likelihood_digest(likelihood, nuisance, _LIKELIHOOD_POINT_COUNT)
        elif isinstance(entry, MockSettings | SimulatedMapSettings) and (digest := compute_truth_digest(entry.truth)):
            digests |= dict.fromkeys(
                [entry.name] if isinstance(entry, MockSettings) else entry.likelihood_names, digest
            )
    return digests


def check_digests_unchanged(expected: Mapping[str, str], actual: Mapping[str, str]) -> None:
    """Raise KnotskyError if the user's code returns other values than when `expected` was computed."""
    if changed := [name for name in expected if expected[name] != actual[name]]:
        raise KnotskyError(
            f"The user's code of {changed[0]} no longer returns what it did when this analysis was loaded. A file or a "
            "global that it reads has changed, or it uses random numbers. Load the analysis again, and run it in a new "
            "output directory."
        )


def _draw_test_points(names: Iterable[str], parameters: ParameterSpace, point_count: int) -> dict[str, Array]:
    """Return fixed values (point_count,) of each parameter. Half follow its prior, and half lie near its bounds."""
    points = {}
    for seed, (name, prior) in enumerate(parameters.select_priors(names).items(), start=100):
        unit = draw_fixed_uniform(seed, point_count)
        unit[::2] = np.sin(np.pi / 2 * np.sin(np.pi / 2 * unit[::2]) ** 2) ** 2
        points[name] = (
            np.full(point_count, prior.value)
            if isinstance(prior, Fixed)
            else prior(np.clip(unit, _BOUND_MARGIN, 1 - _BOUND_MARGIN))
        )
    return points
