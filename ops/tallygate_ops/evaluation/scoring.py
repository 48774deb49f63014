"""From recorded replies to a report."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from decimal import Decimal
from math import ceil

from tallygate.amounts import shortest
from tallygate_ops.evaluation.layers import Judged, judge, layer_names
from tallygate_ops.evaluation.recording import Recording, digest
from tallygate_ops.evaluation.report import (
    CaseScore,
    Group,
    Layer,
    Mistakes,
    ModelScore,
    Outcome,
    Report,
    Share,
)
from tallygate_ops.evaluation.trials import Trial
from tallygate_worker.config.models import Model
from tallygate_worker.gate.verdicts import Accept, Hold
from tallygate_worker.models.calls import cost

Rounds = list[Judged]
"""One case, judged once for each round."""


def judge_all(trials: Sequence[Trial], recording: Recording) -> list[Rounds]:
    """The recording must have every reply."""
    names = [model["name"] for model in recording.setup.models]

    def judged(trial: Trial, round: int) -> Judged:
        replies = [recording.find(name, trial.task, round) for name in names if trial.task]
        return judge(trial, [reply.answer() for reply in replies if reply])

    return [[judged(trial, round) for round in range(recording.setup.repeat)] for trial in trials]


def _group(name: str, cases: list[Rounds], models: Sequence[str]) -> Group:
    layers = []
    for number, layer in enumerate(layer_names(models)):
        grades = Counter(judged.grade(number) for rounds in cases for judged in rounds)
        right, wrong, held = (
            Share.measured(count, grades.total(), len(cases[0]))
            for count in (grades["right"], grades["wrong"], grades["held"])
        )
        layers.append(Layer(name=layer, right=right, wrong=wrong, held=held))
    return Group(name=name, cases=len(cases), layers=layers)


def _groups(cases: list[Rounds], models: Sequence[str]) -> list[Group]:
    by_operation, by_kind = defaultdict(list), defaultdict(list)
    for rounds in cases:
        case = rounds[0].trial.case
        by_operation[f"operation {case.request.operation}"].append(rounds)
        by_kind[f"kind {case.kind or 'not given'}"].append(rounds)
    parts = {"all cases": cases}
    for split in (by_operation, by_kind):
        parts |= split if len(split) > 1 else {}
    return [_group(name, members, models) for name, members in parts.items()]


def _model(model: Model, place: int, asked: list[Judged], recording: Recording) -> ModelScore:
    repeat = recording.setup.repeat
    tasks = {digest(judged.trial.task or "") for judged in asked}
    replies = [
        reply
        for reply in recording.replies.values()
        if reply.model == model.name and reply.task in tasks
    ]
    calls = [call for reply in replies for call in reply.calls]
    valid = [reply for reply in replies if reply.claim]
    at_once = sum([call.outcome for call in reply.calls].count("complete") == 1 for reply in valid)
    correct = sum(
        judged.grade(place) == "right"
        if judged.trial.case.answer
        else judged.readings[place].claim is not None and judged.amounts[place] is None
        for judged in asked
    )
    used = [(call.input_tokens, call.cached_tokens, call.output_tokens) for call in calls]
    paid = sum((cost(model, *tokens) for tokens in used), Decimal(0))
    waits = sorted(sum(call.latency_ms for call in reply.calls) for reply in replies)
    median, p95 = (waits[ceil(part * len(waits)) - 1] if waits else None for part in (0.5, 0.95))
    return ModelScore(
        name=model.name,
        settings=model.identity(),
        reported_as=sorted({f"{c.model} {c.fingerprint or ''}".strip() for c in calls if c.model}),
        valid_at_once=Share.measured(at_once, len(replies), repeat),
        valid_after_repair=Share.measured(len(valid), len(replies), repeat),
        correct=Share.measured(correct, len(asked), repeat),
        calls=len(calls),
        input_tokens=sum(call.input_tokens for call in calls),
        cached_tokens=sum(call.cached_tokens for call in calls),
        output_tokens=sum(call.output_tokens for call in calls),
        cost=shortest(paid) if model.prices else None,
        median_ms=median,
        p95_ms=p95,
    )


def _mistakes(asked: list[Judged], repeat: int) -> Mistakes:
    answered = first_wrong = second_wrong = both = same_amount = same_rows = 0
    for judged in asked:
        first, second = judged.amounts[:2]
        if first is None or second is None:
            continue
        answered += 1
        first_wrong += judged.grade(0) == "wrong"
        second_wrong += judged.grade(1) == "wrong"
        if judged.grade(0) == judged.grade(1) == "wrong":
            both += 1
            same_amount += Decimal(first) == Decimal(second)
        one, other = judged.readings
        if one.marks() == other.marks() and one.recomputed:
            same_rows += not judged.trial.case.is_right(one.recomputed)
    return Mistakes(
        both_wrong=Share.measured(both, answered, repeat),
        both_wrong_if_independent=round(first_wrong * second_wrong / max(answered, 1), 1),
        same_wrong_amount=Share.measured(same_amount, answered, repeat),
        same_wrong_rows=Share.measured(same_rows, answered, repeat),
    )


def _by_other_rows(judged: Judged) -> bool:
    """The amount is right, but other rows would be spent. Rows of zero do not matter."""
    case, verdict = judged.trial.case, judged.verdict
    if not (case.answer and case.answer.rows is not None and isinstance(verdict, Accept)):
        return False
    rows = {row[0]: row[1:] for row in case.document.rows if Decimal(row[2])}
    taken, known = (
        [Counter(rows[i] for i in side or () if i in rows) for side in (each.rows, each.minus_rows)]
        for each in (verdict, case.answer)
    )
    return judged.grade() == "right" and taken != known


def _case(rounds: Rounds) -> CaseScore:
    case = rounds[0].trial.case
    outcomes = [
        Outcome(
            grade=judged.grade(),
            value=judged.amounts[-1],
            reason=judged.verdict.reason if isinstance(judged.verdict, Hold) else None,
            claimed=judged.amounts[:2],
        )
        for judged in rounds
    ]
    answer = case.answer.value if case.answer else None
    return CaseScore(case_id=case.case_id, digest=case.digest(), answer=answer, outcomes=outcomes)


def score(cases: list[Rounds], recording: Recording) -> Report:
    setup = recording.setup
    models = setup.settings()
    every = [judged for rounds in cases for judged in rounds]
    asked = [judged for judged in every if judged.readings]
    reasons = Counter(each.verdict.reason for each in every if isinstance(each.verdict, Hold))
    steady = sum(len({judged.amount_or_reason() for judged in rounds}) == 1 for rounds in cases)
    return Report(
        asked_at=setup.started_at,
        prompt=setup.prompt.version(),
        repeat=setup.repeat,
        groups=_groups(cases, [model.name for model in models]),
        holds={
            reason: Share.measured(count, len(every), setup.repeat)
            for reason, count in reasons.most_common()
        },
        right_by_other_rows=sum(map(_by_other_rows, every)),
        models=[_model(model, place, asked, recording) for place, model in enumerate(models)],
        mistakes=_mistakes(asked, setup.repeat),
        same_branch=Share.measured(steady, len(cases)) if setup.repeat > 1 else None,
        cases=list(map(_case, cases)),
    )
