"""clik directories by path against the named likelihoods, and the cost of the full plik with a synthetic covariance."""

import runpy
import time
from pathlib import Path

import numpy as np
from planck import format_status, parse_arguments
from scipy.special import logsumexp

from knotsky_hpc import Analysis
from knotsky_hpc.datasets.catalogue import CATALOGUE
from knotsky_hpc.datasets.readers.clik.directories import locate_clik_directory
from knotsky_hpc.results.samples import Samples

SYNTHETIC_PLIK = runpy.run_path(str(Path(__file__).parents[1] / "tests" / "synthetic_plik.py"))
OTHER_LIKELIHOODS = ["planck2018.lowl_TT", "planck2018.lowl_EE", "planck2018.lensing"]
SHORT_RUN_SETTINGS = {
    "sampler": {"target_error": 0.5, "live_points": 256, "max_evaluations": 8_000_000},
    "verification": {"pilot": 4},
}


def make_analysis(likelihoods: list, foregrounds: str = "varied", **sections: dict) -> Analysis:
    return Analysis(
        {"model": {"spectrum": "LS_0"}, "data": {"likelihoods": likelihoods, "foregrounds": foregrounds}, **sections}
    )


def make_path_entries(names: list[str], **keys: bool) -> list[dict]:
    return [{"name": "clik", "path": CATALOGUE[name].directory_name, **keys} for name in names]


def measure_microseconds(analysis: Analysis, points: np.ndarray) -> float:
    """Return the CPU time for each point, in microseconds."""
    analysis.log_likelihood(points[:2])
    start = time.process_time()
    analysis.log_likelihood(points)
    return 1e6 * (time.process_time() - start) / len(points)


arguments = parse_arguments(__doc__)
names = ["planck2018.lite_TT", *OTHER_LIKELIHOODS]
named = make_analysis(names).run(arguments.output / "TT" / "LS_0", arguments.processes)
paths = make_analysis(make_path_entries(names)).run(arguments.output / "clik_by_path", arguments.processes)
print(f"LS_0: ln Z {named.ln_z:.4f} +- {named.ln_z_err:.4f} by name, and {paths.ln_z:.4f} by path")

posterior, rng = Samples.load(arguments.output / "clik_by_path").posterior, np.random.default_rng(1)
draws = posterior.values[
    rng.choice(len(posterior.weights), 256, p=posterior.weights), : len(make_analysis(names).names)
]
for high_l in ("planck2018.lite_TT", "planck2018.lite_TTTEEE", "planck2015.lite_TT"):
    reference = make_analysis([high_l, *OTHER_LIKELIHOODS]).log_likelihood(draws)
    for batched in (True, False):
        other = make_analysis(make_path_entries([high_l, *OTHER_LIKELIHOODS], batched=batched))
        change = other.log_likelihood(draws) - reference
        shift = logsumexp(change) - np.log(len(draws))
        print(
            f"{high_l} and the rest, batched = {batched}: largest change of ln L {np.abs(change).max():.4f}, of ln Z "
            f"{shift:+.4f} {format_status(abs(shift) < 0.05)}; {measure_microseconds(other, draws):.0f} us a point",
            flush=True,
        )

directory = arguments.output / "plik_stand_in.clik"
if not directory.exists():
    SYNTHETIC_PLIK["make_synthetic_plik"](locate_clik_directory("plik_rd12_HM_v22_TT.clik"), arguments.output)
entry = {"name": "clik", "path": str(directory)}
full = make_analysis([entry, *OTHER_LIKELIHOODS])
points = full.prior_transform(rng.random((1024, len(full.names))))
slow = make_analysis([entry | {"batched": False}, *OTHER_LIKELIHOODS])
print(
    f"full plik TT, synthetic covariance: {len(full.model.data.nuisance)} nuisance parameters, "
    f"{len(full.names)} free in all"
)
print(
    f"  {measure_microseconds(full, points):.0f} us a point on batches, "
    f"{measure_microseconds(slow, points[:64]):.0f} us through clik"
)
start = time.process_time()
full.model.exact.evaluate(full.parameters.insert_fixed_values(points[:1])[:, 0])
print(f"  {time.process_time() - start:.2f} s for one exact evaluation")
for foregrounds in ("varied", "fixed"):
    capped = make_analysis([entry, *OTHER_LIKELIHOODS], foregrounds, **SHORT_RUN_SETTINGS)
    result = capped.run(arguments.output / f"plik_stand_in_{foregrounds}", arguments.processes)
    print(
        f"  foregrounds {foregrounds}: {result.evaluations:,} evaluations and "
        f"{result.cpu_seconds:.0f} s; verification's shift "
        f"{result.verification.shift:+.3f} and scatter {result.verification.scatter:.3f}",
        flush=True,
    )
