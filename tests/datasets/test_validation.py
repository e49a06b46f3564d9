"""Validation of settings against the catalogue."""

import pytest

from knotsky_hpc import KnotskyError
from knotsky_hpc.config import DataSettings, validate_document
from knotsky_hpc.datasets.loading import collect_nuisance_priors
from knotsky_hpc.datasets.validation import validate_with_catalogue

VALIDATION_SCRIPT = """
import sys
from knotsky_hpc.config import AnalysisSettings
from knotsky_hpc.datasets.validation import validate_with_catalogue
entries = [{"name": "planck2018.lite_TT", "lmin": 100}, {"name": "map", "file": "sky.fits", "lmax": 30}]
validate_with_catalogue(AnalysisSettings, {"model": {"spectrum": "LS_2"}, "data": {"likelihoods": entries}}, "")
print(sorted({"numpy", "scipy", "h5py", "astropy"} & set(sys.modules)))
"""


def test_validation_imports_no_numerical_library(python):
    process = python("-c", VALIDATION_SCRIPT)
    assert process.stdout.strip() == "[]", process.stderr


def test_unknown_name_is_reported_before_its_keys():
    with pytest.raises(KnotskyError, match=r'^a\.toml: likelihoods\[0\]: no likelihood "mocks"\. Did you mean "mock"'):
        validate_with_catalogue(DataSettings, {"likelihoods": [{"name": "mocks", "seed": 3}]}, "a.toml")


def test_loading_rejects_unknown_name_that_skipped_catalogue_validation():
    settings = validate_document(DataSettings, {"likelihoods": ["planck2018.lite_T"]}, "")
    with pytest.raises(KnotskyError, match=r'no likelihood "planck2018\.lite_T"'):
        collect_nuisance_priors(settings)
