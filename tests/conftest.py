"""One Kafka and one Postgres serve the whole run; each test gets its own schema and topics.

To reuse a running `tallygate dev`, set TEST_STACK to the path of its tallygate.toml.
"""

import logging
import os
import tempfile
import tomllib
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
import structlog
from hypothesis import HealthCheck, settings

from harness.deployment import Deployment
from tallygate_ops.stack import local_stack
from tallygate_worker.telemetry.logs import log

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

SERVICES = pytest.StashKey[dict]()


@contextmanager
def running_services():
    if path := os.environ.get("TEST_STACK"):
        config = tomllib.loads(Path(path).read_text())
        yield config["kafka"] | config["postgres"]
        return
    with (
        tempfile.TemporaryDirectory(prefix="tallygate-tests-") as directory,
        local_stack(Path(directory), models=False) as stack,
    ):
        yield {"bootstrap_servers": stack.kafka.bootstrap_servers, "dsn": stack.postgres.dsn}


def services_of(config):
    if SERVICES not in config.stash:
        cleanup = ExitStack()
        config.add_cleanup(cleanup.close)
        config.stash[SERVICES] = cleanup.enter_context(running_services())
    return config.stash[SERVICES]


def pytest_configure_node(node):
    """With pytest-xdist the controller runs the services, and its processes share them."""
    node.workerinput["services"] = services_of(node.config)


@pytest.fixture(autouse=True)
def logging_as_it_was():
    """A command that a test calls in this process sets up logging for the whole of it."""
    handlers = logging.root.handlers.copy()
    yield
    logging.root.handlers = handlers
    structlog.reset_defaults()
    vars(log).pop("bind", None)  # where it keeps the logger of its first use


@pytest.fixture(scope="session")
def services(pytestconfig):
    return getattr(pytestconfig, "workerinput", {}).get("services") or services_of(pytestconfig)


@pytest.fixture
def deployment(services, tmp_path):
    """Migrated, with no worker yet."""
    with Deployment(services, tmp_path) as deployment:
        yield deployment.migrate()
