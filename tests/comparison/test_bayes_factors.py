"""Verdicts and scale categories."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from knotsky_hpc.comparison.bayes_factors import COSMOLOGY_SCALE, JEFFREYS_SCALE, BayesFactor


@pytest.mark.parametrize(
    ("value", "error", "verdict", "jeffreys", "cosmology"),
    [
        (0.9, 0.01, "inconclusive", "inconclusive", "inconclusive"),
        (1.1, 0.01, "favoured", "substantial", "weak"),
        (2.4, 0.01, "favoured", "substantial", "weak"),
        (2.6, 0.01, "favoured", "strong", "significant"),
        (-4.9, 0.01, "disfavoured", "strong", "significant"),
        (-5.1, 0.01, "disfavoured", "decisive", "strong"),
        (4.9, 0.1, "favoured", "strong to decisive", "significant to strong"),
        (1.1, 0.1, "perhaps favoured", "inconclusive to substantial", "inconclusive to weak"),
        (-0.9, 0.1, "perhaps disfavoured", "inconclusive to substantial", "inconclusive to weak"),
        (1.5, 1.0, "inconclusive", "inconclusive to strong", "inconclusive to significant"),
    ],
)
def test_categories_follow_table_1_of_the_paper_and_the_error_bar(value, error, verdict, jeffreys, cosmology):
    factor = BayesFactor(value, error)
    assert (factor.verdict, factor.describe_strength(JEFFREYS_SCALE), factor.describe_strength(COSMOLOGY_SCALE)) == (
        verdict,
        jeffreys,
        cosmology,
    )


@given(st.floats(0, 8), st.floats(0, 2))
def test_swapping_the_models_swaps_the_verdict_and_keeps_its_strength(value, error):
    factor, swapped = BayesFactor(value, error), BayesFactor(-value, error)
    assert swapped.verdict == factor.verdict.replace("favoured", "disfavoured")
    assert swapped.describe_strength(JEFFREYS_SCALE) == factor.describe_strength(JEFFREYS_SCALE)
