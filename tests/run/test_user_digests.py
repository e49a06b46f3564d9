"""A change in anything that a user's code reads gives another analysis."""

import json
import sys

import numpy as np
import pytest

from knotsky_hpc import Analysis, KnotskyError
from knotsky_hpc.datasets.truth import PLANCK_BEST_FIT
from knotsky_hpc.foundations.digests import compute_numerical_digest

COSMOLOGY = {name: PLANCK_BEST_FIT[name] for name in ("omega_b", "omega_cdm", "h", "tau")}
USER_MODULE = """
import numpy as np
import digest_helper
from knotsky_hpc.foundations.windows import Windows

def spectrum(k, ln_A_s, n_s):
    return digest_helper.get_factor() * 1e-10 * np.exp(ln_A_s) * (k / 0.05) ** (n_s - 1)

def ln_l(spectra):
    return -(((spectra["tt"][:, 10:30].mean(axis=1) * digest_helper.get_factor() - 1000) / 100) ** 2) / 2

class Band:
    windows, errors, nuisance = Windows({"tt": np.eye(31)[[20]]}), np.array([100.0]), {}
    def __call__(self, bands, nuisance):
        return -(((bands[:, 0] * digest_helper.get_factor() - 1000) / 100) ** 2) / 2
    def exact(self, spectra, nuisance):
        return float(self(self.windows(spectra)[None], nuisance)[0])

band = Band()
"""
HELPERS = {
    "file read on import": "FACTOR = float(open({path!r}).read())\ndef get_factor(): return FACTOR\n",
    "file read on each call": "from pathlib import Path\ndef get_factor(): return float(Path({path!r}).read_text())\n",
    "indirect import": "from digest_constants import FACTOR\ndef get_factor(): return FACTOR\n",
}
MOCK = {"name": "mock", "spectra": "TT", "lmax": 100}
ROLES = {
    "spectrum": ("mine:spectrum", MOCK),
    "truth": ("power_law", MOCK | {"truth": {"spectrum": "mine:spectrum"}}),
    "likelihood function": ("power_law", {"name": "python", "function": "mine:ln_l", "spectra": "TT", "lmax": 30}),
    "likelihood object": ("power_law", "mine:band"),
}


@pytest.fixture
def load_analysis(tmp_path):
    """Write the user's files with the given factor, and load the analysis."""

    def load_with_factor(role, factor, helper="file read on import"):
        (tmp_path / "factor.txt").write_text(factor)
        (tmp_path / "digest_constants.py").write_text(f"FACTOR = {factor}")
        (tmp_path / "digest_helper.py").write_text(HELPERS[helper].format(path=str(tmp_path / "factor.txt")))
        (tmp_path / "mine.py").write_text(USER_MODULE)
        spectrum, likelihood = ROLES[role]
        document = {
            "model": {"spectrum": spectrum},
            "data": {"likelihoods": [likelihood]},
            "priors": COSMOLOGY,
            "sampler": {"live_points": 128, "target_error": 0.3},
            "verification": {"pilot": 4},
        }
        return Analysis(document, str(tmp_path / "analysis.toml"))

    return load_with_factor


@pytest.mark.parametrize("helper", HELPERS)
@pytest.mark.parametrize("role", ROLES)
def test_identity_follows_what_the_code_reads(load_analysis, role, helper):
    first, changed, restored = (
        load_analysis(role, factor, helper).identity for factor in ("1.0000", "1.0001", "1.0000")
    )
    assert first != changed
    assert first == restored


def test_identity_follows_an_installed_module(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("knotsky_hpc.foundations.code_checksum.is_user_file", lambda _file: False)
    identities = []
    for factor in ("1.0", "1.01"):
        (tmp_path / "installed_spectrum.py").write_text(f"def f(k, n_s): return {factor} * 2e-9 * k ** (n_s - 1)")
        sys.modules.pop("installed_spectrum", None)
        document = {"model": {"spectrum": "installed_spectrum:f"}, "data": {"likelihoods": [MOCK]}}
        identities.append(Analysis(document).identity)
    assert identities[0]["model"] == identities[1]["model"]
    assert identities[0] != identities[1]


@pytest.mark.parametrize(
    "compute_change",
    [
        pytest.param(lambda k, n_s: 1e-7 + 0 * k * n_s, id="tiny and everywhere"),
        pytest.param(lambda k, n_s: 1e-3 * (np.abs(np.log(k / 0.0371)) < 5e-4) + 0 * n_s, id="narrow in k"),
        pytest.param(lambda k, n_s: 1e-3 * (n_s > 1.1995) + 0 * k, id="at a bound of the prior"),
    ],
)
def test_digest_detects_small_changes(make_mock_analysis, compute_change):
    def create_spectrum(scale):
        return lambda k, n_s: 2e-9 * (k / 0.05) ** (n_s - 1) * (1 + scale * compute_change(k, n_s))

    assert make_mock_analysis(create_spectrum(0)).user_digests != make_mock_analysis(create_spectrum(1)).user_digests


def test_digest_ignores_the_last_bits():
    rng = np.random.default_rng(0)
    values = rng.normal(3, 1, 2**15)
    noisy = (values + rng.integers(-8, 9, len(values)) * np.spacing(values) for _ in range(50))
    assert {compute_numerical_digest([variant]) for variant in noisy} == {compute_numerical_digest([values])}


def test_analysis_without_user_code_has_no_digests(make_mock_analysis):
    assert "user_code" not in make_mock_analysis("LS_1").identity


def test_run_refuses_code_that_changed_after_loading(load_analysis, tmp_path):
    analysis = load_analysis("spectrum", "1.0", "file read on each call")
    _ = analysis.identity
    (tmp_path / "factor.txt").write_text("1.3")
    with pytest.raises(KnotskyError, match="no longer returns what it did"):
        analysis.run(tmp_path / "out", processes=1)


@pytest.mark.full
def test_simulated_sky_follows_its_truth_within_one_process(load_analysis):
    faint, bright = (
        load_analysis("truth", factor).model.data.components["mock"].bandpowers.value for factor in ("1.0", "1.3")
    )
    assert np.median(bright / faint) == pytest.approx(1.3, rel=0.01)


@pytest.mark.full
def test_finished_run_is_returned_only_for_unchanged_code(load_analysis, tmp_path):
    output_directory = tmp_path / "out"

    def run_with_factor(factor):
        return load_analysis("likelihood function", factor).run(output_directory, processes=1)

    result = run_with_factor("1.0")
    assert run_with_factor("1.0") == result
    with pytest.raises(KnotskyError, match="holds another analysis: user_code"):
        run_with_factor("1.3")

    # Version 0.1.0 stored no digests, so the stored values of ln L decide.
    record = json.loads((output_directory / "analysis.json").read_text())
    del record["identity"]["user_code"]
    (output_directory / "analysis.json").write_text(json.dumps(record))
    assert run_with_factor("1.0") == result
    with pytest.raises(KnotskyError, match="something that it reads, has changed"):
        run_with_factor("1.02")
