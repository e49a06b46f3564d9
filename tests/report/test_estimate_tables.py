"""Limits, modes and chi-squared in every table format."""

from knotsky_hpc.report.collect import collect
from knotsky_hpc.results.result import BestFit, MarginalMode


def test_limit_replaces_the_interval_in_every_format(write_run, read_csv, tmp_path):
    amplitude = {"median": 0.0054, "down": 0.0026, "up": 0.0055, "upper_limit_95": 0.0158}
    write_run(
        "a",
        "LS_1",
        -1.0,
        parameters={"size": amplitude, "lnk_1": {"median": -1.0, "down": 0.5, "up": 0.4, "lower_limit_95": -2.3}},
    )
    page = collect(tmp_path, figures=False).report_path.read_text()
    assert "| < 0.016 (95%) |" in (tmp_path / "parameters.md").read_text()
    assert r"$< 0.016\ (\mathrm{95\%})$" in (tmp_path / "parameters.tex").read_text()
    assert "&lt; 0.016 (95%)" in page
    assert "one-sided 95% limit" in page
    assert "multimodal" not in page
    assert [row["upper_limit_95"] for row in read_csv("parameters")] == ["", "0.0158"]
    assert "| > -2.3 (95%) |" in (tmp_path / "knots.md").read_text()
    assert [row["lnk_lower_limit_95"] for row in read_csv("knots")] == ["", "-2.3", ""]


def test_modes_replace_the_median(write_run, read_csv, tmp_path):
    modes = [
        MarginalMode(mass=mass, mean=x, sd=0.2, median=x, interval_68=(x - 0.2, x + 0.2))
        for mass, x in [(0.7, 18.3), (0.3, 65.4)]
    ]
    write_run("a", "power_law", -1.0, parameters={"omega": {"median": 18.5, "modes": modes}})
    collect(tmp_path, figures=False)
    assert (
        "| 18.30 +0.20 -0.20 (mass 0.70) or 65.40 +0.20 -0.20 (mass 0.30) |" in (tmp_path / "parameters.md").read_text()
    )
    assert read_csv("parameters")[-1]["modes"] == "(18.3:0.7) (65.4:0.3)"


def test_chi_squared_is_tabulated_by_likelihood(write_run, read_csv, tmp_path):
    fit = BestFit(
        ln_l=-298.0,
        parameters={},
        chi2={"bands": 190.0, "low_ee": 396.0, "own": 10.0},
        band_count={"bands": 19, "low_ee": 28},
        deviance={"bands": 190.0, "low_ee": 14.0},
        p_value={"bands": 3e-30, "low_ee": 0.99},
    )
    write_run("a", "LS_0", -1.0, best_fit=fit)
    write_run("stored_by_0.1.0", "LS_1", -1.0)
    summary = collect(tmp_path, figures=False).summary
    assert "χ² of bands       χ² of low_ee                     χ² of own  poor fit to" in summary
    assert "190.0 (19 bands)  396.0 (deviance 14.0, 28 bands)  10.0       bands" in summary
    assert [(row["likelihood"], row["chi2"], row["band_count"]) for row in read_csv("chi_squared")] == [
        ("bands", "190.0", "19"),
        ("low_ee", "396.0", "28"),
        ("own", "10.0", ""),
    ]
