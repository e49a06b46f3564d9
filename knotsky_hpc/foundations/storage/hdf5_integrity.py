"""Detect a missing or truncated HDF5 file from its superblock, without the cost of importing h5py and NumPy."""

import os
from pathlib import Path

_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_SUPERBLOCK_FIELDS = {0: (13, 24), 1: (13, 28), 2: (9, 12), 3: (9, 12)}
"""By superblock version: the byte offsets of "Size of Offsets" and of the first address (HDF5 file format, II.A)."""


def find_hdf5_damage(path: Path) -> str | None:
    """Return why `path` is not a complete HDF5 file, or None. It reads the superblock at offset 0, and no data."""
    try:
        with path.open("rb", buffering=0) as stream:
            superblock, byte_count = stream.read(128), os.fstat(stream.fileno()).st_size
    except OSError as error:
        return error.strerror
    if len(superblock) < 128 or not superblock.startswith(_SIGNATURE) or superblock[8] not in _SUPERBLOCK_FIELDS:
        return "it has no HDF5 superblock"
    size_offset, address_offset = _SUPERBLOCK_FIELDS[superblock[8]]
    # "End of File Address" is the third address in every version.
    start = address_offset + 2 * superblock[size_offset]
    expected = int.from_bytes(superblock[start : start + superblock[size_offset]], "little")
    return f"it is truncated to {byte_count:,} of {expected:,} bytes" if byte_count < expected else None
