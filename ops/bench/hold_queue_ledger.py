"""Build a large ledger that passes audit, with bulk SQL. One decision in ten is an open hold."""

import json
from datetime import UTC, datetime, timedelta
from pathlib import Path

import confluent_kafka
import orjson

import tallygate_sql
from harness.deployment import ORDER
from tallygate import Request
from tallygate_worker.gate.checks import derive
from tallygate_worker.gate.claims import Answer
from tallygate_worker.gate.documents import check_document
from tallygate_worker.gate.evidence import Evidence
from tallygate_worker.gate.verdicts import Hold
from tallygate_worker.ledger.events import Attempt, event_for
from tallygate_worker.models.pipeline import pipeline_of
from tallygate_worker.models.prompt import default_prompt

QUERIES = tallygate_sql.named(Path(__file__).with_name("hold_queue.sql").read_text())
ERAS = 10
"""How often every policy's instructions, and so its pipeline version, change."""
POLICIES = ("refunds", "returns", "rare")


def _answers(place):
    claim = {
        "rows": [{"id": "r1", "amount": "39.90"}, {"id": "r3", "amount": "25.00"}],
        "minus_rows": [],
        "value": "64.90",
        "unit": "USD",
        "basis": "sum",
        "confidence": "high",
    }
    if place % 10:
        return [Answer("alpha", claim), Answer("beta", claim)]
    if place == 10:
        second = Answer("beta", failure=Hold("model_refused", "beta refused to answer."))
    elif place % 70 == 0:
        second = Answer("beta", claim | {"confidence": "low"})
    else:
        second = Answer("beta", claim | {"rows": claim["rows"][:1], "value": "39.90"})
    return [Answer("alpha", claim), second]


def _sample(prefix, pipelines, era, place):
    policy = "rare" if place < 2 else POLICIES[place % 3 == 0]
    request = Request(
        request_id="refund-@",
        policy=policy,
        document_id="order-@",
        unit="USD",
        question="Case @: what is owed for r1 and r3?",
    )
    evidence = Evidence(check_document([(*row, "USD") for row in ORDER]), _answers(place))
    event = event_for(
        Attempt(request, b"", None),
        derive(request, pipelines[policy].policy, evidence),
        prefix=prefix,
        pipeline_version=pipelines[policy].version,
        final=False,
    )
    blanks = {"event_id": "%s", "decided_at": "%s", "request_hash": "%s"}
    name = [prefix, request.request_id, event.type, *([1] if event.type == "held" else [])]
    return {
        "era": era,
        "place": place,
        "policy": policy,
        "type": event.type,
        "reason": getattr(event, "reason", None),
        "pipeline_version": event.pipeline_version,
        "body": orjson.dumps(
            request.model_dump(exclude_defaults=True), option=orjson.OPT_SORT_KEYS
        ).decode(),
        "evidence": evidence.to_json(),
        "event": orjson.dumps(dict(event) | blanks).decode(),
        "event_name": orjson.dumps(name).decode(),
    }


def build(deployment, decisions, span=timedelta(days=30)):
    """Fills a migrated deployment's ledger and event topics."""
    deployment.sql(QUERIES["create_samples"])
    for era in range(ERAS):
        deployment.settings["policies"] = {
            name: {"bounds": {"USD": ["0", "5000"]}, "instructions": f"Rules {era} for {name}."}
            for name in POLICIES
        }
        config = deployment.config
        pipelines = {
            name: pipeline_of(config, default_prompt(), policy)
            for name, policy in config.policies.items()
        }
        for pipeline in pipelines.values():
            deployment.sql(QUERIES["add_pipeline"], pipeline.version, pipeline.contents)
        samples = [_sample(deployment.name, pipelines, era, place) for place in range(1000)]
        deployment.sql(QUERIES["add_samples"], json.dumps(samples))

    topics, end = deployment.config.kafka.topics, datetime.now(UTC)
    producer = confluent_kafka.Producer(
        {"bootstrap.servers": deployment.bootstrap_servers, "enable.idempotence": True}
    )
    for first in range(1, decisions + 1, 50_000):
        last = min(first + 49_999, decisions)
        for kind, key, event in deployment.sql(
            QUERIES["grow"], first, last, decisions, span, end, ERAS
        ):
            producer.produce(topics.for_event(kind), event, key)
        assert producer.flush(120) == 0
    deployment.sql(QUERIES["add_hold_rows"], *zip(*ORDER, strict=True))
    for table in ("requests", "decisions", "holds", "spent_rows", "tallies", "source_rows"):
        deployment.sql(f"vacuum analyze {table}")
