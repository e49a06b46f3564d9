"""The checkpoint file: an append-only log of checksummed records, which is valid up to its last commit record.

A save appends the changes and then a commit, so it is atomic and its cost is proportional to the changes. When most of
the file is obsolete it is compacted into a new one, and the old file is kept as a backup.

A record is a frame, a JSON header and a binary body. The headers are::

    ["knotsky checkpoint", format_version, identity]
    ["conditions", conditions]
    ["put", name, index]        the body is the output of `encode_state`
    ["drop", name]
    ["commit", cpu_seconds]
"""

import json
import logging
import os
import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from knotsky_hpc.foundations.errors import KnotskyError, check_format_version
from knotsky_hpc.foundations.storage.atomic import guard_write, write_atomically
from knotsky_hpc.foundations.storage.serialisation import encode_state

JOURNAL_FORMAT_VERSION = 1
_COMPACTION_MARGIN_BYTES = 1 << 20
"""The file is compacted when it exceeds twice the size of its current values by this much."""
_FRAME = struct.Struct("<QQI")
"""The byte counts of a record's header and body, and the CRC-32 of both."""

_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class EncodedValue:
    """A value as read from the file. It is decoded on first use, because only the caller knows its class."""

    data: bytes


class Journal:
    """Values by name and index, held in memory and written to `path` by `save_changes`.

    Attributes
    ----------
    path
        The file, which is loaded if it exists. None for a journal in memory only.
    values
        By name and index. Those that were loaded are `EncodedValue` until the caller replaces them.
    cpu_seconds
        The CPU time recorded by the last commit.
    conditions
        What the values depend on besides `identity`. Only `reset_values` changes them.
    """

    def __init__(self, path: Path | None = None, identity: str = "") -> None:
        self.path = path
        self.values: dict[str, dict[int, object]] = {}
        self.cpu_seconds = 0.0
        self.conditions: dict[str, Any] | None = None
        self._identity = identity
        self._changed_indices: dict[str, set[int]] = {}
        self._dropped_names: set[str] = set()
        self._record_sizes: dict[str, dict[int, int]] = {}
        self._commit_offset = 0
        """The byte offset at which the last commit ends, or 0 if the next save must write a new file."""
        if path is not None:
            self._load_file(path)

    def put_value(self, name: str, index: int, value: object) -> None:
        """Add or replace one value."""
        self.values.setdefault(name, {})[index] = value
        self._changed_indices.setdefault(name, set()).add(index)

    def drop_values(self, name: str) -> None:
        """Delete all the values under `name`, if there are any."""
        self.values.pop(name, None)
        self._changed_indices.pop(name, None)
        if self._record_sizes.pop(name, None) is not None:
            self._dropped_names.add(name)

    def save_changes(self, cpu_seconds: float) -> None:
        """Commit the changes since the last save, together with the total CPU time `cpu_seconds`."""
        if self.path is None or not (self.values or self._commit_offset):
            return
        self.cpu_seconds = cpu_seconds
        current_bytes = sum(sum(sizes.values()) for sizes in self._record_sizes.values())
        if 0 < self._commit_offset <= 2 * current_bytes + _COMPACTION_MARGIN_BYTES and self.path.exists():
            self._commit_offset = self._append_changes(self.path)
        else:
            self._commit_offset = self._write_new_file(self.path)
        self._dropped_names, self._changed_indices = set(), {}

    def reset_values(self, conditions: dict[str, Any]) -> None:
        """Delete all values and the files. The next save writes a new file, with `conditions`."""
        self._remove_files()
        self.values, self._changed_indices, self._dropped_names, self._record_sizes = {}, {}, set(), {}
        self.conditions, self.cpu_seconds, self._commit_offset = conditions, 0.0, 0

    def discard_files(self) -> None:
        """Delete the file and its backup, and disable further saves."""
        self._remove_files()
        self.path = None

    def _remove_files(self) -> None:
        if self.path is not None:
            with guard_write(self.path):
                _get_backup_path(self.path).unlink(missing_ok=True)
                self.path.unlink(missing_ok=True)

    def _append_changes(self, path: Path) -> int:
        with guard_write(path), path.open("r+b") as stream:
            stream.truncate(stream.seek(self._commit_offset))
            return self._write_commit(stream, self._dropped_names, self._changed_indices)

    def _write_new_file(self, path: Path) -> int:
        with write_atomically(path) as temporary, temporary.open("wb") as stream:
            _write_record(stream, ["knotsky checkpoint", JOURNAL_FORMAT_VERSION, self._identity])
            if self.conditions is not None:
                _write_record(stream, ["conditions", self.conditions])
            offset = self._write_commit(stream, set(), {name: set(values) for name, values in self.values.items()})
            if self._commit_offset and path.exists():
                path.replace(_get_backup_path(path))
        return offset

    def _write_commit(self, stream: BinaryIO, dropped_names: set[str], changed_indices: dict[str, set[int]]) -> int:
        """Write the changes and a commit record, sync them to disk, and return the offset at which they end."""
        for name in dropped_names:
            _write_record(stream, ["drop", name])
        for name, indices in changed_indices.items():
            for index in indices:
                value = self.values[name][index]
                body = value.data if isinstance(value, EncodedValue) else encode_state(value)
                self._record_sizes.setdefault(name, {})[index] = _write_record(stream, ["put", name, index], body)
        _write_record(stream, ["commit", self.cpu_seconds])
        stream.flush()
        os.fsync(stream.fileno())
        return stream.tell()

    def _load_file(self, path: Path) -> None:
        try:
            self._commit_offset = self._replay_commits(path)
            is_resumed = self._commit_offset or self._replay_commits(_get_backup_path(path))
            is_damaged = path.exists() and (not self._commit_offset or path.stat().st_size > self._commit_offset)
        except OSError as error:
            raise KnotskyError(f"Cannot read the checkpoint {path}: {error.strerror}.") from error
        if is_damaged:
            outcome = "resuming from the previous checkpoint" if is_resumed else "starting again"
            _logger.warning("The checkpoint %s is truncated or damaged: %s.", path, outcome)

    def _replay_commits(self, path: Path) -> int:
        """Apply the file's complete commits, and return the offset at which the last one ends."""
        if not path.exists():
            return 0
        offset = 0
        with path.open("rb") as stream:
            uncommitted: list[tuple[list[Any], bytes, int]] = []
            for header, body, size in _read_records(stream):
                match header:
                    case ["knotsky checkpoint", version, identity]:
                        self._check_file_header(path, version, identity)
                    case ["commit", cpu_seconds]:
                        for record in uncommitted:
                            self._apply_record(*record)
                        uncommitted, self.cpu_seconds, offset = [], cpu_seconds, stream.tell()
                    case _:
                        uncommitted.append((header, body, size))
        return offset

    def _apply_record(self, header: list[Any], body: bytes, size: int) -> None:
        match header:
            case ["put", name, index]:
                self.values.setdefault(name, {})[index] = EncodedValue(body)
                self._record_sizes.setdefault(name, {})[index] = size
            case ["conditions", conditions]:
                self.conditions = conditions
            case ["drop", name]:
                self.values.pop(name, None)
                self._record_sizes.pop(name, None)

    def _check_file_header(self, path: Path, version: int, identity: str) -> None:
        check_format_version(path, version, JOURNAL_FORMAT_VERSION)
        if version != JOURNAL_FORMAT_VERSION:
            raise KnotskyError(f"{path} was written by another version of Knotsky. Use that, or delete the file.")
        if identity != self._identity:
            raise KnotskyError(
                f"{path.parent} holds another analysis, which is unfinished. Choose another directory, or empty it."
            )


def _get_backup_path(path: Path) -> Path:
    return path.with_name(f"{path.name}.previous")


def _write_record(stream: BinaryIO, header: list[object], body: bytes = b"") -> int:
    """Write one record, and return its size in bytes."""
    header_bytes = json.dumps(header).encode()
    frame = _FRAME.pack(len(header_bytes), len(body), zlib.crc32(body, zlib.crc32(header_bytes)))
    return stream.write(frame + header_bytes) + stream.write(body)


def _read_records(stream: BinaryIO) -> Iterator[tuple[list[Any], bytes, int]]:
    """Yield the header, body and size in bytes of each record, and stop at the first damaged one."""
    file_size = os.fstat(stream.fileno()).st_size
    while len(frame := stream.read(_FRAME.size)) == _FRAME.size:
        header_size, body_size, checksum = _FRAME.unpack(frame)
        if header_size == 0 or header_size + body_size > file_size - stream.tell():
            return
        header_bytes, body = stream.read(header_size), stream.read(body_size)
        if zlib.crc32(body, zlib.crc32(header_bytes)) != checksum:
            return
        yield json.loads(header_bytes), body, _FRAME.size + header_size + body_size
