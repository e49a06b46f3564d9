"""The stages of one run, in their order."""

import gc
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from knotsky_hpc.foundations.executor import CheckpointedExecutor
from knotsky_hpc.foundations.parallel import Pool
from knotsky_hpc.foundations.progress import Progress
from knotsky_hpc.results.identity import CHECKPOINT_DIRECTORY, compute_fingerprint, get_base_fingerprint
from knotsky_hpc.results.result import Result
from knotsky_hpc.results.theory_version import TheoryVersion
from knotsky_hpc.run.cross_validation.search import PenaltySearch
from knotsky_hpc.run.inference import VerifiedSolution, sample_and_verify
from knotsky_hpc.run.preparation import USER_EMULATOR_KEY, ModelBuilder
from knotsky_hpc.run.resume import RunConditions, resume_or_restart
from knotsky_hpc.run.summary import write_result
from knotsky_hpc.run.time_estimate import RunTimeEstimator


def run_stages(
    builder: ModelBuilder,
    penalty_search: PenaltySearch | None,
    identity: Mapping[str, Any],
    pool: Pool,
    directory: Path,
    cache_directory: Path,
    on_progress: Callable[[Progress], None] | None,
) -> Result:
    """Run or resume an analysis in `directory`, which the caller has locked.

    1. Prepare the model: `preparation`.
    2. Select a smoothing spline's penalty, if there is a `penalty_search`: `cross_validation`.
    3. Sample and verify, with a new emulator if necessary: `inference`.
    4. Find the best fit, and write the output files: `summary`.

    Stages 2 and 3 are checkpointed under the fingerprint of `identity`.
    """
    # Each earlier run of this process leaves about 50 MB in reference cycles, which Python seldom collects.
    gc.collect()
    model = builder.prepare_model(cache_directory)
    power_law = builder.build_power_law_record(cache_directory)
    listener = on_progress and RunTimeEstimator.from_settings(on_progress, builder.settings, model.data.lmax, pool.size)
    checkpoint_key = get_base_fingerprint(compute_fingerprint(identity))
    with CheckpointedExecutor.open_checkpoint(
        pool, directory / CHECKPOINT_DIRECTORY, checkpoint_key, on_progress=listener
    ) as executor:

        def compute_solution() -> VerifiedSolution:
            sampled_model = (
                penalty_search.apply_penalty(model, cache_directory, directory, executor) if penalty_search else model
            )
            return sample_and_verify(sampled_model, builder.settings, cache_directory, executor)

        conditions = builder.resolve_conditions(cache_directory)
        unrecorded = _infer_unrecorded_conditions(builder, conditions)
        solution = resume_or_restart(executor, conditions, unrecorded, compute_solution)
        builder.check_user_code_unchanged()
        result = write_result(solution, builder, power_law, directory, executor)
        executor.discard_checkpoint()
    return result


def _infer_unrecorded_conditions(builder: ModelBuilder, current: RunConditions) -> RunConditions:
    """Return the conditions of a checkpoint of version 0.1.0. `check_stored_points` later tests its priors."""
    theory_version = TheoryVersion.from_unrecorded(
        builder.checksums.get(USER_EMULATOR_KEY), builder.settings.theory.nonlinear
    )
    return RunConditions(theory_version=theory_version, priors=current.priors, sampler_revision=1)
