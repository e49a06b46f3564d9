"""Bit-exact serialisation of dataclasses without pickle: one line of JSON, then its arrays in the .npy format."""

import dataclasses
import functools
import io
import json
import struct
import typing
from collections.abc import Callable, Mapping
from typing import Any, cast

import numpy as np

from knotsky_hpc.foundations.storage.formats import (
    UndeclaredKeyError,
    from_stored_fields,
    get_stored_fields,
    get_stored_keys,
    get_stored_name,
)


def encode_state(state: object) -> bytes:
    """Serialise an array, number, string or None, or any nesting of those in dataclasses, tuples, lists and dicts."""
    arrays: list[Any] = []
    stream = io.BytesIO()
    stream.write(json.dumps(_encode_node(state, arrays)).encode() + b"\n")
    for array in arrays:
        np.save(stream, array, allow_pickle=False)
    return stream.getvalue()


def decode_state[T](data: bytes, cls: type[T]) -> T:
    """Invert `encode_state`.

    Only `cls` and the dataclasses in its annotations are instantiated. Raises TypeError if `data` does not fit them.
    """
    classes = _find_dataclasses(cast("Any", cls))

    def build_instance(name: str, fields: dict[str, Any]) -> object:
        if name not in classes:
            raise TypeError(f"unexpected stored class {name}")
        return from_stored_fields(classes[name], fields)

    stream = io.BytesIO(data)
    return cast("T", _decode_node(json.loads(stream.readline()), stream, build_instance))


def decode_untyped_state(data: bytes) -> Any:
    """Invert `encode_state`, with a dictionary by stored key in place of each dataclass."""
    stream = io.BytesIO(data)
    return _decode_node(json.loads(stream.readline()), stream, lambda _, fields: fields)


def check_keys_declared(cls: Any) -> None:
    """Raise UndeclaredKeyError unless every dataclass within `cls` declares its stored name and keys."""
    _find_dataclasses(cls)


def _encode_node(value: object, arrays: list[Any]) -> object:
    """Return the JSON form of `value`, and append its arrays to `arrays` in depth-first order."""
    if isinstance(value, np.ndarray | np.generic):
        arrays.append(value)
        return ["array" if isinstance(value, np.ndarray) else "scalar"]
    if value is None or isinstance(value, int | str):
        return value
    if isinstance(value, float):
        return ["float", struct.pack(">d", value).hex()]
    if isinstance(value, tuple | list):
        return ["tuple" if isinstance(value, tuple) else "list", [_encode_node(item, arrays) for item in value]]
    if isinstance(value, Mapping):
        return ["dict", [_encode_node(pair, arrays) for pair in value.items()]]
    if dataclasses.is_dataclass(value):
        fields = {key: _encode_node(item, arrays) for key, item in get_stored_fields(value).items()}
        return ["dataclass", get_stored_name(type(value)), fields]
    raise TypeError(f"a checkpoint cannot hold a {type(value).__qualname__}")


def _decode_node(node: Any, stream: io.BytesIO, build_instance: Callable[[str, dict[str, Any]], object]) -> Any:
    match node:
        case ["array" | "scalar" as kind]:
            array = np.load(stream, allow_pickle=False)
            return array if kind == "array" else array[()]
        case ["float", digits]:
            return struct.unpack(">d", bytes.fromhex(digits))[0]
        case ["tuple" | "list" | "dict" as kind, items]:
            return {"tuple": tuple, "list": list, "dict": dict}[kind](
                _decode_node(item, stream, build_instance) for item in items
            )
        case ["dataclass", name, fields]:
            return build_instance(
                name, {key: _decode_node(item, stream, build_instance) for key, item in fields.items()}
            )
    return node


@functools.cache
def _find_dataclasses(annotation: Any) -> Mapping[str, type]:
    """Return, by stored name, every dataclass that is reachable from the type `annotation`."""
    classes: dict[str, type] = {}
    pending = [annotation]
    while pending:
        hint = pending.pop()
        if isinstance(hint, typing.TypeAliasType):
            hint = hint.__value__
        pending.extend(typing.get_args(hint))
        cls = typing.get_origin(hint) or hint
        if isinstance(cls, type) and dataclasses.is_dataclass(cls) and cls not in classes.values():
            get_stored_keys(cls)
            if classes.setdefault(get_stored_name(cls), cls) is not cls:
                raise UndeclaredKeyError(f"{cls.__qualname__} needs a stored name that no other class has.")
            pending.extend(typing.get_type_hints(cls).values())
    return classes
