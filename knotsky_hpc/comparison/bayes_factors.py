"""Log Bayes factors, and their strength on the two scales of Knotted Sky I (arXiv:1403.5849), Table 1."""

import math
from bisect import bisect_right
from dataclasses import dataclass

SCALE_THRESHOLDS = (1.0, 2.5, 5.0)
"""The values of |ln B| that separate the four categories of each scale."""
JEFFREYS_SCALE = ("inconclusive", "substantial", "strong", "decisive")
COSMOLOGY_SCALE = ("inconclusive", "weak", "significant", "strong")
VERDICT_SIGMA = 2
"""A verdict or category must hold within this many standard errors on either side of ln B."""


@dataclass(frozen=True)
class BayesFactor:
    """ln B = ln Z(model) - ln Z(baseline), and its standard error."""

    value: float
    error: float

    @classmethod
    def from_evidences(cls, evidence: tuple[float, float], baseline_evidence: tuple[float, float]) -> BayesFactor:
        """Subtract two pairs of ln Z and its error. The errors add in quadrature."""
        return cls(evidence[0] - baseline_evidence[0], math.hypot(evidence[1], baseline_evidence[1]))

    @property
    def low(self) -> float:
        """The value minus `VERDICT_SIGMA` standard errors."""
        return self.value - VERDICT_SIGMA * self.error

    @property
    def high(self) -> float:
        """The value plus `VERDICT_SIGMA` standard errors."""
        return self.value + VERDICT_SIGMA * self.error

    @property
    def verdict(self) -> str:
        """The direction of the evidence. It starts with "perhaps" if [low, high] crosses the first threshold."""
        smallest, largest = self._magnitude_range
        if smallest == 0 or largest < SCALE_THRESHOLDS[0]:
            return "inconclusive"
        direction = "favoured" if self.value > 0 else "disfavoured"
        return f"perhaps {direction}" if smallest < SCALE_THRESHOLDS[0] else direction

    def describe_strength(self, scale: tuple[str, ...]) -> str:
        """Return the category of |ln B| on `scale`, or two categories if [low, high] crosses a threshold."""
        categories = (scale[bisect_right(SCALE_THRESHOLDS, magnitude)] for magnitude in self._magnitude_range)
        return " to ".join(dict.fromkeys(categories))

    @property
    def _magnitude_range(self) -> tuple[float, float]:
        """The smallest and largest |ln B| within [low, high]."""
        return max(self.low, -self.high, 0), max(self.high, -self.low)
