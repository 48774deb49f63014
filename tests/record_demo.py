"""Run the demo with the local models, and keep their replies for `--models recorded`."""

import anyio

from tallygate_ops.demo.recording import RECORDING
from tallygate_ops.demo.running import played_demo
from tallygate_ops.evaluation.recording import Recording, Reply, Setup
from tallygate_ops.operators.history import load_history
from tallygate_ops.operators.transcripts import load_transcripts
from tallygate_worker.ledger.database import Ledger
from tallygate_worker.ledger.requests import requests_between
from tallygate_worker.models.prompt import default_prompt


async def recording_of(config):
    tasks, replies = [], []
    async with Ledger(config.postgres) as ledger:
        requests = await requests_between(ledger, first="", last="\U0010ffff")
        for request in sorted(requests, key=lambda each: each.received_at):
            history = await load_history(ledger, request.request_id)
            pairs = [step.evidence.answers for step in history.steps if step.readings]
            transcripts = await load_transcripts(ledger, history)
            for transcript, pair in zip(transcripts, pairs, strict=True):
                tasks.append(transcript.task)
                replies += [
                    Reply.of(transcript.task, 0, answer, exchange.calls)
                    for exchange, answer in zip(transcript.exchanges, pair, strict=True)
                    if exchange.calls
                ]
    recording = Recording(Setup.of(config.models, default_prompt(), tasks))
    for reply in replies:
        recording.add(reply)
    return recording


if __name__ == "__main__":
    with played_demo(recorded=False, own_config=None) as config:
        anyio.run(recording_of, config).write(RECORDING)
