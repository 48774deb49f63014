"""Form (a): the judgment as a peer's users would write it, with the OpenAI SDK and pydantic."""

import asyncio
from decimal import Decimal
from typing import Any, Literal

import orjson
from openai import AsyncOpenAI, DefaultAioHttpClient
from pydantic import BaseModel

from speed.peers.job import Judge
from tallygate_worker.models.prompt import default_prompt

_SYSTEM, _EXAMPLES = default_prompt().opening("schema")
_OPENING = [{"role": role, "content": text} for role, text in [("system", _SYSTEM), *_EXAMPLES]]


class Request(BaseModel):
    request_id: str
    policy: str
    document_id: str
    unit: str
    question: str
    context: str = ""


class Row(BaseModel, extra="forbid"):
    id: str
    amount: str


class Claim(BaseModel, extra="forbid"):
    rows: list[Row]
    minus_rows: list[Row]
    value: str
    unit: str
    basis: Literal["sum", "difference", "rate", "cannot_answer"]
    confidence: Literal["low", "medium", "high"]


_FORMAT = {
    "type": "json_schema",
    "json_schema": {"name": "claim", "strict": True, "schema": Claim.model_json_schema()},
}


def judge_with(config: dict[str, Any], read_rows: Any) -> Judge:
    clients = {
        model["model"]: AsyncOpenAI(
            base_url=model["base_url"], api_key="none", http_client=DefaultAioHttpClient()
        )
        for model in config["models"]
    }

    async def ask(model: str, task: str) -> Claim:
        completion = await clients[model].chat.completions.create(
            model=model,
            messages=[*_OPENING, {"role": "user", "content": task}],
            response_format=_FORMAT,
            temperature=0,
        )
        return Claim.model_validate_json(completion.choices[0].message.content)

    async def judge(record: bytes) -> tuple[str, bytes, bytes]:
        request = Request.model_validate_json(record)
        policy = config["policies"][request.policy]
        rows = {f"r{n}": row for n, row in enumerate(await read_rows(request.document_id), 1)}
        lines = [f"{label}: {row[1]} {row[2]} {row[3]}" for label, row in rows.items()]
        task = "\n".join([policy["instructions"], *lines, request.context, request.question])
        first, second = await asyncio.gather(*(ask(model, task) for model in clients))
        chosen = {row.id for row in first.rows}
        total = sum(Decimal(rows[label][2]) for label in chosen & rows.keys())
        low, high = map(Decimal, policy["bounds"][request.unit])
        passed = (
            chosen == {row.id for row in second.rows}
            and first.unit == second.unit == request.unit
            and Decimal(first.value) == Decimal(second.value) == total
            and low <= total <= high
        )
        event = {"type": "accepted", "value": str(total)} if passed else {"type": "held"}
        event |= {"request_id": request.request_id, "unit": request.unit}
        return "accepted" if passed else "holds", request.request_id.encode(), orjson.dumps(event)

    return judge
