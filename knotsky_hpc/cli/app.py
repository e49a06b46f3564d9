"""The commands. Each imports its dependencies when it runs, so that --help is fast."""

from typing import Annotated

import typer

from knotsky_hpc.cli import collect, data, demo, doctor, evaluate, run, simulate, status, submit, table
from knotsky_hpc.foundations.version import __version__

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"knotsky {__version__}")
        raise typer.Exit


@app.callback()
def parse_global_options(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Test whether the CMB requires more than a power-law primordial spectrum."""


app.command("demo")(demo.run_demo)
app.command("run")(run.run_analysis)
app.command("submit")(submit.submit_analysis)
app.command("status")(status.show_status)
app.command("cancel")(status.cancel_jobs)
app.command("task", hidden=True)(submit.run_array_task)
app.command("collect")(collect.collect_results)
app.command("evaluate")(evaluate.evaluate_point)
app.command("simulate")(simulate.simulate_map)
app.command("doctor")(doctor.check_installation)
app.add_typer(data.app, name="data")
app.add_typer(table.app, name="table")
