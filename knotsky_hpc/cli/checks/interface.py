"""The result of a check, and the conversion of exceptions to results."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal

from knotsky_hpc.foundations.errors import KnotskyError

REINSTALL_HINT = "Install Knotsky again in a new virtual environment: `pip install --constraint requirements.lock .`"


@dataclass(frozen=True)
class CheckResult:
    """One line of the output. A "note" is a missing option or a slow setup, and only a "FAULT" sets the exit code."""

    status: Literal["ok", "note", "FAULT"]
    message: str
    hint: str = ""


def run_check(check: Callable[[], Iterable[CheckResult]]) -> list[CheckResult]:
    """Return the results of `check`. An exception becomes a fault, so that the other checks still run."""
    results: list[CheckResult] = []
    try:
        results.extend(check())
    except KnotskyError as error:
        results.append(CheckResult("FAULT", str(error)))
    except Exception as error:
        results.append(CheckResult("FAULT", f"The check raised {format_root_cause(error)}", REINSTALL_HINT))
    return results


def format_root_cause(error: BaseException) -> str:
    """Format the first exception of the chain as one line. NumPy wraps its import errors in a page of text."""
    return (
        format_root_cause(error.__cause__)
        if error.__cause__
        else f"{type(error).__name__}: {' '.join(str(error).split())}"
    )
