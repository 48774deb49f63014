"""Free ports on the loopback interface."""

import itertools
import secrets
import socket
from contextlib import suppress

from .errors import StackError

LOOPBACK = "127.0.0.1"

# Below the range from which the kernel gives ports to outgoing connections: one of those could
# otherwise take a server's port while the server is down.
_PORTS = range(20_000, 32_000)
# Walked in order, so that a port is not handed out again before its server has bound it, and from
# a random place, so that two processes do not go for the same ones.
_turns = itertools.count(secrets.randbelow(len(_PORTS)))


def free_port() -> int:
    for turn in itertools.islice(_turns, len(_PORTS)):
        port = _PORTS[turn % len(_PORTS)]
        with suppress(OSError), socket.socket() as probe:
            probe.bind((LOOPBACK, port))
            return port
    raise StackError(
        f"No port from {_PORTS[0]} to {_PORTS[-1]} is free on {LOOPBACK}. Stop some servers."
    )
