"""The `knotsky simulate` command."""

from pathlib import Path
from typing import Annotated

import typer

from knotsky_hpc.cli.options import parse_assignments
from knotsky_hpc.foundations import parallel


def simulate_map(
    output_path: Annotated[Path, typer.Option("--output", "-o", metavar="MAP", help="The FITS file to write.")],
    analysis_path: Annotated[
        Path | None, typer.Argument(metavar="[FILE]", help='An analysis file, whose "simulated_map" is generated.')
    ] = None,
    overrides: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Override a setting of the map, as in --set seed=2."),
    ] = None,
) -> None:
    """Write a simulated HEALPix map. By default it resembles SMICA, at Planck's best fit."""

    def run_master(_: parallel.Pool) -> None:
        from knotsky_hpc.datasets.maps.export import read_simulation_settings, write_simulation

        settings = read_simulation_settings(analysis_path, parse_assignments(overrides))
        write_simulation(settings, output_path)
        description = f"{settings.truth.spectrum} at Nside {settings.nside}, seed {settings.seed}"
        print(f"Wrote {output_path}: {description}, in uK, with no mask.")

    parallel.run(run_master, 1)
