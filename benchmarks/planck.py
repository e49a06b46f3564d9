"""Helpers of the benchmarks on Planck's data: the analyses, the command line, and the pass or fail label."""

import argparse
from pathlib import Path

from knotsky_hpc import Analysis, Result

SEQUENCE_SPECTRA = [*(f"LS_{n}" for n in range(6)), *(f"CS_{n}" for n in range(1, 5))]


def make_planck_analysis(spectrum: str, high_l: str = "TT", lensing: bool = True, **sections: dict) -> Analysis:
    names = [f"lite_{high_l}", "lowl_TT", "lowl_EE", *(["lensing"] if lensing else [])]
    likelihoods = [f"planck2018.{name}" for name in names]
    return Analysis({"model": {"spectrum": spectrum}, "data": {"likelihoods": likelihoods}, **sections})


def parse_arguments(description: str) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        default=Path("out/benchmarks"),
        help="finished work is reused: empty it after a change",
    )
    parser.add_argument("-j", "--processes", type=int)
    return parser.parse_args()


def run_planck_analysis(spectrum: str, high_l: str, arguments: argparse.Namespace) -> Result:
    return make_planck_analysis(spectrum, high_l).run(arguments.output / high_l / spectrum, arguments.processes)


def format_status(passed: bool) -> str:
    return "ok" if passed else "MISS"
