"""[sampler.multinest]: the options of MultiNest (Feroz, Hobson & Bridges 2009)."""

from typing import Literal

from pydantic import Field

from knotsky_hpc.config.section import SettingsSection

MultiNestEstimator = Literal["refined", "nested", "importance"]
"""Knotsky's refinement of MultiNest's samples, MultiNest's nested sampling sum, or its importance nested sampling."""


class MultiNestSettings(SettingsSection):
    """[sampler.multinest]: the evidence estimator, and MultiNest's own parameters."""

    format_1_keys = "estimator efficiency tolerance"

    estimator: MultiNestEstimator | None = None
    """The default depends on `sampler.method`."""
    efficiency: float = Field(default=0.3, ge=1e-4, le=1)
    """MultiNest's `efr`: the bounding ellipsoids enclose at least the remaining prior volume divided by this."""
    tolerance: float = Field(default=0.5, ge=1e-4, le=10)
    """MultiNest's `tol`: sampling stops when the live points could add less than this to ln Z."""
