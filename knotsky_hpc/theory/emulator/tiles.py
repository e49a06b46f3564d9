"""Block-sparse matrices, multiplied in one compiled call."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
from numba import njit
from numpy.typing import DTypeLike

from knotsky_hpc.foundations.arrays import Array, Indices

type Tile = tuple[int, int, Array]
"""A dense submatrix: the row and the column of its first entry, and its entries."""

_MAX_TILE_ROWS = 56


@dataclass(frozen=True)
class TiledMatrix:
    """A matrix that is zero outside a few dense tiles."""

    row_count: int
    tile_layout: Indices
    """Shape (tile_count, 5): first row, height, first column, width, and whether an earlier tile shares a row."""
    entries: Array
    """The flattened tiles, concatenated."""

    @classmethod
    def from_tiles(cls, row_count: int, tiles: Iterable[Tile], dtype: DTypeLike) -> Self:
        """Return the sum of `tiles`."""
        entries: list[Array] = [np.empty(0)]
        layout, is_filled = [], np.zeros(row_count, dtype=bool)
        for row, column, tile in tiles:
            layout.append((row, len(tile), column, tile.shape[1], is_filled[row : row + len(tile)].any()))
            entries.append(tile.ravel())
            is_filled[row : row + len(tile)] = True
        return cls(row_count, np.array(layout, dtype=np.int64).reshape(-1, 5), np.concatenate(entries).astype(dtype))

    def __matmul__(self, values: Array) -> Array:
        """Multiply `values` (column_count, point_count), which must be contiguous and of the matrix's dtype."""
        return _multiply_tiles(self.row_count, self.tile_layout, self.entries, values)


@njit(cache=True)
def _multiply_tiles(row_count: int, tile_layout: Indices, entries: Array, values: Array) -> Array:
    out, start = np.zeros((row_count, values.shape[1]), values.dtype), 0
    for row, height, column, width, is_overlapping in tile_layout:
        tile = entries[start : start + height * width].reshape(height, width)
        start += height * width
        if is_overlapping:
            target, term = out[row : row + height].reshape(-1), np.dot(tile, values[column : column + width]).ravel()
            for i in range(len(target)):
                target[i] += term[i]
        else:
            np.dot(tile, values[column : column + width], out[row : row + height])
    return out


def find_covering_tiles(matrix: Array, first_column: int = 0) -> Iterator[Tile]:
    """Yield a few tiles that contain all the non-zero entries of `matrix`, offset by `first_column`."""
    nonzero_rows = np.flatnonzero(matrix.any(axis=1))
    for consecutive_rows in np.split(nonzero_rows, np.flatnonzero(np.diff(nonzero_rows) > 1) + 1):
        for rows in np.array_split(consecutive_rows, -(-len(consecutive_rows) // _MAX_TILE_ROWS)):
            columns = np.flatnonzero(matrix[rows].any(axis=0))
            yield rows[0], first_column + columns[0], matrix[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]


def find_triangular_tiles(matrix: Array) -> Iterator[Tile]:
    """Yield tiles for a roughly lower-triangular `matrix`. Each starts at column 0, with rows of similar length."""
    lengths = np.maximum.accumulate(matrix.shape[1] - (matrix != 0)[:, ::-1].argmax(axis=1))
    start = 0
    while start < len(matrix):
        stop = int(np.searchsorted(lengths, 1.5 * lengths[start] + 20, side="right"))
        yield start, 0, matrix[start:stop, : lengths[stop - 1]]
        start = stop


def trim_zero_columns(matrix: Array) -> Array:
    """Return a non-zero `matrix` without its trailing columns of zeros."""
    return matrix[:, : np.flatnonzero(matrix.any(axis=0))[-1] + 1]
