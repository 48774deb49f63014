"""Kill the payout example again and again, rewind it to offset zero, and count what it paid.

The accepts come from a real worker. TEST_STACK names a running stack, as it does for the tests.
"""

import sys
from collections import Counter
from decimal import Decimal
from pathlib import Path
from tempfile import TemporaryDirectory

import click

sys.path.insert(0, str(Path(__file__).parents[2] / "tests"))

from conftest import running_services
from harness import payouts
from harness.deployment import Deployment


@click.command(help=__doc__)
@click.option("--accepts", default=5000, show_default=True)
@click.option("--kills", default=20, show_default=True)
def main(accepts, kills):
    with (
        running_services() as services,
        TemporaryDirectory() as folder,
        Deployment(services, Path(folder)) as deployment,
    ):
        worker = deployment.migrate().start_worker()
        deployment.send(*deployment.requests(accepts))
        events = deployment.wait_for_events(accepts, timeout_s=600)
        worker.stop()
        owed = Counter((event["request_id"], Decimal(event["value"])) for event in events)

        counts = payouts.kill_while_paying(deployment, kills=kills, most_each=accepts // kills)
        click.echo(f"Paid at each SIGKILL: {counts}")
        click.echo(f"Offsets before the rewind: {payouts.group_offsets(deployment)}")
        for _ in range(2):
            click.echo(f"Rewound to {payouts.group_offsets(deployment, move_to=0)}")
            said, _ = payouts.start_example(deployment, "--stop-at-end").communicate()
            click.echo(f"Read to {payouts.group_offsets(deployment)}; {said.strip()}")

        paid = Counter(map(tuple, deployment.sql("select request_id, amount from payouts")))
        extra, missing = (paid - owed).total(), (owed - paid).total()
        click.echo(f"{len(owed)} accepts, {paid.total()} payouts, {extra} extra, {missing} missing")
        if paid != owed or len(owed) != accepts or counts[-1] >= accepts:
            raise SystemExit(1)


if __name__ == "__main__":
    main()
