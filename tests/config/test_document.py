"""The analysis file, and settings that are given as Python values."""

from pathlib import Path

import numpy as np
import pytest

from knotsky_hpc import Analysis, KnotskyError
from knotsky_hpc.campaign.plan import Plan
from knotsky_hpc.config.document import apply_overrides, read_document

BASE = {"model": {"spectrum": "power_law"}, "data": {"likelihoods": [{"name": "mock", "lmax": 100}]}}
BANDPOWERS = {"name": "bandpowers", "quantity": "D_l", "units": "uK^2"}


@pytest.mark.parametrize(
    ("key", "python_value", "toml_value"),
    [
        ("priors.h", (0.6, 0.8), [0.6, 0.8]),
        ("priors.h", np.array([0.6, 0.8]), [0.6, 0.8]),
        ("priors.h", {"normal": (np.float32(0.75), np.array(0.01))}, {"normal": [0.75, 0.01]}),
        ("sampler.seed", np.int64(3), 3),
        ("data.allow_overlap", np.True_, True),
        ("data.likelihoods", np.array(["wmap5.TT"]), ["wmap5.TT"]),
        ("data.likelihoods", ({"name": "wmap5.TT", "lmax": np.uint16(900)},), [{"name": "wmap5.TT", "lmax": 900}]),
        ("data.likelihoods", [BANDPOWERS | {"path": Path("a/b.csv")}], [BANDPOWERS | {"path": "a/b.csv"}]),
    ],
)
def test_python_values_equal_their_toml_form(key, python_value, toml_value):
    section, name = key.split(".")
    actual, expected = (
        Analysis(BASE | {section: BASE.get(section, {}) | {name: value}}).settings.model_dump_json()
        for value in (python_value, toml_value)
    )
    assert actual == expected


def test_grid_axis_accepts_array():
    assert len(Plan.of(BASE | {"grid": {"sampler.seed": np.arange(2)}}).tasks) == 2


def test_dotted_key_indexes_tuple():
    assert apply_overrides({"a": ({"b": 1}, {"b": 2})}, {"a.1.b": 3}) == {"a": [{"b": 1}, {"b": 3}]}


def test_non_string_key_is_rejected():
    with pytest.raises(KnotskyError, match="key 1 must be a string"):
        Analysis(BASE | {1: 2})


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"a = 1\na = 2\n", "not valid TOML.*line 2"),
        (b"a = " + b"[" * 5000, "not valid TOML"),
        (b"a = " + b"1" * 5000, "not valid TOML"),
        ("a = 1".encode("utf-16"), "not UTF-8"),
    ],
    ids=["duplicate_key", "deep_nesting", "long_integer", "utf_16"],
)
def test_invalid_file_is_rejected_with_cause(tmp_path, contents, message):
    (path := tmp_path / "analysis.toml").write_bytes(contents)
    with pytest.raises(KnotskyError, match=message):
        read_document(path)
