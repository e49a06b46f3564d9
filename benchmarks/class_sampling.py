"""CLASS and clik at every point, for one free parameter, against quadrature on the emulator. Use mpiexec -n 2."""

import math

import numpy as np
from planck import format_status, parse_arguments
from scipy.special import logsumexp

from knotsky_hpc import Analysis
from knotsky_hpc.datasets.truth import PLANCK_BEST_FIT
from knotsky_hpc.foundations.parallel import is_master

# Commander alone needs CLASS only to l = 1000, which takes a third of the time.
DOCUMENT = {
    "model": {"spectrum": "power_law"},
    "data": {"likelihoods": ["planck2018.lowl_TT"]},
    "priors": {name: PLANCK_BEST_FIT[name] for name in ("omega_b", "omega_cdm", "h", "tau", "n_s", "A_planck")},
    "sampler": {"live_points": 16, "sweeps": 1},
}

arguments = parse_arguments(__doc__)
result = Analysis(DOCUMENT | {"theory": {"method": "class"}}).run(arguments.output / "class", arguments.processes)
if is_master():
    emulated, estimate = Analysis(DOCUMENT), result.parameters["ln_A_s"]
    grid = emulated.prior_transform((np.arange(4000)[:, None] + 0.5) / 4000)
    ln_l = emulated.log_likelihood(grid)
    quadrature, mean = logsumexp(ln_l) - math.log(len(grid)), np.average(grid[:, 0], weights=np.exp(ln_l))
    print(
        f"CLASS: ln Z = {result.ln_z:.3f} +- {result.ln_z_err:.3f} in {result.evaluations} calls, "
        f"ln_A_s = {estimate.mean:.3f} +- {estimate.sd:.3f}\n"
        f"quadrature on the emulator: {quadrature:.3f}, ln_A_s = {mean:.3f} "
        f"{format_status(abs(result.ln_z - quadrature) <= 3 * result.ln_z_err and result.evaluations <= 1000)}"
    )
