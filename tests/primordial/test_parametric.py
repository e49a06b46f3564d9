import numpy as np
import pytest

from knotsky_hpc.primordial.knots import KnotSpline
from knotsky_hpc.primordial.parametric import POWER_LAW, RUNNING, fit_equivalent_power_law, repeat_grid


def test_parametric_forms_have_their_index_and_running_at_the_pivot():
    lnk = repeat_grid(np.log(0.05) + np.array([-1.0, 0.0, 1.0]), 1)
    assert POWER_LAW(np.array([[3.0], [0.96]]), lnk).ravel() == pytest.approx([3.04, 3.0, 2.96])
    assert np.diff(RUNNING(np.array([[3.0], [0.96], [-0.1]]), lnk).ravel(), 2) == pytest.approx(-0.1)


def test_equivalent_power_law_ignores_knots_outside_its_range():
    x = np.log([0.009, 0.16])
    values = np.r_[x, -2, 3.05 - 0.04 * (x - np.log(0.05)), 4][:, None]
    assert fit_equivalent_power_law(lambda lnk: KnotSpline(2, False)(values, lnk), 1).ravel() == pytest.approx(
        [3.05, 0.96]
    )
