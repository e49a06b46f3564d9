"""The exact likelihood for sampling, in which a step in P(k) reuses the CLASS solve of its cosmology."""

from dataclasses import dataclass
from functools import partial
from typing import override

import numpy as np

from knotsky_hpc.foundations.arrays import Array, Mask
from knotsky_hpc.model.exact import ExactLikelihood
from knotsky_hpc.sampling.problem import SemiFastBlock
from knotsky_hpc.theory.boltzmann.solver import ClassComputationError
from knotsky_hpc.theory.reusable_solve import describe_reuse_obstacle
from knotsky_hpc.theory.reusing_backend import ReusingClassBackend


@dataclass(frozen=True)
class ReusedLikelihood(ExactLikelihood):
    """An `ExactLikelihood` that caches the transfer functions of recent cosmologies. See `theory.reusable_solve`."""

    theory: ReusingClassBackend

    @override
    def make_semi_fast_block(self) -> SemiFastBlock | None:
        """Return the spectrum's and the likelihoods' parameters, which the sampler can vary at a fixed cosmology.

        The result is None if the cosmology is fixed, because every step is then as cheap as these.
        """
        rows, spectrum_rows = self.layout.parameters.free_rows, self.layout.spectrum_rows
        column_count = sum(row >= spectrum_rows.start for row in rows)
        changes_spectrum = self.hemispheres or any(spectrum_rows.start <= row < spectrum_rows.stop for row in rows)
        if describe_reuse_obstacle(self.theory) or not changes_spectrum or column_count == len(rows):
            return None
        return SemiFastBlock(column_count, self.is_reusable)

    def is_reusable(self, unit_points: Array) -> Mask:
        """Return whether each point's ln L follows from a solve, and needs no whole CLASS run. Shape (point_count,)."""
        values = self.layout.parameters.transform_unit_points(unit_points)
        return np.array([self._has_solve(point) for point in values.T], dtype=bool)

    def _has_solve(self, point: Array) -> bool:
        spectrum = self.layout.spectrum
        try:
            named_values = self.compute_named_values(point)
            values = self.select_spectrum_values(named_values)
            solution = self.theory.solve_cosmology(named_values)
            return solution.find_solve(partial(spectrum, values), spectrum.has_tensors(values)) is not None
        except ClassComputationError:
            return False
