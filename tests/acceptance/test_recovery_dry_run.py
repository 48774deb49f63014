"""`recover --dry-run` changes nothing, and says what the real run then does."""

import confluent_kafka

from harness.disasters import Topics, back_up, restore

TOPICS = ("requests", "accepted", "holds", "marker")


def end_offsets(deployment):
    consumer = confluent_kafka.Consumer(
        {"bootstrap.servers": deployment.bootstrap_servers, "group.id": "none", "log_level": 0}
        | {"isolation.level": "read_uncommitted"}
    )
    ends = {
        (name, n): consumer.get_watermark_offsets(confluent_kafka.TopicPartition(name, n), 30)
        for name in (f"{deployment.name}.{topic}" for topic in TOPICS)
        for n in consumer.list_topics(name, 30).topics[name].partitions
    }
    consumer.close()
    return ends


def whole_ledger(deployment):
    tables = deployment.sql(
        "select tablename from pg_tables where schemaname = $1", deployment.name
    )
    rows = {name: sorted(map(str, deployment.sql(f"table {name}"))) for (name,) in tables}
    sequences = "select sequencename, last_value from pg_sequences where schemaname = $1 order by 1"
    return rows, list(map(tuple, deployment.sql(sequences, deployment.name)))


def try_and_then_recover(deployment, *options):
    deployment.sql("delete from workers")
    publisher = confluent_kafka.Producer(
        {"bootstrap.servers": deployment.bootstrap_servers, "log_level": 0}
        | {"transactional.id": deployment.config.kafka.topics.transactional_id}
    )
    publisher.init_transactions(30)
    before = end_offsets(deployment), whole_ledger(deployment)

    [tried] = deployment.run_json("recover", "--dry-run", *options)

    assert (end_offsets(deployment), whole_ledger(deployment)) == before
    publisher.begin_transaction()
    publisher.produce(f"{deployment.name}.marker", b"", b"probe")
    publisher.commit_transaction(30)  # This raises if it has been fenced.
    [done] = deployment.run_json("recover", *options)
    assert tried == done | {"dry_run": True}
    return done


def decide_some(deployment):
    worker = deployment.start_worker()
    deployment.send(*deployment.requests(2), deployment.request(rows=None), b"junk")
    deployment.wait_for_events(4)
    worker.stop()


def test_a_dry_run_after_a_restore(deployment):
    backup = back_up(deployment)
    decide_some(deployment)
    restore(deployment, backup)

    done = try_and_then_recover(deployment)

    assert [done[each] for each in ("accepted", "held", "refused", "rows_spent")] == [2, 1, 1, 4]


def test_a_dry_run_on_new_topics(deployment):
    decide_some(deployment)
    Topics(deployment).delete(*TOPICS)
    deployment.migrate()

    assert try_and_then_recover(deployment, "--republish")["republished"] == 4
