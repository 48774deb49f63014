"""Searches go through hourly tallies, so they are compared with a plain scan of every decision."""

import json
import random
from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest

from harness.operating import Desk
from tallygate_ops.operators.moments import read_moment
from tallygate_ops.operators.search import count_decisions, stream_decisions
from tallygate_worker.ledger.search import Filter

START = datetime(2026, 3, 1, tzinfo=UTC)


def test_every_filter_gives_what_a_scan_would(deployment):
    chance = random.Random(5)

    def some_time():
        return START + timedelta(minutes=20 * chance.randrange(30))

    events = [
        {
            "request_id": f"r{number}",
            "attempt": 1,
            "document_id": f"d{number % 20}",
            "policy": chance.choice("aab"),
            "pipeline_version": chance.choice(["v1", "v2"]),
            "decided_at": some_time().isoformat(),
            "type": (kind := chance.choice(["accepted", "held", "rejected"])),
            "reason": None if kind == "accepted" else chance.choice(["too_large", "disagreement"]),
            "value": "1.00",
            "unit": "USD",
            "decided_by": "gate",
        }
        for number in range(200)
    ]
    for half in (events[:100], events[100:]):
        deployment.sql(
            """with given as (select event from unnest($1::text[]) event), requested as (
                   insert into requests (request_id, request_hash, policy, document_id)
                   select request_id, '', policy, document_id
                   from given, json_populate_record(null::requests, event::json))
               insert into decisions (request_id, attempt, type, reason, policy, pipeline_version,
                                      decided_at, event)
               select request_id, attempt, type, reason, policy, pipeline_version, decided_at,
                      given.event
               from given, json_populate_record(null::decisions, given.event::json)""",
            [json.dumps(event) for event in half],
        )
    deployment.sql("delete from decisions where request_id = $1", events.pop()["request_id"])
    events.sort(key=lambda event: (event["decided_at"], event["request_id"]), reverse=True)

    async def compare(ledger):
        for _ in range(40):
            choices = {
                "reasons": ("too_large",),
                "policy": "b",
                "document_id": "d3",
                "pipeline_version": "v2",
                "type": "held",
                "since": some_time(),
                "until": some_time(),
            }
            wanted = Filter(**dict(chance.sample([*choices.items()], chance.randrange(4))))
            expected = [
                event
                for event in events
                if all(
                    getattr(wanted, name) in (None, event[name])
                    for name in ("policy", "document_id", "pipeline_version", "type")
                )
                and (not wanted.reasons or event["reason"] in wanted.reasons)
                and (not wanted.since or event["decided_at"] >= wanted.since.isoformat())
                and (not wanted.until or event["decided_at"] < wanted.until.isoformat())
            ]
            pages = stream_decisions(ledger, wanted, page=17)
            assert [event async for page in pages for event in page] == expected, wanted
            counts = await count_decisions(ledger, wanted)
            assert {(each.type, each.reason): each.decisions for each in counts} == Counter(
                (event["type"], event["reason"]) for event in expected
            ), wanted

    Desk(deployment).run(compare)

    done = deployment.run("decisions", "--limit", 2)
    assert [line.split()[2] for line in done.stdout.splitlines()[1:]] == [
        event["request_id"] for event in events[:2]
    ]
    assert "There are more" in done.stderr


def test_a_time_is_utc_unless_it_has_an_offset():
    assert read_moment("2026-03-01") == read_moment("2026-03-01T02:00+02:00") == START
    assert round((datetime.now(UTC) - read_moment("36h")) / timedelta(hours=1)) == 36


@pytest.mark.parametrize("text", ["90", "3mo", "-1d", "999999999w", "01/02/2026", ""])
def test_a_doubtful_time_is_refused(text):
    with pytest.raises(ValueError, match="is not an age"):
        read_moment(text)
