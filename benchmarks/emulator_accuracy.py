"""The shipped emulator against CLASS at 50 cosmologies from the default prior, with 15% wiggles in P(k)."""

from planck import format_status, parse_arguments

from knotsky_hpc.foundations import parallel
from knotsky_hpc.foundations.executor import CheckpointedExecutor
from knotsky_hpc.theory.emulator.specification import TrainingRegion
from knotsky_hpc.theory.emulator.table import load_emulator
from knotsky_hpc.theory.training.validation import MAX_RMS_ERRORS, measure_emulator_errors

PRIOR = TrainingRegion((0.020, 0.1, 0.55, 0.02, 2.5, 0.8), (0.025, 0.2, 0.85, 0.20, 3.7, 1.2), cosmology_count=50)


def main(pool: parallel.Pool) -> None:
    emulator = load_emulator()
    with CheckpointedExecutor.open_checkpoint(pool, arguments.output / "table_accuracy", emulator.checksum) as executor:
        errors = measure_emulator_errors(emulator, PRIOR, 2508, executor)
    for name, values in errors.items():
        rms, limit = (values**2).mean() ** 0.5, MAX_RMS_ERRORS.get(name)
        status = f"{format_status(rms <= limit)}; {(values > limit).sum()} above {limit:.1%}" if limit else ""
        print(f"{name:<20} rms {rms:.4%}  worst cosmology {values.max():.4%}  {status}")


arguments = parse_arguments(__doc__)
parallel.run(main, arguments.processes)
