"""Many events at once, written as the publisher writes them, for tests of what reads them."""

import json

import confluent_kafka


def accepted(request_id, **changes):
    return {
        "schema_version": 1,
        "event_id": f"event-of-{request_id}",
        "decided_at": "2026-01-02T03:04:05.678901Z",
        "type": "accepted",
        "request_id": request_id,
        "attempt": 1,
        "policy": "refunds",
        "document_id": f"order-of-{request_id}",
        "pipeline_version": "0" * 16,
        "request_hash": "0" * 64,
        "metadata": {},
        "value": "64.90",
        "unit": "USD",
        "rows": ["kettle", "mug"],
        "minus_rows": [],
        "decided_by": "gate",
    } | changes


def publish(deployment, events, *, topic="accepted", commit=True, **options):
    """In one transaction. Anything but a dict is sent as it is."""
    producer = confluent_kafka.Producer(
        {"bootstrap.servers": deployment.bootstrap_servers, "partitioner": "murmur2_random"}
        | {"transactional.id": f"{deployment.name}.test", "log_level": 0, "retry.backoff.ms": 10}
        | {"queue.buffering.max.messages": 0}
    )
    producer.list_topics(f"{deployment.name}.{topic}", 60)
    producer.init_transactions(60)
    producer.begin_transaction()
    for event in events:
        fields = {"value": event}
        if isinstance(event, dict):
            # As real ids do, these differ between deployments that share a database.
            event = event | {"event_id": f"{deployment.name}-{event['event_id']}"}
            fields = {"key": event["request_id"], "value": json.dumps(event)}
        producer.produce(f"{deployment.name}.{topic}", **fields | options)
    assert producer.flush(120) == 0
    (producer.commit_transaction if commit else producer.abort_transaction)(60)
    # A transaction's end reaches its partitions a moment after the answer. This waits for that.
    producer.begin_transaction()
    producer.produce(f"{deployment.name}.holds", b"aborted", partition=0)
    producer.flush(60)
    producer.abort_transaction(60)
