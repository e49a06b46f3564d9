"""A label stays text in every format, as read by that format's own parser."""

import subprocess
import unicodedata
from html.parser import HTMLParser

import pytest
from markdown_it import MarkdownIt

from knotsky_hpc.report.collect import collect
from knotsky_hpc.results.result import BestFit, MarginalMode

BEST_FIT = BestFit(
    ln_l=-9, parameters={}, chi2={"a_b": 18}, band_count={"a_b": 9}, deviance={"a_b": 8}, p_value={"a_b": 0.5}
)
LABELS = [
    """<b>it's</b> "50%" & $x_1$ | `a` *b* _c_ [d](e) \\f ~g ^h #i {j} &lt; --k""",
    "=1+1",
    "[é, ñ] ΛCDM",
    "_first",
    "$\\frac$",
    "x" * 200,
]


class FirstCellParser(HTMLParser):
    """The text of each row's first cell, and every tag."""

    def __init__(self, markup):
        super().__init__()
        self.rows, self.tags, self.is_in_first_cell = [], set(), False
        self.feed(markup)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        if tag == "tr":
            self.rows.append("")
            self.is_in_first_cell = True

    def handle_endtag(self, tag):
        self.is_in_first_cell &= tag not in ("td", "th")

    def handle_data(self, data):
        if self.is_in_first_cell:
            self.rows[-1] += data.strip("\n")


@pytest.fixture
def collected(write_manifest, write_run, tmp_path):
    write_manifest({label: {"sky": label} for label in LABELS})
    for number in range(len(LABELS)):
        estimates = {"sigma8": {"derived": True, "constrained": False, "at_edge": ("low",)}, "my_own": {}}
        estimates["omega"] = {"modes": [MarginalMode(mass=0.5, mean=1, sd=1, median=1, interval_68=(0, 2))] * 2}
        write_run(str(number), "LS_1", -1.0, data={"sky": str(number)}, parameters=estimates, best_fit=BEST_FIT)
    return collect(tmp_path, figures=False)


def test_csv_preserves_labels_and_escapes_formulas(collected, read_csv):
    assert [row["run"] for row in read_csv("evidence")] == [f"'{each}" if each == "=1+1" else each for each in LABELS]


def test_html_escapes_labels(collected):
    page = FirstCellParser(collected.report_path.read_text())
    assert page.rows[1 : len(LABELS) + 1] == LABELS
    assert "b" not in page.tags


def test_markdown_escapes_labels(collected, tmp_path):
    table = FirstCellParser(
        MarkdownIt().enable(["table", "strikethrough"]).render((tmp_path / "evidence.md").read_text())
    )
    assert table.rows[1:] == LABELS
    assert table.tags == {"p", "table", "thead", "tbody", "tr", "th", "td"}


def test_a_line_break_in_a_label_does_not_break_a_row(write_manifest, write_run, read_csv, tmp_path):
    write_manifest({"one\n\ntwo": {}})
    write_run("0", "LS_0", -1.0)
    collect(tmp_path, figures=False)
    assert read_csv("evidence")[0]["run"] == "one\n\ntwo"
    for suffix in ("md", "tex"):
        assert "one  two" in (tmp_path / f"evidence.{suffix}").read_text()


def test_latex_escapes_special_characters(collected, tmp_path):
    latex = (tmp_path / "evidence.tex").read_text()
    assert all(each in latex for each in (r"50\%", r"\$x\_1\$", r"\textless{}b", "\n{[}é", r"$\Lambda$CDM"))


@pytest.mark.full
def test_latex_compiles_and_prints_the_labels(collected, tmp_path):
    tables = "\\newpage".join(
        rf"\input{{{name}}}" for name in ("evidence", "knots", "parameters", "chi_squared", "checks", "problems")
    )
    (tmp_path / "paper.tex").write_text(
        rf"\documentclass{{article}}\pdfpagewidth=60cm\pdfpageheight=60cm\begin{{document}}{tables}\end{{document}}"
    )
    subprocess.run(["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "paper"], cwd=tmp_path, check=True)
    printed = subprocess.check_output(["pdftotext", "-raw", "paper.pdf", "-"], cwd=tmp_path, text=True)
    printed = unicodedata.normalize("NFC", "".join(printed.split()))
    assert all(each in printed for each in ("<b>it's</b>", '"50%"&$x', "=1+1", "[é,ñ]ΛCDM", "--k", "x" * 200))
