"""The `knotsky run` command."""

import gc
from pathlib import Path
from typing import TYPE_CHECKING

from knotsky_hpc.cli.options import (
    AnalysisFileArgument,
    OutputDirectoryOption,
    OverridesOption,
    ProcessCountOption,
    parse_assignments,
)
from knotsky_hpc.foundations import parallel
from knotsky_hpc.foundations.errors import KnotskyError

if TYPE_CHECKING:
    from knotsky_hpc.campaign.plan import Plan

_MAX_LISTED_FAILURES = 5


def run_analysis(
    analysis_path: AnalysisFileArgument,
    output_directory: OutputDirectoryOption,
    overrides: OverridesOption = None,
    process_count: ProcessCountOption = None,
) -> None:
    """Run an analysis or a grid, on local cores or under mpiexec. Run it again to resume."""

    def run_master(pool: parallel.Pool) -> None:
        pool.warm_up_workers(_warm_up_worker)
        _import_analysis_modules()

        from knotsky_hpc.campaign.plan import Plan
        from knotsky_hpc.campaign.tasks import run_task
        from knotsky_hpc.cli.progress import display_progress
        from knotsky_hpc.cli.summary import format_summary

        plan = Plan.from_toml(analysis_path, parse_assignments(overrides))
        if plan.manifest.axes:
            run_and_collect(plan, output_directory, pool)
            return
        (task,) = plan.tasks.values()
        with display_progress() as listener:
            result = run_task(task, output_directory, pool, listener)
        if result:
            print(format_summary(result, output_directory))
        if plan.prerequisites[task.name]:
            from knotsky_hpc.report.collect import collect

            # The scores and the bands of n_s(k) from a cross-validation appear only in the report.
            print(f"\n{collect(output_directory).summary}")

    parallel.run(run_master, process_count)


def _import_analysis_modules() -> None:
    # Imports create no garbage, and scanning their objects, now and later, costs the collector a quarter of a second.
    gc.disable()
    import knotsky_hpc.run.analysis  # noqa: F401

    gc.freeze()
    gc.enable()


def _warm_up_worker() -> None:
    """Load the modules and compiled code that would otherwise delay a worker's first tasks."""
    _import_analysis_modules()

    import numpy as np

    import knotsky_hpc.results.figure  # noqa: F401
    from knotsky_hpc.primordial.catalogue import build_spectrum

    # numba initialises at its first call.
    build_spectrum("LS_0")(np.zeros((2, 1)), np.zeros((1, 1)))


def run_and_collect(plan: Plan, output_directory: Path, pool: parallel.Pool) -> None:
    """Run a grid and print its report's summary. Then raise KnotskyError if any run failed."""
    from knotsky_hpc.campaign.local import run_grid
    from knotsky_hpc.cli.progress import display_progress
    from knotsky_hpc.report.collect import collect

    failures = run_grid(plan, output_directory, pool, display_progress)
    print(collect(output_directory).summary)
    if failures:
        causes = [f"{name}: {cause}" for name, cause in failures.items()][:_MAX_LISTED_FAILURES]
        total, kind = len(plan.tasks) + len(plan.diagnostic_tasks), "tasks" if plan.diagnostic_tasks else "runs"
        summary = f"{len(failures):,} of {total:,} {kind} failed. `knotsky status` gives each one's log."
        raise KnotskyError("\n".join([*causes, summary]))
