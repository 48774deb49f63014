"""Every metric that a worker serves.

Each foreseeable series starts at zero: Prometheus sees no increase in a counter whose first sample
is 1, so an alert would miss the first hold of its kind.
"""

from collections.abc import Mapping
from typing import get_args

from prometheus_client import Counter, Gauge, Histogram

from tallygate.events import HoldReason, RefusalReason
from tallygate_worker.gate.policy import Policy

_SECONDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 600)

RECORDS = Counter(
    "tallygate_records",
    "Records read from the request topic: admitted, duplicate, invalid_request, request_conflict.",
    ["outcome"],
)
RECORDS_EXPIRED = Counter(
    "tallygate_records_expired", "Offsets that Kafka deleted before any worker had read them."
)
DECISIONS = Counter("tallygate_decisions", "Decisions by the gate.", ["policy", "type", "reason"])
DECISION_SECONDS = Histogram(
    "tallygate_decision_seconds",
    "From entering the ledger to a decision, except for replays.",
    buckets=_SECONDS,
)
IN_FLIGHT = Gauge("tallygate_in_flight", "Requests that this worker is judging.")
INTERNAL_ERRORS = Counter(
    "tallygate_internal_errors", "Unforeseen errors while judging. The request is tried again."
)
PUBLISHED = Counter("tallygate_events_published", "Events committed to Kafka by this worker.")
WAITING = Gauge("tallygate_waiting", "1 while the worker waits for a service.", ["service"])
CONFIG_ERROR = Gauge("tallygate_config_error", "1 while the edited configuration does not load.")

CALLS = Counter(
    "tallygate_model_calls", "HTTP calls, by how they ended or failed.", ["model", "outcome"]
)
CALL_SECONDS = Histogram(
    "tallygate_model_call_seconds", "Time of one HTTP call.", ["model"], buckets=_SECONDS
)
RETRIES = Counter("tallygate_model_retries", "Calls that were sent again.", ["model"])
REPAIRS = Counter("tallygate_model_repairs", "Repair turns after a malformed reply.", ["model"])
CACHE_HITS = Counter("tallygate_model_cache_hits", "Answers taken from the cache.", ["model"])
TOKENS = Counter(
    "tallygate_model_tokens", "Tokens: input (cached included), cached, output.", ["model", "kind"]
)
COST = Counter("tallygate_model_cost", "Tokens times the configured prices.", ["model"])
IDENTITY_CHANGES = Counter(
    "tallygate_model_identity_changes",
    "Replies whose model name or fingerprint differed from the reply before.",
    ["model"],
)
CONCURRENCY = Gauge(
    "tallygate_model_concurrency_limit", "Calls allowed at once, after backing off.", ["model"]
)

# The same from every worker, and read by `gauges` at each scrape.
SHARED_GAUGES = {
    "tallygate_kafka_backlog": "Offsets of the request topic that are not yet in the ledger.",
    "tallygate_pending_size": "Requests in the ledger that wait for a decision.",
    "tallygate_pending_oldest_seconds": "The longest wait, other than of replays and pauses.",
    "tallygate_outbox_size": "Events that are decided but not yet published.",
    "tallygate_outbox_oldest_seconds": "How long the oldest of them has waited.",
    "tallygate_holds_size": "Open holds.",
    "tallygate_holds_oldest_seconds": "How long the oldest hold has been open.",
    "tallygate_paused_policies": "Policies that an operator has paused.",
}


for _outcome in ("admitted", "duplicate", *get_args(RefusalReason)):
    RECORDS.labels(_outcome)
for _service in ("postgres", "kafka", "kafka (intake)", "kafka (publishing)"):
    WAITING.labels(_service)


def expect_decisions(policies: Mapping[str, Policy]) -> None:
    DECISIONS.labels("", "held", "unknown_policy")
    for name, policy in policies.items():
        DECISIONS.labels(name, "accepted", "")
        for reason in set(get_args(HoldReason)) - {"unknown_policy"}:
            DECISIONS.labels(name, "rejected" if reason in policy.reject_on else "held", reason)
