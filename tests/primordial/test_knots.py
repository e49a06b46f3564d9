import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.interpolate import CubicSpline

from knotsky_hpc.primordial.knots import KnotSpline


@given(st.integers(0, 20), st.booleans(), st.integers(0, 1000))
def test_knot_spline_matches_scipy_and_is_constant_beyond_its_ends(knot_count, is_cubic, seed):
    rng, knots = np.random.default_rng(seed), KnotSpline(knot_count, is_cubic)
    x, y = np.sort(rng.uniform(knots.lnk_min, 0, (knot_count, 5)), axis=0), rng.uniform(-2, 4, (knot_count + 2, 5))
    lnk = rng.uniform(-16, 2, (40, 5))
    actual = knots(np.vstack([x, y]), lnk)
    for point in range(5):
        knot_lnk, clipped_lnk = np.r_[knots.lnk_min, x[:, point], 0], np.clip(lnk[:, point], knots.lnk_min, 0)
        expected = (
            CubicSpline(knot_lnk, y[:, point], bc_type="natural")(clipped_lnk)
            if is_cubic
            else np.interp(clipped_lnk, knot_lnk, y[:, point])
        )
        assert actual[:, point] == pytest.approx(expected, rel=1e-8, abs=1e-8)


def test_knots_that_coincide_make_a_step():
    values = np.array([[-5.0], [-5.0], [1.0], [1.0], [3.0], [3.0]])
    assert KnotSpline(2, False)(values, np.array([[-5.001], [-4.999]])).ravel() == pytest.approx([1, 3])
