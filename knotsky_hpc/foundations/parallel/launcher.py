"""Detect the MPI launcher that started this process from its environment variables, without loading MPI."""

import os
from dataclasses import dataclass

OPEN_MPI = "Open MPI's mpirun"

# An MPI launcher inside a Slurm job starts its daemons with srun, so its own variables take precedence over Slurm's.
_LAUNCHER_VARIABLES = (
    (OPEN_MPI, "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("MVAPICH's mpirun", "MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"),
    ("a PMI launcher (MPICH's mpiexec, or srun --mpi=pmi2)", "PMI_RANK", "PMI_SIZE"),
)
_MIN_RESERVED_STEP_ID = 0xFFFFFFF0
"""Slurm gives the batch script and salloc's shell step IDs from this value up."""


@dataclass(frozen=True)
class LaunchInfo:
    """The launcher's name for messages, this process's rank, and the number of ranks."""

    launcher: str
    rank: int
    size: int


def detect_launch() -> LaunchInfo | None:
    """Return how this process was launched, or None if no launcher started it."""
    environment = os.environ
    if "SLURM_PTY_PORT" in environment and os.isatty(0):
        return None  # An interactive command inherits the variables of its `srun --pty` shell, but is not a rank.
    for launcher, rank_variable, size_variable in _LAUNCHER_VARIABLES:
        if rank_variable in environment and size_variable in environment:
            return LaunchInfo(launcher, int(environment[rank_variable]), int(environment[size_variable]))
    # A batch script has SLURM_PROCID and SLURM_NTASKS too. Only srun's tasks belong to an ordinary step.
    task_count = int(environment.get("SLURM_STEP_NUM_TASKS", "1"))
    if task_count > 1 and 0 <= int(environment.get("SLURM_STEP_ID", "0")) < _MIN_RESERVED_STEP_ID:
        return LaunchInfo("srun", int(environment.get("SLURM_PROCID", "0")), task_count)
    return None


def is_master() -> bool:
    """Return whether this process should print and write the job's output: it is rank 0, or it has no launcher."""
    launch = detect_launch()
    return launch is None or launch.rank == 0
