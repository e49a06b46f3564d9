"""Knotsky's sampler against MultiNest, nautilus, UltraNest and dynesty, on one likelihood and one core.

    pip install pymultinest nautilus-sampler ultranest dynesty
    python benchmarks/peers.py --cap 60

A run is repeated only if it stopped at a lower CPU limit. Delete OUTPUT/ours to time only Knotsky's sampler again.
Actual errors are relative to the reference runs that calibration.py writes to LONG.

Knotsky and MultiNest call the likelihood as a run does. The others use the public API, which also validates its input.
Only Knotsky uses the Gaussian approximation for knots, whose CPU time is counted and whose evaluations are not.
MultiNest's own process counts toward its CPU time, but not toward its limit.
"""

import argparse
import json
import math
import time
from functools import cache
from importlib import import_module
from pathlib import Path

import numpy as np
from peer_samplers import PEERS, LikelihoodMeter, run_knotsky
from planck import format_status, make_planck_analysis

from knotsky_hpc.foundations.parallel.resources import limit_threads

MODELS = ["LS_0", "LS_1", "LS_3", "LS_5", "CS_2", "CS_4"]
MAX_ERROR = 0.1


@cache
def prepare_analysis(spectrum: str):
    """Return the analysis, with its kernels compiled."""
    run = make_planck_analysis(spectrum)
    for size in (1, 256):
        run.log_likelihood(run.prior_transform(np.random.default_rng(0).random((size, len(run.names)))))
    return run


@cache
def measure_exact_seconds() -> float:
    """Return T, the CPU time of one evaluation by CLASS and clik."""
    run = prepare_analysis("LS_0")
    best = {"omega_b": 0.0224, "omega_cdm": 0.12, "h": 0.673, "tau": 0.054, "A_0": 3.42, "A_1": 2.94, "A_planck": 1}
    point = run.parameters.insert_fixed_values(np.array([[best[name] for name in run.names]]))[:, 0]
    run.model.exact.evaluate(point)
    start = time.process_time()
    run.model.exact.evaluate(point)
    return time.process_time() - start


def load_or_measure(path: Path, sampler, spectrum: str, seed: int, cpu_limit: float) -> dict:
    """Return the record at `path`, which is computed if necessary. Its ln Z is the emulator's, without verification."""
    if path.exists() and (not (record := json.loads(path.read_text()))["capped"] or record["cap"] >= cpu_limit):
        return record
    exact, run = measure_exact_seconds(), prepare_analysis(spectrum)
    estimates = sampler(meter := LikelihoodMeter(run, cpu_limit), seed)
    record = {
        "spectrum": spectrum,
        "seed": seed,
        "estimates": estimates,
        "cpu_seconds": meter.seconds,
        "likelihood_seconds": meter.likelihood_seconds,
        "evaluations": meter.evaluation_count,
        "cap": cpu_limit,
        "capped": meter.is_stopped,
        "T": exact,
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    if meter.encoded_run:
        path.with_suffix(".state").write_bytes(meter.encoded_run)
    path.write_text(json.dumps(record))
    print(path.stem, record, flush=True)
    return record


def format_rows(name: str, records: list[dict], reference_ln_z: float) -> list[tuple[str, float, float]]:
    """Return each estimate's cells, its CPU time in T, and the larger of its actual and stated errors."""
    cost, is_stopped = (
        np.mean([record["cpu_seconds"] / record["T"] for record in records]),
        any(record["capped"] for record in records),
    )
    likelihood_fraction = np.mean([record["likelihood_seconds"] / record["cpu_seconds"] for record in records])
    cost_cells = (
        f"{'capped at ' * is_stopped}{cost:.2f} | {np.mean([record['evaluations'] for record in records]):,.0f} | "
        f"{f'{likelihood_fraction:.0%}' * bool(likelihood_fraction > 0)}"
    )
    rows = []
    for kind in records[0]["estimates"]:
        values, errors = np.transpose([record["estimates"].get(kind) or (math.nan, math.nan) for record in records])
        stated, actual = np.sqrt(np.mean(errors**2)), np.sqrt(np.mean((values - reference_ln_z) ** 2))
        offsets = ", ".join(
            f"{value - reference_ln_z:+.3f}" if abs(value - reference_ln_z) < 0.1 else f"{value - reference_ln_z:+.2f}"
            for value in values
        )
        cells = [
            f"{name} {kind}".strip(),
            cost_cells,
            f"{stated:.2g}" * (not is_stopped),
            offsets.replace("+nan", "none"),
        ]
        rows.append((" | ".join(cells), cost, math.inf if is_stopped else max(stated, actual)))
    return rows


def print_comparison(output: Path, reference_directory: Path) -> None:
    print("\n| model | sampler | CPU, T | evaluations | CPU in ln L | stated error | ln Z minus the reference |")
    print("|---" * 7 + "|")
    summary = []
    for spectrum in MODELS:
        reference_ln_z, table = json.loads((reference_directory / f"{spectrum}-0.json").read_text())["ln_z"], {}
        for name in ("ours", *PEERS):
            if records := [json.loads(path.read_text()) for path in sorted(output.glob(f"*/{name}-{spectrum}-*.json"))]:
                table[name] = format_rows(name, records, reference_ln_z)
                print(*(f"| {spectrum} | {cells} |" for cells, _, _ in table[name]), sep="\n")
        if "ours" in table and len(table) > 1:
            ((_, cost, error),) = table.pop("ours")
            peers = [(peer_cost, name, peer_error) for name, rows in table.items() for _, peer_cost, peer_error in rows]
            cheapest_accurate = min((peer for peer in peers if peer[2] <= MAX_ERROR), default=None)
            cheapest = min(peers)
            best = (
                f"{cheapest_accurate[1]}, {cheapest_accurate[2]:.2g}: {cost / cheapest_accurate[0]:.3f}"
                if cheapest_accurate
                else "none"
            )
            # A peer whose error is the larger would need still more time to match ours.
            passed = format_status(
                all(cost * max(error / peer_error, 1) ** 2 <= peer_cost / 2 for peer_cost, _, peer_error in peers)
            )
            summary.append(
                f"| {spectrum} | {error:.2g} | {cheapest[1]}: {cost / cheapest[0]:.3f} | {best} | {passed} |"
            )
    print(f"\n| model | our error | our CPU over a peer's shortest run | the shortest accurate to {MAX_ERROR} | half |")
    print("|---" * 5 + "|", *summary, sep="\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("-o", "--output", type=Path, default=Path("out/benchmarks/peers"))
    parser.add_argument("--long", type=Path, default=Path("out/benchmarks/calibration"))
    parser.add_argument("--models", nargs="*", default=MODELS)
    parser.add_argument("--samplers", nargs="*", default=["ours", *PEERS], choices=["ours", *PEERS])
    parser.add_argument("--cap", type=float, default=60, help="CPU seconds for each run of a peer")
    parser.add_argument("--seeds", type=int, default=1)
    arguments = parser.parse_args()
    for name in arguments.samplers:
        if name.startswith(("nautilus", "ultranest", "dynesty")):
            import_module(name.partition("_")[0])
    with limit_threads():
        for spectrum in arguments.models:
            for name in arguments.samplers:
                subdirectory, cpu_limit = ("ours", math.inf) if name == "ours" else ("peers", arguments.cap)
                for seed in range(1, arguments.seeds + 1):
                    path = arguments.output / subdirectory / f"{name}-{spectrum}-{seed}.json"
                    load_or_measure(path, PEERS.get(name, run_knotsky), spectrum, seed, cpu_limit)
    print_comparison(arguments.output, arguments.long)


if __name__ == "__main__":
    main()
