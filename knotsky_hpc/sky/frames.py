"""Rotations between the Galactic, ecliptic and equatorial frames, at the epoch J2000."""

import numpy as np

from knotsky_hpc.foundations.arrays import Array


def to_unit_vector(longitude: float, latitude: float) -> Array:
    """Return the unit vector, of shape (3,), at these coordinates in degrees."""
    lon, lat = np.radians([longitude, latitude])
    return np.array([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)])


def _make_axes(pole: Array) -> Array:
    """Return the axes, as rows in Galactic coordinates, of the frame with this `pole` and its x at the equinox."""
    equinox = to_unit_vector(96.33728, -60.18855)
    return np.array([equinox, np.cross(pole, equinox), pole])


# These agree with astropy's frames to 2e-6 rad. As constants, they keep each pixel's side of a cut reproducible.
_FROM_GALACTIC = {
    "galactic": np.eye(3),
    "ecliptic": _make_axes(to_unit_vector(96.38398, 29.81144)),
    "equatorial": _make_axes(to_unit_vector(122.93192, 27.12825)),
}


def get_rotation_matrix(source: str, target: str) -> Array:
    """Return the (3, 3) matrix from a vector's components in the frame `source` to those in the frame `target`."""
    return np.asarray(_FROM_GALACTIC[target] @ _FROM_GALACTIC[source].T)
