"""The real worker and gate with stand-ins for the models, for testing a producer or a consumer.

Nothing can make stand-ins judge real requests. The topics and the schema have a random name that
no option or variable changes, and no file names the stand-ins: only the environment of the
sandbox's own worker does.
"""

import json
import secrets
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Any

from anyio.from_thread import BlockingPortal, start_blocking_portal

from tallygate import Kafka
from tallygate_ops import set_up
from tallygate_ops.loopback_models import serve_on_loopback
from tallygate_ops.sandbox import stand_ins
from tallygate_ops.stack import local_stack
from tallygate_worker.config import Postgres
from tallygate_worker.gate.documents import Row
from tallygate_worker.ledger.database import Ledger
from tallygate_worker.ledger.loading import add_document

_REFUNDS = {"policies": {"refunds": {"bounds": {"USD": ["0", "5000"]}}}}


@dataclass(frozen=True)
class Sandbox:
    kafka: Kafka
    """For `tallygate.Client` and `tallygate.consume`."""
    dsn: str = field(repr=False)
    """A database for your own tables too."""
    config_path: Path
    """For `TALLYGATE_CONFIG`. It names no models, so it cannot start another worker."""
    log_path: Path
    _ledger: Ledger = field(repr=False)
    _portal: BlockingPortal = field(repr=False)

    def add_document(
        self, document_id: str, rows: Iterable[tuple[str, str, str | Decimal]], unit: str = "USD"
    ) -> None:
        """Each row is (row_id, description, amount). For policies without a `source`."""
        added = [Row(row_id, text, str(amount), unit) for row_id, text, amount in rows]
        self._portal.call(partial(add_document, self._ledger, document_id=document_id, rows=added))


def _rules(config: str | Path | None) -> dict[str, Any]:
    """Only policies and queries: every address in the file may be a real one."""
    tables: Mapping[str, Any] = _REFUNDS if config is None else set_up.read_config(Path(config))
    sources = {
        name: {"query": source.get("query", "")}
        for name, source in tables.get("sources", {}).items()
    }
    return {"policies": tables.get("policies", {}), "sources": sources}


@contextmanager
def sandbox(
    config: str | Path | None = None, *, servers: tuple[str, str] | None = None
) -> Iterator[Sandbox]:
    """Run Kafka, Postgres, two stand-ins and a worker until the block ends, then delete them.

    `config` is a file to take policies and source queries from; without it there is one policy,
    `refunds`. `servers` is the `bootstrap_servers` and `dsn` of test servers that are running
    already. The sandbox's topics and schema are left on those.
    """
    rules = _rules(config)
    name = f"sandbox_{secrets.token_hex(6)}"
    with ExitStack() as running:
        folder = Path(running.enter_context(tempfile.TemporaryDirectory(prefix="tallygate-")))
        if servers is None:
            stack = running.enter_context(local_stack(folder, models=False))
            servers = stack.kafka.bootstrap_servers, stack.postgres.dsn
        settings = rules | {
            "kafka": {"bootstrap_servers": servers[0], "topic_prefix": name, "partitions": 2},
            "postgres": {"dsn": servers[1], "schema": name},
        }
        kafka = Kafka.model_validate(settings["kafka"])
        postgres = Postgres.model_validate(settings["postgres"])
        # A loop of its own, so that it can be used from plain and from async tests alike.
        portal = running.enter_context(start_blocking_portal())
        portal.call(set_up.create_tables_and_topics, postgres, kafka)
        ledger = running.enter_context(portal.wrap_async_context_manager(Ledger(postgres)))

        url = running.enter_context(serve_on_loopback(stand_ins.answer))
        models = [
            dict.fromkeys(("name", "family", "model"), model)
            | {"api": "openai", "base_url": url, "max_concurrency": 8}
            for model in stand_ins.NAMES
        ]
        environment = set_up.environment_without_overrides() | {
            "TALLYGATE_MODELS": json.dumps(models),
            "TALLYGATE_WORKER": json.dumps({"http_port": 0, "grace_s": 0, "drain_s": 0}),
        }
        config_path, log_path = folder / "tallygate.toml", folder / "worker.log"
        set_up.write_config(config_path, settings)
        running.enter_context(set_up.ready_worker(config_path, log_path, environment))
        yield Sandbox(kafka, servers[1], config_path, log_path, ledger, portal)
