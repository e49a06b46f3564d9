"""The entry point: run a command, and convert each kind of failure to a message and an exit code."""

import gc
import logging
import sys
from typing import NoReturn

from knotsky_hpc.cli.streams import describe_output_error, guard_standard_streams
from knotsky_hpc.foundations import caches, interrupts, parallel
from knotsky_hpc.foundations.errors import KnotskyError


def main() -> None:
    """Run the command in `sys.argv`, and exit with its code."""
    output_guard = guard_standard_streams()
    try:
        parallel.catch_signals()
        caches.configure_cache_directories()
        logging.basicConfig(format="%(message)s", level=logging.WARNING)

        from knotsky_hpc.cli.app import app

        app(prog_name="knotsky")
    except SystemExit as request:
        if (message := describe_output_error(output_guard)) is not None:
            _exit_with_message(message, request.code or 1)
        raise
    except KnotskyError as error:
        _exit_with_message(str(error), 1)
    except interrupts.Interrupted:
        _exit_with_message(
            "Stopped. All completed work is saved: run the same command again to resume.", interrupts.EXIT_CODE
        )
    finally:
        # Skip the search for reference cycles at exit: the memory is released anyway.
        gc.freeze()


def _exit_with_message(message: str, code: int | str) -> NoReturn:
    if message:
        print(message, file=sys.stderr, flush=True)
    sys.exit(code)
