"""The smallest real run, which the tests of campaigns and clusters share."""

import json
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]
TINY_ANALYSIS = ROOT / "benchmarks" / "tiny.toml"
SPECIAL_CHARACTERS = 'it\'s "$HOME" `id` 100%j <a_b>, é'


def make_document(**tables):
    return tomllib.loads(TINY_ANALYSIS.read_text()) | tables


def write_analysis_file(path, extra_text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"{TINY_ANALYSIS.read_text()}\n{extra_text}\n", encoding="utf-8")
    return path


def read_reproducible_outputs(directory):
    """Return the outputs that must not depend on the processes, the scheduler or interruptions."""
    result = json.loads((directory / "result.json").read_text())
    return result | {"cpu_seconds": None, "configuration": None}, (directory / "chain.txt").read_bytes()
