"""The demo and `dev`, each of which starts a stack of its own."""

import os
import signal
import subprocess
import tomllib

import psutil

from harness.deployment import TALLYGATE, eventually
from tallygate_ops.stack import spawn


def test_the_recorded_demo_shows_accepts_holds_a_duplicate_and_a_replay(tmp_path):
    # Overrides that are meant for a real deployment must be ignored.
    environment = os.environ | {
        "TALLYGATE_POSTGRES__DSN": "postgresql://127.0.0.1:1/real",
        "TALLYGATE_MODELS__0__NAME": "real",
    }
    done = subprocess.run(
        [*TALLYGATE, "demo", "--models", "recorded"],
        cwd=tmp_path,
        env=environment,
        capture_output=True,
        text=True,
    )

    assert done.returncode == 0, done.stdout + done.stderr
    lines = [" ".join(line.split()) for line in done.stdout.splitlines()]
    verdicts = [line.removeprefix("verdict ") for line in lines if line.startswith("verdict ")]
    assert verdicts[0] == "ACCEPTED 64.90 USD"
    assert "granite (recorded) 64.90 USD from kettle + mug" in lines
    assert verdicts[1:] == [
        "DUPLICATE: 0 model calls, 0 new decisions",
        "HELD already_counted",
        "HELD no_source_rows",
        "ACCEPTED 305.50 EUR",
    ]
    assert not list(tmp_path.iterdir())


def test_dev_keeps_the_users_settings_downloads_no_model_and_leaves_no_process(
    deployment, tmp_path
):
    path = tmp_path / "dev" / "tallygate.toml"
    command = [*TALLYGATE, "dev", "--dir", path.parent, "--config", deployment.write_config()]
    with spawn(command) as dev:
        eventually(lambda: path.exists() or dev.poll() is not None, timeout_s=150)
        written = tomllib.loads(path.read_text())
        assert path.stat().st_mode & 0o077 == 0
        children = psutil.Process(dev.pid).children(recursive=True)

        dev.send_signal(signal.SIGTERM)

        assert dev.wait(60) == 0
    assert [written[key] for key in ("models", "policies")] == [
        deployment.settings[key] for key in ("models", "policies")
    ]
    assert written["postgres"]["dsn"] != deployment.dsn
    assert children
    assert not psutil.wait_procs(children, timeout=10)[1]
    assert not path.exists()
    stopped = subprocess.run([*TALLYGATE, "status", "--config", path], capture_output=True)
    assert b"is stopped. Run `tallygate dev`" in stopped.stderr
