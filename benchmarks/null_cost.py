"""The null test of examples/planck_null.toml: its cost in T, and its evidences against the default sampler's."""

import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from planck import format_status, make_planck_analysis, parse_arguments

from knotsky_hpc import Analysis, Result
from knotsky_hpc.campaign.local import run_grid
from knotsky_hpc.campaign.plan import Plan
from knotsky_hpc.config.questions import NullTestSettings
from knotsky_hpc.foundations import parallel
from knotsky_hpc.foundations.executor import CheckpointedExecutor
from knotsky_hpc.model.problem import make_sampler_options, make_sampling_problem
from knotsky_hpc.results.diagnostics import NullSimulations
from knotsky_hpc.results.samples import Samples
from knotsky_hpc.run.diagnostics.null_models import NullTestModels, find_most_probable_sample
from knotsky_hpc.run.diagnostics.null_test import RealisationEnsemble
from knotsky_hpc.run.diagnostics.null_truth import compute_truth
from knotsky_hpc.sampling.evidence import estimate_evidence

EXAMPLE = Path(__file__).parents[1] / "examples" / "planck_null.toml"
REPEAT_COUNT = 6


def measure_exact_seconds() -> float:
    model = make_planck_analysis("LS_0").model
    point = np.array([0.0224, 0.12, 0.673, 0.054, 3.4, 2.94, 1.0])
    model.exact.evaluate(point)
    start = time.process_time()
    for _ in range(3):
        model.exact.evaluate(point)
    return (time.process_time() - start) / 3


def compare_samplers(ensemble: RealisationEnsemble, index: int) -> np.ndarray:
    """(models, 5): ln Z by the ordinary sampler and its error; then the mean, scatter and stated error of repeats."""
    sequence, data = ensemble.sequence, ensemble.get_data(index)
    repeats = [
        sequence.estimate_evidences(data, 1, np.random.default_rng([index, seed])) for seed in range(REPEAT_COUNT)
    ]
    ln_z, errors = np.array([(each.ln_z, each.ln_z_err) for each in repeats]).swapaxes(0, 1)
    problems = [make_sampling_problem(replace(model, data=data), sequence.settings) for model in sequence.models]
    estimates = [
        estimate_evidence(
            each,
            make_sampler_options(sequence.settings, each.ndim),
            CheckpointedExecutor(parallel.create_serial_pool()),
        ).bridge
        for each in problems
    ]
    ordinary = [(each.ln_z, each.ln_z_err) for each in estimates]
    return np.column_stack([ordinary, ln_z.mean(axis=0), ln_z.std(axis=0, ddof=1), np.sqrt((errors**2).mean(axis=0))])


def main(pool: parallel.Pool) -> None:
    plan, directory = Plan.from_toml(EXAMPLE), arguments.output / "null"
    if failures := run_grid(plan, directory, pool):
        raise SystemExit(str(failures))
    (request,) = plan.manifest.diagnostic_requests
    simulations, exact = (
        NullSimulations.load_from_directory(directory / request.null_test.directory),
        measure_exact_seconds(),
    )
    cost = (simulations.cpu_seconds + Result.load(directory / "runs/LS_0").cpu_seconds) / exact
    error = max(max(evidences.ln_z_err) for evidences in simulations.realisations)
    print(f"{len(simulations.realisations)} realisations: {simulations.cpu_seconds:.0f} s, and T = {exact:.2f} s")
    print(f"with the run that sets their truth, {cost:.0f} T {format_status(cost <= 2000)}")
    print(f"largest error of ln Z {error:.2f} {format_status(error <= 0.3)}")

    analyses = [Analysis(task.document) for task in plan.tasks.values()]
    baseline_point = find_most_probable_sample(analyses[0], Samples.load(directory / "runs/LS_0"))
    sequence, settings = (
        NullTestModels.from_analyses(analyses, baseline_point, directory / "cache"),
        NullTestSettings(**plan.diagnostic_tasks[0].document["options"]),
    )
    order = np.argsort([evidences.max_log_bayes_factor for evidences in simulations.realisations]).tolist()
    # The realisation with the largest Bayes factor is the hardest, and determines a small p-value.
    chosen = {None: [order[len(order) // 2], order[-1]], settings.feature.amplitudes[1]: [0]}
    rows = []
    with CheckpointedExecutor.open_checkpoint(
        pool, arguments.output / "null_cost", plan.diagnostic_tasks[0].fingerprint
    ) as executor:
        for amplitude, indices in chosen.items():
            ensemble = RealisationEnsemble(
                sequence, compute_truth(sequence, settings.feature, amplitude), settings, amplitude
            )
            estimates = executor.map_tasks(str(amplitude), compare_samplers, ensemble, indices, np.ndarray)
            for index, each in zip(indices, estimates, strict=True):
                log_bayes_factors, offsets = (
                    np.round(row, 3) for row in (each[1:, 0] - each[0, 0], each[:, 2] - each[:, 0])
                )
                print(
                    f"amplitude {amplitude}, realisation {index}: log Bayes factors "
                    f"{log_bayes_factors}; importance less ordinary {offsets}"
                )
            rows += estimates
    ordinary, ordinary_error, mean, scatter, stated = np.vstack(rows).T
    pulls = (mean - ordinary) / np.hypot(ordinary_error, stated / np.sqrt(REPEAT_COUNT))
    print(f"{len(pulls)} evidences: rms pull {np.sqrt((pulls**2).mean()):.2f}, largest {np.abs(pulls).max():.1f}")
    ratio = np.sqrt(((scatter / stated) ** 2).mean())
    print(f"scatter over stated error {ratio:.2f} {format_status(0.7 <= ratio <= 1.3 and np.abs(pulls).max() < 3)}")


arguments = parse_arguments(__doc__)
parallel.run(main, arguments.processes)
