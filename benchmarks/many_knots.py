"""Ten knots against five, on Planck: the sampler's CPU time, and the scatter of ln Z against its stated error."""

import numpy as np
from calibration import load_or_sample
from planck import format_status, parse_arguments

from knotsky_hpc.foundations import parallel

SEEDS = range(1, 6)


def main(pool: parallel.Pool) -> None:
    for kind in ("LS", "CS"):
        costs = []
        for spectrum in (f"{kind}_5", f"{kind}_10"):
            runs = list(
                pool.map(load_or_sample, arguments.output / "calibration", [(spectrum, seed) for seed in SEEDS])
            )
            ln_z, error, cost = ([run[key] for run in runs] for key in ("ln_z", "ln_z_err", "cpu_seconds"))
            costs.append(np.mean(cost))
            print(
                f"{spectrum}: {costs[-1]:.1f} s; ln Z {np.mean(ln_z):.3f}, scatter {np.std(ln_z, ddof=1):.4f}, "
                f"stated {np.sqrt(np.mean(np.square(error))):.4f}",
                flush=True,
            )
        print(f"ten knots cost {costs[1] / costs[0]:.1f} times five {format_status(costs[1] <= 5 * costs[0])}")


arguments = parse_arguments(__doc__)
parallel.run(main, arguments.processes)
