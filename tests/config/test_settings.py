"""Invalid settings raise one error that names the cause, before any sampling."""

import re

import pytest

from knotsky_hpc import Analysis, KnotskyError
from knotsky_hpc.config.document import apply_overrides, parse_assignment

VALID_TOML = '[model]\nspectrum = "LS_2"\n[data]\nlikelihoods = ["mock"]\n[priors]\nh = [0.6, 0.8]\n'


@pytest.fixture
def analysis_path(tmp_path):
    (path := tmp_path / "planck.toml").write_text(VALID_TOML)
    return path


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("model.spectum=LS_1", 'model: no key "spectum". Did you mean "spectrum"?'),
        ("samplr.seed=1", 'no key "samplr". Did you mean "sampler"?'),
        ("model.spectrum=LS_21", "The limit is 20"),
        ("model.spectrum=powerlaws", 'no spectrum "powerlaws"'),
        ("model.k_min=2", "k_min (2) must be below k_max (1)"),
        ("model=3", "model: this must be a table"),
        ("data.likelihoods=[]", "at least one likelihood"),
        ("data.likelihoods.0=planck2018.lite_T", 'likelihoods[0]: no likelihood "planck2018.lite_T". Did you mean'),
        ('data.likelihoods=["planck2018.lite_TT", "planck2018.lite_TTTEEE"]', "same sky twice"),
        ('data.likelihoods=["mock", "mock"]', "Keep one"),
        ("data.likelihoods.0.f_sky=1.5", "likelihoods[0].f_sky: this must be less than or equal to 1"),
        ("data.likelihoods.0.truth.spectrum=LS_1", "needs lnk_1, A_0, A_1, A_2"),
        ("priors.h=[0.8, 0.6]", "priors.h: the range [0.8, 0.6] is reversed"),
        ("priors.h=[0.7, 0.7]", "is empty"),
        ("priors.h=[]", "has 0 numbers"),
        ("priors.h=[0.6, inf]", "finite"),
        ("priors.h=true", "a prior is"),
        ("priors.h=[55, 85]", "priors.h: it must stay above 0 and below 3"),
        ("priors.tau={normal=[0.05, 0]}", "sd above zero"),
        ("priors.tau={normal=[-0.5, 0.01]}", "outside the physical range"),
        ("priors.omega_c=0.12", 'no parameter "omega_c". Did you mean "omega_cdm"?'),
        ("priors.n_s=0.96", 'no parameter "n_s"'),
        ("priors.lnk=[1e-4, 0.3]", "between the end knots"),
        ("priors.lnk_1=[-13.8156, 0]", "no room is left for lnk_2"),
        ("priors={lnk_1=[-8, -3], lnk_2=[-5, -1]}", "lnk_1 must lie below lnk_2"),
        ("sampler.seed=-1", "sampler.seed: this must be greater than or equal to 0"),
        ("sampler.target_error=nan", "finite"),
        ("theory.method=camb", "'table' or 'class'"),
        ("theory.table=absent.h5", "absent.h5: there is no such file"),
    ],
)
def test_invalid_setting_is_named_in_error(analysis_path, assignment, message):
    with pytest.raises(KnotskyError, match=re.escape(message)) as caught:
        Analysis.from_toml(analysis_path, dict([parse_assignment(assignment)]))
    assert len(str(caught.value).splitlines()) <= 2


@pytest.mark.parametrize(
    "content",
    [
        VALID_TOML.replace("\n", "\r\n").encode("utf-8-sig"),
        VALID_TOML.upper().encode(),
        VALID_TOML.replace('["mock"]', '{ Name = "Mock" }').replace("LS_2", " ls2").encode(),
    ],
)
def test_encoding_and_letter_case_do_not_change_analysis(analysis_path, content):
    expected = Analysis.from_toml(analysis_path)
    analysis_path.write_bytes(content)
    actual = Analysis.from_toml(analysis_path)
    assert (actual.parameters, actual.checksums, actual.spectrum) == (
        expected.parameters,
        expected.checksums,
        expected.spectrum,
    )


@pytest.mark.parametrize(
    ("content", "message"), [(b"[model\n", "line 1"), (VALID_TOML.encode("utf-16"), "UTF-8"), (b"", "model")]
)
def test_invalid_file_is_named_in_error(analysis_path, content, message):
    analysis_path.write_bytes(content)
    with pytest.raises(KnotskyError, match=rf"planck\.toml.*{message}"):
        Analysis.from_toml(analysis_path)


def test_overrides_do_not_mutate_document():
    document = {"Data": {"likelihoods": ["mock"]}}
    updated = apply_overrides(document, {"data.likelihoods.0.seed": 3})
    assert updated == {"Data": {"likelihoods": [{"name": "mock", "seed": 3}]}}
    assert document == {"Data": {"likelihoods": ["mock"]}}


def test_missing_data_give_one_error_on_two_ranks(knotsky, tmp_path):
    process = knotsky(
        "run", "examples/planck_ls3.toml", "-o", tmp_path / "out", ranks=2, env={"KNOTSKY_DATA": tmp_path}
    )
    assert process.returncode != 0
    assert process.stderr.count("knotsky data fetch planck2018.lite_TT") == 1
    assert "Traceback" not in process.stderr
    assert not (tmp_path / "out" / "analysis.json").exists()
