"""A reply is a claim or it is nothing."""

import json
from itertools import count

import orjson
import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.fuzzing import damaged, with_one_value_replaced
from tallygate_worker.gate.claims import SCHEMA, MalformedClaim, read_claim

CLAIM = {
    "rows": [{"id": "r1", "amount": "39.90"}],
    "minus_rows": [{"id": "r2", "amount": "-5"}],
    "value": "44.90",
    "unit": "m³",
    "basis": "difference",
    "confidence": "high",
}
TEXT = json.dumps(CLAIM)


def changed(**changes):
    return json.dumps(CLAIM | changes)


@pytest.mark.parametrize(
    "reply",
    [
        TEXT,
        f"\n {TEXT} \n",
        f"```json\n{TEXT}\n```",
        f"```JSON\r\n{TEXT}\r\n```\n",
        f"```{TEXT}```",
        changed(basis="Difference", confidence="HIGH"),
    ],
    ids=count(),
)
def test_a_claim_may_be_fenced(reply):
    assert read_claim(reply) == CLAIM


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        ("", "one JSON object"),
        ("The total is 44.90.", "one JSON object"),
        (f"Here it is: {TEXT}", "one JSON object"),
        (f"{TEXT} I hope that helps.", "one JSON object"),
        (f"{TEXT}{TEXT}", "one JSON object"),
        (f"```json\n{TEXT}\n```\nDone.", "one JSON object"),
        (f"```json\n{TEXT}\nabc", "one JSON object"),
        (f"abc{TEXT}```", "one JSON object"),
        (f"[{TEXT}]", "the reply must be a JSON object"),
        (TEXT[:-1] + ', "value": "1"}', "a key appears twice"),
        (TEXT.replace('"unit"', '"Unit"'), "the reply lacks the key unit"),
        (changed(note="secret"), "the reply must have no keys but rows, minus_rows, value"),
        (changed(value=44.9), "value must be a JSON string"),
        (changed(value=44), "value must be a JSON string"),
        (changed(unit=None), "unit must be a JSON string"),
        (changed(unit="\ud800"), "unit must be a JSON string"),
        (changed(basis="average"), "basis must be one of sum, difference, rate, cannot_answer"),
        (changed(confidence=0.9), "confidence must be a JSON string"),
        (changed(confidence="certain"), "confidence must be one of low, medium, high"),
        (changed(rows=None), "rows must be a JSON array"),
        (changed(minus_rows={}), "minus_rows must be a JSON array"),
        (changed(rows=["r1"]), "each row must be a JSON object"),
        (changed(rows=[{"id": "r1"}]), "each row lacks the key amount"),
        (changed(rows=[{"id": 1, "amount": "1"}]), "a row's id must be a JSON string"),
        (changed(minus_rows=[{"id": "r1", "amount": 1}]), "a row's amount must be a JSON string"),
        (changed(basis="cannot_answer", value=None), "value must be a JSON string"),
        ("[" * 100_000, "nested too deeply"),
    ],
    ids=count(),
)
def test_anything_off_the_schema_is_no_answer(reply, words):
    with pytest.raises(MalformedClaim, match=words) as raised:
        read_claim(reply)
    assert "secret" not in str(raised.value)
    assert "None" not in str(raised.value)


@pytest.mark.parametrize(
    "value",
    [
        *("NaN", "sNaN", "-inf", "1_000", "1e3", "1e999999999", "+1", ".5", "5.", " 1", "1\n", ""),
        *("1,000", "$5", "5 USD", "1+1", "\uff11", "\u0661", "\u22121", "1" * 39),
    ],
    ids=count(),
)
def test_a_value_is_fixed_point_ascii(value):
    with pytest.raises(MalformedClaim, match="one decimal number"):
        read_claim(changed(value=value))


def test_an_abstention_needs_no_number():
    assert read_claim(changed(basis="cannot_answer", value="n/a"))["basis"] == "cannot_answer"


def test_the_schema_is_strict_and_puts_rows_before_the_value():
    row = SCHEMA["properties"]["rows"]["items"]
    assert SCHEMA["required"] == list(SCHEMA["properties"]) == list(CLAIM)
    assert row["required"] == ["id", "amount"]
    assert SCHEMA["type"] == row["type"] == "object"
    assert SCHEMA["additionalProperties"] is row["additionalProperties"] is False


@given(st.one_of(with_one_value_replaced(CLAIM), damaged(TEXT.encode())))
def test_any_reply_is_refused_or_can_be_stored(reply):
    try:
        claim = read_claim(reply.decode(errors="replace"))
    except MalformedClaim:
        return
    assert read_claim(orjson.dumps(claim).decode()) == claim
