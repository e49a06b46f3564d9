"""The binomial interval, against quantiles of the beta distribution."""

import pytest
from scipy.stats import beta

from knotsky_hpc.comparison.null_test import compute_binomial_interval


@pytest.mark.parametrize(("count", "trials"), [(0, 20), (7, 100), (20, 20)])
def test_binomial_interval_is_clopper_pearson(count, trials):
    low = beta.ppf(0.025, count, trials - count + 1) if count else 0
    expected = low, beta.ppf(0.975, count + 1, trials - count) if count < trials else 1
    assert compute_binomial_interval(count, trials) == pytest.approx(expected)
