"""Every built-in spectrum keeps the contract of the interface."""

import numpy as np
import pytest

from knotsky_hpc.primordial.catalogue import CATALOGUE, build_spectrum, normalise_spectrum_name
from knotsky_hpc.primordial.parametric import FIT_LNK

NAMES = [*CATALOGUE, "LS_0", "LS_3", "CS_2"]
POWER_LAW = {"ln_A_s": 3.0, "n_s": 0.96, "alpha_s": 0.0, "A_mod": 0.0}


def compute_reference(lnk):
    return 3.0 - 0.04 * (lnk - np.log(0.05))


@pytest.mark.parametrize("name", NAMES)
def test_default_point_follows_the_reference(name):
    spectrum = build_spectrum(name)
    point = POWER_LAW | spectrum.get_default_point(compute_reference, {})
    values = np.array([[point.get(key, prior.median)] for key, prior in spectrum.priors.items()])
    assert spectrum.is_ordered(values).all()
    assert spectrum(values, FIT_LNK[:, None])[:, 0] == pytest.approx(compute_reference(FIT_LNK), abs=1e-3)


@pytest.mark.parametrize("name", NAMES)
def test_declared_names_are_parameters(name):
    spectrum = build_spectrum(name)
    declared = [spectrum.ordered_parameters, spectrum.linear_parameters, *spectrum.prior_families.values()]
    assert set().union(*declared, spectrum.baseline_parameters.values()) <= spectrum.priors.keys()
    assert spectrum.baseline_parameters.keys() <= build_spectrum(spectrum.baseline).priors.keys()


@pytest.mark.parametrize(("given", "expected"), [("ls02", "LS_2"), (" Power_Law", "power_law"), ("a:B", "a:B")])
def test_names_are_normalised(given, expected):
    assert normalise_spectrum_name(given) == expected
