"""A new data set needs only a reader and one catalogue entry."""

import hashlib
from pkgutil import resolve_name

import numpy as np
import pytest
from typer.testing import CliRunner

from knotsky_hpc import Analysis, KnotskyError
from knotsky_hpc.cli.data import app
from knotsky_hpc.datasets.catalogue import CATALOGUE, get_data_sets
from knotsky_hpc.datasets.entries import FileDataSet

BANDS = "220 5750 60\n540 2600 40\n"
READER = """
import numpy as np
from knotsky_hpc.foundations.priors import Normal
from knotsky_hpc.foundations.windows import Windows
from knotsky_hpc.likelihoods.gaussian import Term, gaussian
from knotsky_hpc.likelihoods.interface import Bandpowers

def read_bands(path, reader):
    ell, value, error = reader.read_rows(path, 3).T
    term = Term(Windows({"tt": np.eye(541)[ell.astype(int)]}), {"gain": 1})
    return gaussian(Bandpowers(("tt", "tt"), ell, value, error), np.diag(error**2), [term], {"gain": Normal(1, 0.01)})
"""


@pytest.fixture
def new_entry(tmp_path, monkeypatch):
    (tmp_path / "bands.txt").write_text(BANDS)
    (tmp_path / "balloon_reader.py").write_text(READER)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("KNOTSKY_DATA", str(tmp_path))
    entry = FileDataSet(
        file_name="bands.txt",
        reader="balloon_reader:read_bands",
        ranges={"tt": (220, 540)},
        checksum=hashlib.sha256(" ".join([*BANDS.split(), "\n"]).encode()).hexdigest()[:16],
    )
    monkeypatch.setitem(CATALOGUE, "balloon.TT", entry)


def create_analysis(*likelihoods):
    return Analysis({"model": {"spectrum": "power_law"}, "data": {"likelihoods": list(likelihoods)}})


def test_new_entry_is_listed_and_verified(new_entry):
    assert CliRunner().invoke(app, ["list"]).output.partition("\n\n")[0].splitlines()[-1].split() == [
        "balloon.TT",
        "TT",
        "220-540",
        "bands.txt",
    ]
    assert CliRunner().invoke(app, ["verify", "balloon.TT"]).exit_code == 0


def test_new_entry_supports_nuisance_parameters_and_cuts(new_entry):
    """The model is proportional to `gain`, so at gain = 0 chi-squared is the sum of (value / error)^2."""
    analysis = create_analysis({"name": "balloon.TT", "lmin": 300})
    point = analysis.prior_transform(np.full(len(analysis.names), 0.5))
    point[analysis.names.index("gain")] = 0
    assert analysis.log_likelihood(point) == pytest.approx(-((2600 / 40) ** 2) / 2, rel=1e-5)


def test_new_entry_is_checked_for_overlap(new_entry):
    with pytest.raises(KnotskyError, match="TT at l = 220 to 540"):
        create_analysis("balloon.TT", "planck2018.lite_TT")


def test_every_reader_is_importable():
    assert all(callable(resolve_name(data_set.reader)) for data_set in get_data_sets().values())
