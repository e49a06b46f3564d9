"""Evaluation of an emulator's blocks, on batches. Points run along the last axis."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
from numba import njit
from numpy.typing import DTypeLike

from knotsky_hpc.foundations.arrays import Array, Indices
from knotsky_hpc.foundations.blas import limit_blas_threads
from knotsky_hpc.foundations.windows import MATTER, Spectra
from knotsky_hpc.primordial.interface import LogPowerFunction
from knotsky_hpc.primordial.parametric import LN_PIVOT, fit_equivalent_power_law
from knotsky_hpc.theory.coordinates import POWER_LAW_ROWS
from knotsky_hpc.theory.emulator import layout
from knotsky_hpc.theory.emulator.matter import emulate_observed_matter
from knotsky_hpc.theory.emulator.series import (
    ChebyshevSeries,
    VariableTransform,
    evaluate_chebyshev_terms,
    merge_series,
)
from knotsky_hpc.theory.emulator.table import EmulatorBlock, EmulatorTable
from knotsky_hpc.theory.emulator.tiles import Tile, TiledMatrix, find_covering_tiles, find_triangular_tiles

# |ln(P / P_powerlaw)| is clipped to this, so that an overshooting spline gives a finite spectrum.
_MAX_LOG_RATIO = 30.0
# Truncation errors must not make a spectrum negative where P(k) is close to zero.
_MIN_RESPONSE = 1e-5


class BlockEvaluator:
    """The formula of `EmulatorBlock` for several blocks at once, as a few matrix products.

    Parameters
    ----------
    emulator
        The source of the k nodes and the background scales.
    blocks
        By name: the emulator's blocks, or reduced versions of them.
    multipole_counts
        By name: how many of each block's leading multipoles to evaluate.
    dtype
        The precision of the computation.

    Attributes
    ----------
    rows
        By name: the slice of the output that holds each block.
    """

    def __init__(
        self,
        emulator: EmulatorTable,
        blocks: Mapping[str, EmulatorBlock],
        multipole_counts: Mapping[str, int],
        dtype: DTypeLike,
    ) -> None:
        self.variable_transform, self.dtype = VariableTransform(emulator.specification), dtype
        self.k_nodes, self.ell_step = emulator.k_nodes.astype(dtype), layout.get_ell_step(emulator.specification)
        block_series = [series for block in blocks.values() for series in (block.envelope, block.factors)]
        self.exponents, self.coefficients, offsets = _merge_series_by_length([emulator.scales, *block_series], dtype)
        scales_offset, envelope_offsets, factor_offsets = offsets[0], offsets[1::2], offsets[2::2]
        self.angle_row = scales_offset + layout.ScaleOutput.ANGLE
        self.distance_row = scales_offset + layout.ScaleOutput.DISTANCE
        self.rows: dict[str, slice] = {}
        bases, outputs, factor_indices, block_layout = [], [], [], []
        node = term = row = 0
        for (name, block), envelope_offset, factor_offset in zip(
            blocks.items(), envelope_offsets, factor_offsets, strict=True
        ):
            node_count, row_count = len(block.outputs), multipole_counts[name]
            bases.append((node, envelope_offset, block.envelope_basis))
            outputs.append((node, term, block.outputs))
            factor_indices.append(block.factor_indices + factor_offset)
            block_layout.append((node, node_count, row, row_count, name.endswith("high"), name.startswith("te")))
            self.rows[name] = slice(row, row + row_count)
            node, term, row = node + node_count, term + len(block.inputs), row + row_count
        self.bases = TiledMatrix.from_tiles(node, bases, dtype)
        self.outputs = TiledMatrix.from_tiles(node, outputs, dtype)
        self.row_count, self.block_layout = row, np.array(block_layout, dtype=np.int64)
        self.factor_indices = np.concatenate(factor_indices)
        is_linear = ~np.concatenate([block.is_constant_term for block in blocks.values()])
        inputs = np.vstack([block.inputs for block in blocks.values()])
        self.inputs = np.ascontiguousarray(inputs[is_linear, :-1], dtype)
        self.input_indices = np.where(is_linear, np.cumsum(is_linear) - 1, -1)

    @limit_blas_threads()
    def __call__(self, cosmology: Array, log_power: LogPowerFunction) -> Array:
        """Return the concatenated blocks (row_count, point_count) for `cosmology` (parameter_count, point_count)."""
        power_law = fit_equivalent_power_law(log_power, cosmology.shape[1])
        coordinates = self.variable_transform.make_coordinates(cosmology, power_law)
        variables = self.variable_transform(coordinates).astype(self.dtype)
        modes = self.coefficients @ evaluate_chebyshev_terms(self.exponents, variables)
        lnk = self.k_nodes[:, None] - modes[self.distance_row]
        deviation = _subtract_power_law(log_power(lnk), lnk, coordinates[POWER_LAW_ROWS].astype(self.dtype))
        np.exp(deviation, out=deviation)
        deviation -= 1
        term_weights = _compute_term_weights(modes, self.factor_indices, self.inputs @ deviation, self.input_indices)
        response, envelope = self.outputs @ term_weights, self.bases @ modes
        np.exp(envelope, out=envelope)
        angle = np.exp(modes[self.angle_row])
        return _evaluate_at_multipoles(envelope, response, angle, self.block_layout, self.row_count, self.ell_step)

    def tile_weights(self, name: str, weights: Mapping[str, Array]) -> Iterator[Tile]:
        """Yield the tiles of the matrix that applies `weights`, given by block name, to the spectrum `name`."""
        if block_names := [block_name for block_name in weights if block_name.startswith(name)]:
            matrix = np.hstack([weights[block_name] for block_name in block_names])
            yield from find_covering_tiles(matrix, self.rows[block_names[0]].start)


class CmbEvaluator:
    """The CMB spectra of `emulate_spectra`, with the matrices built once."""

    def __init__(self, emulator: EmulatorTable, nonlinear: bool) -> None:
        self.specification = emulator.specification
        blocks = {name: select_block_terms(block, nonlinear) for name, block in emulator.blocks.items()}
        multipole_counts = {name: len(layout.get_block_multipoles(name, self.specification)) for name in blocks}
        self.evaluator = BlockEvaluator(emulator, blocks, multipole_counts, np.float64)

    def __call__(self, cosmology: Array, log_power: LogPowerFunction) -> dict[str, Array]:
        """Return each spectrum, of shape (point_count, lmax + 1), for `cosmology` (parameter_count, point_count)."""
        values, rows, spectra = self.evaluator(cosmology, log_power), self.evaluator.rows, {}
        for name in self.specification.spectra:
            matrices = layout.get_interpolation_matrices(name, self.specification).items()
            spectra[name] = np.sum([values[rows[block]].T @ matrix.T for block, matrix in matrices], axis=0)
        return spectra


def select_block_terms(block: EmulatorBlock, nonlinear: bool) -> EmulatorBlock:
    """Return `block`, with its non-linear correction only if `nonlinear`."""
    is_selected = ~block.halofit | nonlinear
    return replace(
        block,
        factor_indices=block.factor_indices[is_selected],
        inputs=block.inputs[is_selected],
        outputs=block.outputs[:, is_selected],
        halofit=block.halofit[is_selected],
    )


def emulate_spectra(
    emulator: EmulatorTable,
    cosmology: Array,
    log_power: LogPowerFunction,
    nonlinear: bool,
    matter: Iterable[str] = (MATTER,),
) -> Spectra:
    """Emulate all spectra in double precision, with no truncation.

    Parameters
    ----------
    emulator
        The trained emulator.
    cosmology
        Shape (parameter_count, point_count).
    log_power
        ln(1e10 P) as a function of ln k, of shape (k_count, point_count), with k in 1/Mpc.
    nonlinear
        Whether to add halofit's correction for the equivalent power law.
    matter
        The names of the matter spectra to include.

    Returns
    -------
    CMB spectra of shape (point_count, lmax + 1) and matter spectra of shape (point_count, len(MATTER_K)), in the units
    of `Spectra`.
    """
    spectra = {name: emulate_observed_matter(emulator, cosmology, log_power, name).T for name in matter}
    return spectra | CmbEvaluator(emulator, nonlinear)(cosmology, log_power)


def _merge_series_by_length(
    components: Sequence[ChebyshevSeries], dtype: DTypeLike
) -> tuple[Indices, TiledMatrix, list[int]]:
    """Return the merged series' exponents and transposed coefficients, and the first output of each component.

    Most series have few terms. With the shortest first, the coefficient matrix is roughly lower triangular.
    """
    order = np.argsort([len(series.exponents) for series in components], kind="stable")
    merged = merge_series([components[index] for index in order])
    offsets = np.cumsum([0, *(components[index].coefficients.shape[1] for index in order)])
    coefficients = TiledMatrix.from_tiles(offsets[-1], find_triangular_tiles(merged.coefficients.T), dtype)
    return merged.exponents, coefficients, offsets[order.argsort()].tolist()


@njit(cache=True, fastmath=True)
def _subtract_power_law(log_power: Array, lnk: Array, power_law: Array) -> Array:
    """Return the clipped ln(P / P_powerlaw), in the shape and dtype of `lnk`."""
    real = lnk.dtype.type
    out, ln_A_s, tilt = np.empty_like(lnk), power_law[0], power_law[1] - real(1)
    for j in range(len(lnk)):
        for p in range(len(ln_A_s)):
            log_ratio = real(log_power[j, p]) - ln_A_s[p] - tilt[p] * (lnk[j, p] - real(LN_PIVOT))
            out[j, p] = max(min(log_ratio, real(_MAX_LOG_RATIO)), real(-_MAX_LOG_RATIO))
    return out


@njit(cache=True, fastmath=True)
def _compute_term_weights(modes: Array, factor_indices: Indices, projected: Array, input_indices: Indices) -> Array:
    """Return each term's factor times its projected deviation. An input index of -1 marks a constant term."""
    out = np.empty((len(factor_indices), modes.shape[1]), modes.dtype)
    for term in range(len(out)):
        factor, index = factor_indices[term], input_indices[term]
        for p in range(out.shape[1]):
            out[term, p] = modes[factor, p] * projected[index, p] if index >= 0 else modes[factor, p]
    return out


@njit(cache=True, fastmath=True)
def _evaluate_at_multipoles(
    envelope: Array, response: Array, angle: Array, block_layout: Indices, total_row_count: int, ell_step: float
) -> Array:
    """Return `envelope` times `response`, interpolated from each block's nodes to its multipoles. Alters `envelope`."""
    out = np.empty((total_row_count, envelope.shape[1]), envelope.dtype)
    for node, node_count, row, row_count, is_scaled, is_signed in block_layout:
        block_envelope = envelope[node : node + node_count].reshape(-1)
        block_response = response[node : node + node_count].reshape(-1)
        floor = envelope.dtype.type(_MIN_RESPONSE)
        product = block_envelope if is_scaled else out[row : row + row_count].reshape(-1)
        for i in range(len(product)):
            product[i] = block_envelope[i] * (block_response[i] if is_signed else max(block_response[i], floor))
        if is_scaled:
            layout.interpolate_scaled_nodes(
                envelope[node : node + node_count], angle, out[row : row + row_count], ell_step
            )
    return out
