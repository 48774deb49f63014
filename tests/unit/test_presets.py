import re
import subprocess
import sys
from itertools import product
from pathlib import Path

import pytest

from tallygate_ops.presets import PRESETS, render_config
from tallygate_worker.config import Config, load_config
from tallygate_worker.models.providers import ADAPTERS
from tallygate_worker.models.providers.wire import Turn

RELATED = {*product(["openai", "azure"], repeat=2), ("anthropic",) * 2, ("gemini",) * 2}


def adapter_for(model, **options):
    return ADAPTERS[model.api](model, **options)


def load(text: str, directory: Path) -> Config:
    path = directory / "tallygate.toml"
    path.write_text(text)
    return load_config(path)


def test_every_unrelated_pair_is_ready_to_judge(tmp_path: Path) -> None:
    for pair in sorted(set(product(PRESETS, repeat=2)) - RELATED):
        config = load(render_config(*pair), tmp_path)
        config.require_judging()
        assert [model.api for model in config.models] == [PRESETS[name].api for name in pair]


@pytest.mark.parametrize(("first", "second"), sorted(RELATED))
def test_a_pair_of_one_family_is_refused(first: str, second: str) -> None:
    with pytest.raises(ValueError, match=f"{first} and {second} would both be .* choose another"):
        render_config(first, second)


def test_an_unknown_preset_is_answered_with_the_known_ones() -> None:
    with pytest.raises(ValueError, match="no preset 'claude'; choose from openai, azure"):
        render_config("openai", "claude")


@pytest.mark.parametrize("name", ["vllm", "llamacpp"])
def test_servers_that_hold_one_model_get_a_port_each(name: str, tmp_path: Path) -> None:
    first, second = load(render_config(name, name), tmp_path).models
    assert first.base_url != second.base_url


@pytest.mark.parametrize("name", PRESETS)
def test_temperature_goes_only_to_models_that_take_it(name: str, tmp_path: Path) -> None:
    model = load(render_config(name, "ollama"), tmp_path).models[0]
    adapter = adapter_for(model, api_key=None, system="rules", schema={})
    body = adapter.body([Turn("user", "task")])
    assert (b'"temperature":0' in body) == (name in {"ollama", "vllm", "llamacpp"})


def test_the_commented_settings_work_once_uncommented(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setenv("TALLYGATE_KAFKA__SASL_PASSWORD", "secret")
    text = re.sub(r"(?m)^# (?=\w+ = |\[|  )", "", render_config("openai", "anthropic"))
    config = load(text, tmp_path)
    assert config.kafka.sasl_username == "tallygate"
    assert config.policies["refunds"].source == "orders"
    assert config.policies["refunds"].reject_on == ["out_of_bounds"]
    assert "= any($1) order by" in config.sources["orders"].query


def test_listing_the_presets_does_not_load_pydantic() -> None:
    check = "import sys, tallygate_ops.presets; sys.exit('pydantic' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check], check=False).returncode == 0
