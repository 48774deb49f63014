"""Who runs, and with which settings. `sweep` tries other settings for each peer."""

import sys
from dataclasses import dataclass
from pathlib import Path

from speed.heat import PARTITIONS, Contestant

TALLYGATE = Contestant("Tallygate", (sys.executable, "-m", "tallygate_ops", "worker"), 20_000)

_PEERS_PYTHON = Path(sys.prefix) / "peers" / "bin" / "python"
_JUDGES = {"a": "by_sdk", "b": "by_gate"}


@dataclass(frozen=True)
class Peer:
    title: str
    module: str
    form: str
    concurrency: int
    orders: int

    def contestant(self) -> Contestant:
        command = (_PEERS_PYTHON, "-m", f"speed.peers.{self.module}")
        options = ("--judge", _JUDGES[self.form], "--concurrency", str(self.concurrency))
        # A count window that is not full never closes.
        whole = self.concurrency * PARTITIONS if self.module == "on_quix" else 1
        orders = -(-self.orders // whole) * whole
        return Contestant(f"{self.title} ({self.form})", command + options, orders)


PEERS = (
    Peer("FastStream", "on_faststream", "a", 512, 3000),
    Peer("FastStream + plugin", "on_faststream_plugin", "a", 256, 2000),
    Peer("Quix Streams", "on_quix", "a", 512, 3000),
    Peer("DBOS", "on_dbos", "a", 256, 1000),
    Peer("FastStream", "on_faststream", "b", 256, 12_000),
    Peer("FastStream + plugin", "on_faststream_plugin", "b", 64, 4000),
    Peer("Quix Streams", "on_quix", "b", 256, 15_000),
    Peer("DBOS", "on_dbos", "b", 512, 1500),
)
