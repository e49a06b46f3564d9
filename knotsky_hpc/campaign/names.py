"""Names of runs. Each depends on that run's values alone, so a name stays as it is when the grid grows."""

import hashlib
import re
import unicodedata
from collections.abc import Mapping, Sequence

_MAX_PART_BYTES, _MAX_NAME_BYTES = 48, 200
"""File systems limit a name to 255 bytes."""


def format_label(value: object) -> str:
    """Format a TOML value as short text: 3, LS_1, 0.02..0.2 for a list of numbers, and a+b for other lists."""
    if isinstance(value, Mapping):
        return "+".join(f"{key}={format_label(item)}" for key, item in value.items())
    if isinstance(value, list):
        return (".." if all(isinstance(item, int | float) for item in value) else "+").join(map(format_label, value))
    return str(value).lower() if isinstance(value, bool) else str(value)


def build_run_name(name_parts: Sequence[str]) -> str:
    """Join `name_parts` into a directory name that needs no quoting in a shell."""
    return _sanitise_name("-".join(_sanitise_name(part, _MAX_PART_BYTES) for part in name_parts), _MAX_NAME_BYTES)


def _sanitise_name(text: str, max_bytes: int) -> str:
    """Replace unsafe characters and truncate. A lossy change appends a hash, so that names stay distinct."""
    spaced = re.sub(r"\s", "_", unicodedata.normalize("NFC", text))
    sanitised = re.sub(r"[^\w.+=-]+", "_", spaced).lstrip(".-")
    if sanitised and sanitised == spaced and len(sanitised.encode()) <= max_bytes:
        return sanitised
    digest = hashlib.sha256(spaced.encode()).hexdigest()[:8]
    return f"{sanitised.encode()[: max_bytes - len(digest) - 1].decode(errors='ignore')}_{digest}"
