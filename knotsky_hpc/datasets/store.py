"""The local data directory: its location, searches in it, and checksums of its files."""

import hashlib
import os
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from platformdirs import user_data_path

from knotsky_hpc.foundations.errors import KnotskyError


def get_data_root() -> Path:
    """Return the absolute path in KNOTSKY_DATA or, if that is unset, the platform's user data directory."""
    return Path(os.environ.get("KNOTSKY_DATA") or user_data_path("knotsky")).expanduser().absolute()


def find_by_name(name: str, root: Path, predicate: Callable[[Path], bool] = Path.is_dir) -> Iterator[Path]:
    """Yield the paths called `name` at or under `root` that satisfy `predicate`, breadth first.

    The search follows symbolic links and skips hidden entries.
    """
    queue, visited = deque([root]), set()
    while queue:
        path = queue.popleft()
        # A data directory with several users often has unreadable subdirectories.
        with suppress(OSError):
            if path.name == name and predicate(path):
                yield path
            elif (resolved := path.resolve()) not in visited:
                visited.add(resolved)
                with os.scandir(path) as entries:
                    names = [e.name for e in entries if e.name[0] != "." and (e.name == name or os.path.isdir(e))]  # noqa: PTH112
                queue.extend(path / child for child in sorted(names))


def compute_file_checksum(path: Path) -> str:
    """Return the SHA-256 of the file's bytes. It is cached until the file's size or modification time changes."""
    try:
        status = path.stat()
        return _compute_cached_sha256(path.resolve(), status.st_size, status.st_mtime_ns)
    except OSError as error:
        raise KnotskyError(f"Cannot read {path}: {error.strerror}.") from None


@cache
def _compute_cached_sha256(path: Path, *_cache_key: int) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
