"""Writable cache directories for numba and matplotlib, on nodes where home and the package are read-only."""

import atexit
import os
import shutil
import sys
import tempfile
from contextlib import suppress
from pathlib import Path


def configure_cache_directories() -> None:
    """Point NUMBA_CACHE_DIR and MPLCONFIGDIR at a temporary directory if the default locations are not writable.

    Call this before numba or matplotlib is imported. Any number of ranks may call it concurrently.
    """
    home = Path("~").expanduser() if "HOME" in os.environ else Path(os.devnull)
    cache = Path(os.environ.get("XDG_CACHE_HOME") or home / ".cache")
    config = Path(os.environ.get("XDG_CONFIG_HOME") or home / ".config")
    # numba tries the package's __pycache__ first, and then the user's cache directory.
    if not _is_writable(Path(__file__).with_name("__pycache__")) and not _is_writable(cache / "numba"):
        _redirect_cache("NUMBA_CACHE_DIR", "numba")
    defaults = [home / ".matplotlib"] if sys.platform == "darwin" else [cache / "matplotlib", config / "matplotlib"]
    if "MPLCONFIGDIR" in os.environ or not all(map(_is_writable, defaults)):
        _redirect_cache("MPLCONFIGDIR", "matplotlib")


def _redirect_cache(variable: str, subdirectory: str) -> None:
    if not (os.environ.get(variable) and _is_writable(Path(os.environ[variable]))):
        os.environ[variable] = str(_create_scratch_directory() / subdirectory)


def _is_writable(directory: Path) -> bool:
    """Return whether `directory` could be created and written to. Nothing is created, so ranks cannot race."""
    directory = directory.absolute()
    ancestor = next(path for path in (directory, *directory.parents) if os.access(path, os.F_OK))
    return ancestor.is_dir() and os.access(ancestor, os.W_OK | os.X_OK)


def _create_scratch_directory() -> Path:
    """Return a private, node-local directory that all of this user's ranks and jobs share."""
    directory = Path(tempfile.gettempdir()) / f"knotsky-cache-{os.getuid()}"
    with suppress(OSError):
        directory.mkdir(mode=0o700, exist_ok=True)
        # numba executes the code in its cache, so a directory that another user owns or can write to is unsafe.
        status = directory.lstat()
        if status.st_uid == os.getuid() and not status.st_mode & 0o022:
            return directory
    directory = Path(tempfile.mkdtemp(prefix="knotsky-cache-"))
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    return directory
