"""Kafka, Postgres and two small language models on this machine, without Docker."""

from .assembly import local_stack, planned_downloads
from .errors import StackError
from .kafka import run_kafka
from .postgres import run_postgres
from .processes import spawn

__all__ = ["StackError", "local_stack", "planned_downloads", "run_kafka", "run_postgres", "spawn"]
