"""Replies recorded from llama-server (llama-cpp-python 0.3.38's source) and Ollama 0.24.0."""

import pytest

from tallygate_worker.config.models import Model
from tallygate_worker.models.providers import ADAPTERS
from tallygate_worker.models.providers.wire import Completion, Failure

ANSWER = '{\n  "value": "64.90",\n  "unit": "USD"\n}'


def adapter_for(model, **options):
    return ADAPTERS[model.api](model, **options)


def understand(api: str, status: int, body: bytes) -> Completion | Failure:
    model = Model(name="local", family="local", api=api, base_url="http://127.0.0.1:1", model="m")
    return adapter_for(model, api_key=None, system="", schema={}).read(status, {}, body)


@pytest.mark.parametrize(
    ("api", "body", "completion"),
    [
        pytest.param(
            "openai",
            b'{"choices":[{"finish_reason":"stop","index":0,"message":{"role":"assistant",'
            rb'"content":"{\n  \"value\": \"64.90\",\n  \"unit\": \"USD\"\n}"}}],'
            b'"created":1798892807,"model":"smollm","system_fingerprint":"b1-f5e6915",'
            b'"object":"chat.completion","usage":{"completion_tokens":24,"prompt_tokens":68,'
            b'"total_tokens":92,"prompt_tokens_details":{"cached_tokens":0}},'
            b'"id":"chatcmpl-ZTZfVxATQwzvLHEloXpCLpguMon08gEq","timings":{"cache_n":0,'
            b'"prompt_n":68,"prompt_ms":5167.565,"prompt_per_token_ms":75.99360294117646,'
            b'"prompt_per_second":13.159002354106818,"predicted_n":24,"predicted_ms":4426.839,'
            b'"predicted_per_token_ms":192.4712608695652,'
            b'"predicted_per_second":5.195580864811212}}',
            Completion("complete", ANSWER, "smollm", "b1-f5e6915", 68, 0, 24),
            id="llama.cpp answers to the schema",
        ),
        pytest.param(
            "openai",
            b'{"choices":[{"finish_reason":"length","index":0,"message":{"role":"assistant",'
            rb'"content":"```json\n"}}],"created":1798892808,"model":"smollm",'
            b'"system_fingerprint":"b1-f5e6915","object":"chat.completion",'
            b'"usage":{"completion_tokens":3,"prompt_tokens":68,"total_tokens":71,'
            b'"prompt_tokens_details":{"cached_tokens":67}},'
            b'"id":"chatcmpl-alhFGR5Esps6ozbEFK1pgJNTipwwPrCX","timings":{"cache_n":67,'
            b'"prompt_n":1,"prompt_ms":195.685,"prompt_per_token_ms":195.685,'
            b'"prompt_per_second":5.110253724097402,"predicted_n":3,"predicted_ms":432.905,'
            b'"predicted_per_token_ms":216.4525,"predicted_per_second":4.619951259514212}}',
            Completion("truncated", "```json\n", "smollm", "b1-f5e6915", 68, 67, 3),
            id="llama.cpp reaches the token cap",
        ),
        pytest.param(
            "ollama",
            b'{"model":"granite","created_at":"2027-01-02T12:28:12.42578207Z",'
            rb'"message":{"role":"assistant","content":"{\n  \"value\": \"64.90\",\n  \"unit\": '
            rb'\"USD\"\n}"},"done":true,"done_reason":"stop","total_duration":12218182700,'
            b'"load_duration":4084342862,"prompt_eval_count":35,"prompt_eval_duration":3755428757,'
            b'"eval_count":23,"eval_duration":4150925670}',
            Completion("complete", ANSWER, "granite", None, 35, 0, 23),
            id="Ollama answers to the schema",
        ),
        pytest.param(
            "ollama",
            b'{"model":"granite","created_at":"2027-01-02T12:28:13.103052035Z",'
            rb'"message":{"role":"assistant","content":"{\n  \""},"done":true,'
            b'"done_reason":"length","total_duration":631700309,"load_duration":71258873,'
            b'"prompt_eval_count":35,"prompt_eval_duration":200388650,"eval_count":3,'
            b'"eval_duration":332783832}',
            Completion("truncated", '{\n  "', "granite", None, 35, 0, 3),
            id="Ollama reaches the token cap",
        ),
        pytest.param(
            "ollama",
            b'{"model":"granite","created_at":"2027-01-02T12:30:05.184733504Z",'
            rb'"message":{"role":"assistant","content":"{\n  \"kettles\": [39.90] * 500,\n  '
            rb'\"count\": 500"},"done":true,"done_reason":"length","total_duration":43323640485,'
            b'"load_duration":5788331912,"prompt_eval_count":230,'
            b'"prompt_eval_duration":31519822679,"eval_count":27,"eval_duration":6000141328}',
            Completion(
                "truncated",
                '{\n  "kettles": [39.90] * 500,\n  "count": 500',
                "granite",
                None,
                230,
                0,
                27,
            ),
            id="Ollama fills its context while answering",
        ),
    ],
)
def test_a_real_completion(api: str, body: bytes, completion: Completion) -> None:
    assert understand(api, 200, body) == completion


@pytest.mark.parametrize(
    ("api", "status", "body", "kind", "says"),
    [
        pytest.param(
            "openai",
            400,
            b'{"error":{"code":400,"message":"request (417 tokens) exceeds the available context '
            b'size (256 tokens), try increasing it","type":"exceed_context_size_error",'
            b'"n_prompt_tokens":417,"n_ctx":256}}',
            "too_large",
            "exceed_context_size_error",
            id="llama.cpp refuses an overlong prompt",
        ),
        pytest.param(
            "openai",
            401,
            b'{"error":{"message":"Invalid API Key","type":"authentication_error","code":401}}',
            "unavailable",
            "HTTP 401",
            id="llama.cpp refuses a wrong key",
        ),
        pytest.param(
            "ollama",
            400,
            b'{"error":"the input length exceeds the context length"}',
            "too_large",
            "HTTP 400",
            id="Ollama refuses an overlong prompt",
        ),
        pytest.param(
            "ollama",
            404,
            b"""{"error":"model 'nope' not found"}""",
            "rejected",
            "HTTP 404",
            id="Ollama lacks the model",
        ),
        pytest.param(
            "openai",
            200,
            b'{"id":"chatcmpl-129","object":"chat.completion","created":1798892945,'
            b'"model":"granite","system_fingerprint":"fp_ollama","choices":[{"index":0,'
            rb'"message":{"role":"assistant","content":"{\n  \""},"finish_reason":"length"}],'
            b'"usage":{"prompt_tokens":256,"completion_tokens":3,"total_tokens":259}}',
            "unavailable",
            'set api = "ollama"',
            id="Ollama cuts 617 tokens to 256 under the OpenAI API",
        ),
    ],
)
def test_a_real_failure(api: str, status: int, body: bytes, kind: str, says: str) -> None:
    failure = understand(api, status, body)
    assert isinstance(failure, Failure)
    assert failure.kind == kind
    assert says in failure.summary
