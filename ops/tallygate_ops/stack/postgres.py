"""A private Postgres cluster.

Postgres refuses to run as root, so root runs it under an unprivileged account. That account may not
be allowed through the folders above the cluster (/root, for one), and their permissions are not
ours to change. It is given the cluster's folder as an open descriptor instead.
"""

import os
import pwd
import secrets
import shutil
import signal
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from .directories import occupy
from .ports import LOOPBACK, free_port
from .processes import Command, Server, run
from .programs import Program, first_usable, on_path
from .progress import step

_NAME = "tallygate"  # of the superuser and of the database
_OLDEST_VERSION = 14
_SETTINGS = {
    "listen_addresses": LOOPBACK,
    "unix_socket_directories": "",
    "max_connections": "200",
    "timezone": "UTC",
    "dynamic_shared_memory_type": "mmap",  # in the data folder, so SIGKILL leaves none in /dev/shm
}
# Distributions keep the server's programs off PATH.
_INSTALL_PATTERNS = (
    "usr/lib/postgresql/*/bin/postgres",
    "usr/pgsql-*/bin/postgres",
    "opt/homebrew/opt/postgresql*/bin/postgres",
    "usr/local/opt/postgresql*/bin/postgres",
)


class Postgres(Server):
    """The server. `dsn` is for its superuser, and includes the password."""

    def __init__(
        self, program: Path, cluster: Path, settings: Mapping[str, str], **options: Any
    ) -> None:
        self.port = free_port()
        self.data_directory = cluster / "data"
        password = (cluster / "password").read_text()
        self.dsn = f"postgresql://{_NAME}:{password}@{LOOPBACK}:{self.port}/{_NAME}"
        settings = {**_SETTINGS, "port": str(self.port), **settings}
        super().__init__(
            "Postgres",
            [program, *(f"--{name}={value}" for name, value in settings.items())],
            log=_log(cluster),
            ready_text="database system is ready to accept connections",
            stop_signal=signal.SIGINT,  # SIGTERM would wait for the clients to leave
            **options,
        )


@contextmanager
def run_postgres(directory: Path, *, settings: Mapping[str, str] = {}) -> Iterator[Postgres]:
    """Run a cluster that keeps its data in `directory`. `settings` override the server's."""
    with occupy(directory) as folder, ExitStack() as running:
        program = _program().locate()
        cluster = folder / "cluster"
        with step("Starting Postgres"):
            if not cluster.exists():
                _create_cluster(program, cluster)
            _, options = running.enter_context(_access(cluster))
            postgres = Postgres(program, cluster, settings, **options)
            running.enter_context(postgres)
            postgres.start()
        yield postgres


def planned_downloads() -> list[str]:
    return _program().planned_downloads()


def _program() -> Program:
    return Program(
        title=f"PostgreSQL {_OLDEST_VERSION} or later",
        executable="postgres",
        find_installed=_installed,
        debian_package="postgresql",
        conda_packages=(f"postgresql>={_OLDEST_VERSION}",),
        conda_size="about 40 MB",
        system_wide=bool(_account()),  # the account cannot run programs from root's own cache
    )


def _installed() -> Path | None:
    candidates = [on_path("postgres")]
    for pattern in _INSTALL_PATTERNS:
        candidates += sorted(Path("/").glob(pattern), reverse=True)
    found = first_usable(candidates, (_OLDEST_VERSION,), cwd="/", **_account())
    return found.resolve() if found else None


def _account() -> dict[str, Any]:
    """The `Popen` options that drop root's privileges; none for any other user."""
    if os.geteuid() != 0:
        return {}
    try:
        account = pwd.getpwnam("postgres")
    except KeyError:
        account = pwd.getpwnam("nobody")
    return {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": []}


@contextmanager
def _access(cluster: Path) -> Iterator[tuple[Path, dict[str, Any]]]:
    """Yield the path by which Postgres's programs reach `cluster`, and their `Popen` options."""
    descriptor = os.open(cluster, os.O_RDONLY)
    try:
        account = _account()
        path = Path(f"/proc/self/fd/{descriptor}") if account else cluster
        # Nothing is inherited: the user's PG* variables are meant for another server, and
        # `ready_text` is English.
        environment = {"PGDATA": str(path / "data"), "LC_ALL": "C"}
        yield path, {"env": environment, "cwd": "/", "pass_fds": [descriptor], **account}
    finally:
        os.close(descriptor)


def _log(cluster: Path) -> Path:
    return cluster.with_name("postgres.log")


def _create_cluster(program: Path, cluster: Path) -> None:
    draft = cluster.with_suffix(".partial")
    if draft.exists():
        shutil.rmtree(draft)
    draft.mkdir(mode=0o700)
    (draft / "password").write_text(secrets.token_hex(16))
    (draft / "setup.sql").write_text(f"create database {_NAME}\n")
    if account := _account():
        for owned in (draft / "password", draft):
            os.chown(owned, account["user"], account["group"])
    with _access(draft) as (path, options), (draft / "setup.sql").open() as setup:
        initdb: Command = [
            *(program.with_name("initdb"), "--encoding=UTF8", "--auth=scram-sha-256"),
            *(f"--username={_NAME}", f"--pwfile={path / 'password'}"),
        ]
        run(initdb, purpose="create the Postgres cluster", log=_log(cluster), **options)
        run(
            [program, "--single", "--exit_on_error=on", "postgres"],
            purpose="create the database",
            log=_log(cluster),
            stdin=setup,
            **options,
        )
    draft.rename(cluster)
