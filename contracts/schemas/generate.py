"""Write the JSON Schemas and the AsyncAPI document beside this file, from the pydantic models.

Draft 7, since that is what AsyncAPI 3 embeds. No pattern looks ahead, so RE2 can run them all.
"""

import json
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel

from tallygate import Accepted, Held, Refused, Rejected, Request, Topics
from tallygate._io.trace_context import TRACEPARENT
from tallygate.amounts import FIXED_POINT, MAX_DIGITS
from tallygate.events import SCHEMA_VERSION, UTC_TIME, HoldReason, RefusalReason
from tallygate.requests import MAX_RECORD_BYTES

Schema = dict[str, Any]
FOLDER = Path(__file__).parent
EVENTS = {"accepted": Accepted, "held": Held, "rejected": Rejected, "refused": Refused}
DRAFT = {"$schema": "http://json-schema.org/draft-07/schema#"}
NULL = {"type": "null"}
AMOUNTS = ("expected", "percent", "min", "max")
AMOUNT = [
    {
        "type": "string",
        "description": f"Fixed-point, with at most {MAX_DIGITS} digits.",
        "pattern": f"^{FIXED_POINT}$",
        "not": {"pattern": rf"([0-9]\.?){{{MAX_DIGITS + 1}}}|\n"},
    },
    {
        "type": "number",
        "description": "Read exactly as written, under the same limit. Prefer a string, since most "
        "libraries write a number from a float.",
    },
]
EXAMPLE = {
    "request_id": "refund-1042",
    "policy": "refunds",
    "document_id": "order-1042",
    "unit": "USD",
    "question": "What is owed for the items the customer sent back?",
    "context": "I returned the kettle and the mug, but I am keeping the toaster.",
}

SENDING = f"""\
Send UTF-8 JSON of at most {MAX_RECORD_BYTES} bytes, with acks=all. Send it again whenever in \
doubt: a request is judged once. A resend gets no second event, so its outcome may already be on \
the event topics, which are kept for ever."""
RECEIVING = """\
Set isolation.level=read_committed. Java's and aiokafka's consumers default to read_uncommitted, \
which also delivers the copies from aborted transactions. Record event_id in the same database \
transaction as your effect, and commit the offset afterwards. Ignore fields that you do not know. \
Stop at a record that you cannot read, or whose schema_version is higher: it may be a payment."""


def _of(model: type[BaseModel]) -> Schema:
    """The model's schema, with its definitions in place and without pydantic's field titles."""
    schema = model.model_json_schema()
    definitions = schema.pop("$defs", {})

    def tidy(node: Schema) -> Schema:
        node = dict(definitions[node["$ref"].rpartition("/")[2]] if "$ref" in node else node)
        if "properties" in node:
            node["properties"] = {name: tidy(each) for name, each in node["properties"].items()}
        else:
            node.pop("title", None)
        if "anyOf" in node:
            node["anyOf"] = [tidy(each) for each in node["anyOf"]]
        if "pattern" in node:
            # In Java, Python and .NET, $ also matches before a final line break.
            node["not"] = {"pattern": r"\n"}
        return node

    return DRAFT | tidy(schema)


def _as_read(schema: Schema) -> None:
    """Add what the reader takes beyond the model's types: numbers, and null for "not set"."""
    for name, field in schema["properties"].items():
        about = {key: field.pop(key) for key in ("description", "default") if key in field}
        choices = [each for each in field.get("anyOf", [field]) if each != NULL]
        if name in AMOUNTS:
            choices = AMOUNT
        elif "properties" in choices[0]:
            _as_read(choices[0])
        if name not in schema.get("required", ()):
            choices = [*choices, NULL]
        schema["properties"][name] = about | ({"anyOf": choices} if choices[1:] else choices[0])


def _given(name: str) -> Schema:
    return {"required": [name], "properties": {name: {"not": NULL}}}


def request_schema() -> Schema:
    schema = _of(Request)
    fields = schema["properties"]
    fields["question"]["pattern"] = r"\S"
    _as_read(schema)
    fields["limit"]["anyOf"][0]["anyOf"] = [_given("min"), _given("max")]
    schema["description"] += (
        " A worker also refuses a key that appears twice in one object, a lone surrogate, and an "
        "integer written with a point or an exponent."
    )
    return schema | {
        "if": {"required": ["operation"], "properties": {"operation": {"const": "rate"}}},
        "then": _given("rate"),
        "else": {"properties": {"rate": NULL}},
        "examples": [EXAMPLE],
    }


def event_schema(name: str) -> Schema:
    schema = _of(EVENTS[name])
    fields = schema["properties"]
    for constant in ("schema_version", "type"):
        fields[constant]["const"] = fields[constant].pop("default")
    fields["decided_at"]["pattern"] = f"^{UTC_TIME}$"
    if "reason" in fields:
        fields["reason"]["examples"] = get_args(RefusalReason if name == "refused" else HoldReason)
    return schema | {"required": list(fields)}


def _message(name: str, key: str, **headers: str) -> Schema:
    traceparent = {
        "type": "string",
        "pattern": f"^{TRACEPARENT}$",
        "description": "W3C trace context. A request's is copied to each of its events.",
    }
    constants = {header: {"type": "string", "const": value} for header, value in headers.items()}
    return {
        "name": name,
        "payload": {"$ref": f"./{name}.schema.json"},
        "headers": {
            "type": "object",
            "description": "Values are ASCII text.",
            "properties": constants | {"traceparent": traceparent},
            "required": list(constants),
        },
        "correlationId": {"location": "$message.payload#/request_id"},
        "bindings": {"kafka": {"key": {"type": "string", "description": key}}},
    }


def asyncapi() -> Schema:
    topics = Topics("{prefix}")
    key = "The request_id, in UTF-8."
    messages = {"request": _message("request", f"{key} Any partitioner will do.")}
    for name in EVENTS:
        other = " Without one, the refused record's key, if any." if name == "refused" else ""
        messages[name] = _message(name, key + other, type=name, schema_version=str(SCHEMA_VERSION))
    # Actions are from Tallygate's side: it receives what a producer sends.
    channels = {
        "requests": (topics.requests, "receive", SENDING, ["request"]),
        "accepted": (topics.accepted, "send", RECEIVING, ["accepted"]),
        "holds": (topics.holds, "send", RECEIVING, ["held", "rejected", "refused"]),
    }
    prefix = {"default": Topics().prefix, "description": "The workers' kafka.topic_prefix."}
    return {
        "asyncapi": "3.0.0",
        "info": {
            "title": "Tallygate",
            "version": str(SCHEMA_VERSION),
            "description": "Accepts an amount only when two models and exact arithmetic agree. A "
            "request has at most one final event, accepted or rejected, and may be held before "
            "that. Nothing orders one topic against the other, so a final event outranks any hold.",
        },
        "defaultContentType": "application/json",
        "servers": {"kafka": {"host": "127.0.0.1:9092", "protocol": "kafka"}},
        "channels": {
            name: {
                "address": address,
                "parameters": {"prefix": prefix},
                "messages": {each: messages[each] for each in carried},
            }
            for name, (address, _, _, carried) in channels.items()
        },
        "operations": {
            f"{action}{name.title()}": {
                "action": action,
                "channel": {"$ref": f"#/channels/{name}"},
                "description": advice,
            }
            for name, (_, action, advice, _) in channels.items()
        },
    }


def files() -> dict[str, str]:
    documents = {"asyncapi.json": asyncapi(), "request.schema.json": request_schema()}
    documents |= {f"{name}.schema.json": event_schema(name) for name in EVENTS}
    return {name: json.dumps(each, indent=2) + "\n" for name, each in documents.items()}


if __name__ == "__main__":
    for name, text in files().items():
        (FOLDER / name).write_text(text, encoding="utf-8")
