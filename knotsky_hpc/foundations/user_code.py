"""Import users' functions by name, register them by checksum, and report their errors. Imports nothing heavy."""

import hashlib
import importlib
import re
import sys
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial, reduce
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from knotsky_hpc.foundations.code_checksum import compute_code_checksum, is_user_file
from knotsky_hpc.foundations.errors import KnotskyError, suggest_name

_MODULE_SEARCH_DIRECTORY: ContextVar[Path] = ContextVar("module_search_directory", default=Path())
_FUNCTIONS_BY_CHECKSUM: dict[str, Any] = {}
# By name, the modules that were imported from the directory of a user's function.
_SIBLING_MODULES: dict[str, ModuleType] = {}


@contextmanager
def set_module_search_path(analysis_file: str) -> Iterator[None]:
    """Within the block, search for users' modules first in the directory that contains `analysis_file`."""
    token = _MODULE_SEARCH_DIRECTORY.set(Path(analysis_file).parent)
    try:
        yield
    finally:
        _MODULE_SEARCH_DIRECTORY.reset(token)


def is_user_code(value: object) -> bool:
    """Return whether a setting's `value` is a callable or has the form "module:function"."""
    return callable(value) or (isinstance(value, str) and ":" in value)


def register_function(reference: Any) -> tuple[str, str]:
    """Register a callable, or import and register "module:function". Return its name and checksum for the settings."""
    if isinstance(reference, str):
        name = ":".join(part.strip() for part in reference.rsplit(":", 1))
        function = _find_function(name)
    else:
        function, unwrapped = reference, reference.func if isinstance(reference, partial) else reference
        name = f"{getattr(unwrapped, '__module__', '')}:{getattr(unwrapped, '__name__', type(unwrapped).__name__)}"
    checksum = compute_code_checksum(function)
    _FUNCTIONS_BY_CHECKSUM[checksum] = function
    return name, checksum


def get_registered_function(name: str, checksum: str) -> Any:
    """Return the function for which `register_function` returned `name` and `checksum`, importing it if necessary.

    The function is pickled by value, so worker processes do not need its module.
    """
    if checksum not in _FUNCTIONS_BY_CHECKSUM and register_function(name)[1] != checksum:
        raise KnotskyError(f"{name} has changed since its checksum was recorded.")
    return _FUNCTIONS_BY_CHECKSUM[checksum]


@contextmanager
def wrap_user_errors(name: str) -> Iterator[None]:
    """Convert an exception from the user's function `name` to a KnotskyError that gives the user's file and line."""
    try:
        yield
    except KnotskyError:
        raise
    except (Exception, SystemExit) as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if is_user_file(frame.filename)]
        location = f" at {frames[-1].filename}, line {frames[-1].lineno}" if frames else ""
        raise KnotskyError(f"{name} raised {type(error).__name__}{location}: {error}") from None


def _find_function(name: str) -> Any:
    module_name, _, attribute = name.rpartition(":")
    if not (module_name and all(part.isidentifier() for part in attribute.split("."))):
        raise KnotskyError(f'"{name}" is not of the form module:function, as in "features:cutoff".')
    module = _import_module(module_name.replace("\\", "/"))
    try:
        function = reduce(getattr, attribute.split("."), module)
    except AttributeError:
        callables = [key for key, value in vars(module).items() if callable(value) and not key.startswith("_")]
        raise KnotskyError(
            f'{module_name} has no function "{attribute}". {suggest_name(attribute, callables)}'
        ) from None
    if not callable(function):
        raise KnotskyError(f"{name} is not a function.")
    return function


def _import_module(name: str) -> ModuleType:
    """Import a dotted name or a path from the search directory, the working directory or `sys.path`, in that order."""
    is_dotted = re.fullmatch(r"\w+(\.\w+)*", name) and not name.endswith(".py")
    file = Path(name.replace(".", "/") + ".py" if is_dotted else name).expanduser()
    directories = list(dict.fromkeys([_MODULE_SEARCH_DIRECTORY.get().absolute(), Path.cwd()]))
    for directory in directories:
        path = directory / file
        if path.is_file() or (is_dotted and (path.with_suffix("") / "__init__.py").is_file()):
            is_in_package = is_dotted and ("." in name or not path.is_file())
            with wrap_user_errors(name), _import_from_directory(directory if is_in_package else path.parent):
                return importlib.import_module(name) if is_in_package else _execute_file(path)
    with wrap_user_errors(name):
        try:
            if is_dotted:
                return importlib.import_module(name)
        except ModuleNotFoundError as error:
            if not f"{name}.".startswith(f"{error.name}."):
                raise
    raise KnotskyError(f"there is no {file} in {' or '.join(map(str, directories))}, and no such module is installed.")


def _execute_file(path: Path) -> ModuleType:
    """Execute the current contents of `path` as a module whose name cannot collide with another."""
    module = ModuleType(f"{path.stem}_{hashlib.sha256(bytes(path)).hexdigest()[:8]}")
    module.__file__, sys.modules[module.__name__] = str(path), module
    exec(SourceFileLoader.source_to_code(SourceFileLoader("", ""), path.read_bytes(), str(path)), vars(module))
    return module


@contextmanager
def _import_from_directory(directory: Path) -> Iterator[None]:
    """Put `directory` on `sys.path` and reimport users' modules, so that edits to them and their files take effect.

    Worker processes do not have `directory` on their path, so its modules are registered to be pickled by value.
    """
    while _SIBLING_MODULES:
        name, module = _SIBLING_MODULES.popitem()
        if sys.modules.get(name) is module:
            del sys.modules[name]
    previous_modules, previous_setting = dict(sys.modules), sys.dont_write_bytecode
    sys.path.insert(0, str(directory))
    importlib.invalidate_caches()
    # Cached bytecode would hide an edit that keeps a file's size and falls within the same second.
    sys.dont_write_bytecode = True
    try:
        yield
    finally:
        sys.path.remove(str(directory))
        sys.dont_write_bytecode = previous_setting
        _register_sibling_modules(directory, previous_modules)


def _register_sibling_modules(directory: Path, previous_modules: Mapping[str, ModuleType]) -> None:
    import cloudpickle

    for name, module in list(sys.modules.items()):
        file = getattr(module, "__file__", None) if previous_modules.get(name) is not module else None
        if file and is_user_file(file) and Path(file).is_relative_to(directory):
            cloudpickle.register_pickle_by_value(module)
            if file.endswith(".py"):
                _SIBLING_MODULES[name] = module
