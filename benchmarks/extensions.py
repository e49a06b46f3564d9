"""Users' spectra and extended cosmologies: python benchmarks/extensions.py [CHECK]... By default, every check."""

import argparse
import time
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
from planck import format_status

from knotsky_hpc import Analysis, Result, config
from knotsky_hpc.datasets.truth import PLANCK_BEST_FIT, compute_true_spectra
from knotsky_hpc.foundations import parallel
from knotsky_hpc.foundations.executor import CheckpointedExecutor
from knotsky_hpc.primordial.interface import LogPowerFunction
from knotsky_hpc.primordial.parametric import compute_power_law, fit_equivalent_power_law
from knotsky_hpc.run.emulator_selection import load_or_build_emulator
from knotsky_hpc.theory.boltzmann.extension import CosmologyExtension
from knotsky_hpc.theory.boltzmann.solver import COSMOLOGY_NAMES
from knotsky_hpc.theory.class_backend import ClassBackend
from knotsky_hpc.theory.emulator import resolution
from knotsky_hpc.theory.emulator.evaluation import emulate_spectra
from knotsky_hpc.theory.emulator.specification import EmulatorSpecification, TrainingRegion
from knotsky_hpc.theory.emulator.table import load_emulator

EXAMPLES = Path(__file__).parents[1] / "examples"
COSMOLOGY = {name: PLANCK_BEST_FIT[name] for name in COSMOLOGY_NAMES}
COSMOLOGY_COLUMN = np.array(list(COSMOLOGY.values()))[:, None]
FIDUCIAL_LOG_POWER = partial(compute_power_law, ln_A_s=PLANCK_BEST_FIT["ln_A_s"], n_s=PLANCK_BEST_FIT["n_s"])


def describe_result(result: Result) -> str:
    verification = result.verification
    return (
        f"ln Z {result.ln_z:.2f} +- {result.ln_z_err:.2f}, shift {verification.shift:.3f}, scatter "
        f"{verification.scatter:.3f} in "
        f"{verification.samples} draws, {result.cpu_seconds:.0f} s of CPU"
    )


def print_recovery(result: Result, truth: dict[str, float]) -> None:
    for name, true in truth.items():
        estimate = result.parameters[name]
        print(
            f"  {name} {true:g}: {estimate.mean:.4f} +- {estimate.sd:.4f} "
            f"{format_status(abs(estimate.mean - true) < 3 * estimate.sd)}"
        )
    print(f"  {describe_result(result)}")


def check_n_eff() -> None:
    """Planck 2018 VI gives 2.89 +0.36 -0.38 at 95%."""
    result = Analysis.from_toml(EXAMPLES / "planck_n_eff.toml").run(arguments.output / "n_eff", arguments.processes)
    estimate = result.parameters["N_eff"]
    (low, high), pull = estimate.interval_95, (estimate.mean - 2.89) / (0.37 / 1.96)
    print(
        f"  {estimate.mean:.3f} +{high - estimate.mean:.3f} {low - estimate.mean:.3f}: {pull:+.2f} sigma",
        format_status(abs(pull) < 0.5),
    )
    print(f"  {describe_result(result)}")


def check_injected_feature(name: str) -> None:
    analysis = Analysis.from_toml(EXAMPLES / f"injected_{name}.toml")
    print_recovery(
        analysis.run(arguments.output / name, arguments.processes),
        analysis.settings.data.likelihoods[0].truth.parameters,
    )


def check_tensors() -> None:
    """Bandpowers of BB with r = 0.05 and errors of 4%, with no scatter. The other cosmology is fixed."""
    bb = compute_true_spectra(config.TruthSettings(parameters={"r": 0.05}), 2500, bb=True)["bb"]
    edges = np.rint(np.geomspace(20, 2000, 21)).astype(int)
    rows = [(a, b - 1, bb[a:b].mean(), 0.04 * bb[a:b].mean()) for a, b in pairwise(edges)]
    arguments.output.mkdir(parents=True, exist_ok=True)
    np.savetxt(path := arguments.output / "bb.txt", rows, "%.5g", header="lmin lmax value error", comments="")
    data = {"name": "bandpowers", "path": str(path), "spectrum": "BB", "quantity": "D_l", "units": "uK^2"}
    priors = {**COSMOLOGY, "r": [0, 0.3], "n_s": PLANCK_BEST_FIT["n_s"]}
    document = {"model": {"spectrum": "power_law"}, "data": {"likelihoods": [data]}, "priors": priors}
    result = Analysis({**document, "verification": {"pilot": 4}}).run(arguments.output / "tensors", arguments.processes)
    print_recovery(result, {"r": 0.05, "ln_A_s": PLANCK_BEST_FIT["ln_A_s"]})


def check_high_l() -> None:
    """An emulator to l = 9000 with BB and tensors, at one cosmology, against CLASS and CAMB, with 5% wiggles in P."""
    region = TrainingRegion(
        (*COSMOLOGY.values(), 2.7, 0.85), (*COSMOLOGY.values(), 3.5, 1.08), 1, ((*COSMOLOGY.values(), 3.04, 0.965),)
    )
    specification = EmulatorSpecification(
        (region,), 9000, extension=CosmologyExtension((), (("r", 0.05),)), bb=True, is_incremental=True
    )
    emulator = parallel.run(
        lambda pool: load_or_build_emulator(specification, arguments.output, CheckpointedExecutor(pool)),
        arguments.processes,
    )

    def compute_log_power(lnk: np.ndarray) -> np.ndarray:
        return FIDUCIAL_LOG_POWER(lnk) + np.log1p(0.05 * np.sin(3 * lnk))

    start = time.process_time()
    exact, emulated = (
        ClassBackend(emulator, 9000, "none", extension=specification.extension, bb=True)(COSMOLOGY, compute_log_power),
        emulate_spectra(emulator, COSMOLOGY_COLUMN, compute_log_power, False),
    )
    print(f"  one run of CLASS: {time.process_time() - start:.0f} s")
    for name, values in exact.items():
        size = np.sqrt(exact["tt"] * exact["ee"]) if name == "te" else values
        error = (emulated[name][0, 2:] - values[2:]) / size[2:]
        parts = np.split(error, [28, 2500, 5000])
        print(f"  {name}, rms below l = 30, 2500, 5000 and 9000:", *(f"{np.sqrt(np.mean(p**2)):.3%}" for p in parts))
    camb_spectra = compute_camb_spectra(compute_log_power)
    for name in ("tt", "ee", "bb"):
        parts = np.split(exact[name][2:] / camb_spectra[name][2:] - 1, [28, 2500, 5000])
        print(f"  {name}, CLASS against CAMB:", *(f"{np.sqrt(np.mean(p**2)):.3%}" for p in parts))


def compute_camb_spectra(compute_log_power: LogPowerFunction) -> dict[str, np.ndarray]:
    import camb

    ombh2, omch2, h, tau = COSMOLOGY.values()
    parameters = camb.set_params(ombh2=ombh2, omch2=omch2, H0=100 * h, tau=tau, mnu=0.06)
    parameters.set_for_lmax(9000, lens_potential_accuracy=6, lens_output_margin=2500, nonlinear=False)
    parameters.WantTensors, k = True, np.geomspace(1e-6, 100, 4000)
    tensor = 0.05 * np.exp(fit_equivalent_power_law(compute_log_power, 1)[0, 0]) * (k / 0.05) ** (-0.05 / 8)
    parameters.set_initial_power_table(k, 1e-10 * np.exp(compute_log_power(np.log(k))), 1e-10 * tensor)
    tt, ee, bb, _ = camb.get_results(parameters).get_total_cls(9000, CMB_unit="muK").T
    return {"tt": tt, "ee": ee, "bb": bb}


def check_resolution_limits() -> None:
    """The shipped emulator's error on the finest features that it accepts: TT to l = 1500, in cosmic variances."""
    emulator, ell = load_emulator(), np.arange(2, 1501)
    shapes = {
        "30% oscillation, omega = 16": lambda x: 1 + 0.3 * np.cos(16 * x),
        "1% oscillation, omega = 30": lambda x: 1 + 0.01 * np.cos(30 * x),
        "sharp 2% step at k = 0.018": lambda x: 1 + 0.02 * np.sign(x + 4),
        "sharp cut-off at k = 0.001": lambda x: np.where(x > np.log(1e-3), 1, 1e-6),
    }
    theory = ClassBackend(emulator, 1500, "none", resolution_factor=2)
    plain, emulated_plain = (
        theory(COSMOLOGY, FIDUCIAL_LOG_POWER)["tt"][2:],
        emulate_spectra(emulator, COSMOLOGY_COLUMN, FIDUCIAL_LOG_POWER, False)["tt"][0, 2:1501],
    )
    for name, shape in shapes.items():

        def compute_log_power(lnk: np.ndarray, shape=shape) -> np.ndarray:
            return FIDUCIAL_LOG_POWER(lnk) + np.log(shape(lnk))

        exact = theory(COSMOLOGY, compute_log_power)["tt"][2:] / plain
        emulated = (
            emulate_spectra(emulator, COSMOLOGY_COLUMN, compute_log_power, False)["tt"][0, 2:1501] / emulated_plain
        )
        signal, error = (np.sqrt((ell + 0.5) @ part**2) for part in (exact - 1, emulated - exact))
        factor = resolution.find_resolution_factors(compute_log_power, 1, 1500)[0]
        print(f"  {name}: resolution {factor}, size {signal:.1f}, error {error:.2f}")


CHECKS = {
    "cutoff": partial(check_injected_feature, "cutoff"),
    "oscillation": partial(check_injected_feature, "oscillation"),
    "limits": check_resolution_limits,
    "n_eff": check_n_eff,
    "tensors": check_tensors,
    "high_l": check_high_l,
}
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("checks", nargs="*", metavar="CHECK", help=", ".join(CHECKS))
parser.add_argument("-o", "--output", type=Path, default=Path("out/benchmarks"), help="finished work is reused")
parser.add_argument("-j", "--processes", type=int)
arguments = parser.parse_args()
for key in arguments.checks or CHECKS:
    print(key, flush=True)
    CHECKS[key]()
