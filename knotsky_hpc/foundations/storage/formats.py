"""The keys and versions of stored formats.

Keys are declared apart from Python's names, so that a rename changes no stored byte. A stored class is the only
declaration of its part of a format::

    @stored_class("Tally")
    @dataclass(frozen=True)
    class EvaluationCount:
        total: Annotated[int, stored_as("evaluations")]

`stored_class` is needed only where a format names classes: checkpoints, cached products and checksums of objects.
The strings never change. A field that is added later needs a default, which files without its key then get.
"""

import dataclasses
import functools
import json
import typing
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter
from pydantic.fields import FieldInfo

from knotsky_hpc.foundations.errors import KnotskyError, check_format_version
from knotsky_hpc.foundations.storage.atomic import write_atomically

STORED_CLASS_NAMES: dict[type, str] = {}


class UndeclaredKeyError(Exception):
    """A stored class lacks a `stored_class` or `stored_as` declaration. This is a programming error."""


def stored_as(key: str) -> Any:
    """Declare the stored key of a dataclass field or pydantic field, as ``name: Annotated[T, stored_as(key)]``."""
    return Field(alias=key)


def stored_class[T](name: str) -> Callable[[type[T]], type[T]]:
    """Return a class decorator that declares the stored `name` of a dataclass."""

    def register_class(cls: type[T]) -> type[T]:
        STORED_CLASS_NAMES[cls] = name
        return cls

    return register_class


def get_stored_name(cls: type) -> str:
    """Return the name that `stored_class` declared for `cls`, or raise UndeclaredKeyError."""
    if cls not in STORED_CLASS_NAMES:
        raise UndeclaredKeyError(f'{cls.__qualname__} is stored, so it needs @stored_class("{cls.__qualname__}").')
    return STORED_CLASS_NAMES[cls]


@functools.cache
def get_stored_keys(cls: Any) -> Mapping[str, str]:
    """Return the stored key of each field of a dataclass or pydantic model, or raise UndeclaredKeyError."""
    hints = typing.get_type_hints(cls, include_extras=True)
    names = cls.model_fields if issubclass(cls, BaseModel) else [field.name for field in dataclasses.fields(cls)]
    keys: dict[str, str] = {}
    for name in names:
        metadata = getattr(hints[name], "__metadata__", ())
        key = next((item.alias for item in metadata if isinstance(item, FieldInfo) and item.alias), None)
        if key is None or key in keys.values():
            raise UndeclaredKeyError(
                f'{cls.__qualname__}.{name} is stored, so it needs a unique key: Annotated[..., stored_as("{name}")].'
            )
        keys[name] = key
    return keys


def get_stored_fields(instance: object) -> dict[str, Any]:
    """Return the field values of `instance` by stored key, without converting them."""
    cls: type = type(instance)
    return {key: getattr(instance, name) for name, key in get_stored_keys(cls).items()}


def from_stored_fields[T](cls: type[T], values: Mapping[str, Any]) -> T:
    """Invert `get_stored_fields`. Raises TypeError if `values` has an unknown key or lacks a required one."""
    names = {key: name for name, key in get_stored_keys(typing.cast("type", cls)).items()}
    if unknown_keys := values.keys() - names.keys():
        raise TypeError(f"unknown keys {sorted(unknown_keys)}")
    return cls(**{names[key]: value for key, value in values.items()})


def to_record(value: object) -> Any:
    """Convert stored classes, recursively, to the dictionaries and lists that `json.dumps` accepts."""
    if dataclasses.is_dataclass(value) or isinstance(value, BaseModel):
        value = get_stored_fields(value)
    if isinstance(value, Mapping):
        return {key: to_record(item) for key, item in value.items()}
    return [to_record(item) for item in value] if isinstance(value, tuple | list) else value


def from_record[T](cls: type[T], record: object) -> T:
    """Invert `to_record`, with validation. Raises ValueError if `record` does not fit `cls`."""
    return TypeAdapter(cls).validate_python(record, by_alias=True, by_name=False)


def read_record(path: Path, supported_version: int) -> dict[str, Any]:
    """Read a JSON object. Raises NewerFormatError above `supported_version`, and else OSError or ValueError."""
    return parse_record(path.read_bytes(), path, supported_version)


def parse_record(text: str | bytes, path: Path, supported_version: int) -> dict[str, Any]:
    """Parse one JSON object from the file `path`, as `read_record` does. Without "format_version" it has format 1."""
    record = json.loads(text)
    if not isinstance(record, dict) or not isinstance(version := record.get("format_version", 1), int):
        raise ValueError("expected a JSON object with an integer format_version")
    check_format_version(path, version, supported_version)
    return record


def check_not_newer(path: Path, supported_version: int) -> None:
    """Raise NewerFormatError if `path` is a JSON file of a newer format. It may be missing or damaged."""
    with suppress(OSError, ValueError):
        read_record(path, supported_version)


class JsonRecord(BaseModel):
    """A JSON object in a stored file. Each field declares its key with `stored_as`."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, validate_by_name=True, serialize_by_alias=True)


class JsonRecordFile(JsonRecord):
    """A whole JSON file. The default of `format_version` is the newest format that the class reads."""

    format_version: typing.Annotated[int, stored_as("format_version")] = 1

    @classmethod
    def read_file(cls, path: Path, hint: str = "") -> Self:
        """Read and validate `path`. `hint` ends the error message for a damaged file."""
        try:
            return from_record(cls, read_record(path, cls.model_construct().format_version))
        except OSError as error:
            raise KnotskyError(f"Cannot read {path}: {error.strerror}.") from None
        except ValueError, KeyError, TypeError:
            raise KnotskyError(f"{path} is damaged. {hint}".strip()) from None

    def write_file(self, path: Path, indent: int | None = None) -> None:
        """Write `path` atomically. It never replaces a file of a newer format."""
        check_not_newer(path, self.format_version)
        with write_atomically(path) as temporary:
            temporary.write_text(self.model_dump_json(indent=indent) + "\n", encoding="utf-8")
