"""Confirmation of a result whose identity has no digests of the user's code, as version 0.1.0 wrote it.

The checksum of the source does not show whether a file or module that the code reads has changed. The stored nested
samples do: they span the prior, and hold ln L as it was then.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np

from knotsky_hpc.foundations.errors import KnotskyError
from knotsky_hpc.model.model import Model
from knotsky_hpc.results.result import Result
from knotsky_hpc.results.samples import Samples
from knotsky_hpc.run.preparation import find_cached_emulator
from knotsky_hpc.sampling.nested import LN_ZERO

_EMULATOR_POINT_COUNT, _EXACT_POINT_COUNT = 4096, 8
# The tolerance in ln L is absolute + relative * (max ln L - ln L), which changes ln Z by less than its error.
_ABSOLUTE_TOLERANCE, _RELATIVE_TOLERANCE = 0.02, 0.005


def confirm_stored_likelihood(model: Model, directory: Path, cache_directory: Path) -> None:
    """Raise KnotskyError unless `model` reproduces the ln L that the finished run in `directory` stored."""
    result, samples = Result.load(directory), Samples.load(directory)
    hint = "Its result can still be read with `knotsky collect` or Result.load. Run in another output directory."
    if result.table.sha256 != model.theory.emulator.checksum:
        if (emulator := find_cached_emulator(result.table.sha256, cache_directory)) is None:
            raise KnotskyError(
                f"{directory} does not record what the user's code returned, and the emulator that would confirm it is "
                f"no longer in {cache_directory}. {hint}"
            )
        model = model.with_emulator(emulator)
    if result.penalty is not None:
        model = replace(model, spectrum=model.spectrum.with_penalty(result.penalty))
    nested, likelihood = samples.nested, model.select_likelihood(result.configuration["theory"]["method"])
    finite_rows = np.flatnonzero(nested.ln_l > LN_ZERO)
    stride = -(-len(finite_rows) // (_EXACT_POINT_COUNT if likelihood.is_exact else _EMULATOR_POINT_COUNT))
    rows = finite_rows[::-stride]
    columns = [samples.names.index(name) for name in model.parameters.free_names]
    values = model.parameters.insert_fixed_values(nested.values[np.ix_(rows, columns)])
    actual = likelihood.compute_terms(values).sum(axis=0)
    expected = nested.ln_l[rows]
    excess = np.abs(actual - expected) / (_ABSOLUTE_TOLERANCE + _RELATIVE_TOLERANCE * (expected.max() - expected))
    if not excess.max() <= 1:
        index = excess.argmax()
        raise KnotskyError(
            f"{directory} holds another analysis: the user's code, or something that it reads, has changed. A stored "
            f"sample has ln L = {expected[index]:.2f} there, and {actual[index]:.2f} here. {hint}"
        )
