"""Emulator files with deliberate errors, for the tests of verification."""

from dataclasses import replace

import numpy as np

from knotsky_hpc.theory.emulator.table import load_emulator, save_emulator


def _save_modified_emulator(path, change):
    emulator = load_emulator()
    blocks = {
        name: change(block, emulator) if name.startswith("tt") else block for name, block in emulator.blocks.items()
    }
    save_emulator(replace(emulator, blocks=blocks), path)
    return str(path)


def plant_offset(path, size):
    """TT too high by the fraction `size`."""
    return _save_modified_emulator(path, lambda block, _: replace(block, outputs=block.outputs * (1 + size)))


def plant_tilt(path, size):
    """TT with its index too high by `size`, about l = 300."""
    return _save_modified_emulator(
        path, lambda block, _: replace(block, outputs=block.outputs * (block.nodes[:, None] / 300) ** size)
    )


def plant_suppressed_mode(path, size, low=False):
    """TT rings if P(k) leaves the power law above k = 0.4, or below 1e-4, which suppresses a knot there."""

    def add_ringing(block, emulator):
        beyond = np.append(
            emulator.k_nodes < np.log(1e-4 * 13900) if low else emulator.k_nodes > np.log(0.4 * 13900), 0
        )
        ringing = size * np.cos(np.arange(len(block.nodes)))
        # Factor 0 of a tt block is the constant one.
        return replace(
            block,
            factor_indices=np.append(block.factor_indices, 0),
            inputs=np.vstack([block.inputs, beyond / beyond.sum()]),
            outputs=np.column_stack([block.outputs, ringing]),
            halofit=np.append(block.halofit, False),
        )

    return _save_modified_emulator(path, add_ringing)
