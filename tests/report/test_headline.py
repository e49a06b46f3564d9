"""The report's first sentence."""

import pytest

from knotsky_hpc.report.headline import compose_headline
from knotsky_hpc.report.loading import load_report_input

MOCK = {"mock": "m"}


@pytest.fixture
def get_headline(tmp_path):
    return lambda: compose_headline(load_report_input(tmp_path))


@pytest.mark.parametrize("data", [MOCK, {"simulated_map.pixels": "m", "simulated_map.master": "m"}])
def test_a_feature_on_a_simulated_sky(data, write_run, get_headline):
    write_run("a", "LS_0", -100.0, 0.03, data=data)
    write_run("b", "LS_1", -94.0, 0.04, data=data)
    assert get_headline() == (
        "On a simulated sky, the evidence favours knots over a power law: LS_1 has Δ ln Z = +6.00 ± 0.05 against LS_0, "
        '"decisive" on the Jeffreys scale and "strong" on the cosmology scale.'
    )


def test_power_law_with_higher_evidence_than_ls_0_is_not_a_feature(write_run, get_headline):
    write_run("a", "LS_0", -100.0)
    write_run("b", "LS_1", -103.0)
    write_run("c", "LS_2", -104.0)
    write_run("d", "power_law", -94.0)
    assert get_headline().startswith("On planck2018 lite_TT, there is no appreciable evidence for knots")
    assert "LS_1, the best of 2 runs with knots, has Δ ln Z = -3.00" in get_headline()
    assert 'against it that is "strong"' in get_headline()


def test_large_error_on_any_model_makes_the_headline_undecided(write_run, get_headline):
    write_run("a", "LS_0", -100.0)
    write_run("b", "LS_1", -99.5)
    write_run("c", "LS_2", -99.8, 0.6)
    assert "too large to decide whether knots are favoured over a power law: LS_2 has" in get_headline()


def test_several_data_sets_are_counted_and_the_simulated_one_is_named_as_such(write_run, get_headline):
    write_run("a", "LS_0", -100.0)
    write_run("b", "LS_1", -101.0)
    write_run("c", "LS_0", -10.0, data=MOCK)
    write_run("d", "LS_1", -2.0, data=MOCK)
    assert get_headline().startswith(
        "Of 2 comparisons (1 on simulated skies), in 1 the evidence favours knots over a power law, and in 1 there is "
        "no appreciable evidence for knots over a power law: the leading model is LS_1 (mock, simulated), with "
        "Δ ln Z = +8.00"
    )
    write_run("d", "LS_1", -12.0, data=MOCK)
    assert get_headline().startswith("In each of 2 comparisons (1 on simulated skies), there is no appreciable")


def test_headline_counts_excluded_runs(write_run, get_headline, tmp_path):
    write_run("a", "LS_0", -100.0)
    write_run("b", "LS_1", -101.0)
    write_run("c", "LS_1", -2.0, data={"other": "x"})
    write_run("d", "LS_2", -2.0)
    (tmp_path / "d/result.json").write_text("{")
    assert get_headline().endswith(
        "; this excludes 1 of the 4 runs, with no result, and 1 run with knots but no Bayes factor."
    )


def test_headline_has_no_verdict_without_baseline(write_run, get_headline):
    write_run("a", "LS_3", -100.0, data=MOCK)
    assert get_headline() == (
        "On a simulated sky, LS_3 has ln Z = -100.00 ± 0.03, but knots cannot be compared with a power law, "
        "because there is no finished LS_0 with the same data, theory and priors."
    )
    write_run("a", "LS_0", -100.0, data=MOCK)
    write_run("b", "running", -90.0)
    assert get_headline().startswith("2 runs have finished (1 on a simulated sky), but features cannot be compared")
    assert "no finished power_law with the same data" in get_headline()


def test_headline_without_finished_runs(write_manifest, get_headline):
    write_manifest({"a": {}, "b": {}})
    assert get_headline().startswith("No run has a result yet: 2 runs missing, failed or damaged")
