"""What an emulator is trained for: its parameter ranges, multipoles and resolution."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any

import numpy as np

from knotsky_hpc.foundations.arrays import Array
from knotsky_hpc.foundations.storage.formats import from_record, stored_as, to_record
from knotsky_hpc.theory.boltzmann.configuration import ClassConfiguration
from knotsky_hpc.theory.boltzmann.extension import CosmologyExtension
from knotsky_hpc.theory.coordinates import BACKGROUND_ROWS, BASE_COORDINATES

DEFAULT_LNK_SPACING = 0.05
_REQUIRED_KEYS = ("regions", "lmax", "spacing")
Corner = tuple[float, ...]
"""The lower or the upper bounds of a box."""


@dataclass(frozen=True)
class TrainingRegion:
    """A box in an emulator's coordinates, with `cosmology_count` training points: `points`, or else a Sobol sample."""

    low: Annotated[Corner, stored_as("low")]
    high: Annotated[Corner, stored_as("high")]
    cosmology_count: Annotated[int, stored_as("cosmologies")]
    points: Annotated[tuple[Corner, ...], stored_as("points")] = ()


@dataclass(frozen=True)
class EmulatorSpecification:
    """Everything that determines a trained emulator, apart from the version of CLASS.

    Attributes
    ----------
    regions
        The first is where the emulator is valid. Each later one lies inside it, and has more weight in the fit.
    lmax
        The last multipole.
    spacing
        The spacing in ln k of the nodes that represent P(k).
    extension
        The parameters beyond omega_b, omega_cdm, h and tau.
    bb
        Whether BB is emulated.
    resolution_factor
        The factor by which the sampling in k and l is finer than the default.
    is_incremental
        Whether only the difference from the shipped emulator is fitted, which needs far fewer cosmologies.
    """

    regions: Annotated[tuple[TrainingRegion, ...], stored_as("regions")]
    lmax: Annotated[int, stored_as("lmax")]
    spacing: Annotated[float, stored_as("spacing")] = DEFAULT_LNK_SPACING
    extension: Annotated[CosmologyExtension, stored_as("physics")] = field(default_factory=CosmologyExtension)
    bb: Annotated[bool, stored_as("bb")] = False
    resolution_factor: Annotated[int, stored_as("fineness")] = 1
    is_incremental: Annotated[bool, stored_as("based")] = False

    @property
    def valid_region(self) -> TrainingRegion:
        """The region in which the emulator is valid."""
        return self.regions[0]

    @property
    def coordinates(self) -> tuple[str, ...]:
        """The names of the coordinates, in row order."""
        return (*BASE_COORDINATES, *self.extension.varied)

    @property
    def spectra(self) -> tuple[str, ...]:
        """The names of the emulated CMB spectra."""
        return ("tt", "te", "ee", "pp", "bb") if self.bb else ("tt", "te", "ee", "pp")

    @property
    def class_configuration(self) -> ClassConfiguration:
        """How CLASS is run at the training points."""
        return ClassConfiguration.from_requirements(self.extension, self.lmax, self.bb, self.resolution_factor)

    @property
    def region_weight_ratio(self) -> float:
        """The weight in the fit of each region's points, relative to those of the previous region."""
        return 20.0 if self.is_incremental else 3.0

    @property
    def is_refinement_only(self) -> bool:
        """Whether it differs from the shipped emulator only in resolution, so that their power-law spectra agree."""
        return self.is_incremental and not (self.extension or self.class_configuration.has_accurate_lensing)

    def to_description(self) -> dict[str, Any]:
        """Return the stored form, which omits optional keys at their defaults."""
        record, defaults = to_record(self), to_record(EmulatorSpecification((), 0))
        for region in record["regions"]:
            if not region["points"]:
                del region["points"]
        return {key: value for key, value in record.items() if key in _REQUIRED_KEYS or value != defaults[key]}

    @classmethod
    def from_description(cls, description: Mapping[str, Any]) -> EmulatorSpecification:
        """Invert `to_description`."""
        return from_record(cls, description)

    def generate_training_points(self, region_index: int) -> list[tuple[Array, bool]]:
        """Return each training point of a region, of shape (coordinate_count,), and whether halofit is run there."""
        from scipy.stats import qmc

        region = self.regions[region_index]
        low, high, points = np.array(region.low), np.array(region.high), np.array(region.points)
        if not region.points:
            unit = qmc.Sobol(len(low), rng=region_index).random_base2(int(np.log2(region.cosmology_count)) + 1)
            unit = unit[: region.cosmology_count]
            if region_index == 0:
                # A polynomial fit is least accurate near the boundary, so the points are denser there.
                unit = (unit + np.sin(np.pi / 2 * unit) ** 2) / 2
            points = low + (high - low) * unit
            # The densities and h are sampled uniformly in their logarithms.
            rows = BACKGROUND_ROWS
            points[:, rows] = low[rows] * (high[rows] / low[rows]) ** unit[:, rows]
        halofit_count = 1 if self.is_refinement_only else max(3 * len(points) // 8, 6 if self.is_incremental else 10)
        return [(point, index < halofit_count) for index, point in enumerate(points)]


SHIPPED_SPECIFICATION = EmulatorSpecification(
    regions=(
        TrainingRegion((0.0125, 0.058, 0.35, 0.01, 2.7, 0.85), (0.028, 0.25, 1.1, 0.22, 3.5, 1.08), 256),
        # The prior of Knotted Sky I, and then the neighbourhood of Planck's posterior.
        TrainingRegion((0.020, 0.1, 0.55, 0.02, 2.8, 0.9), (0.025, 0.2, 0.85, 0.20, 3.4, 1.03), 96),
        TrainingRegion((0.021, 0.11, 0.62, 0.02, 2.95, 0.93), (0.0238, 0.131, 0.73, 0.11, 3.17, 1.0), 64),
    ),
    lmax=4000,
)
