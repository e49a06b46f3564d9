"""Errors that the user can correct."""

from collections.abc import Iterable
from difflib import get_close_matches


class KnotskyError(Exception):
    """An error whose message states the cause and the remedy. The command line prints it without a traceback."""


class NewerFormatError(KnotskyError):
    """A file comes from a newer Knotsky. Unlike a damaged file, it is never moved, replaced or recomputed."""


def check_format_version(path: object, version: int, supported_version: int) -> None:
    """Raise NewerFormatError if `version`, the format of the file `path`, exceeds `supported_version`."""
    if version > supported_version:
        raise NewerFormatError(f"{path} has format {version}, from a newer Knotsky. Upgrade to read it.")


def suggest_name(name: str, valid_names: Iterable[str]) -> str:
    """Return a hint for the unknown `name`: the closest of `valid_names`, or all of them if none is close."""
    by_lower_case = {candidate.lower(): candidate for candidate in valid_names}
    if matches := get_close_matches(name.lower(), by_lower_case, n=1):
        return f'Did you mean "{by_lower_case[matches[0]]}"?'
    return f"Choose from: {', '.join(by_lower_case.values())}."
