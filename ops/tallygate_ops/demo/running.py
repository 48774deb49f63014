"""Start what the demo runs on: the local stack, a configuration and a worker."""

import os
import tempfile
import tomllib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import anyio
import click
import tomlkit

from tallygate_ops import set_up
from tallygate_ops.demo.recording import SAMPLES, recorded_models
from tallygate_ops.demo.scenes import Scenes
from tallygate_ops.dev import point_at
from tallygate_ops.doctor import examine_models
from tallygate_ops.stack import local_stack, planned_downloads
from tallygate_ops.stack.ports import free_port
from tallygate_worker.config import Config, load_config
from tallygate_worker.errors import BadConfig, Stopped

_LIVE = """\
Tallygate demo: real Kafka, real Postgres, and two small language models on this machine's CPU.
For a first look within a minute, with replies recorded from those models:
  make demo MODELS=recorded    (or: tallygate demo --models recorded)
To use endpoints of your own and download no model:
  make demo CONFIG=FILE        (or: tallygate demo --config FILE)"""
_RECORDED = """\
Tallygate demo: real Kafka and real Postgres. The models are not running: their replies were
RECORDED from Granite 3.3 2B and SmolLM3 3B. Everything else happens now."""
_OWN = "Tallygate demo: real Kafka and real Postgres on this machine, and the models of {path}."


def _own_models(path: Path) -> list[dict[str, object]]:
    if not (config := load_config(path)).models:
        raise BadConfig(f"{path} has no [[models]]. Add two, or run the demo without a config.")
    for finding in anyio.run(examine_models, config):
        if finding.status == "failed":
            raise Stopped(f"{finding.subject}: {finding.detail}")
    return list(set_up.read_config(path).unwrap()["models"])


@contextmanager
def played_demo(*, recorded: bool, own_config: Path | None) -> Iterator[Config]:
    """Play the scenes. The services then run on until the block ends."""
    # An override meant for a real deployment must not send the samples there.
    ours = Config.model_fields.keys() - ({"models"} if own_config and not recorded else set())
    for variable in list(os.environ):
        if variable.lower().startswith(tuple(f"tallygate_{section}" for section in ours)):
            del os.environ[variable]
    samples = tomllib.loads(SAMPLES.read_text(encoding="utf-8"))
    settings = tomlkit.document()
    settings["worker"] = {"http_port": free_port(), "grace_s": 1, "drain_s": 0}
    settings["policies"] = samples["policies"]
    local = not (recorded or own_config)

    click.echo(_RECORDED if recorded else _LIVE if local else _OWN.format(path=own_config))
    if downloads := planned_downloads(models=local):
        click.echo("The first run fetches these, and keeps them in your cache folder:")
        click.echo("\n".join(f"  {line}" for line in downloads))
    click.echo()

    with ExitStack() as running:
        if recorded:
            settings["models"] = running.enter_context(recorded_models(samples))
        elif own_config:
            settings["models"] = _own_models(own_config)
        folder = Path(running.enter_context(tempfile.TemporaryDirectory(prefix="tallygate-demo-")))
        path, log_path = folder / "tallygate.toml", folder / "worker.log"
        point_at(running.enter_context(local_stack(folder, models=local)), settings)
        config = load_config(set_up.write_config(path, settings))
        anyio.run(set_up.create_tables_and_topics, config.postgres, config.kafka)
        worker = running.enter_context(set_up.ready_worker(path, log_path, os.environ))
        anyio.run(Scenes(config, samples, recorded=recorded).play, worker, log_path)
        yield config
