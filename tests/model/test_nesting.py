"""Whether a spectrum contains the power law within its prior."""

import numpy as np
import pytest

from knotsky_hpc import Analysis
from knotsky_hpc.model.priors.nesting import classify_nesting


def compute_power_law(k, ln_A_s, n_s, pivot=0.05):
    return 1e-10 * np.exp(ln_A_s) * (k / pivot) ** (n_s - 1)


def compute_cutoff(k, ln_A_s, n_s, lnk_cut):
    return compute_power_law(k, ln_A_s, n_s) * -np.expm1(-((k / np.exp(lnk_cut)) ** 3.35))


def compute_oscillation(k, ln_A_s, n_s, size, omega, phase):
    return compute_power_law(k, ln_A_s, n_s, 0.002) * (1 + size * np.cos(omega * np.log(k) + 2 * np.pi * phase))


def compute_step(k, ln_A_s, n_s, ratio):
    return compute_power_law(k, ln_A_s, n_s) * np.where(k < 1e-3, ratio, 1)


def compute_broken(k, ln_A_s, n_s, n_high):
    return compute_power_law(k, ln_A_s, np.where(k < 0.05, n_s, n_high))


def compute_renamed(k, ln_A_s, n_low, n_high):
    return compute_broken(k, ln_A_s, n_low, n_high)


def compute_slow_roll(k, ln_A_s, epsilon):
    return compute_power_law(k, ln_A_s, 1 - 4 * epsilon)


def compute_step_from_neutrinos(k, ln_A_s, n_s, N_eff):
    return compute_step(k, ln_A_s, n_s, N_eff / 3)


def compute_step_at_horizon(k, ln_A_s, n_s, ratio, h):
    return compute_step(k / h, ln_A_s, n_s, ratio) * h ** (n_s - 1)


def compute_step_and_tensors(k, ln_A_s, n_s, ratio):
    return compute_step_and_free_tensors(k, ln_A_s, n_s, ratio, 0.05)


def compute_step_and_free_tensors(k, ln_A_s, n_s, ratio, r):
    return compute_step(k, ln_A_s, n_s, ratio), r * compute_power_law(k, ln_A_s, 1)


OSCILLATION = {"omega": [2, 15], "phase": [0, 1]}


@pytest.mark.parametrize(
    ("spectrum", "priors", "expected"),
    [
        ("LS_0", {}, "power_law"),
        ("CS_2", {}, "nested"),
        ("power_law", {}, "power_law"),
        ("running", {}, "nested"),
        ("running", {"n_s": 0.96}, "nested"),
        ("running", {"alpha_s": 0}, "power_law"),
        ("running", {"alpha_s": [0.01, 0.1]}, "not_nested"),
        ("running", {"alpha_s": {"normal": [0.05, 0.005]}}, "not_nested"),
        ("running", {"alpha_s": {"normal": [0.01, 0.01]}}, "nested"),
        ("modulated", {}, "nested"),
        ("modulated", {"A_mod": 1}, "not_nested"),
        (compute_power_law, {}, "power_law"),
        (compute_slow_roll, {"epsilon": [0, 0.05]}, "power_law"),
        (compute_cutoff, {"lnk_cut": [-11.513, -5.756]}, "nested"),
        (compute_cutoff, {"lnk_cut": [-10, -5.5]}, "nested"),
        (compute_cutoff, {"lnk_cut": [-8, -5.5]}, "not_nested"),
        (compute_oscillation, {"size": [0, 0.5], **OSCILLATION}, "nested"),
        (compute_oscillation, {"size": [-0.3, 0.7], **OSCILLATION}, "nested"),
        (compute_oscillation, {"size": [0.02, 0.5], **OSCILLATION}, "not_nested"),
        (compute_step, {"ratio": [0.2, 30]}, "nested"),
        (compute_step, {"ratio": [0.2, 0.9]}, "not_nested"),
        (compute_broken, {"n_high": [0.8, 1.2]}, "nested"),
        (compute_step_from_neutrinos, {"N_eff": [2, 4]}, "other_priors"),
        (compute_step_at_horizon, {"ratio": [0.5, 2]}, "nested"),
        (compute_step_and_tensors, {"ratio": [0.5, 2]}, "other_tensors"),
        (compute_step_and_free_tensors, {"ratio": [0.5, 2], "r": [0, 0.3]}, "nested"),
        (compute_renamed, {"n_low": [0.95, 0.97], "n_high": [0.9, 1.0]}, "other_priors"),
    ],
)
def test_nesting_matches_the_formula(spectrum, priors, expected):
    analysis = Analysis({"model": {"spectrum": spectrum}, "data": {"likelihoods": ["mock"]}, "priors": priors})
    assert classify_nesting(analysis.spectrum, analysis.parameters.priors, analysis.shared_parameters) == expected
