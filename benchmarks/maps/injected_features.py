"""Table 2 of Knotted Sky I over many realisations: short runs of examples/injected_feature.toml.

    python benchmarks/maps/injected_features.py OUTPUT_DIRECTORY [REALISATION_COUNT]

One run in eleven is verified with CLASS.
"""

import sys
from itertools import product
from pathlib import Path

import numpy as np
from trials import SHORT_RUN, load_example, print_verification, run_missing_trials, sample_posterior

from knotsky_hpc.primordial.parametric import fit_equivalent_power_law

output_directory, realisation_count = Path(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 10
STATISTICS = ("n_s of LS_0", "LS_1 - LS_0", "LS_2 - LS_0")
PUBLISHED_BY_A_MOD = {1: (0.924, 0.3, 0.8), 3: (0.900, 51.0, 51.7)}
SEEDS, KNOT_COUNTS = range(1, realisation_count + 1), range(3)
names = [f"{seed}_{A_mod}_{knot_count}" for seed, A_mod, knot_count in product(SEEDS, PUBLISHED_BY_A_MOD, KNOT_COUNTS)]


def run_trial(name: str) -> dict:
    """Return the evidence, the mean equivalent n_s and the posterior medians of one of `names`."""
    seed, A_mod, knot_count = map(int, name.split("_"))
    overrides = {"data.likelihoods.0.seed": seed, "data.likelihoods.0.truth.parameters.A_mod": A_mod}
    analysis = load_example("injected_feature", {**SHORT_RUN, **overrides, "model.spectrum": f"LS_{knot_count}"})
    samples, evidence = sample_posterior(analysis, output_directory / "cache", verify=names.index(name) % 11 == 4)
    _, n_s = fit_equivalent_power_law(analysis.model.layout.get_log_power(samples), samples.shape[1])
    medians = dict(zip(analysis.names, np.median(samples, axis=1).tolist(), strict=True))
    return {**evidence, "n_s": n_s.mean(), "medians": medians}


records = run_missing_trials(output_directory, names, run_trial)
for A_mod, published_values in PUBLISHED_BY_A_MOD.items():
    sequences = [[records[f"{seed}_{A_mod}_{knot_count}"] for knot_count in KNOT_COUNTS] for seed in SEEDS]
    rows = [(ls_0["n_s"], ls_1["ln_z"] - ls_0["ln_z"], ls_2["ln_z"] - ls_0["ln_z"]) for ls_0, ls_1, ls_2 in sequences]
    knot_positions = np.exp([ls_1["medians"]["lnk_1"] for _, ls_1, _ in sequences])
    print(f"\nA_mod = {A_mod}, {realisation_count} realisations; LS_1's knot at k =", knot_positions.round(4))
    for title, values, published in zip(STATISTICS, np.transpose(rows), published_values, strict=True):
        print(
            f"{title}: mean {values.mean():.3f}, sd {values.std(ddof=1):.3f}, "
            f"range {values.min():.3f} to {values.max():.3f}; published {published}"
        )
print_verification(records)
