"""Published combinations of data sets. Settings are validated against them, so this module imports no NumPy."""

import math
from collections.abc import Mapping

from knotsky_hpc.config.likelihoods import DataSetSettings
from knotsky_hpc.datasets.catalogue import get_data_set
from knotsky_hpc.datasets.overlap import ObservableRanges
from knotsky_hpc.foundations.errors import KnotskyError

type Combination = Mapping[str, Mapping[str, int]]
"""By data set, the lmax of each spectrum that the combination cuts."""

_P_ACT_SPECTRA: Combination = {
    "planck2018.lite_TTTEEE": {"tt": 1000, "te": 600, "ee": 600},
    "act_dr6.TTTEEE": {},
    "planck2018.lowl_TT": {},
}

COMBINATIONS: Mapping[str, Combination] = {
    "Planck2018": {f"planck2018.{name}": {} for name in ("lite_TTTEEE", "lowl_TT", "lowl_EE", "lensing")},
    "ACT": {"act_dr6.TTTEEE": {}, "planck_sroll2.lowl_EE": {}},
    "P-ACT": {**_P_ACT_SPECTRA, "planck_sroll2.lowl_EE": {}},
    "CMB-SPA": {**_P_ACT_SPECTRA, "spt3g_d1.TTTEEE": {}, "act_planck_spt.lensing": {}},
}
"""The combinations that `data.likelihoods` and `knotsky data` accept by name."""

# The authors of each of these treat its data sets as independent.
_PUBLISHED_COMBINATIONS: Mapping[str, Combination] = {
    **COMBINATIONS,
    "SPT-3G D1, ACT and Planck lensing": {"spt3g_d1.lensing": {}, "act_planck.lensing": {}},
}


def expand_combination(entry: DataSetSettings) -> list[str | DataSetSettings]:
    """Return the entries of `data.likelihoods` for which a combination stands.

    Parameters
    ----------
    entry
        It names one of `COMBINATIONS`. Its cuts narrow the published ones, and remove a data set that they leave empty.

    Raises
    ------
    KnotskyError
        If a cut names a spectrum that the combination lacks, or the cuts remove every data set.
    """
    members = {name: _get_published_ranges(name, lmax) for name, lmax in COMBINATIONS[entry.name].items()}
    unlimited = {spectrum: (0, math.inf) for ranges in members.values() for spectrum in ranges}
    limits = entry.select_ranges(unlimited, entry.name)
    entries = []
    for name, ranges in members.items():
        kept = {}
        for spectrum in filter(limits.__contains__, ranges):
            lows, highs = zip(ranges[spectrum], limits[spectrum], strict=True)
            if max(lows) <= min(highs):
                kept[spectrum] = max(lows), min(highs)
        if kept:
            entries.append(_create_entry(name, kept))
    if not entries:
        raise KnotskyError(f"{entry.name}: the cuts leave none of its data sets.")
    return entries


def find_published_combinations(name: str, ranges: ObservableRanges) -> frozenset[str]:
    """Return the published combinations that contain all of the data set `name` that `ranges` keep.

    Parameters
    ----------
    name
        A data set of the catalogue.
    ranges
        The range of each of its spectra, after any cuts.
    """
    return frozenset(
        label
        for label, members in _PUBLISHED_COMBINATIONS.items()
        if name in members
        and all(high <= members[name].get(spectrum, math.inf) for spectrum, (_, high) in ranges.items())
    )


def _get_published_ranges(name: str, lmax: Mapping[str, int]) -> ObservableRanges:
    return {spectrum: (low, lmax.get(spectrum, high)) for spectrum, (low, high) in get_data_set(name).ranges.items()}


def _create_entry(name: str, ranges: ObservableRanges) -> str | DataSetSettings:
    """Return the entry that cuts the data set `name` to `ranges`, with only the keys that change anything."""
    uncut = get_data_set(name).ranges
    cuts = {
        "lmin": {key.upper(): int(low) for key, (low, _) in ranges.items() if low > uncut[key][0]},
        "lmax": {key.upper(): int(high) for key, (_, high) in ranges.items() if high < uncut[key][1]},
        "spectra": [key.upper() for key in ranges] if len(ranges) < len(uncut) else [],
    }
    table = {key: value for key, value in cuts.items() if value}
    return DataSetSettings.model_validate({"name": name, **table}) if table else name
