"""Are the p-values of power-law maps uniform? The maps come from `knotsky simulate`, and the null realisations do not.

Each map is read from its file, and gets its own pixel likelihood and bandpowers. It is then ranked twice: among many
null realisations of the true spectrum, which tests the simulation; and among a few of its own best
fit, as a real analysis does. All evidences use the emulator.
"""

import tempfile
from contextlib import redirect_stdout
from dataclasses import replace
from io import StringIO
from pathlib import Path

import numpy as np
from planck import format_status, parse_arguments
from scipy.stats import chisquare, ks_2samp

from knotsky_hpc import Analysis
from knotsky_hpc.cli.simulate import simulate_map
from knotsky_hpc.comparison.null_test import compute_p_value
from knotsky_hpc.config.questions import NullTestSettings
from knotsky_hpc.datasets.truth import PLANCK_BEST_FIT
from knotsky_hpc.foundations import parallel
from knotsky_hpc.foundations.executor import CheckpointedExecutor
from knotsky_hpc.model.fitting.laplace import fit_laplace_approximation
from knotsky_hpc.primordial.parametric import compute_power_law
from knotsky_hpc.run.diagnostics.null_models import NullTestModels
from knotsky_hpc.run.diagnostics.null_test import RealisationEnsemble
from knotsky_hpc.run.diagnostics.null_truth import NullTruth, compute_truth

MAP_COUNT, REALISATION_COUNT, REALISATIONS_PER_MAP, SPECTRA = 80, 200, 4, ["LS_0", "LS_1", "LS_2"]
SKY = {"nside": 64, "lmax": 120, "beam": 120, "noise": 100}
CUTS = {"galactic_cut": 35, "apodisation": 300}
COSMOLOGY = {name: PLANCK_BEST_FIT[name] for name in ("omega_b", "omega_cdm", "h", "tau")}


def build_sequence(seed: int) -> NullTestModels:
    with tempfile.TemporaryDirectory() as scratch, redirect_stdout(StringIO()):
        path = Path(scratch, f"map_{seed}.fits")
        simulate_map(path, overrides=[f"{key}={value}" for key, value in {**SKY, "seed": seed}.items()])
        observed = {key: value for key, value in SKY.items() if key != "nside"}
        data = {"likelihoods": [{"name": "map", "file": str(path), "noise_seed": seed, **observed, **CUTS}]}
        analyses = [Analysis({"model": {"spectrum": name}, "data": data, "priors": COSMOLOGY}) for name in SPECTRA]
        return NullTestModels.from_analyses(analyses, fit_laplace_approximation(analyses[0].model).values, None)


def compute_map_evidences(_: None, seed: int) -> np.ndarray:
    sequence = build_sequence(seed)
    return np.array(sequence.estimate_evidences(sequence.models[0].data, 1, np.random.default_rng(seed)).ln_z)


def compute_realisation_evidences(ensemble: RealisationEnsemble, index: int) -> np.ndarray:
    return np.array(ensemble.estimate_evidences(index).ln_z)


def simulate_about_best_fit(_: None, seed: int) -> np.ndarray:
    sequence = build_sequence(seed)
    spectra = {
        name: values[0]
        for name, values in sequence.models[0].emulated.compute_spectra(sequence.baseline_point[:, None]).items()
    }
    return np.array(
        [
            compute_realisation_evidences(
                RealisationEnsemble(sequence, NullTruth({}, spectra), NullTestSettings(seed=seed), None), index
            )
            for index in range(REALISATIONS_PER_MAP)
        ]
    )


def compute_max_log_bayes_factors(ln_z: list[np.ndarray]) -> np.ndarray:
    return np.array(ln_z)[..., 1:].max(axis=-1) - np.array(ln_z)[..., 0]


def main(pool: parallel.Pool) -> None:
    ends = compute_power_law(np.log([1e-6, 1]), PLANCK_BEST_FIT["ln_A_s"], PLANCK_BEST_FIT["n_s"])
    sequence = replace(build_sequence(0), baseline_point=np.array([*COSMOLOGY.values(), *ends]))
    ensemble, seeds = (
        RealisationEnsemble(sequence, compute_truth(sequence, None, None), NullTestSettings(), None),
        range(1, MAP_COUNT + 1),
    )
    with CheckpointedExecutor.open_checkpoint(
        pool, arguments.output / "null_uniform", str([SKY, CUTS, REALISATION_COUNT, SPECTRA])
    ) as executor:
        maps = compute_max_log_bayes_factors(executor.map_tasks("maps", compute_map_evidences, None, seeds, np.ndarray))
        realisations = compute_max_log_bayes_factors(
            executor.map_tasks(
                "about the truth", compute_realisation_evidences, ensemble, range(REALISATION_COUNT), np.ndarray
            )
        )
        for name, values in {"null realisations": realisations, "maps": maps}.items():
            print(
                f"{len(values)} {name}: log Bayes factors at 5, 50 and 95%: "
                f"{np.quantile(values, (0.05, 0.5, 0.95)).round(2)}"
            )
        p = np.array([compute_p_value(value, realisations.tolist()) for value in maps])
        # The maps share these null realisations, so the test is one of two samples.
        p_value = ks_2samp(maps, realisations).pvalue
        print(f"p by fifths: {np.histogram(p, 5, (0, 1))[0]}; at most 0.05: {np.sum(p <= 0.05)}; mean {p.mean():.3f}")
        print(f"Kolmogorov-Smirnov: {p_value:.2g} {format_status(p_value > 0.01)}", flush=True)
        own = compute_max_log_bayes_factors(
            executor.map_tasks("about each fit", simulate_about_best_fit, None, seeds, np.ndarray)
        )
    counts = np.bincount((own >= maps[:, None]).sum(axis=1), minlength=REALISATIONS_PER_MAP + 1)
    p_value = chisquare(counts).pvalue
    print(
        f"about each map's own fit, p by fifths: {counts}; chi-squared: {p_value:.2g} {format_status(p_value > 0.01)}"
    )


arguments = parse_arguments(__doc__)
parallel.run(main, arguments.processes)
