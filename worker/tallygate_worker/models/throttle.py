"""How many calls an endpoint gets at once, and how soon."""

import random
from collections import Counter

from tallygate_worker.outages import backoff

LONGEST_STOP_S = 1
"""How long 429s can stop all calls. A longer stop takes a canary that is throttled too."""
_FIRST_FEW = 4
_MOST_THROTTLED_KEPT = 10_000
_REPLAYS_BOOK_AHEAD_S = 0.05


class Pace:
    """The limits in force. 429s cut them and each completion raises them. Given the time.

    A provider may throttle one request for ever. So a 429 counts only if it is one of its
    request's first few, and another request has just had such a one too.
    """

    def __init__(self, max_concurrency: int, requests_per_minute: float | None) -> None:
        self.concurrency = float(max_concurrency)
        self.resume_at = 0.0
        self._ceiling = max_concurrency
        self._gap_s = 60 / requests_per_minute if requests_per_minute else 0
        self._next_departure = 0.0
        self._cut_at = 0.0
        self._cuts_in_a_row = 0
        self._throttled: Counter[str] = Counter()
        self._last_throttled: tuple[str, float] | None = None
        self._completed_since = True

    def book(self, now: float, *, first: bool = False) -> float:
        """Take the next departure, or one before all that are booked, and give its time."""
        departure = max(now, self.resume_at, 0 if first else self._next_departure)
        self._next_departure = max(departure, self._next_departure) + self._gap_s
        return departure

    def room_for_replays(self, now: float, under_way: int) -> int:
        """How many more can start without a live call having to queue behind them."""
        room = max(1, int(self.concurrency) // 4) - under_way
        free_s = now + _REPLAYS_BOOK_AHEAD_S - max(now, self._next_departure, self.resume_at)
        if free_s < 0:
            return 0
        return min(room, 1 + int(free_s / self._gap_s)) if self._gap_s else room

    def completed(self, call_id: str) -> None:
        self._throttled.pop(call_id, None)
        self._completed_since = True
        self._cuts_in_a_row = 0
        # One more call for each round trip, or a tenth more once that is faster.
        step = max(1 / self.concurrency, 0.1)
        self.concurrency = min(self._ceiling, self.concurrency + step)

    def throttled(
        self, call_id: str, *, sent_at: float, now: float, active: int, retry_after_s: float | None
    ) -> bool:
        """Gives whether it counted."""
        if len(self._throttled) >= _MOST_THROTTLED_KEPT:
            self._throttled.clear()
        self._throttled[call_id] += 1
        if self._throttled[call_id] > _FIRST_FEW:
            return False
        other, other_at = self._last_throttled or (call_id, now)
        alone = other == call_id or (self._completed_since and now - other_at > LONGEST_STOP_S)
        self._last_throttled, self._completed_since = (call_id, now), False
        if alone:
            return False
        # Calls that were already under way all report the same excess, which counts once.
        if sent_at >= self._cut_at:
            self._cut_at = now
            self._cuts_in_a_row += 1
            self.concurrency = max(1, 0.7 * min(self.concurrency, active))
        if retry_after_s:
            wait_s = min(retry_after_s, LONGEST_STOP_S) + random.uniform(0, 0.02)
        else:
            wait_s = backoff(max(1, self._cuts_in_a_row), first_s=0.1, longest_s=LONGEST_STOP_S)
        self.resume_at = max(self.resume_at, now + wait_s)
        return True
