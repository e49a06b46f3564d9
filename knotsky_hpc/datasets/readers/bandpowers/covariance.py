"""Read the covariance of a user's bandpowers, and reject an inverse covariance or a correlation matrix."""

from pathlib import Path

import numpy as np

from knotsky_hpc.datasets.readers.text_files import ChecksummedReader, validate_covariance
from knotsky_hpc.foundations.arrays import Array
from knotsky_hpc.foundations.errors import KnotskyError
from knotsky_hpc.foundations.parsing.input_files import is_npy_file
from knotsky_hpc.foundations.parsing.tables import parse_table

_MAX_ERROR_RATIO = 5.0
_MIN_COSMIC_VARIANCE_RATIO = 0.25
_MAX_NOISE_TO_SIGNAL = 100.0
_EXPECTED = "`covariance` must be the covariance, in the units of the bandpowers"


def read_covariance(path: Path, files: ChecksummedReader, band_count: int, errors: Array | None) -> Array:
    """Read a symmetric, positive-definite matrix from text or .npy.

    Text may have a header and an index column. Either format may hold the matrix flattened into one column.

    Parameters
    ----------
    errors
        The standard deviations in the bandpower file, of shape (band_count,), if it has any.

    Returns
    -------
    The covariance, of shape (band_count, band_count).
    """
    if is_npy_file(path):
        matrix = files.read_array(path)
    else:
        table = parse_table(path, files.read_text(path))
        has_index = table.column_count == band_count + 1 and band_count > 1
        matrix = table.parse_numbers(range(int(has_index), table.column_count))
        if len(matrix) == band_count + 1 and band_count > 1 and (np.diff(matrix[0]) == 1).all():
            matrix = matrix[1:]
    if matrix.shape not in ((band_count, band_count), (band_count**2, 1)):
        raise KnotskyError(
            f"{path} has {len(matrix)} rows of {matrix.shape[1]} numbers; expected {band_count} rows of {band_count}, "
            "one for each band."
        )
    covariance = validate_covariance(matrix.reshape(band_count, band_count), path)
    if np.allclose(np.diag(covariance), 1, atol=1e-3) and (errors is None or not np.allclose(errors, 1, atol=0.05)):
        raise KnotskyError(f"{path} is a correlation matrix: its diagonal is 1. {_EXPECTED}.")
    if errors is not None:
        _check_against_errors(path, covariance, errors)
    return covariance


def _check_against_errors(path: Path, covariance: Array, errors: Array) -> None:
    ratios = errors / np.sqrt(np.diag(covariance))
    if (mismatch := np.abs(np.log(ratios)).mean()) < 0.05:
        return
    if np.abs(np.log(errors / np.sqrt(np.diag(np.linalg.inv(covariance))))).mean() < min(mismatch / 3, 0.5):
        raise KnotskyError(f"{path} is an inverse covariance: its inverse matches the column of errors. {_EXPECTED}.")
    if not 1 / _MAX_ERROR_RATIO < (ratio := np.median(ratios)) < _MAX_ERROR_RATIO:
        raise KnotskyError(
            f"{path}: the column of errors is {ratio:.2g} times the square root of its diagonal. {_EXPECTED}."
        )


def check_error_magnitudes(path: Path, errors: Array, cosmic_errors: Array, signal: Array) -> None:
    """Reject a covariance whose errors are far below cosmic variance or far above the signal.

    This is the only check of its scale when the bandpower file has no column of errors.

    Parameters
    ----------
    errors, cosmic_errors, signal
        Shape (band_count,), in the same units: the square root of the diagonal, the full-sky standard deviation
        without noise, and the magnitude of each band.
    """
    if (is_too_small := errors < _MIN_COSMIC_VARIANCE_RATIO * cosmic_errors).mean() > 0.25:
        cause = f"{np.median(errors[is_too_small] / cosmic_errors[is_too_small]):.1g} times those of cosmic variance"
    elif (ratio := np.median(errors / signal)) > _MAX_NOISE_TO_SIGNAL:
        cause = f"{ratio:.1g} times the bandpowers"
    else:
        return
    raise KnotskyError(
        f"{path} gives errors that are {cause}, so it is an inverse covariance or has other units. {_EXPECTED}. "
        'If it is correct, confirm its diagonal with a column "error" in the bandpower file.'
    )
