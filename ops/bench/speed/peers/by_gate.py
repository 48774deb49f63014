"""Form (b): Tallygate's own request reader, prompt, model client, gate and events."""

import asyncio
from typing import Any

from speed.peers.job import CONCURRENCY, Judge
from tallygate.requests import read_request
from tallygate_worker.config.models import Model
from tallygate_worker.gate import checks
from tallygate_worker.gate.documents import check_document
from tallygate_worker.gate.policy import Policy
from tallygate_worker.ledger.events import Attempt, event_for
from tallygate_worker.models.asking import Asker
from tallygate_worker.models.prompt import Task, default_prompt
from tallygate_worker.telemetry.health import Health

_breakers: list[asyncio.Task[Any]] = []


def judge_with(config: dict[str, Any], read_rows: Any) -> Judge:
    prompt = default_prompt()
    models = [Model(**table, max_concurrency=CONCURRENCY) for table in config["models"]]
    askers = [Asker(model, prompt, Health()) for model in models]
    _breakers.extend(asyncio.create_task(asker.breaker.serve()) for asker in askers)
    policies = {name: Policy(**table) for name, table in config["policies"].items()}
    prefix = config["kafka"]["topic_prefix"]

    async def judge(record: bytes) -> tuple[str, bytes, bytes]:
        request = read_request(record)
        policy = policies[request.policy]
        document = check_document(await read_rows(request.document_id))
        task = prompt.render(Task.of(request, policy.instructions, document.rows))
        asked = await asyncio.gather(*(each.ask(task, request.request_id, []) for each in askers))
        evidence = checks.Evidence(document, asked)
        event = event_for(
            Attempt(request, request.content_hash(), None),
            checks.derive(request, policy, evidence),
            prefix=prefix,
            pipeline_version="peer",
            final=False,
        )
        topic = "accepted" if event.type == "accepted" else "holds"
        return topic, request.request_id.encode(), event.to_json()

    return judge
