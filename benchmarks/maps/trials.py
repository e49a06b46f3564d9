"""Helpers of the map benchmarks: short runs of the examples, and a resumable directory of trial results."""

import json
import math
import time
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
from scipy.stats import kstest

from knotsky_hpc import Analysis
from knotsky_hpc.config.document import apply_overrides, read_document
from knotsky_hpc.foundations import parallel
from knotsky_hpc.foundations.errors import KnotskyError
from knotsky_hpc.foundations.executor import CheckpointedExecutor
from knotsky_hpc.model.posterior import PosteriorSample
from knotsky_hpc.model.problem import make_sampler_options, make_sampling_problem
from knotsky_hpc.run.verification.verifier import VerificationError, verify_posterior
from knotsky_hpc.sampling.evidence import estimate_evidence

EXAMPLES = Path(__file__).parents[2] / "examples"
SHORT_RUN = {
    "sampler.live_points": 256,
    "sampler.target_error": 0.3,
    "verification.pilot": 4,
    "verification.max_draws": 24,
}
NSIDE_128_SKY = {"nside": 128, "beam": 60, "noise": 5, "lmax": 250, "masks": ["planck2018.common_mask_128"]}
"""The settings of a simulated map that resembles Planck's degraded maps."""


def load_example(name: str, overrides: dict) -> Analysis:
    """Return one analysis of an example file, without its grid."""
    document = {key: value for key, value in read_document(EXAMPLES / f"{name}.toml").items() if key != "grid"}
    return Analysis(apply_overrides(document, overrides))


def sample_posterior(analysis: Analysis, cache_directory: Path, verify: bool) -> tuple[np.ndarray, dict]:
    """Return equally weighted samples (parameter_count, sample_count), and a record of the evidence.

    With `verify`, both are corrected by CLASS. Where a run would train a new emulator, the record only has the error.
    """
    model, settings = analysis.prepare_model(cache_directory), analysis.settings
    executor = CheckpointedExecutor(parallel.create_serial_pool())
    problem = make_sampling_problem(model, settings)
    estimate = estimate_evidence(problem, make_sampler_options(settings, problem.ndim), executor)
    bridge, rng = estimate.bridge, np.random.default_rng(0)
    values, sample_count = model.parameters.transform_unit_points(bridge.unit), len(bridge.ln_l)
    record = {"ln_z": bridge.ln_z, "ln_z_err": bridge.ln_z_err}
    if not verify:
        return values, record
    emulated = PosteriorSample(values, bridge.ln_l, np.full(sample_count, 1 / sample_count), bridge.effective_size)
    try:
        verified = verify_posterior(
            model, emulated, estimate.nested, settings.verification, settings.sampler.target_error, rng, executor
        )
    except VerificationError as error:
        return values, {**record, "verification_error": str(error)}
    posterior, summary = verified.posterior, verified.summary
    return posterior.values[:, rng.choice(len(posterior.weights), sample_count, p=posterior.weights)], {
        "ln_z": bridge.ln_z + summary.shift,
        "ln_z_err": math.hypot(bridge.ln_z_err, summary.shift_err),
        "shift": summary.shift,
        "scatter": summary.scatter,
    }


def run_missing_trials(directory: Path, names: Iterable[str], run_trial: Callable[[str], dict]) -> dict[str, dict]:
    """Run each trial that has no record in `directory`, and return all records. A `KnotskyError` is recorded too."""
    directory.mkdir(parents=True, exist_ok=True)
    for name in names:
        if not (path := directory / f"{name}.json").exists():
            start = time.process_time()
            try:
                record = run_trial(name)
            except KnotskyError as error:
                record = {"error": str(error)}
            path.write_text(text := json.dumps({**record, "cpu_seconds": round(time.process_time() - start, 1)}))
            print(name, text, flush=True)
    return {path.stem: json.loads(path.read_text()) for path in sorted(directory.glob("*.json"))}


def describe_ranks(ranks: np.ndarray) -> str:
    """Summarise the posterior quantiles of the true values, which are uniform if the posteriors are calibrated."""
    coverage, p_value = np.mean(np.abs(ranks - 0.5) < 0.3413), kstest(ranks, "uniform").pvalue
    return f"mean rank {ranks.mean():.3f}; 68% intervals cover {coverage:.0%}; ranks uniform with p = {p_value:.3f}"


def print_verification(records: dict[str, dict]) -> None:
    """Print the correction of each verified trial, and each failed verification."""
    corrections = {
        name: (round(record["shift"], 3), round(record["scatter"], 3))
        for name, record in records.items()
        if "shift" in record
    }
    print("verified (shift, scatter):", corrections)
    errors = {name: record["verification_error"] for name, record in records.items() if "verification_error" in record}
    print("failed verification:", errors)
