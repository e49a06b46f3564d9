"""Read a beam b_l or a noise spectrum N_l from a text, .npy or FITS file."""

import re
from itertools import pairwise
from pathlib import Path
from typing import Literal

import numpy as np

from knotsky_hpc.foundations.arrays import Array
from knotsky_hpc.foundations.errors import KnotskyError
from knotsky_hpc.foundations.parsing.headings import Heading, is_multipole_heading
from knotsky_hpc.foundations.parsing.input_files import is_npy_file, read_npy, read_text
from knotsky_hpc.foundations.parsing.tables import TextTable, parse_table

MAX_CURVE_ELL = 100_000
_MAX_FILE_BYTES = 20_000_000

type CurveKind = Literal["beam", "noise"]
_DEFINITIONS = {"beam": "the temperature beam b_l, not squared", "noise": "the temperature noise C_l in uK^2"}
_VALUE_PATTERNS = {
    "beam": "(b(l|ell)?|beam|value)(tt?)?|tt?|temperature",
    "noise": "(n(l|ell)?|noise|(noise)?c(l|ell)|value)(tt?)?|tt?|temperature",
}
_OTHER_QUANTITY_PATTERN = (
    "(noise)?d(l|ell).*|(beam|noise|[bnc](l|ell)?)?(ee|bb|te|e|pol)|(err|sigma|std|var|log).*|.*(error|squared)"
)
_POWER_OR_SCALE = re.compile(r"(\^|\*\*)\{?-?\d|[l)]2|²|[%/]|1e|\bdb\b", re.IGNORECASE)
_OTHER_CURVE_PATTERNS = {"beam": "[nc](l|ell)(tt)?|noise", "noise": "b(l|ell)(tt?)?|beam"}


def read_curve(path: Path, kind: CurveKind) -> Array:
    """Read a function of l, with linear interpolation between the listed multipoles.

    A single column starts at l = 0. Otherwise the header identifies the columns of l and of the values; the default
    is the first two. The rows for l = 0 and 1 are optional.

    Parameters
    ----------
    path
        A text, .npy or FITS file.
    kind
        The expected quantity. A heading that names another quantity or unit is rejected.

    Returns
    -------
    Values of shape (lmax + 1,), indexed by l from 0, where lmax is the last l in the file.
    """
    if {".fits", ".fit"} & set(map(str.lower, path.suffixes)):
        rows = _read_fits_rows(path, kind)
    elif is_npy_file(path):
        rows = read_npy(path, _MAX_FILE_BYTES)
        if rows.shape[1] > 2:
            raise KnotskyError(f"{path} has shape {rows.shape}; expected a vector, or two columns: l and the value.")
    else:
        rows = _read_text_rows(path, kind)
    if len(rows) < 2:
        raise KnotskyError(f"{path} has {len(rows)} row of numbers; expected at least two rows of l and a value.")
    if not (is_finite := np.isfinite(rows).all(axis=1)).all():
        raise KnotskyError(f"{path}: row {is_finite.argmin() + 1} contains a NaN or an infinity.")
    if len(rows) > 2 and not (rows[:, -1] % 1).any() and rows[0, -1] <= 2 and (np.diff(rows[:, -1]) > 0).all():
        raise KnotskyError(f"{path}: the column of values holds increasing integers, so it is l or a row index.")
    if rows.shape[1] == 1:
        return rows[:, 0]
    ell, values = (rows if rows[0, 0] < rows[-1, 0] else rows[::-1]).T
    if (is_invalid := (ell % 1 != 0) | (np.diff(ell, prepend=-1) <= 0) | (ell > MAX_CURVE_ELL)).any():
        raise KnotskyError(
            f"{path}: the first column must be l, in order, as integers up to {MAX_CURVE_ELL} without thousands "
            f"separators, but it contains {ell[is_invalid][0]:g}."
        )
    if ell[0] > 2:
        raise KnotskyError(f"{path}: the rows start at l = {ell[0]:g}; expected l = 2 or below.")
    return np.asarray(np.interp(np.arange(ell[-1] + 1), ell, values))


def _read_fits_rows(path: Path, kind: CurveKind) -> Array:
    """Read the last table, which in Planck's maps is the beam."""
    # Astropy is slow to import, and text files do not need it.
    from knotsky_hpc.sky.fits import open_fits_tables

    with open_fits_tables(path, "table of a function of l") as extensions:
        if not extensions or extensions[-1].data.field(0).size > MAX_CURVE_ELL:
            raise KnotskyError(f"{path} has no table of a function of l with at most {MAX_CURVE_ELL:,} rows.")
        columns = extensions[-1].columns
        column_count = 2 if is_multipole_heading(columns[0].name) and len(columns) > 1 else 1
        value_column = columns[column_count - 1]
        _check_heading(path, f"{value_column.name} [{value_column.unit or ''}]".removesuffix(" []"), kind)
        fields = [extensions[-1].data.field(index).ravel() for index in range(column_count)]
        return np.column_stack(fields).astype(np.float64)


def _read_text_rows(path: Path, kind: CurveKind) -> Array:
    def is_heading(text: str) -> bool:
        patterns = (*_VALUE_PATTERNS.values(), _OTHER_QUANTITY_PATTERN)
        return is_multipole_heading(text) or bool(re.fullmatch("|".join(patterns), Heading.from_text(text).name))

    table = parse_table(path, read_text(path, _MAX_FILE_BYTES), is_heading, MAX_CURVE_ELL + 1)
    if table.header_mismatch:
        raise KnotskyError(f"{path}: {table.header_mismatch}")
    columns = _select_columns(table, kind)
    if table.header:
        _check_heading(path, table.header[columns[-1]], kind)
    if len(columns) == 1:
        _check_single_column(table, kind)
    return table.parse_numbers(columns)


def _check_single_column(table: TextTable, kind: CurveKind) -> None:
    """Reject a line that may be a missing or malformed value, since the position of each value gives its l."""
    line_numbers, previous_line = table.line_numbers, table.preamble.rpartition("\n")[2].strip()
    suspect_lines = [before + 1 for before, after in pairwise(line_numbers) if after > before + 1]
    is_value_heading = re.fullmatch(_VALUE_PATTERNS[kind], Heading.from_text(previous_line).name)
    if not is_value_heading and re.fullmatch(r"(?!#)(.*\d.*|\W+)", previous_line):
        suspect_lines.insert(0, line_numbers[0] - 1)
    if suspect_lines:
        raise KnotskyError(
            f"{table.path}, line {suspect_lines[0]}: the value is missing or is not a number. Without a column of l, "
            "every later value would shift to another l. Correct or remove the line."
        )


def _select_columns(table: TextTable, kind: CurveKind) -> list[int]:
    """Return the indices of the column of l, if there is one, and of the column of values."""
    if table.column_count == 1:
        return [0]
    names = [Heading.from_text(text).name for text in table.header]
    value_indices = [index for index, name in enumerate(names) if re.fullmatch(_VALUE_PATTERNS[kind], name)]
    ell_index = next((index for index, text in enumerate(table.header) if is_multipole_heading(text)), 0)
    if value_indices and ell_index not in value_indices:
        return [ell_index, value_indices[0]]
    if table.column_count == 2:
        return [ell_index, 1 - ell_index]
    if ell_index > 0 and (ell_index > 1 or table.header[0]):
        raise KnotskyError(f'{table.path}: no heading identifies the values. Head their column "{kind}".')
    return [ell_index, ell_index + 1]


def _check_heading(path: Path, text: str, kind: CurveKind) -> None:
    heading = Heading.from_text(text)
    is_other_quantity = re.fullmatch(f"{_OTHER_QUANTITY_PATTERN}|{_OTHER_CURVE_PATTERNS[kind]}", heading.name)
    # Other numbers in a heading usually name a frequency channel.
    is_scaled = heading.has_qualifier and _POWER_OR_SCALE.search(re.sub(r"K\S*", "", text))
    has_other_unit = kind == "noise" and (heading.unit not in (None, "uK^2") or "arcmin" in text.lower())
    if is_other_quantity or is_scaled or has_other_unit or is_multipole_heading(text):
        raise KnotskyError(f'{path}: the values are headed "{text}"; expected {_DEFINITIONS[kind]}.')
