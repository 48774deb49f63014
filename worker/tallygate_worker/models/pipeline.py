"""`pipeline_version`: a hash of everything that shapes a decision, so nobody has to bump it."""

import hashlib
from dataclasses import asdict

from tallygate import exact_json
from tallygate_worker.config import Config
from tallygate_worker.gate.claims import SCHEMA
from tallygate_worker.gate.policy import Policy
from tallygate_worker.ledger.policies import Pipeline
from tallygate_worker.models.prompt import Prompt


def version_of(contents: bytes) -> str:
    return hashlib.sha256(contents).hexdigest()[:16]


def pipeline_of(config: Config, prompt: Prompt, policy: Policy | None) -> Pipeline:
    shaped_by = {
        "prompt": asdict(prompt),
        "schema": SCHEMA,
        "policy": policy and policy.model_dump(),
        "source_query": config.sources[policy.source].query if policy and policy.source else None,
        "models": [model.identity() for model in config.models],
    }
    contents = exact_json.dumps(shaped_by, sort_keys=True)
    return Pipeline(policy, version_of(contents), contents.decode())
