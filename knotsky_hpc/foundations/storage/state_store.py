"""Typed, namespaced access to the states and task results in a checkpoint journal."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, cast

from knotsky_hpc.foundations import interrupts
from knotsky_hpc.foundations.errors import KnotskyError
from knotsky_hpc.foundations.storage.journal import EncodedValue, Journal
from knotsky_hpc.foundations.storage.serialisation import check_keys_declared, decode_state, decode_untyped_state

_STATE_INDEX = -1
"""The journal index of a state. A task result has the index of its task."""


class StaleCheckpointError(KnotskyError):
    """The computation cannot resume from the stored states. `reason` completes "Cannot resume, because ..."."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason

    def __str__(self) -> str:
        return f"Cannot resume from the checkpoint, because {self.reason}. Delete it to start again."


@dataclass(frozen=True)
class StateStore:
    """The entries of `journal` whose names start with `prefix`. It changes them in memory, and never writes the file.

    Values are held by reference until the journal is saved, so their arrays must not be modified after they are stored.
    """

    journal: Journal
    prefix: str = ""

    def with_namespace(self, namespace: str) -> StateStore:
        """Return a view of the same journal whose names are nested under `namespace`."""
        return replace(self, prefix=f"{self.prefix}{namespace}/")

    def put_state(self, name: str, state: object, drop: Iterable[str] = ()) -> None:
        """Store `state` and delete the entries named in `drop`. No signal can interrupt the change halfway."""
        with interrupts.defer_interrupts():
            for obsolete_name in drop:
                self.journal.drop_values(self.prefix + obsolete_name)
            self.journal.put_value(self.prefix + name, _STATE_INDEX, state)

    def get_state[R](self, name: str, cls: type[R]) -> R | None:
        """Return the state stored under `name` as an instance of `cls`, or None if there is none."""
        check_keys_declared(cls)
        return self.get_result(name, _STATE_INDEX, cls) if self.has_result(name, _STATE_INDEX) else None

    def put_result(self, name: str, index: int, result: object) -> None:
        """Store the result of task `index` of the map `name`."""
        with interrupts.defer_interrupts():
            self.journal.put_value(self.prefix + name, index, result)

    def has_result(self, name: str, index: int) -> bool:
        """Return whether the result of task `index` of the map `name` is stored."""
        return index in self.journal.values.get(self.prefix + name, ())

    def get_result[R](self, name: str, index: int, cls: type[R]) -> R:
        """Return a stored result. Raise StaleCheckpointError if it comes from the file and does not fit `cls`."""
        name = self.prefix + name
        values = self.journal.values[name]
        if isinstance(value := values[index], EncodedValue):
            try:
                values[index] = decode_state(value.data, cls)
            except TypeError as error:
                raise StaleCheckpointError(f'its state "{name}" does not fit this sampler ({error})') from error
        return cast("R", values[index])

    def read_untyped_states(self) -> list[Any]:
        """Return the values that come from the file and are not yet decoded, with dataclasses as dictionaries."""
        groups = (group for name, group in self.journal.values.items() if name.startswith(self.prefix))
        values = (value for group in groups for value in group.values())
        return [decode_untyped_state(value.data) for value in values if isinstance(value, EncodedValue)]
