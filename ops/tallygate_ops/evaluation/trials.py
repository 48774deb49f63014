"""Put each case under its policy, and write the task that the models are shown."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tallygate import Request
from tallygate.amounts import MAX_DIGITS
from tallygate_ops.evaluation.cases import Case, unknown_policy
from tallygate_worker.errors import Stopped
from tallygate_worker.gate.checks import permit, screen
from tallygate_worker.gate.claims import Confidence
from tallygate_worker.gate.policy import Policy
from tallygate_worker.models.prompt import Prompt, Task

_ANY_AMOUNT = (f"-{'9' * MAX_DIGITS}", "9" * MAX_DIGITS)


@dataclass(frozen=True, slots=True)
class Trial:
    case: Case
    policy: Policy
    task: str | None
    """`None` if the gate holds the case before any model call."""


def open_policy(
    request: Request, instructions: str = "", min_confidence: Confidence = "medium"
) -> Policy:
    """Allows this request, its rounding, and any amount."""
    rate = request.rate
    return Policy(
        instructions=instructions,
        bounds={request.unit: _ANY_AMOUNT},
        operations=[request.operation],
        rates=[rate.percent] if rate else [],
        rounding=rate and rate.rounding,
        places={request.unit: rate.places} if rate and rate.places is not None else {},
        min_confidence=min_confidence,
    )


def plan(
    cases: Sequence[Case], prompt: Prompt, policies: Mapping[str, Policy], default: str | None
) -> list[Trial]:
    if default and default not in policies:
        raise Stopped(f"--policy: {unknown_policy(default, policies)}.")
    trials = []
    for case in cases:
        name = case.policy or default
        policy = policies[name] if name else open_policy(case.request, case.instructions)
        early = permit(case.request, policy) or screen(case.request, case.document)
        task = Task.of(policy.complete(case.request), policy.instructions, case.document.rows)
        trials.append(Trial(case, policy, None if early else prompt.render(task)))
    return trials
