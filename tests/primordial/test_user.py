"""The forms in which a user may write P(k)."""

import math

import numpy as np
import pytest

from knotsky_hpc import KnotskyError
from knotsky_hpc.primordial.parametric import repeat_grid
from knotsky_hpc.primordial.user import UserSpectrum

VALUES = np.array([[0.5, 0.9, 1.5]])
LNK = repeat_grid(np.linspace(-12, 1, 27), 3)


def cut_off_in_arrays(k, mu):
    return np.where(k < 3e-4, 0, 2e-9 * k ** (0.1 * np.minimum(mu, 1)))


def cut_off_per_point(k, mu):
    return np.where(k < 3e-4, 0, 2e-9 * k ** (0.1 if mu > 1 else 0.1 * mu))


def cut_off_per_wavenumber(k, mu):
    return 0 if k < 3e-4 else 2e-9 * math.pow(k, 0.1 * min(mu, 1))


@pytest.mark.parametrize("function", [cut_off_per_point, cut_off_per_wavenumber, np.vectorize(cut_off_per_wavenumber)])
def test_scalar_function_equals_its_array_form(function):
    spectrum = UserSpectrum.from_function("mine:f", function)
    spectrum.validate_outputs(VALUES)
    assert spectrum(VALUES, LNK) == pytest.approx(
        UserSpectrum.from_function("mine:g", cut_off_in_arrays)(VALUES, LNK), abs=1e-12
    )


@pytest.mark.parametrize(
    "function",
    [
        lambda k, mu: np.where(mu > 1, -np.inf, 2e-9 + 0 * k),
        lambda k, mu: -np.inf if mu > 1 else 2e-9 + 0 * k,
        lambda k, mu: -math.inf if mu > 1 else (2e-9, 1e-10 * math.pow(k, 0)),
        lambda k, mu: (np.where(mu > 1, -np.inf, 2e-9 + 0 * k), np.where(mu > 1, np.nan, 1e-10)),
    ],
)
def test_negative_infinity_rejects_a_point(function):
    spectrum = UserSpectrum.from_function("mine:f", function)
    spectrum.validate_outputs(VALUES)
    assert spectrum.is_rejected(VALUES).tolist() == [False, False, True]
    assert np.isfinite(spectrum(VALUES, LNK)).all()


@pytest.mark.parametrize(
    "function",
    [
        lambda k, mu: (2e-9, 1e-10 * mu * k**0.1),
        lambda k, mu: [2e-9 + 0 * k, 1e-10 * mu * k**0.1],
        lambda k, mu: (2e-9, 1e-10 * float(mu) * k**0.1),
        lambda k, mu: [2e-9, 1e-10 * mu * math.pow(k, 0.1)],
    ],
)
def test_second_output_is_the_tensor_spectrum(function):
    spectrum = UserSpectrum.from_function("mine:f", function)
    assert spectrum(VALUES, LNK) == pytest.approx(math.log(20))
    assert spectrum.get_tensor_log_power(VALUES)(LNK) == pytest.approx(np.log(VALUES) + 0.1 * LNK)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda k, mu: 0 * k * mu, "P = 0 at every k"),
        (lambda k, mu: np.where(mu > 1, 0, 2e-9 + 0 * k), r"P = 0 at every k for mu = 1.5.*return -np.inf"),
        (lambda k, mu: np.vectorize(cut_off_per_wavenumber)(k, 2 * mu), r"otypes=\[float\]"),
        (lambda k, mu: np.where(mu > 1, np.nan, 2e-9 + 0 * k), r"P = nan .* mu = 1.5.*return -np.inf"),
        (lambda k, mu: np.ma.masked_where(mu + 0 * k > 1, 2e-9 + 0 * k), "P = nan"),
        (lambda k, mu: np.where(k > mu, -np.inf, 2e-9), "P = -inf at k"),
        (lambda k, mu: -np.inf * k * mu, "rejects all 3 points"),
        (lambda k, mu: (2e-9, 1e-10 * (1 - mu) + 0 * k), "P_tensor = -5e-11"),
        (lambda k, mu: (k, k, mu), "returns 3 spectra"),
        (lambda k, mu: 2e-9 * np.max(mu) + 0 * k, "must depend only on that k and that point"),
        (lambda k, mu: 2e-9 * mu * (k / k[0]) ** 0.01, "must depend only on that k and that point"),
        (lambda k, mu: 2e-9 * math.sqrt(mu - 1) + 0 * k, r"one k and one point, mine:f raised ValueError at .*, line"),
    ],
)
def test_invalid_output_is_rejected_with_its_cause(function, message):
    with pytest.raises(KnotskyError, match=message):
        UserSpectrum.from_function("mine:f", function).validate_outputs(VALUES)
