"""Judge one pair of replies with the whole gate, and with each part of it alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Literal

from tallygate_ops.evaluation.trials import Trial, open_policy
from tallygate_ops.operators.history import Reading, read_answer
from tallygate_worker.gate.checks import decide, derive
from tallygate_worker.gate.claims import Answer
from tallygate_worker.gate.documents import Row
from tallygate_worker.gate.evidence import Evidence
from tallygate_worker.gate.selection import differences, selections
from tallygate_worker.gate.verdicts import Accept, Verdict

Grade = Literal["right", "wrong", "held"]


@dataclass(frozen=True, slots=True)
class Judged:
    trial: Trial
    readings: list[Reading]
    verdict: Verdict
    amounts: list[str | None]
    """What each layer would have paid, in the order of `layer_names`."""

    def grade(self, layer: int = -1) -> Grade:
        if (amount := self.amounts[layer]) is None:
            return "held"
        return "right" if self.trial.case.is_right(amount) else "wrong"

    def amount_or_reason(self) -> Decimal | str:
        verdict = self.verdict
        return Decimal(verdict.value) if isinstance(verdict, Accept) else verdict.reason


def layer_names(models: Sequence[str]) -> list[str]:
    by_model = [f"{model} {how}" for how in ("alone", "with recompute") for model in models]
    return [*by_model, "agreement alone", "full gate"]


def _amount(verdict: Verdict) -> str | None:
    return verdict.value if isinstance(verdict, Accept) else None


def _claimed(answer: Answer) -> str | None:
    claim = answer.claim
    return claim["value"] if claim and claim["basis"] != "cannot_answer" else None


def _agreed(answers: Sequence[Answer], rows: list[Row]) -> str | None:
    """The same value in the same unit, from whichever rows."""
    both = selections(answers, rows)
    agree = len(both) == 2 and not {"value", "unit"} & set(differences(*both))
    return _claimed(answers[0]) if agree else None


def judge(trial: Trial, answers: Sequence[Answer]) -> Judged:
    """`answers` is empty if the case was held before any call."""
    request, document = trial.policy.complete(trial.case.request), trial.case.document
    verdict = derive(request, trial.policy, Evidence(document, answers))
    if not answers:
        return Judged(trial, [], verdict, [None] * len(layer_names("ab")))

    # A model that is paired with itself always agrees. Without the rules, only recompute is left.
    bare = request.model_copy(update={"limit": None, "expected": None})
    no_rules = open_policy(request, min_confidence="low")
    recomputed = [decide(bare, no_rules, Evidence(document, [each, each])) for each in answers]
    alone = [*map(_claimed, answers), *map(_amount, recomputed), _agreed(answers, document.rows)]
    readings = [read_answer(request, document.rows, answer) for answer in answers]
    return Judged(trial, readings, verdict, [*alone, _amount(verdict)])
