"""An outage is not a verdict."""

from harness.outages import ride_out


def test_requests_wait_out_each_kind_of_outage(deployment):
    worker = deployment.start_worker()
    for kind in ("503", "401", "quota", "refused"):
        events = ride_out(deployment, worker, kind, requests=40, seconds=0.5)
        assert [event["type"] for event in events] == ["accepted"] * 40, kind
