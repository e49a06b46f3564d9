"""Checks of the shipped emulator and of CLASS."""

from collections.abc import Iterator
from dataclasses import replace

from knotsky_hpc.cli.checks.interface import REINSTALL_HINT, CheckResult
from knotsky_hpc.foundations import parallel
from knotsky_hpc.foundations.errors import KnotskyError
from knotsky_hpc.foundations.parallel.resources import limit_threads

LMAX = 500
"""This includes the first acoustic peak, and keeps CLASS fast."""


def check_emulator() -> Iterator[CheckResult]:
    """Load the shipped emulator, which verifies its checksum."""
    from knotsky_hpc.theory.emulator.table import load_emulator

    try:
        emulator = load_emulator()
    except KnotskyError as error:
        yield CheckResult(
            "FAULT", str(error), f"Restoring the shipped emulator is faster than building one. {REINSTALL_HINT}"
        )
    else:
        yield CheckResult(
            "ok", f"Intact; built with CLASS {emulator.class_version}, up to l = {emulator.specification.lmax}."
        )


def check_class() -> Iterator[CheckResult]:
    """Compare CLASS with the emulator at one cosmology near Planck's, with an oscillating external P(k)."""
    from knotsky_hpc.foundations.executor import CheckpointedExecutor
    from knotsky_hpc.theory.boltzmann.solver import get_class_version
    from knotsky_hpc.theory.emulator.table import load_emulator
    from knotsky_hpc.theory.training.validation import MAX_RMS_ERRORS, measure_emulator_errors

    version = get_class_version()
    try:
        emulator = load_emulator()
    except KnotskyError:
        yield CheckResult("note", f"Version {version} is not tested, because the emulator is unavailable.")
        return
    region = replace(emulator.specification.regions[-1], cosmology_count=1)
    with limit_threads():
        errors = measure_emulator_errors(emulator, region, LMAX, CheckpointedExecutor(parallel.create_serial_pool()))
    message = f"Version {version} differs from the emulator by {errors['TT'][0]:.3%} rms in TT, up to l = {LMAX}."
    hint = f"`pip install --force-reinstall --no-deps classy=={emulator.class_version}`, or `knotsky table build`."
    if not all(errors[name][0] <= limit for name, limit in MAX_RMS_ERRORS.items()):
        yield CheckResult("FAULT", f"{message} That exceeds the tolerance.", hint)
    elif version != emulator.class_version:
        yield CheckResult("note", f"{message} The emulator was built with version {emulator.class_version}.", hint)
    else:
        yield CheckResult("ok", message)
