"""Validation and loading of `data.likelihoods`. Only `create_sources` depends on the kind of an entry."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

from knotsky_hpc.config import DataSettings, MockSettings
from knotsky_hpc.config.likelihoods import ClikSettings, DataSetSettings
from knotsky_hpc.config.maps import MapSettings, SimulatedMapSettings
from knotsky_hpc.datasets.catalogue import get_data_set
from knotsky_hpc.datasets.interface import DataDescription, DataSource, LikelihoodSource, LoadedLikelihood
from knotsky_hpc.datasets.joint import JointLikelihood
from knotsky_hpc.datasets.likelihood_source import load_likelihood
from knotsky_hpc.datasets.lookup import load_data_set
from knotsky_hpc.datasets.maps.source import MapSource
from knotsky_hpc.datasets.mock import MockSource
from knotsky_hpc.datasets.overlap import SkyCoverage, check_overlap
from knotsky_hpc.datasets.validation import get_declared_coverages
from knotsky_hpc.foundations.priors import Prior, merge_defaults
from knotsky_hpc.likelihoods.shared_parameters import replace_parameter


def create_sources(data: DataSettings) -> list[DataSource]:
    """Return the source of each entry of `data.likelihoods`, in order. No file is read."""
    sources: list[DataSource] = []
    for entry in data.entries:
        match entry:
            case MockSettings():
                sources.append(MockSource(entry))
            case MapSettings() | SimulatedMapSettings():
                sources.append(MapSource(entry))
            case ClikSettings() if data.foregrounds == "fixed":
                # A prior on fixed parameters would only shift ln Z.
                without_prior = entry.model_copy(update={"sz_prior": False})
                sources.append(LikelihoodSource(entry.likelihood_name, partial(load_likelihood, without_prior)))
            case DataSetSettings():
                sources.append(LikelihoodSource(entry.name, partial(_load_with_shared_parameters, entry, data)))
            case _:
                sources.append(LikelihoodSource(entry.likelihood_name, partial(load_likelihood, entry)))
    return sources


def describe_sources(data: DataSettings) -> list[DataDescription]:
    """Validate and describe each entry of `data.likelihoods`, without simulating a sky or transforming a map."""
    return [source.describe_data() for source in create_sources(data)]


def needs_preparation(data: DataSettings) -> bool:
    """Return whether `load_data` computes products that the runs of a campaign should share."""
    return any(source.needs_preparation for source in create_sources(data))


def load_data(data: DataSettings, cache_directory: Path | None = None) -> JointLikelihood:
    """Load every likelihood. Expensive products are cached in `cache_directory`, if it is given."""
    return JointLikelihood(_merge_mappings(source.load_likelihoods(cache_directory) for source in create_sources(data)))


def collect_coverages(data: DataSettings) -> list[SkyCoverage]:
    """Return the coverage of every likelihood: first those that the settings declare, then those read from files."""
    return _combine_coverages(data, describe_sources(data))


def collect_nuisance_priors(data: DataSettings) -> dict[str, Prior]:
    """Validate the data and their overlaps, and return the default priors, ordered like `JointLikelihood.nuisance`."""
    descriptions = describe_sources(data)
    if not data.allow_overlap:
        check_overlap(_combine_coverages(data, descriptions))
    return merge_defaults(*(description.nuisance_priors for description in descriptions))


def collect_foreground_names(data: DataSettings) -> list[str]:
    """Return the nuisance parameters that `foregrounds = "fixed"` fixes, each once."""
    return list(dict.fromkeys(name for each in describe_sources(data) for name in each.foreground_names))


def compute_data_checksums(data: DataSettings) -> dict[str, str]:
    """Return the checksum of each likelihood's data, by the likelihood's name."""
    return _merge_mappings(source.compute_checksums() for source in create_sources(data))


def _load_with_shared_parameters(entry: DataSetSettings, data: DataSettings) -> LoadedLikelihood:
    """Load the data set of `entry`, and apply the `shared_parameters` of every data set in `data`."""
    loaded = load_likelihood(entry)
    likelihood = loaded.likelihood
    for name in (each.name for each in data.entries if isinstance(each, DataSetSettings)):
        for old_name, new_name in get_data_set(name).shared_parameters.items():
            prior = load_data_set(name).likelihood.nuisance[new_name]
            likelihood = replace_parameter(likelihood, old_name, new_name, prior)
    return replace(loaded, likelihood=likelihood)


def _combine_coverages(data: DataSettings, descriptions: Iterable[DataDescription]) -> list[SkyCoverage]:
    return [*get_declared_coverages(data), *(coverage for each in descriptions for coverage in each.coverages)]


def _merge_mappings[T](mappings: Iterable[Mapping[str, T]]) -> dict[str, T]:
    return {key: value for mapping in mappings for key, value in mapping.items()}
