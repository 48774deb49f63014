"""`tallygate sandbox`: test a producer or a consumer, in any language, without a model."""

import signal
import sys
from contextlib import suppress

import click

from tallygate_ops.cli.local import stack_errors
from tallygate_ops.cli.shell import config_option, config_path, json_option, print_json


@click.command()
@config_option
@json_option
def sandbox(as_json: bool) -> None:
    """Run a throwaway deployment with stand-ins for the models, until interrupted.

    It takes only the policies and source queries from --config. The stand-ins count the rows that
    a request names in its question or context, as in "[stand-in rows: Kettle; Mug]".
    """
    from tallygate_ops import sandbox

    with stack_errors(), suppress(KeyboardInterrupt), sandbox.sandbox(config_path()) as box:
        facts = {
            "bootstrap_servers": box.kafka.bootstrap_servers,
            "topic_prefix": box.kafka.topic_prefix,
            "dsn": box.dsn,
            "config": str(box.config_path),
            "log": str(box.log_path),
        }
        if as_json:
            print_json(facts)
        else:
            click.echo("\n".join(f"{name:<18} {value}" for name, value in facts.items()))
        sys.stdout.flush()
        click.echo("Ready. No model is running. Ctrl-C deletes the sandbox.", err=True)
        while True:
            signal.pause()
