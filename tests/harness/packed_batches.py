"""Batches that a broker accepts because they are small when packed, whatever they unpack to."""

import confluent_kafka


def send_batch(deployment, records, *, codec="zstd", partition=0, topic="requests"):
    """Publish values, or dicts of `key`, `value` and `headers`, as one batch.

    Packed, it must fit in the topic's 1 MiB. librdkafka starts another batch at 1 GB unpacked.
    """
    producer = confluent_kafka.Producer(
        {"bootstrap.servers": deployment.bootstrap_servers, "log_level": 0}
        | {"compression.type": codec, "linger.ms": 100_000, "enable.idempotence": True}
        | {"message.max.bytes": 10**9, "batch.size": 10**9, "batch.num.messages": 10**6}
        | {"queue.buffering.max.kbytes": 2**31 - 1, "queue.buffering.max.messages": 0}
        | {"delivery.report.only.error": True}
    )
    name, errors = f"{deployment.name}.{topic}", []
    producer.list_topics(name, 60)  # Records that wait for the topic's leader are batched apart.
    for record in records:
        fields = record if isinstance(record, dict) else {"value": record}
        producer.produce(
            name, partition=partition, on_delivery=lambda error, _: errors.append(error), **fields
        )
    assert producer.flush(120) == 0
    assert not any(errors), errors[0]
