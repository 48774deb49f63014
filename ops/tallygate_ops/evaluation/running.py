"""One run, from cases to a saved report. All that can be refused is, before any model is paid."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

import uvloop

from tallygate_ops.evaluation import runs
from tallygate_ops.evaluation.asking import ask, unanswered
from tallygate_ops.evaluation.baseline import compare
from tallygate_ops.evaluation.layers import Judged
from tallygate_ops.evaluation.recording import Recording, Setup
from tallygate_ops.evaluation.report import Report
from tallygate_ops.evaluation.scoring import Rounds, judge_all, score
from tallygate_ops.evaluation.trials import Trial
from tallygate_ops.operators.history import marks
from tallygate_ops.operators.printable import one_line
from tallygate_ops.page_templates import page_templates
from tallygate_worker.config.models import Model
from tallygate_worker.errors import Stopped
from tallygate_worker.gate.verdicts import listed
from tallygate_worker.models.prompt import Prompt

_MOST_SHOWN = 100


@dataclass(frozen=True, slots=True)
class Run:
    trials: Sequence[Trial]
    out: Path | None
    baseline: Report | None
    max_drop: float
    say: Callable[[str], None]

    def live(
        self,
        models: Sequence[Model],
        prompt: Prompt,
        *,
        repeat: int,
        patience_s: float,
        progress: Callable[[int, int], AbstractContextManager[Callable[[], None]]],
    ) -> tuple[Report, Path]:
        """`progress` is given how many replies there are and will be, and counts each new one."""
        for model in models:
            model.api_key()
        tasks = [trial.task for trial in self.trials if trial.task]
        setup = Setup.of(models, prompt, tasks, repeat)
        folder = self.out or runs.unfinished_run(setup) or runs.next_run()
        with runs.occupied(folder):
            recording = runs.resume_or_begin(folder, setup)
            wanted = [unanswered(recording, model.name, tasks) for model in models]
            saved = len(recording.replies)
            total = saved + sum(map(len, wanted))
            self.say(
                f"Resuming {folder}, which has {saved:,} of {total:,} replies."
                if saved
                else f"Asking for {total:,} replies, into {folder}. If stopped, run it again."
            )
            with (folder / runs.REPLIES).open("ab") as file, progress(saved, total) as advance:
                try:
                    uvloop.run(ask(models, wanted, recording, file, patience_s, self.say, advance))
                except KeyboardInterrupt:
                    saved = len(recording.replies)
                    self.say(f"{saved:,} replies are saved. Run it again to resume.")
                    raise
            return self._finish(recording, folder), folder

    def recorded(self, recording: Recording) -> tuple[Report, Path]:
        setup = recording.setup
        used = Recording(setup)
        missing: dict[str, None] = {}
        for trial in self.trials:
            for model in setup.models if trial.task else ():
                for round in range(setup.repeat):
                    if reply := recording.find(model["name"], trial.task or "", round):
                        used.add(reply)
                    else:
                        missing[trial.case.case_id] = None
        if missing:
            raise Stopped(
                f"The recording lacks replies to {len(missing):,} of the cases: "
                f"{one_line(listed(missing))}. Its run is unfinished, or the models were shown "
                "other rows, questions or instructions."
            )
        folder = self.out or runs.next_run()
        with runs.occupied(folder):
            if (folder / runs.REPLIES).exists():
                raise Stopped(f"{folder} holds an unfinished run. Name a new folder with --out.")
            used.write(folder / runs.REPLIES)
            return self._finish(used, folder), folder

    def _finish(self, recording: Recording, folder: Path) -> Report:
        judged = judge_all(self.trials, recording)
        report = score(judged, recording)
        if self.baseline:
            report.comparison = compare(self.baseline, report, self.max_drop)
        _write_page(report, judged, folder / runs.PAGE)
        draft = folder / f"{runs.REPORT}.partial"
        draft.write_text(report.model_dump_json(indent=1) + "\n", encoding="utf-8")
        draft.replace(folder / runs.REPORT)
        return report


def _write_page(report: Report, cases: Sequence[Rounds], path: Path) -> None:
    """One HTML page that needs no other file, and runs no script.

    Of each case that was not always accepted rightly, it shows the worst round.
    """
    worst: dict[str, list[Judged]] = {"wrong": [], "held": []}
    for rounds in cases:
        judged = min(rounds, key=lambda each: ("wrong", "held", "right").index(each.grade()))
        if judged.grade() != "right":
            worst[judged.grade()].append(judged)
    template = page_templates(__package__).get_template("report.html")
    template.stream(worst, report=report, most=_MOST_SHOWN, marks=marks).dump(str(path), "utf-8")
