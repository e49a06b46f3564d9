"""Delimited text: every data row is parsed or rejected."""

import csv
import io
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from knotsky_hpc.foundations.errors import KnotskyError
from knotsky_hpc.foundations.parsing.headings import Heading
from knotsky_hpc.foundations.parsing.input_files import read_npy, read_text
from knotsky_hpc.foundations.parsing.tables import parse_table

PATH = Path("table.csv")
DELIMITERS = st.sampled_from(",;\t| ")
ROWS = st.lists(st.tuples(st.integers(2, 9000), st.floats(-1e9, 1e9), st.floats(1e-20, 1e9)), min_size=3, max_size=8)
NOTES = st.sampled_from(["a", "deep field", "x, y; z", 'the "best" one', "field #3", "2018 season 2", "a\nb", "é"])


def write_csv(rows, delimiter):
    csv.writer(stream := io.StringIO(), delimiter=delimiter, lineterminator="\n").writerows(rows)
    return stream.getvalue()


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(ROWS, DELIMITERS, st.lists(NOTES, min_size=8, max_size=8), st.sampled_from(["", "Spectra\n\n", "# 1 2 3\n"]))
def test_output_of_csv_writer_round_trips(rows, delimiter, notes, title):
    header = ["l", "a", "b", "note"]
    text = title + write_csv([header, *([*row, note] for row, note in zip(rows, notes, strict=False))], delimiter)
    table = parse_table(PATH, text)
    assert table.header == header
    assert table.parse_numbers(range(3)).tolist() == [list(row) for row in rows]


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(
    ROWS,
    DELIMITERS,
    st.booleans(),
    st.sampled_from([0, 1, -1]),
    st.sets(st.integers(0, 2), min_size=1, max_size=2),
    st.sampled_from(["n/a", "#N/A", "#DIV/0!", "?", "12*", "nan", "about 3", "1_0", "missing", ""]),
)
def test_malformed_row_is_rejected_at_any_position(rows, delimiter, has_header, row_index, columns, cell):
    rows = [list(row) for row in rows]
    for column in columns:
        rows[row_index][column] = cell
    with pytest.raises(KnotskyError, match="line"):
        parse_table(PATH, write_csv([["l", "a", "b"]] * has_header + rows, delimiter)).parse_numbers()


@pytest.mark.parametrize(
    "text",
    [
        "l,a\n2,1.5\n3,2.5 # a comment\n",
        "Planck 2018 spectrum\nl a\n2 1.5\n3 2.5\n",
        "sep=;\nl;a\n2;1,5\n3;2,5\n;\n",
        "| l | a |\n|---|---|\n| 2 | 1.5 |\n| 3 | 2.5 |\n",
        "# l a\n# final version\n2\t\t1.5\n3\t2.5D0\n",
        "Exported,2024-04-16\nl,a,\n2,1.5,\n3,2.5\n",
    ],
)
def test_preamble_and_comments_are_skipped(text):
    table = parse_table(PATH, text)
    assert (table.header, table.parse_numbers().tolist()) == (["l", "a"], [[2, 1.5], [3, 2.5]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('l,a,note\n2,1,"\n3,1,x\n4,1,"\n5,1,x\n', "line 2: invalid CSV"),
        ('l,a,note\n2,1,x\n3,1,"x\n', "line 3: invalid CSV"),
        ("l,a,b,note\n2,1,020,4,\n3,900,4,\n4,900,4,\n", "line 2: expected 4 columns"),
        ("TT;2;1;4\nTT,3,1,4\nTT,4,1,4\n", "line 1: expected 4 columns"),
        ("l,a\nfoo,bar\n3,1\n4,1\n", "line 2, column 1"),
        ('l,a\n2,"1,020.5"\n3,1\n4,1\n', "Remove the thousands separator"),
        ("l;a\n2;1,020\n3;900\n", "could be a decimal or a thousands separator"),
        (",1,0\n1,4,1\n0,1,4\n", "line 1, column 1: the cell is empty"),
        ("l,a\n", "no rows of numbers"),
    ],
)
def test_error_names_line_and_cause(text, message):
    with pytest.raises(KnotskyError, match=message):
        parse_table(PATH, text).parse_numbers()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (r"$D_\ell^{\rm EE}$ [$\mu$K$^2$]", ("dellee", "uK^2", False)),
        ("Dl_mK2", ("dl", "mK^2", False)),
        ("C\N{SCRIPT SMALL L}/K²", ("cl", "K^2", False)),
        ("1\N{GREEK SMALL LETTER SIGMA}", ("sigma", None, False)),
        ("sigma^2", ("sigma", None, True)),
        ("error (%)", ("error", None, True)),
        ("Dl [1e3 uK^2]", ("dl", "uK^2", True)),
    ],
)
def test_heading_is_split_into_name_unit_and_qualifier(text, expected):
    heading = Heading.from_text(text)
    assert (heading.name, heading.unit, heading.has_qualifier) == expected


def test_read_text_rejects_other_encodings_and_oversized_files(tmp_path):
    (path := tmp_path / "table.csv").write_text("l,a\n", encoding="utf-16")
    with pytest.raises(KnotskyError, match="is not UTF-8"):
        read_text(path)
    path.write_text("1" * 1_000_001)
    with pytest.raises(KnotskyError, match="size limit of 1 MB"):
        read_text(path, 1_000_000)


@pytest.mark.parametrize(
    ("array", "kept_bytes", "message"),
    [
        (np.eye(3), -8, "truncated"),
        (np.eye(3), 20, "truncated"),
        (np.eye(3), 0, "truncated"),
        (np.array([{}, {}]), None, "not a .npy file of numbers"),
        (np.eye(3) * 1j, None, "complex128"),
        (np.ones((2, 2, 2)), None, r"shape \(2, 2, 2\)"),
        (np.array([[1, np.nan]]), None, r"element \[0, 1\] is nan"),
    ],
)
def test_read_npy_rejects_invalid_files(tmp_path, array, kept_bytes, message):
    np.save(path := tmp_path / "matrix.npy", array)
    path.write_bytes(path.read_bytes()[:kept_bytes])
    with pytest.raises(KnotskyError, match=message):
        read_npy(path)
