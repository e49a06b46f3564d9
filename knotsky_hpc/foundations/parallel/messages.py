"""The protocol between the master and its workers. Only `ReplyMessage` goes from a worker to the master."""

import pickle
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class SharedValueMessage:
    """A value for the worker to cache under `key`."""

    key: int
    value: object


@dataclass(frozen=True)
class TaskBatchMessage:
    """Pairs (index, task), each to be run as `function(shared, task)` with the shared value cached under `key`.

    The worker evicts the shared values whose keys are not in `live_keys`.
    """

    function: Callable[[Any, Any], object]
    key: int
    live_keys: tuple[int, ...]
    tasks: Sequence[tuple[int, object]]


@dataclass(frozen=True)
class WarmUpMessage:
    """A function for the worker to call immediately, with no reply."""

    function: Callable[[], object]


@dataclass(frozen=True)
class FinishMessage:
    """The end of the job, with the `result` that every rank returns."""

    result: object


@dataclass(frozen=True)
class ReplyMessage:
    """The value or the error of task `index`, and the worker's CPU time in this job so far."""

    index: int
    value: object
    error: BaseException | None
    cpu_seconds: float


def serialise_message(
    message: SharedValueMessage | TaskBatchMessage | WarmUpMessage | FinishMessage | ReplyMessage,
) -> bytes:
    """Return bytes for `pickle.loads`. cloudpickle includes the functions and classes of a script or a notebook."""
    import cloudpickle

    return bytes(cloudpickle.dumps(message, pickle.HIGHEST_PROTOCOL))
