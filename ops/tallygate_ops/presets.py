"""The commented `tallygate.toml` that `tallygate init` writes.

The command line imports this to list the presets, so it imports nothing slow.
"""

from dataclasses import dataclass
from pathlib import Path
from string import Template
from typing import NamedTuple

_TEMPLATE = Path(__file__).with_name("tallygate.toml.template")


class Example(NamedTuple):
    """A model to start from."""

    name: str
    family: str
    model: str
    base_url: str
    settings: str = ""


@dataclass(frozen=True)
class Preset:
    """One kind of endpoint. A server that runs any model has examples of two families."""

    about: str
    api: str
    examples: tuple[Example, ...]
    settings: str


_GPT = """\
omit = ["temperature"]         # reasoning models refuse it; remove this line for other models
# Cache the system prompt and not the customer's text. Models before GPT-5.6 lack this key.
sampling = { prompt_cache_options = { mode = "explicit" } }
"""
_GRAMMAR_OUTPUT = (
    'output = "grammar"             # a small model must work a sum out before its JSON\n'
)
_SMOLLM = "sampling.chat_template_kwargs.enable_thinking = true\n"
_SMALL_MACHINE = """\
max_concurrency = 1            # raise to the number of requests that the server runs at once
timeout_s = 300
max_tokens = 1024
"""
_AZURE = "https://YOUR-RESOURCE.openai.azure.com/openai/v1"
_GEMINI = "https://generativelanguage.googleapis.com/v1beta"
_OLLAMA = "http://127.0.0.1:11434"
# These servers run one model each, so a pair needs two.
_VLLM = "http://127.0.0.1:8000/v1", "http://127.0.0.1:8001/v1"
_LLAMACPP = "http://127.0.0.1:8081/v1", "http://127.0.0.1:8082/v1"

PRESETS = {
    "openai": Preset(
        "OpenAI.",
        "openai",
        (Example("gpt", "openai-gpt", "gpt-6.2-sol", "https://api.openai.com/v1", _GPT),),
        'api_key_env = "OPENAI_API_KEY"\n',
    ),
    "azure": Preset(
        "Azure OpenAI. Put your resource in base_url, and your deployment's name in model.",
        "openai",
        (Example("azure-gpt", "openai-gpt", "gpt-6.2-sol", _AZURE, _GPT),),
        'api_key_env = "AZURE_OPENAI_API_KEY"\n',
    ),
    "anthropic": Preset(
        "Anthropic. Its API takes no temperature and no seed.",
        "anthropic",
        (Example("claude", "anthropic-claude", "claude-sonnet-5-6", "https://api.anthropic.com"),),
        'api_key_env = "ANTHROPIC_API_KEY"\n',
    ),
    "gemini": Preset(
        "The Gemini API. No temperature is sent, because Google has deprecated it.",
        "gemini",
        (Example("gemini", "google-gemini", "gemini-3.8-flash", _GEMINI),),
        'api_key_env = "GEMINI_API_KEY"\n',
    ),
    "ollama": Preset(
        "Ollama. Fetch the model first with `ollama pull`.",
        "ollama",
        (
            Example("granite", "ibm-granite", "granite3.3:8b", _OLLAMA),
            Example("llama", "meta-llama", "llama3.1:8b", _OLLAMA),
        ),
        _SMALL_MACHINE
        + "sampling = { num_ctx = 8192 }  # a longer prompt is held as too_large, never cut\n",
    ),
    "vllm": Preset(
        "vLLM. model is the name that was given to `vllm serve`.",
        "openai",
        (
            Example("granite", "ibm-granite", "ibm-granite/granite-3.3-8b-instruct", _VLLM[0]),
            Example("llama", "meta-llama", "meta-llama/Llama-3.1-8B-Instruct", _VLLM[1]),
        ),
        "max_concurrency = 64\nmax_tokens = 1024\n",
    ),
    "llamacpp": Preset(
        "llama.cpp. A llama-server with one model ignores model, so check what this port serves.",
        "openai",
        (
            Example("granite", "ibm-granite", "granite-3.3-2b-instruct", _LLAMACPP[0]),
            Example("smollm", "huggingface-smollm", "SmolLM3-3B", _LLAMACPP[1], _SMOLLM),
        ),
        _SMALL_MACHINE + _GRAMMAR_OUTPUT,
    ),
}


def render_config(first: str, second: str) -> str:
    """A configuration for two presets. Raises `ValueError` for an unknown or a related pair."""
    for name in (first, second):
        if name not in PRESETS:
            raise ValueError(f"there is no preset {name!r}; choose from {', '.join(PRESETS)}")
    one = PRESETS[first].examples[0]
    other = next((each for each in PRESETS[second].examples if each.family != one.family), None)
    if other is None:
        raise ValueError(
            f"{first} and {second} would both be {one.family} models, which tend to make the "
            "same mistakes; choose another preset for one of them"
        )
    return Template(_TEMPLATE.read_text(encoding="utf-8")).substitute(
        first=_table(PRESETS[first], one), second=_table(PRESETS[second], other)
    )


def _table(preset: Preset, example: Example) -> str:
    return f"""\
# {preset.about}
[[models]]
name = "{example.name}"
family = "{example.family}"
api = "{preset.api}"
base_url = "{example.base_url}"
model = "{example.model}"
{preset.settings}{example.settings}"""
