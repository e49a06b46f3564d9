"""Users' own P(k), and simulated skies beyond the shipped emulator's range."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from tiny_run import TINY_ANALYSIS

from knotsky_hpc import Analysis, KnotskyError
from knotsky_hpc.datasets.truth import PLANCK_BEST_FIT
from knotsky_hpc.results.result import Result
from knotsky_hpc.run.emulator_selection import specify_posterior_emulator
from knotsky_hpc.theory.coordinates import LN_A_S_ROW

EXAMPLES = Path(__file__).parents[2] / "examples"
OSCILLATION = f"{EXAMPLES}/features.py:oscillation"
REDUCED = {
    **{f"priors.{name}": PLANCK_BEST_FIT[name] for name in ("omega_b", "omega_cdm", "h", "tau")},
    "data.likelihoods.0.lmax": 400,
    "sampler.live_points": 128,
    "sampler.target_error": 0.3,
    "verification.pilot": 4,
}


def compute_power_law(k, ln_A_s, n_s, boost=0.0):
    return 1e-10 * np.exp(ln_A_s + boost) * (k / 0.05) ** (n_s - 1)


def test_user_power_law_equals_the_built_in_one(make_mock_analysis):
    built_in, user_defined = make_mock_analysis("power_law"), make_mock_analysis(compute_power_law)
    points = built_in.prior_transform(np.random.default_rng(0).random((20, 2)))
    assert user_defined.names == built_in.names
    assert user_defined.log_likelihood(points) == pytest.approx(built_in.log_likelihood(points), rel=1e-4)


def test_default_argument_is_fixed_unless_it_has_a_prior(make_mock_analysis):
    assert make_mock_analysis(compute_power_law, {"BOOST": {"normal": [500, 1]}}).names == ["ln_A_s", "n_s", "boost"]


def test_changed_function_changes_the_identity(tmp_path):
    for name in ("features.py", "injected_cutoff.toml"):
        shutil.copy(EXAMPLES / name, tmp_path)
    before = Analysis.from_toml(tmp_path / "injected_cutoff.toml").identity
    assert before == Analysis.from_toml(EXAMPLES / "injected_cutoff.toml").identity
    (tmp_path / "features.py").write_text((EXAMPLES / "features.py").read_text().replace("k / 0.05", "k / 0.002"))
    after = Analysis.from_toml(tmp_path / "injected_cutoff.toml").identity
    assert before["model"] != after["model"]
    assert before["checksums"] != after["checksums"]


@pytest.mark.parametrize(
    ("function", "priors", "message"),
    [
        (lambda k, a: 2e-9 * k**a, {}, "give a range or a value for a"),
        (lambda k, H: 2e-9 * k**H, {}, "differ only in letter case"),
        (lambda k, **rest: k, {}, "each parameter by its name"),
        (lambda k, a: 3.04 + a + 0 * k, {"a": [0, 1]}, "must give P itself"),
        (lambda k, a: 2e-9 * (1 - a * k), {"a": [0, 1]}, "gives P = -.* for a = "),
        (lambda k, a: 2e-9 * np.sqrt(a - k), {"a": [0.1, 1]}, "gives P = nan"),
        (lambda k, a: 2e-9 * k.T, {"a": [0, 1]}, "in the shape of k"),
        (lambda k, a: 2e-9 * float("k") * a * k, {"a": [0, 1]}, r"ValueError at .*test_user_spectra\.py, line"),
    ],
)
def test_invalid_function_is_reported(make_mock_analysis, function, priors, message):
    with pytest.raises(KnotskyError, match=message):
        make_mock_analysis(function, priors).prepare_model()


@pytest.mark.parametrize(
    ("prior", "omega", "message"),
    [
        ([25, 35], 30, "needs an emulator for features"),
        ([2, 8], 40, "requires resolution_factor"),
        # One period between the emulator's nodes in k, which aliases to a constant.
        ([2, 8], 2 * np.pi / 0.05, "requires resolution_factor=8"),
        ([5, 900], 6, "At .*omega_log = .*finer than any emulator"),
    ],
)
def test_unresolved_feature_is_rejected(make_mock_analysis, prior, omega, message):
    analysis = make_mock_analysis(OSCILLATION, {"A_log": 0.2, "omega_log": prior, "phase": 0})
    with pytest.raises(KnotskyError, match=message):
        analysis.log_likelihood([3.04, 0.965, omega])


def test_accepted_feature_matches_class(make_mock_analysis):
    """Against CLASS at twice its usual sampling. The feature itself moves ln L by tens."""
    evaluation = make_mock_analysis(OSCILLATION, {"A_log": 0.15, "omega_log": 12, "phase": 0}).evaluate()
    assert evaluation.table["mock"] == pytest.approx(evaluation.exact["mock"], rel=0.02)


@pytest.fixture(scope="module")
def faint_analysis(make_mock_analysis):
    sky = {"name": "mock", "spectra": "TT", "lmax": 500, "truth": {"parameters": {"ln_A_s": 1.0}}}
    return make_mock_analysis("power_law", {"ln_A_s": [0.5, 3.5]}, data={"likelihoods": [sky]})


def test_faint_sky_is_rejected_by_the_shipped_emulator(faint_analysis, make_mock_analysis):
    with pytest.raises(KnotskyError, match=r"prefer ln_A_s near 1\.0"):
        faint_analysis.log_likelihood([1.0, 0.965])
    assert np.isfinite(make_mock_analysis("power_law").log_likelihood([1.0, 0.965]))


def test_rebuilt_emulator_covers_a_faint_sky(faint_analysis):
    posterior = faint_analysis.parameters.insert_fixed_values(
        np.random.default_rng(0).normal([1.0, 0.965], 0.01, (1000, 2))
    )
    for region in specify_posterior_emulator(faint_analysis.model, posterior).regions:
        assert region.low[LN_A_S_ROW] < 0.97 < 1.03 < region.high[LN_A_S_ROW]


@pytest.mark.full
def test_cutoff_example_is_recovered_on_two_ranks_from_another_directory(knotsky, tmp_path):
    changes = [f"--set={key}={value}" for key, value in REDUCED.items()]
    process = knotsky("run", EXAMPLES / "injected_cutoff.toml", "-o", "out", *changes, ranks=2, cwd=tmp_path)
    assert process.returncode == 0, process.stderr
    result = Result.load(tmp_path / "out")
    assert result.parameters["lnk_cut"].mean == pytest.approx(-6.5, abs=3 * result.parameters["lnk_cut"].sd)
    assert result.parameters["lnk_cut"].sd < 0.15
    assert result.verification.scatter < 0.2


@pytest.mark.full
def test_oscillation_example_is_recovered_on_a_finer_emulator(tmp_path):
    stronger = {"data.likelihoods.0.truth.parameters.A_log": 0.25, "priors.A_log": [0, 0.4]}
    result = Analysis.from_toml(EXAMPLES / "injected_oscillation.toml", REDUCED | stronger).run(tmp_path)
    for name, true in {"A_log": 0.25, "omega_log": 35}.items():
        assert result.parameters[name].mean == pytest.approx(true, abs=3 * result.parameters[name].sd)
    assert result.parameters["omega_log"].sd < 2
    assert result.verification.scatter < 0.2
    assert len(list(tmp_path.glob("cache/table-*/table.h5"))) == 1


@pytest.mark.full
def test_slurm_job_imports_the_function_from_the_directory_of_the_file(knotsky, slurm, tmp_path):
    (tmp_path / "in").mkdir()
    shutil.copy(EXAMPLES / "features.py", tmp_path / "in")
    (tmp_path / "in/tiny.toml").write_text(
        Path(TINY_ANALYSIS).read_text().replace('"power_law"', '"features:power_law"')
    )
    submitted = knotsky("submit", "in/tiny.toml", "-o", "out", cwd=tmp_path, env=slurm.env)
    assert submitted.returncode == 0, submitted.stderr
    slurm.wait_for_empty_queue(600)
    assert Result.load(tmp_path / "out").spectrum == "features:power_law"
    assert "features:power_law" in (tmp_path / "out/evidence.csv").read_text()
