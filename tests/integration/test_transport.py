"""What a call that gets no answer says about it, and whom a call trusts."""

import asyncio
import ssl

import pytest
import trustme

from harness.endpoints import Endpoint, reset
from tallygate_ops.stack.ports import free_port
from tallygate_worker.config.models import Model
from tallygate_worker.errors import BadConfig
from tallygate_worker.models.asking import Asker
from tallygate_worker.models.prompt import CANARY, default_prompt
from tallygate_worker.models.providers.wire import Completion, Turn
from tallygate_worker.telemetry.health import Health


def call(server, **settings):
    async def job():
        prompt = default_prompt()
        async with Asker(
            Model(**server.settings(**settings)), prompt, Health()
        ).endpoint.caller as c:
            return await c.send(c.adapter.body([Turn("user", prompt.render(CANARY))]), "id")

    return asyncio.run(job())[0]


def test_a_failure_names_its_cause_and_neither_the_query_nor_the_proxys_password():
    nobody = f"127.0.0.1:{free_port()}"
    with Endpoint("alpha") as server:
        server.script = reset
        failures = [
            call(server, base_url=f"http://{nobody}/v1?token=hunter2"),
            call(server, proxy=f"http://me:hunter2@{nobody}"),
            call(server, proxy=f"http://me:hunter2@127.0.0.1:{server.port}"),
        ]

    assert [(each.kind, each.summary) for each in failures] == [
        ("unavailable", "cannot connect"),
        ("unavailable", "cannot connect to the proxy"),
        ("transient", "connection lost"),
    ]
    assert [each.message for each in failures[:2]] == ["connection refused"] * 2
    assert failures[2].message in ("incomplete message", "connection reset by peer")


@pytest.mark.parametrize("name", ["127.0.0.1", "another.example"])
def test_https_needs_a_trusted_authority_and_the_right_name(name, tmp_path, monkeypatch):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert(name).configure_cert(context)
    authority.cert_pem.write_to_path(path := tmp_path / "ca.pem")
    with Endpoint("alpha", ssl_context=context) as server:
        assert call(server).message == "certificate verify failed"
        results = [call(server, ca_file=path)]
        monkeypatch.setenv("SSL_CERT_FILE", str(path))
        results.append(call(server))

    assert [isinstance(each, Completion) for each in results] == [name == "127.0.0.1"] * 2


@pytest.mark.parametrize(
    "setting",
    [{"ca_file": __file__, "base_url": "https://127.0.0.1:1"}, {"proxy": "ftp://me:hunter2@host"}],
)
def test_a_setting_that_cannot_work_is_named(setting):
    with Endpoint("alpha") as server, pytest.raises(BadConfig, match=next(iter(setting))) as error:
        call(server, **setting)

    assert "hunter2" not in str(error.value)
