import signal
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, suppress

import psutil
import pytest

from tallygate_ops.stack import StackError, spawn
from tallygate_ops.stack.parallel import in_parallel
from tallygate_ops.stack.processes import Server, run

# Ignores SIGTERM, as does the grandchild whose pid it prints after its own.
STUBBORN = ["sh", "-c", "trap '' TERM; sleep 60 & echo $$ $!; wait"]


def is_gone(pid, within_s=5):
    deadline = time.monotonic() + within_s
    with suppress(psutil.NoSuchProcess):
        while psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
            if time.monotonic() > deadline:
                return False
            time.sleep(0.01)
    return True


def printed_pids(process):
    child, grandchild = map(int, process.stdout.readline().split())
    return child, grandchild


def test_a_child_is_asked_to_stop_before_it_is_killed():
    polite = ["sh", "-c", "trap 'exit 7' TERM; echo ready; sleep 60 & wait"]
    with spawn(polite, stdout=subprocess.PIPE) as child:
        child.stdout.readline()
    assert child.returncode == 7


def test_a_child_that_will_not_stop_is_killed_with_its_children():
    with spawn(STUBBORN, stdout=subprocess.PIPE, stop_timeout_s=0.05) as child:
        _, grandchild = printed_pids(child)
    assert child.returncode == -signal.SIGKILL
    assert is_gone(grandchild)


def test_what_a_finished_child_left_running_is_killed():
    with spawn(["sh", "-c", "sleep 60 & echo $$ $!"], stdout=subprocess.PIPE) as child:
        _, grandchild = printed_pids(child)
        child.wait()
    assert is_gone(grandchild)


def test_children_die_with_their_parent_however_it_ends():
    script = (
        "import signal; from tallygate_ops.stack import spawn\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        f"with spawn({STUBBORN}, stop_timeout_s=0.05) as child: child.wait()"
    )
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with ExitStack() as running:
        parents = {
            ending: running.enter_context(spawn([sys.executable, "-c", script], **options))
            for ending in (signal.SIGKILL, signal.SIGTERM, signal.SIGINT)
        }
        orphans = {ending: printed_pids(parent) for ending, parent in parents.items()}
        for ending, parent in parents.items():
            parent.send_signal(ending)
        for ending, pids in orphans.items():
            assert all(map(is_gone, pids)), ending


def test_a_child_outlives_the_thread_that_started_it():
    with ExitStack() as running:
        started = []
        thread = threading.Thread(
            target=lambda: started.append(running.enter_context(spawn(["sleep", "60"])))
        )
        thread.start()
        thread.join()
        assert not is_gone(started[0].pid, within_s=0.1)
    assert started[0].returncode == -signal.SIGTERM


def test_one_failure_gives_up_the_other_jobs_and_quotes_its_log(tmp_path):
    def slow():
        run(["sleep", "60"], purpose="sleep", log=tmp_path / "slow.log")

    def failing():
        run(["sh", "-c", "echo disk full; exit 3"], purpose="write", log=tmp_path / "failing.log")

    started = time.monotonic()
    with pytest.raises(StackError, match=r"(?s)Could not write: sh exited with 3.*disk full"):
        in_parallel(lambda: in_parallel(slow), lambda: in_parallel(slow, failing))
    assert time.monotonic() - started < 30


def test_a_server_is_not_taken_as_ready_for_what_an_earlier_run_logged(tmp_path):
    log = tmp_path / "server.log"
    log.write_text("ready\n")
    with (
        Server("Broken", ["sh", "-c", "echo bad option"], log=log, ready_text="ready") as server,
        pytest.raises(StackError, match=r"(?s)Broken exited while starting.*bad option"),
    ):
        server.start()
