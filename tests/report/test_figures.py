"""The figures, drawn from synthetic runs."""

import logging
import math
import re
from dataclasses import replace

import matplotlib as mpl
import numpy as np
import pytest
from matplotlib import pyplot as plt
from matplotlib.figure import Figure

from knotsky_hpc.report import figures
from knotsky_hpc.report.collect import collect
from knotsky_hpc.report.figures import spectra, trends
from knotsky_hpc.report.figures.corner import plot_corners
from knotsky_hpc.report.figures.residuals import plot_residuals
from knotsky_hpc.report.figures.selection import MAX_SEQUENCE_COUNT, FigureSelection
from knotsky_hpc.report.figures.style import CaptionedFigure, add_legend_below, escape_label
from knotsky_hpc.report.loading import load_report_input


@pytest.fixture
def select_runs(tmp_path):
    return lambda: FigureSelection.from_report_input(load_report_input(tmp_path))


def test_page_embeds_every_figure_despite_damaged_samples(write_run, read_csv, tmp_path):
    for spectrum, ln_z in {"LS_0": -100.0, "LS_1": -97.0, "LS_2": -99.0}.items():
        write_run(spectrum, spectrum, ln_z, samples=True)
    (tmp_path / "LS_2/samples.h5").write_bytes(b"not HDF5")
    page = collect(tmp_path).report_path.read_text()

    names = {"evidence", "spectra", "departures", "indices", "knots", "parameters", "corner_knots", "residuals"}
    assert {path.name for path in tmp_path.glob("figures/[!.]*")} == {f"{n}.{s}" for n in names for s in ("png", "pdf")}
    assert page.count("data:image/png;base64,iVBOR") == len(names)
    assert not re.search(r'(src|href)="(?!data:|#)', page)
    assert [(row["run"], row["state"]) for row in read_csv("problems")] == [("LS_2", "damaged")]
    assert read_csv("evidence")[2]["delta_ln_z"] == "1.0"

    (tmp_path / "figures/mine.png").touch()
    collect(tmp_path, figures=False)
    assert [path.name for path in tmp_path.glob("figures/[!.]*")] == ["mine.png"]


def test_registered_figure_adds_its_section(write_run, monkeypatch, tmp_path):
    def plot_halves(selection):
        figure = Figure((1, 1))
        figure.subplots()
        yield CaptionedFigure("halves", "Hemispheres", "North and south.", figure, is_simulated=False)

    monkeypatch.setattr(figures, "FIGURE_BUILDERS", (plot_halves,))
    write_run("a", "LS_0", -1.0)
    headings = re.findall(r"<h2.*?>(.*?)</h2>", collect(tmp_path).report_path.read_text())
    assert headings == ["Evidence", "Hemispheres", "Knots", "Parameters", "Verification", "Data and settings"]


def test_the_evidence_figure_has_a_line_for_each_kind_of_spline_from_the_one_baseline(write_run, select_runs):
    for spectrum, ln_z in {"LS_0": -100.0, "LS_1": -97.0, "LS_10": -104.0, "CS_2": -101.0, "running": -95.0}.items():
        write_run(spectrum, spectrum, ln_z)
    (captioned,) = trends.plot_evidence(select_runs())
    lines = {each.get_label(): each[0].get_xydata().tolist() for each in captioned.figure.axes[0].containers}
    assert lines == {"linear splines": [[0, 0], [1, 3], [10, -4]], "cubic splines": [[0, 0], [2, -1]]}


def test_sequence_limit_is_applied_and_reported(write_run, select_runs):
    for seed in range(10):
        write_run(str(seed), "LS_1", -1.0, seed=seed)
    assert len(select_runs().sequences) == MAX_SEQUENCE_COUNT
    assert select_runs().limit_notes == [f"The figures show the first {MAX_SEQUENCE_COUNT} of 10 model sequences."]


def test_a_mock_sky_is_drawn_with_its_true_spectrum(write_run, select_runs):
    truth = {"spectrum": "power_law", "parameters": {"ln_A_s": math.log(20), "n_s": 0.5}}
    settings = {"data": {"likelihoods": [{"name": "mock", "truth": truth}]}}
    write_run("a", "LS_0", -1.0, samples=True, data={"mock": "m"}, settings=settings)
    (captioned,) = spectra.plot_spectra(select_runs())
    k, power = next(line for line in captioned.figure.axes[0].lines if line.get_label() == "truth").get_data()
    assert power == pytest.approx(2 * (k / 0.05) ** -0.5)
    assert captioned.is_simulated


def test_residuals_are_from_the_baseline_in_units_of_the_error(write_run, select_runs):
    write_run("a", "LS_0", -100.0, samples=True)
    write_run("b", "LS_1", -90.0, samples=True)
    selection = select_runs()
    (fit,) = selection.load_samples(selection.report_input.runs[0]).fits.values()
    fits = selection.load_samples(selection.report_input.runs[1]).fits
    fits |= dict.fromkeys(fits, replace(fit, model=fit.model + 2 * fit.error))
    (captioned,) = plot_residuals(selection)
    data, knots, baseline = (line.get_ydata() for line in captioned.figure.axes[1].lines)
    assert data == pytest.approx((fit.value - fit.model) / 5)
    assert (set(knots), set(baseline)) == ({2}, {0})


def test_corner_contours_of_a_gaussian_enclose_68_and_95_percent(write_run, select_runs, capsys):
    write_run("a", "LS_0", -1.0, samples=True)
    handlers = list(logging.root.handlers)
    (captioned,) = plot_corners(select_runs())
    (axes,) = (axes for axes in captioned.figure.axes if axes.get_ylabel() == "$A_{1}$")
    # Both amplitudes are N(3, 0.2), and the radius that encloses a mass m is sqrt(-2 ln(1 - m)) standard deviations.
    radii = [np.median(np.hypot(*(path.vertices.T - 3))) / 0.2 for path in axes.collections[-1].get_paths()]
    assert radii == pytest.approx(np.sqrt(-2 * np.log([0.05, 0.32]))[: len(radii)], rel=0.06)
    assert (capsys.readouterr(), logging.root.handlers, plt.get_fignums()) == (("", ""), handlers, [])


def test_corner_draws_user_names_as_text(write_run, select_runs, tmp_path):
    name = "50% * $x?"
    write_run("a", "$mine:form$", -1.0, samples=True, parameters={name: {}})
    (captioned,) = plot_corners(select_runs())
    with mpl.rc_context({"svg.fonttype": "none"}):
        captioned.figure.savefig(tmp_path / "figure.svg")
    assert all(f"{text}</text>" in (tmp_path / "figure.svg").read_text() for text in (name, "$mine:form$"))


@pytest.mark.parametrize("label", [r"$\frac$", "_first", "50% of $5 \\$"])
def test_label_is_drawn_verbatim(label, tmp_path):
    figure = Figure(layout="constrained")
    figure.subplots().plot([], label=escape_label(label))
    add_legend_below(figure, 1)
    with mpl.rc_context({"svg.fonttype": "none"}):
        figure.savefig(tmp_path / "figure.svg")
    assert f"{label}</text>" in (tmp_path / "figure.svg").read_text()
