"""The interface that the emulated and the exact likelihood share."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from knotsky_hpc.datasets.joint import JointLikelihood
from knotsky_hpc.foundations.arrays import Array
from knotsky_hpc.model.hemispheres import HemisphereSplit
from knotsky_hpc.model.layout import ParameterLayout
from knotsky_hpc.sampling.problem import FastLogLikelihood, FastParameterBlock, SemiFastBlock
from knotsky_hpc.theory.class_backend import ClassBackend


@dataclass(frozen=True)
class ModelLikelihood(ABC):
    """ln L as a function of a model's parameters.

    `values` have the shape (parameter_count, point_count) and include the fixed parameters. `unit_points` have the
    shape (point_count, ndim), with one column for each free parameter and each ordered group already sorted.
    """

    is_exact: ClassVar[bool]
    """Whether ln L comes from CLASS and each data set's own code, and so needs no verification."""

    layout: ParameterLayout
    data: JointLikelihood
    theory: ClassBackend
    hemispheres: HemisphereSplit | None

    @abstractmethod
    def compute_terms(self, values: Array) -> Array:
        """Return the terms of ln L, shape (term_count, point_count), in the order of `Model.term_names`."""

    @abstractmethod
    def cache_slow_terms(self, unit_points: Array) -> FastLogLikelihood:
        """Compute the theory at `unit_points`, and return ln L for changes of the nuisance parameters alone."""

    def compute_ln_l(self, unit_points: Array) -> Array:
        """Return ln L at points of the unit cube, shape (point_count,)."""
        return np.asarray(self.compute_terms(self.layout.parameters.transform_unit_points(unit_points)).sum(axis=0))

    def make_semi_fast_block(self) -> SemiFastBlock | None:
        """Return the block of parameters that are much cheaper to vary than the cosmology, if there is one."""
        return None

    def make_fast_block(self) -> FastParameterBlock | None:
        """Return the block of nuisance parameters that the sampler can vary at fixed spectra (Lewis 2013).

        The result is None for fewer than two, because a single one saves no more than caching the spectra costs.
        """
        # The difference between the hemispheres is listed with the nuisance parameters, but it changes the spectra.
        if self.hemispheres:
            return None
        # A parameter that a likelihood shares with the spectrum or the cosmology has an earlier row, and is slow.
        column_count = sum(row >= self.layout.spectrum_rows.stop for row in self.layout.parameters.free_rows)
        return FastParameterBlock(column_count, self.cache_slow_terms) if column_count > 1 else None
