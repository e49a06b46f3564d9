"""Export of a simulated map as a FITS file, for `knotsky simulate`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from knotsky_hpc.config import DataSettings, validate_document
from knotsky_hpc.config.document import apply_overrides, read_document
from knotsky_hpc.config.maps import SimulatedMapSettings
from knotsky_hpc.datasets.maps.inputs import SimulatedMapInput
from knotsky_hpc.datasets.truth import resolve_true_values
from knotsky_hpc.datasets.validation import validate_with_catalogue
from knotsky_hpc.foundations.errors import KnotskyError
from knotsky_hpc.foundations.version import __version__
from knotsky_hpc.sky.fits import write_map


def read_simulation_settings(path: Path | None, overrides: Mapping[str, Any]) -> SimulatedMapSettings:
    """Return the "simulated_map" entry of the analysis file at `path`, or the default entry if `path` is None.

    `overrides` are applied to it. Their dotted keys are relative to the entry, as in "truth.spectrum".
    """
    entry = SimulatedMapSettings()
    if path is not None:
        data_table: Any = next((table for key, table in read_document(path).items() if key.lower() == "data"), {})
        first_entry = validate_with_catalogue(DataSettings, data_table, str(path)).likelihoods[0]
        if not isinstance(first_entry, SimulatedMapSettings):
            raise KnotskyError(f'{path} has no "simulated_map" in data.likelihoods, so there is no map to simulate.')
        entry = first_entry
    document = apply_overrides(entry.model_dump(exclude_defaults=True), overrides)
    return validate_document(SimulatedMapSettings, document, "--set")


def write_simulation(entry: SimulatedMapSettings, path: Path) -> None:
    """Write the realisation that an analysis of `entry` uses, with the true parameters in the FITS header."""
    if path.exists():
        raise KnotskyError(f"{path} exists already. Delete it, or choose another name.")
    header: dict[str, str | float] = {
        "knotsky": __version__,
        "seed": entry.seed,
        "noise_uK_arcmin": entry.noise,
        "spectrum": entry.truth.spectrum,
        **resolve_true_values(entry.truth),
    }
    if entry.asymmetry:
        header |= {"asymmetry": entry.asymmetry.model_dump_json(), "axis": str(entry.axis)}
    fwhm = None if isinstance(entry.beam, str) else entry.beam
    write_map(path, SimulatedMapInput(entry).simulate_map(), fwhm, header)
