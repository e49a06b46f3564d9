"""Parse the `key = value` syntax of CosmoMC's .dataset files."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from knotsky_hpc.datasets.readers.text_files import MAX_FILE_ELL, ChecksummedReader, parse_numbers, wrap_parse_errors
from knotsky_hpc.foundations.errors import KnotskyError


@dataclass(frozen=True)
class ParameterFile:
    """The values of a .dataset file, by lower-case key. An empty value counts as missing.

    Each getter raises `KnotskyError` if the value is invalid, or is missing and has no default.
    """

    path: Path
    values: Mapping[str, str]

    def __contains__(self, key: str) -> bool:
        return bool(self.values.get(key))

    def get_string(self, key: str, default: object = None) -> str:
        """Return the unparsed value."""
        if key not in self and default is None:
            raise KnotskyError(f'{self.path}: the line "{key} = ..." is missing.')
        return self.values.get(key) or str(default)

    def get_number(self, key: str, default: float | None = None) -> float:
        """Return the first number of the value."""
        text = self.get_string(key, default)
        with wrap_parse_errors(self.path, key):
            return float(parse_numbers(text)[0])

    def get_count(self, key: str, default: int | None = None, maximum: int = MAX_FILE_ELL) -> int:
        """Return an integer from 1 to `maximum`."""
        if not 1 <= (number := self.get_number(key, default)) <= maximum or number % 1:
            raise KnotskyError(f"{self.path}: {key} = {number:g}; expected an integer from 1 to {maximum}.")
        return int(number)

    def get_flag(self, key: str, default: bool = False) -> bool:
        """Return a Fortran logical value, such as T or .false."""
        if (letter := self.get_string(key, default).lstrip(".")[:1].upper()) not in ("T", "F"):
            raise KnotskyError(f'{self.path}: {key} = "{self.values[key]}"; expected T or F.')
        return letter == "T"

    def get_path(self, key: str) -> Path:
        """Resolve a path relative to this file's directory or, as for "data/windows", to CosmoMC's root above it."""
        relative, directory = re.sub("%DATASETDIR%|%LOCALDIR%", "", self.get_string(key)), self.path.parent
        candidates = (directory / relative.removeprefix("data/"), directory / relative, directory.parent / relative)
        return next((path for path in candidates if path.exists()), candidates[0])


def read_parameter_file(path: Path, files: ChecksummedReader, ancestors: tuple[Path, ...] = ()) -> ParameterFile:
    """Read a .dataset file. The files in its DEFAULT() and INCLUDE() lines supply the keys that it does not set.

    `ancestors` are the resolved paths of the files that include this one.
    """
    if path.resolve() in ancestors:
        raise KnotskyError(f"{path} includes itself.")
    values, defaults = {}, dict[str, str]()
    for line in (line.partition("#")[0].strip() for line in files.read_text(path).splitlines()):
        if match := re.fullmatch(r"(?:DEFAULT|INCLUDE)\((.+)\)", line, re.IGNORECASE):
            included = read_parameter_file(path.parent / match[1].strip(), files, (*ancestors, path.resolve()))
            defaults = {**included.values, **defaults}
        elif "=" in line:
            key, _, value = line.partition("=")
            values[key.strip().lower()] = value.strip()
    return ParameterFile(path, defaults | values)
