"""Beam and noise files."""

import healpy as hp
import numpy as np
import pytest

from knotsky_hpc.foundations.errors import KnotskyError
from knotsky_hpc.sky.curves import read_curve


@pytest.mark.parametrize(
    "text",
    [
        "1\n1\n0.75\n0.5\n",
        "# l  b_l\n0 1.0\n1 1.0\n2 7.5D-1\n3 5e-1\n",
        "\ufeffMy beam, 2018\r\nl,b_l\r\n0,1\r\n1,1\r\n\r\n2,0.75\r\n3,0.5\r\n",
        '"l";"b"\n1;1,0\n2;0,75\n3;0,5\n;\n',
        "b\tELL\n0,5\t3\n1\t1\n",
        "1, 1.0, good\n3, 0.5, poor\n",
        ",l,b_143\n0,1,1.0\n1,3,0.5\n",
        "error,EE,TT,l\n0.1,0.9,1.0,1\n0.1,0.4,0.5,3\n",
    ],
)
def test_curve_is_independent_of_file_format(tmp_path, text):
    (path := tmp_path / "beam.txt").write_text(text, newline="")
    assert read_curve(path, "beam").tolist() == [1, 1, 0.75, 0.5]


def test_beam_is_read_from_fits_and_npy(tmp_path):
    hp.write_cl(tmp_path / "beam.fits", beam := np.array([1, 0.9, 0.5]))
    np.save(tmp_path / "beam.npy", beam)
    for name in ("beam.fits", "beam.npy"):
        assert read_curve(tmp_path / name, "beam").tolist() == [1, 0.9, 0.5]


@pytest.mark.parametrize(
    ("kind", "text", "message"),
    [
        ("beam", "", "no rows"),
        ("beam", "0 1\n", "at least two rows"),
        ("beam", "0 1\n1 nan\n2 1\n", "line 2.*'nan' is not a finite number"),
        ("beam", "0 1\n1 n/a\n", "line 2"),
        ("beam", "0 1\n1\n", "line 2: expected 2 columns"),
        ("beam", "1.0 1.0\n0.9 0.9\n", "first column must be l"),
        ("beam", "2 1\n2 1\n3 1\n", "in order"),
        ("beam", "2;1\n900;1\n1.000;1\n", "thousands"),
        ("beam", "n/a 1\n10 1\n20 1\n", "line 1, column 1"),
        ("beam", "10 1\n20 1\n", "start at l = 10"),
        ("beam", "n/a\n1\n0.9\n0.5\n", "line 1"),
        ("beam", "1\n\n0.9\n0.5\n", "line 2: the value is missing"),
        ("beam", "x1\n1\n0.9\n0.5\n", "line 1: the value is missing"),
        ("beam", "l,b_l\n0,\n500,\n1000,\n", "the cell is empty"),
        ("noise", "l\n0\n500\n1000\n", 'headed "l"'),
        ("beam", "l,b_l^2\n0,1\n1,1\n", r'headed "b_l\^2"'),
        ("noise", "l,D_l\n0,1\n1,1\n", 'headed "D_l"'),
        ("noise", "l,N_l_EE\n0,1\n1,1\n", 'headed "N_l_EE"'),
        ("noise", "l,N_l [K^2]\n0,1\n1,1\n", r"expected the temperature noise C_l in uK\^2"),
        ("noise", "l,N_l\n2,0,5\n3,0,5\n", "2 headings, but the rows have 3 columns"),
        ("noise", "0 2 0.5\n1 3 0.5\n2 4 0.5\n", "it is l or a row index"),
    ],
)
def test_invalid_curve_is_rejected_with_cause(tmp_path, kind, text, message):
    (path := tmp_path / "curve.txt").write_text(text)
    with pytest.raises(KnotskyError, match=message):
        read_curve(path, kind)
