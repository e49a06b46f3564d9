"""Read an analysis file into a dictionary, and apply overrides from the command line or from Python."""

import os
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from knotsky_hpc.foundations.errors import KnotskyError
from knotsky_hpc.foundations.names import is_same_name
from knotsky_hpc.foundations.parsing.input_files import read_text

MAX_DOCUMENT_BYTES = 10_000_000


def read_document(path: Path) -> dict[str, Any]:
    """Parse a TOML file of at most `MAX_DOCUMENT_BYTES`.

    Raises
    ------
    KnotskyError
        If the file is unreadable, too large, not UTF-8 or not TOML.
    """
    try:
        return tomllib.loads(read_text(path, MAX_DOCUMENT_BYTES))
    except (ValueError, RecursionError) as error:
        raise KnotskyError(f"{path} is not valid TOML: {error}.") from None


def to_toml_types(value: Any) -> Any:
    """Convert Python values, recursively, to the types that TOML would give.

    Tuples, ranges and arrays become lists, NumPy scalars become Python scalars, and paths become strings. Any other
    object, such as a user's function or likelihood, is returned unchanged.
    """
    if isinstance(value, Mapping):
        if invalid_keys := [key for key in value if not isinstance(key, str)]:
            raise KnotskyError(f"The settings key {invalid_keys[0]!r} must be a string.")
        return {str(key): to_toml_types(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range) and not callable(value):
        return [to_toml_types(item) for item in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    # Duck typing avoids the import of NumPy, and also covers pandas.
    if hasattr(type(value), "tolist"):
        converted = value.tolist()
        return to_toml_types(converted) if isinstance(converted, list) else converted
    return value


def parse_assignment(text: str) -> tuple[str, Any]:
    """Split `key=value`. The value is parsed as TOML if it is valid TOML, and is otherwise a string."""
    key, equals, value = (part.strip() for part in text.partition("="))
    if not (key and equals and value):
        raise KnotskyError(f'"{text}" is not of the form key=value, as in sampler.seed=2.')
    try:
        return key, tomllib.loads(f"value = {value}")["value"]
    except ValueError, RecursionError:
        return key, value


def apply_overrides(document: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Return a copy of `document` with `changes` applied, and with its values converted by `to_toml_types`.

    Parameters
    ----------
    changes
        Values by dotted key, such as "model.spectrum". An integer component indexes a list, from 0.
    """
    updated: dict[str, Any] = to_toml_types(document)
    for dotted_key, value in to_toml_types(changes).items():
        updated = _replace_value(updated, dotted_key.split("."), value, dotted_key)
    return updated


def _replace_value(node: Any, keys: Sequence[str], value: Any, dotted_key: str) -> Any:
    """Return a copy of `node` with `value` at the path `keys`."""
    if not keys:
        return value
    key, *child_keys = keys
    if isinstance(node, list) and key.isdecimal() and (index := int(key)) < len(node):
        # A bare string in data.likelihoods is short for { name = ... }.
        child = {"name": node[index]} if child_keys and isinstance(node[index], str) else node[index]
        return [*node[:index], _replace_value(child, child_keys, value, dotted_key), *node[index + 1 :]]
    if not isinstance(node, Mapping):
        raise KnotskyError(f'Cannot set {dotted_key}: {node!r} has no key or index "{key}".')
    key = next((existing for existing in node if is_same_name(existing, key)), key)
    return {**node, key: _replace_value(node.get(key, {}), child_keys, value, dotted_key)}
