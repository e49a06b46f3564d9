"""Run an external program that may hang or crash, and describe its failure."""

import signal
import subprocess
import textwrap
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

_TERMINATION_TIMEOUT_SECONDS = 2.0


@dataclass(frozen=True)
class ProgramResult:
    """The outcome of `run_program`.

    Attributes
    ----------
    output
        The standard output.
    failure
        A one-line cause of the failure, or None if the exit status is 0.
    error_output
        After a positive exit status, the standard error, or the standard output if that is empty.
    """

    output: str
    failure: str | None
    error_output: str = ""


def run_program(
    command: Sequence[str], timeout_seconds: float, environment: Mapping[str, str] | None = None
) -> ProgramResult:
    """Run `command` with no standard input. A missing program, a timeout or a crash is returned, never raised."""
    try:
        process = subprocess.Popen(
            command,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            errors="replace",
        )
    except OSError as error:
        return ProgramResult("", f"{command[0]}: {error.strerror}")
    with process:
        try:
            stdout, stderr = process.communicate(timeout=timeout_seconds)
        except subprocess.TimeoutExpired:
            return ProgramResult("", f"timed out after {timeout_seconds:.0f} s")
        finally:
            # SIGTERM comes first, because an MPI launcher that receives SIGKILL leaves its ranks running.
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(_TERMINATION_TIMEOUT_SECONDS)
            process.kill()
    if process.returncode == 0:
        return ProgramResult(stdout, None)
    exit_description = f"it {describe_exit_status(process.returncode)}"
    if process.returncode < 0:
        return ProgramResult(stdout, exit_description)
    return ProgramResult(stdout, _summarise_error(stderr or stdout) or exit_description, (stderr or stdout).strip())


def describe_exit_status(status: int) -> str:
    """Return a predicate such as "exited with status 1" for a `Popen.returncode`."""
    if status < 0:
        return f"was terminated by signal {-status}, {signal.strsignal(-status)}"
    return f"exited with status {status}"


def _summarise_error(text: str) -> str:
    """Return the start of an error message, without traceback frames or Open MPI's separator lines."""
    lines = (line for line in text.splitlines() if line.strip("-=") and not line.startswith(("Traceback", " ")))
    return textwrap.shorten(" ".join(lines), 200, placeholder=" ...")
