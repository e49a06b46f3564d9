"""The `knotsky doctor` command."""

import textwrap

import typer

from knotsky_hpc.foundations import parallel


def check_installation() -> None:
    """Diagnose problems with this installation. Start it under mpiexec or srun to test that launcher."""
    from knotsky_hpc.cli.checks import data, machine, mpi, multinest, slurm, theory
    from knotsky_hpc.cli.checks.interface import run_check

    # Every rank takes part in the first check, and rank 0 runs the others.
    checks = {
        "MPI": mpi.check_mpi,
        "libraries": machine.check_libraries,
        "threads": machine.check_threads,
        "caches": machine.check_caches,
        "emulator": theory.check_emulator,
        "CLASS": theory.check_class,
        "data": data.check_data,
        "MultiNest": multinest.check_multinest,
        "Slurm": slurm.check_slurm,
    }
    fault_count = 0
    for subject, check in checks.items():
        results = run_check(check)
        if not parallel.is_master():
            return
        for result in results:
            prefix = f"{result.status:<7}{subject:<11}"
            body = textwrap.indent(f"{result.message}\n{result.hint}".strip(), " " * len(prefix))
            print(prefix + body.lstrip(), flush=True)
            fault_count += result.status == "FAULT"
    print(f"\n{fault_count or 'No'} fault{'' if fault_count == 1 else 's'}.")
    raise typer.Exit(1 if fault_count else 0)
