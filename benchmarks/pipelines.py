"""CPU time for each point of LS_3 on Planck: Cobaya with CAMB, against Knotsky, on the same clik files and one core.

pip install cobaya camb
python benchmarks/pipelines.py
"""

import argparse
import logging
import os
import time
from importlib.metadata import version
from pathlib import Path

import numpy as np
from cobaya import Theory, get_model
from planck import make_planck_analysis

from knotsky_hpc.foundations.parallel.resources import limit_threads

CLIK_DIRECTORIES = {
    "planck_2018_highl_plik.TT_lite": "plik_lite_v22_TT.clik",
    "planck_2018_lowl.TT_clik": "commander_dx12_v3_2_29.clik",
    "planck_2018_lowl.EE_clik": "simall_100x143_offlike5_EE_Aplanck_B.clik",
    "planck_2018_lensing.clik": "smicadx12_Dec5_ftl_mv2_ndclpp_p_teb_consext8.clik_lensing",
}
END_KNOTS_LNK = np.log(1e-6), 0.0
# Planck's best fit, with suppressed power on the largest scales.
KNOTS = {"lnk_1": -9.0, "lnk_2": -6.5, "lnk_3": -3.0, "A_0": 3, "A_1": 3.1, "A_2": 3.164, "A_3": 3.045, "A_4": 2.943}
POINT = {"omega_b": 0.02238, "omega_cdm": 0.1201, "h": 0.6732, "tau": 0.0543, **KNOTS, "A_planck": 1.0004}
STEPS = {
    "A_planck": "a step in the calibration, reusing the spectra",
    "A_3": "a step in the knots, reusing the transfer functions",
    "omega_b": "a full step",
}
CAMB_NAMES = {"omega_b": "ombh2", "omega_cdm": "omch2", "h": "H0"}


class LinearSpline(Theory):
    params = dict.fromkeys(KNOTS)

    def calculate(self, state, _want_derived=True, **values):
        knots = [END_KNOTS_LNK[0], *(values[f"lnk_{i}"] for i in (1, 2, 3)), END_KNOTS_LNK[1]]
        k = np.geomspace(1e-7, 1e3, 1000)
        power = 1e-10 * np.exp(np.interp(np.log(k), knots, [values[f"A_{i}"] for i in range(5)]))
        state["primordial_scalar_pk"] = {"kmin": k[0], "kmax": k[-1], "Pk": power, "log_regular": True}

    def get_primordial_scalar_pk(self):
        return self.current_state["primordial_scalar_pk"]


def to_camb_names(point: dict) -> dict:
    return {CAMB_NAMES.get(name, name): 100 * value if name == "h" else value for name, value in point.items()}


def create_cobaya_likelihood():
    """Return ln L as a function, with CAMB at its default accuracy and Cobaya's settings for Planck's lensing."""
    extra = {"num_massive_neutrinos": 1, "nnu": 3.044, "mnu": 0.06, "lens_potential_accuracy": 1}
    camb = {"external_primordial_pk": True, "extra_args": extra, "path": "global"}
    return create_cobaya_model({"camb": camb, "spline": LinearSpline})


def create_cobaya_model(theory: dict):
    """Return ln L as a function of a point, for Cobaya's `theory` block and Planck's clik directories."""
    root = Path(os.environ["KNOTSKY_DATA"])
    model = get_model(
        {
            "theory": theory,
            "likelihood": {
                name: {"clik_file": str(next(root.rglob(directory))), "path": "global"}
                for name, directory in CLIK_DIRECTORIES.items()
            },
            "params": {name: {"prior": {"min": -100, "max": 100}} for name in to_camb_names(POINT)},
            "debug": logging.ERROR,
        }
    )
    return lambda point: model.loglike(to_camb_names(point), return_derived=False)


def create_knotsky_likelihood():
    """Return ln L as a function of a point, with Knotsky's CLASS backend as Cobaya's theory."""
    theory = {"knotsky_hpc.run.cobaya.Knotsky": {"spectrum": "LS_3", "method": "class"}}
    return create_cobaya_model(theory)


def measure_step_seconds(ln_l, name: str, steps: int) -> float:
    """Return the median CPU time of a step in the parameter `name`, excluding the first call."""
    seconds = []
    for step in range(steps + 1):
        start = time.process_time()
        assert np.isfinite(ln_l(POINT | {name: POINT[name] * (1 + 1e-4 * step)})).all()
        seconds.append(time.process_time() - start)
    return float(np.median(seconds[1:]))


def main(arguments: argparse.Namespace) -> None:
    run = make_planck_analysis("LS_3")

    def to_row(point: dict) -> np.ndarray:
        return np.array([[point[name] for name in run.names]])

    def compute_exact_ln_l(point: dict) -> float:
        return run.model.exact.evaluate(run.parameters.insert_fixed_values(to_row(point))[:, 0]).ln_l

    ln_l = create_cobaya_likelihood()
    values = {"our emulator": run.log_likelihood(to_row(POINT))[0], "Cobaya + CAMB": ln_l(POINT)}
    rows = {
        f"Cobaya + CAMB, {label}": measure_step_seconds(ln_l, name, arguments.steps) for name, label in STEPS.items()
    }
    ln_l = create_knotsky_likelihood()
    values["Cobaya + our CLASS"] = ln_l(POINT)
    rows |= {
        f"Cobaya + our CLASS, {label}": measure_step_seconds(ln_l, name, arguments.steps)
        for name, label in STEPS.items()
    }
    rows["ours, CLASS + clik, a step in the knots"] = measure_step_seconds(
        lambda point: run.model.reused.compute_terms(run.parameters.insert_fixed_values(to_row(point))), "A_3", 20
    )
    rows["ours, CLASS + clik (T)"] = exact_seconds = measure_step_seconds(
        compute_exact_ln_l, "omega_b", arguments.steps
    )
    rows["ours, emulator, one point"] = measure_step_seconds(
        lambda point: run.log_likelihood(to_row(point)), "omega_b", 500
    )
    batch = to_row(POINT) * np.random.default_rng(0).normal(1, 1e-3, (256, len(POINT)))
    rows["ours, emulator, batches of 256"] = fastest = (
        measure_step_seconds(lambda _: run.log_likelihood(batch), "h", 200) / 256
    )
    print(f"\nCobaya {version('cobaya')}, CAMB {version('camb')}")
    print("ln L at the first point:", "; ".join(f"{label} {value:.2f}" for label, value in values.items()), end="\n\n")
    print(f"| | CPU for a point | in T | over our batch | {arguments.evaluations:,} points (an extrapolation) |")
    print("|---|---|---|---|---|")
    for label, seconds in rows.items():
        per_point = f"{seconds:.3g} s" if seconds > 1e-3 else f"{1e6 * seconds:.3g} µs"
        total_seconds = seconds * arguments.evaluations
        total = f"{total_seconds / 3600:.1f} h" if total_seconds > 1000 else f"{total_seconds:.3g} s"
        print(f"| {label} | {per_point} | {seconds / exact_seconds:.2g} | {seconds / fastest:,.0f} | {total} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--steps", type=int, default=3)
    parser.add_argument("--evaluations", type=int, default=75_000, help="by default, MultiNest's for LS_3")
    with limit_threads():
        main(parser.parse_args())
