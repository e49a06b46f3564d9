"""Arguments that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer

AnalysisFileArgument = Annotated[Path, typer.Argument(metavar="FILE", help="The analysis file, in TOML.")]
OutputDirectoryOption = Annotated[
    Path, typer.Option("--output", "-o", metavar="DIR", help="The directory for the results.")
]
OverridesOption = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Override a setting, as in --set model.spectrum=LS_1."),
]
ProcessCountOption = Annotated[
    int | None,
    typer.Option(
        "--processes", "-j", min=1, help="The number of processes without MPI. [default: one per core, up to 8]"
    ),
]


def parse_assignments(texts: list[str] | None) -> dict[str, Any]:
    """Parse arguments of the form KEY=VALUE, with each value in TOML syntax or as a bare string."""
    from knotsky_hpc.config.document import parse_assignment

    return dict(map(parse_assignment, texts or ()))
