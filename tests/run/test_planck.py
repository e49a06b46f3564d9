"""The main example, on Planck's data."""

import json

import pytest

from knotsky_hpc import Result

pytestmark = [pytest.mark.full, pytest.mark.usefixtures("data_root")]
EXAMPLE = "examples/planck_ls3.toml"


def test_example_evidence_matches_two_independent_codes(knotsky, tmp_path):
    for spectrum in ("LS_0", "LS_3"):
        process = knotsky("run", EXAMPLE, "-o", tmp_path / spectrum, "--set", f"model.spectrum={spectrum}", ranks=2)
        assert process.returncode == 0, process.stderr
    baseline, knots = Result.load(tmp_path / "LS_0"), Result.load(tmp_path / "LS_3")
    assert baseline.ln_z == pytest.approx(-340.5, abs=0.4)
    assert knots.ln_z - baseline.ln_z == pytest.approx(-1.77, abs=0.3)
    assert knots.ln_z_err <= 0.1
    assert knots.verification.scatter <= 0.3
    assert knots.modes["last knot below k = 0.01"] == pytest.approx(0.5, abs=0.1)
    assert (baseline.parameters["sigma8"].constrained, knots.parameters["sigma8"].constrained) == (True, False)


def test_evaluate_matches_planck_chi2_at_its_best_fit(knotsky):
    """CLASS's spectra are not quite those of CAMB, for which Planck gives these."""
    evaluation = json.loads(knotsky("evaluate", EXAMPLE, "--json").stdout)
    planck = {"lite_TT": 207.198, "lowl_TT": 23.2515, "lowl_EE": 396.05, "lensing": 8.868}
    for name, chi2 in planck.items():
        assert -2 * evaluation["exact"][f"planck2018.{name}"] == pytest.approx(chi2, abs=1.0)
        assert evaluation["table"][f"planck2018.{name}"] == pytest.approx(
            evaluation["exact"][f"planck2018.{name}"], abs=0.15
        )
