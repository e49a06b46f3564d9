"""A whole run on the simulated sky, through the command, on two ranks and on one."""

import json
import math

import anesthetic
import getdist
import numpy as np
import pytest

from knotsky_hpc import Analysis, KnotskyError, Result
from knotsky_hpc.datasets.truth import PLANCK_BEST_FIT
from knotsky_hpc.results.samples import Samples

ANALYSIS_TOML = """
[model]
spectrum = "LS_1"
[data]
likelihoods = [{ name = "mock", spectra = "TT", lmax = 700 }]
[priors]
tau = { normal = [0.0543, 0.007] }
[sampler]
live_points = 256
[verification]
pilot = 4
"""


@pytest.fixture(scope="module")
def output_directory(tmp_path_factory, knotsky):
    root = tmp_path_factory.mktemp("run")
    (root / "sky.toml").write_text(ANALYSIS_TOML)
    # CLASS reads P(k) through a shell, from the temporary directory.
    (scratch := root / "it's a $HOME; `dir` 100% é").mkdir()
    process = knotsky("run", root / "sky.toml", "-o", root / "out", ranks=2, env={"TMPDIR": scratch})
    assert process.returncode == 0, process.stderr
    assert process.stdout.count("ln Z = ") == 1
    assert "nested sampling" in process.stderr
    assert "\x1b" not in process.stderr
    return root / "out"


def test_result_has_its_public_fields_and_recovers_the_truth(output_directory):
    result = json.loads((output_directory / "result.json").read_text())
    assert 0 < result["ln_z_err"] <= 0.1
    assert result["evaluations"] > 1e5
    assert result["cpu_seconds"] > 5
    assert result["verification"]["samples"] >= 4
    assert abs(result["verification"]["shift"]) < 0.2
    assert result["verification"]["scatter"] < 0.15
    assert result["configuration"]["sampler"]["seed"] == result["seed"] == 1
    for name in ("omega_b", "omega_cdm", "h", "tau", "ln_A_s", "n_s"):
        assert result["parameters"][name]["mean"] == pytest.approx(
            PLANCK_BEST_FIT[name], abs=3 * result["parameters"][name]["sd"]
        )
    assert (output_directory / "pk.png").read_bytes().startswith(b"\x89PNG")
    assert not list(output_directory.glob("checkpoint*"))


def test_prior_dominated_parameters_are_flagged(output_directory):
    """To l = 700 the data constrain the tilt, but not the spectrum at the k that sigma_8 reads, nor the first knot."""
    parameters = Result.load(output_directory).parameters
    assert (parameters["n_s"].constrained, parameters["sigma8"].constrained) == (True, False)
    assert ("low" in parameters["A_0"].at_edge, parameters["tau"].at_edge) == (True, ())


def test_one_process_reproduces_two_ranks(output_directory):
    serial, parallel = (
        Analysis.from_toml(output_directory.parent / "sky.toml").run(output_directory.parent / "serial", 1),
        Result.load(output_directory),
    )
    assert (serial.ln_z, serial.ln_z_err, serial.parameters) == (parallel.ln_z, parallel.ln_z_err, parallel.parameters)


def test_anesthetic_recomputes_the_nested_evidence(output_directory):
    chains = anesthetic.read_chains(str(output_directory / "chain"))
    assert chains.logZ() == pytest.approx(Result.load(output_directory).sampling.nested_ln_z, abs=1e-6)


def test_getdist_gives_the_same_means(output_directory):
    chains = getdist.loadMCSamples(str(output_directory / "chain"), no_cache=True)
    assert chains.ranges.getLower("tau") == 0.004
    for name, estimate in Result.load(output_directory).parameters.items():
        assert chains.mean(name) == pytest.approx(estimate.mean, abs=1e-5 * estimate.sd)


def test_credible_bands_contain_the_true_spectrum(output_directory):
    bands = Samples.load(output_directory).bands
    low, high = (np.interp(math.log(0.02), bands.lnk, level) for level in bands.quantiles[[0, -1]])
    assert high - low < 0.5
    assert low < PLANCK_BEST_FIT["ln_A_s"] + (PLANCK_BEST_FIT["n_s"] - 1) * math.log(0.4) < high


def test_finished_run_is_returned_and_another_analysis_is_rejected(output_directory):
    before = {path: path.read_bytes() for path in output_directory.iterdir()}
    assert Analysis.from_toml(output_directory.parent / "sky.toml").run(output_directory, 1) == Result.load(
        output_directory
    )
    with pytest.raises(KnotskyError, match=r"another analysis: sampler\.seed is 1 there, and 2 here"):
        Analysis.from_toml(output_directory.parent / "sky.toml", {"sampler.seed": 2}).run(output_directory, 1)
    assert {path: path.read_bytes() for path in output_directory.iterdir()} == before


def test_foreign_chains_are_not_overwritten(make_mock_analysis, tmp_path):
    (tmp_path / "chain.txt").write_text("1 2 3")
    with pytest.raises(KnotskyError, match=r"it has a chain\.txt"):
        make_mock_analysis().run(tmp_path, 1)
    assert (tmp_path / "chain.txt").read_text() == "1 2 3"


def test_point_that_class_rejects_has_zero_likelihood(make_mock_analysis):
    analysis = make_mock_analysis("power_law", {"tau": [1e-5, 0.1]}, theory={"method": "class"})
    rejected, accepted = analysis.log_likelihood([[1e-4, 3.04, 0.96], [PLANCK_BEST_FIT["tau"], 3.04, 0.96]])
    assert rejected == -np.inf
    assert accepted == pytest.approx(make_mock_analysis("power_law").log_likelihood([3.04, 0.96]), abs=0.1)
