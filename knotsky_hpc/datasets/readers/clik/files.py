"""Parse the files of a clik directory, and verify checksums that depend on their values but not their formatting."""

import hashlib
import json
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from astropy.io import fits
from scipy.io import FortranFile

from knotsky_hpc.foundations.arrays import Array

type ClikContents = Mapping[str, Any]
"""The result of `read_clik_file` for each file, by its path relative to the clik directory."""

COMMANDER_LMAX = 29
"""Commander's tables extend to higher multipoles, which the likelihood does not use."""

APPROXIMATE_CHECKSUM_TOLERANCE = 1e-4


class DamagedDataError(Exception):
    """A local copy of a data set is not the published one. The message completes the phrase "is damaged:"."""


def read_verified_files(directory: Path, checksums: Mapping[str, str | float]) -> ClikContents:
    """Read and verify the files of a clik directory, or raise `DamagedDataError`.

    Parameters
    ----------
    checksums
        By relative path, either a prefix of `compute_digest` or the value of `compute_approximate_checksum`.
    """
    contents = {}
    for name, checksum in checksums.items():
        try:
            contents[name] = values = read_clik_file(directory / name)
        except FileNotFoundError:
            raise DamagedDataError(f"{name} is missing") from None
        except (OSError, ValueError, TypeError, LookupError, fits.VerifyError) as error:
            raise DamagedDataError(f"{name} cannot be read ({' '.join(str(error).split())[:100]})") from None
        if not _has_checksum(values, checksum):
            raise DamagedDataError(f"{name} does not hold the published numbers")
    return contents


def read_clik_file(path: Path) -> Any:
    """Return a dictionary for the metadata file `_mdb`, a tuple of arrays for `sigma.fits`, and otherwise an array."""
    if path.name == "_mdb":
        lines = (line.split(maxsplit=2) for line in path.read_text().splitlines() if line.strip())
        return {key: {"int": int, "float": float, "str": str}[type_name](value) for key, type_name, value in lines}
    if path.name.startswith("c_matrix"):
        with FortranFile(path) as file:
            return file.read_reals()
    # A damaged file raises an exception or fails its checksum, so the libraries' warnings are redundant.
    with warnings.catch_warnings(action="ignore"):
        if path.suffix == ".dat":
            return np.loadtxt(path)
        with path.open("rb") as stream, fits.open(stream, memmap=False) as hdus:
            return _read_commander_tables(hdus) if path.name == "sigma.fits" else hdus[0].data.astype(np.float64)


def compute_digest(values: Any) -> str:
    """Return the SHA-256 of a result of `read_clik_file`."""
    if isinstance(values, dict):
        return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()
    return hashlib.sha256(_flatten_values(values).astype("<f8").tobytes()).hexdigest()


def compute_approximate_checksum(values: Array | tuple[Array, ...]) -> float:
    """Return sum_i (2 + sin i) arcsinh(1e40 x_i) over the flattened values: a checksum that tolerates rounding.

    A relative change f in one value, however small the value, changes the sum by f to 3 f. Rounding all of Commander's
    tables to single precision changes it by less than `APPROXIMATE_CHECKSUM_TOLERANCE`.
    """
    x = _flatten_values(values)
    with np.errstate(all="ignore"):
        return float(np.sum((2 + np.sin(np.arange(len(x)))) * np.arcsinh(1e40 * x)))


def _has_checksum(values: Any, checksum: str | float) -> bool:
    if isinstance(checksum, str):
        return compute_digest(values).startswith(checksum)
    return abs(compute_approximate_checksum(values) - checksum) < APPROXIMATE_CHECKSUM_TOLERANCE


def _flatten_values(values: Array | tuple[Array, ...]) -> Array:
    return np.concatenate(values, axis=None) if isinstance(values, tuple) else values.ravel()


def _read_commander_tables(hdus: Any) -> tuple[Array, ...]:
    """Return the splines (3, ell_count, node_count), the mean and covariance of x, and the D_l at which ln L = 0."""
    header = hdus[0].header
    tables, mu, covariance, fiducial = (hdus[index].data.astype(np.float64) for index in range(4))
    if tables.shape != (3, header["LMAX"] + 1 - header["LMIN"], header["NBIN"]):
        raise ValueError(f"its tables have shape {tables.shape}, which contradicts LMIN, LMAX and NBIN")
    multipoles = slice(2 - header["LMIN"], COMMANDER_LMAX + 1 - header["LMIN"])
    return tables[:, multipoles], mu[multipoles], covariance[multipoles, multipoles], fiducial[multipoles]
