"""The mask that a map's settings describe, and the coordinate frames of the files that accompany the map."""

import numpy as np

from knotsky_hpc.config.maps import MapFileSettings, MapFormatSettings, MaskSettings
from knotsky_hpc.datasets.lookup import locate_file
from knotsky_hpc.datasets.maps.asymmetry import HEMISPHERE_SIGNS
from knotsky_hpc.foundations.arrays import Array
from knotsky_hpc.foundations.errors import KnotskyError
from knotsky_hpc.sky.fits import MapFile, read_map
from knotsky_hpc.sky.frames import get_rotation_matrix, to_unit_vector
from knotsky_hpc.sky.healpix import get_nside
from knotsky_hpc.sky.masks import make_hemisphere_mask, make_latitude_mask, resample_mask
from knotsky_hpc.sky.observation import find_unseen_pixels

# A mask that has been smoothed in harmonic space deviates from 0 and 1 by up to this much.
_RINGING_TOLERANCE = 0.01
_COORDINATES_HINT = 'Set coordinates = "galactic", "ecliptic" or "equatorial".'


def read_map_with_frame(name: str, settings: MapFormatSettings) -> tuple[MapFile, str | None]:
    """Return the file `name` and its coordinate frame, which is None if neither its header nor `settings` gives it."""
    file = read_map(locate_file(name), settings.column, settings.ordering)
    if file.coordinates and settings.coordinates and file.coordinates != settings.coordinates:
        raise KnotskyError(
            f"The header of {file.path} states that it is {file.coordinates}, "
            f'but coordinates = "{settings.coordinates}". Correct the header or the setting.'
        )
    return file, file.coordinates or settings.coordinates


def read_auxiliary_map(
    settings: MapFileSettings, map_frame: str | None, default_frame: str | None
) -> tuple[MapFile, Array | None]:
    """Read a mask or a template for a map in `map_frame`. A file that states no frame is in `default_frame`.

    Returns
    -------
    The file, and the rotation matrix (3, 3) from its frame to `map_frame`, or None if the frames are the same.
    """
    file, file_frame = read_map_with_frame(settings.file, settings)
    if (file_frame := file_frame or default_frame) == map_frame:
        return file, None
    if map_frame is None:
        raise KnotskyError(
            f"{file.path} is {file_frame}, but the map's header does not state its COORDSYS. {_COORDINATES_HINT}"
        )
    if file_frame is None:
        raise KnotskyError(
            f"The map is {map_frame}, but the header of {file.path} does not state its COORDSYS. {_COORDINATES_HINT}"
        )
    return file, get_rotation_matrix(file_frame, map_frame)


def build_combined_mask(
    settings: MaskSettings, nside: int, map_frame: str | None, default_frame: str | None, keep_resolution: bool = False
) -> Array:
    """Multiply the mask files, the Galactic latitude cut and the hemisphere cut.

    Parameters
    ----------
    map_frame, default_frame
        The frame of the result, and that of a mask file that states none.
    keep_resolution
        Whether to raise `nside` to the highest Nside of the mask files.

    Returns
    -------
    Weights in [0, 1], as float32 of shape (12 nside^2,) in RING order.
    """
    files = [read_auxiliary_map(mask_settings, map_frame, default_frame) for mask_settings in settings.masks]
    if keep_resolution:
        nside = max([nside, *(get_nside(file.values) for file, _ in files)])
    mask = np.ones(12 * nside**2, np.float32)
    for file, rotation in files:
        mask *= resample_mask(_convert_to_mask(file), nside, rotation)
    if settings.galactic_cut:
        mask *= make_latitude_mask(nside, compute_pole("galactic", map_frame), settings.galactic_cut)
    if sign := HEMISPHERE_SIGNS.get(settings.hemisphere):
        mask *= make_hemisphere_mask(nside, compute_pole(settings.axis, map_frame) * sign)
    if not mask.any():
        raise KnotskyError(f"Together, the masks and cuts keep no pixel at Nside {nside}.")
    return mask


def compute_pole(axis: str | list[float], map_frame: str | None) -> Array:
    """Return the north pole of `axis`, as a unit vector (3,) in `map_frame`.

    `axis` is the name of a frame, or the pole's Galactic [longitude, latitude] in degrees.
    """
    if map_frame is None:
        raise KnotskyError(f"A cut needs the map's COORDSYS, which its header does not state. {_COORDINATES_HINT}")
    if isinstance(axis, str):
        return get_rotation_matrix(axis, map_frame)[:, 2]
    return get_rotation_matrix("galactic", map_frame) @ to_unit_vector(*axis)


def _convert_to_mask(file: MapFile) -> Array:
    """Check that the file holds a mask, and return it with unseen pixels masked and ringing clipped."""
    values = np.where(find_unseen_pixels(file.values), 0, file.values).astype(np.float32)
    if not (values.min() > -_RINGING_TOLERANCE and values.max() < 1 + _RINGING_TOLERANCE):
        raise KnotskyError(
            f"{file.path} is not a mask: its values range from {values.min():.3g} to {values.max():.3g}, and not "
            "from 0 (masked) to 1 (kept). If the mask is in another column, set column."
        )
    if not values.max() > _RINGING_TOLERANCE:
        raise KnotskyError(f"The mask {file.path} keeps nothing. A mask is 1 where the sky is kept.")
    return np.where(values > _RINGING_TOLERANCE, np.minimum(values, 1), 0)
