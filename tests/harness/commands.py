"""Run a `tallygate` command in this process, which saves starting Python."""

from click.testing import CliRunner

from tallygate_ops.cli import main


def invoke(deployment, *arguments, status=0, **options):
    arguments = [*map(str, arguments), "--config", str(deployment.write_config())]
    result = CliRunner().invoke(main, arguments, catch_exceptions=False, **options)
    assert status in (None, result.exit_code), result.output
    return result
