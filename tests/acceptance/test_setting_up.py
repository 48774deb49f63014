"""`init`, `migrate` and `doctor`."""

import subprocess
from concurrent.futures import ThreadPoolExecutor

from harness.deployment import TALLYGATE, Deployment
from harness.endpoints import error
from tallygate_worker.config import load_config


def test_init_writes_a_config_that_loads_and_never_overwrites_one(tmp_path):
    command = [*TALLYGATE, "init", "--first", "gemini", "--second", "ollama"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    again = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    config = load_config(tmp_path / "tallygate.toml")
    assert [model.api for model in config.models] == ["gemini", "ollama"]
    assert (again.returncode, "exists" in again.stderr) == (1, True)


def test_migrate_is_needed_and_is_safe_to_race_and_to_repeat(services, tmp_path):
    with Deployment(services, tmp_path) as deployment:
        assert "Run `tallygate migrate`" in deployment.run("worker", status=1).stderr
        command = [*TALLYGATE, "migrate", "--config", deployment.config_path]
        with ThreadPoolExecutor() as pool:
            outputs = list(pool.map(subprocess.check_output, [command] * 3))

        assert sum(b"applied migrations" in output for output in outputs) == 1
        assert "up to date" in deployment.run("migrate").stdout
        assert {finding["status"] for finding in deployment.run_json("doctor")} == {"ok"}


def test_doctor_says_how_to_mend_each_failure_and_shows_no_secret(deployment):
    deployment.first.script = lambda _: error(401, "invalid_api_key", "Bad key: sk-0123456789")
    deployment.second.stop()
    deployment.settings["models"][0]["api_key_env"] = "KEY"
    deployment.settings["kafka"]["bootstrap_servers"] = f"127.0.0.1:{deployment.second.port}"
    deployment.environment["KEY"] = "sk-0123456789"
    deployment.environment["TALLYGATE_POSTGRES__DSN"] = deployment.dsn.replace("@", "hunter2@")

    findings = deployment.run_json("doctor", status=1)

    failed = {each["subject"]: each["detail"] for each in findings if each["status"] == "failed"}
    assert "password authentication failed" in failed["postgres"]
    assert "Check kafka.bootstrap_servers" in failed["kafka"]
    assert "api_key_env" in failed["model alpha"]
    assert failed["model beta"].startswith("cannot connect")
    assert "hunter2" not in str(findings)
    assert "sk-0123456789" not in str(findings)
