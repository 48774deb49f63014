import pytest

from tallygate_ops.stack import StackError, pip


def test_pip_runs_from_an_environment_that_has_none(tmp_path, monkeypatch):
    monkeypatch.setattr(pip, "find_spec", lambda name: name != "pip")

    pip.run_pip(["--version"], purpose="ask pip its version", log=tmp_path / "log")

    assert "tallygate-pip-" in (tmp_path / "log").read_text()


def test_a_python_without_ensurepip_gets_pip_from_uv_and_quotes_its_failure(tmp_path, monkeypatch):
    (tmp_path / "uv").write_text('#!/bin/sh\necho "uv $1 $2"; exit 1\n')
    (tmp_path / "uv").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(pip, "find_spec", lambda name: None)

    with pytest.raises(StackError, match=r"(?s)Could not get pip.*uv venv --seed"):
        pip.run_pip(["--version"], purpose="ask pip its version", log=tmp_path / "log")
