"""Two small language models of different families, each behind its own llama-server."""

import copy
import signal
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from . import llama_server, weights
from .directories import occupy
from .parallel import in_parallel, usable_cores
from .ports import LOOPBACK, free_port
from .priming import OUTPUT, prime, primed_state
from .processes import Command, Server, environment_without
from .progress import step
from .weights import Weights


@dataclass(frozen=True)
class _Model:
    name: str
    family: str
    weights: Weights
    sampling: Mapping[str, Any]


_MODELS = (
    _Model(
        name="granite",
        family="ibm-granite",
        weights=Weights(
            repository="ibm-granite/granite-3.3-2b-instruct",
            revision="707f574c62054322f6b5b04b6d075f0a8f05e0f0",
            pre_tokenizer="refact",
            download_gb=5.1,
            kept_gb=1.5,
        ),
        sampling={"temperature": 0},
    ),
    _Model(
        name="smollm3",
        family="huggingface-smollm",
        weights=Weights(
            repository="HuggingFaceTB/SmolLM3-3B",
            revision="fcdab600285a1a9288ed2b08a38e2499bb9cca79",
            pre_tokenizer="smaug-bpe",
            download_gb=6.2,
            kept_gb=1.9,
        ),
        sampling={"temperature": 0, "chat_template_kwargs": {"enable_thinking": True}},
    ),
)
_WEIGHTS = [model.weights for model in _MODELS]


def planned_downloads() -> list[str]:
    missing = [*llama_server.planned_downloads(), *weights.planned_downloads(*_WEIGHTS)]
    if missing or not all(
        primed_state(model.name, llama_server.locate(), file).is_complete
        for model, file in zip(_MODELS, weights.gguf_files(*_WEIGHTS), strict=True)
    ):
        missing.append("Each model's reading of the system prompt (250 MB, a minute on 2 cores)")
    return missing


@contextmanager
def run_models(directory: Path) -> Iterator[list[dict[str, Any]]]:
    """Serve both models, with their logs in `directory`, and yield their `[[models]]` tables."""
    with occupy(directory) as folder, ExitStack() as running:
        (program,), files = in_parallel(
            lambda: [llama_server.locate()], lambda: weights.gguf_files(*_WEIGHTS)
        )

        def serve(model: _Model, file: Path) -> dict[str, Any]:
            port = free_port()
            url = f"http://{LOOPBACK}:{port}"
            state = primed_state(model.name, program, file)
            state.path.mkdir(exist_ok=True)
            server = Server(
                f"The server for {model.name}",
                [
                    *(program, "--model", file, "--alias", model.weights.name),
                    *("--slot-save-path", state.path, *_options(port)),
                ],
                log=folder / f"{model.name}.log",
                ready_text="listening on",
                stop_signal=signal.SIGKILL,  # it has nothing to save, and would finish its reply
                # The user's LLAMA_* variables are meant for other servers. Ours keeps web pages
                # out; as an option, it would stop an installed llama-server that does not know it.
                env=environment_without("LLAMA_") | {"LLAMA_ARG_CORS_ORIGINS": "localhost"},
            )
            running.enter_context(server)
            with step(f"Starting {model.name}"):
                server.start()
            prime(server, url, state, model.sampling)
            return _table(model, url)

        yield in_parallel(*(partial(serve, *pair) for pair in zip(_MODELS, files, strict=True)))


def _options(port: int) -> Command:
    # Both servers work at once, and a server's threads spin while they wait for each other. With
    # more threads than cores, both get many times slower.
    threads = max(1, usable_cores() // len(_MODELS))
    return [
        *("--host", LOOPBACK, "--port", str(port), "--threads", str(threads)),
        # One slot: the prompt's stable start is read once, and replies do not depend on what else
        # is in the batch.
        *("--parallel", "1", "--ctx-size", "8192", "--jinja"),
        *("--cache-ram", "0"),  # or it would keep up to 8 GB of earlier prompts
    ]


def _table(model: _Model, url: str) -> dict[str, Any]:
    return {
        "name": model.name,
        "family": model.family,
        "api": "openai",
        "base_url": f"{url}/v1",
        "model": model.weights.name,
        "max_concurrency": 1,
        "timeout_s": 300,
        "max_tokens": 1024,
        "output": OUTPUT,
        "sampling": copy.deepcopy(model.sampling),
    }
