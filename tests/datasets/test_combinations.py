"""Named combinations, and the overlaps that they permit. No data are read."""

import pytest

from knotsky_hpc.config import DataSettings
from knotsky_hpc.datasets.validation import validate_with_catalogue
from knotsky_hpc.foundations.errors import KnotskyError

CUT_PLIK = {"name": "planck2018.lite_TTTEEE", "lmax": {"TT": 1000, "TE": 600, "EE": 600}}
P_ACT = [CUT_PLIK, "act_dr6.TTTEEE", "planck2018.lowl_TT", "planck_sroll2.lowl_EE"]


def expand_likelihoods(likelihoods):
    settings = validate_with_catalogue(DataSettings, {"likelihoods": likelihoods}, "")
    return settings.model_dump(mode="json")["likelihoods"]


@pytest.mark.parametrize(
    ("likelihoods", "expected"),
    [
        ("planck2018", [f"planck2018.{name}" for name in ("lite_TTTEEE", "lowl_TT", "lowl_EE", "lensing")]),
        (["P-ACT"], P_ACT),
        (["CMB-SPA"], [*P_ACT[:3], "spt3g_d1.TTTEEE", "act_planck_spt.lensing"]),
        (["ACT", "act_dr6.lensing"], ["act_dr6.TTTEEE", "act_dr6.lensing", "planck_sroll2.lowl_EE"]),
        (
            [{"name": "P-ACT", "spectra": "TT", "lmin": 30, "lmax": 4000}],
            [
                {"name": "planck2018.lite_TTTEEE", "spectra": ["TT"], "lmax": {"TT": 1000}},
                {"name": "act_dr6.TTTEEE", "spectra": ["TT"], "lmax": {"TT": 4000}},
            ],
        ),
    ],
)
def test_combination_expands_to_entries_that_validate_again(likelihoods, expected):
    assert expand_likelihoods(likelihoods) == expected
    assert expand_likelihoods(expected) == expected


@pytest.mark.parametrize(
    "likelihoods", [["P-ACT", "spt3g_d1.TTTEEE", "act_planck.lensing"], ["act_planck.lensing", "spt3g_d1.lensing"]]
)
def test_published_overlap_is_accepted(likelihoods):
    assert likelihoods[-1] in expand_likelihoods(likelihoods)


@pytest.mark.parametrize(
    ("likelihoods", "message"),
    [
        (["planck2018.lite_TTTEEE", "act_dr6.TTTEEE"], "both measure TT"),
        ([CUT_PLIK | {"lmax": 1000}, "act_dr6.TTTEEE"], "both measure"),
        (["Planck2018", "spt3g_d1.TTTEEE"], "both measure TT"),
        (["P-ACT", "planck2018.lite_TT"], "both measure TT"),
        (["P-ACT", "planck2018.lowl_EE"], "both measure EE"),
        (["P-ACT", "ACT"], "listed twice"),
        (["CMB-SPA", "spt3g2018.TTTEEE"], "both measure"),
        (["CMB-SPA", "spt3g_d1.lensing"], "both measure PP"),
        (["act_planck.lensing", "planck_pr4.lensing"], "both measure PP"),
        (["act_planck.lensing", "act_dr6.lensing"], "both measure PP"),
        (["ACT", "mock"], "cannot be combined"),
        ([{"name": "ACT", "spectra": "PP"}], "ACT has no PP"),
        ([{"name": "ACT", "lmin": 7000}], "leave none"),
        ([{"name": "ACT", "point_sources": True}], "no setting point_sources"),
    ],
)
def test_invalid_combination_is_refused(likelihoods, message):
    with pytest.raises(KnotskyError, match=message):
        expand_likelihoods(likelihoods)
