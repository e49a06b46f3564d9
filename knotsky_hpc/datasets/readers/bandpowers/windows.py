"""Read or construct the window functions of a user's bandpowers."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from knotsky_hpc.datasets.readers.text_files import (
    MAX_FILE_ELL,
    ChecksummedReader,
    index_by_multipole,
    stack_padded,
    wrap_parse_errors,
)
from knotsky_hpc.foundations.arrays import Array
from knotsky_hpc.foundations.errors import KnotskyError
from knotsky_hpc.foundations.parsing.headings import is_multipole_heading
from knotsky_hpc.foundations.parsing.input_files import is_npy_file
from knotsky_hpc.foundations.parsing.tables import parse_table

_SUPPORT_QUANTILES = np.array([0.02, 0.98])


def build_top_hat_windows(edges: Array) -> Array:
    """Return W_bl = 1 / (lmax_b - lmin_b + 1) for lmin_b <= l <= lmax_b, and 0 elsewhere.

    Parameters
    ----------
    edges
        lmin and lmax, of shape (band_count, 2).

    Returns
    -------
    Weights of shape (band_count, max(lmax) + 1), indexed by l from 0.
    """
    weights = np.zeros((len(edges), int(edges.max()) + 1))
    for row, (lmin, lmax) in zip(weights, edges.astype(int), strict=True):
        row[lmin : lmax + 1] = 1 / (lmax - lmin + 1)
    return weights


def read_windows(paths: Sequence[Path], files: ChecksummedReader, band_count: int, first_ell: int | None) -> Array:
    """Read the windows of all bands from text or .npy files.

    Parameters
    ----------
    first_ell
        The setting `windows_from`. If None, each file has a column of l and then one column for each of its bands.

    Returns
    -------
    Weights of shape (band_count, lmax + 1), indexed by l from 0.
    """
    rows: list[Array] = []
    for path in paths:
        matrix = _read_matrix(path, files, has_ell_column=first_ell is None)
        with wrap_parse_errors(path):
            if first_ell is None:
                ell, weights = _split_ell_column(matrix)
            else:
                weights = _orient_by_band(matrix, band_count if len(paths) == 1 else None)
                ell = first_ell + np.arange(weights.shape[1], dtype=float)
            if len(rows) + len(weights) > band_count or (len(paths) == 1 and len(weights) < band_count):
                raise ValueError(_describe_count_mismatch(len(rows) + len(weights), band_count, first_ell))
            rows.extend(index_by_multipole(ell, weights))
    if len(rows) != band_count:
        raise KnotskyError(f"{paths[0]}: {_describe_count_mismatch(len(rows), band_count, first_ell)}.")
    if not (is_nonzero := (weights := stack_padded(rows)).any(axis=1)).all():
        raise KnotskyError(f"{paths[0]}: the window of band {is_nonzero.argmin() + 1} is zero at every l.")
    return weights


def compute_window_supports(weights: Array) -> Array:
    """Return the range of l, of shape (band_count, 2), that leaves 2% of each window's absolute weight on each side."""
    totals = (np.cumsum(np.abs(row)) for row in weights)
    return np.array([np.searchsorted(total, total[-1] * _SUPPORT_QUANTILES) for total in totals])


def _read_matrix(path: Path, files: ChecksummedReader, has_ell_column: bool) -> Array:
    """Read a file without its index column, if the header identifies one."""
    if is_npy_file(path):
        return files.read_array(path)
    table = parse_table(path, files.read_text(path), max_row_count=MAX_FILE_ELL + 1)
    ell_index = next((index for index, text in enumerate(table.header) if is_multipole_heading(text)), None)
    has_index = table.header[:1] == [""] and (ell_index == 1 or not has_ell_column)
    if ell_index is not None and not has_ell_column:
        raise KnotskyError(f'{path} has a column of l, "{table.header[ell_index]}". Remove `windows_from`.')
    if ell_index not in (None, int(has_index)):
        raise KnotskyError(f"{path}: l is column {ell_index + 1}; expected l first, then the bands in order.")
    return table.parse_numbers(range(int(has_index), table.column_count))


def _split_ell_column(matrix: Array) -> tuple[Array, Array]:
    ell = np.unique(matrix[:, 0])
    if (
        matrix.shape[1] < 2
        or ell.max() < 2
        or 2 * len(ell) <= len(matrix)
        or (np.abs(ell - ell.round()) > 1e-4).mean() > 0.5
    ):
        raise ValueError("it has no column of l: set `windows_from` to the l of its first weight")
    if len(ell) > 1 and (is_gap := np.diff(ell) > 1.5).mean() > 0.5:
        raise ValueError(
            f"expected a row for every l, but l goes from {ell[:-1][is_gap][0]:g} to {ell[1:][is_gap][0]:g}"
        )
    return matrix[:, 0], matrix[:, 1:].T


def _orient_by_band(matrix: Array, band_count: int | None) -> Array:
    """Return the matrix with one row for each band. The bands are the axis of length `band_count`, or the shorter."""
    row_count, column_count = matrix.shape
    if row_count == column_count > 1:
        raise ValueError("it is square, so the axis of the bands is ambiguous. Add a first column of l")
    if band_count in matrix.shape:
        return matrix if row_count == band_count else matrix.T
    return matrix if row_count < column_count else matrix.T


def _describe_count_mismatch(window_count: int, band_count: int, first_ell: int | None) -> str:
    hint = (
        "Expected a column of l, then one column for each band; if there is no column of l, set `windows_from`"
        if first_ell is None
        else "If there is a column of l, remove `windows_from`"
    )
    return f"found {window_count} windows for {band_count} bands. {hint}"
