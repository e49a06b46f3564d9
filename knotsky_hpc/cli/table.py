"""The `knotsky table` commands, which build, describe and validate emulators."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from knotsky_hpc.cli.options import ProcessCountOption
from knotsky_hpc.foundations import parallel
from knotsky_hpc.foundations.errors import KnotskyError

app = typer.Typer(no_args_is_help=True, help="Build, describe and validate emulators of CLASS's spectra.")

EmulatorPathArgument = Annotated[
    Path | None, typer.Argument(metavar="[TABLE]", help="An emulator file. By default, the one shipped with Knotsky.")
]


@app.command("build")
def build_emulator(
    output_path: Annotated[Path, typer.Option("--output", "-o", metavar="TABLE", help="The emulator file to write.")],
    analysis_path: Annotated[
        Path | None, typer.Option("--for", metavar="FILE", help="Cover only the prior and the data of this analysis.")
    ] = None,
    lmax: Annotated[
        int, typer.Option("--lmax", min=0, max=9000, help="Cover at least this multipole, as for Cobaya's likelihoods.")
    ] = 0,
    bb: Annotated[bool, typer.Option("--bb", help="Include the BB spectrum.")] = False,
    whole_prior: Annotated[
        bool, typer.Option("--whole-prior", help="Train uniformly over the prior, not around the posterior. Slow.")
    ] = False,
    process_count: ProcessCountOption = None,
) -> None:
    """Build an emulator with CLASS, on local cores or under mpiexec. Run it again to resume."""

    def run_master(pool: parallel.Pool) -> None:
        from knotsky_hpc.cli.progress import display_progress
        from knotsky_hpc.run.emulator_file import build_emulator_file

        with display_progress() as listener:
            build_emulator_file(output_path, pool, listener, analysis_path, lmax, bb, whole_prior)
        print(f'Wrote {output_path}. Use it with theory.table = "{output_path}"; `knotsky table check` validates it.')

    parallel.run(run_master, process_count)


@app.command("info")
def describe_emulator(path: EmulatorPathArgument = None) -> None:
    """Print the parameter ranges and the capabilities of an emulator."""
    from knotsky_hpc.theory.emulator.table import SHIPPED_EMULATOR_PATH, load_emulator

    path = path or SHIPPED_EMULATOR_PATH
    emulator = load_emulator(path)
    specification, regions = emulator.specification, emulator.specification.regions
    cosmology_count = sum(region.cosmology_count for region in regions)
    print(f"{path}\nsha256 {emulator.checksum}")
    print(f"CLASS {emulator.class_version}, {cosmology_count} cosmologies, l up to {specification.lmax}")
    for name, low, high in zip(specification.coordinates, regions[0].low, regions[0].high, strict=True):
        print(f"  {name:<10} {low:g} to {high:g}")
    for name, value in specification.extension.fixed:
        print(f"  {name:<10} {value}")
    if specification.bb:
        print("It includes BB.")
    if specification.class_configuration.has_accurate_lensing:
        print("It uses CLASS's accurate lensing.")
    if specification.resolution_factor > 1:
        print(f"It has {specification.resolution_factor} times the default resolution.")
    if specification.is_incremental:
        print("It is trained around one posterior, and is less accurate far from it.")


@app.command("check")
def validate_emulator(
    path: EmulatorPathArgument = None,
    cosmology_count: Annotated[
        int, typer.Option("--cosmologies", min=1, max=100_000, help="The number of random test points.")
    ] = 50,
    process_count: ProcessCountOption = None,
) -> None:
    """Compare an emulator with CLASS, for spectra with 15% oscillations in P(k).

    The test points cover its whole range, or the posterior around which it was trained.
    """

    def run_master(pool: parallel.Pool) -> None:
        from knotsky_hpc.cli.progress import display_progress
        from knotsky_hpc.foundations.executor import CheckpointedExecutor
        from knotsky_hpc.theory.emulator.layout import CALIBRATION_LMAX
        from knotsky_hpc.theory.emulator.table import SHIPPED_EMULATOR_PATH, load_emulator
        from knotsky_hpc.theory.training.validation import MAX_RMS_ERRORS, measure_emulator_errors

        emulator = load_emulator(path or SHIPPED_EMULATOR_PATH)
        specification = emulator.specification
        lmax = min(specification.lmax, CALIBRATION_LMAX)
        region = replace(
            specification.regions[-1 if specification.is_incremental else 0], cosmology_count=cosmology_count
        )
        with display_progress() as listener:
            errors = measure_emulator_errors(emulator, region, lmax, CheckpointedExecutor(pool, listener))
        rms = {name: (values**2).mean() ** 0.5 for name, values in errors.items()}
        print(f"{f'error to l = {lmax}':<20}{'rms':>10}{'maximum':>14}")
        for name, values in errors.items():
            print(f"{name:<20}{rms[name]:>10.4%}{values.max():>14.4%}")
        failures = [f"{limit:.1%} in {name}" for name, limit in MAX_RMS_ERRORS.items() if not rms[name] <= limit]
        if failures:
            raise KnotskyError(f"The emulator's rms error exceeds {', and '.join(failures)}.")

    parallel.run(run_master, process_count)
