"""A raster image of a map's apodised mask, which a run stores for the report."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from knotsky_hpc.foundations.arrays import Array
from knotsky_hpc.foundations.storage.atomic import write_atomically

FOOTPRINT_FILE = "mask.npy"


def write_footprint(likelihoods: Iterable[object], directory: Path) -> None:
    """Store the union of the MASTER likelihoods' masks in `directory`. Nothing is written if there are none."""
    from knotsky_hpc.likelihoods.maps.master import MasterLikelihood

    if images := [each.measured.footprint for each in likelihoods if isinstance(each, MasterLikelihood)]:
        with write_atomically(directory / FOOTPRINT_FILE) as temporary_path:
            np.save(temporary_path, np.max(images, axis=0))


def read_footprint(directory: Path) -> Array | None:
    """Return the image, in the layout of `sky.masks.rasterise_mask`, or None if it is missing or unreadable."""
    try:
        return np.asarray(np.load(directory / FOOTPRINT_FILE), dtype=float)
    except OSError, ValueError, EOFError:
        return None
