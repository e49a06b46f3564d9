"""The prior on tau, which depends on whether the data measure it."""

from dataclasses import replace

from knotsky_hpc import config
from knotsky_hpc.config.likelihoods import DataSetSettings
from knotsky_hpc.config.plausibility import MIN_TAU
from knotsky_hpc.datasets.catalogue import get_data_set
from knotsky_hpc.datasets.loading import collect_coverages
from knotsky_hpc.foundations.priors import Normal
from knotsky_hpc.model.parameters import ParameterSpace

# EE measures tau through the reionisation bump, which lies below this multipole.
_REIONISATION_LMAX = 20


def resolve_tau_prior(parameters: ParameterSpace, data: config.DataSettings) -> ParameterSpace:
    """Apply a data set's published prior on tau if there is neither low-l EE nor a prior of the user's.

    A Gaussian of the user's together with low-l EE is kept, with a note that it may count those data twice.
    """
    if "tau" in parameters.user_specified:
        if isinstance(parameters.priors["tau"], Normal) and (name := _find_low_l_ee(data)):
            note = (
                f"tau has a Gaussian prior, and {name} measures tau too. If the prior comes from the same data, they "
                "count twice, and the errors of tau and of the amplitude are too small."
            )
            return replace(parameters, notes=(*parameters.notes, note))
        return parameters
    names = [entry.name for entry in data.entries if isinstance(entry, DataSetSettings)]
    published = [(prior, name) for name in names if (prior := get_data_set(name).tau_prior)]
    if not published or _find_low_l_ee(data):
        return parameters
    # Each of several priors summarises the same large-scale polarisation, so only one applies, whatever their order.
    (mean, sd), name = min(published, key=_rank_tau_prior)
    note = f"No likelihood has low-l EE, so tau has the prior {mean:g} +- {sd:g} that was published with {name}."
    priors = {**parameters.priors, "tau": Normal(mean, sd, MIN_TAU)}
    return replace(parameters, priors=priors, notes=(*parameters.notes, note))


def _rank_tau_prior(candidate: tuple[tuple[float, float], str]) -> tuple[bool, float, str]:
    """Return a sort key that puts first a prior that is published for combinations, and then the narrowest."""
    (_, sd), name = candidate
    return not get_data_set(name).is_tau_prior_preferred, sd, name


def _find_low_l_ee(data: config.DataSettings) -> str | None:
    """Return the name of a likelihood of the real sky that measures EE at the reionisation bump."""
    coverages = collect_coverages(data)
    ranges = {coverage.name: coverage.ranges["ee"] for coverage in coverages if "ee" in coverage.ranges}
    return next((name for name, (lmin, lmax) in ranges.items() if lmin <= min(lmax, _REIONISATION_LMAX)), None)
