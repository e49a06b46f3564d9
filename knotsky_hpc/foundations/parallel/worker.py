"""A worker's loop: receive messages, run tasks and send replies."""

import pickle
import traceback
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Protocol

from knotsky_hpc.foundations import interrupts
from knotsky_hpc.foundations.errors import KnotskyError
from knotsky_hpc.foundations.parallel.messages import (
    FinishMessage,
    ReplyMessage,
    SharedValueMessage,
    TaskBatchMessage,
    WarmUpMessage,
    serialise_message,
)
from knotsky_hpc.foundations.parallel.resources import get_process_cpu_seconds


class MasterConnection(Protocol):
    """A worker's connection to the master. It raises SystemExit once the master has shut down."""

    def send_message(self, message: bytes) -> None:
        """Send `message` to the master."""

    def receive_message(self, wait: bool) -> bytes | None:
        """Return the master's next message, or None if there is none and `wait` is false."""


def run_worker(connection: MasterConnection, cpu_start: float) -> object:
    """Run the master's tasks until the job finishes, and return its result.

    Replies report this process's CPU time in excess of `cpu_start` seconds.
    """
    shared_values: dict[int, object] = {}
    queue: deque[tuple[TaskBatchMessage, int, object]] = deque()
    while True:
        data = connection.receive_message(wait=not queue)
        if data is None:
            batch, index, task = queue.popleft()
            connection.send_message(_run_task(batch.function, shared_values[batch.key], index, task, cpu_start))
            continue
        match message := pickle.loads(data):
            case SharedValueMessage():
                shared_values[message.key] = message.value
            case TaskBatchMessage():
                shared_values = {key: value for key, value in shared_values.items() if key in message.live_keys}
                queue.extend((message, index, task) for index, task in message.tasks)
            case WarmUpMessage():
                # A task that depends on the warm-up will raise the same error, and that one reaches the master.
                with suppress(Exception):
                    message.function()
            case FinishMessage():
                return message.result


def _run_task(
    function: Callable[[Any, Any], object], shared: object, index: int, task: object, cpu_start: float
) -> bytes:
    """Return the serialised `ReplyMessage` of one task."""
    # A signal stops only the task: if a rank exited, the launcher would kill the master before its checkpoint.
    try:
        with interrupts.allow_interrupts():
            value = function(shared, task)
        return serialise_message(ReplyMessage(index, value, None, get_process_cpu_seconds() - cpu_start))
    except BaseException as error:
        reply = ReplyMessage(index, None, _make_picklable(error), get_process_cpu_seconds() - cpu_start)
        return serialise_message(reply)


def _make_picklable(error: BaseException) -> BaseException:
    """Return a copy of `error` that the master can raise. An unexpected error gets the worker's traceback as a note."""
    traceback_text = "".join(traceback.format_exception(error)).rstrip()
    try:
        error = pickle.loads(pickle.dumps(error))
    except Exception:
        error = RuntimeError(f"{type(error).__name__}: {error}")
    if not isinstance(error, KnotskyError | interrupts.Interrupted):
        error.add_note(f"On a worker:\n{traceback_text}")
    return error
