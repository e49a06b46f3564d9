"""Call Planck's likelihood code: the compiled clik library if it is installed, and otherwise clipy, its Python port."""

import importlib
import io
import math
import os
import warnings
from collections.abc import Mapping
from contextlib import redirect_stdout, suppress
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from knotsky_hpc.foundations.arrays import Array
from knotsky_hpc.foundations.multipoles import compute_dl_factor
from knotsky_hpc.foundations.windows import Spectra
from knotsky_hpc.likelihoods.interface import ReferenceLikelihood

CMB_ORDER = ("tt", "ee", "bb", "te", "tb", "eb")
"""The order of the CMB spectra in clik's input and in a directory's `has_cl`."""

SPECTRUM_ORDER = ("pp", *CMB_ORDER)
"""The order of the spectra in the input of a lensing likelihood."""

REJECTED_LN_L = -1e30
"""The value that clik returns for zero likelihood."""


@dataclass(frozen=True)
class ClikWrapper:
    """An open clik likelihood, whose input vector holds C_l from l = 0 for each spectrum, then the parameters.

    Attributes
    ----------
    library
        The object of clik or clipy.
    lmax
        The highest multipole of each spectrum in the input vector, in order.
    parameters
        The names of the nuisance parameters, in order.
    """

    library: Any
    lmax: Mapping[str, int]
    parameters: tuple[str, ...]

    def __call__(self, spectra: Spectra, nuisance: Mapping[str, float]) -> float:
        """Return ln L of one point, with TB = EB = 0. Non-finite input and rejected points give -inf."""
        segments = [
            np.zeros(lmax + 1) if name in ("tb", "eb") else spectra[name][: lmax + 1] / _compute_divisor(name, lmax)
            for name, lmax in self.lmax.items()
        ]
        vector = np.concatenate([*segments, [nuisance[name] for name in self.parameters]])
        if not np.isfinite(vector).all():
            return -math.inf
        with np.errstate(all="ignore"):
            ln_l = float(np.ravel(self.library(vector))[0])
        return ln_l if ln_l > REJECTED_LN_L else -math.inf

    def unpack_vector(self, vector: Array) -> tuple[Spectra, dict[str, float]]:
        """Convert one of clik's input vectors to the arguments of `__call__`."""
        *segments, values = np.split(vector, np.cumsum([lmax + 1 for lmax in self.lmax.values()]))
        spectra = {
            name: C_l * _compute_divisor(name, len(C_l) - 1) for name, C_l in zip(self.lmax, segments, strict=True)
        }
        return spectra, dict(zip(self.parameters, values.tolist(), strict=True))


def compute_clik_ln_l(directory: Path, spectra: Spectra, nuisance: Mapping[str, float]) -> float:
    """Return clik's ln L of one point for the likelihood in `directory`."""
    return open_clik(directory)(spectra, nuisance)


def create_clik_reference(directory: Path) -> ReferenceLikelihood:
    """Return a picklable function that evaluates `directory` with clik. Each process opens it on the first call."""
    return partial(compute_clik_ln_l, directory)


@cache
def open_clik(directory: Path) -> ClikWrapper:
    """Open the likelihood in `directory`, once in each process."""
    # The compiled library can open only one plik_lite in a process, and a campaign may need two.
    is_plik_lite = any(directory.glob("clik/lkl_0/_external/cl_cmb_plik_v*"))
    compiled = None if is_plik_lite else import_compiled_clik()
    if compiled is None:
        library = open_clipy(directory)
    else:
        library = (compiled.clik_lensing if (directory / "clik_lensing").is_dir() else compiled.clik)(str(directory))
    limits = np.atleast_1d(library.get_lmax()).tolist()
    if len(limits) == 1:
        # The lensing likelihood of 2013 has one limit for both of its spectra.
        lmax = dict.fromkeys(("pp", "tt"), limits[0])
    else:
        lmax = dict(zip(SPECTRUM_ORDER[-len(limits) :], limits, strict=True))
    names = (name.decode() if isinstance(name, bytes) else name for name in library.get_extra_parameter_names())
    return ClikWrapper(library, {name: limit for name, limit in lmax.items() if limit >= 0}, tuple(names))


@cache
def import_compiled_clik() -> Any:
    """Return Planck's compiled module, or None if it is not installed. PyPI's "clik" is an unrelated package."""
    with suppress(ImportError):
        if hasattr(module := importlib.import_module("clik"), "clik"):
            return module
    return None


@cache
def open_clipy(directory: Path) -> Any:
    """Return clipy's likelihood object for `directory`, once in each process."""
    # JAX would start its own threads in every rank, and compile for longer than verification takes.
    os.environ["CLIPY_NOJAX"] = "1"
    import clipy

    # clipy prints a banner, divides by the zeros of unused templates, and leaves its files open.
    with redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore", category=ResourceWarning):
        return np.errstate(all="ignore")(clipy.clik)(str(directory))


def _compute_divisor(spectrum: str, lmax: int) -> Array:
    """Return D_l / C_l for l from 0 to `lmax`, with the non-zero placeholder 1 / (2 pi) at l = 0."""
    return np.asarray(np.maximum(compute_dl_factor(np.arange(lmax + 1.0), spectrum), 1 / (2 * np.pi)))
