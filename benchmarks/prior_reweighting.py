"""The reweighted evidences of examples/planck_priors.toml against new runs of the sampler under those priors.

Both use the emulator, before verification's shift, so that the errors are the sampler's alone and the test is sharp.
"""

import math
from pathlib import Path

import numpy as np
from planck import format_status, parse_arguments

from knotsky_hpc import Analysis, Result
from knotsky_hpc.campaign.local import run_grid
from knotsky_hpc.campaign.plan import Plan
from knotsky_hpc.foundations import parallel
from knotsky_hpc.foundations.executor import CheckpointedExecutor
from knotsky_hpc.model.problem import make_sampler_options, make_sampling_problem
from knotsky_hpc.results.diagnostics import PriorChangeEvidence
from knotsky_hpc.sampling.evidence import estimate_evidence

EXAMPLE = Path(__file__).parents[1] / "examples" / "planck_priors.toml"


def sample_evidence(_: None, document: dict) -> np.ndarray:
    run = Analysis(document | {"sampler": {"seed": 2}})
    problem = make_sampling_problem(run.model, run.settings)
    bridge = estimate_evidence(
        problem, make_sampler_options(run.settings, problem.ndim), CheckpointedExecutor(parallel.create_serial_pool())
    ).bridge
    return np.array([bridge.ln_z, bridge.ln_z_err])


def main(pool: parallel.Pool) -> None:
    plan, directory = Plan.from_toml(EXAMPLE), arguments.output / "priors"
    if failures := run_grid(plan, directory, pool):
        raise SystemExit(str(failures))
    tasks = [
        task
        for task in plan.diagnostic_tasks
        if PriorChangeEvidence.load_from_directory(directory / task.directory).method == "reweighted"
    ]
    with CheckpointedExecutor.open_checkpoint(
        pool, arguments.output / "prior_reweighting", str([task.fingerprint for task in tasks])
    ) as executor:
        new_evidences = executor.map_tasks(
            "runs", sample_evidence, None, [task.document["changed"] for task in tasks], np.ndarray
        )
    rows = []
    for task, (ln_z, error) in zip(tasks, new_evidences, strict=True):
        reweighted, result = (
            PriorChangeEvidence.load_from_directory(directory / task.directory),
            Result.load(directory / task.document["run"]["folder"]),
        )
        difference = reweighted.ln_z - result.verification.shift - ln_z
        combined = math.sqrt(error**2 + result.sampling.ln_z_err**2 + reweighted.acceptance_err**2)
        rows.append((difference, difference / combined))
        print(f"{task.name}: reweighted less new {difference:+.3f} +- {combined:.3f}")
    largest, pull = np.abs(rows).max(axis=0)
    print(f"{len(rows)} evidences: largest difference {largest:.3f}, largest pull {pull:.1f} {format_status(pull < 3)}")
    print(f"rms pull {np.sqrt(np.mean(np.array(rows)[:, 1] ** 2)):.2f}")


arguments = parse_arguments(__doc__)
parallel.run(main, arguments.processes)
