"""Kafka, Postgres and two small language models on this machine, without Docker."""

from .assembly import Stack, local_stack, planned_downloads
from .errors import StackError
from .kafka import Broker, Kafka, run_kafka
from .postgres import Postgres, run_postgres
from .processes import spawn

__all__ = [
    "Broker",
    "Kafka",
    "Postgres",
    "Stack",
    "StackError",
    "local_stack",
    "planned_downloads",
    "run_kafka",
    "run_postgres",
    "spawn",
]
