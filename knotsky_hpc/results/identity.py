"""analysis.json: the identity of the analysis in an output directory, and its hash, the fingerprint."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from knotsky_hpc.foundations.errors import KnotskyError
from knotsky_hpc.foundations.storage.atomic import write_atomically
from knotsky_hpc.foundations.storage.formats import read_record
from knotsky_hpc.results.result import RESULT_FILENAME

if TYPE_CHECKING:
    from knotsky_hpc.config import AnalysisSettings

FORMAT_VERSION = 1
IDENTITY_FILENAME = "analysis.json"
CHECKPOINT_DIRECTORY = "checkpoint"
USER_CODE_KEY = "user_code"
"""The key of the digests in an analysis's identity."""
# These settings are not part of an identity, so that a run that reaches one of the limits resumes when it is raised.
_EFFORT_LIMITS = {"sampler": {"max_evaluations"}, "verification": {"max_draws"}}
_OUTPUT_PATTERNS = (
    "result.json",
    "samples.h5",
    "pk.png",
    "chain.*",
    "chain_*",
    "checkpoint*",
    "campaign.json",
    "cross_validation.*",
)


def build_identity(settings: AnalysisSettings, checksums: Mapping[str, str]) -> dict[str, Any]:
    """Return all that determines a result: the settings, and the `checksums` of the data and of any `theory.table`."""
    identity = settings.model_dump(
        mode="json", exclude={**_EFFORT_LIMITS, "theory": {"table"}, "cross_validation": True}
    )
    identity["priors"] = {name.lower(): prior for name, prior in identity["priors"].items()}
    return {**identity, "checksums": dict(checksums)}


def compute_fingerprint(identity: Mapping[str, Any]) -> str:
    """Return the hash of an identity. If it has digests of a user's code, append its hash without them, as in 0.1.0.

    The full hash comes first, because prefixes of a fingerprint name directories.
    """
    base_identity = _remove_user_digests(identity)
    parts = [base_identity] if base_identity == identity else [identity, base_identity]
    return ".".join(hashlib.sha256(json.dumps(part, sort_keys=True).encode()).hexdigest() for part in parts)


def _remove_user_digests(full_identity: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key: _remove_user_digests(value) if key == "cross_validation" else value
        for key, value in full_identity.items()
        if key != USER_CODE_KEY
    }


def get_base_fingerprint(full_fingerprint: str) -> str:
    """Return the fingerprint without the digests of a user's code."""
    return full_fingerprint.rpartition(".")[2]


def is_same_fingerprint(first: str, second: str) -> bool:
    """Return whether two fingerprints are equal, apart from digests of a user's code that one of them lacks."""
    return first == second or first == get_base_fingerprint(second) or second == get_base_fingerprint(first)


def read_identity(directory: Path) -> dict[str, Any] | None:
    """Return the identity stored in `directory`, or None if it is missing or damaged. Raises NewerFormatError."""
    try:
        return dict(read_record(directory / IDENTITY_FILENAME, FORMAT_VERSION)["identity"])
    except OSError, ValueError, KeyError, TypeError:
        return None


def find_identity_difference(directory: Path, identity: Mapping[str, Any]) -> str | None:
    """Describe how the analysis in `directory` differs from `identity`. Return None if it is the same or absent."""
    path = directory / IDENTITY_FILENAME
    try:
        record = read_record(path, FORMAT_VERSION)
        if _remove_user_digests(record["identity"]) == record["identity"]:
            identity = _remove_user_digests(identity)
        return next(_iterate_differences(record["identity"], identity, ""), None)
    except FileNotFoundError, NotADirectoryError:
        output = next((file for pattern in _OUTPUT_PATTERNS for file in directory.glob(pattern)), None)
        return f"it has a {output.name} but no {IDENTITY_FILENAME}" if output else None
    except ValueError, KeyError, TypeError:
        return f"its {IDENTITY_FILENAME} is damaged"


def _iterate_differences(stored: Any, current: Any, path: str) -> Iterator[str]:
    """Yield a description of each differing value, under its dotted key `path`."""
    if isinstance(stored, dict) and isinstance(current, dict):
        for key in {**stored, **current}:
            yield from _iterate_differences(stored.get(key), current.get(key), f"{path}.{key}".lstrip("."))
    elif (
        isinstance(stored, list)
        and isinstance(current, list)
        and len(stored) == len(current)
        and not path.startswith("priors")
    ):
        for index, pair in enumerate(zip(stored, current, strict=True)):
            yield from _iterate_differences(*pair, f"{path}[{index}]")
    elif stored != current:
        before, now = ("not set" if value is None else json.dumps(value) for value in (stored, current))
        yield f"{path} is {before} there, and {now} here"


def check_directory_identity(directory: Path, identity: Mapping[str, Any]) -> None:
    """Raise KnotskyError if `directory` holds an analysis other than `identity`."""
    if (difference := find_identity_difference(directory, identity)) is not None:
        raise KnotskyError(
            f"{directory} holds another analysis: {difference}. Choose another output directory, or delete that one."
        )


def write_identity_file(directory: Path, identity: Mapping[str, Any]) -> None:
    """Write analysis.json to a locked `directory`. Raises KnotskyError if it holds another analysis."""
    check_directory_identity(directory, identity)
    # An unfinished run of 0.1.0 gains the digests of the user's code. Its checkpoint is tested before it is resumed.
    stored = read_identity(directory)
    if stored is None or (stored != identity and not (directory / RESULT_FILENAME).exists()):
        with write_atomically(directory / IDENTITY_FILENAME) as temporary:
            temporary.write_text(json.dumps({"format_version": FORMAT_VERSION, "identity": identity}, indent=2) + "\n")
