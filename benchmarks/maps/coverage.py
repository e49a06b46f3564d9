"""Simulation-based calibration (Talts et al. 2018) of the posteriors of maps at Nside 128.

    python benchmarks/maps/coverage.py OUTPUT_DIRECTORY [REALISATION_COUNT]

Each truth is drawn from the prior, so its posterior rank is uniform. Every second realisation is a hemisphere, and one
in ten is verified with CLASS. Half are power laws with the default priors. Half are LS_1 with the knots' amplitudes in
the range of ln_A_s, since the default range gives spectra that are far from the observed one.
"""

import sys
from pathlib import Path

import numpy as np
from trials import (
    NSIDE_128_SKY,
    SHORT_RUN,
    describe_ranks,
    load_example,
    print_verification,
    run_missing_trials,
    sample_posterior,
)

output_directory, realisation_count = Path(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 100
BAND_INDICES = {"D_10": 8, "D_30": 28, "D_100": 35, "D_245": -1}
TESTED_K = (0.001, 0.01)


def run_trial(name: str) -> dict:
    """Analyse the realisation with the index `name`, and return the ranks of its true values."""
    index = int(name)
    spectrum = ("power_law", "LS_1")[index // 4 % 2]
    hemisphere = ("full", "north", "full", "south")[index % 4]
    entry = {"name": "simulated_map", "seed": index, "noise_seed": index, **NSIDE_128_SKY, "hemisphere": hemisphere}
    overrides = {**SHORT_RUN, "model.spectrum": spectrum, "sampler.seed": index}
    overrides |= {"priors.A": [2.5, 3.7]} if spectrum == "LS_1" else {}
    example = load_example("hemispheres", overrides)
    true_point = example.prior_transform(np.random.default_rng([4, index]).random(len(example.names)))
    truth = {"spectrum": spectrum, "parameters": dict(zip(example.names, true_point.tolist(), strict=True))}
    analysis = load_example("hemispheres", {**overrides, "data.likelihoods": [{**entry, "truth": truth}]})
    samples, evidence = sample_posterior(analysis, output_directory / "cache", verify=index % 10 == index // 10 % 10)
    # Column 0 is the truth. P(k) and D_l where the data constrain them are sharper tests than the knots' amplitudes.
    model, points = analysis.model, np.column_stack([true_point, samples])
    log_power = model.layout.get_log_power(points)(np.log(TESTED_K)[:, None] * np.ones(points.shape[1]))
    bands = model.emulated.compute_bands(points)
    quantities = {
        **dict(zip(example.names, points, strict=True)),
        **{f"A({k})": row for k, row in zip(TESTED_K, log_power, strict=True)},
        **{key: bands[band_index] for key, band_index in BAND_INDICES.items()},
    }
    return {"ranks": {key: float(np.mean(row[1:] < row[0])) for key, row in quantities.items()}, **evidence}


records = run_missing_trials(output_directory, (f"{index:03}" for index in range(realisation_count)), run_trial)
trial_ranks = [record["ranks"] for record in records.values() if "ranks" in record]
print(f"\n{len(trial_ranks)} realisations completed, and {len(records) - len(trial_ranks)} failed")
for key in dict.fromkeys(key for each in trial_ranks for key in each):
    ranks = np.array([each[key] for each in trial_ranks if key in each])
    print(f"{key:10} {len(ranks):4} realisations; {describe_ranks(ranks)}")
print_verification(records)
