"""Standard streams on which a failed write cannot abort a command or print a traceback."""

import errno
import io
import os
import sys
from collections.abc import Buffer


class GuardedOutput(io.FileIO):
    """A file descriptor that records its first write error in `error`, and discards all output after it."""

    error: OSError | None = None

    def write(self, data: Buffer, /) -> int:
        """Write `data`, or discard it and report it as written."""
        if self.error is None:
            try:
                return super().write(data)
            except OSError as error:
                self.error = error
        return memoryview(data).nbytes


def guard_standard_streams() -> GuardedOutput | None:
    """Replace `sys.stdout` and `sys.stderr` with guarded streams, unless the caller has redirected them.

    Returns
    -------
    The guard of standard output, for `describe_output_error`.
    """
    # The next file to be opened would reuse a closed standard descriptor, and receive the output of C libraries.
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    _guard_stream("stderr", 2)
    return _guard_stream("stdout", 1)


def _guard_stream(name: str, descriptor: int) -> GuardedOutput | None:
    original = getattr(sys, f"__{name}__")
    if getattr(sys, name) is not original:
        return None
    guard = GuardedOutput(descriptor, "w", closefd=False)
    stream = io.TextIOWrapper(
        io.BufferedWriter(guard),
        encoding=original.encoding if original else "utf-8",
        errors="backslashreplace",
        line_buffering=original is not None and (original.line_buffering or original.write_through),
    )
    setattr(sys, name, stream)
    return guard


def describe_output_error(guard: GuardedOutput | None) -> str | None:
    """Flush standard output, and return None if all of it was written.

    Otherwise return a message, which is empty for a pipe whose reader has exited, as `head` does.
    """
    sys.stdout.flush()
    if guard is None or guard.error is None:
        return None
    return "" if guard.error.errno == errno.EPIPE else f"Cannot write to standard output: {guard.error.strerror}."
