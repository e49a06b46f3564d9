"""Atomic file writes: a reader sees the previous file or the complete new one, never a partial one."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from knotsky_hpc.foundations.errors import KnotskyError

_TEMPORARY_PREFIX = ".partial-"

_fenced_directories: dict[Path, Path] = {}
"""By token file, the directory that this process may write to only while that token exists."""


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path with the suffix of `path`, and rename it to `path` if the block succeeds.

    Missing parent directories are created.
    """
    temporary = path.with_name(f"{_TEMPORARY_PREFIX}{os.urandom(6).hex()}{path.suffix}")
    try:
        with guard_write(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            yield temporary
            _sync_path(temporary)
            temporary.replace(path)
        with suppress(OSError):  # Some network file systems cannot sync a directory.
            _sync_path(path.parent)
    finally:
        with suppress(OSError):
            temporary.unlink()


@contextmanager
def guard_write(path: Path) -> Iterator[None]:
    """Convert an OSError within the block to a KnotskyError that names `path`.

    Raise KnotskyError on entry if `path` is in a directory whose lock this process has lost.
    """
    for token, directory in _fenced_directories.items():
        if path.absolute().is_relative_to(directory) and not token.exists():
            raise KnotskyError(f"Another process has taken over the lock on {directory}, so this process stops.")
    try:
        yield
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else str(error)
        hint = " Free some space and run again." if error.errno in (errno.ENOSPC, errno.EDQUOT) else ""
        raise KnotskyError(f"Cannot write {path}: {cause}.{hint}") from error


@contextmanager
def fence_writes(directory: Path, token: Path) -> Iterator[None]:
    """Within the block, make `guard_write` reject paths under the absolute `directory` once `token` is deleted."""
    _fenced_directories[token] = directory
    try:
        yield
    finally:
        del _fenced_directories[token]


def remove_temporary_files(directory: Path) -> None:
    """Delete the temporary files that a killed process left in `directory`. The caller must hold its lock."""
    for path in directory.glob(f"{_TEMPORARY_PREFIX}*"):
        path.unlink(missing_ok=True)


def _sync_path(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
