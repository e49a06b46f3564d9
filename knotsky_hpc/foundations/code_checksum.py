"""A checksum of a user's function and of all the user's code and data that it references. Imports nothing heavy.

The checksum is part of a run's stored identity, so the bytes that are hashed must never change.
"""

import hashlib
import inspect
import site
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from knotsky_hpc.foundations.storage.formats import STORED_CLASS_NAMES, get_stored_fields

_LIBRARY_DIRECTORIES = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())


def compute_code_checksum(function: object) -> str:
    """Return a SHA-256 of `function` that is independent of its directory, its line endings and unreferenced code."""
    return hashlib.sha256(b"\0".join(_serialise_value(function, {}))).hexdigest()


def is_user_file(filename: str) -> bool:
    """Return whether `filename` lies outside the standard library, the installed packages and Knotsky."""
    return not filename.startswith((*_LIBRARY_DIRECTORIES, str(Path(__file__).parents[1]) + "/", "<frozen"))


def _serialise_value(value: Any, visited: dict[int, object]) -> Iterator[bytes]:
    """Yield the bytes of `value` and of its dependencies, depth first. `visited` holds objects by `id`."""
    if value is None or isinstance(value, int | str | bytes | complex | Path):
        yield repr(value).encode()
    elif isinstance(value, float):
        # Numbers that are computed on import may differ in their last digits from one machine to the next.
        yield f"{value:.13g}".encode()
    elif hasattr(value, "tobytes") and hasattr(value, "dtype") and not isinstance(value, type):
        yield repr(value.tolist()).encode() if value.dtype.kind == "O" else _round_array(value).tobytes()
    elif id(value) not in visited:
        visited[id(value)] = value
        for dependency in _get_dependencies(value):
            yield from _serialise_value(dependency, visited)


def _round_array(array: Any) -> Any:
    """Round the mantissas of a floating-point array to single precision, keeping the full range of exponents."""
    import numpy as np

    if array.dtype.kind != "f":
        return array
    mantissa, exponent = np.frexp(array)
    return np.ldexp(mantissa.astype(np.float32).astype(float), exponent)


def _get_dependencies(value: Any) -> list[Any]:
    """Return the values that determine the behaviour of `value`."""
    match value:
        case Mapping():
            return list(value.items())
        case list() | tuple():
            return list(value)
        case set() | frozenset():
            return sorted(map(repr, value))
        case partial():
            return [value.func, value.args, value.keywords]
        case MethodType():
            return [value.__func__, value.__self__]
        case FunctionType() if is_user_file(value.__code__.co_filename):
            names = _get_referenced_names(value.__code__)
            global_values = {name: value.__globals__[name] for name in names if name in value.__globals__}
            closure_values = inspect.getclosurevars(value).nonlocals
            return [_get_source(value), value.__defaults__, value.__kwdefaults__, closure_values, global_values]
        case ModuleType():
            file = getattr(value, "__file__", None) or ""
            return [Path(file).read_bytes().splitlines()] if file.endswith(".py") and is_user_file(file) else []
        case type() if _is_user_class(value):
            members = {key: member for key, member in vars(value).items() if not key.startswith(("__", "_abc"))}
            return [value.__bases__, members, [vars(value).get(key) for key in ("__init__", "__call__")]]
    return _get_object_dependencies(value)


def _is_user_class(cls: type) -> bool:
    file = getattr(sys.modules.get(cls.__module__), "__file__", None)
    # A module without a file is either a notebook's __main__ or built in.
    return is_user_file(file) if file else cls.__module__ == "__main__"


def _get_object_dependencies(value: Any) -> list[Any]:
    """Represent a wrapper by its target, a library's function or class by name, and an object by class and state."""
    if targets := [getattr(value, key) for key in ("__wrapped__", "pyfunc", "fget", "func") if hasattr(value, key)]:
        return targets
    # Knotsky's classes and fields are represented by their stored names, so that a rename changes no checksum.
    if isinstance(value, type) and value in STORED_CLASS_NAMES:
        return [STORED_CLASS_NAMES[value]]
    if type(value) in STORED_CLASS_NAMES:
        return [type(value), get_stored_fields(value)]
    if isinstance(name := getattr(value, "__name__", None), str):
        return [name]
    state = value.__getstate__() if type(value).__module__ != "logging" else None
    return [type(value), state]


def _get_referenced_names(code: CodeType) -> list[str]:
    nested_code = [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    return sorted({*code.co_names, *(name for each in nested_code for name in _get_referenced_names(each))})


def _get_source(function: FunctionType) -> object:
    """Return the source text, or the bytecode of a function that was defined interactively and has no source."""
    try:
        return inspect.getsource(function.__code__)
    except OSError:
        return _get_bytecode(function.__code__)


def _get_bytecode(code: CodeType) -> list[object]:
    constants = [_get_bytecode(each) if isinstance(each, CodeType) else each for each in code.co_consts]
    return [code.co_code, code.co_names, constants]
