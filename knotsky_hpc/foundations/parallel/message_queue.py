"""Non-blocking messages between MPI ranks, with waits that sleep instead of busy-waiting."""

import math
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from knotsky_hpc.foundations import interrupts

if TYPE_CHECKING:
    from mpi4py import MPI

MIN_SLEEP_SECONDS, MAX_SLEEP_SECONDS = 3e-5, 5e-3
SLEEP_FRACTION = 0.03
"""Each sleep lasts this fraction of the time waited so far, which bounds both the latency and the cost of polling."""
MAX_TESTS_PER_POLL = 64
"""One MPI_Test may transfer only one fragment of a large message, so each poll calls it up to this many times."""


@dataclass(frozen=True)
class MpiMessage:
    """An incoming message: the sender's rank, the MPI tag and the receive buffer."""

    source: int
    tag: int
    body: bytearray


class MessageQueue:
    """The pending sends and receives on `communicator`. Messages from one rank are delivered in the order sent.

    Attributes
    ----------
    probed
        Messages whose transfer has started. A large one may complete only when its sender next calls MPI.
    received
        Messages whose transfer is complete. The caller removes the entries of both queues.
    """

    def __init__(self, communicator: MPI.Intracomm) -> None:
        from mpi4py import MPI

        self.probed: deque[MpiMessage] = deque()
        self.received: deque[MpiMessage] = deque()
        self._communicator = communicator
        self._incoming: list[tuple[MPI.Request, MpiMessage]] = []
        self._outgoing: list[tuple[MPI.Request, int]] = []
        self._status = MPI.Status()

    def send_message(self, rank: int, tag: int, body: bytes = b"") -> None:
        """Start sending `body` to `rank`, and return immediately."""
        with interrupts.defer_interrupts():
            self._outgoing.append((self._communicator.Isend(body, rank, tag), rank))

    def get_pending_destinations(self) -> set[int]:
        """Return the ranks to which a send is incomplete."""
        return {rank for _, rank in self._outgoing}

    def advance_transfers(self) -> None:
        """Start receiving any new messages, and make progress on the pending transfers, without blocking."""
        probe = self._communicator.Improbe
        with interrupts.defer_interrupts():
            # A failed probe lets the library process incoming messages, which only the next probe can match.
            while handle := probe(status=self._status) or probe(status=self._status):
                message = MpiMessage(self._status.source, self._status.tag, bytearray(self._status.count))
                self._incoming.append((handle.Irecv(message.body), message))
                self.probed.append(message)
            for request, _ in (*self._incoming[:1], *self._outgoing[:1]):
                for _ in range(MAX_TESTS_PER_POLL):
                    if request.Test():
                        break
            self._outgoing = [(request, rank) for request, rank in self._outgoing if not request.Test()]
            self._deliver_messages()

    def wait_until(self, condition: Callable[[], object], timeout_seconds: float = math.inf) -> bool:
        """Advance the transfers until `condition()` is true. Return False if `timeout_seconds` pass first."""
        start = time.monotonic()
        while True:
            self.advance_transfers()
            if condition():
                return True
            if (elapsed := time.monotonic() - start) > timeout_seconds:
                return False
            # MPI's blocking calls busy-wait, which would take a core from the workers.
            time.sleep(min(max(SLEEP_FRACTION * elapsed, MIN_SLEEP_SECONDS), MAX_SLEEP_SECONDS))

    def _deliver_messages(self) -> None:
        """Move each completed message to `received`, unless an earlier one from the same rank is incomplete."""
        incoming, self._incoming = self._incoming, []
        blocked_sources: set[int] = set()
        for request, message in incoming:
            if message.source not in blocked_sources and request.Test():
                self.received.append(message)
            else:
                blocked_sources.add(message.source)
                self._incoming.append((request, message))
