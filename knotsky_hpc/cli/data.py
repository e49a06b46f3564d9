"""The `knotsky data` commands, which list, download and verify data sets."""

from typing import Annotated

import typer

from knotsky_hpc.foundations.errors import KnotskyError

app = typer.Typer(help="List, download and verify data sets.", no_args_is_help=True)

DataNamesArgument = Annotated[
    list[str] | None,
    typer.Argument(
        help="Data sets, combinations or maps, by the names that `list` prints.", show_default="Planck 2018"
    ),
]


@app.command("list")
def list_data() -> None:
    """Show the data sets, and which of them are under KNOTSKY_DATA."""
    from knotsky_hpc.datasets.catalogue import CATALOGUE
    from knotsky_hpc.datasets.combinations import COMBINATIONS
    from knotsky_hpc.datasets.store import get_data_root

    root = get_data_root()
    typer.echo(f"Data directory: {root}")
    rows = [("name", "l, or k in h/Mpc", "location")]
    for name, entry in CATALOGUE.items():
        path = next(entry.find_copies(root), None)
        rows.append((name, entry.summary, "missing" if path is None else str(path.relative_to(root))))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        typer.echo("  ".join(map(str.ljust, row, widths, strict=True)).rstrip())
    typer.echo("\nCombinations:")
    for name, members in COMBINATIONS.items():
        typer.echo(f"{name.ljust(widths[0])}  {', '.join(members)}")


@app.command("fetch")
def fetch_data(
    names: DataNamesArgument = None,
    url: Annotated[
        str | None, typer.Option("--url", help="Download the archive, map or directory from this mirror.")
    ] = None,
) -> None:
    """Download the data sets that are missing or damaged."""
    from rich import progress
    from rich.console import Console

    from knotsky_hpc.datasets.download import fetch_missing

    names = _resolve_names(names)
    columns = (progress.BarColumn(), progress.DownloadColumn(), progress.TimeRemainingColumn())
    console = Console(stderr=True)
    with progress.Progress(
        "Fetching", *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task("", total=None)
        fetched = fetch_missing(
            names, lambda completed, total: bar.update(task, completed=completed, total=total or None), url
        )
    for name in names:
        if name not in fetched:
            typer.echo(f"{name}: already present")
            continue
        typer.echo(f"{name}: fetched to {fetched[name].path}")
        if fetched[name].backup_path:
            typer.echo(f"{name}: the damaged copy is kept as {fetched[name].backup_path}")


@app.command("verify")
def verify_data(names: DataNamesArgument = None) -> None:
    """Check data sets against their checksums. Fails if one is missing or damaged."""
    from knotsky_hpc.datasets.lookup import find_intact_copy

    has_failed = False
    for name in _resolve_names(names):
        try:
            typer.echo(f"{name}: intact, in {find_intact_copy(name)}")
        except KnotskyError as error:
            typer.echo(error, err=True)
            has_failed = True
    if has_failed:
        raise typer.Exit(1)


def _resolve_names(names: list[str] | None) -> list[str]:
    """Return the distinct entries that `names` stand for, or Planck 2018's. Raises KnotskyError for an unknown name."""
    from knotsky_hpc.datasets import catalogue
    from knotsky_hpc.datasets.combinations import COMBINATIONS

    names = [member for name in names or () for member in COMBINATIONS.get(name, [name])]
    for name in names:
        catalogue.get_entry(name)
    return list(dict.fromkeys(names or catalogue.DEFAULT_DOWNLOADS))
