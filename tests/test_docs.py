"""The manual's links, settings and code."""

import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from knotsky_hpc import Analysis
from knotsky_hpc.campaign.plan import Plan

ROOT = Path(__file__).parents[1]
MANUAL = sorted(ROOT.glob("docs/*.md"))
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", ROOT / "CHANGELOG.md", *MANUAL]
REDUCED_SETTINGS = (
    '"verification": {"pilot": 4}, "sampler": {"live_points": 64, "target_error": 0.5}, '
    '"data": {"likelihoods": [{"name": "mock", "spectra": "TT", "lmax": 60}]}'
)


def find_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def read_prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def parametrize_pages(language):
    return pytest.mark.parametrize(
        "page", [p for p in PAGES if find_code_blocks(p, language)], ids=lambda page: page.name
    )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_named_files_exist(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", read_prose(page)):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            titles = re.findall(r"^#+ (.*)", read_prose(target), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
    for path in re.findall(r"\b(?:examples|benchmarks|tests)/[\w/]+\.\w+", page.read_text()):
        assert (ROOT / path).exists()


def test_readme_lists_every_page():
    assert {f"docs/{page.name}" for page in MANUAL} <= set(re.findall(r"docs/\w+\.md", PAGES[0].read_text()))


@parametrize_pages("toml")
def test_toml_blocks_are_valid(page, tmp_path):
    for code in find_code_blocks(page, "python"):
        if named := re.match(r"# (\w+\.py)\n", code):
            (tmp_path / named[1]).write_text(code)
    for text in find_code_blocks(page, "toml"):
        shown = {key: value for key, value in tomllib.loads(text).items() if key not in ("grid", "slurm", "questions")}
        document = {"model": {"spectrum": "LS_1"}, "data": {"likelihoods": ["mock"]}} | shown
        assert Analysis(document, str(tmp_path / "analysis.toml")).settings.data.likelihoods


@pytest.mark.full
@parametrize_pages("python")
def test_python_blocks_run(page, tmp_path):
    for code in find_code_blocks(page, "python"):
        (tmp_path / "shown.py").write_text(code.replace('"data": {"likelihoods": ["mock"]}', REDUCED_SETTINGS))
        process = subprocess.run(
            [sys.executable, "shown.py"], cwd=tmp_path, capture_output=True, text=True, check=False
        )
        assert process.returncode == 0, process.stderr
        assert bool(process.stdout) == ("print(" in code)


@pytest.mark.full
@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.toml")), ids=lambda path: path.name)
def test_every_example_is_valid_on_the_real_data(example, data_root):
    assert Plan.from_toml(example).tasks
