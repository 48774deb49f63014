"""An endpoint's limits, with the time given rather than waited for."""

from tallygate_worker.models.throttle import Pace


def test_departures_are_evenly_spaced_and_a_canary_goes_ahead_but_still_counts():
    pace = Pace(8, requests_per_minute=30)
    assert [pace.book(100) for _ in range(3)] == [100, 102, 104]
    assert pace.book(101, first=True) == 101
    assert pace.book(101) == 108
    assert pace.book(500) == 500


def throttle(pace, call_id, now, active=100, retry_after_s=0.5):
    return pace.throttled(
        call_id, sent_at=now - 0.5, now=now, active=active, retry_after_s=retry_after_s
    )


def test_a_burst_of_429s_cuts_once_and_successes_win_the_limit_back():
    pace = Pace(100, None)
    for number in range(50):
        throttle(pace, str(number), 11)
    assert pace.concurrency == 70
    assert pace.book(11, first=True) >= 11.5

    throttle(pace, "later", 43, active=10, retry_after_s=10**9)
    assert pace.concurrency == 7
    assert pace.resume_at < 44.1

    for _ in range(1000):
        pace.completed("any")
    assert pace.concurrency == 100


def test_the_429s_of_one_request_slow_no_other():
    pace = Pace(100, None)
    for second in range(1, 20):
        assert not throttle(pace, "poison", second)
    assert (pace.concurrency, pace.book(19)) == (100, 19)
