"""Try a configuration against the real services, and say how to mend what fails."""

import os
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

import anyio

from tallygate._io import kafka_clients
from tallygate_worker.config import Config
from tallygate_worker.config.models import Model
from tallygate_worker.errors import Stopped
from tallygate_worker.kafka.topics import check_topics
from tallygate_worker.ledger.database import Ledger
from tallygate_worker.ledger.schema import check_server, require_migrated
from tallygate_worker.models.asking import Asker
from tallygate_worker.models.calls import Call
from tallygate_worker.models.prompt_files import load_prompt
from tallygate_worker.models.providers.wire import Failure
from tallygate_worker.publishing.divergence import compare_histories
from tallygate_worker.sources.canary import sample_documents, try_source
from tallygate_worker.sources.reader import QUICK_S, QueryFailed, ReadFailed, SourceReader
from tallygate_worker.telemetry.health import Health
from tallygate_worker.telemetry.logs import configure_logs

Status = Literal["ok", "warning", "failed"]
_Notes = AsyncIterator[tuple[Status, str]]

_MODEL_ADVICE = {
    "unavailable": "Check base_url, the key that api_key_env names, and the account's quota.",
    "rejected": "Check base_url, model and sampling. If the server cannot take a schema, set "
    'output = "json"; if it cannot take a grammar, output = "prompt".',
    "transient": "Check that base_url is the API's root and api its kind, or raise timeout_s.",
    "throttled": "Try again later, or set requests_per_minute.",
    "too_large": "Lower max_tokens, or give the model a larger context.",
}
_CANARY_ADVICE = {
    "model_truncated": "even a two-row task ran out of tokens. Raise max_tokens.",
    "model_refused": "refused a harmless task. Check the provider's content filter.",
}


@dataclass
class Finding:
    subject: str
    status: Status
    detail: str


async def examine(config: Config, document_id: str | None) -> list[Finding]:
    sources = dict.fromkeys([*(each.source for each in config.policies.values()), *config.sources])
    findings = await _run_all(
        {
            "configuration": _configuration(config),
            "postgres": _postgres(config),
            "kafka": _kafka(config),
            **{f"source {n or 'source_rows'}": _source(config, n, document_id) for n in sources},
        }
    )
    if not any(f.status == "failed" for f in findings if f.subject in ("postgres", "kafka")):
        findings += await _run_all({"history": _history(config)})
    return findings + await examine_models(config)


async def examine_models(config: Config) -> list[Finding]:
    return await _run_all({f"model {model.name}": _model(config, model) for model in config.models})


async def _run_all(checks: dict[str, _Notes]) -> list[Finding]:
    configure_logs("error")
    findings: dict[str, list[Finding]] = {subject: [] for subject in checks}

    async def collect(subject: str, notes: _Notes) -> None:
        found = findings[subject]
        try:
            async for status, detail in notes:
                found.append(Finding(subject, status, detail))
        except Stopped as error:
            detail = str(error).replace(", or run `tallygate doctor`", "")
            found.append(Finding(subject, "failed", detail))
        except kafka_clients.FAILURES as error:
            advice = "Check kafka.bootstrap_servers and the security settings."
            found.append(Finding(subject, "failed", f"{kafka_clients.cause_of(error)}. {advice}"))

    async with anyio.create_task_group() as group:
        for subject, notes in checks.items():
            group.start_soon(collect, subject, notes)
    return [finding for found in findings.values() for finding in found]


async def _configuration(config: Config) -> _Notes:
    config.require_judging()
    yield "ok", f"policies {', '.join(config.policies)}"
    if names := sorted(n for n in os.environ if n.upper().startswith("TALLYGATE_POLICIES")):
        yield "warning", f"no edit to the file can change what is set by {', '.join(names)}"


async def _postgres(config: Config) -> _Notes:
    async with Ledger(config.postgres) as ledger:
        for warning in await check_server(ledger):
            yield "warning", warning
        await require_migrated(ledger)
        yield "ok", f"the ledger in schema {ledger.schema} is up to date"


async def _kafka(config: Config) -> _Notes:
    for warning in await check_topics(config.kafka):
        yield "warning", warning
    yield "ok", f"the {config.kafka.topic_prefix} topics exist with safe settings"


async def _history(config: Config) -> _Notes:
    async with Ledger(config.postgres) as ledger:
        await compare_histories(ledger, config.kafka)
    yield "ok", "the ledger and the topics belong together"


async def _source(config: Config, name: str | None, document_id: str | None) -> _Notes:
    advice = "Check postgres.dsn, and run `tallygate migrate`."
    if name:
        advice = (
            f"Check sources.{name}. The query must take the ids as `= any($1)` and give the "
            "columns document_id, row_id, description, amount and unit."
        )
    samples = []
    with suppress(Stopped):  # The ledger has a check of its own.
        async with Ledger(config.postgres) as ledger:
            samples = await sample_documents(ledger, config, name)
    try:
        async with SourceReader(config.postgres, name, config.sources.get(name or "")) as source:
            if kind := await source.inexact_amount_type():
                yield "failed", f"the amount column is {kind}, which is not exact. Make it numeric."
                return
            if document_id is None:
                await try_source(source, [], samples, quick_s=QUICK_S)
            else:
                [document] = await source.read([document_id])
    except ReadFailed as error:
        if isinstance(error, QueryFailed):
            advice = (
                f"The query starts and then fails. Run it by hand for {document_id or 'one id'}."
            )
        yield "failed", f"{str(error).rstrip('.')}. {advice}"
        return
    if document_id is None:
        untried = "" if samples else "; --document ID tries it on real rows"
        yield "ok", f"the query runs and its amounts are exact{untried}"
    elif document.fault:
        yield "failed", document.fault.detail
    else:
        yield "ok" if document.rows else "warning", f"{len(document.rows)} rows for {document_id}"


async def _model(config: Config, model: Model) -> _Notes:
    """It passes exactly when a worker's canary would."""
    asker = Asker(model, load_prompt(config.worker.prompt_file), Health())
    calls: list[Call] = []
    started = time.monotonic()
    async with asker.endpoint.caller:
        result = await asker.ask_canary(calls)
    if isinstance(result, Failure):
        said = f" ({result.message[:300]})" if result.message else ""
        advice = _MODEL_ADVICE[result.kind]
        if calls[-1].status is None and result.kind == "unavailable":
            advice = f"Check that a server runs at {model.address()}, and any ca_file or proxy."
        yield "failed", f"{result.summary}{said}. {advice}"
    elif result.failure:
        malformed = f"answered, but {calls[-1].result}. Check output, or choose another model."
        yield "failed", _CANARY_ADVICE.get(result.failure.reason, malformed)
    elif len(calls) > 1:
        yield "warning", f"needed a repair turn, since {calls[0].result}. Expect more of them."
    else:
        seconds = time.monotonic() - started
        yield "ok", f"{calls[0].model or model.model} gave a valid claim in {seconds:.1f} s"
