"""Fast emulation of CMB spectra at every l, for callers that do not provide windows."""

from collections.abc import Iterable

import numpy as np

from knotsky_hpc.foundations.arrays import Array
from knotsky_hpc.primordial.interface import LogPowerFunction
from knotsky_hpc.theory.emulator.evaluation import BlockEvaluator, select_block_terms
from knotsky_hpc.theory.emulator.layout import get_interpolation_matrices
from knotsky_hpc.theory.emulator.table import EmulatorTable
from knotsky_hpc.theory.emulator.tiles import TiledMatrix, trim_zero_columns

# Smaller weights of the quintic spline, on distant nodes, are below single precision.
_MIN_WEIGHT = 1e-7


class FullSpectrumEvaluator:
    """`emulate_spectra` in single precision for the spectra `names` up to `lmax`, with its matrices built once."""

    def __init__(self, emulator: EmulatorTable, names: Iterable[str], lmax: int, nonlinear: bool) -> None:
        self.names, self.lmax, weights = list(names), lmax, {}
        for name in self.names:
            for block_name, matrix in get_interpolation_matrices(name, emulator.specification).items():
                weight = np.where(np.abs(matrix[: lmax + 1]) > _MIN_WEIGHT, matrix[: lmax + 1], 0)
                if weight.any():
                    weights[block_name] = trim_zero_columns(weight)
        blocks = {block_name: select_block_terms(emulator.blocks[block_name], nonlinear) for block_name in weights}
        multipole_counts = {block_name: weight.shape[1] for block_name, weight in weights.items()}
        self.evaluator = BlockEvaluator(emulator, blocks, multipole_counts, np.float32)
        tiles = [
            (row + index * (lmax + 1), column, tile)
            for index, name in enumerate(self.names)
            for row, column, tile in self.evaluator.tile_weights(name, weights)
        ]
        self.weights = TiledMatrix.from_tiles(len(self.names) * (lmax + 1), tiles, np.float32)

    def __call__(self, cosmology: Array, log_power: LogPowerFunction) -> Array:
        """Return the spectra (len(names), lmax + 1, point_count) for `cosmology` (parameter_count, point_count)."""
        return (self.weights @ self.evaluator(cosmology, log_power)).reshape(len(self.names), self.lmax + 1, -1)
