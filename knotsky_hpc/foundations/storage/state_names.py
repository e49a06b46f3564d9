"""The names under which a checkpoint stores states, task results and namespaces. The strings never change."""

from enum import StrEnum

SAMPLER_REVISION = 1
"""Increment it when the sampler or the verification can no longer continue from the states that it stored before."""


class StateName(StrEnum):
    """The stored names. A `*_PREFIX` is followed by a space and an index, and a `*_SUFFIX` follows a count."""

    ATTEMPT_PREFIX = "attempt"
    PRIOR_DRAW_PREFIX = "prior"
    NESTED_RUN = "points"
    NESTED_BLOCKS = "blocks"
    MODE_SEARCH = "scouts"
    PEAK_SEARCH = "peaks"
    PROFILES = "profiles"
    CHAINS = "chains"
    GENERATION = "generation"
    VERIFICATION_SUFFIX = "draws"

    MULTINEST = "multinest"
    MULTINEST_RUN = "scan"
    MULTINEST_PAGE_PREFIX = "page"
    MULTINEST_REQUEST_PREFIX = "ahead"

    CROSS_VALIDATION = "cross-validating"
    PRELIMINARY_RUN = "locating"
    TABLE_BUILD = "tables"
    TABLE_SAMPLES_PREFIX = "samples"
    EMULATOR_CALIBRATIONS = "anchors"
    TABLE_ROWS = "rows"
    TABLE_BLOCKS = "blocks"
    TABLE_CHECK = "check"

    NULL_SKIES = "skies"
    NULL_SPECTRA = "pool"
    NULL_DIFFERENCES = "differences"
