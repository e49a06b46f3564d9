"""h, H0 and theta_s_100: one degree of freedom, of which an analysis samples one form and derives the others."""

from collections.abc import Collection, Mapping
from functools import lru_cache

import numpy as np

from knotsky_hpc.foundations.arrays import Array
from knotsky_hpc.theory.acoustic_angle import AcousticAngle, compute_exact_angle, solve_exact_h
from knotsky_hpc.theory.boltzmann.extension import CosmologyExtension
from knotsky_hpc.theory.coordinates import H_ROW

type _CosmologyKey = tuple[tuple[str, float], ...]

ANGLE_NAME = "theta_s_100"
HUBBLE_NAMES = ("h", "H0", ANGLE_NAME)
FIDUCIAL_HUBBLE_VALUES = {"h": 0.6732117, "H0": 67.32117, ANGLE_NAME: 1.041883}
"""At Planck's best fit. The angle is CLASS's for that cosmology."""


def convert_to_h(sampled_name: str, rows: Array, angle: AcousticAngle) -> Array:
    """Return cosmologies (parameter_count, point_count) with h in the row that holds `sampled_name` in `rows`."""
    if sampled_name == "h":
        return rows
    cosmology = rows.astype(float)
    if sampled_name == "H0":
        cosmology[H_ROW] /= 100
    else:
        cosmology[H_ROW] = angle.solve_h(cosmology, cosmology[H_ROW])
    return cosmology


def convert_from_h(name: str, cosmology: Array, angle: AcousticAngle) -> Array:
    """Return one of `HUBBLE_NAMES`, of shape (point_count,), for cosmologies that hold h."""
    if name == ANGLE_NAME:
        return angle.compute_angle(cosmology)
    return np.asarray(cosmology[H_ROW] * (100 if name == "H0" else 1))


def add_exact_hubble_values(
    point: Mapping[str, float], extension: CosmologyExtension, required: Collection[str] = ()
) -> dict[str, float]:
    """Return a point that has one of `HUBBLE_NAMES` with h added, and with the others that are `required`, by CLASS.

    Raises `ClassComputationError` where CLASS finds no solution.
    """
    values = dict(point)

    def make_key() -> _CosmologyKey:
        return tuple(extension.select_scalar_cosmology({"h": 0.0} | values).items())

    if "h" not in values:
        values["h"] = values["H0"] / 100 if "H0" in values else _solve_h(make_key(), extension, values[ANGLE_NAME])
    if "H0" in required:
        values.setdefault("H0", 100 * values["h"])
    if ANGLE_NAME in required and ANGLE_NAME not in values:
        values[ANGLE_NAME] = _compute_angle(make_key(), extension)
    return values


# Both are cached, because they would dominate a step in P(k) at a fixed cosmology.
@lru_cache(maxsize=8)
def _solve_h(cosmology: _CosmologyKey, extension: CosmologyExtension, theta_s_100: float) -> float:
    return solve_exact_h(dict(cosmology), extension, theta_s_100)


@lru_cache(maxsize=8)
def _compute_angle(cosmology: _CosmologyKey, extension: CosmologyExtension) -> float:
    return compute_exact_angle(dict(cosmology), extension)
