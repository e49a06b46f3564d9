"""Robustness of examples/hemispheres.toml: to the component separation, the pixel expansion and the added noise.

    python benchmarks/maps/hemispheres.py OUTPUT_DIRECTORY [EXAMPLE_OUTPUT_DIRECTORY]

The seed of the regularisation noise changes the posterior little, so the example's runs are reweighted to other seeds.
"""

import sys
import time
from itertools import product
from pathlib import Path

import numpy as np
from scipy.special import logsumexp
from trials import SHORT_RUN, load_example, run_missing_trials, sample_posterior

from knotsky_hpc import Result, Samples
from knotsky_hpc.datasets.loading import load_data

METHODS, HEMISPHERES = ("commander", "nilc", "sevem"), ("full", "north", "south")
NOISE_SEEDS = range(1, 11)
EXACT_POINT_COUNT, BATCH_SIZE, REPEAT_COUNT = 16, 256, 200
ENTRY = "data.likelihoods.0"

output_directory = Path(sys.argv[1])
cache_directory = output_directory / "cache"
example_directories = sorted(path.parent for root in sys.argv[2:] for path in Path(root).rglob("result.json"))
smica_directories = {
    f"smica_{result.configuration['data']['likelihoods'][0]['hemisphere']}_{result.spectrum.removeprefix('LS_')}": path
    for path in example_directories
    if (result := Result.load(path)).spectrum.startswith("LS_")
}
names = ["_".join(parts) for parts in product(METHODS, HEMISPHERES, "01")] + list(smica_directories)


def compare_with_exact(pixels, bands: np.ndarray) -> dict:
    """Return the rms error in ln L of the pixel expansion, and the microseconds a point of both likelihoods."""
    start = time.process_time()
    exact_ln_l = [pixels.exact({"tt": np.pad(row, (2, 0))}, {}) for row in bands[:EXACT_POINT_COUNT]]
    exact_seconds = (time.process_time() - start) / EXACT_POINT_COUNT
    batch, start = np.asfortranarray(bands[:BATCH_SIZE]), time.process_time()
    for _ in range(REPEAT_COUNT):
        pixels(batch, {})
    expansion_seconds = (time.process_time() - start) / REPEAT_COUNT / BATCH_SIZE
    errors = pixels(bands, {})[:EXACT_POINT_COUNT] - exact_ln_l
    return {"microseconds": [1e6 * exact_seconds, 1e6 * expansion_seconds], "rms_error": np.sqrt(np.mean(errors**2))}


def run_trial(name: str) -> dict:
    """Sample the posterior of another map, or test one of the example's finished runs on SMICA."""
    method, hemisphere, knot_count = name.split("_")
    overrides = {
        f"{ENTRY}.file": f"planck2018.{method}_128",
        f"{ENTRY}.hemisphere": hemisphere,
        "model.spectrum": f"LS_{knot_count}",
    }
    analysis = load_example("hemispheres", SHORT_RUN | overrides | {"priors.A": [-2, 4]})
    if name not in smica_directories:
        return sample_posterior(analysis, cache_directory, verify=True)[1]
    model, samples = analysis.prepare_model(cache_directory), Samples.load(smica_directories[name])
    pixels = model.data.components["map.pixels"]
    rows = np.random.default_rng(0).choice(len(samples.posterior.weights), 4096, p=samples.posterior.weights)
    points = model.parameters.insert_fixed_values(np.column_stack([samples[key][rows] for key in analysis.names]))
    bands = model.emulated.compute_bands(points)[: pixels.windows.size].T
    record = Result.load(smica_directories[name]).model_dump(include={"ln_z", "ln_z_err"})
    record |= compare_with_exact(pixels, bands) | {"ln_z_by_seed": [], "max_ln_weight_sd": 0}
    for seed in NOISE_SEEDS:
        data = load_example("hemispheres", {**overrides, f"{ENTRY}.noise_seed": seed}).settings.data
        ln_weights = load_data(data, cache_directory).components["map.pixels"](bands, {}) - pixels(bands, {})
        record["ln_z_by_seed"].append(record["ln_z"] + logsumexp(ln_weights) - np.log(len(ln_weights)))
        record["max_ln_weight_sd"] = max(ln_weights.std(), record["max_ln_weight_sd"])
    return record


records = run_missing_trials(output_directory, names, run_trial)
for name in names:
    record, baseline = records[name], records[f"{name.rpartition('_')[0]}_0"]
    error = np.hypot(record["ln_z_err"], baseline["ln_z_err"])
    line = f"{name:18} delta ln Z {record['ln_z'] - baseline['ln_z']:+.2f} +- {error:.2f}"
    if "ln_z_by_seed" in record:
        exact_us, expansion_us = record["microseconds"]
        line += f"; sd over seeds {np.subtract(record['ln_z_by_seed'], baseline['ln_z_by_seed']).std(ddof=1):.3f}"
        line += f"; pixel expansion {record['rms_error']:.3f} rms, {expansion_us:.2f} us"
        line += f", {exact_us / expansion_us:,.0f} times faster"
    if "shift" in record:
        line += f"; verified, shift {record['shift']:+.3f}"
    print(line, record.get("verification_error", ""))
