"""The CPU time of a cross-validation on Planck, from the command to the report, in exact evaluations."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from knotsky_hpc import Analysis, Result
from knotsky_hpc.model.fitting.laplace import draw_start_points

ANALYSIS_TOML = """
[model]
spectrum = "smoothing_spline"
[data]
likelihoods = ["planck2018.lite_TTTEEE", "planck2018.lowl_TT", "planck2018.lowl_EE", "planck2018.lensing"]
"""

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("-o", "--output", type=Path, help="a new directory in which to keep the run")
with tempfile.TemporaryDirectory() as scratch:
    file, output = Path(scratch, "planck.toml"), parser.parse_args().output or Path(scratch, "out")
    file.write_text(ANALYSIS_TOML)
    subprocess.run([sys.executable, "-m", "knotsky_hpc", "run", file, "-o", output, "-j", "1"], check=True)
    total_seconds = os.times().children_user + os.times().children_system
    verification, model = Result.load(output).verification, Analysis.from_toml(file).model
    point = draw_start_points(model, 1)[:, 0]
    model.exact.evaluate(point)
    start = time.process_time()
    for _ in range(3):
        model.exact.evaluate(point)
    exact = (time.process_time() - start) / 3
print(
    f"T = {exact:.2f} s. In all {total_seconds / exact:.1f} T, of which verification took "
    f"{verification.samples + verification.probes}."
)
