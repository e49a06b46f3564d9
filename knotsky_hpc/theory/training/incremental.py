"""The shipped emulator as the base of an incremental one, which fits only the residual."""

from dataclasses import replace

import numpy as np
from scipy.interpolate import make_interp_spline

from knotsky_hpc.foundations.arrays import Array
from knotsky_hpc.theory.emulator.layout import ScaleOutput, get_block_nodes
from knotsky_hpc.theory.emulator.series import ChebyshevSeries
from knotsky_hpc.theory.emulator.specification import EmulatorSpecification
from knotsky_hpc.theory.emulator.table import EmulatorBlock, load_emulator

# Above this scaled multipole the shipped emulator has the numerical noise of CLASS's default lensing.
_MAX_NOISE_FREE_ELL = 2900


def pad_series_variables(series: ChebyshevSeries, specification: EmulatorSpecification) -> ChebyshevSeries:
    """Return a `series` of the shipped emulator as one that is constant in the variables that `specification` adds."""
    return replace(series, exponents=np.pad(series.exponents, ((0, 0), (0, len(specification.extension.varied)))))


def get_base_scales(specification: EmulatorSpecification, output_count: int) -> ChebyshevSeries:
    """Return the base for the `output_count` outputs of `EmulatorTable.scales`."""
    scales = pad_series_variables(load_emulator().scales, specification)
    mixing = np.eye(ScaleOutput.FIRST_VOLUME_DISTANCE, output_count)
    mixing[ScaleOutput.ANGLE, ScaleOutput.DISTANCE] = specification.resolution_factor > 1
    return replace(scales, coefficients=scales.coefficients @ mixing)


def get_base_block(block_name: str, specification: EmulatorSpecification) -> tuple[EmulatorBlock, int] | None:
    """Return the shipped block's power-law terms at the nodes of `specification`, and how many nodes they cover.

    Beyond those the envelope is constant and the other terms are zero. The result is None if there is no base.
    """
    if not (specification.is_incremental and (block := load_emulator().blocks.get(block_name))):
        return None
    nodes, has_accurate_lensing = (
        get_block_nodes(specification)[block_name],
        specification.class_configuration.has_accurate_lensing,
    )
    last_node = _MAX_NOISE_FREE_ELL if has_accurate_lensing and block_name.endswith("high") else block.nodes[-1]
    to_abscissa = np.log if block_name.startswith("pp") else np.asarray
    spline = make_interp_spline(to_abscissa(block.nodes), np.eye(len(block.nodes)), k=5)
    interpolation: Array = spline(to_abscissa(np.minimum(nodes, last_node)))
    is_kept, is_covered = block.is_constant_term & (block.halofit | block_name.startswith("te")), nodes <= last_node
    base = EmulatorBlock(
        nodes=nodes,
        envelope=pad_series_variables(block.envelope, specification),
        envelope_basis=interpolation @ block.envelope_basis,
        factors=pad_series_variables(block.factors.select_outputs(block.factor_indices[is_kept]), specification),
        factor_indices=np.arange(is_kept.sum()),
        inputs=block.inputs[is_kept],
        outputs=interpolation @ block.outputs[:, is_kept] * is_covered[:, None],
        halofit=block.halofit[is_kept],
    )
    return base, int(is_covered.sum())
