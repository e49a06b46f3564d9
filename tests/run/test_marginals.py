"""One-sided limits and modes, against distributions with closed forms."""

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from scipy import stats

from knotsky_hpc import Result
from knotsky_hpc.cli.summary import format_summary
from knotsky_hpc.foundations.priors import LogUniform, Normal, Periodic, Uniform
from knotsky_hpc.run.marginals import label_modes, summarise_marginal

SAMPLE_COUNT = 8000


def summarise_samples(values, prior=None, best=0.0, effective_size=SAMPLE_COUNT):
    return summarise_marginal(values, np.full(len(values), 1 / len(values)), effective_size, best, prior)


def draw_mixture(*components):
    rng = np.random.default_rng(0)
    return np.concatenate([rng.normal(mean, sd, round(mass * SAMPLE_COUNT)) for mass, mean, sd in components])


def test_amplitude_that_peaks_at_zero_has_an_upper_limit(tiny_result):
    values = np.abs(draw_mixture((1, 0, 0.008)))
    estimate = summarise_samples(values, Uniform(0, 0.3))
    assert estimate.upper_limit_95 == pytest.approx(1.96 * 0.008, rel=0.03)
    assert (estimate.lower_limit_95, estimate.modes) == (None, ())
    assert summarise_samples(1 - values, Uniform(0, 1)).lower_limit_95 == pytest.approx(
        1 - estimate.upper_limit_95, abs=1e-4
    )
    assert summarise_samples(values, Normal(0, 1, low=0)).upper_limit_95 == estimate.upper_limit_95
    result = Result.load(tiny_result).model_copy(update={"parameters": {"size": estimate}})
    assert "< 0.016 (95%)" in format_summary(result, tiny_result)


@pytest.mark.parametrize(("sigmas", "has_limit"), [(0.5, True), (1.5, True), (2.5, False), (4, False)])
def test_limit_ends_where_the_95_percent_interval_leaves_the_bound(sigmas, has_limit):
    values = stats.truncnorm(-sigmas, np.inf, sigmas).rvs(SAMPLE_COUNT, random_state=0)
    assert (summarise_samples(values, Uniform(0, 20)).limit is not None) == has_limit


def test_log_uniform_prior_is_judged_in_the_logarithm():
    rng, prior = np.random.default_rng(0), LogUniform(1e-4, 1)
    assert summarise_samples(prior(rng.random(SAMPLE_COUNT)), prior).limit is None
    assert summarise_samples(prior(rng.random(SAMPLE_COUNT) / 2), prior).upper_limit_95 == pytest.approx(
        10**-2.1, rel=0.1
    )
    assert summarise_samples(np.exp(rng.normal(np.log(0.01), 1, SAMPLE_COUNT)), prior).limit is None


@given(
    st.integers(0, 10_000),
    st.sampled_from([stats.norm(), stats.t(2), stats.expon(), stats.uniform(), stats.lognorm(1)]),
    st.sampled_from([200, 1000, 4000]),
)
@example(0, stats.t(2), 200)
def test_unimodal_posterior_has_no_modes(seed, distribution, independent_count):
    values = np.repeat(distribution.rvs(independent_count, random_state=seed), 2)
    assert summarise_samples(values, effective_size=independent_count).modes == ()


@given(st.integers(0, 10_000))
def test_flat_posterior_has_no_limit(seed):
    assert summarise_samples(np.random.default_rng(seed).random(4000), Uniform(0, 1), effective_size=4000).limit is None


@pytest.mark.parametrize(
    "components",
    [
        [(0.6, 0, 1), (0.4, 7, 1)],
        [(0.5, 18.3, 0.001), (0.3, 65, 2), (0.2, 97, 0.3)],
        [(0.995, 3, 0.01), (0.005, 90, 0.01)],
    ],
)
def test_modes_have_their_positions_and_masses(components):
    modes = summarise_samples(draw_mixture(*components)).modes
    assert len(modes) == len(components)
    for mode, (mass, mean, sd) in zip(modes, components, strict=True):
        assert mode.mass == pytest.approx(mass, abs=0.005)
        assert (mode.mean, mode.sd) == pytest.approx((mean, sd), abs=0.4 * sd)


def test_phase_at_its_bounds_is_one_mode_only_if_periodic(tiny_result):
    values = draw_mixture((1, -0.003, 0.013)) % 1
    periodic = summarise_samples(values, Periodic(0, 1), best=0.998)
    assert (periodic.mean, periodic.sd, periodic.best) == pytest.approx((-0.003, 0.013, -0.002), abs=5e-4)
    assert (periodic.modes, periodic.limit, periodic.at_edge) == ((), None, ())
    bounded = summarise_samples(values, Uniform(0, 1))
    assert list(label_modes({"phase": bounded}, ["phase"]).values()) == pytest.approx([0.59, 0.41], abs=0.02)
    result = Result.load(tiny_result).model_copy(update={"parameters": {"phase": bounded}})
    (line,) = (line for line in format_summary(result, tiny_result).splitlines() if "phase" in line)
    assert line.split()[1].startswith("0.98")
    assert " or 0.009" in line


def test_opposite_phases_are_two_modes():
    modes = summarise_samples(draw_mixture((0.7, 0.25, 0.02), (0.3, 0.75, 0.02)) % 1, Periodic(0, 1)).modes
    assert [(mode.mass, mode.mean) for mode in modes] == [
        pytest.approx(pair, abs=0.003) for pair in [(0.7, 0.25), (0.3, 0.75)]
    ]
