"""CPU time and peak memory from a map's file to its bandpowers, by Nside, and a comparison with NaMaster.

    python benchmarks/maps/cost.py OUTPUT_DIRECTORY [NAMASTER_PYTHON]

NaMaster is on conda-forge. Both codes get the same map, apodised mask, beam and bins, and one thread.
"""

import os
import resource
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from knotsky_hpc.config.maps import MapSettings, SimulatedMapSettings
from knotsky_hpc.datasets.maps.export import write_simulation
from knotsky_hpc.datasets.maps.inputs import FileMapInput
from knotsky_hpc.datasets.maps.source import build_map_likelihoods
from knotsky_hpc.likelihoods.maps.estimation import compute_bin_edges
from knotsky_hpc.sky.apodise import apodise_mask
from knotsky_hpc.sky.master import MaskSpectra, MasterEstimator, compute_pseudo_spectrum

NAMASTER_SCRIPT = """
import sys, time, numpy as np, pymaster as nmt
inputs = dict(np.load(sys.argv[1]))
edges, lmax, start = inputs["edges"], int(inputs["edges"][-1]) - 1, time.process_time()
field = nmt.NmtField(
    inputs["weight"], [inputs["values"]], beam=inputs["transfer"][: lmax + 1], n_iter=0, n_iter_mask=0, lmax=lmax,
    lmax_mask=len(inputs["spectrum"]) - 1,
)
workspace = nmt.NmtWorkspace.from_fields(field, field, nmt.NmtBin.from_edges(edges[:-1], edges[1:], is_Dell=True))
bandpowers = workspace.decouple_cell(nmt.compute_coupled_cell(field, field))[0]
print(nmt.__version__, time.process_time() - start, *bandpowers)
"""


def make_map_settings(nside: int) -> MapSettings:
    """Return the settings of the simulated file at `nside`, with lmax in proportion."""
    settings = {"masks": "planck2018.common_mask_128", "coordinates": "galactic", "noise": 30}
    return MapSettings.model_validate(
        {"file": str(output_directory / f"{nside}.fits"), "lmax": 1750 * nside // 2048, **settings}
    )


def write_simulated_map(nside: int) -> None:
    """Write the simulated map at `nside`, unless it exists."""
    if not (path := output_directory / f"{nside}.fits").exists():
        write_simulation(SimulatedMapSettings(nside=nside), path)


def measure_cost(nside: int) -> str:
    """Report the CPU time and peak memory of the MASTER likelihood at `nside`."""
    start = time.process_time()
    build_map_likelihoods(make_map_settings(nside).model_copy(update={"lmin": 31}), None)
    peak_gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    return f"Nside {nside}: {time.process_time() - start:.1f} s of CPU, {peak_gigabytes:.2f} GB"


def compare_with_namaster(entry: MapSettings, python: str) -> str:
    """Report the largest relative difference from NaMaster's bandpowers, and both CPU times."""
    observation = FileMapInput(entry).build_observation()
    weight, transfer = (
        apodise_mask(observation.mask, entry.apodisation),
        observation.transfer[: 3 * FileMapInput(entry).nside],
    )
    edges, start = compute_bin_edges(31, entry.lmax, None, transfer), time.process_time()
    master = MasterEstimator.from_mask_spectra(MaskSpectra.from_mask(weight, edges[-1] - 1), transfer, edges)
    bandpowers = master.estimator @ compute_pseudo_spectrum(observation.values, weight, edges[-1] - 1)
    seconds, path = time.process_time() - start, output_directory / "for_namaster.npz"
    np.savez(
        path,
        values=observation.values,
        weight=weight,
        transfer=transfer,
        edges=edges,
        spectrum=master.mask_spectra.spectrum,
    )
    environment = os.environ | {"OMP_NUM_THREADS": "1", "PYTHONPATH": ""}
    output = subprocess.check_output([python, "-c", NAMASTER_SCRIPT, path], env=environment)
    version, namaster_seconds, *namaster_bandpowers = output.split()
    path.unlink()
    max_relative_difference = np.abs(bandpowers / np.array(namaster_bandpowers, float) - 1)[
        (edges[:-1] >= 31) & (edges[:-1] <= entry.lmax)
    ].max()
    return (
        f"l <= {entry.lmax}: bandpowers within {max_relative_difference:.1e} of NaMaster {version.decode()}; "
        f"{seconds:.1f} s against {float(namaster_seconds):.1f} s"
    )


def run_in_subprocess(function, *arguments):
    """Call `function` in a new process, so that its peak memory is measured separately."""
    with ProcessPoolExecutor(1) as executor:
        return executor.submit(function, *arguments).result()


output_directory = Path(sys.argv[1])
if __name__ == "__main__":
    for nside in (512, 1024, 2048):
        run_in_subprocess(write_simulated_map, nside)
        print(run_in_subprocess(measure_cost, nside), flush=True)
    for python in sys.argv[2:]:
        smica = {"file": "planck2018.smica_128", "units": "uK", "beam": 60, "noise": 0, "lmax": 250}
        for entry in (make_map_settings(2048).model_copy(update=smica), make_map_settings(2048)):
            print(run_in_subprocess(compare_with_namaster, entry, python), flush=True)
