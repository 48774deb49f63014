"""Commands that measure the judgment: `eval`, and the two that give it prompts and cases."""

from contextlib import ExitStack
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from tallygate._io.config_file import file_in_use
from tallygate_ops.cli.evaluation_view import counting, print_report
from tallygate_ops.cli.local import stack_errors
from tallygate_ops.cli.operating import moment_option, say, with_ledger
from tallygate_ops.cli.options import config_path, json_option
from tallygate_ops.cli.shell import print_json
from tallygate_ops.evaluation import runs
from tallygate_ops.evaluation.approvals import approved_cases
from tallygate_ops.evaluation.baseline import read_baseline
from tallygate_ops.evaluation.cases import read_cases
from tallygate_ops.evaluation.recording import read_recording
from tallygate_ops.evaluation.running import Run
from tallygate_ops.evaluation.trials import plan
from tallygate_ops.stack.models import planned_downloads, run_models
from tallygate_worker.config import Addresses, Config, load_config
from tallygate_worker.config.models import Model
from tallygate_worker.errors import BadConfig
from tallygate_worker.ledger.database import Ledger
from tallygate_worker.models.prompt import BUILT_IN
from tallygate_worker.models.prompt_files import load_prompt
from tallygate_worker.telemetry.logs import configure_logs

_PATH = click.Path(path_type=Path)


def _note(sentence: str) -> None:
    say(sentence, err=True)


def _local_models(running: ExitStack) -> list[Model]:
    for download in planned_downloads():
        _note(f"Kept in your cache folder: {download}")
    folder = Path(running.enter_context(TemporaryDirectory(prefix="tallygate-eval-")))
    return [Model(**table) for table in running.enter_context(run_models(folder))]


@click.command("eval")
@json_option
@click.argument("names", metavar="CASES...", nargs=-1, required=True)
@click.option("--out", type=_PATH, metavar="DIR", help="Save the run here.  [default: eval-runs/N]")
@click.option("--policy", metavar="NAME", help="The policy for cases that name none.")
@click.option("--prompt", "prompt_file", type=_PATH, metavar="FILE", help="Try this prompt.")
@click.option("--local", is_flag=True, help="Ask the demo's two small models, on this machine.")
@click.option("--repeat", type=click.IntRange(1, 100), help="Ask each case this many times.")
@click.option("--replies", type=_PATH, metavar="RUN", help="Score a run's replies; ask no model.")
@click.option("--baseline", type=_PATH, metavar="RUN", help="A run or report.json to compare with.")
@click.option(
    "--max-drop",
    type=click.FloatRange(0, 100),
    metavar="POINTS",
    help="How far the percentage of right accepts may fall below the baseline's.  [default: 2]",
)
@click.option(
    "--patience",
    type=click.FloatRange(min=0),
    default=60,
    show_default=True,
    metavar="SECONDS",
    help="Stop when an endpoint has been down for this long.",
)
def evaluate(
    names: tuple[str, ...],
    out: Path | None,
    policy: str | None,
    prompt_file: Path | None,
    local: bool,
    repeat: int | None,
    replies: Path | None,
    baseline: Path | None,
    max_drop: float | None,
    patience: float,
    as_json: bool,
) -> None:
    """Score the two models and the gate on cases with known answers.

    CASES are JSON Lines files, folders of them, or `golden` for the built-in set. Needs no Kafka or
    Postgres. After an interruption, the same command resumes. With --baseline, exits with 1 on a
    new wrong accept or too large a drop.
    """
    if replies and (prompt_file or local or repeat):
        raise click.UsageError("--replies asks no model: drop --prompt, --local and --repeat.")
    if max_drop is not None and not (baseline and max_drop >= 0):
        raise click.UsageError("--max-drop needs a number, and --baseline.")
    configure_logs("error")
    with stack_errors(), ExitStack() as running:
        path = file_in_use(config_path())
        config = Config() if (replies or local) and not path else load_config(path)
        cases = read_cases(names, config.policies)
        recording = replies and read_recording(runs.file_of(replies, runs.REPLIES))
        prompt = (
            recording.setup.prompt
            if recording
            else load_prompt(prompt_file or config.worker.prompt_file)
        )
        run = Run(
            plan(cases, prompt, config.policies, policy),
            out,
            read_baseline(baseline, cases) if baseline else None,
            2 if max_drop is None else max_drop,
            _note,
        )
        if recording:
            report, folder = run.recorded(recording)
        elif models := _local_models(running) if local else config.models:
            report, folder = run.live(
                models, prompt, repeat=repeat or 1, patience_s=patience, progress=counting
            )
        else:
            raise BadConfig("models: add two [[models]] tables, or use --local")

    if as_json:
        print_json(report.model_dump(mode="json"))
    else:
        print_report(report)
    _note(f"Saved {folder / runs.PAGE} and {runs.REPORT}.")
    if report.comparison and report.comparison.failures:
        _note(f"Worse than the baseline. {' '.join(report.comparison.failures)}")
        raise SystemExit(1)


@click.command("prompt")
def print_prompt() -> None:
    """Print the built-in prompt, to start one of your own from.

    Try it with `eval --prompt FILE`, and ship it with worker.prompt_file.
    """
    click.echo(BUILT_IN.read_bytes(), nl=False)


@click.command("export-approvals")
@click.option("--json", is_flag=True, expose_value=False, hidden=True)
@click.option("--policy")
@moment_option("--since", "An age such as 7d, or a time such as 2027-01-31T14:00 (UTC).")
def export_approvals(policy: str | None, since: datetime | None) -> None:
    """Print operators' approvals as cases for `eval`, in JSON Lines.

    The cases hold customers' text. Erased requests are left out, but `erase` cannot reach a file.
    """

    async def job(_: Addresses, ledger: Ledger) -> None:
        count = 0
        async for case in approved_cases(ledger, policy, since):
            print_json(case)
            count += 1
        _note(f"Approvals exported: {count:,}.")

    with_ledger(job)
