"""An emulator composed with the windows of an analysis, and truncated to the accuracy that its data need."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from knotsky_hpc.foundations.arrays import Array
from knotsky_hpc.foundations.blas import limit_blas_threads
from knotsky_hpc.foundations.windows import Windows
from knotsky_hpc.primordial.interface import LogPowerFunction
from knotsky_hpc.theory.emulator.evaluation import BlockEvaluator, select_block_terms
from knotsky_hpc.theory.emulator.layout import get_interpolation_matrices
from knotsky_hpc.theory.emulator.matter import MatterBands
from knotsky_hpc.theory.emulator.reduction import WeightedCosmologies, reduce_block
from knotsky_hpc.theory.emulator.specification import Corner
from knotsky_hpc.theory.emulator.table import EmulatorTable
from knotsky_hpc.theory.emulator.tiles import TiledMatrix, trim_zero_columns

# A weight that changes its band by less than this many standard deviations is dropped.
_MIN_WEIGHT_SIGMA = 2e-4


@dataclass(frozen=True)
class BandProjection:
    """The map from cosmologies and P(k) to the bands that the likelihoods read."""

    evaluator: BlockEvaluator | None
    """None for data that read only the matter spectrum."""
    weights: TiledMatrix
    """From the evaluator's rows to the bands."""
    matter: tuple[MatterBands, ...]

    @limit_blas_threads()
    def __call__(self, cosmology: Array, log_power: LogPowerFunction) -> Array:
        """Return the bands (band_count, point_count) for `cosmology` (parameter_count, point_count)."""
        values = self.evaluator(cosmology, log_power) if self.evaluator else np.empty_like(cosmology[:0])
        bands = self.weights @ values
        for matter_bands in self.matter:
            bands[matter_bands.rows] += matter_bands(cosmology, log_power)
        return bands


def project_emulator(
    emulator: EmulatorTable,
    windows: Windows,
    errors: Array,
    low: Corner,
    high: Corner,
    nonlinear: bool,
    dtype: DTypeLike = np.float32,
) -> BandProjection:
    """Compose `emulator` with `windows`, and drop the terms that change the bands by far less than their errors.

    Parameters
    ----------
    emulator
        The trained emulator.
    windows
        The bands, as linear combinations of spectra.
    errors
        Approximate standard deviations of the bands, of shape (band_count,).
    low, high
        The bounds of the prior on the cosmology.
    nonlinear
        Whether to include halofit's correction for the equivalent power law.
    dtype
        The precision of the CMB spectra.

    Returns
    -------
    The projection, which is accurate for cosmologies between `low` and `high`.
    """
    cosmologies, blocks, weights = WeightedCosmologies.from_prior_box(emulator, low, high), {}, {}
    matter = tuple(MatterBands.from_weights(emulator, name, windows.weights[name]) for name in windows.matter_names)
    cmb_windows = {name: window for name, window in windows.weights.items() if name not in windows.matter_names}
    if not cmb_windows:
        return BandProjection(None, TiledMatrix.from_tiles(windows.size, [], np.float64), matter)
    for name, window in cmb_windows.items():
        for block_name, matrix in get_interpolation_matrices(name, emulator.specification).items():
            block = select_block_terms(emulator.blocks[block_name], nonlinear)
            weight = window @ matrix[: window.shape[1]]
            max_effect = np.abs(weight) * cosmologies.compute_max_envelope(block_name, block)
            weight[max_effect < _MIN_WEIGHT_SIGMA * errors[:, None]] = 0
            if weight.any():
                weights[block_name] = trim_zero_columns(weight)
                whitened = weights[block_name] / errors[:, None]
                blocks[block_name] = reduce_block(block_name, block, whitened, cosmologies, windows.lmax)
    multipole_counts = {block_name: weight.shape[1] for block_name, weight in weights.items()}
    evaluator = BlockEvaluator(emulator, blocks, multipole_counts, dtype)
    tiles = [tile for name in cmb_windows for tile in evaluator.tile_weights(name, weights)]
    return BandProjection(evaluator, TiledMatrix.from_tiles(windows.size, tiles, dtype), matter)
