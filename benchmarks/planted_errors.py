"""LS_1 on Planck with errors planted in the emulator. Each run must give the right answer, or none."""

import math
import runpy
from pathlib import Path

from planck import format_status, make_planck_analysis, parse_arguments, run_planck_analysis

from knotsky_hpc import KnotskyError

PLANTED = runpy.run_path(str(Path(__file__).parents[1] / "tests" / "planted_errors.py"))

arguments = parse_arguments(__doc__)
reference = run_planck_analysis("LS_1", "TT", arguments)
for name, size in (("offset", 0.005), ("tilt", 0.002), ("suppressed_mode", 0.3)):
    path = PLANTED[f"plant_{name}"](arguments.output / "planted" / f"{name}.h5", size)
    try:
        result = make_planck_analysis("LS_1", theory={"table": path}).run(
            arguments.output / "planted" / name, arguments.processes
        )
    except KnotskyError as error:
        print(f"{name}: refused. {error}", flush=True)
        continue
    error, verification = math.hypot(result.ln_z_err, reference.ln_z_err), result.verification
    worst = max(
        abs(result.parameters[key].mean - expected.mean) / expected.sd for key, expected in reference.parameters.items()
    )
    print(
        f"{name}: ln Z off by {result.ln_z - reference.ln_z:+.3f} +- {error:.3f}, means by at most {worst:.2f} sigma "
        f"{format_status(abs(result.ln_z - reference.ln_z) <= 3 * error and worst <= 0.1)}; shift "
        f"{verification.shift:+.2f}, "
        f"scatter {verification.scatter:.2f}, {verification.samples} draws, {result.cpu_seconds:.0f} s; "
        f"new emulator because {result.table.rebuilt_because}",
        flush=True,
    )
