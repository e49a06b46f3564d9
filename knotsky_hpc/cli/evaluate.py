"""The `knotsky evaluate` command."""

import json
from dataclasses import asdict
from typing import Annotated

import typer

from knotsky_hpc.cli.options import AnalysisFileArgument, OverridesOption, parse_assignments
from knotsky_hpc.foundations import parallel
from knotsky_hpc.foundations.errors import KnotskyError


def evaluate_point(
    analysis_path: AnalysisFileArgument,
    assignments: Annotated[
        list[str] | None,
        typer.Argument(metavar="[NAME=VALUE]...", help="Omitted parameters default to Planck's best fit."),
    ] = None,
    overrides: OverridesOption = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, with null for zero likelihood.")] = False,
) -> None:
    """Print ln L of each likelihood at one point, from the emulator and from CLASS and clik."""

    def run_master(_: parallel.Pool) -> None:
        from knotsky_hpc.run.analysis import Analysis

        values = parse_assignments(assignments)
        for name, value in values.items():
            if isinstance(value, bool) or not isinstance(value, int | float):
                raise KnotskyError(f"{name}={value}: a parameter's value must be a number, such as 0.67.")
        evaluation = Analysis.from_toml(analysis_path, parse_assignments(overrides)).evaluate(values)
        if as_json:
            print(json.dumps(json.loads(json.dumps(asdict(evaluation)), parse_constant=lambda _: None), indent=2))
            return
        print(", ".join(f"{name} = {value:.7g}" for name, value in evaluation.point.items()), end="\n\n")
        columns = {"emulator": evaluation.table, "CLASS + clik": evaluation.exact}
        printed_columns = {title: {**terms, "total": sum(terms.values())} for title, terms in columns.items() if terms}
        print(f"{'ln L':<24}" + "".join(f"{title:>16}" for title in printed_columns))
        for name in [*evaluation.exact, "total"]:
            print(f"{name:<24}" + "".join(f"{terms[name]:>16.4f}" for terms in printed_columns.values()))
        for reason in evaluation.rejections:
            print(reason)
        if evaluation.table is None and not evaluation.rejections:
            print("The emulator does not cover this point. The non-linear correction is that at the edge of its range.")

    parallel.run(run_master, 1)
