"""What leaves the worker: to the models, to the logs, to the events and to the ledger."""

import json

import pytest

from harness.deployment import Deployment
from harness.endpoints import error

ROWS = [("id-kettle", "Kettle", "39.90"), ("id-pan", "Pan", "54.00"), ("id-mug", "Mug", "25.00")]
KEYS = {"alpha": "sk-alpha-0123456789", "beta": "sk-beta-9876543210"}


def strings_and_keys(value):
    if isinstance(value, dict):
        value = [*value, *value.values()]
    return [s for each in value for s in strings_and_keys(each)] if type(value) is list else [value]


@pytest.mark.parametrize("apis", [("openai", "anthropic"), ("gemini", "ollama")], ids="+".join)
def test_a_model_sees_the_task_and_its_own_replies_and_nothing_else(services, tmp_path, apis):
    with Deployment(services, tmp_path, apis) as deployment:
        deployment.settings["policies"]["refunds"] = {
            "instructions": "Count what came back.",
            "bounds": {"USD": ["3.17", "4871.23"]},
            "review_above": {"USD": "4333.19"},
        }
        for endpoint, model in zip(
            deployment.endpoints, deployment.settings["models"], strict=True
        ):
            model["api_key_env"] = f"KEY_{endpoint.name}"
            deployment.environment[model["api_key_env"]] = KEYS[endpoint.name]
            # Two malformed replies, each of them recognisable, and then the claim.
            endpoint.script = lambda call, name=endpoint.name: (
                call.claim() if len(call.turns) == 5 else f"Chatter of {name} alone."
            )
        deployment.migrate().start_worker()
        request = deployment.request(
            ROWS,
            context="The kettle and the mug went back.",
            expected="64.90",
            limit={"min": "11.37", "max": "777.13"},
            metadata={"account": "acct-55120"},
        )

        assert deployment.judge(request)["type"] == "accepted"

    hidden = ["64.9", "3.17", "4871", "4333", "11.37", "777.13", "acct-55120", "id-kettle"]
    hidden += [request["request_id"], request["document_id"]]
    first, second = deployment.endpoints
    assert {call.task for call in first.calls + second.calls} == {first.calls[0].task}
    assert all(text in first.calls[0].task for text in ("Count what", "went back", "r3: "))
    for endpoint, other in ((first, second), (second, first)):
        assert [len(call.turns) for call in endpoint.calls] == [1, 3, 5]
        for call in endpoint.calls:
            headers = {name: value for name, value in call.headers.items() if name != "Host"}
            sent = f"{call.request.path_qs} {headers} {call.raw.decode()}"
            assert [
                text for text in [*hidden, f"of {other.name}", KEYS[other.name]] if text in sent
            ] == []
            assert KEYS[endpoint.name] in str(headers)
            assert not {"tools", "functions", "tool_choice"} & {*strings_and_keys(call.body)}
            assert "minus_rows" in strings_and_keys(call.body), "the schema is sent"
        assert endpoint.calls[2].turns[1::2] == [f"Chatter of {endpoint.name} alone."] * 2
        assert "must be one JSON object" in endpoint.calls[2].turns[4]


def test_logs_and_events_hold_no_customer_text_and_nothing_holds_a_secret(deployment):
    deployment.settings["worker"]["log_level"] = "debug"
    deployment.settings["models"][0]["api_key_env"] = "KEY"
    deployment.environment["KEY"] = key = KEYS["alpha"]
    password = deployment.dsn.partition("@")[0].rpartition(":")[2]
    worker = deployment.start_worker()
    rows = [(row_id, f"Private {name}", amount) for row_id, name, amount in ROWS]
    scripts = [
        lambda call: call.claim(),
        lambda _: "Private musings.",
        lambda call: call.claim(unit="Private"),
        lambda call: call.claim() | {"Private": "key"},
        lambda call: error(400, "bad_request", f"{call.task} {call.headers.get('Authorization')}"),
    ]
    requests = [
        deployment.request(rows, question=f"Private question {n}?", context="Private context.")
        for n in range(len(scripts))
    ]
    for request, script in zip(requests, scripts, strict=True):
        deployment.script(request["question"], script)

    deployment.send(*requests, requests[0] | {"scope": "Private"}, b"Private junk")
    events = deployment.wait_for_events(len(requests) + 2)
    pages = worker.get("/metrics")[1] + worker.get("/readyz")[1]
    worker.stop()

    log = worker.log_path.read_text()
    assert "Private" not in log + json.dumps(events) + pages
    tables = deployment.sql(
        "select tablename from pg_tables where schemaname = $1", deployment.name
    )
    ledger = str([tuple(r) for (name,) in tables for r in deployment.sql(f"table {name}")])
    assert "Private musings." in ledger
    assert "Bearer [key]" in ledger
    assert [s for s in (key, password) if s in log + json.dumps(events) + pages + ledger] == []
    decided = {e["request_id"]: e["pipeline_version"] for e in events if e["type"] != "refused"}
    logged = [json.loads(line) for line in log.splitlines()]
    assert decided == {e["request_id"]: e["pipeline_version"] for e in logged if "attempt" in e}
