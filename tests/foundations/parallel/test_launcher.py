import os

import pytest

from knotsky_hpc.foundations.parallel import is_master
from knotsky_hpc.foundations.parallel.launcher import detect_launch

SBATCH = {"SLURM_JOB_ID": "7", "SLURM_NTASKS": "16", "SLURM_PROCID": "0"}
SRUN = SBATCH | {"SLURM_STEP_ID": "0", "SLURM_STEP_NUM_TASKS": "16", "SLURM_PROCID": "3"}


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        ({}, None),
        (SBATCH, None),
        (SBATCH | {"SLURM_STEP_ID": "4294967290", "SLURM_STEP_NUM_TASKS": "16"}, None),
        (SRUN, (3, 16)),
        (SRUN | {"PMI_RANK": "0", "PMI_SIZE": "32"}, (0, 32)),
        (SBATCH | {"OMPI_COMM_WORLD_RANK": "5", "OMPI_COMM_WORLD_SIZE": "8"}, (5, 8)),
    ],
    ids=["plain", "sbatch", "salloc", "srun", "MPICH in a job", "Open MPI in a job"],
)
def test_only_launched_processes_are_ranks(monkeypatch, environment, expected):
    monkeypatch.setattr(os, "environ", environment)
    launch = detect_launch()
    assert (launch and (launch.rank, launch.size)) == expected
    assert is_master() == (expected is None or expected[0] == 0)


def test_process_without_launcher_imports_neither_mpi_nor_numpy(python):
    script = """
import sys
from knotsky_hpc.foundations import parallel
parallel.catch_signals()
print(parallel.is_master(), parallel.run(lambda pool: 1), {"mpi4py", "numpy"} & set(sys.modules))
"""
    assert python("-c", script, env=SBATCH).stdout == "True 1 set()\n"
