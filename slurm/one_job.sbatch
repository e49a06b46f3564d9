#!/bin/bash
# One analysis, or a whole grid, in one MPI job. Edit the resources and the set-up, and then:
#
#     sbatch slurm/one_job.sbatch examples/planck_ladder.toml out
#
#SBATCH --job-name=knotsky
#SBATCH --ntasks=8
#SBATCH --time=01:00:00
#SBATCH --signal=B:USR1@60
#SBATCH --requeue
#SBATCH --open-mode=append

# module load python mpich
# source /path/to/.venv/bin/activate
# export KNOTSKY_DATA=/path/to/data

# Open MPI needs --mpi=pmix.
srun --mpi=pmi2 --kill-on-bad-exit=1 knotsky run "${1:?the analysis file}" -o "${2:?the output folder}" &
child=$!

# Near the time limit, pass Slurm's warning on, wait while the runs save, and go back into the queue.
warned=
trap 'warned=yes; kill -USR1 "$child"' USR1
trap : TERM
while kill -0 "$child" 2>/dev/null; do wait "$child"; done
wait "$child"
status=$?
if [[ -n $warned && $status != 0 ]] && ((${SLURM_RESTART_COUNT:-0} < 20)); then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
