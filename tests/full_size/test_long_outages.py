"""A minute without one endpoint, during 1,000 requests."""

import pytest

from harness.outages import KINDS, ride_out


@pytest.mark.parametrize("kind", KINDS)
def test_no_request_is_held(deployment, kind):
    events = ride_out(deployment, deployment.start_worker(), kind, requests=1000, seconds=60)

    assert [event["type"] for event in events] == ["accepted"] * 1000
    print(f"{kind}: {len(deployment.first.calls) - 1000} calls were spent on the outage")
