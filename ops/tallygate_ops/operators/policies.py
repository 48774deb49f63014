"""The policies that workers run, which are the only ones that bind an operator."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import orjson

from tallygate import exact_json
from tallygate._io.config_file import same_name
from tallygate_ops.operators.acting import NotDone
from tallygate_ops.operators.damage import decoding
from tallygate_worker.config import Addresses, Source
from tallygate_worker.gate.policy import Policy
from tallygate_worker.ledger.database import Ledger
from tallygate_worker.ledger.policies import pipeline_contents, policy_runs, runs_in_force


@dataclass(frozen=True, slots=True)
class RunningPolicy:
    """One version of a policy, with its source as the workers read it."""

    version: str
    policy: Policy
    query: str | None
    source_settings: dict[str, Any]

    def source(self, addresses: Addresses) -> Source | None:
        """The workers' query, at the address in the operator's own configuration."""
        if (name := self.policy.source) is None or self.query is None:
            return None
        alike = (each for key, each in addresses.sources.items() if same_name(key, name))
        address = addresses.sources.get(name) or next(alike, None)
        dsn = address and address.dsn
        if self.source_settings.get("own_dsn") and dsn is None:
            raise NotDone(
                f"The workers read source {name} from a database of its own. Give its address as "
                f"sources.{name}.dsn in your configuration."
            )
        timeout = {key: value for key, value in self.source_settings.items() if key == "timeout_s"}
        return Source(query=self.query, dsn=dsn, **timeout)


async def load_pipeline(ledger: Ledger, version: str) -> dict[str, Any]:
    stored = await pipeline_contents(ledger, version=version) or ""
    with decoding(f"the pipeline {version}"):
        return dict(exact_json.loads(stored))


async def policy_names(ledger: Ledger) -> list[str]:
    runs = await runs_in_force(ledger)
    return list({name: None for run in runs for name in run.versions()})


async def split_policies(ledger: Ledger) -> list[str]:
    """Those of which live workers run different versions."""
    runs = [run.versions() for run in await runs_in_force(ledger)]
    return sorted(
        {name for run in runs for name in run if any(r.get(name) != run[name] for r in runs)}
    )


async def policies_in_force(ledger: Ledger, name: str) -> list[RunningPolicy]:
    """Each version of `name` that a live worker runs, or with none, the one that ran last.

    One under which rows pay once comes first, then the newest. Raises `NotDone`.
    """
    if not (runs := await runs_in_force(ledger)):
        raise NotDone("No worker has run on this ledger, so there are no rules yet. Start one.")
    found = []
    for run in runs:
        if (version := run.versions().get(name)) is None:
            raise NotDone(
                f"{'A worker has' if len(runs) > 1 else 'The workers have'} no policy {name}, so "
                "there are no rules to apply. Add it to their file and replay, or reject the "
                "request."
            )
        contents = await load_pipeline(ledger, version)
        with decoding(f"the pipeline {version}"):
            policy = Policy.stored(contents["policy"])
            settings = orjson.loads(run.sources).get(policy.source, {})
            running = RunningPolicy(version, policy, contents["source_query"], settings)
        if running not in found:
            found.append(running)
    return sorted(found, key=lambda running: running.policy.rows != "once")


@dataclass(slots=True)
class PolicyVersion:
    """A stretch of time in which workers ran one version of a policy."""

    policy: str
    pipeline_version: str
    since: datetime
    until: datetime
    changed: list[str]
    """How it differs from the version before."""
    rules: dict[str, Any]
    in_force: bool = False
    workers: int = 0


def _shown(value: object) -> str:
    return "unset" if value in (None, [], {}) else exact_json.dumps(value).decode()


def _changes(before: dict[str, Any], after: dict[str, Any]) -> Iterator[str]:
    for key, value in after["policy"].items():
        if _shown(was := before["policy"].get(key)) != _shown(value):
            yield key if key == "instructions" else f"{key}: {_shown(was)} to {_shown(value)}"
    for key in ("source_query", "prompt", "schema", "models"):
        if before[key] != after[key]:
            yield key


async def policy_history(ledger: Ledger) -> list[PolicyVersion]:
    """By policy, and then oldest first."""
    async with ledger.snapshot() as snapshot:
        runs, in_force = await policy_runs(snapshot), await runs_in_force(snapshot)
    history: dict[str, list[PolicyVersion]] = {}
    contents: dict[str, dict[str, Any]] = {}
    latest: dict[tuple[str, str], PolicyVersion] = {}
    for run in runs:
        for name, version in run.versions().items():
            periods, period = history.setdefault(name, []), latest.get((name, version))
            if period and (period is periods[-1] or period.until >= run.since):
                period.until = max(period.until, run.until)
                continue
            if version not in contents:
                contents[version] = await load_pipeline(ledger, version)
            now = contents[version]
            changed = list(_changes(contents[periods[-1].pipeline_version], now)) if periods else []
            rules = now["policy"] | {"source_query": now["source_query"]}
            periods.append(PolicyVersion(name, version, run.since, run.until, changed, rules))
            latest[name, version] = periods[-1]
    running = Counter(each for run in in_force for each in run.versions().items())
    for key, workers in running.items():
        latest[key].in_force = True
        latest[key].workers = workers if in_force[0].live else 0
    return [period for name in sorted(history) for period in history[name]]
