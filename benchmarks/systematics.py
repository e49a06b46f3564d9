"""How the Bayes factors change with the non-linear lensing model and with CLASS's precision, by reweighting."""

from dataclasses import replace

import numpy as np
from planck import make_planck_analysis, parse_arguments, run_planck_analysis
from scipy.special import logsumexp

from knotsky_hpc.foundations import parallel
from knotsky_hpc.foundations.executor import CheckpointedExecutor
from knotsky_hpc.model.exact import ExactEvaluation, ExactLikelihood
from knotsky_hpc.results.samples import Samples

SPECTRA = ("LS_0", "LS_1", "LS_3")
TIGHTER = {
    "l_linstep": 20,
    "l_logstep": 1.06,
    "q_logstep_spline": 100,
    "accurate_lensing": 1,
    "k_max_tau0_over_l_max": 2.5,
    "perturbations_sampling_stepsize": 0.05,
}
# Each variant's changes to the exact theory, and its number of draws.
VARIANTS = {"halofit": ({"nonlinear": "halofit"}, 20), "tighter CLASS": ({"precision": TIGHTER}, 8)}


def estimate_shift(differences: np.ndarray) -> tuple[float, float]:
    ln_mean = logsumexp(differences) - np.log(len(differences))
    return ln_mean, np.exp(differences - ln_mean).std(ddof=1) / np.sqrt(len(differences))


def estimate_variant_shifts(spectrum: str, executor: CheckpointedExecutor) -> dict[str, tuple[float, float]]:
    """ln Z under each variant, less the emulator's."""
    run, rng = make_planck_analysis(spectrum), np.random.default_rng(0)
    posterior = Samples.load(arguments.output / "TT" / spectrum).posterior
    points = posterior.values[rng.choice(len(posterior.weights), 2000, p=posterior.weights), : len(run.names)]
    ln_l = run.log_likelihood(points)
    shift_by_variant = {
        "none": estimate_shift(
            make_planck_analysis(spectrum, theory={"nonlinear": "none"}).log_likelihood(points) - ln_l
        )
    }
    for name, (changes, draws) in VARIANTS.items():
        model = replace(run.model, theory=replace(run.model.theory, **changes))
        exact = executor.map_tasks(
            f"{spectrum} {name}",
            ExactLikelihood.evaluate,
            model.exact,
            run.parameters.insert_fixed_values(points[:draws]).T,
            ExactEvaluation,
        )
        shift_by_variant[name] = estimate_shift(np.array([each.ln_l for each in exact]) - ln_l[:draws])
    return shift_by_variant


def main(pool: parallel.Pool) -> None:
    with CheckpointedExecutor.open_checkpoint(
        pool, arguments.output / "systematics", make_planck_analysis("LS_0").emulator.checksum
    ) as executor:
        baseline = estimate_variant_shifts("LS_0", executor)
        print(
            "ln Z of LS_0 changes by", {name: f"{a:+.2f} +- {b:.2f}" for name, (a, b) in baseline.items()}, flush=True
        )
        for spectrum in SPECTRA[1:]:
            delta = results[spectrum].sampling.ln_z - results["LS_0"].sampling.ln_z
            for name, (value, error) in estimate_variant_shifts(spectrum, executor).items():
                changed, combined_error = delta + value - baseline[name][0], np.hypot(error, baseline[name][1])
                print(
                    f"{spectrum} less LS_0, {name}: {changed:+.2f} +- {combined_error:.2f} (emulator: {delta:+.2f})",
                    flush=True,
                )


arguments = parse_arguments(__doc__)
results = {spectrum: run_planck_analysis(spectrum, "TT", arguments) for spectrum in SPECTRA}
parallel.run(main, arguments.processes)
