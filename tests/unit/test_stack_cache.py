import time
from functools import partial

import pytest

from tallygate_ops.stack import StackError, local_stack, planned_downloads, run_kafka
from tallygate_ops.stack.cache import CacheEntry
from tallygate_ops.stack.parallel import in_parallel

ENTRY = CacheEntry("thing-1", "a thing (1 MB)")


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def leave(name, folder):
    folder.mkdir(exist_ok=True)
    (folder / name).touch()


@pytest.mark.parametrize("resume", [False, True])
def test_an_interrupted_entry_is_filled_again(resume):
    def interrupted(folder):
        leave("first half", folder)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        ENTRY.ensure(interrupted)
    folder = ENTRY.ensure(partial(leave, "second half"), resume=resume)
    assert (folder / "second half").exists()
    assert (folder / "first half").exists() == resume


def test_racing_callers_fill_an_entry_once(tmp_path):
    fills = []

    def fill(folder):
        fills.append(folder)
        time.sleep(0.1)
        folder.mkdir()

    in_parallel(*[lambda: ENTRY.ensure(fill)] * 3)
    assert fills == [tmp_path / "cache" / "tallygate" / "thing-1"]


def test_a_missing_program_is_named_in_one_line_before_anything_starts(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("JAVA_HOME", raising=False)
    with pytest.raises(StackError, match=r"\A.* is needed: .*`apt install .*\Z"):
        local_stack(tmp_path / "state", models=False).__enter__()
    assert not (tmp_path / "state").exists()


def test_the_plan_gives_sizes_and_has_the_models_only_when_they_are_wanted(tmp_path, monkeypatch):
    (tmp_path / "micromamba").touch(mode=0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    without, with_models = planned_downloads(models=False), planned_downloads(models=True)
    assert any("Maven from conda-forge" in line for line in without)
    assert not any("huggingface.co" in line for line in without)
    assert sum("huggingface.co" in line for line in with_models) == 2
    assert all(" MB" in line or " GB" in line for line in with_models)


def test_a_folder_that_cannot_be_made_is_reported(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(StackError, match=r"Cannot write to .*file/state"):
        run_kafka(tmp_path / "file" / "state").__enter__()
