"""Detection of likelihoods that count the same modes twice. Validation of settings uses it, so it imports no NumPy."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations, permutations

from knotsky_hpc.foundations.errors import KnotskyError

type ObservableRanges = Mapping[str, tuple[float, float]]
"""The inclusive range of each observable: multipoles for a CMB spectrum, and k in h/Mpc for the matter spectrum."""

SATELLITE_SKY = "wide"
"""The sky of WMAP and Planck. The fields of ACT and SPT share many of its modes, so they count as the same sky."""


@dataclass(frozen=True)
class SkyCoverage:
    """The modes that one likelihood of an analysis measures."""

    name: str
    sky: str
    """A label of the survey area. Likelihoods with different labels are treated as independent."""
    ranges: ObservableRanges
    embedded_ranges: ObservableRanges = field(default_factory=dict)
    """Other measurements that the likelihood has been marginalised with, and so already contains."""
    published_combinations: frozenset[str] = frozenset()
    """The published combinations that contain these modes. Likelihoods that share one may overlap."""


def check_overlap(coverages: Sequence[SkyCoverage]) -> None:
    """Raise `KnotskyError` if two likelihoods on one sky measure or contain one spectrum over intersecting ranges."""
    for first, second in combinations(coverages, 2):
        if first.published_combinations & second.published_combinations:
            continue
        if first.sky == second.sky and (overlap := next(_intersect_ranges(first.ranges, second.ranges), None)):
            spectrum, low, high = overlap
            variable = "k" if spectrum == "pk" else "l"
            raise KnotskyError(
                f'"{first.name}" and "{second.name}" both measure {spectrum.upper()} at {variable} = {low:g} to '
                f"{high:g}, which would count the same sky twice. Keep one, or cut them to disjoint ranges."
            )
    for first, second in permutations(coverages, 2):
        if first.sky == second.sky and (overlap := next(_intersect_ranges(first.embedded_ranges, second.ranges), None)):
            raise KnotskyError(
                f'"{first.name}" is marginalised with the measured {overlap[0].upper()}, and "{second.name}" would '
                "count the same sky twice. Use the likelihood's version for combinations with CMB spectra."
            )


def _intersect_ranges(first: ObservableRanges, second: ObservableRanges) -> Iterator[tuple[str, float, float]]:
    """Yield (observable, low, high) for each intersection that is not empty."""
    for name in (each for each in first if each in second):
        lows, highs = zip(first[name], second[name], strict=True)
        if max(lows) <= min(highs):
            yield name, max(lows), min(highs)
