"""A digest of what a likelihood returns, which changes with any file, module or global that a user's code reads."""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from knotsky_hpc.foundations.arrays import Array
from knotsky_hpc.foundations.digests import compute_numerical_digest, draw_fixed_uniform
from knotsky_hpc.foundations.windows import MATTER_K, Windows
from knotsky_hpc.likelihoods.approximate_spectra import compute_approximate_spectrum
from knotsky_hpc.likelihoods.interface import Likelihood

_EXACT_POINT_COUNT = 4
# Factors on `compute_approximate_spectrum` that bracket the observed spectra.
_AMPLITUDE_RANGE = (0.5, 6.0)
_SCATTER = 0.1


def compute_likelihood_digest(likelihood: Likelihood, nuisance: Mapping[str, Array], point_count: int) -> str:
    """Return a digest of the windows, the errors and ln L, for `nuisance` (point_count,) and fixed spectra.

    The spectra are analytic, so the digest does not depend on the emulator or on CLASS.
    """
    spectra = _create_test_spectra(likelihood.windows, point_count)
    bands = likelihood.windows(spectra)
    outputs = [np.log(likelihood.errors), np.arcsinh(bands / likelihood.errors)]
    # One call per point, so that an exception at one point does not discard the other points' values.
    for index in range(point_count):
        batch = {name: values[[index]] for name, values in nuisance.items()}
        outputs.append(_evaluate_arcsinh_ln_l(partial(likelihood, bands[[index]], batch)))
    for index in range(0, point_count, point_count // _EXACT_POINT_COUNT):
        point = {name: float(values[index]) for name, values in nuisance.items()}
        spectrum = {name: values[index] for name, values in spectra.items()}
        outputs.append(_evaluate_arcsinh_ln_l(partial(likelihood.exact, spectrum, point)))
    return compute_numerical_digest([np.concatenate([np.ravel(each) for each in outputs])])


def _create_test_spectra(windows: Windows, point_count: int) -> dict[str, Array]:
    """Return spectra (point_count, l or k) of rising amplitude, with independent scatter at each l or k."""
    ell = np.arange(windows.lmax + 1.0)
    shapes = {name: compute_approximate_spectrum(name, ell) * (ell >= 2) for name in ("tt", "te", "ee", "bb", "pp")}
    # TE must stay below sqrt(TT EE), or a likelihood would reject the spectra.
    shapes["te"] = 0.3 * shapes["te"]
    shapes |= dict.fromkeys(windows.matter_names, 1e6 * MATTER_K / (1 + (MATTER_K / 0.02) ** 2.3))
    amplitudes = np.geomspace(*_AMPLITUDE_RANGE, point_count)[:, None]
    return {
        name: amplitudes * shape * (1 + _SCATTER * draw_fixed_uniform(seed, point_count, len(shape)))
        for seed, (name, shape) in enumerate(shapes.items())
    }


def _evaluate_arcsinh_ln_l(compute_ln_l: Callable[[], ArrayLike]) -> Array:
    """Return arcsinh(ln L), or NaN if the user's code fails: the test spectra may lie outside its valid range."""
    try:
        with np.errstate(all="ignore"):
            return np.arcsinh(np.asarray(compute_ln_l(), dtype=float))
    except Exception:
        return np.array(np.nan)
