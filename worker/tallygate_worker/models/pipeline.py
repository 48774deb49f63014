"""`pipeline_version`: a hash of everything that shapes a decision, so nobody has to bump it."""

import hashlib
from dataclasses import asdict, dataclass
from typing import Self

from tallygate import exact_json
from tallygate_worker.config import Config
from tallygate_worker.gate.claims import SCHEMA
from tallygate_worker.gate.policy import Policy
from tallygate_worker.models.prompt import Prompt


def version_of(contents: bytes) -> str:
    return hashlib.sha256(contents).hexdigest()[:16]


@dataclass(frozen=True, slots=True)
class Pipeline:
    policy: Policy | None
    version: str
    contents: str
    """JSON, kept in the ledger so that any call can be shown and any verdict derived again."""

    @classmethod
    def of(cls, config: Config, prompt: Prompt, policy: Policy | None) -> Self:
        source = config.sources[policy.source].query if policy and policy.source else None
        contents = exact_json.dumps(
            {
                "prompt": asdict(prompt),
                "schema": SCHEMA,
                "policy": policy and policy.model_dump(),
                "source_query": source,
                "models": [model.identity() for model in config.models],
            },
            sort_keys=True,
        )
        return cls(policy, version_of(contents), contents.decode())
