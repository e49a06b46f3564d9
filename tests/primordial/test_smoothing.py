import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import quad
from scipy.interpolate import make_interp_spline, make_smoothing_spline

from knotsky_hpc.primordial.parametric import repeat_grid
from knotsky_hpc.primordial.smoothing import SmoothingSpline

CASES = given(st.integers(3, 20), st.integers(0, 2**32 - 1))


def draw_spline(knot_count, seed):
    spline, values = (
        SmoothingSpline.from_knots(knot_count, 7.0),
        np.random.default_rng(seed).uniform(1.8, 2.6, (knot_count, 3)),
    )
    return spline, values, make_interp_spline(spline.lnk, values, bc_type="natural")


@CASES
def test_spline_is_natural_cubic_in_p_with_power_law_extrapolation(knot_count, seed):
    spline, values, reference = draw_spline(knot_count, seed)
    lnk = np.linspace(-11, 1, 97)
    nearest = np.clip(lnk, spline.lnk[0], spline.lnk[-1])
    expected = np.log(10 * reference(nearest)) + (lnk - nearest)[:, None] * reference(nearest, 1) / reference(nearest)
    assert spline(values, repeat_grid(lnk, 3)) == pytest.approx(expected, abs=1e-10)
    assert spline(values, repeat_grid(lnk, 3).astype(np.float32)) == pytest.approx(expected, abs=1e-4)


@CASES
def test_penalty_is_subtracted_and_is_lambda_times_the_integral(knot_count, seed):
    spline, values, reference = draw_spline(knot_count, seed)
    integral = quad(lambda x: reference(x, 2)[0] ** 2, spline.lnk[0], spline.lnk[-1], points=spline.lnk)[0]
    assert spline.compute_ln_penalty(values)[0] == pytest.approx(-7 * integral)


def test_unit_errors_at_the_knots_reproduce_scipys_smoothing_spline():
    spline, data = SmoothingSpline.from_knots(6), np.array([2.9, 2.1, 2.4, 2.0, 2.2, 1.8])
    actual = np.linalg.solve(np.eye(6) + 0.4 * spline.roughness.T @ spline.roughness, data)
    assert actual == pytest.approx(make_smoothing_spline(spline.lnk, data, lam=0.4)(spline.lnk))


def test_p_stays_positive_and_finite_over_the_whole_prior():
    spline = SmoothingSpline.from_knots(6)
    values = np.random.default_rng(0).choice([0.1, 8.0], (6, 200))
    assert (make_interp_spline(spline.lnk, values, bc_type="natural")(np.linspace(-8, -2, 50)) < 0).any()
    assert np.abs(spline(values, repeat_grid(np.linspace(-16, 5, 400), 200))).max() < 40
