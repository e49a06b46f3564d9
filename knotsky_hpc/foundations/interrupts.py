"""Convert SIGUSR1, SIGTERM and SIGINT to one exception, which is raised only where stopping is safe."""

import atexit
import signal
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass

SIGNALS = (signal.SIGUSR1, signal.SIGTERM, signal.SIGINT)
EXIT_CODE = 75
"""EX_TEMPFAIL of sysexits.h: the job has written its checkpoint, and resumes when it is run again."""


class Interrupted(BaseException):
    """A signal requested that the job stop. Like KeyboardInterrupt, it is not caught by `except Exception`."""


@dataclass
class _SignalState:
    received_signal: str | None = None
    is_raising: bool = False
    """Whether the handler raises Interrupted itself, instead of only recording the signal."""


_state = _SignalState()


def _handle_signal(number: int, _frame: object) -> None:
    # Later signals are ignored, so that they cannot interrupt the checkpoint write that the first one triggered.
    if _state.received_signal is None:
        _state.received_signal = signal.Signals(number).name
        if _state.is_raising:
            raise_if_interrupted()


def raise_if_interrupted() -> None:
    """Raise Interrupted if a signal has been received, even if a library suppressed its first exception."""
    if _state.received_signal is not None:
        raise Interrupted(f"Stopped by {_state.received_signal}.")


def install_handlers(*, raising: bool) -> None:
    """Handle `SIGNALS` for the rest of the process.

    A signal raises Interrupted immediately if `raising`, and otherwise on entry to the next `allow_interrupts` block.
    """
    _state.is_raising = raising
    for number in SIGNALS:
        signal.signal(number, _handle_signal)
        # Python removes its handlers during shutdown, when a repeated signal would replace the exit status.
        atexit.register(signal.signal, number, signal.SIG_IGN)


@contextmanager
def handle_signals() -> Iterator[None]:
    """Handle `SIGNALS` within the block, unless they are handled already or this is not the main thread."""
    if signal.getsignal(signal.SIGUSR1) is _handle_signal or threading.current_thread() is not threading.main_thread():
        yield
        return
    previous_handlers = {number: signal.signal(number, _handle_signal) for number in SIGNALS}
    try:
        yield
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
        _state.received_signal = None


def allow_interrupts() -> AbstractContextManager[None]:
    """Return a context in which a signal raises Interrupted immediately."""
    return _set_raising(True)


def defer_interrupts() -> AbstractContextManager[None]:
    """Return a context in which a signal is only recorded. It raises Interrupted once interrupts are allowed again."""
    return _set_raising(False)


@contextmanager
def _set_raising(is_raising: bool) -> Iterator[None]:
    was_raising, _state.is_raising = _state.is_raising, is_raising
    try:
        if is_raising:
            raise_if_interrupted()
        yield
    except Exception:
        # The error may result from a signal: compiled code can convert Interrupted, and a child process can be killed.
        if is_raising:
            raise_if_interrupted()
        raise
    finally:
        _state.is_raising = was_raising
    if was_raising and not is_raising:
        raise_if_interrupted()
