"""LS_1 and LS_2 against LS_0 on simulated power-law skies, under the default priors. No Bayes factor may exceed 2.5.

python benchmarks/power_law_skies.py                   # whole runs, verified against CLASS
python benchmarks/power_law_skies.py --sampler-only    # on the emulator alone
"""

import argparse
import sys
from itertools import product
from pathlib import Path

from knotsky_hpc import Analysis
from knotsky_hpc.comparison.bayes_factors import BayesFactor
from knotsky_hpc.foundations import parallel
from knotsky_hpc.foundations.executor import CheckpointedExecutor
from knotsky_hpc.model.problem import make_sampler_options, make_sampling_problem
from knotsky_hpc.sampling.evidence import estimate_evidence

MAX_LN_BAYES_FACTOR = 2.5


def compute_evidence(analysis: Analysis, output_directory: Path, options: argparse.Namespace) -> tuple[float, float]:
    """Return ln Z and its error."""
    if not options.sampler_only:
        result = analysis.run(output_directory, options.processes)
        return result.ln_z, result.ln_z_err
    problem = make_sampling_problem(analysis.prepare_model(), analysis.settings)
    bridge = estimate_evidence(
        problem,
        make_sampler_options(analysis.settings, problem.ndim),
        CheckpointedExecutor(parallel.create_serial_pool()),
    ).bridge
    return bridge.ln_z, bridge.ln_z_err


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--sampler-only", action="store_true", help="skip the verification against CLASS")
    parser.add_argument("--n-s", type=float, nargs="+", default=[0.85, 0.87, 1.0, 1.12])
    parser.add_argument("--lmax", type=int, nargs="+", default=[500, 2500])
    parser.add_argument("--spectra", default="TT", help="of the simulated sky")
    parser.add_argument("-o", "--output", type=Path, default=Path("out/benchmarks"), help="finished runs are reused")
    parser.add_argument("-j", "--processes", type=int)
    options = parser.parse_args()
    print("| n_s | lmax | range of A | LS_1 - LS_0 | LS_2 - LS_0 |\n|---|---|---|---|---|")
    values = []
    for lmax, n_s in product(options.lmax, options.n_s):
        truth = {"parameters": {"ln_A_s": 3.044, "n_s": n_s}}
        data = {"likelihoods": [{"name": "mock", "spectra": options.spectra, "lmax": lmax, "truth": truth}]}
        directory = options.output / "power_law_skies" / f"{options.spectra}-lmax={lmax}-n_s={n_s}"
        analyses = {name: Analysis({"model": {"spectrum": name}, "data": data}) for name in ("LS_0", "LS_1", "LS_2")}
        baseline, *evidences = (
            compute_evidence(analysis, directory / name, options) for name, analysis in analyses.items()
        )
        factors = [BayesFactor.from_evidences(evidence, baseline) for evidence in evidences]
        prior = analyses["LS_0"].prepare_model().parameters.priors["A_0"]
        cells = " | ".join(f"{factor.value:+.2f} ± {factor.error:.2f}" for factor in factors)
        print(f"| {n_s} | {lmax} | [{prior.low:g}, {prior.high:g}] | {cells} |", flush=True)
        values += [factor.value for factor in factors]
    print(f"The largest is {max(values):+.2f}, and the limit is {MAX_LN_BAYES_FACTOR}.")
    return int(max(values) > MAX_LN_BAYES_FACTOR)


if __name__ == "__main__":
    sys.exit(main())
