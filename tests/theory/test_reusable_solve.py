"""Spectra from a reused solve, against whole CLASS runs on the same P(k)."""

from dataclasses import replace

import numpy as np
import pytest

from knotsky_hpc.foundations.storage.serialisation import decode_state, encode_state
from knotsky_hpc.foundations.windows import MATTER, format_rescaled_matter_name, is_matter
from knotsky_hpc.primordial.parametric import compute_power_law
from knotsky_hpc.theory.boltzmann.extension import CosmologyExtension
from knotsky_hpc.theory.boltzmann.splines import InterpolationAdjoint, compute_spline_quadrature
from knotsky_hpc.theory.boltzmann.transfer import UnsupportedSolveError
from knotsky_hpc.theory.class_backend import ClassBackend
from knotsky_hpc.theory.emulator.table import load_emulator
from knotsky_hpc.theory.reusable_solve import (
    ReusableSolve,
    compute_reused_spectra,
    describe_reuse_obstacle,
    find_reusable_points,
    get_solve_key,
    solve_reusable,
)
from knotsky_hpc.theory.reusing_backend import ReusingClassBackend

COSMOLOGY = {"omega_b": 0.0224, "omega_cdm": 0.12, "h": 0.675, "tau": 0.055}
BACKEND = ClassBackend(load_emulator(), 500, "power_law", matter=(MATTER, format_rescaled_matter_name(0.35, 0.25)))
LINEAR_BACKEND = replace(BACKEND, nonlinear="none", matter=())


def compute_kinked_log_power(lnk):
    return np.interp(lnk, [-14, -6.5, -6.45, -4.2, -4.19, 0], [2.5, 2.7, 3.2, 3.15, 3.05, 2.95])


def compute_tensor_log_power(lnk):
    return np.interp(lnk, [-9, -6, -3], [0.0, 1.0, -1.0])


def assert_spectra_match(actual, expected):
    assert actual.keys() == expected.keys()
    for name, values in expected.items():
        scale = np.sqrt(expected["tt"] * expected["ee"]) if name == "te" else values
        errors = np.abs((actual[name] - values)[2:] / scale[2:])
        # A whole run divides the true P(k) out of a matter spectrum that holds its spline, which rings at a kink.
        assert errors.max() < (1e-2 if is_matter(name) else 1e-5), name
        assert np.median(errors) < 1e-5, name


@pytest.fixture(scope="module")
def solve():
    """With tensor modes, and as a cache file would restore it."""
    return decode_state(encode_state(solve_reusable(BACKEND, COSMOLOGY, has_tensors=True)), ReusableSolve)


def test_batch_matches_whole_class_run_with_kinks_tensors_and_matter(solve):
    def compute_batch_log_power(lnk):
        return compute_kinked_log_power(lnk) + np.array([0.1, 0.0, -0.1])

    batch = compute_reused_spectra(BACKEND, solve, compute_batch_log_power, 3, compute_tensor_log_power)
    expected = BACKEND(COSMOLOGY, compute_kinked_log_power, compute_tensor_log_power)
    assert_spectra_match({name: values[1] for name, values in batch.items()}, expected)
    assert batch[MATTER][0] == pytest.approx(np.exp(0.1) * batch[MATTER][1])


def test_solve_is_a_few_megabytes(solve):
    assert len(encode_state(solve)) < 3e6


def test_tensor_spectrum_requires_tensor_modes(solve):
    scalar_solve = replace(solve, cmb=replace(solve.cmb, tensors=None))
    with pytest.raises(ValueError, match="has_tensors=True"):
        compute_reused_spectra(BACKEND, scalar_solve, compute_kinked_log_power, 1, compute_tensor_log_power)


def test_key_changes_with_the_solve_and_not_with_r():
    extended = replace(BACKEND, extension=CosmologyExtension(varied=("r", "N_eff")))
    values = COSMOLOGY | {"r": 0.1, "N_eff": 3.2}
    assert get_solve_key(extended, values) == get_solve_key(extended, values | {"r": 0.2, "n_s": 1.0})
    keys = [
        get_solve_key(extended, values),
        get_solve_key(extended, values | {"N_eff": 3.3}),
        get_solve_key(BACKEND, values),
        get_solve_key(BACKEND, values | {"h": np.nextafter(0.675, 1)}),
        get_solve_key(BACKEND, values, has_tensors=True),
        *(
            get_solve_key(replace(BACKEND, **change), values)
            for change in (
                {"lmax": 2500},
                {"bb": True},
                {"matter": ()},
                {"resolution_factor": 1},
                {"precision": {"l_linstep": 20}},
                {"extension": CosmologyExtension(fixed=(("YHe", 0.25),))},
            )
        ),
    ]
    assert len(set(keys)) == len(keys)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"nonlinear": "halofit"}, "not linear in P"),
        ({"extension": CosmologyExtension(varied=("Omega_k",))}, "Omega_k"),
        ({"lmax": 9000}, "emulator for l = 9000"),
    ],
)
def test_unsupported_backend_is_reported(change, message):
    assert describe_reuse_obstacle(BACKEND) is None
    with pytest.raises(UnsupportedSolveError, match=message):
        solve_reusable(replace(BACKEND, **change), COSMOLOGY)


def test_points_that_need_halofit_or_finer_sampling_are_not_reusable():
    def compute_log_power(lnk):
        return compute_power_law(lnk, np.array([3.0, -1.0, 3.0]), 0.96) + [0, 0, 0.1] * np.cos(60 * lnk)

    assert find_reusable_points(BACKEND, compute_log_power, 3).tolist() == [True, False, True]
    fine_backend = replace(LINEAR_BACKEND, resolution_factor=1)
    assert find_reusable_points(fine_backend, compute_log_power, 3).tolist() == [True, True, False]


def test_spline_operators_are_exact_for_polynomials():
    nodes, x = np.geomspace(1, 9, 12), np.linspace(1, 9, 50)
    assert compute_spline_quadrature(nodes) @ nodes**3 == pytest.approx((9**4 - 1) / 4)
    assert InterpolationAdjoint.from_nodes(nodes, x, 7)(np.cos(x)) @ nodes**7 == pytest.approx(np.cos(x) @ x**7)


@pytest.mark.full
@pytest.mark.parametrize(
    ("change", "values"),
    [
        ({"extension": CosmologyExtension(("N_eff", "r"), (("A_L", 1.2), ("m_nu", 0.3)))}, {"N_eff": 3.5, "r": 0.2}),
        ({"extension": CosmologyExtension(fixed=(("Omega_Lambda", 0.0), ("w0_fld", -0.8)))}, {}),
        ({"resolution_factor": 2}, {}),
        ({"bb": True, "lmax": 2500}, {}),
        ({"lmax": 0, "matter": (MATTER,)}, {}),
    ],
    ids=["neutrinos_tensors_lensing_amplitude", "dark_energy", "fine_resolution", "accurate_lensing", "matter_only"],
)
def test_other_configurations_match_whole_class_run(change, values, class_runs):
    reference = replace(LINEAR_BACKEND, **change)
    backend = ReusingClassBackend.from_reference(reference)
    backend(COSMOLOGY | values | {"r": 0.0}, lambda lnk: compute_power_law(lnk, 3.0, 0.96))
    actual = backend(COSMOLOGY | values, compute_kinked_log_power)
    assert len(class_runs) == 1
    assert_spectra_match(actual, reference(COSMOLOGY | values, compute_kinked_log_power))
