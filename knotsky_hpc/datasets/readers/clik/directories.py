"""Load any clik directory that a user names.

A supported type of likelihood uses Knotsky's batched implementation, provided that this agrees with clik at test
points. Any other is evaluated by clik, one point at a time.
"""

import hashlib
import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from knotsky_hpc.datasets.readers.clik import planck, wrapper
from knotsky_hpc.datasets.readers.clik.files import ClikContents, read_clik_file
from knotsky_hpc.datasets.readers.clik.plik import read_plik
from knotsky_hpc.datasets.readers.clik.priors import get_recommended_priors
from knotsky_hpc.datasets.store import compute_file_checksum, find_by_name, get_data_root
from knotsky_hpc.foundations.arrays import Array
from knotsky_hpc.foundations.errors import KnotskyError
from knotsky_hpc.foundations.priors import Prior
from knotsky_hpc.foundations.windows import Spectra
from knotsky_hpc.likelihoods.batches import evaluate_single_point
from knotsky_hpc.likelihoods.cuts import get_measured_ranges
from knotsky_hpc.likelihoods.full_spectra import FullSpectraLikelihood
from knotsky_hpc.likelihoods.interface import Likelihood
from knotsky_hpc.likelihoods.plik import Plik, compute_ln_sz_prior

CHECK_TOLERANCE = 0.01
"""The tolerance in ln L of a directory's built-in check: see `compute_check_values`."""
_TEST_POINT_COUNT = 3
_LENSING_TYPE, _PLIK_TYPE = "lensing", "smica"
_READERS: Mapping[str, Callable[[Path, ClikContents], Likelihood]] = {
    "plik_cmbonly": planck.read_plik_lite,
    "gibbs_gauss": planck.read_commander,
    "simall": planck.read_simall,
    _LENSING_TYPE: planck.read_lensing,
}
"""By the result of `_read_likelihood_type`."""


class _LazyContents(dict[str, Any]):
    """`ClikContents` that reads each file on first access."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory

    def __missing__(self, name: str) -> Any:
        return self.setdefault(name, read_clik_file(self.directory / name))


def locate_clik_directory(name: str) -> Path:
    """Resolve `name` as a path or, if none exists, as the trailing part of a path under KNOTSKY_DATA."""
    path, root = Path(name).expanduser(), get_data_root()
    matches = (match for match in find_by_name(path.name, root) if match.parts[-len(path.parts) :] == path.parts)
    if not (copies := [path] if path.exists() else list(matches)):
        raise KnotskyError(f'There is no directory "{name}" in the working directory or under {root}.')
    first, *others = copies
    if not any((first / subdirectory / "_mdb").is_file() for subdirectory in ("clik", "clik_lensing")):
        raise KnotskyError(f"{first} is not a clik directory: it contains neither clik/_mdb nor clik_lensing/_mdb.")
    for other in others:
        if compute_directory_checksum(other) != compute_directory_checksum(first):
            raise KnotskyError(f'"{name}" matches {first} and {other}, whose contents differ. Give the full path.')
    return first.resolve()


def compute_directory_checksum(directory: Path) -> str:
    """Return the SHA-256 of the relative paths and bytes of all files under `directory` whose names are not hidden."""
    paths = sorted(path for path in directory.rglob("[!.]*") if path.is_file())
    listing = "".join(f"{compute_file_checksum(path)} {path.relative_to(directory)}\n" for path in paths)
    return hashlib.sha256(listing.encode()).hexdigest()


def load_clik_directory(directory: Path, sz_prior: bool = True, batched: bool = True) -> Likelihood:
    """Return the likelihood in `directory`, after its built-in check has passed.

    Parameters
    ----------
    sz_prior
        Whether ln L includes plik's joint prior on A_sz and ksz_norm, if the likelihood has both.
    batched
        If False, clik evaluates every point even where a batched implementation exists.
    """
    likelihood = _load_cached_likelihood(directory, compute_directory_checksum(directory), batched)
    if not (sz_prior and {"A_sz", "ksz_norm"} <= set(likelihood.nuisance)):
        return likelihood
    if isinstance(likelihood, FullSpectraLikelihood):
        return replace(likelihood, function=partial(_compute_batch_ln_l, directory, True))
    return replace(likelihood, sz_prior=True) if isinstance(likelihood, Plik) else likelihood


def get_directory_ranges(directory: Path, likelihood: Likelihood) -> dict[str, tuple[float, float]]:
    """Return the range of l of each spectrum that `likelihood`, loaded from `directory`, measures."""
    if ranges := get_measured_ranges(likelihood):
        return ranges
    lmax = wrapper.open_clik(directory).lmax
    # A lensing likelihood reads the CMB spectra, but measures only the potential.
    if "pp" in lmax:
        return {"pp": (2, lmax["pp"])}
    lmin = max(read_clik_file(directory / "clik/lkl_0/_mdb").get("lmin", 2), 2)
    # WMAP's polarisation likelihood, which Planck distributed in 2013, reads TT only to evaluate TE.
    is_wmap_polarisation = _read_likelihood_type(directory) == "lowlike"
    return {name: (lmin, limit) for name, limit in lmax.items() if not (is_wmap_polarisation and name == "tt")}


def compute_check_values(directory: Path) -> tuple[float, float] | None:
    """Return clik's ln L and the stored ln L at the directory's test vector, clik/check_param, or None without one."""
    if not (vector_path := directory / "clik/check_param").is_file():
        return None
    clik = wrapper.open_clik(directory)
    actual = clik(*clik.unpack_vector(read_clik_file(vector_path)))
    return actual, read_clik_file(directory / "clik/_mdb")["check_value"]


@lru_cache(8)
def _load_cached_likelihood(directory: Path, _checksum: str, batched: bool) -> Likelihood:
    try:
        clik, check_values = wrapper.open_clik(directory), compute_check_values(directory)
    except Exception as error:
        hint = "" if wrapper.import_compiled_clik() else " Planck's 2013 likelihoods need the compiled clik library."
        cause = " ".join(f"{type(error).__name__}: {error}".split())[:200]
        raise KnotskyError(f"clik cannot read {directory} ({cause}).\nIs the directory complete?{hint}") from None
    if check_values:
        actual, expected = check_values
        if not abs(actual - expected) < CHECK_TOLERANCE:
            raise KnotskyError(
                f"{directory} is damaged: its built-in check gives ln L = {actual:.4f} instead of {expected:.4f}."
            )
    nuisance = get_recommended_priors(clik.parameters, directory.name)
    if batched and (likelihood := _build_batched_likelihood(directory, nuisance)):
        return likelihood
    lmax = {name: limit for name, limit in clik.lmax.items() if name not in ("tb", "eb")}
    foregrounds = tuple(name for name in nuisance if name != "A_planck")
    function = partial(_compute_batch_ln_l, directory, False)
    return FullSpectraLikelihood(directory.name, function, lmax, nuisance, foregrounds)


def _read_likelihood_type(directory: Path) -> str:
    if (directory / "clik_lensing").is_dir():
        return _LENSING_TYPE
    return str(read_clik_file(directory / "clik/lkl_0/_mdb")["lkl_type"])


def _build_batched_likelihood(directory: Path, nuisance: Mapping[str, Prior]) -> Likelihood | None:
    """Return None if no reader supports the directory, or its result disagrees with clik at a test point."""
    clik, contents, rng = wrapper.open_clik(directory), _LazyContents(directory), np.random.default_rng(0)
    with suppress(Exception):
        likelihood_type = _read_likelihood_type(directory)
        likelihood: Likelihood
        if likelihood_type == _PLIK_TYPE:
            likelihood = read_plik(directory, nuisance)
        else:
            likelihood = _READERS[likelihood_type](directory, contents)
        if set(likelihood.nuisance) != set(nuisance):
            return None
        if likelihood_type == _LENSING_TYPE:
            spectra, point = clik.unpack_vector(np.append(contents["clik_lensing/cl_fid"], np.ones(len(nuisance))))
        else:
            spectra, point = clik.unpack_vector(contents["clik/check_param"])
        for _ in range(_TEST_POINT_COUNT):
            test_spectra = {name: D_l * rng.normal(1, 0.02, len(D_l)) for name, D_l in spectra.items()}
            # Varying a spectral index would bypass the templates that are under test.
            test_point = {
                name: value if name.endswith("_index") else value * rng.normal(1, 0.01) + 0.01
                for name, value in point.items()
            }
            actual = evaluate_single_point(likelihood, test_spectra, test_point)
            if not math.isclose(actual, clik(test_spectra, test_point), rel_tol=1e-7, abs_tol=1e-5):
                return None
        return likelihood
    return None


def _compute_batch_ln_l(directory: Path, sz_prior: bool, spectra: Spectra, /, **nuisance: Array) -> Array:
    """Call clik once for each point of a batch. This is the `function` of a `FullSpectraLikelihood`."""
    clik, point_count = wrapper.open_clik(directory), len(next(iter(spectra.values())))
    ln_l = [
        clik({name: D_l[i] for name, D_l in spectra.items()}, {name: values[i] for name, values in nuisance.items()})
        for i in range(point_count)
    ]
    return np.asarray(np.array(ln_l) + (compute_ln_sz_prior(nuisance) if sz_prior else 0))
