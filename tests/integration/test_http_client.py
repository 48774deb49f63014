"""The HTTP client against servers and proxies on loopback, on the worker's event loop."""

import asyncio
import base64
import gzip
import ssl
import traceback
import tracemalloc
from contextlib import asynccontextmanager, suppress
from functools import partial, wraps
from urllib.parse import quote

import httpx
import pytest
import trustme
import uvloop

from tallygate_ops.stack.ports import free_port
from tallygate_worker.config.models import Model
from tallygate_worker.errors import BadConfig
from tallygate_worker.models import transport
from tallygate_worker.models.transport import MAX_REPLY_BYTES, Transport, Unanswered, Whole

SECRET = "hunter2"
PASSWORD = f"{SECRET}:/@%"
LOGIN = f"me:{quote(PASSWORD, safe='')}"
HEAD = b"HTTP/1.1 200 OK\r\n"
OK = HEAD + b"Content-Length: 2\r\nSet-Cookie: a=b\r\n\r\nok"
CHUNKED = HEAD + b"Transfer-Encoding: chunked\r\n\r\n"
PROXIES = ["http", "https", "socks5", "socks5h"]


@pytest.fixture(autouse=True)
def no_proxy_variables(monkeypatch):
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


class Authority:
    def __init__(self, path):
        authority, self.path = trustme.CA(), path
        authority.cert_pem.write_to_path(path)
        self.context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        authority.issue_cert("127.0.0.1", "localhost").configure_cert(self.context)


@pytest.fixture
def ca(tmp_path):
    return Authority(tmp_path / "ca.pem")


def on_uvloop(test):
    return wraps(test)(lambda **arguments: uvloop.run(asyncio.wait_for(test(**arguments), 60)))


@asynccontextmanager
async def serving(handle, tls=None):
    """Yields the server's address."""

    async def connected(reader, writer):
        try:
            with suppress(OSError, EOFError):
                await handle(reader, writer)
        finally:
            writer.close()

    async with await asyncio.start_server(
        connected, "127.0.0.1", 0, ssl=tls, backlog=512
    ) as server:
        yield f"127.0.0.1:{server.sockets[0].getsockname()[1]}"


async def read_request(reader):
    return (await reader.readuntil(b"\r\n\r\n{}")).decode()


def replying(reply=OK, seen=None):
    """Answers one request and closes the connection."""

    async def handle(reader, writer):
        request = await read_request(reader)
        if seen is not None:
            seen.append(request)
        writer.write(reply)

    return handle


async def silent(reader, _):
    await reader.read()


async def relay(reader, writer, port, first=b""):
    async def copy(source, sink):
        try:
            while data := await source.read(65536):
                sink.write(data)
        finally:
            sink.close()

    far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
    far_writer.write(first)
    await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))


async def http_proxy(seen, reader, writer):
    head = await reader.readuntil(b"\r\n\r\n")
    seen.append(head.decode())
    method, target, _ = head.decode().split(" ", 2)
    if base64.b64encode(f"me:{PASSWORD}".encode()) not in head:
        writer.write(b"HTTP/1.1 407 Who?\r\nContent-Length: 0\r\n\r\n")
    elif method == "CONNECT":
        writer.write(HEAD + b"\r\n")
        await relay(reader, writer, int(target.rpartition(":")[2]))
    else:
        await relay(reader, writer, httpx.URL(target).port, head)


async def socks_proxy(seen, reader, writer):
    async def counted():
        return await reader.readexactly((await reader.readexactly(1))[0])

    await reader.readexactly(1), await counted()
    writer.write(b"\5\2")  # Asks for a user and password.
    await reader.readexactly(1)
    if (await counted(), await counted()) != (b"me", PASSWORD.encode()):
        writer.write(b"\1\1")
        return
    writer.write(b"\1\0")
    kind = (await reader.readexactly(4))[3]
    host = await (counted() if kind == 3 else reader.readexactly(4 if kind == 1 else 16))
    seen.append(host.decode() if kind == 3 else "an address")
    port = int.from_bytes(await reader.readexactly(2))
    writer.write(b"\5\0\0\1" + bytes(6))
    await relay(reader, writer, port)


def proxying(scheme, ca, seen):
    handle = socks_proxy if scheme.startswith("socks") else http_proxy
    return serving(partial(handle, seen), ca.context if scheme == "https" else None)


def client(url, **settings):
    model = Model(name="alpha", family="alpha", model="alpha", base_url=url, **settings)
    return Transport(model, httpx.URL(url), {"x-api-key": f"key-{SECRET}"})


async def post(through):
    """The body, or the failure, which holds no secret."""
    request = httpx.Request("POST", "/", headers={"x-client-request-id": "7"}, stream=Whole(b"{}"))
    try:
        return Whole.of(await through.handle_async_request(request))
    except Unanswered as error:
        assert SECRET not in f"{error!r} {error.failure} {traceback.format_exception(error)}"
        return error.failure.kind, error.failure.summary


async def call(origin, **settings):
    async with client(f"{origin}/?token={SECRET}", **settings) as through:
        return await post(through)


def test_a_transport_is_made_before_the_loop_that_uses_it():
    through = client(f"http://127.0.0.1:{free_port()}")

    async def job():
        async with through:
            return await post(through)

    assert uvloop.run(job()) == ("unavailable", "cannot connect")


@pytest.mark.parametrize("host", ["a..localhost", "127.1"])
@on_uvloop
async def test_a_malformed_host_is_no_connection(host):
    assert await call(f"http://{host}:{free_port()}") == ("unavailable", "cannot connect")


@on_uvloop
async def test_calls_share_a_connection_and_send_the_query_as_given_and_no_login_or_cookie(
    tmp_path, monkeypatch
):
    (netrc := tmp_path / ".netrc").write_text("default login me password mine\n")
    monkeypatch.setenv("NETRC", str(netrc))
    target, seen = "/a%2Fb?z=%2f%7E+%20&a=b/c:d&a&sig=%3D%3d", []

    async def twice(reader, writer):
        for _ in range(2):
            await replying(seen=seen)(reader, writer)
        seen.append("on one connection")

    async with serving(twice) as address:
        # Cookies are kept for names, never for addresses.
        async with client(f"http://{address.replace('127.0.0.1', 'localhost')}{target}") as through:
            assert [await post(through), await post(through)] == [b"ok"] * 2
        first, second, last = seen

    assert (second, last) == (first, "on one connection")
    assert first.startswith(f"POST {target} HTTP/1.1\r\n")
    assert f"x-api-key: key-{SECRET}\r\nx-client-request-id: 7\r\n" in first
    assert "authorization" not in first.lower()


@on_uvloop
async def test_a_kept_connection_that_the_server_closes_costs_one_try_at_most():
    async def closes_when_reused(reader, writer):
        await replying()(reader, writer)
        await read_request(reader)

    async with serving(closes_when_reused) as address, client(f"http://{address}") as through:
        results = [await post(through) for _ in range(3)]

    assert results == [b"ok", ("transient", "connection lost"), b"ok"]


@pytest.mark.parametrize("scheme", [None, "socks5"])
@on_uvloop
async def test_connections_are_not_limited(scheme, ca):
    everyone = asyncio.Barrier(120)

    async def waits_for_everyone(reader, writer):
        await everyone.wait()
        await replying()(reader, writer)

    async with serving(waits_for_everyone) as address, proxying("socks5", ca, []) as proxy:
        proxy = scheme and f"{scheme}://{LOGIN}@{proxy}"
        async with client(f"http://{address}", proxy=proxy) as through:
            results = await asyncio.gather(*(post(through) for _ in range(everyone.parties)))

    assert set(results) == {b"ok"}


@pytest.mark.parametrize(
    "reply",
    [
        b"",
        f"not HTTP: {SECRET}\r\n\r\n".encode(),
        HEAD + f"X-Echo: {SECRET}\r\nX-".encode(),
        HEAD + b"Content-Length: 9\r\n\r\nshort",
        CHUNKED + f"{SECRET}\r\n".encode(),
        HEAD + b"Content-Encoding: gzip\r\nContent-Length: 8\r\n\r\nnot gzip",
    ],
    ids=["none", "not HTTP", "cut head", "cut body", "bad chunk", "bad gzip"],
)
@on_uvloop
async def test_a_broken_reply_is_a_lost_connection(reply):
    async with serving(replying(reply)) as address:
        assert await call(f"http://{address}") == ("transient", "connection lost")


@pytest.mark.parametrize("start", [HEAD + b"X-Slow: ", HEAD + b"\r\n"], ids=["head", "body"])
@on_uvloop
async def test_the_timeout_ends_a_reply_that_drips(start):
    async def drips(reader, writer):
        await replying(start)(reader, writer)
        while not reader.at_eof() and not writer.is_closing():
            writer.write(b"a")
            await asyncio.sleep(0.02)

    async with serving(drips) as address:
        assert await call(f"http://{address}", timeout_s=0.3) == ("transient", "timed out")


@pytest.mark.parametrize("scheme", [None, *PROXIES])
@on_uvloop
async def test_a_handshake_that_never_ends_is_no_connection(scheme, ca, monkeypatch):
    monkeypatch.setattr(transport, "_CONNECT_TIMEOUT_S", 0.2)
    async with serving(silent) as address, proxying(scheme or "http", ca, []) as proxy:
        proxy = scheme and f"{scheme}://{LOGIN}@{proxy}"
        result = await call(f"https://{address}", proxy=proxy, ca_file=ca.path, timeout_s=30)

    assert result == ("unavailable", "cannot connect")


@pytest.mark.parametrize("framing", ["length", "chunks", "close"])
@pytest.mark.parametrize("zipped", [False, True])
@pytest.mark.parametrize("size", [MAX_REPLY_BYTES, 64 * MAX_REPLY_BYTES])
@on_uvloop
async def test_a_reply_is_whole_up_to_the_cap_and_never_held_far_beyond_it(size, zipped, framing):
    body = memoryview(gzip.compress(bytes(size)) if zipped else bytes(size))
    head = HEAD + b"Content-Encoding: gzip\r\n" * zipped
    head += {
        "length": b"Content-Length: %d\r\n\r\n" % len(body),
        "chunks": b"Transfer-Encoding: chunked\r\n\r\n%x\r\n" % len(body),
        "close": b"\r\n",
    }[framing]

    async def sends(reader, writer):
        await replying(head)(reader, writer)
        for start in range(0, len(body), 65536):
            writer.write(body[start : start + 65536])
            await writer.drain()
        writer.write(b"\r\n0\r\n\r\n" * (framing == "chunks"))

    async with serving(sends) as address:
        tracemalloc.start()
        try:
            reply = await call(f"http://{address}")
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert len(reply) == size if size == MAX_REPLY_BYTES else len(reply) > MAX_REPLY_BYTES
    assert peak < 8 * MAX_REPLY_BYTES


@pytest.mark.parametrize("stage", ["handshake", "head", "body"])
@pytest.mark.parametrize("scheme", [None, "http", "socks5"])
@on_uvloop
async def test_a_cancelled_call_closes_its_connection(stage, scheme, ca):
    arrived, closed = asyncio.Event(), asyncio.Event()

    async def stalls(reader, writer):
        await reader.read(1)
        writer.write(CHUNKED + b"1\r\na\r\n" if stage == "body" else b"")
        arrived.set()
        with suppress(OSError):
            await reader.read()
        closed.set()

    async with serving(stalls) as address, proxying(scheme or "http", ca, []) as proxy:
        url = f"{'https' if stage == 'handshake' else 'http'}://{address}"
        async with client(url, proxy=scheme and f"{scheme}://{LOGIN}@{proxy}") as through:
            calling = asyncio.create_task(post(through))
            await arrived.wait()
            await asyncio.sleep(0.05)  # Lets the client read what was sent.
            calling.cancel()
            await asyncio.wait([calling])
            await closed.wait()

    assert calling.cancelled()


@on_uvloop
async def test_a_private_ca_is_trusted_beside_the_systems(ca, tmp_path, monkeypatch):
    system = Authority(tmp_path / "system.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(system.path))
    for authority in (ca, system):
        async with serving(replying(), authority.context) as address:
            assert await call(f"https://{address}", ca_file=ca.path) == b"ok"


@pytest.mark.parametrize("secure", [False, True])
@pytest.mark.parametrize("scheme", PROXIES)
@on_uvloop
async def test_a_proxy_gets_its_login_and_a_tunnel_hides_the_key(scheme, secure, ca):
    at_proxy, at_server = [], []
    async with (
        serving(replying(seen=at_server), ca.context if secure else None) as address,
        proxying(scheme, ca, at_proxy) as proxy,
    ):
        origin = f"http{'s' * secure}://{address.replace('127.0.0.1', 'localhost')}"
        assert await call(origin, proxy=f"{scheme}://{LOGIN}@{proxy}", ca_file=ca.path) == b"ok"

    [asked], [request] = at_proxy, at_server
    assert f"key-{SECRET}" in request
    if scheme.startswith("socks"):
        assert asked == ("localhost" if scheme == "socks5h" else "an address")
    elif secure:
        assert SECRET not in asked
        assert "authorization" not in request.lower()


@pytest.mark.parametrize("scheme", PROXIES)
@on_uvloop
async def test_a_failure_says_whether_the_proxy_or_the_server_is_at_fault(scheme, ca, tmp_path):
    stranger = Authority(tmp_path / "stranger.pem")
    async with serving(replying(), stranger.context) as address, proxying(scheme, ca, []) as proxy:
        through = partial(call, f"https://{address}", ca_file=ca.path)
        untrusted_server = await through(proxy=f"{scheme}://{LOGIN}@{proxy}")
        of_proxy = [
            await through(proxy=f"{scheme}://me:{SECRET}@{proxy}"),
            await through(proxy=f"{scheme}://{LOGIN}@127.0.0.1:{free_port()}"),
        ]
        if scheme == "https":
            of_proxy.append(await through(proxy=f"https://{LOGIN}@{proxy}", ca_file=stranger.path))

    assert untrusted_server == ("unavailable", "cannot connect")
    assert set(of_proxy) == {("unavailable", "cannot connect to the proxy")}


@pytest.mark.parametrize(
    ("url", "variables", "expected"),
    [
        ("https://a.test", {"HTTPS_PROXY": "http://s", "HTTP_PROXY": "http://p"}, "http://s"),
        ("http://a.test", {"HTTPS_PROXY": "http://s", "http_proxy": "p:3128"}, "http://p:3128"),
        ("http://a.test", {"HTTP_PROXY": "http://p", "ALL_PROXY": "socks5://a"}, "http://p"),
        ("https://a.test", {"HTTP_PROXY": "http://p", "ALL_PROXY": "socks5://a"}, "socks5://a"),
        ("https://a.test", {"HTTP_PROXY": "http://p"}, None),
        ("http://b.a.test", {"ALL_PROXY": "http://a", "NO_PROXY": "c.test, .a.test"}, None),
        ("http://ba.test", {"ALL_PROXY": "http://a", "NO_PROXY": "a.test"}, "http://a"),
        ("http://a.test", {"ALL_PROXY": "http://a", "NO_PROXY": "*"}, None),
        ("http://192.0.2.1", {"ALL_PROXY": "http://a", "NO_PROXY": "a, 192.0.2.0/25"}, None),
        ("http://192.0.2.200", {"ALL_PROXY": "http://a", "NO_PROXY": "192.0.2.0/25"}, "http://a"),
        ("http://localhost", {"ALL_PROXY": "http://a"}, None),
        ("http://127.0.0.2", {"ALL_PROXY": "http://a"}, None),
        ("http://[::1]", {"ALL_PROXY": "http://a"}, None),
    ],
)
def test_the_environment_chooses_the_proxy(url, variables, expected, monkeypatch):
    """Nothing is sent to these hosts."""
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    chosen = client(url)._proxy

    assert (chosen and str(chosen)) == expected
    assert client(url, proxy="http://set")._proxy.host == "set"


@on_uvloop
async def test_the_environments_proxy_is_read_once(monkeypatch):
    async with serving(replying(seen=(seen := []))) as proxy:
        monkeypatch.setenv("HTTP_PROXY", proxy)
        async with client("http://models.test/v1?a=%2f") as through:
            monkeypatch.setenv("HTTP_PROXY", f"127.0.0.1:{free_port()}")
            assert await post(through) == b"ok"

    assert seen[0].startswith("POST http://models.test/v1?a=%2f HTTP/1.1")


@pytest.mark.parametrize(
    "proxy",
    [
        f"socks4://me:{SECRET}@host",
        f"http://me:{SECRET}@",
        f"http://me:{SECRET}@host:99999",
        f"http://me:{SECRET}",
        f"socks5://me:{SECRET}@[host",
        f"http://m%3Ae:{SECRET}@host",
        f"http://me:{SECRET}€@host",
    ],
)
def test_a_proxy_that_cannot_work_is_refused_without_its_password(proxy, monkeypatch):
    with pytest.raises(BadConfig, match=r"models\.alpha\.proxy") as of_setting:
        client("https://models.test", proxy=proxy)
    monkeypatch.setenv("HTTPS_PROXY", proxy)
    with pytest.raises(BadConfig, match="_PROXY") as of_variable:
        client("https://models.test")

    for error in (of_setting, of_variable):
        assert SECRET not in "".join(traceback.format_exception(error.value))
