"""A worker reads ahead only as far as its recent pace warrants."""

from tallygate_worker.judging.capacity import Capacity


class Clock:
    now = 1000.0

    def __call__(self):
        return self.now


def after(per_second, count, most=100):
    clock = Clock()
    room = Capacity(most, clock)
    for _ in range(count):
        room.enter()
        room.leave()
        clock.now += 1 / per_second
    return room, clock


def test_a_slow_worker_takes_no_more_than_it_can_ask_and_a_fast_one_under_twice_that():
    assert after(1, 1000)[0].free == 100
    assert 100 < after(5000, 1000)[0].free < 200


def test_large_requests_fill_it_before_their_number_does():
    capacity = Capacity(256)
    while capacity.free:
        capacity.enter(500_000)
    capacity.leave(500_000)
    assert capacity.free > 200


def test_the_extra_room_is_gone_soon_after_the_models_stall():
    room, clock = after(5000, 1000)
    clock.now += 2
    assert room.free == 100


def test_one_at_a_time_stays_one_at_a_time():
    assert after(5000, 1000, most=1)[0].free == 1


def test_reserved_places_are_free_again_unless_entered():
    room = Capacity(10)
    with room.reserve(25) as places:
        assert (places, room.free) == (10, 0)
        room.enter()
    assert room.free == 9
