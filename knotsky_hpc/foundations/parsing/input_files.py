"""Read an input file within a size limit, with errors that name the file and the cause. Imports nothing heavy."""

from pathlib import Path
from tokenize import TokenError
from typing import TYPE_CHECKING

from knotsky_hpc.foundations.errors import KnotskyError

if TYPE_CHECKING:
    from knotsky_hpc.foundations.arrays import Array

MAX_FILE_BYTES = 200_000_000


def read_text(path: Path, max_bytes: int = MAX_FILE_BYTES) -> str:
    """Read a UTF-8 file, without its byte-order mark and with each line ending converted to a newline.

    Raises
    ------
    KnotskyError
        If the file is unreadable, larger than `max_bytes` or not UTF-8.
    """
    try:
        _check_size(path, path.stat().st_size, max_bytes)
        with path.open(encoding="utf-8-sig") as stream:
            # A pipe or a device reports size 0, so its read is bounded instead.
            text = stream.read(-1 if path.is_file() else max_bytes + 1)
    except OSError as error:
        raise KnotskyError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise KnotskyError(
            f"{path} is not UTF-8 text: it has another encoding or a binary format. Save it as UTF-8 text."
        ) from None
    _check_size(path, len(text), max_bytes)
    return text


def is_npy_file(path: Path) -> bool:
    """Return whether `path` has the suffix of NumPy's binary format."""
    return path.suffix.lower() == ".npy"


def read_npy(path: Path, max_bytes: int = MAX_FILE_BYTES) -> Array:
    """Read a vector or matrix of finite real numbers from a .npy file. Pickled objects are rejected.

    Returns
    -------
    Values of shape (row_count, column_count), as float64. A vector becomes one column.
    """
    import numpy as np

    try:
        _check_size(path, path.stat().st_size, max_bytes)
        stored = np.lib.format.open_memmap(path, mode="r")
    except OSError as error:
        raise KnotskyError(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, OverflowError, SyntaxError, TokenError) as error:
        raise KnotskyError(f"{path} is truncated, or is not a .npy file of numbers: {str(error)[:100]}") from None
    if stored.dtype.kind not in "fiu" or stored.ndim not in (1, 2) or not stored.size:
        raise KnotskyError(
            f"{path} has dtype {stored.dtype} and shape {stored.shape}; expected a vector or matrix of real numbers."
        )
    _check_size(path, 8 * stored.size, max_bytes)
    values = np.array(stored, dtype=float, order="C").reshape(len(stored), -1)
    if not (is_finite := np.isfinite(values)).all():
        row, column = divmod(int(is_finite.argmin()), values.shape[1])
        raise KnotskyError(f"{path}: element [{row}, {column}] is {values[row, column]}; all values must be finite.")
    return values


def _check_size(path: Path, byte_count: int, max_bytes: int) -> None:
    if byte_count > max_bytes:
        raise KnotskyError(f"{path} exceeds the size limit of {max_bytes // 10**6} MB for this kind of file.")
