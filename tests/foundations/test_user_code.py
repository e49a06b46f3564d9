"""Importing users' functions, and detecting changes to them by checksum."""

import sys
from functools import partial

import cloudpickle
import numpy as np
import pytest

from knotsky_hpc.foundations.errors import KnotskyError
from knotsky_hpc.foundations.user_code import (
    get_registered_function,
    register_function,
    set_module_search_path,
    wrap_user_errors,
)

SOURCE = """
import numpy as np
SCALE = 2.0
WEIGHTS = np.array([1.0, 3.0])

def helper(x):
    return SCALE * x

class Shift:
    def __call__(self, x):
        return x + 5

def f(x):
    return Shift()(helper(x) * WEIGHTS.sum())

def unrelated():
    return 7
"""


def register_source(directory, source, name="mine:f"):
    (directory / "mine.py").write_bytes(source.encode())
    with set_module_search_path(str(directory / "analysis.toml")):
        return register_function(name)


@pytest.mark.parametrize(
    ("old", "new", "is_unchanged"),
    [
        ("2.0", "2.5", False),
        ("3.0", "3.1", False),
        ("SCALE * x", "SCALE / x", False),
        ("x + 5", "x + 6", False),
        (".sum()", ".max()", False),
        ("return 7", "return 8", True),
        ("\n", "\r\n", True),
        ("\nimport", "\ufeff\nimport", True),
    ],
)
def test_checksum_depends_only_on_referenced_code_and_data(tmp_path, old, new, is_unchanged):
    assert (register_source(tmp_path, SOURCE) == register_source(tmp_path, SOURCE.replace(old, new))) == is_unchanged


def test_checksum_is_independent_of_directory_and_process(tmp_path, python):
    (other := tmp_path / "other").mkdir()
    (other / "mine.py").write_text(SOURCE)
    code = "from knotsky_hpc.foundations.user_code import register_function as f; print(f('mine.py:f')[1])"
    assert python("-c", code, cwd=other).stdout.strip() == register_source(tmp_path, SOURCE)[1]


def test_closures_and_partials_have_distinct_checksums():
    def make_scaler(factor):
        return lambda x: factor * x

    functions = [make_scaler(1), make_scaler(2), partial(np.multiply, 3), partial(np.multiply, 4)]
    assert [get_registered_function(*name)(1) for name in [register_function(each) for each in functions]] == [
        1,
        2,
        3,
        4,
    ]


def test_function_and_sibling_module_are_pickled_by_value(tmp_path, python):
    (tmp_path / "sibling_of_mine.py").write_text("def twice(x):\n    return 2 * x\n")
    function = get_registered_function(
        *register_source(tmp_path, "import sibling_of_mine\ndef f(x):\n    return sibling_of_mine.twice(x)\n")
    )
    (payload := tmp_path / "payload").write_bytes(cloudpickle.dumps(function))
    del sys.modules["sibling_of_mine"]
    assert python("-c", f"import pickle; print(pickle.load(open({str(payload)!r}, 'rb'))(21))").stdout.strip() == "42"


@pytest.mark.parametrize(
    ("source", "name", "message"),
    [
        (SOURCE, "mine:helpr", 'Did you mean "helper"'),
        (SOURCE, "mine:SCALE", "not a function"),
        (SOURCE, "yours:f", "there is no yours.py"),
        (SOURCE, "mine:", "module:function"),
        ("def f(:\n", "mine:f", "SyntaxError.*mine.py, line 1"),
        ("\nimport no_such_library\n", "mine:f", "mine.py, line 2.*no_such_library"),
    ],
)
def test_import_error_states_its_cause(tmp_path, source, name, message):
    with pytest.raises(KnotskyError, match=message):
        register_source(tmp_path, source, name)


def test_exception_gives_the_users_line_and_not_the_librarys(tmp_path):
    function = get_registered_function(
        *register_source(tmp_path, "import numpy as np\ndef f():\n    return np.linspace(0, 1, -1)\n")
    )
    with (
        pytest.raises(KnotskyError, match=r"mine:f raised ValueError at .*mine\.py, line 3"),
        wrap_user_errors("mine:f"),
    ):
        function()
