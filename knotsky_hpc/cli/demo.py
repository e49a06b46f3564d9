"""The `knotsky demo` command."""

from pathlib import Path

from knotsky_hpc.cli.options import OutputDirectoryOption, ProcessCountOption
from knotsky_hpc.cli.run import run_and_collect
from knotsky_hpc.foundations import parallel

DEFAULT_OUTPUT_DIRECTORY = Path("out/demo")
# Planck's best-fit power law, with a break at k = 0.02 / Mpc: its slope is 0.12 higher at smaller k.
_TRUTH = {"spectrum": "LS_1", "parameters": {"lnk_1": -3.912, "A_0": 2.224, "A_1": 3.076, "A_2": 2.943}}
# Verification against CLASS takes most of the time, and CLASS is no faster below l = 1000.
DEMO_DOCUMENT = {
    "data": {"likelihoods": [{"name": "mock", "lmax": 1000, "truth": _TRUTH}]},
    "grid": {"model.spectrum": ["LS_0", "LS_1"]},
}
_INTRODUCTION = """\
The sky is simulated: Planck-like noise up to l = 1000, and a break in P(k) at k = 0.02 / Mpc.
Does the evidence favour a spectrum with one free knot (LS_1) over a power law (LS_0)?
"""


def run_demo(
    output_directory: OutputDirectoryOption = DEFAULT_OUTPUT_DIRECTORY, process_count: ProcessCountOption = None
) -> None:
    """Compare LS_0 with LS_1 on a simulated sky that has a feature. Needs no download."""

    def run_master(pool: parallel.Pool) -> None:
        from knotsky_hpc.campaign.plan import Plan

        print(_INTRODUCTION, flush=True)
        run_and_collect(Plan.of(DEMO_DOCUMENT), output_directory, pool)

    parallel.run(run_master, process_count)
