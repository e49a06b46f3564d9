"""CLASS as a theory backend that solves each cosmology once, for any number of primordial spectra.

Whether a point is computed from a solve or by a whole CLASS run depends on the point alone. The cache of solves changes
only the time that it takes.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from functools import lru_cache
from typing import Self, override

import numpy as np

from knotsky_hpc.foundations.windows import Spectra
from knotsky_hpc.primordial.interface import LogPowerFunction
from knotsky_hpc.theory.boltzmann.extension import TENSOR_PARAMETERS
from knotsky_hpc.theory.boltzmann.transfer import UnsupportedSolveError
from knotsky_hpc.theory.class_backend import ClassBackend, ClassSolution
from knotsky_hpc.theory.reusable_solve import (
    ReusableSolve,
    compute_reused_spectra,
    describe_reuse_obstacle,
    find_reusable_points,
    get_solve_key,
    solve_reusable,
)

# A Markov chain returns to its current cosmology after a few rejected proposals.
_CACHED_SOLVE_COUNT = 8


@dataclass(frozen=True)
class ReusingClassBackend(ClassBackend):
    """A `ClassBackend` for which a new P(k) at a recent cosmology costs milliseconds."""

    @classmethod
    def from_reference(cls, reference: ClassBackend) -> Self:
        """Return the backend that computes the same spectra as `reference`."""
        return cls(**{each.name: getattr(reference, each.name) for each in fields(reference)})

    @override
    def solve_cosmology(self, values: Mapping[str, float]) -> ReusedSolution:
        return ReusedSolution(self, values)


@dataclass(frozen=True)
class ReusedSolution(ClassSolution):
    """A `ClassSolution` that computes its spectra from a `ReusableSolve` wherever that is exact."""

    def find_solve(self, log_power: LogPowerFunction, has_tensors: bool) -> ReusableSolve | None:
        """Return `load_solve`, or None if the spectrum `log_power`, a batch of one, needs a whole CLASS run."""
        is_reusable = not describe_reuse_obstacle(self.backend) and find_reusable_points(self.backend, log_power, 1)[0]
        return self.load_solve(has_tensors) if is_reusable else None

    def load_solve(self, has_tensors: bool) -> ReusableSolve | None:
        """Return this cosmology's solve, from the cache of this process if possible.

        Returns None if `solve_reusable` raises UnsupportedSolveError.
        Raises ClassComputationError if CLASS rejects the cosmology.
        """
        return _solve_cached(_SolveRequest(get_solve_key(self.backend, self.cosmology, has_tensors), self, has_tensors))

    @override
    def compute_all_spectra(
        self, log_power: LogPowerFunction, tensor_log_power: LogPowerFunction | None = None
    ) -> Spectra:
        if (solve := self.find_solve(log_power, tensor_log_power is not None)) is None:
            return super().compute_all_spectra(log_power, tensor_log_power)
        varied_names = TENSOR_PARAMETERS.intersection(self.backend.extension.varied)
        tensor_values = {name: np.array([self.cosmology[name]]) for name in varied_names}
        batch = compute_reused_spectra(self.backend, solve, log_power, 1, tensor_log_power, tensor_values)
        return {name: values[0] for name, values in batch.items()}


@dataclass(frozen=True)
class _SolveRequest:
    """The arguments of `solve_reusable`, which compare and hash by `key` alone."""

    key: str
    solution: ClassSolution = field(compare=False)
    has_tensors: bool = field(compare=False)


@lru_cache(maxsize=_CACHED_SOLVE_COUNT)
def _solve_cached(request: _SolveRequest) -> ReusableSolve | None:
    try:
        return solve_reusable(request.solution.backend, request.solution.cosmology, request.has_tensors)
    except UnsupportedSolveError:
        return None
