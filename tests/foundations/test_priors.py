import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from knotsky_hpc.foundations.priors import Fixed, LogUniform, Normal, Periodic, Uniform

UNIT = np.linspace(0.001, 0.999, 101)


def test_uniform_gives_scipys_quantiles():
    assert Uniform(-2, 4)(UNIT) == pytest.approx(stats.uniform(-2, 6).ppf(UNIT))


def test_normal_gives_scipys_quantiles():
    assert Normal(1, 0.0025)(UNIT) == pytest.approx(stats.norm(1, 0.0025).ppf(UNIT), abs=1e-12)


@given(start=st.floats(-30, 30), width=st.floats(0.01, 5))
def test_truncated_normal_matches_scipy_in_both_tails(start, width):
    prior = Normal(0.05, 0.01, 0.05 + 0.01 * start, 0.05 + 0.01 * (start + width))
    assert prior(UNIT) == pytest.approx(stats.truncnorm(start, start + width, 0.05, 0.01).ppf(UNIT), abs=1e-10)


def test_unit_endpoints_map_to_finite_values_within_the_bounds():
    ends = np.array([0.0, 1.0])
    assert np.isfinite(Normal(0, 1)(ends)).all()
    low, high = Normal(0.0851, 0.014, 0.02, 0.2)(ends)
    assert 0.02 <= low < 0.0201
    assert 0.19 < high <= 0.2


def test_fixed_prior_bounds_equal_its_value():
    assert (Fixed(0.67).low, Fixed(0.67).high) == (0.67, 0.67)


@pytest.mark.parametrize(
    ("prior", "reference"),
    [
        (Uniform(-2, 4), stats.uniform(-2, 6)),
        (Periodic(-1, 1), stats.uniform(-1, 2)),
        (LogUniform(1e-5, 0.3), stats.loguniform(1e-5, 0.3)),
        (Normal(1, 0.0025), stats.norm(1, 0.0025)),
        (Normal(0.05, 0.01, 0.04, 0.2), stats.truncnorm(-1, 15, 0.05, 0.01)),
        (Normal(0, 1, 9, 12), stats.truncnorm(9, 12)),
    ],
)
def test_quantiles_cdf_and_density_match_scipy(prior, reference):
    values = reference.ppf(UNIT)
    assert prior(UNIT) == pytest.approx(values)
    assert prior.median == pytest.approx(reference.median())
    values = np.append(values, [-20, 20])
    assert prior.compute_cdf(values) == pytest.approx(reference.cdf(values))
    assert prior.compute_ln_density(values) == pytest.approx(reference.logpdf(values))


def test_periodic_prior_wraps_by_whole_periods():
    assert Periodic(-1, 1).wrap_values(np.array([-1.25, 0.5, 5.5])) == pytest.approx([0.75, 0.5, -0.5])
    assert Periodic(0, 1) != Uniform(0, 1)
