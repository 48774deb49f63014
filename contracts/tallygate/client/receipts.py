"""What a producer holds once it has sent a request, and which event answers it."""

import asyncio
import time
from dataclasses import dataclass, field

from tallygate.errors import UnreadableEvent
from tallygate.events import Accepted, Event, Held, Refused, Rejected


@dataclass(slots=True, eq=False, weakref_slot=True)
class Trail:
    """The events seen so far for one `request_id`, whoever sent the records behind them."""

    sent_at: float = field(default_factory=time.time)
    heard_at: float = 0
    decision: Accepted | Held | Rejected | None = None
    refusals: tuple[Refused, ...] = ()
    unreadable: UnreadableEvent | None = None
    searched: bool = False
    _change: asyncio.Event | None = None

    async def changed(self) -> None:
        """An event wakes only the waiters for its own id, however many others are waiting."""
        self._change = self._change or asyncio.Event()
        await self._change.wait()

    def wake(self) -> None:
        if self._change:
            self._change.set()
            self._change = None

    def note(self, event: Event | UnreadableEvent) -> None:
        """Events may come in any order, since they are on two topics."""
        self.heard_at = time.time()
        self.wake()
        known = self.decision
        if isinstance(event, UnreadableEvent):
            self.unreadable = event
        elif isinstance(event, Refused):
            self.refusals += (event,)
        elif known is None or (
            isinstance(known, Held) and (event.type != "held" or event.attempt > known.attempt)
        ):
            self.decision = event


@dataclass(frozen=True, slots=True, eq=False)
class Receipt:
    """Kafka has this request, at this place on the request topic."""

    request_id: str
    request_hash: str
    partition: int
    offset: int
    trail: Trail = field(repr=False)

    @property
    def outcome(self) -> Event | None:
        """The latest event for this very request that the client has seen, without waiting.

        Another record may bear the same id. A decision is ours only if it is about the same
        content, and a refusal only if it names our place on the topic.
        """
        decision = self.trail.decision
        if decision is not None and decision.request_hash == self.request_hash:
            return decision
        for refusal in self.trail.refusals:
            if (refusal.partition, refusal.offset) == (self.partition, self.offset):
                return refusal
        return None
