"""Assign the columns of a bandpower file to their roles, and reject headings that contradict the settings."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from knotsky_hpc.foundations.errors import KnotskyError
from knotsky_hpc.foundations.parsing.headings import MULTIPOLE_PATTERN, Heading
from knotsky_hpc.foundations.parsing.tables import TextTable

SPECTRA = ("tt", "te", "ee", "bb", "pp")
_SPECTRUM = f"(?:{'|'.join(SPECTRA)})"
_POWER = f"(?:[cd](?:l|b|ell){_SPECTRUM}?|{_SPECTRUM})"
_ERROR = "(?:errors?|err|sigma|std|sd|uncertainty)"
_ANY_ERROR = f"(?:{_ERROR}{_POWER}?|{_POWER}{_ERROR}|(?:d|delta)(?=[cd]){_POWER})"
_ROLE_PATTERNS = {
    "l": MULTIPOLE_PATTERN,
    "lmin": "(l|ell)(min|lo|low|left)",
    "lmax": "(l|ell)(max|hi|high|right)",
    "value": f"value|bandpowers?|power|[cd](?:l|b|ell){_SPECTRUM}?",
    "error": _ANY_ERROR,
    "lower_error": f"{_ANY_ERROR}(lo|low|lower|minus|down)",
    "upper_error": f"{_ANY_ERROR}(hi|high|upper|plus|up)",
    "variance": f"(variance|var){_POWER}?",
    "spectrum": "spectrum|spec",
}
"""Regular expressions for `Heading.name`."""
_UNCERTAINTY_ROLES = ("error", "lower_error", "upper_error", "variance")
_COLUMNS_HINT = 'Name the columns, as in columns = ["lmin", "lmax", "value", "error"], with "skip" for any other.'
# WMAP's TE files use this convention, and say so only in their comments.
_SINGLE_ELL_FACTOR = re.compile(r"(\w{3}[^\Wl]|[=#:,])\s+\(l\+1\)\s*(/\s*2\s*pi|C_?l)", re.IGNORECASE)


@dataclass(frozen=True)
class BandpowerColumns:
    """The columns that are read.

    Attributes
    ----------
    indices
        The column index of each role that the file has, such as "value" or "lmin".
    spectrum
        The spectrum that the headings name, as "Dl_EE" does, in lower case. None if they name none.
    """

    indices: Mapping[str, int]
    spectrum: str | None


def is_bandpower_heading(text: str) -> bool:
    """Return whether `text` is the heading of a column that has a role."""
    return _get_role(Heading.from_text(text)) is not None


def find_columns(table: TextTable, names: Sequence[str] | None, quantity: str, units: str) -> BandpowerColumns:
    """Assign roles to the columns of `table`. A single column without a heading holds the values.

    Parameters
    ----------
    names
        The setting `columns`, which replaces the file's header.
    quantity, units
        The settings of those names.
    """
    if _SINGLE_ELL_FACTOR.search(table.preamble):
        raise KnotskyError(
            f"{table.path}: its comments define the values as (l+1) C_l / 2 pi, which is neither C_l nor D_l. "
            "Convert the values and errors to D_l, and update the comments."
        )
    if names and len(names) != table.column_count:
        raise KnotskyError(f"{table.path} has {table.column_count} columns, but `columns` names {len(names)}.")
    texts = names or table.header or (["value"] if table.column_count == 1 else [])
    if table.header_mismatch and not names:
        raise KnotskyError(f"{table.path}: {table.header_mismatch}")
    if not texts:
        raise KnotskyError(f"{table.path} has no header for its {table.column_count} columns. {_COLUMNS_HINT}")
    headings = [Heading.from_text(text) for text in texts]
    indices = _assign_roles(table, headings)
    spectra = set()
    for role in ("value", *_UNCERTAINTY_ROLES):
        if role in indices:
            heading = headings[indices[role]]
            _check_heading(table, heading, quantity, units.replace("2", "4") if role == "variance" else units)
            spectra |= set(re.findall(_SPECTRUM, _get_quantity_name(heading))) | ({heading.annotation} & set(SPECTRA))
    if len(spectra) > 1:
        raise KnotskyError(
            f"{table.path}: the headings of its values and errors name different spectra: "
            f"{', '.join(sorted(spectra)).upper()}."
        )
    return BandpowerColumns(indices, min(spectra, default=None))


def _get_role(heading: Heading) -> str | None:
    role = next((role for role, pattern in _ROLE_PATTERNS.items() if re.fullmatch(pattern, heading.name)), None)
    if role == "error":
        signs = {sign for sign in "+-" if re.search(rf"^\W*\{sign}|\{sign}\W*$", heading.text)}
        return "error" if len(signs) != 1 else "upper_error" if "+" in signs else "lower_error"
    return role


def _assign_roles(table: TextTable, headings: Sequence[Heading]) -> dict[str, int]:
    indices, roles = {}, list(map(_get_role, headings))
    for role in dict.fromkeys(filter(None, roles)):
        matches = [index for index, each in enumerate(roles) if each == role]
        matches = [index for index in matches if not headings[index].has_qualifier] or matches
        if len(matches) > 1:
            listed = " and ".join(f'"{headings[index].text}"' for index in matches)
            raise KnotskyError(f'{table.path}: {listed} could each be the column "{role}". {_COLUMNS_HINT}')
        indices[role] = matches[0]
    if "value" not in indices:
        listed = ", ".join(heading.text for heading in headings)[:200]
        raise KnotskyError(f'{table.path}: none of the headings {listed} is "value", "D_l" or "C_l". {_COLUMNS_HINT}')
    if "error" in indices:
        return {role: index for role, index in indices.items() if role not in _UNCERTAINTY_ROLES[1:]}
    return indices


def _get_quantity_name(heading: Heading) -> str:
    """Return the part of a name that gives the quantity and spectrum: "dlee" for "sigma_Dl_EE" and "dDl_EE"."""
    name = re.sub(f"^(d|delta)(?=[cd])|{_ERROR}|variance|var|value|bandpowers?|power", "", heading.name)
    match = re.match(_POWER, name)
    return match[0] if match else ""


def _check_heading(table: TextTable, heading: Heading, quantity: str, expected_unit: str) -> None:
    prefix = f'{table.path}: a column is headed "{heading.text}"'
    if heading.has_qualifier:
        raise KnotskyError(
            f"{prefix}, which may state a power, scale factor or percentage. Name the columns with `columns`: "
            '"value" for the bandpower, "error" for its standard deviation, or "variance" for the square of that.'
        )
    if (letter := _get_quantity_name(heading)[:1]) in ("c", "d") and letter != quantity[0].lower():
        raise KnotskyError(
            f'{prefix}, but quantity is "{quantity}". Correct `quantity`, or name the columns with `columns`.'
        )
    if heading.unit not in (None, expected_unit):
        raise KnotskyError(
            f"{prefix}, but `units` implies {expected_unit}. Correct `units`, or name the columns with `columns`."
        )
