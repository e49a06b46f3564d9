"""The `knotsky collect` command."""

from pathlib import Path
from typing import Annotated

import typer


def collect_results(
    directory: Annotated[
        Path, typer.Argument(metavar="DIR", help="The directory of a campaign or a run, or a directory of runs.")
    ],
    draw_figures: Annotated[
        bool, typer.Option("--figures/--no-figures", help="Draw the figures, which takes most of the time.")
    ] = True,
) -> None:
    """Write the evidence table, the other tables, the figures and report.html."""
    from knotsky_hpc.report.collect import collect

    print(collect(directory, draw_figures).summary)
