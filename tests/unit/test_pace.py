"""An endpoint's limits, with the time given rather than waited for."""

from tallygate_worker.models.throttle import Pace


def test_departures_are_evenly_spaced_and_a_canary_goes_ahead_but_still_counts():
    pace = Pace(8, requests_per_minute=30)
    assert [pace.book(100) for _ in range(3)] == [100, 102, 104]
    assert pace.book(101, first=True) == 101
    assert pace.book(101) == 108
    assert pace.book(500) == 500


def test_a_burst_of_429s_cuts_once_and_successes_win_the_limit_back():
    pace = Pace(100, None)
    for _ in range(50):
        pace.throttled(sent_at=10, now=11, active=100, retry_after_s=30)
    assert pace.concurrency == 70
    assert 41 <= pace.book(11, first=True) <= 41.02

    pace.throttled(sent_at=42, now=43, active=10, retry_after_s=10**9)
    assert pace.concurrency == 7
    assert pace.resume_at < 43 + 3601

    for _ in range(1000):
        pace.completed()
    assert pace.concurrency == 100
