"""A content-addressed disk cache of the expensive products of a map, which the runs of a campaign share."""

import hashlib
import json
from collections.abc import Callable
from pathlib import Path

from knotsky_hpc.foundations.errors import KnotskyError
from knotsky_hpc.foundations.storage.atomic import write_atomically
from knotsky_hpc.foundations.storage.create_once import create_file_once
from knotsky_hpc.foundations.storage.formats import parse_record
from knotsky_hpc.foundations.storage.serialisation import decode_state, encode_state

FORMAT_VERSION = 1
"""Increase it when a product's layout or values change. It is part of every key, so an old product is never read."""
_DIGEST_BYTES = hashlib.sha256().digest_size


def compute_cache_key(description: object) -> str:
    """Return the SHA-256 of `FORMAT_VERSION` and the JSON-serialisable `description`."""
    return hashlib.sha256(json.dumps([FORMAT_VERSION, description], sort_keys=True).encode()).hexdigest()


def load_or_compute[T](
    cache_directory: Path | None, kind: str, description: object, product_type: type[T], compute: Callable[[], T]
) -> T:
    """Return a cached product, or compute and store it. Of concurrent processes, only one computes it.

    Parameters
    ----------
    cache_directory
        If None, the product is computed and not stored.
    kind
        The prefix of the product's directory name.
    description
        A JSON-serialisable record of every input that determines the product.
    product_type
        The stored class that `compute` returns.
    """
    if cache_directory is None:
        return compute()

    def write_product(path: Path) -> None:
        payload = encode_state(compute())
        with write_atomically(path) as temporary_path:
            temporary_path.write_bytes(hashlib.sha256(payload).digest() + payload)

    directory = cache_directory / f"{kind}-{compute_cache_key(description)[:20]}"
    path = create_file_once(directory / "product.bin", write_product)
    contents = path.read_bytes()
    digest, payload = contents[:_DIGEST_BYTES], contents[_DIGEST_BYTES:]
    if hashlib.sha256(payload).digest() != digest:
        raise KnotskyError(f"{path} is damaged. Delete it, and the next run recomputes it.")
    # Format 1 starts with a JSON list. A later format starts with an object that has its version.
    if payload.startswith(b"{"):
        parse_record(payload.partition(b"\n")[0], path, FORMAT_VERSION)
    return decode_state(payload, product_type)
