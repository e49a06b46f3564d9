"""The parameters of an analysis: their priors, their rows, and the map from the unit cube."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product

import numpy as np

from knotsky_hpc.foundations.arrays import Array, Indices
from knotsky_hpc.foundations.priors import Fixed, LogUniform, Normal, Periodic, Prior
from knotsky_hpc.theory.acoustic_angle import AcousticAngle
from knotsky_hpc.theory.boltzmann.extension import CosmologyExtension
from knotsky_hpc.theory.boltzmann.solver import COSMOLOGY_NAMES
from knotsky_hpc.theory.coordinates import H_ROW
from knotsky_hpc.theory.emulator.specification import SHIPPED_SPECIFICATION
from knotsky_hpc.theory.hubble import ANGLE_NAME, FIDUCIAL_HUBBLE_VALUES, HUBBLE_NAMES, convert_from_h, convert_to_h

# An emulator covers a Gaussian prior out to this many standard deviations.
_EMULATOR_RANGE_SIGMA = 6.0
# The limits of the range of h that a prior on theta_s_100 implies, and the relative margin that is added to it.
_H_LIMITS, _H_MARGIN = (0.2, 2.0), 0.02


@dataclass(frozen=True)
class ParameterSpace:
    """The parameter space of an analysis.

    An array of *values* has one row for each parameter, fixed ones included, and one column for each point. An array of
    *unit points* has one row for each point, and one column for each of the ndim free parameters.

    Attributes
    ----------
    priors
        One for each row of an array of values: the cosmology, then the spectrum, then nuisance parameters. A parameter
        that several components read has one row, that of its first. The third row is h, H0 or theta_s_100.
    ordered_groups
        Groups of parameters whose values must increase.
    extension
        The cosmological parameters beyond omega_b, omega_cdm, h and tau.
    user_specified
        The parameters whose prior the user gave, by name or by family. All others have a default prior.
    notes
        Remarks on these priors, which are copied to the result.
    """

    priors: Mapping[str, Prior]
    ordered_groups: tuple[tuple[str, ...], ...]
    extension: CosmologyExtension = field(default_factory=CosmologyExtension)
    user_specified: frozenset[str] = frozenset()
    notes: tuple[str, ...] = ()

    @cached_property
    def cosmology_names(self) -> tuple[str, ...]:
        """The names of the first rows: the base cosmology, and those extension parameters that vary."""
        return tuple(self.priors)[: len(COSMOLOGY_NAMES) + len(self.extension.varied)]

    def compute_cosmology(self, values: Array, angle: AcousticAngle) -> Array:
        """Return the rows omega_b, omega_cdm, h, tau and `extension.varied`, whichever form of h is sampled."""
        return convert_to_h(self.cosmology_names[H_ROW], values[: len(self.cosmology_names)], angle)

    def select_values(self, names: Iterable[str], values: Array, angle: AcousticAngle) -> dict[str, Array]:
        """Return the row of `values` for each name. A form of h that is not sampled is computed."""
        return {
            name: values[self.rows[name]]
            if name in self.rows
            else convert_from_h(name, self.compute_cosmology(values, angle), angle)
            for name in names
        }

    def select_priors(self, names: Iterable[str]) -> dict[str, Prior]:
        """Return the prior of each name. A form of h that is not sampled has none, and is fixed at Planck's value."""
        return {name: self.priors.get(name) or Fixed(FIDUCIAL_HUBBLE_VALUES[name]) for name in names}

    @cached_property
    def cosmology_bounds(self) -> tuple[Array, Array]:
        """The finite lower and upper corners of the prior, in the rows of `compute_cosmology`."""
        angle = AcousticAngle(self.extension)
        bounds = np.array([_get_finite_range(name, self.priors[name]) for name in self.cosmology_names], dtype=float)
        h = self.compute_cosmology(np.array(list(product(*bounds))).T, angle)[H_ROW]
        bounds[H_ROW] = h.min(), h.max()
        if self.cosmology_names[H_ROW] == ANGLE_NAME:
            bounds[H_ROW] = np.clip(bounds[H_ROW], *_H_LIMITS) * [1 - _H_MARGIN, 1 + _H_MARGIN]
            if angle.is_approximate:
                # No emulator yet gives the dependence of h on the extension parameters.
                shipped = SHIPPED_SPECIFICATION.valid_region
                bounds[H_ROW] = min(bounds[H_ROW, 0], shipped.low[H_ROW]), max(bounds[H_ROW, 1], shipped.high[H_ROW])
        return bounds[:, 0], bounds[:, 1]

    @cached_property
    def free_names(self) -> list[str]:
        """The parameters that are sampled, in the order of the unit cube's columns."""
        return [name for name, prior in self.priors.items() if not isinstance(prior, Fixed)]

    @cached_property
    def rows(self) -> dict[str, int]:
        """The row of each parameter in an array of values."""
        return {name: row for row, name in enumerate(self.priors)}

    @cached_property
    def free_rows(self) -> list[int]:
        """The row of each of `free_names`."""
        return [self.rows[name] for name in self.free_names]

    @cached_property
    def ordered_columns(self) -> tuple[tuple[int, ...], ...]:
        """The unit-cube columns of each of `ordered_groups`."""
        return tuple(tuple(map(self.free_names.index, group)) for group in self.ordered_groups)

    @cached_property
    def gaussian_columns(self) -> tuple[int, ...]:
        """The unit-cube columns of the parameters that have a Gaussian prior."""
        return tuple(column for column, name in enumerate(self.free_names) if isinstance(self.priors[name], Normal))

    @cached_property
    def periodic_columns(self) -> tuple[int, ...]:
        """The unit-cube columns of the periodic parameters."""
        return tuple(column for column, name in enumerate(self.free_names) if isinstance(self.priors[name], Periodic))

    def transform_unit_points(self, unit_points: Array) -> Array:
        """Apply the quantile function of each prior.

        Parameters
        ----------
        unit_points
            Shape (point_count, ndim), in [0, 1], with each group of `ordered_columns` already sorted.

        Returns
        -------
        Values of shape (parameter_count, point_count).
        """
        columns, low, width = self._affine_transform
        values = unit_points.T[columns] * width + low if self.free_names else np.repeat(low, len(unit_points), axis=1)
        for column, prior in self._nonlinear_priors.items():
            values[self.free_rows[column]] = prior(unit_points[:, column])
        return values

    @cached_property
    def _nonlinear_priors(self) -> dict[int, Normal | LogUniform]:
        priors = (self.priors[name] for name in self.free_names)
        return {column: prior for column, prior in enumerate(priors) if isinstance(prior, Normal | LogUniform)}

    @cached_property
    def _affine_transform(self) -> tuple[Indices, Array, Array]:
        """Each row's column of the unit cube, and its offset and slope there if its prior is uniform or fixed."""
        columns = np.zeros(len(self.priors), dtype=np.intp)
        columns[self.free_rows] = np.arange(len(self.free_names))
        priors = self.priors.values()
        bounds = np.array([(0, 0) if isinstance(prior, Normal) else (prior.low, prior.high) for prior in priors], float)
        return columns, bounds[:, :1], np.diff(bounds)

    def insert_fixed_values(self, free_values: Array) -> Array:
        """Return values (parameter_count, point_count) from those of the free parameters (point_count, ndim)."""
        values = np.repeat([[prior.low] for prior in self.priors.values()], len(free_values), axis=1).astype(float)
        values[self.free_rows] = free_values.T
        return values


def _get_finite_range(name: str, prior: Prior) -> tuple[float, float]:
    if not isinstance(prior, Normal):
        return prior.low, prior.high
    low, high = (
        max(prior.low, prior.mean - _EMULATOR_RANGE_SIGMA * prior.sd),
        min(prior.high, prior.mean + _EMULATOR_RANGE_SIGMA * prior.sd),
    )
    # The emulator is a series in the logarithms of these parameters, so it cannot reach zero.
    return (max(low, prior.median / 4) if name in ("omega_b", "omega_cdm", *HUBBLE_NAMES) else low), high
