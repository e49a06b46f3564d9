"""An observed map with its mask, beam and noise, and the validation of its values and units."""

import re
from dataclasses import dataclass

import numpy as np

from knotsky_hpc.foundations.arrays import Array, Mask
from knotsky_hpc.foundations.errors import KnotskyError
from knotsky_hpc.sky.fits import UNSEEN, MapFile
from knotsky_hpc.sky.healpix import get_nside, sample_pixels

MICROKELVIN_PER_UNIT = {"K": 1e6, "mK": 1e3, "uK": 1.0}
# The CMB's anisotropy is 30 to 110 uK, or 2000 with the dipole. A wrong unit changes it by a factor of 1000.
_PLAUSIBLE_RMS_RANGE = (3.0, 3000.0)


@dataclass(frozen=True, eq=False)
class Observation:
    """A map and its instrument model. Maps are float32, in uK. Functions of l have the shape (4 nside + 1,)."""

    values: Array
    is_unseen: Mask
    """The pixels without data, whose value is zero."""
    mask: Array
    transfer: Array
    """The beam times the pixel window."""
    noise: Array
    """The noise spectrum N_l of the map, in uK^2, not deconvolved. Zero if there is a `half_difference`."""
    half_difference: Array | None
    """Half the difference of two independent splits of the data, which contains only noise."""


def find_unseen_pixels(values: Array) -> Mask:
    """Return which pixels hold HEALPix's sentinel for missing data."""
    return np.asarray(np.isfinite(values) & (values < UNSEEN / 2))


def check_finite_pixels(file: MapFile, is_unmasked: Mask) -> None:
    """Raise KnotskyError if an unmasked pixel is NaN or infinite."""
    if count := np.count_nonzero(is_unmasked & ~np.isfinite(file.values)):
        raise KnotskyError(
            f"{file.path} has NaN or infinity in {count} pixels that the masks keep. Mask them, or mark them as unseen."
        )


def get_microkelvin_per_unit(file: MapFile, is_unmasked: Mask, units: str | None) -> float:
    """Return the factor to uK, from `units` or else from the header. The rms must then be plausible for the CMB."""
    hint = 'Set units = "K", "mK" or "uK".'
    if not (unit_text := units or file.units):
        raise KnotskyError(f"The header of {file.path} does not state its units. {hint}")
    if (unit := parse_temperature_unit(unit_text)) is None:
        raise KnotskyError(
            f'{file.path} is in "{unit_text}", which is not a CMB temperature. Convert the map, or if its header is '
            'wrong, set units = "K", "mK" or "uK".'
        )
    low, high = np.quantile(sample_unmasked_values(file.values, is_unmasked), [0.16, 0.84])
    if not _PLAUSIBLE_RMS_RANGE[0] < (rms := (high - low) / 2 * MICROKELVIN_PER_UNIT[unit]) < _PLAUSIBLE_RMS_RANGE[1]:
        raise KnotskyError(
            f"In {unit}, as {'units' if units else 'its header'} says, {file.path} would vary by {rms:.3g} uK, "
            f"and the CMB varies by about 100. {hint}"
        )
    return MICROKELVIN_PER_UNIT[unit]


def parse_temperature_unit(text: str) -> str | None:
    """Return the key of `MICROKELVIN_PER_UNIT` for a spelling such as "K_CMB" or "mK, thermodynamic", or None."""
    normalised = re.sub(r"[\W_]|cmb|thermodynamic|thermo", "", text.casefold()).replace("kelvin", "k")
    return {"k": "K", "mk": "mK", "millik": "mK", "uk": "uK", "muk": "uK", "microk": "uK", "\u03bck": "uK"}.get(
        normalised
    )


def sample_unmasked_values(values: Array, is_unmasked: Mask) -> Array:
    """Return a seeded uniform sample of the unmasked values of a map."""
    pixels = sample_pixels(get_nside(values), 100_000)
    return values[pixels[is_unmasked[pixels]]] if is_unmasked[pixels].any() else values[is_unmasked]
