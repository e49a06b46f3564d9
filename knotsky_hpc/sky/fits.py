"""HEALPix maps in FITS files."""

import math
import re
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from astropy.io import fits

from knotsky_hpc.foundations.arrays import Array
from knotsky_hpc.foundations.errors import KnotskyError, suggest_name
from knotsky_hpc.foundations.storage.atomic import write_atomically
from knotsky_hpc.sky.healpix import get_nside, iterate_pixel_chunks, make_grid, sample_pixels

MAX_NSIDE = 2048
UNSEEN = -1.6375e30
_FRAMES = {"G": "galactic", "E": "ecliptic", "C": "equatorial", "Q": "equatorial"}


@dataclass(frozen=True, eq=False)
class MapFile:
    """One column of a file in RING order, with its metadata. A field is None if the header does not state it."""

    path: Path
    values: Array
    """Unseen pixels hold `UNSEEN` or less."""
    units: str | None
    coordinates: str | None
    fwhm: float | None
    """In arcmin."""


@contextmanager
def open_fits_tables(path: Path, description: str) -> Iterator[list[Any]]:
    """Yield the table extensions of a FITS file. `description` names its expected content, for error messages."""
    try:
        # astropy's warnings about a broken file would only duplicate the error below.
        with warnings.catch_warnings(action="ignore"), path.open("rb") as stream, fits.open(stream) as hdus:
            yield [hdu for hdu in hdus if isinstance(hdu, fits.BinTableHDU | fits.TableHDU)]
    except (OSError, ValueError, TypeError, EOFError, fits.VerifyError) as error:
        cause = getattr(error, "strerror", None) or "it is not a complete FITS file"
        raise KnotskyError(f"{path} is not a {description}: {cause}.") from None


def read_map(path: Path, column: int | str | None = None, ordering: str | None = None) -> MapFile:
    """Read one column of a full-sky or partial HEALPix map.

    Parameters
    ----------
    path
        A FITS file.
    column
        A name, or a number counted from 1. By default the first column of values.
    ordering
        "RING" or "NESTED", which overrides the header.

    Returns
    -------
    The map in RING order and in the file's units. Pixels that a partial map omits are `UNSEEN`.
    """
    with open_fits_tables(path, "HEALPix map") as tables:
        if not tables:
            raise KnotskyError(f"{path} is not a HEALPix map: it holds no table.")
        table, header = tables[0], tables[0].header
        is_partial = str(header.get("INDXSCHM", "")).upper() == "EXPLICIT" or table.columns[0].name.upper() == "PIXEL"
        selected = _select_column(path, table.columns[1:] if is_partial else table.columns, column)
        stored = table.data[selected.name]
        values = stored.astype(np.promote_types(stored.dtype.newbyteorder("="), np.float32)).ravel()
        if values.dtype.kind != "f":
            raise KnotskyError(f'{path} is not a HEALPix map: its column "{selected.name}" holds no real numbers.')
        nside = _read_nside(path, header, None if is_partial else len(values))
        if isinstance(sentinel := header.get("BAD_DATA"), int | float) and sentinel > UNSEEN / 2:
            values[values == sentinel] = UNSEEN
        if is_partial:
            values = _expand_partial_map(path, nside, table.data.field(0).ravel(), values)
        coordsys = str(header.get("COORDSYS", "")).strip().upper()
        frame = "equatorial" if coordsys.startswith("EQ") else _FRAMES.get(coordsys[:1])
        units, fwhm = selected.unit or header.get("BUNIT") or None, _read_fwhm(header)
    return MapFile(
        path, _convert_to_ring(path, values, ordering or str(header.get("ORDERING", ""))), units, frame, fwhm
    )


def write_map(path: Path, values: Array, fwhm: float | None, cards: Mapping[str, str | float]) -> None:
    """Write a Galactic temperature map in uK, with its beam's `fwhm` in arcmin and additional header `cards`."""
    table = fits.BinTableHDU.from_columns([fits.Column("I_STOKES", "E", "uK_CMB", array=values)])
    table.header.update(
        PIXTYPE="HEALPIX",
        ORDERING="RING",
        COORDSYS="G",
        NSIDE=get_nside(values),
        INDXSCHM="IMPLICIT",
    )
    if fwhm is not None:
        table.header["FWHM"] = (fwhm, "[arcmin] Gaussian beam")
    table.header.update({f"HIERARCH {key}": value for key, value in cards.items()})
    with write_atomically(path) as temporary:
        table.writeto(temporary)


def _select_column(path: Path, columns: Any, key: int | str | None) -> Any:
    names = [column.name for column in columns]
    if isinstance(key, str):
        if key.upper() not in (upper_names := [name.upper() for name in names]):
            raise KnotskyError(f'{path} has no column "{key}". {suggest_name(key, names)}')
        return columns[upper_names.index(key.upper())]
    if (key or 1) > len(names):
        raise KnotskyError(f"{path} has no column {key or 1}: it has {len(names)}, counted from 1.")
    return columns[(key or 1) - 1]


def _read_nside(path: Path, header: Any, pixel_count: int | None) -> int:
    nside = int(header.get("NSIDE", math.isqrt((pixel_count or 0) // 12)))
    if pixel_count is None and nside < 1:
        raise KnotskyError(f"{path} is not a HEALPix map: it lists pixels, but its header has no NSIDE.")
    if nside < 1 or pixel_count not in (None, 12 * nside**2):
        expected = f"the {12 * nside**2} of its NSIDE" if "NSIDE" in header else "12 Nside^2 for any Nside"
        raise KnotskyError(f"{path} is not a HEALPix map: it holds {pixel_count} values, which is not {expected}.")
    if nside > MAX_NSIDE:
        raise KnotskyError(f"{path} has Nside {nside}, and the limit is {MAX_NSIDE}. Degrade it first.")
    return nside


def _expand_partial_map(path: Path, nside: int, pixels: Any, values: Array) -> Array:
    if pixels.dtype.kind not in "iu" or ((pixels < 0) | (pixels >= 12 * nside**2)).any():
        raise KnotskyError(f"{path} is not a HEALPix map: its first column does not hold pixels of Nside {nside}.")
    full_map = np.full(12 * nside**2, UNSEEN, values.dtype)
    full_map[pixels] = values
    return full_map


def _read_fwhm(header: Any) -> float | None:
    """Return the beam's FWHM in arcmin. Programs differ in its unit, so a card that names none is ignored."""
    for key in ("FWHM", "BEAMSIZE", "RESOLN"):
        if isinstance(header.get(key), int | float) and (unit := re.search("arcmin|deg", header.comments[key].lower())):
            return float(header[key]) * (60 if unit[0] == "deg" else 1)
    return None


def _convert_to_ring(path: Path, values: Array, ordering: str) -> Array:
    nside, ordering = get_nside(values), ordering.strip().upper()[:4]
    if ordering not in ("RING", "NEST"):
        raise KnotskyError(f'The header of {path} does not state its ORDERING. Set ordering = "RING" or "NESTED".')
    if nside & (nside - 1):
        if ordering == "NEST":
            raise KnotskyError(f'{path} cannot be NESTED, as Nside {nside} is not a power of 2. Set ordering = "RING".')
        return values
    other = "RING" if ordering == "NEST" else "NESTED"
    if _is_ordering_contradicted(values, ordering, other[:4]):
        raise KnotskyError(f'The values in {path} are not in the stated order. Set ordering = "{other}".')
    if ordering == "RING":
        return values
    return np.concatenate([values[make_grid(nside).ring2nest(pixels)] for pixels in iterate_pixel_chunks(nside)])


def _is_ordering_contradicted(values: Array, stated: str, other: str) -> bool:
    """Return whether the map is clearly smoother in the `other` ordering than in the `stated` one."""
    nside = get_nside(values)
    # A mask of whole rings or faces is smooth in either ordering. Other masks (up to 3 values) need a lower ratio.
    if np.count_nonzero(values[1:] != values[:-1]) < 4 * nside:
        return False
    max_roughness_ratio = 0.85 if len(np.unique(values[sample_pixels(nside, 1000)])) > 3 else 0.5
    return _measure_roughness(values, other) < max_roughness_ratio * _measure_roughness(values, stated)


def _measure_roughness(values: Array, ordering: str) -> float:
    """Return the mean difference in rank between neighbouring pixels. Ranks are robust to Galactic emission."""
    pixels = sample_pixels(get_nside(values), 50_000)
    centres, neighbours = values[pixels], values[make_grid(get_nside(values), ordering).neighbors(pixels)]
    sorted_values = np.sort(centres)
    return float(
        np.abs(np.searchsorted(sorted_values, neighbours) - np.searchsorted(sorted_values, centres)[:, None]).mean()
    )
