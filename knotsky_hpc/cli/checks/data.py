"""The check of the data sets."""

import os
from collections.abc import Iterator

from knotsky_hpc.cli.checks.interface import CheckResult
from knotsky_hpc.foundations.errors import KnotskyError


def check_data() -> Iterator[CheckResult]:
    """Verify the local data sets. A missing one is not a fault, because simulated data need none."""
    from knotsky_hpc.datasets.catalogue import DEFAULT_DOWNLOADS, get_data_sets, get_entry
    from knotsky_hpc.datasets.lookup import find_intact_copy
    from knotsky_hpc.datasets.store import get_data_root

    root = get_data_root()
    hint = "Run `knotsky data fetch`, or set KNOTSKY_DATA to a directory that contains them."
    if os.environ.get("KNOTSKY_DATA") and not (root.is_dir() and os.access(root, os.R_OK | os.X_OK)):
        yield CheckResult("FAULT", f"KNOTSKY_DATA is {root}, which is not a readable directory.", hint)
        return
    intact, missing = [], []
    for name in get_data_sets():
        if next(get_entry(name).find_copies(root), None) is None:
            if name in DEFAULT_DOWNLOADS:
                missing.append(name)
            continue
        try:
            find_intact_copy(name)
        except KnotskyError as error:
            yield CheckResult("FAULT", str(error))
        else:
            intact.append(name)
    if intact:
        yield CheckResult("ok", f"{len(intact)} of {len(get_data_sets())} data sets are intact, under {root}.")
    if missing:
        yield CheckResult("note", f"Missing from {root}: {', '.join(missing)}.", hint)
