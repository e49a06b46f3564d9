"""The `power_law` field of result.json, and the test of whether a prior truncates a power law."""

import math
import re
from collections.abc import Mapping
from statistics import NormalDist
from typing import Annotated, Any, Literal

from pydantic import Field

from knotsky_hpc.foundations.storage.formats import JsonRecord, stored_as

LN_PIVOT = math.log(0.05)
MAX_EXCLUDED_FRACTION = 0.05
"""A prior that excludes more of the power law's posterior than this truncates it."""
MAX_CONSTRAINED_SD = {"ln_A_s": 0.24, "n_s": 0.08}
"""A fifth of the default ranges. Data constrain the power law if both standard deviations are smaller."""

type Nesting = Literal["power_law", "nested", "other_priors", "other_tensors", "not_nested"]
"""How a spectrum, within its prior, relates to the power law.

- "power_law": it is a power law at every point of the prior.
- "nested": it contains the power law, with the same `ln_A_s` and `n_s`.
- "other_priors": it contains power laws, but not through parameters that it shares with its baseline.
- "other_tensors": it would be nested, but it returns tensors and has no argument `r` that gives its baseline any.
- "not_nested": it contains no power law.
"""


class PowerLawFit(JsonRecord):
    """Moments of the posterior of a power law whose amplitude and index have effectively unbounded priors."""

    ln_A_s: Annotated[float, stored_as("ln_A_s")]
    ln_A_s_sd: Annotated[float, stored_as("ln_A_s_sd")]
    n_s: Annotated[float, stored_as("n_s")]
    n_s_sd: Annotated[float, stored_as("n_s_sd")]
    correlation: Annotated[float, stored_as("correlation")]

    @property
    def is_constrained(self) -> bool:
        """Whether the data constrain both parameters to better than `MAX_CONSTRAINED_SD`."""
        return self.ln_A_s_sd < MAX_CONSTRAINED_SD["ln_A_s"] and self.n_s_sd < MAX_CONSTRAINED_SD["n_s"]

    def compute_marginal(self, lnk: float | None) -> NormalDist:
        """Return the posterior of A = ln_A_s + (n_s - 1) ln(k / 0.05) at `lnk`, or that of n_s if `lnk` is None."""
        if lnk is None:
            return NormalDist(self.n_s, self.n_s_sd)
        lever_arm = lnk - LN_PIVOT
        tilt_sd = lever_arm * self.n_s_sd
        variance = self.ln_A_s_sd**2 + 2 * self.correlation * self.ln_A_s_sd * tilt_sd + tilt_sd**2
        return NormalDist(self.ln_A_s + (self.n_s - 1) * lever_arm, math.sqrt(max(variance, 1e-20)))

    def compute_excluded_fraction(self, lnk: float | None, low: float, high: float) -> float:
        """Return the fraction of `compute_marginal(lnk)` outside [low, high]."""
        marginal = self.compute_marginal(lnk)
        return 1 - marginal.cdf(high) + marginal.cdf(low)

    def is_truncated(self, lnk: float | None, low: float, high: float) -> bool:
        """Whether the range [low, high] truncates `compute_marginal(lnk)`.

        Where the data do not constrain the power law, every range excludes much of its posterior. A range then counts
        only if the mean lies more than one standard deviation outside it.
        """
        if self.is_constrained:
            return self.compute_excluded_fraction(lnk, low, high) > MAX_EXCLUDED_FRACTION
        marginal = self.compute_marginal(lnk)
        return not low - marginal.stdev < marginal.mean < high + marginal.stdev


class PowerLawRecord(JsonRecord):
    """How the model and the priors of a run relate to the power law, for comparisons with a baseline."""

    nesting: Annotated[Nesting, stored_as("nesting")]
    fit: Annotated[PowerLawFit | None, stored_as("fit")] = None
    """None if the spectrum has no parameter of the power law, or if no emulator covers the data before the run."""
    widened: Annotated[dict[str, tuple[float, float]], stored_as("widened")] = Field(default_factory=dict)
    """The default range of each parameter whose prior was widened. `Result.priors` has the range that was used."""
    shared_parameters: Annotated[tuple[str, ...], stored_as("shared_parameters")] = ()
    """The spectrum's arguments that are cosmological or nuisance parameters. Its baseline has them too."""

    def describe_widening(self, priors: Mapping[str, Any]) -> str:
        """Return a note such as "default range of A widened to [-2, 5.1]" from `Result.priors`, or "" for none."""
        names = {re.sub(r"^A_\d+$", "A", name): name for name in self.widened}
        return "; ".join(
            f"default range of {label} widened to [{priors[name]['low']:g}, {priors[name]['high']:g}]"
            for label, name in names.items()
        )
