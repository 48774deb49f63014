"""Start every foreseeable series at zero.

Prometheus sees no increase in a counter whose first sample is 1, so an alert would miss the first
hold of its kind, and a gauge that is absent cannot be told from a worker that is.
"""

from collections.abc import Iterable
from itertools import product
from typing import get_args, get_type_hints

from prometheus_client import disable_created_metrics

from tallygate.events import HoldReason, RefusalReason
from tallygate_worker.config import Config
from tallygate_worker.models.providers.wire import Completion, Failure
from tallygate_worker.sources.reader import DEFAULT_SOURCE
from tallygate_worker.telemetry import metrics

_SERVICES = ("postgres", "kafka", "kafka (intake)", "kafka (publishing)")


def _decisions(config: Config) -> Iterable[tuple[str, str, str]]:
    yield "", "held", "unknown_policy"
    for name, policy in config.policies.items():
        yield name, "accepted", ""
        for reason in get_args(HoldReason):
            if reason != "unknown_policy":
                yield name, "rejected" if reason in policy.reject_on else "held", reason


def start_at_zero(config: Config) -> None:
    disable_created_metrics()  # type: ignore[no-untyped-call]
    models = [model.name for model in config.models]
    sources = {policy.source or DEFAULT_SOURCE for policy in config.policies.values()}
    endings = get_args(get_type_hints(Completion)["ending"])
    failures = get_args(get_type_hints(Failure)["kind"])

    for outcome in ("admitted", "duplicate", *get_args(RefusalReason)):
        metrics.RECORDS.labels(outcome)
    for labels in _decisions(config):
        metrics.DECISIONS.labels(*labels)
    for model, outcome in product(models, endings + failures):
        metrics.CALLS.labels(model, outcome)
    by_model = metrics.RETRIES, metrics.REPAIRS, metrics.CACHE_HITS, metrics.IDENTITY_CHANGES
    for counter, model in product(by_model, models):
        counter.labels(model)
    for service in (*_SERVICES, *map("model {}".format, models), *map("source {}".format, sources)):
        metrics.WAITING.labels(service)
