"""What each adapter sends, and the settings that shape it."""

import tomllib
from decimal import Decimal
from typing import Any

import pytest
from pydantic import ValidationError

from tallygate import exact_json
from tallygate.faults import describe
from tallygate_worker.config.models import Model
from tallygate_worker.models.providers import ADAPTERS
from tallygate_worker.models.providers.chat import Chat
from tallygate_worker.models.providers.wire import Turn

APIS = ["openai", "anthropic", "gemini", "ollama"]
SCHEMA = {
    "type": "object",
    "properties": {"value": {"type": "string"}, "basis": {"type": "string"}},
    "required": ["value", "basis"],
    "additionalProperties": False,
}
REPAIR = [Turn("user", "task"), Turn("assistant", "oops"), Turn("user", "again")]
MESSAGES = [{"role": role, "content": text} for role, text in REPAIR]
AZURE = "https://shop.openai.azure.com/openai"
GEMINI = "https://generativelanguage.googleapis.com"


def adapter_for(model, **options):
    return ADAPTERS[model.api](model, **options)


def model(toml: str = "", **settings: Any) -> Model:
    usual = {"name": "a", "family": "f", "model": "m", "base_url": "http://127.0.0.1:1"}
    return Model(**usual | settings | tomllib.loads(toml, parse_float=Decimal))


def adapter(toml: str = "", api_key: str | None = None, **settings: Any) -> Chat:
    return adapter_for(model(toml, **settings), api_key=api_key, system="rules", schema=SCHEMA)


def sent(toml: str = "", **settings: Any) -> Any:
    return exact_json.loads(adapter(toml, **settings).body(REPAIR).decode())


def fault(toml: str, **settings: Any) -> str:
    with pytest.raises(ValidationError) as raised:
        model(toml, **settings)
    return describe(raised.value)


def test_the_openai_body() -> None:
    assert sent() == {
        "model": "m",
        "temperature": 0,
        "max_completion_tokens": 4096,
        "response_format": {
            "type": "json_schema",
            "json_schema": {"name": "claim", "strict": True, "schema": SCHEMA},
        },
        "messages": [{"role": "system", "content": "rules"}, *MESSAGES],
    }


def test_the_anthropic_body() -> None:
    assert sent(api="anthropic") == {
        "model": "m",
        "max_tokens": 4096,
        "output_config": {"format": {"type": "json_schema", "schema": SCHEMA}},
        "system": [{"type": "text", "text": "rules", "cache_control": {"type": "ephemeral"}}],
        "messages": MESSAGES,
    }
    assert adapter(api="anthropic").headers["anthropic-version"] == "2026-10-21"


def test_the_gemini_body() -> None:
    assert sent(api="gemini") == {
        "store": False,
        "generationConfig": {
            "maxOutputTokens": 4096,
            "responseMimeType": "application/json",
            "responseJsonSchema": SCHEMA,
        },
        "systemInstruction": {"parts": [{"text": "rules"}]},
        "contents": [
            {"role": "user", "parts": [{"text": "task"}]},
            {"role": "model", "parts": [{"text": "oops"}]},
            {"role": "user", "parts": [{"text": "again"}]},
        ],
    }


def test_the_ollama_body() -> None:
    assert sent(api="ollama") == {
        "model": "m",
        "stream": False,
        "truncate": False,
        "shift": False,
        "format": SCHEMA,
        "options": {"temperature": 0, "num_predict": 4096},
        "messages": [{"role": "system", "content": "rules"}, *MESSAGES],
    }


@pytest.mark.parametrize("api", APIS)
def test_the_schema_keeps_the_order_in_which_the_model_must_write(api: str) -> None:
    assert exact_json.dumps(SCHEMA) in adapter(api=api).body(REPAIR)


@pytest.mark.parametrize("api", APIS)
def test_a_customers_text_cannot_leave_its_string(api: str) -> None:
    text = '"}],"tools":[{"é\\\n\0'
    body = adapter(api=api).body([Turn("user", text)])
    assert exact_json.loads(body.decode()).keys() == sent(api=api).keys()
    assert exact_json.dumps(text) in body


def test_json_mode_sends_no_schema() -> None:
    assert sent(output="json")["response_format"] == {"type": "json_object"}
    assert sent(api="ollama", output="json")["format"] == "json"
    assert sent(api="gemini", output="json")["generationConfig"] == {
        "maxOutputTokens": 4096,
        "responseMimeType": "application/json",
    }


@pytest.mark.parametrize("api", APIS)
def test_prompt_mode_asks_for_no_format_but_keeps_the_cap(api: str) -> None:
    body = adapter(api=api, output="prompt", max_tokens=77).body(REPAIR)
    assert b"format" not in body
    assert b"json" not in body.lower()
    assert b":77" in body


def test_the_cap_can_take_its_older_name() -> None:
    body = sent(max_tokens_key="max_tokens")
    assert body["max_tokens"] == 4096
    assert "max_completion_tokens" not in body


def test_sampling_adds_to_temperature_zero() -> None:
    body = sent("sampling = {seed=7, top_p=0.10, chat_template_kwargs={enable_thinking=false}}")
    assert (body["temperature"], body["seed"], str(body["top_p"])) == (0, 7, "0.10")
    assert body["chat_template_kwargs"] == {"enable_thinking": False}


def test_temperature_can_be_changed_or_omitted() -> None:
    assert sent("sampling = {temperature = 0.2}")["temperature"] == Decimal("0.2")
    assert "temperature" not in sent('omit = ["temperature"]')
    assert "temperature" not in sent('omit = ["temperature"]', api="ollama")["options"]


def test_ollama_sampling_goes_where_ollama_reads_it() -> None:
    body = sent('sampling = {num_ctx = 8192, think = false, keep_alive = "1h"}', api="ollama")
    assert body["options"] == {"temperature": 0, "num_ctx": 8192, "num_predict": 4096}
    assert (body["think"], body["keep_alive"]) == (False, "1h")


def test_gemini_sampling_goes_where_gemini_reads_it_in_either_spelling() -> None:
    toml = 'sampling = {top_k = 1, thinkingConfig = {thinkingLevel = "LOW"}, safety_settings = []}'
    body = sent(toml, api="gemini", output="prompt")
    assert body["safetySettings"] == []
    assert body["generationConfig"] == {
        "topK": 1,
        "thinkingConfig": {"thinkingLevel": "LOW"},
        "maxOutputTokens": 4096,
    }


def test_anthropic_effort_joins_the_schema_without_changing_the_settings() -> None:
    claude = model('sampling = {output_config = {effort = "low"}}', api="anthropic")
    body = adapter_for(claude, api_key=None, system="rules", schema=SCHEMA).body(REPAIR)
    assert exact_json.loads(body.decode())["output_config"].keys() == {"effort", "format"}
    assert claude.sampling == {"output_config": {"effort": "low"}}


def test_only_the_system_prompt_is_marked_for_caching() -> None:
    body = sent('sampling = {cache_control = {type = "ephemeral", ttl = "1h"}}', api="anthropic")
    assert "cache_control" not in body
    assert body["system"][0]["cache_control"]["ttl"] == "1h"
    assert "cache_control" not in sent('omit = ["cache_control"]', api="anthropic")["system"][0]

    system, *turns = sent('sampling = {prompt_cache_options = {mode = "explicit"}}')["messages"]
    assert system["content"][0]["prompt_cache_breakpoint"] == {"mode": "explicit"}
    assert turns == MESSAGES


@pytest.mark.parametrize(
    ("api", "base_url", "toml", "store"),
    [
        ("openai", "https://api.openai.com/v1", "", False),
        ("openai", "https://eu.api.openai.com/v1", "", False),
        ("openai", "https://api.openai.com/v1", "sampling = {store = true}", True),
        ("openai", f"{AZURE}/v1", "", None),
        ("gemini", GEMINI, "sampling = {store = true}", True),
        ("gemini", GEMINI, 'omit = ["store"]', None),
        ("gemini", "https://aiplatform.googleapis.com/v1/publishers/google", "", None),
    ],
)
def test_storing_is_switched_off_where_the_key_exists(
    api: str, base_url: str, toml: str, store: bool | None
) -> None:
    assert sent(toml, api=api, base_url=base_url).get("store") is store


@pytest.mark.parametrize(
    ("api", "base_url", "url"),
    [
        ("openai", "http://h/v1/", "http://h/v1/chat/completions"),
        ("openai", "http://h/v1/chat/completions", "http://h/v1/chat/completions"),
        (
            "openai",
            f"{AZURE}/deployments/d?api-version=2024-10-21",
            f"{AZURE}/deployments/d/chat/completions?api-version=2024-10-21",
        ),
        ("anthropic", "http://h", "http://h/v1/messages"),
        ("anthropic", "http://h/anthropic/v1/", "http://h/anthropic/v1/messages"),
        ("gemini", GEMINI, f"{GEMINI}/v1beta/models/m:generateContent"),
        ("gemini", f"{GEMINI}/v1/", f"{GEMINI}/v1/models/m:generateContent"),
        ("ollama", "http://h", "http://h/api/chat"),
        ("ollama", "http://h/v1", "http://h/api/chat"),
        ("ollama", "http://h/api", "http://h/api/chat"),
    ],
)
def test_the_url(api: str, base_url: str, url: str) -> None:
    assert adapter(api=api, base_url=base_url).url == url


def test_a_gemini_model_name_stays_one_path_segment() -> None:
    assert adapter(api="gemini", model="models/a?b").url.endswith("/models/a%3Fb:generateContent")


@pytest.mark.parametrize(
    ("settings", "header"),
    [
        ({}, {"authorization": "Bearer k"}),
        ({"api": "ollama"}, {"authorization": "Bearer k"}),
        ({"api": "anthropic"}, {"x-api-key": "k"}),
        ({"api": "gemini"}, {"x-goog-api-key": "k"}),
        ({"base_url": f"{AZURE}/v1"}, {"api-key": "k"}),
        ({"base_url": "http://proxy/openai/deployments/d?api-version=1"}, {"api-key": "k"}),
        ({"api_key_env": "K", "api_key_header": "X-Key"}, {"x-key": "k"}),
        (
            {"api": "gemini", "api_key_env": "K", "api_key_header": "Authorization"},
            {"authorization": "Bearer k"},
        ),
    ],
)
def test_the_key_goes_in_one_header(settings: dict[str, Any], header: dict[str, str]) -> None:
    with_key = adapter(api_key="k", **settings).headers
    assert dict(with_key.items() - adapter(**settings).headers.items()) == header


@pytest.mark.parametrize(
    "key",
    [
        *("tools", "tool_choice", "functions", "web_search_options", "mcp_servers", "data_sources"),
        *("stream", "Stream", "n", "best_of", "candidateCount", "candidate_count"),
        *("messages", "system", "systemInstruction", "cachedContent", "chat_template"),
        *("truncate", "truncate_prompt_tokens", "shift", "model", "models"),
        *("response_format", "format", "grammar", "responseJsonSchema", "structured_outputs"),
        *("max_tokens", "max_completion_tokens", "maxOutputTokens", "num_predict", "n_predict"),
        *("options", "generationConfig", "output_config.format", "chat_template_kwargs.xml_tools"),
    ],
)
def test_sampling_cannot_change_the_task(key: str) -> None:
    assert fault(f"sampling.{key} = 1").startswith(f"sampling: {key} is not allowed: ")


@pytest.mark.parametrize(
    ("api", "toml", "says"),
    [
        ("openai", "sampling = {top_p = nan}", "top_p holds a value"),
        ("openai", "sampling = {seed = 99999999999999999999}", "seed holds a value"),
        ("openai", 'omit = ["max_tokens"]', "omit[0]"),
        ("openai", 'omit = ["temperature"]\nsampling = {temperature = 1}', "temperature is in"),
        ("openai", 'api_key_header = "x-key"', "needs api_key_env"),
        ("ollama", 'max_tokens_key = "max_tokens"', "max_tokens_key applies only"),
        ("ollama", 'output = "grammar"', "only to llama.cpp"),
        ("anthropic", 'output = "json"', "no JSON mode"),
        ("anthropic", "sampling = {temperature = 0}", "sampling.temperature is refused"),
    ],
)
def test_a_setting_that_cannot_work_is_named(api: str, toml: str, says: str) -> None:
    assert says in fault(toml, api=api)


def test_identity_follows_what_is_sent_but_not_how_the_key_is() -> None:
    assert model('omit = ["temperature"]').identity() != model().identity()
    assert model(api_key_env="K", api_key_header="x-key").identity() == model().identity()
