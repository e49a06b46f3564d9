"""Facts derived from a spectrum's name agree with the spectrum."""

import pytest

from knotsky_hpc.primordial.catalogue import CATALOGUE, build_spectrum
from knotsky_hpc.primordial.names import (
    get_baseline_name,
    get_baseline_parameter_names,
    get_end_amplitude_names,
    get_knot_amplitude_names,
    get_knot_position_names,
    get_prior_family,
    is_knot_parameter,
)


@pytest.mark.parametrize("name", ["LS_0", "LS_3", "CS_2", *CATALOGUE])
def test_baseline_by_name_matches_the_spectrum(name):
    spectrum = build_spectrum(name)
    shared = {key: own for key, own in get_baseline_parameter_names(name).items() if own in spectrum.priors}
    assert (get_baseline_name(name), shared) == (spectrum.baseline, spectrum.baseline_parameters)


def test_knot_parameter_names_follow_the_documented_order():
    assert get_knot_position_names(2) + get_knot_amplitude_names(2) == ["lnk_1", "lnk_2", "A_0", "A_1", "A_2", "A_3"]
    assert get_end_amplitude_names(2) == {"A_0": "A_0", "A_1": "A_3"}


@pytest.mark.parametrize(
    ("name", "family", "is_knot"),
    [("A_12", "A", True), ("lnk_1", "lnk", True), ("P_0", "P", False), ("A_ps_100", "A_ps_100", False)],
)
def test_only_spline_parameters_have_a_prior_family(name, family, is_knot):
    assert (get_prior_family(name), is_knot_parameter(name)) == (family, is_knot)
