"""Knotsky tests whether the CMB needs more than a power-law primordial spectrum."""

from typing import TYPE_CHECKING

from knotsky_hpc.foundations.version import __version__

if TYPE_CHECKING:
    from knotsky_hpc.foundations.errors import KnotskyError
    from knotsky_hpc.results.result import Result
    from knotsky_hpc.results.samples import Samples
    from knotsky_hpc.run.analysis import Analysis

__all__ = ["Analysis", "KnotskyError", "Result", "Samples", "__version__"]

_MODULE_BY_NAME = {
    "Analysis": "run.analysis",
    "Result": "results.result",
    "Samples": "results.samples",
    "KnotskyError": "foundations.errors",
}


def __getattr__(name: str) -> object:
    # The numerical libraries take seconds to import, which `knotsky --help` must not pay.
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from importlib import import_module

    return getattr(import_module(f"{__name__}.{_MODULE_BY_NAME[name]}"), name)
