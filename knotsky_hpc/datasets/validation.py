"""Validation of settings against the catalogue: data set names, cuts and overlaps. It imports no NumPy."""

from collections.abc import Collection, Mapping
from typing import Any

from pydantic import BaseModel

from knotsky_hpc.config import DataSettings, validate_document
from knotsky_hpc.config.data import CatalogueValidator
from knotsky_hpc.config.likelihoods import DataSetSettings
from knotsky_hpc.config.maps import MapAnalysisSettings
from knotsky_hpc.datasets.catalogue import get_data_set, get_data_sets
from knotsky_hpc.datasets.combinations import COMBINATIONS, expand_combination, find_published_combinations
from knotsky_hpc.datasets.overlap import SATELLITE_SKY, ObservableRanges, SkyCoverage, check_overlap
from knotsky_hpc.foundations.errors import KnotskyError


def validate_with_catalogue[M: BaseModel](schema: type[M], document: Mapping[str, Any], source: str) -> M:
    """Call `config.validate_document`, and also check each entry of `data.likelihoods` against the catalogue."""
    return validate_document(schema, document, source, context=_CatalogueChecks())


def select_data_set_ranges(entry: DataSetSettings) -> ObservableRanges:
    """Return the range of each observable that `entry` keeps: by its cuts, or else by the data set's default cuts."""
    data_set = get_data_set(entry.name)
    return entry.select_ranges({**data_set.ranges, **data_set.default_cuts}, entry.name)


def get_declared_coverages(data: DataSettings) -> list[SkyCoverage]:
    """Return the coverage of each entry whose sky and ranges are known without reading its files."""
    coverages = []
    for entry in data.entries:
        if isinstance(entry, MapAnalysisSettings):
            coverages.append(SkyCoverage(entry.name, SATELLITE_SKY, {"tt": (entry.lmin, entry.lmax)}))
        elif isinstance(entry, DataSetSettings):
            data_set = get_data_set(entry.name)
            ranges = {
                name: (max(low, data_set.ranges[name][0]), min(high, data_set.ranges[name][1]))
                for name, (low, high) in select_data_set_ranges(entry).items()
            }
            published = find_published_combinations(entry.name, ranges)
            coverages.append(SkyCoverage(entry.name, data_set.sky, ranges, data_set.embedded_ranges, published))
    return coverages


class _CatalogueChecks(CatalogueValidator):
    def get_data_set_names(self) -> Collection[str]:
        return [*get_data_sets(), *COMBINATIONS]

    def expand_entry(self, entry: str | DataSetSettings) -> list[str | DataSetSettings]:
        settings = DataSetSettings(name=entry) if isinstance(entry, str) else entry
        return expand_combination(settings) if settings.name in COMBINATIONS else [entry]

    def check_entry(self, entry: DataSetSettings) -> None:
        is_combination = entry.name in COMBINATIONS
        option_names = () if is_combination else get_data_set(entry.name).option_names
        if entry.point_sources is not None and "point_sources" not in option_names:
            raise KnotskyError(f"{entry.name} has no setting point_sources")
        if not is_combination:
            select_data_set_ranges(entry)

    def check_coverages(self, data: DataSettings) -> None:
        check_overlap(get_declared_coverages(data))
