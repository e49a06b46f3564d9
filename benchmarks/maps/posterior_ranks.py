"""A cheaper `coverage.py`, for more realisations: power laws on hemispheres, with neither CLASS nor the sampler.

    python benchmarks/maps/posterior_ranks.py OUTPUT_DIRECTORY [REALISATION_COUNT]

The truths are a Latin hypercube of the prior, and their spectra are emulated. Each posterior is an importance sample of
one fixed Sobol set of prior points. Only ln_A_s is proposed about each point's best fit, since D_l is proportional to
A_s at l <= 250.
"""

import sys
from pathlib import Path

import numpy as np
from scipy.special import softmax
from scipy.stats import qmc
from trials import NSIDE_128_SKY, describe_ranks, load_example

from knotsky_hpc.config.maps import SimulatedMapSettings
from knotsky_hpc.datasets.maps import inputs, source

cache_directory, realisation_count = Path(sys.argv[1]) / "cache", int(sys.argv[2]) if sys.argv[2:] else 200
HEMISPHERES = ("north", "south")
PIXEL_BAND_COUNT = 29
LN_A_S_CENTRE, LN_A_S_HALF_WIDTH = 3.1, 0.6
"""Of the default prior."""
PROPOSAL_INFLATION = 1.3
MAX_LN_WEIGHT_DEFICIT = 14
"""The pixel likelihood is skipped at points whose MASTER weight is further than this below the largest."""

analyses = [
    load_example("hemispheres", {"model.spectrum": "power_law", "data.likelihoods.0.hemisphere": hemisphere})
    for hemisphere in HEMISPHERES
]
names = analyses[0].names
ln_a_s_column = names.index("ln_A_s")
prior_points = analyses[0].prior_transform(qmc.Sobol(len(names), seed=0).random(32768))
prior_points[:, ln_a_s_column] = LN_A_S_CENTRE
models = [analysis.prepare_model(cache_directory) for analysis in analyses]
prior_bands = [
    np.hstack([model.emulated.compute_bands(batch.T.copy()) for batch in np.split(prior_points, 128)])
    for model in models
]


def emulate_true_spectra(truth, lmax: int, _offset) -> dict[str, np.ndarray]:
    """Replace the call of CLASS in the simulation of a map."""
    point = np.c_[[truth.parameters[name] for name in names]]
    return {"tt": models[0].emulated.compute_spectra(point)["tt"][0, : lmax + 1]}


def compute_ranks(index: int, truth: np.ndarray) -> np.ndarray:
    """Simulate a hemisphere, and return the posterior probability below the true value of each parameter."""
    overrides = {"seed": 1000 + index, "noise_seed": 1000 + index, "hemisphere": HEMISPHERES[index % 2]}
    overrides["truth"] = {"spectrum": "power_law", "parameters": dict(zip(names, truth.tolist(), strict=True))}
    entry = SimulatedMapSettings.model_validate(NSIDE_128_SKY | overrides)
    pixels, master = source.build_map_likelihoods(entry, cache_directory).values()
    pixel_bands, master_bands = np.split(prior_bands[index % 2].astype(float), [PIXEL_BAND_COUNT])
    precisions = (master.measured.fiducial / master.errors) ** 2
    normal_draws = np.random.default_rng(index).normal(size=len(prior_points))
    best_shift = np.log(precisions @ (master.measured.value[:, None] / master_bands) / precisions.sum())
    shift = best_shift + PROPOSAL_INFLATION * normal_draws / precisions.sum() ** 0.5
    ln_weights = master((master_bands * np.exp(shift)).T, {}) + normal_draws**2 / 2
    ln_weights = np.where(np.abs(shift) <= LN_A_S_HALF_WIDTH, ln_weights, -np.inf)
    selected = np.flatnonzero(ln_weights > ln_weights.max() - MAX_LN_WEIGHT_DEFICIT)
    points = prior_points[selected]
    points[:, ln_a_s_column] += shift[selected]
    return softmax(ln_weights[selected] + pixels((pixel_bands * np.exp(shift))[:, selected].T, {})) @ (points < truth)


inputs.compute_true_spectra = emulate_true_spectra
truths = analyses[0].prior_transform(qmc.LatinHypercube(len(names), seed=1).random(realisation_count))
for name, ranks in zip(names, np.transpose([compute_ranks(*each) for each in enumerate(truths)]), strict=True):
    print(f"{name:10} {describe_ranks(ranks)}")
