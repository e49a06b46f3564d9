"""Cached files that many processes need and exactly one of them creates."""

import time
from collections.abc import Callable
from pathlib import Path

from knotsky_hpc.foundations import interrupts
from knotsky_hpc.foundations.storage.locks import DirectoryLockedError, lock_directory

_POLL_INTERVAL_SECONDS = 1.0


def create_file_once(
    path: Path, write_file: Callable[[Path], None], on_wait: Callable[[], None] = interrupts.raise_if_interrupted
) -> Path:
    """Return `path` once it exists, creating it if no other process is doing so.

    Parameters
    ----------
    path
        The file. Its parent directory is locked while it is written.
    write_file
        Writes `path` atomically.
    on_wait
        Called about once a second while another process holds the lock.
    """
    while not path.exists():
        try:
            with lock_directory(path.parent):
                if not path.exists():
                    write_file(path)
        except DirectoryLockedError:
            on_wait()
            time.sleep(_POLL_INTERVAL_SECONDS)
    return path
