"""Exclusive locks on output directories, built on atomic renames because `flock` is unreliable on Lustre and NFS.

A lock is a subdirectory that contains one token file, which identifies the owning process. The owner updates the
token's modification time as a heartbeat. A lock is stale, and may be taken over, if its owner ran on this host and has
exited, or ran on another host and has sent no heartbeat for `LOCK_TIMEOUT_SECONDS`.
"""

import errno
import json
import os
import shutil
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from knotsky_hpc.foundations.errors import KnotskyError
from knotsky_hpc.foundations.storage.atomic import fence_writes, guard_write, remove_temporary_files
from knotsky_hpc.foundations.storage.formats import read_record

LOCK_NAME = ".claim"
LOCK_FORMAT_VERSION = 1
HEARTBEAT_SECONDS = 10.0
LOCK_TIMEOUT_SECONDS = 90.0
"""Shorter than the two minutes by which Slurm delays a requeued job."""


class DirectoryLockedError(KnotskyError):
    """Another running process holds the lock on the directory."""


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Create `directory` and hold its lock within the block. Raise DirectoryLockedError if it is held and not stale."""
    with guard_write(directory):
        token = _acquire_lock(directory.absolute())
    released = threading.Event()
    threading.Thread(target=_send_heartbeats, args=(token, released), daemon=True).start()
    try:
        with fence_writes(directory.absolute(), token):
            yield
    finally:
        released.set()
        with suppress(OSError):
            token.unlink()
            token.parent.rmdir()


def is_locked(directory: Path) -> bool:
    """Return whether a running process holds the lock on `directory`.

    This writes nothing, so it compares heartbeats with this host's clock instead of the file server's.
    """
    try:
        with suppress(OSError):
            for token in (directory / LOCK_NAME).iterdir():
                _check_owner_is_dead(token, _get_current_process(), time.time())
    except DirectoryLockedError:
        return True
    return False


@dataclass(frozen=True)
class _LockOwner:
    host: str
    namespace: str
    """The PID namespace, since containers on one host can number their processes independently."""
    pid: int
    start_time: str | None

    def write_token(self, path: Path) -> None:
        record = {"host": self.host, "namespace": self.namespace, "pid": self.pid, "birth": self.start_time}
        path.write_text(json.dumps(record))

    @classmethod
    def from_token(cls, path: Path) -> _LockOwner:
        record = read_record(path, LOCK_FORMAT_VERSION)
        return cls(host=record["host"], namespace=record["namespace"], pid=record["pid"], start_time=record["birth"])


def _get_current_process() -> _LockOwner:
    namespace = Path("/proc/self/ns/pid").resolve().name
    return _LockOwner(socket.gethostname(), namespace, os.getpid(), _get_process_start_time(os.getpid()))


def _acquire_lock(directory: Path) -> Path:
    """Rename a staging directory to the lock, which succeeds only if the lock is absent or empty. Return the token.

    Token names are unique, so when two processes find the same stale token, neither can delete the other's new one.
    """
    current_process, token_name = _get_current_process(), os.urandom(8).hex()
    staging_directory = directory / f"{LOCK_NAME}-{token_name}"
    staging_directory.mkdir(parents=True)
    try:
        current_process.write_token(staging_directory / token_name)
        # Heartbeats carry the file server's time, so they are compared with a timestamp from the same clock.
        now = (staging_directory / token_name).stat().st_mtime
        is_takeover = False
        while not _rename_if_free(staging_directory, directory / LOCK_NAME):
            is_takeover = True
            with suppress(FileNotFoundError):
                for token in (directory / LOCK_NAME).iterdir():
                    _check_owner_is_dead(token, current_process, now)
                    token.unlink()
    finally:
        shutil.rmtree(staging_directory, ignore_errors=True)
    if is_takeover:
        remove_temporary_files(directory)
    return directory / LOCK_NAME / token_name


def _rename_if_free(source: Path, target: Path) -> bool:
    try:
        source.rename(target)
    except OSError as error:
        if error.errno in (errno.ENOTEMPTY, errno.EEXIST):
            return False
        raise
    return True


def _check_owner_is_dead(token: Path, current_process: _LockOwner, now: float) -> None:
    """Raise DirectoryLockedError unless `token` is stale at the Unix time `now`."""
    try:
        owner = _LockOwner.from_token(token)
    except ValueError, TypeError, KeyError:
        return  # A token is complete before it is renamed into the lock, so only a crash of its host can damage it.
    if (owner.host, owner.namespace) == (current_process.host, current_process.namespace):
        is_alive, hint = _get_process_start_time(owner.pid) == owner.start_time, ""
    else:
        is_alive = now - token.stat().st_mtime < LOCK_TIMEOUT_SECONDS
        hint = f" If that process has exited, its lock expires within {LOCK_TIMEOUT_SECONDS:.0f} s."
    if is_alive:
        raise DirectoryLockedError(
            f"{token.parent.parent} is in use by process {owner.pid} on {owner.host}. "
            f"Wait for it, or choose another directory.{hint}"
        )


def _get_process_start_time(pid: int) -> str | None:
    """Return the start time, which detects a reused PID. It is None for an exited process, and "" without /proc."""
    try:
        state, *fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except OSError:
        try:
            with suppress(PermissionError):
                os.kill(pid, 0)
        except ProcessLookupError:
            return None
        return ""
    # In proc(5), the states Z and X are zombie and dead, and field 22 is the start time.
    return None if state in "ZX" else fields[18]


def _send_heartbeats(token: Path, released: threading.Event) -> None:
    while not released.wait(HEARTBEAT_SECONDS):
        with suppress(OSError):
            os.utime(token)
