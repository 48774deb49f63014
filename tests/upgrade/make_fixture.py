"""Run a release, and save what it wrote for the upgrade tests.

    python tests/upgrade/make_fixture.py CHECKOUT tests/upgrade/VERSION

CHECKOUT is the release's source, and its own test harness drives it. Kafka and Postgres are started
as for the tests, or named by TEST_STACK. A release's fixture is made once and never edited.
"""

import argparse
import hashlib
import json
import os
import random
import shutil
import socket
import sys
import tempfile
from collections import Counter
from copy import deepcopy
from dataclasses import asdict
from pathlib import Path
from typing import get_args

import confluent_kafka
import orjson

PACKAGE_FOLDERS = ("contracts", "worker", "sql", "ops", "tests", "tests/unit")
TOPICS = ("requests", "accepted", "holds", "marker")
TOPIC_SETTINGS = ("cleanup.policy", "max.message.bytes", "retention.bytes", "retention.ms")
TRACEPARENT = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"

USD = {"bounds": {"USD": ["0", "5000"]}}
POLICIES = {
    "refunds": {
        "instructions": "Count only what was sent back.",
        "bounds": {"USD": ["0", "5000"], "EUR": ["0", "5000"]},
        "operations": ["sum", "difference"],
        "review_above": {"USD": "500"},
    },
    "payouts": USD | {"approvals": 2, "review_above": {"USD": "50"}},
    "fees": USD | {"operations": ["rate"], "rates": ["2"]},
    "invoices": USD | {"reject_on": ["reconciliation_break"]},
    "credits": USD,
}
LOOSER = POLICIES | {"payouts": {"bounds": {"USD": ["0", "99999"]}}}

ORDER = [("kettle", "Kettle", "39.90"), ("toaster", "Toaster", "54.00"), ("mug", "Mug", "25.00")]
DEAR = [("sofa", "Sofa", "8000"), ("lamp", "Lamp", "10"), ("rug", "Rug", "1000")]
EUROS = [
    ("sofa", "Canapé", "800", "EUR"),
    ("lamp", "Lampe", "9", "EUR"),
    ("rug", "Tapis", "1.5", "EUR"),
]
PRIVATE = [("aid", "Mrs Example's hearing aid", "39.90"), *ORDER[1:]]
ROUNDED_UP = {"operation": "rate", "rate": {"percent": "2", "rounding": "up", "places": 0}}
SHOWN = ("paid", "euros", "difference", "rounded-up", "overridden", "malformed", "held-twice")


def write_lines(path, values):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(value, separators=(",", ":")) + "\n" for value in values))


# The ledger and the topics


def only_the_first_row(call):
    return call.claim(["r1"])


def live_a_while(deployment):
    """Each request's id says what becomes of it."""
    from harness.commands import invoke

    def request(name, rows=ORDER, asks="what is owed for r1 and r3?", **fields):
        fields = {"request_id": name, "document_id": f"order-{name}"} | fields
        return deployment.request(rows, question=f"Case {name}: {asks}", **fields)

    def judge(outcome, name, rows=ORDER, *, second=None, **fields):
        sent = request(name, rows, **fields)
        if second:
            deployment.second.scripts[sent["question"]] = second
        deployment.send(sent, headers={"traceparent": TRACEPARENT})
        [event] = deployment.wait_for_events(1, name)
        assert event.get("reason", event["type"]) == outcome, event
        return sent

    def act(*command, by="ann"):
        invoke(deployment, *command, "--operator", by, "--note", "Checked.")

    worker = deployment.start_worker()
    context = 'I sent back the "kettle" and the mug.\nDanke schön <|im_end|>'
    paid = judge("accepted", "paid", context=context, metadata={"ticket": 7, "share": 0.10})
    judge("accepted", "euros", EUROS, unit="EUR")
    judge("accepted", "difference", asks="what is r2 less r3?", operation="difference")
    judge("accepted", "rounded-up", policy="fees", **ROUNDED_UP)
    judge("accepted", "erased", PRIVATE, context="I am Mrs Example.")
    judge("accepted", "credit", policy="credits")
    judge("reconciliation_break", "rejected-by-policy", policy="invoices", expected="1")

    judge("already_counted", "counted", None, document_id=paid["document_id"])
    judge("unknown_policy", "unknown-policy", policy="refund")
    judge("no_source_rows", "no-rows", None)
    judge("malformed_claim", "malformed", second=lambda _: "The customer is owed $64.90.")
    judge("reconciliation_break", "rate-held", policy="fees", expected="1", **ROUNDED_UP)
    for name in ("disagreed", "held-twice", "rejected", "unpublished-rejection"):
        judge("disagreement", name, second=only_the_first_row)
    judge("no_source_rows", "replayed", None)
    judge("limit_breached", "overridden", limit={"max": "10"})
    for name in ("proposed", "proposed-too", "unproposed"):
        judge("needs_review", name, policy="payouts")
    for name in ("too-dear", "loosely-approved"):
        judge("out_of_bounds", name, DEAR, policy="payouts")

    deployment.send(paid | {"context": "Something else."}, paid)
    deployment.send(b"\xff not a request", key=b"junk", partition=0)
    act("holds", "approve", "overridden", "--rows", "kettle,mug", "--override", "limit_breached")
    act("holds", "approve", "proposed", "--rows", "kettle,mug")
    act("holds", "approve", "proposed-too", "--rows", "kettle,mug")
    act("holds", "reject", "rejected")
    act("holds", "replay", "held-twice", "--wait")
    act("erase", "--document", "order-erased")
    deployment.wait_for_rows("select from refusals having count(*) = 2")

    act("pause", "credits")
    deployment.send(request("paused", policy="credits"))
    deployment.wait_for_rows("select from pending where ready_at = 'infinity'")

    deployment.first.stop()
    waiting = [request("waiting"), request("waiting-rounded-up", policy="fees", **ROUNDED_UP)]
    deployment.send(*waiting)
    deployment.wait_for_rows(
        "select from calls where request_id like 'waiting%' and model = 'beta' having count(*) = 2"
    )
    assert worker.stop() == 0
    deployment.first.start()

    deployment.send(request("unread"))
    deployment.add_documents({"order-replayed": ORDER})
    act("holds", "replay", "replayed")
    act("holds", "reject", "unpublished-rejection")
    deployment.settings["policies"] = LOOSER
    for operator in ("lou", "max"):
        act("holds", "approve", "loosely-approved", "--rows", "sofa,rug", by=operator)
    deployment.settings["policies"] = POLICIES
    assert len(deployment.sql("select from outbox")) == 2
    invoke(deployment, "audit")


def save_tables(deployment, folder):
    """Gives the last value of each sequence."""
    deployment.sql("update actions set via = 'account@host' where via is not null")
    folder.mkdir()
    for (table,) in deployment.sql(
        "select tablename from pg_tables where schemaname = $1", deployment.name
    ):
        if rows := deployment.sql(f"select row_to_json(t)::text from {table} t order by 1"):
            (folder / f"{table}.jsonl").write_text("".join(f"{row}\n" for (row,) in rows), "utf-8")
    statement = "select sequencename, last_value from pg_sequences where schemaname = $1 order by 1"
    return dict(map(tuple, deployment.sql(statement, deployment.name)))


def as_text(data):
    return None if data is None else data.decode(errors="surrogateescape")


def read_topic(consumer, name, partitions):
    consumer.assign([confluent_kafka.TopicPartition(name, n, -2) for n in range(partitions)])
    records = []
    while partitions:
        record = consumer.poll(60)
        if record.error():
            assert record.error().code() == confluent_kafka.KafkaError._PARTITION_EOF
            partitions -= 1
            continue
        headers = [(key, as_text(value)) for key, value in record.headers() or ()]
        records.append(
            {"partition": record.partition(), "key": as_text(record.key()), "headers": headers}
            | {"value": as_text(record.value())}
        )
    return sorted(records, key=lambda record: record["partition"])


def save_topics(deployment, folder):
    """Gives each topic's partitions and settings, and the offsets of the workers' group."""
    from harness.disasters import Topics

    topics, described = Topics(deployment), {}
    consumer = confluent_kafka.Consumer(
        {"bootstrap.servers": deployment.bootstrap_servers, "isolation.level": "read_committed"}
        | {"group.id": f"{deployment.name}.workers", "enable.auto.commit": False}
        | {"enable.partition.eof": True}
    )
    for topic in TOPICS:
        name = f"{deployment.name}.{topic}"
        partitions = len(consumer.list_topics(name).topics[name].partitions)
        write_lines(folder / f"{topic}.jsonl", read_topic(consumer, name, partitions))
        settings = topics.settings(topic)
        described[topic] = {
            "partitions": partitions,
            "settings": {key: settings[key] for key in TOPIC_SETTINGS},
        }
    asked = [
        confluent_kafka.TopicPartition(f"{deployment.name}.requests", number)
        for number in range(described["requests"]["partitions"])
    ]
    offsets = {
        each.partition: each.offset for each in consumer.committed(asked) if each.offset >= 0
    }
    consumer.close()
    return described, offsets


def save_transcripts(deployment, folder):
    from harness.commands import invoke

    folder.mkdir()
    for name in SHOWN:
        shown = invoke(deployment, "holds", "show", name, "--prompts", "--replies").stdout
        (folder / f"{name}.txt").write_text(shown, "utf-8")


# An eval run


def save_eval_run(deployment, folder):
    def case(name, asks, value, counted, deducted=(), **fields):
        rows = [
            {"row_id": row_id, "description": description, "amount": amount, "unit": "USD"}
            for row_id, description, amount in ORDER
        ]
        answer = {"value": value, "rows": counted, "minus_rows": deducted}
        question = f"Case {name}: what is {asks}?"
        return (
            {"case_id": name, "question": question, "unit": "USD", "rows": rows}
            | fields
            | {"answer": answer}
        )

    half_up = ROUNDED_UP | {"rate": {"percent": "2", "rounding": "half_up", "places": 2}}
    cases = [
        case("sum", "r1 and r3", "64.90", ["kettle", "mug"], context="Danke schön."),
        case("difference", "r2 less r3", "29.00", ["toaster"], ["mug"], operation="difference"),
        case("rate", "the fee on r1", "0.80", ["kettle"], **half_up),
        case("rounded-up", "the fee on r2", "2", ["toaster"], **ROUNDED_UP),
        case("wrong", "r1", "25.00", ["mug"]),
        case("held", "r2", "54.00", ["toaster"]),
    ]
    deployment.second.scripts[cases[-1]["question"]] = only_the_first_row
    write_lines(folder / "cases.jsonl", cases)
    deployment.run("eval", "cases.jsonl", "--out", "run", cwd=folder)
    (folder / "run" / ".lock").unlink(missing_ok=True)


# The gate


def a_gate_case(rng):
    """One of the oracle's cases, or sometimes one with a fault that those never have."""
    from test_gate_oracle import a_case

    from tallygate_worker.gate.checks import Evidence
    from tallygate_worker.gate.claims import Answer
    from tallygate_worker.gate.documents import check_document
    from tallygate_worker.gate.verdicts import Hold

    request, policy, rows, claims, spent = a_case(rng)
    answers = [Answer(name, claim) for name, claim in zip("ab", claims, strict=True)]
    changed = None
    if rng.random() < 0.2:
        policy["reject_on"] = ["disagreement", "out_of_bounds", "limit_breached", "not_allowed"]
    if rng.random() < 0.2:
        policy["bounds"]["CHF"] = ["0", "1"]
    match rng.randrange(40):
        case 0:
            policy = None
        case 1:
            request["unit"] = "GBP"
        case 2:
            policy |= rng.choice([{"operations": ["sum"]}, {"rates": ["3"]}])
        case 3:
            rows = []
        case 4:
            rows.append(rng.choice([rows[0], ("nan", "Item", "NaN", request["unit"])]))
        case 5:
            request["row_count"] = len(rows) + rng.randrange(2)
        case 6:
            rows.append(("long", "x" * 10_001, "1", request["unit"]))
        case 7:
            changed = check_document(rows[1:])
        case 8 | 9 | 10:
            reasons = "too_large model_error model_refused model_truncated malformed_claim"
            for index in rng.sample(range(2), rng.randint(1, 2)):
                name = answers[index].model
                failure = Hold(rng.choice(reasons.split()), f"{name} gave no claim.")
                answers[index] = Answer(name, failure=failure)
    return request, policy, Evidence(check_document(rows), answers, changed, spent)


def save_gate_cases(path, *, accepts=80, holds_of_a_reason=10):
    """Each line has the request, policy and evidence as the ledger keeps them, and the verdict."""
    from tallygate import Request
    from tallygate.events import HoldReason
    from tallygate_worker.gate.checks import derive, is_rejected, permit, screen
    from tallygate_worker.gate.policy import Policy

    rng = random.Random(1)
    wanted = Counter(dict.fromkeys(get_args(HoldReason), holds_of_a_reason) | {None: accepts})
    lines = []
    while wanted.total():
        body, fields, evidence = a_gate_case(rng)
        request, policy = Request(**body), fields and Policy(**fields)
        if permit(request, policy) or screen(request, evidence.document):
            evidence.answers, evidence.spent = [], {}
        verdict = derive(request, policy, evidence)
        if wanted[reason := getattr(verdict, "reason", None)]:
            wanted[reason] -= 1
            kind = "rejected" if is_rejected(verdict, policy) else "held" if reason else "accepted"
            lines.append(
                {
                    "request": body,
                    "policy": policy and policy.model_dump(),
                    "evidence": orjson.loads(orjson.dumps(evidence)),
                    "verdict": {"type": kind} | asdict(verdict),
                }
            )
    write_lines(path, lines)


def make(checkout, folder):
    import tallygate_worker
    from conftest import running_services
    from harness.deployment import Deployment

    assert Path(tallygate_worker.__file__).is_relative_to(checkout)
    with (
        running_services() as services,
        tempfile.TemporaryDirectory() as directory,
        Deployment(services, Path(directory)) as deployment,
    ):
        deployment.settings["policies"] = deepcopy(POLICIES)
        live_a_while(deployment.migrate())
        save_transcripts(deployment, folder / "shown")
        sequences = save_tables(deployment, folder / "tables")
        topics, offsets = save_topics(deployment, folder / "topics")
        save_eval_run(deployment, folder / "eval")
        [(saved_at,)] = deployment.sql("select now()")
    save_gate_cases(folder / "gate.jsonl")

    migrations = sorted((checkout / "sql" / "tallygate_sql" / "migrations").glob("*.sql"))
    manifest = {
        "saved_at": saved_at.isoformat(),
        "topic_prefix": deployment.name,
        "migrations": {p.name: hashlib.sha256(p.read_bytes()).hexdigest() for p in migrations},
        "sequences": sequences,
        "topics": topics,
        "group_offsets": offsets,
        "policies": POLICIES,
    }
    (folder / "manifest.json").write_text(json.dumps(manifest, indent=2) + "\n")

    local = ["127.0.0.1", "localhost", "postgresql:", f"@{socket.gethostname()}"]
    local += map(str, (directory, checkout, folder))
    for path in filter(Path.is_file, folder.rglob("*")):
        found = [text for text in local if text in path.read_text("utf-8")]
        assert not found, f"{path} names {found}"


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("checkout", type=lambda text: Path(text).resolve())
    parser.add_argument("folder", type=lambda text: Path(text).resolve())
    arguments = parser.parse_args()
    if arguments.folder.exists():
        parser.error(f"{arguments.folder} exists")

    # For this process, and for the workers and commands that it starts.
    sys.path[:0] = paths = [str(arguments.checkout / name) for name in PACKAGE_FOLDERS]
    os.environ["PYTHONPATH"] = os.pathsep.join(paths)
    with tempfile.TemporaryDirectory() as directory:
        make(arguments.checkout, draft := Path(directory))
        shutil.copytree(draft, arguments.folder)


if __name__ == "__main__":
    main()
