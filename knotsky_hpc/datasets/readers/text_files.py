"""Read and validate numerical files, with errors that name the file and a checksum of everything that was read."""

import hashlib
import io
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from knotsky_hpc.datasets.store import compute_file_checksum
from knotsky_hpc.foundations.arrays import Array
from knotsky_hpc.foundations.errors import KnotskyError
from knotsky_hpc.foundations.parsing.input_files import read_npy, read_text

MAX_FILE_ELL = 20_000
"""The highest multipole that a file may contain, before any cut."""
MAX_BAND_COUNT = 3000

_MAX_CORRELATION_ASYMMETRY = 2e-3
_MIN_CORRELATION_EIGENVALUE = 1e-12


class ChecksummedReader:
    """Read the files of one data set, and accumulate their checksum in the order of reading.

    Parameters
    ----------
    fetch_file
        Called with the path of each missing text or binary file before it is read, to download it.

    Attributes
    ----------
    paths
        The files read so far.
    """

    def __init__(self, fetch_file: Callable[[Path], None] | None = None) -> None:
        self._hash, self._fetch_file = hashlib.sha256(), fetch_file
        self.paths: list[Path] = []

    @property
    def checksum(self) -> str:
        """The SHA-256 of the tokens of all files read so far. It does not depend on whitespace or line endings."""
        return self._hash.hexdigest()

    def read_text(self, path: Path) -> str:
        """Return the text of a file, and add its tokens to the checksum."""
        if self._fetch_file and not path.exists():
            self._fetch_file(path)
        text = read_text(path)
        self.paths.append(path)
        # Chunks end between tokens. Splitting a large file at once would take ten times its size in memory.
        for chunk in re.finditer(r"(?s).{1,1000000}\S*", text):
            self._hash.update(" ".join([*chunk[0].split(), ""]).encode())
        self._hash.update(b"\n")
        return text

    def read_bytes(self, path: Path, sha256: str) -> bytes:
        """Return the contents of a published binary file, and add them to the checksum.

        Parameters
        ----------
        path
            The file.
        sha256
            Its expected digest. Any other raises `KnotskyError`, so that no parser receives a damaged file.
        """
        if self._fetch_file and not path.exists():
            self._fetch_file(path)
        if (actual := compute_file_checksum(path)) != sha256:
            raise KnotskyError(f"{path} has the SHA-256 {actual}; expected {sha256}.")
        self.paths.append(path)
        self._hash.update(sha256.encode())
        return path.read_bytes()

    def read_array(self, path: Path) -> Array:
        """Read a .npy file as a matrix, and add its shape and values to the checksum."""
        values = read_npy(path)
        self.paths.append(path)
        self._hash.update(str(values.shape).encode())
        self._hash.update(values.astype("<f8", copy=False).data)
        return values

    def read_rows(self, path: Path, min_column_count: int = 1) -> Array:
        """Read a table of finite numbers, of shape (row_count, column_count). # starts a comment."""
        text = self.read_text(path)
        with wrap_parse_errors(path), warnings.catch_warnings(action="ignore"):
            rows = np.loadtxt(io.StringIO(_normalise_fortran_text(text)), ndmin=2)
            if not len(rows) or rows.shape[1] < min_column_count:
                raise ValueError(f"expected rows of {min_column_count} or more numbers")
            return _require_finite(rows)

    def read_matrix(self, path: Path, *shape: int) -> Array:
        """Read an array of exactly this `shape` in row-major order, ignoring line breaks."""
        text = self.read_text(path)
        with wrap_parse_errors(path):
            values = parse_numbers(text)
            if values.size != np.prod(shape):
                raise ValueError(f"found {values.size} numbers; expected {' x '.join(map(str, shape))}")
            return values.reshape(shape)

    def read_window(self, path: Path, min_column_count: int = 1) -> Array:
        """Read rows of l followed by at least `min_column_count` weights.

        Returns
        -------
        Weights of shape (column_count, lmax + 1), indexed by l from 0, and zero for l < 2.
        """
        rows = self.read_rows(path, 1 + min_column_count)
        with wrap_parse_errors(path):
            return index_by_multipole(rows[:, 0], rows[:, 1:].T)


@contextmanager
def wrap_parse_errors(path: Path, location: str = "") -> Iterator[None]:
    """Convert a ValueError to a `KnotskyError` that names `path` and the `location` in it, such as a line or a key."""
    try:
        yield
    except ValueError as error:
        cause = str(error).partition("; use `usecols`")[0].rstrip(".")
        source = f"{path}, {location}" if location else path
        raise KnotskyError(f"{source}: {cause[:300]}.") from None


def parse_numbers(text: str) -> Array:
    """Parse free-format Fortran numbers into a one-dimensional array. Raises ValueError unless all are finite."""
    return _require_finite(np.array(_normalise_fortran_text(text).split(), dtype=float))


def index_by_multipole(ell: Array, weights: Array) -> Array:
    """Scatter `weights` (..., len(ell)) into shape (..., lmax + 1), with zeros at unlisted multipoles and l < 2.

    Raises ValueError unless `ell` holds distinct integers from 0 to `MAX_FILE_ELL`.
    """
    indices = np.rint(ell).astype(int)
    if (is_invalid := (np.abs(ell - indices) > 1e-4) | (indices < 0) | (indices > MAX_FILE_ELL)).any():
        raise ValueError(f"l = {ell[is_invalid][0]:g}; expected an integer from 0 to {MAX_FILE_ELL}")
    if (counts := np.bincount(indices)).max() > 1:
        raise ValueError(f"l = {counts.argmax()} appears twice")
    indexed = np.zeros((*weights.shape[:-1], max(indices.max(), 2) + 1))
    indexed[..., indices] = weights
    indexed[..., :2] = 0
    return indexed


def stack_padded(arrays: list[Array]) -> Array:
    """Stack `arrays` along a new first axis, padding their last axes with zeros to the same length."""
    stacked = np.zeros((len(arrays), *arrays[0].shape[:-1], max(array.shape[-1] for array in arrays)))
    for out, array in zip(stacked, arrays, strict=True):
        out[..., : array.shape[-1]] = array
    return stacked


def validate_covariance(matrix: Array, path: Path) -> Array:
    """Return (C + C^T) / 2, or raise `KnotskyError` unless C is positive definite and symmetric within rounding."""
    if (diagonal := np.diag(matrix)).min() <= 0:
        raise KnotskyError(
            f"{path}: the covariance is not positive definite: entry {diagonal.argmin() + 1} of its diagonal is "
            f"{diagonal.min():g}."
        )
    correlation = matrix / np.sqrt(np.outer(diagonal, diagonal))
    if (asymmetry := np.abs(correlation - correlation.T)).max() > _MAX_CORRELATION_ASYMMETRY:
        row, column = np.argwhere(asymmetry == asymmetry.max())[0] + 1
        raise KnotskyError(
            f"{path}: the covariance is not symmetric: see row {row}, column {column}. Give both triangles."
        )
    if (eigenvalue := np.linalg.eigvalsh(correlation + correlation.T)[0] / 2) < _MIN_CORRELATION_EIGENVALUE:
        raise KnotskyError(
            f"{path}: the covariance is not positive definite: its correlation matrix has an eigenvalue of "
            f"{eigenvalue:.2g}."
        )
    return (matrix + matrix.T) / 2


def _normalise_fortran_text(text: str) -> str:
    """Remove comments, and convert Fortran's exponents (1.0D+03) and comma separators."""
    return re.sub("#.*", "", text).translate(str.maketrans("dD,", "ee "))


def _require_finite(values: Array) -> Array:
    if not (is_finite := np.isfinite(values)).all():
        raise ValueError(f"found {values[~is_finite][0]}; all values must be finite")
    return values
