"""Memory over many exact evaluations in one process, each at a new point of the prior.

    python benchmarks/exact_memory.py 500 [--coarse]

--coarse lowers CLASS's precision, which takes the same path through the code in a fraction of the time.
"""

import os
import resource
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from knotsky_hpc import Analysis
from knotsky_hpc.foundations.parallel.resources import limit_threads

COARSE_PRECISION = {
    "k_step_sub": 1.0,
    "k_step_super": 0.1,
    "k_per_decade_for_pk": 1,
    "k_per_decade_for_bao": 1,
    "q_linstep": 8.0,
    "q_logstep_spline": 400,
    "perturbations_sampling_stepsize": 0.5,
    "tol_perturbations_integration": 1e-2,
    "tol_ncdm_synchronous": 0.1,
    "background_Nloga": 2000,
    "thermo_Nz_lin": 2000,
    "thermo_Nz_log": 500,
}


def main() -> None:
    count = int(sys.argv[1])
    changes = {"model.spectrum": "LS_1", "priors.h": [0.6, 0.75], "priors.A": [2.5, 3.5]}
    analysis = Analysis.from_toml(Path(__file__).with_name("tiny.toml"), changes)
    model = analysis.model
    if "--coarse" in sys.argv:
        model = replace(model, theory=replace(model.theory, precision=COARSE_PRECISION))
    print("evaluations  resident MB  peak MB  open files  CPU s")
    for completed, unit in enumerate(np.random.default_rng(1).random((count, 1, len(analysis.names))), 1):
        assert np.isfinite(model.exact.compute_ln_l(unit)).all()
        if completed in (1, 10) or completed % 50 == 0:
            resident = int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20
            peak, files = (
                resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
                len(list(Path("/dev/fd").iterdir())),
            )
            print(f"{completed:>11} {resident:>12.1f} {peak:>8.1f} {files:>11} {time.process_time():>6.0f}", flush=True)


if __name__ == "__main__":
    with limit_threads():
        main()
