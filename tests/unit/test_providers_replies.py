"""What each adapter makes of a reply. These replies are written to each provider's schema."""

from collections.abc import Iterator
from dataclasses import astuple
from functools import cache
from typing import Any

import orjson
import pytest

from tallygate_worker.config.models import Model
from tallygate_worker.models.providers import ADAPTERS
from tallygate_worker.models.providers.chat import Chat
from tallygate_worker.models.providers.wire import Completion, Failure

ANSWER = '{"value": "64.90"}'


def adapter_for(model, **options):
    return ADAPTERS[model.api](model, **options)


def openai(text: object = ANSWER, reason: object = "stop", **message: Any) -> dict[str, Any]:
    message |= {"role": "assistant", "content": text}
    return {
        "id": "chatcmpl-1",
        "object": "chat.completion",
        "created": 1,
        "model": "m-1",
        "system_fingerprint": "fp_1",
        "choices": [{"index": 0, "finish_reason": reason, "message": message}],
        "usage": {
            "prompt_tokens": 100,
            "prompt_tokens_details": {"cached_tokens": 60},
            "completion_tokens": 30,
            "completion_tokens_details": {"reasoning_tokens": 20},
            "total_tokens": 130,
        },
    }


def anthropic(text: str | None = ANSWER, reason: object = "end_turn") -> dict[str, Any]:
    thinking = {"type": "thinking", "thinking": "Hmm.", "signature": "c2ln"}
    return {
        "id": "msg_1",
        "type": "message",
        "role": "assistant",
        "model": "m-1",
        "content": [] if text is None else [thinking, {"type": "text", "text": text}],
        "stop_reason": reason,
        "usage": {
            "input_tokens": 25,
            "cache_creation_input_tokens": 15,
            "cache_read_input_tokens": 60,
            "output_tokens": 30,
        },
    }


def gemini(text: str | None = ANSWER, reason: object = "STOP") -> dict[str, Any]:
    candidate = {"finishReason": reason}
    if text is not None:
        parts = [{"text": "Hmm.", "thought": True}, {"text": text[:3]}, {"text": text[3:]}]
        candidate["content"] = {"role": "model", "parts": parts}
    return {
        "modelVersion": "m-1",
        "candidates": [candidate],
        "usageMetadata": {
            "promptTokenCount": 100,
            "cachedContentTokenCount": 60,
            "candidatesTokenCount": 10,
            "thoughtsTokenCount": 20,
        },
    }


def ollama(text: str | None = ANSWER, reason: object = "stop") -> dict[str, Any]:
    return {
        "model": "m-1",
        "message": {"role": "assistant", "content": text, "thinking": "Hmm."},
        "done": True,
        "done_reason": reason,
        "prompt_eval_count": 100,
        "eval_count": 30,
    }


REPLY = {"openai": openai, "anthropic": anthropic, "gemini": gemini, "ollama": ollama}
every_api = pytest.mark.parametrize("api", REPLY)


def error(message: str = "No.", **fields: Any) -> dict[str, Any]:
    return {"error": {"message": message, **fields}}


def google(status: str, *details: dict[str, Any], message: str = "No.") -> dict[str, Any]:
    return error(message, status=status, details=list(details))


def quota(name: str) -> dict[str, Any]:
    return google("RESOURCE_EXHAUSTED", {"violations": [{"quotaId": name}]}, {"retryDelay": "3.5s"})


@cache
def adapter(api: str) -> Chat:
    model = Model(name="a", family="f", api=api, base_url="http://127.0.0.1:1", model="m")
    return adapter_for(model, api_key=None, system="rules", schema={})


def read(api: str, reply: object, status: int = 200, headers: dict[str, str] | None = None) -> Any:
    body = reply if isinstance(reply, bytes) else orjson.dumps(reply)
    return adapter(api).read(status, headers or {}, body)


@every_api
def test_an_answer_comes_with_its_whole_usage_and_no_thinking(api: str) -> None:
    assert read(api, REPLY[api]()) == Completion(
        "complete",
        ANSWER,
        model="m-1",
        fingerprint="fp_1" if api == "openai" else None,
        input_tokens=100,
        cached_tokens=0 if api == "ollama" else 60,
        output_tokens=30,
    )


@every_api
@pytest.mark.parametrize(
    ("content", "text"),
    [
        (None, ""),
        (f'\n<think>Is it {{"value": "1"}}?</think>\n\n{ANSWER}', ANSWER),
        (f"<think>Perhaps {ANSWER}", ""),
        (f"Quoting </think>{ANSWER}", f"Quoting </think>{ANSWER}"),
        ('{"unit": "<think></think>"}', '{"unit": "<think></think>"}'),
    ],
)
def test_only_leading_thinking_is_removed(api: str, content: str | None, text: str) -> None:
    completion = read(api, REPLY[api](content))
    assert (completion.ending, completion.text) == ("complete", text)


ENDINGS = [
    ("openai", "length", "truncated"),
    ("openai", "content_filter", "refused"),
    ("anthropic", "max_tokens", "truncated"),
    ("anthropic", "model_context_window_exceeded", "truncated"),
    ("anthropic", "refusal", "refused"),
    ("gemini", "MAX_TOKENS", "truncated"),
    ("gemini", "CONTINUATION", "truncated"),
    ("gemini", "SAFETY", "refused"),
    ("gemini", "RECITATION", "refused"),
    ("gemini", "SPII", "refused"),
    ("ollama", "length", "truncated"),
]


@pytest.mark.parametrize(("api", "reason", "ending"), ENDINGS)
def test_a_well_formed_answer_does_not_hide_its_ending(api: str, reason: str, ending: str) -> None:
    assert read(api, REPLY[api](ANSWER, reason)).ending == ending


@every_api
@pytest.mark.parametrize("reason", [None, "tool_calls", "schema_enforcement_failed", "OTHER"])
def test_an_unlisted_ending_is_never_an_answer(api: str, reason: str | None) -> None:
    failure = read(api, REPLY[api](ANSWER, reason))
    assert failure.kind == "transient"
    assert failure.summary.endswith(reason or "missing")


def test_an_openai_refusal_outranks_its_finish_reason() -> None:
    completion = read("openai", openai(None, refusal="I cannot."))
    assert (completion.ending, completion.text) == ("refused", "I cannot.")


def test_a_gateway_can_send_openai_content_as_blocks() -> None:
    blocks = [{"type": "reasoning", "text": "Hmm."}, {"type": "text", "text": ANSWER}]
    assert read("openai", openai(blocks)).text == ANSWER


@pytest.mark.parametrize(
    ("api", "status", "reply"),
    [
        ("openai", 400, error(code="content_filter", param="prompt", type=None, status=400)),
        ("openai", 400, error(code="invalid_prompt")),
        ("anthropic", 400, error("Output blocked by content filtering policy")),
        ("gemini", 200, {"promptFeedback": {"blockReason": "PROHIBITED_CONTENT"}}),
    ],
)
def test_a_filtered_prompt_is_a_refusal(api: str, status: int, reply: object) -> None:
    assert read(api, reply, status).ending == "refused"


def test_a_suspended_gemini_account_is_an_outage_and_not_a_refusal() -> None:
    assert read("gemini", gemini(None, "PUP_LIMITED_DISABLED")).kind == "unavailable"


STATUSES = {
    "unavailable": [401, 402, 407],
    "rejected": [301, 400, 403, 404, 422],
    "transient": [200, 204, 408, 409, 500, 502, 503, 529],
    "too_large": [413],
    "throttled": [429],
}


@every_api
@pytest.mark.parametrize("body", [b"", b"<html>\xff\0</html>", b'{"choices": [', b"[" * 5000, b"1"])
def test_the_status_decides_when_the_body_says_nothing(api: str, body: bytes) -> None:
    for kind, statuses in STATUSES.items():
        assert {read(api, body, status).kind for status in statuses} == {kind}


@every_api
def test_an_answer_under_an_error_status_is_not_an_answer(api: str) -> None:
    assert read(api, REPLY[api](), 500).kind == "transient"


SPEND_CAP = {"error_code": "enforced_spend_limit_reached"}
NEVER_FITS = "Request too large for gpt-4o on tokens per min (TPM): Limit 30000, Requested 45000."
ERRORS = [
    (429, error(type="insufficient_quota", code=None), "unavailable"),
    (429, error(code="project_spend_limit_exceeded"), "unavailable"),
    (400, error(code="billing_hard_limit_reached"), "unavailable"),
    (429, error(type="rate_limit_error", details=SPEND_CAP), "unavailable"),
    (400, error("You have reached your specified workspace API usage limits."), "unavailable"),
    (400, error("Your credit balance is too low to access the Anthropic API."), "unavailable"),
    (400, google("INVALID_ARGUMENT", {"reason": "API_KEY_INVALID"}), "unavailable"),
    (400, [google("FAILED_PRECONDITION")], "unavailable"),
    (429, error("Your project has exceeded its monthly spending cap."), "unavailable"),
    (429, quota("GenerateRequestsPerDayPerProjectPerModel"), "unavailable"),
    (429, quota("GenerateRequestsPerMinutePerProjectPerModel"), "throttled"),
    (429, error("Rate limit reached. See billing.", code="rate_limit_exceeded"), "throttled"),
    (429, error(NEVER_FITS, code="rate_limit_exceeded"), "too_large"),
    (413, error(code="rate_limit_exceeded"), "too_large"),
    (400, error(code="context_length_exceeded"), "too_large"),
    (400, error("prompt is too long: 210000 tokens > 200000 maximum"), "too_large"),
    (400, error("The input token count (9) exceeds the maximum number of tokens"), "too_large"),
    (400, {"object": "error", "message": "This model's maximum context length is 9"}, "too_large"),
    (400, error(code="unsupported_value", param="temperature"), "rejected"),
    (403, error(type="permission_error"), "rejected"),
    (404, error(code="model_not_found"), "rejected"),
    (529, error(type="overloaded_error"), "transient"),
    (200, error(code=402), "unavailable"),
    (200, error(code=429), "throttled"),
    (200, error(code=400), "rejected"),
    (200, error(type="rate_limit_error"), "throttled"),
    (200, {"error": "It broke."}, "transient"),
]


@pytest.mark.parametrize(("status", "reply", "kind"), ERRORS)
def test_whose_fault_an_error_is(status: int, reply: object, kind: str) -> None:
    assert {read(api, reply, status).kind for api in REPLY} == {kind}


def test_an_error_beside_or_inside_a_choice_voids_it() -> None:
    assert read("openai", openai() | error(code=429)).kind == "throttled"
    assert read("openai", {"choices": [openai()["choices"][0] | error(code=429)]}).kind == (
        "throttled"
    )
    assert read("openai", openai() | {"error": None}).ending == "complete"


def test_a_prompt_quoted_in_an_error_cannot_stage_an_outage() -> None:
    quoted = error("Invalid input: 'Your credit balance is too low', insufficient_quota")
    assert read("openai", quoted, 400).kind == "rejected"


def test_the_summary_holds_a_code_and_never_prose() -> None:
    failure = read("openai", error("Ann Lee", code="Ann Lee", type="insufficient_quota"), 429)
    assert (failure.summary, failure.message) == ("HTTP 429 insufficient_quota", "Ann Lee")
    assert "Ann" not in read("openai", openai(reason="Ann Lee")).summary


NOON = "Sat, 01 Jan 2000 12:00:00 GMT"


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"retry-after-ms": "250", "retry-after": "1"}, 0.25),
        ({"retry-after-ms": "soon", "retry-after": "1.5"}, 1.5),
        ({"retry-after": "0"}, 0),
        ({"retry-after": "Sat, 01 Jan 2000 12:00:30 GMT", "date": NOON}, 30),
        ({"retry-after": "Sat Jan  1 12:00:30 2000", "date": NOON}, 30),
        ({"retry-after": NOON}, 0),
        *(({"retry-after": bad}, None) for bad in ["", "-1", "nan", "inf", "1e999", "soon"]),
        ({"retry-after": "Sat, 01 Jan 99999999999999999999 12:00:00 GMT"}, None),
        ({"retry-after": "Sat, 01 Jan 2000 12:00:00 +9999"}, None),
    ],
)
def test_the_delay_asked_for(headers: dict[str, str], seconds: float | None) -> None:
    assert read("openai", error(), 429, headers).retry_after_s == seconds


def test_gemini_gives_its_delay_in_the_body() -> None:
    assert read("gemini", quota("RequestsPerMinute"), 429).retry_after_s == 3.5


ODD = [None, True, -1, 2**63, 1.5, "", "a\0" * 900, [], [None], [[]], {}, {"a": []}]


def damaged(value: Any) -> Iterator[Any]:
    """Every copy of a document in which one value, at any depth, is replaced by an odd one."""
    yield from ODD
    if isinstance(value, dict):
        for key, member in value.items():
            yield from (value | {key: other} for other in damaged(member))
    elif isinstance(value, list):
        for at, member in enumerate(value):
            yield from ([*value[:at], other, *value[at + 1 :]] for other in damaged(member))


@every_api
def test_any_shape_of_reply_gives_a_result_that_can_be_stored(api: str) -> None:
    samples = [(200, REPLY[api]()), *((status, reply) for status, reply, _ in ERRORS)]
    for status, sample in samples:
        for reply in damaged(sample):
            result = read(api, reply, status)
            if isinstance(result, Failure):
                assert result.summary.isprintable()
                assert len(result.summary) < 120
                assert len(result.message) <= 1000
                assert "\0" not in result.message
                continue
            _, text, model, fingerprint, *counts = astuple(result)
            assert type(text) is str
            assert all(n is None or n.isprintable() for n in (model, fingerprint))
            assert all(type(n) is int and 0 <= n < 2**31 for n in counts)
