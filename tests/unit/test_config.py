"""A mistake in the configuration names its key."""

from dataclasses import replace

import pytest

from tallygate_worker.config import load_config
from tallygate_worker.errors import BadConfig
from tallygate_worker.models.pipeline import pipeline_of
from tallygate_worker.models.prompt import default_prompt

GOOD = """
[[models]]
name = "one"
family = "first"
base_url = "http://127.0.0.1:8081/v1"
model = "m1"

[[models]]
name = "two"
family = "second"
base_url = "http://127.0.0.1:8082/v1"
model = "m2"

[policies.refunds]
bounds = { USD = ["0", "5000"] }
"""


@pytest.fixture
def load(tmp_path):
    def load(text):
        (tmp_path / "t.toml").write_text(text, encoding="utf-8")
        return load_config(tmp_path / "t.toml")

    return load


def test_the_defaults(load):
    config = load("\ufeff" + GOOD.replace("\n", "\r\n"))
    policy = config.policies["refunds"]
    assert (config.kafka.topics.requests, config.postgres.schema_name) == (
        "judgments.requests",
        "tallygate",
    )
    assert (config.worker.max_in_flight, config.worker.http_port) == (256, 9464)
    assert (config.worker.grace_s, config.models[0].repair_turns) == (5, 2)
    assert (policy.rows, policy.operations, policy.min_confidence) == ("once", ["sum"], "medium")


def test_toml_numbers_are_read_exactly(load):
    config = load(GOOD.replace('USD = ["0", "5000"]', "usd = [0, 1234567890123456789.12]"))
    assert config.policies["refunds"].bounds == {"USD": ("0", "1234567890123456789.12")}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (GOOD + "bound = 1", "policies.refunds.bound: is not a known field"),
        (GOOD + "[policies.other]", "policies.other.bounds: is required"),
        (GOOD + 'operations = ["rate"]', "policies.refunds: rates must list"),
        (GOOD + 'source = "orders"', "policies.refunds.source: there is no [sources.orders]"),
        (GOOD + 'reject_on = ["typo"]', "policies.refunds.reject_on[0]: "),
        (GOOD + 'review_above = { EUR = "1" }', "review_above.EUR names a unit that is not in"),
        (GOOD + 'review_above = { USD = "-1" }', "review_above.USD is a size"),
        (GOOD + "[kafak]", "kafak: is not one of"),
        (GOOD + '[kafka]\nbootstrap_servers = "kafka://x:1"', "kafka.bootstrap_servers: must be"),
        (GOOD + '[kafka]\nsasl_username = "me"', "kafka: sasl_username needs security_protocol"),
        (GOOD + '[postgres]\nschema = "a;b"', "postgres.schema: "),
        (GOOD + '[postgres]\ndsn = "password=hunter2"', "postgres.dsn: must be a URL"),
        (GOOD + "[worker]\nmax_in_flight = 0", "worker.max_in_flight: "),
        (GOOD + '[sources.orders]\nquery = "select 1"', "sources.orders.query: must take"),
        (GOOD.replace('"0", "5000"', '"5000", "0"'), "bounds.USD must be [lowest, highest]"),
        (GOOD.replace('"5000"', '"5,000"'), "policies.refunds.bounds.USD[1]: must be a plain"),
        (GOOD.replace('"5000"', "inf"), "policies.refunds.bounds.USD[1]: must be a plain"),
        (GOOD.replace("] }", '], usd = ["0", "9"] }'), "policies.refunds.bounds: names USD twice"),
        (GOOD.replace('"second"', '"First"'), "models: both have the same family"),
        (GOOD.replace('"m2"', '"m1"'), "models: both have the same model"),
        (GOOD.partition('[[models]]\nname = "two"')[0], "models: there must be exactly two"),
        (GOOD.replace("http://", "http://me:hunter2@"), "models[0].base_url: must not hold"),
        (GOOD.replace('"m2"', '"m2"\napi_key = "hunter2"'), "models[1]: api_key: put the key in a"),
        (GOOD + "rows = once", "is not valid TOML: Invalid value (at line 16"),
    ],
    ids=lambda value: "" if "\n" in value else value,
)
def test_a_mistake_names_its_key(load, text, words):
    with pytest.raises(BadConfig) as raised:
        load(text + "\n")
    assert words in str(raised.value)
    assert "hunter2" not in str(raised.value)


def test_variables_override_the_file_key_by_key(load, monkeypatch):
    monkeypatch.setenv("TALLYGATE_WORKER__MAX_IN_FLIGHT", "8")
    monkeypatch.setenv("TALLYGATE_POSTGRES__SCHEMA", "other")
    monkeypatch.setenv("TALLYGATE_POLICIES__REFUNDS__ROWS", "reusable")
    monkeypatch.setenv("TALLYGATE_MODELS__1__BASE_URL", "http://127.0.0.1:9/v1")
    config = load(GOOD + "[worker]\nmax_in_flight = 2\ngrace_s = 1.5")

    assert (config.worker.max_in_flight, config.worker.grace_s) == (8, 1.5)
    assert (config.postgres.schema_name, config.policies["refunds"].rows) == ("other", "reusable")
    assert [model.base_url[-6:] for model in config.models] == ["081/v1", "1:9/v1"]


@pytest.mark.parametrize(
    ("variable", "words"),
    [
        ("TALLYGATE_POSTGRES_DSN", "as in TALLYGATE_POSTGRES__DSN"),
        ("TALLYGATE_POSTGRES__DNS", "postgres.dns: is not a known field"),
        ("TALLYGATE_MODELS__5__MODEL", "TALLYGATE_MODELS__0__ or TALLYGATE_MODELS__1__"),
    ],
)
def test_a_misspelt_variable_is_not_ignored(load, monkeypatch, variable, words):
    monkeypatch.setenv(variable, "x")
    with pytest.raises(BadConfig, match=words):
        load(GOOD)


def test_a_missing_key_is_reported_without_repeating_the_setting(load):
    config = load(GOOD.replace('"m2"', '"m2"\napi_key_env = "pasted_key_hunter2"'))
    with pytest.raises(BadConfig, match=r"models\.two\.api_key_env") as raised:
        config.models[1].api_key()
    assert "hunter2" not in str(raised.value)


def test_the_pipeline_version_follows_what_shapes_a_decision_and_nothing_else(load):
    prompt = default_prompt()

    def version(text, prompt=prompt):
        config = load(text)
        return pipeline_of(config, prompt, config.policies["refunds"]).version

    def second_model(setting):
        return GOOD.replace('"m2"', f'"m2"\n{setting}')

    same = [
        GOOD.replace("8081", "9"),
        second_model("timeout_s = 3"),
        GOOD + "[worker]\ngrace_s = 1",
    ]
    different = [
        GOOD,
        GOOD.replace("5000", "5001"),
        GOOD + 'instructions = "Be brief."',
        GOOD.replace('"m2"', '"m3"'),
        second_model("sampling = { seed = 1 }"),
        second_model("max_tokens = 99"),
        GOOD + 'source = "a"\n[sources.a]\nquery = "select $1"',
        GOOD + 'source = "a"\n[sources.a]\nquery = "select $1, 2"',
    ]
    assert set(map(version, same)) == {version(GOOD)}
    versions = {*map(version, different), version(GOOD, replace(prompt, system="Other."))}
    assert len(versions) == len(different) + 1


def test_with_no_configuration_at_all_no_default_database_is_touched(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(BadConfig, match="There is no tallygate"):
        load_config()
    monkeypatch.setenv("TALLYGATE_POSTGRES__SCHEMA", "other")
    assert load_config().postgres.schema_name == "other"


TWO_CURRENCIES = GOOD.replace("] }", '], EUR = ["0", "5000"] }')


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (TWO_CURRENCIES + 'review_above = { USD = "500" }', "review_above omits EUR"),
        (GOOD + "places = { EUR = 2 }", "places.EUR names a unit that is not in bounds"),
        (GOOD + "approvals = true", "approvals: must be 1 or 2"),
        (GOOD + '[kafka]\nsasl_password = "hunter2"', "sasl_password needs security_protocol"),
        (GOOD + f'[kafka]\nkey_file = "{__file__}"', "key_file needs cert_file"),
        (GOOD.replace('"m2"', f'"m2"\nca_file = "{__file__}"'), "ca_file needs a base_url"),
    ],
    ids=lambda value: "" if "\n" in value else value,
)
def test_a_safeguard_that_is_only_partly_given_is_refused(load, text, words):
    with pytest.raises(BadConfig, match=words):
        load(text + "\n")


@pytest.mark.parametrize("name", ["Refunds", "REFUNDS", "refunds"])
def test_a_variable_tightens_the_policy_that_it_names_in_any_case(load, monkeypatch, name):
    monkeypatch.setenv("TALLYGATE_POLICIES__EU_REFUNDS__BOUNDS__KWH", "[0, 10.5]")
    monkeypatch.setenv("TALLYGATE_POLICIES__EU_REFUNDS__APPROVALS", "2")
    config = load(GOOD.replace("refunds", f"eu-{name}").replace("USD", "kWh"))

    [(found, policy)] = config.policies.items()
    assert (found, policy.bounds, policy.approvals) == (f"eu-{name}", {"kWh": ("0", "10.5")}, 2)


def test_bounds_given_whole_replace_the_files_and_other_tables_add_to_it(load, monkeypatch):
    monkeypatch.setenv("TALLYGATE_POLICIES__REFUNDS", '{"bounds": {"EUR": ["0", "9"]}}')
    policy = load(TWO_CURRENCIES + "approvals = 2").policies["refunds"]
    assert (policy.bounds, policy.approvals) == ({"EUR": ("0", "9")}, 2)


@pytest.mark.parametrize(
    ("variable", "words"),
    [
        ("TALLYGATE_POLICIES__REFUND__BOUNDS__USD", "the file has no refund there"),
        ("TALLYGATE_POLICIES__OTHER__BOUNDS__UDS", "the file has no uds there, only USD"),
        ("TALLYGATE_POLICIES__REFUNDS__BOUNDS__USD", "could mean refunds or Refunds"),
        ("TALLYGATE_POLICY__OTHER__BOUNDS__USD", "policy: is not one of"),
        ("tallygate_policies_other_bounds", "two underscores follow"),
    ],
)
def test_a_variable_that_would_leave_a_policy_loose_is_refused(load, monkeypatch, variable, words):
    monkeypatch.setenv(variable, '["0", "1"]')
    more = '[policies.Refunds]\nbounds = { USD = ["0", "9"] }\n'
    with pytest.raises(BadConfig, match=words):
        load(GOOD + more + more.replace("Refunds", "other"))


def test_variables_alone_make_a_configuration(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TALLYGATE_POLICIES__REFUNDS__BOUNDS__USD", '["0", "1"]')
    monkeypatch.setenv("TALLYGATE_POLICIES__REFUNDS__BOUNDS__EUR", '["0", "1"]')
    monkeypatch.setenv("TALLYGATE_POLICIES__REFUNDS__APPROVALS", "1")
    monkeypatch.setenv("TALLYGATE_WORKER_SERVICE_HOST", "set by Kubernetes")
    assert list(load_config().policies["refunds"].bounds) == ["EUR", "USD"]
