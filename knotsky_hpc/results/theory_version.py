"""The version of the theory with which a result or a checkpoint was computed."""

from importlib.metadata import version
from typing import Annotated, Self

from knotsky_hpc.foundations.storage.formats import JsonRecord, stored_as

THEORY_REVISION = 1
"""Increment it when a change to the code moves ln L while the emulator, CLASS and the settings stay the same."""

# The shipped emulator and the CLASS of version 0.1.0, whose files have no theory_version.
_UNRECORDED_EMULATOR = "fd480977f08efd9aa0d733ab750c8f14ab4da230708641b3299f1ea78a1d749b"
_UNRECORDED_CLASS_VERSION = "3.4.5.0"


class TheoryVersion(JsonRecord):
    """All that determines the predicted spectra. Evidences compare, and a checkpoint resumes, only if it is equal.

    `emulator` is the checksum of the shipped emulator, or of `theory.table`. An emulator that a run builds for itself
    does not count, since it is verified against the same CLASS.
    """

    revision: Annotated[int, stored_as("revision")]
    emulator: Annotated[str, stored_as("emulator")]
    class_version: Annotated[str, stored_as("class_version")]
    nonlinear: Annotated[str, stored_as("nonlinear")]

    @classmethod
    def from_installed(cls, emulator_checksum: str, nonlinear: str) -> Self:
        """Return the version of a run that starts now, on the emulator with `emulator_checksum`."""
        return cls(
            revision=THEORY_REVISION, emulator=emulator_checksum, class_version=version("classy"), nonlinear=nonlinear
        )

    @classmethod
    def from_unrecorded(
        cls, user_emulator_checksum: str | None, nonlinear: str, class_version: str = _UNRECORDED_CLASS_VERSION
    ) -> Self:
        """Return the version of a run of Knotsky 0.1.0. `user_emulator_checksum` is None for the shipped emulator."""
        emulator = user_emulator_checksum or _UNRECORDED_EMULATOR
        return cls(revision=1, emulator=emulator, class_version=class_version, nonlinear=nonlinear)
