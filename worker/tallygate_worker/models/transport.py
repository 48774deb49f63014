"""An httpx transport over wreq, for posting to one URL and reading a capped reply.

httpx's own transport costs tens of times more per call once hundreds are in flight. wreq does its
I/O and TLS on a thread that never takes the interpreter's lock.
"""

import re
import ssl
from collections.abc import AsyncIterator
from datetime import timedelta
from functools import cache
from ipaddress import ip_address
from typing import cast
from urllib.parse import urlsplit

import httpx
import wreq
from wreq import exceptions

from tallygate_worker.errors import BadConfig
from tallygate_worker.models.providers.wire import Failure
from tallygate_worker.models.settings import Model

MAX_REPLY_BYTES = 1024 * 1024
_CONNECT_TIMEOUT_S = 10
_FAILURES = tuple(getattr(exceptions, name) for name in exceptions.__all__)  # They share no base.
_NOT_CONNECTED = (exceptions.ConnectionError, exceptions.ProxyConnectionError, exceptions.TlsError)
_PROXY_SCHEMES = ("http", "https", "socks5", "socks5h")
_certificates = re.compile("-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----").findall
_cause = re.compile(
    r'(?:message|reason|error): "([\w ,:]+)"|\b(TimedOut|Incomplete\w+|ProxyAuth\w+|Tunnel\w+)'
).search


class Whole(httpx.AsyncByteStream):
    """A body that is already in memory, and need not be streamed to be read."""

    def __init__(self, content: bytes) -> None:
        self._content = content

    async def __aiter__(self) -> AsyncIterator[bytes]:
        yield self._content

    @staticmethod
    def of(message: httpx.Request | httpx.Response) -> bytes:
        return cast(Whole, message.stream)._content


class Unanswered(httpx.TransportError):
    def __init__(self, error: Exception) -> None:
        # wreq's message is a dump that can hold the URL's query and a proxy's password.
        found = _cause(str(error).partition("source: ")[2])
        cause = (found[1] or found[2]) if found else type(error).__name__
        cause = re.sub("(?<=[a-z])(?=[A-Z])|_", " ", cause).lower()
        super().__init__(cause)
        if isinstance(error, _NOT_CONNECTED):
            where = " to the proxy" * isinstance(error, exceptions.ProxyConnectionError)
            self.failure = Failure("unavailable", f"cannot connect{where}", cause)
        elif cause == "timed out":
            self.failure = Failure("transient", "timed out", "no complete reply within timeout_s")
        else:
            self.failure = Failure("transient", "connection lost", cause)


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _proxy(model: Model, url: str) -> wreq.Proxy:
    try:
        if urlsplit(url).scheme in _PROXY_SCHEMES:
            return wreq.Proxy.all(url)
    except (ValueError, exceptions.BuilderError):
        pass
    raise BadConfig(f"models.{model.name}.proxy: must be a URL such as http://host:3128")


def _authorities(model: Model) -> wreq.CertStore:
    """The system's, wherever Python or wreq would look for them, and those of `ca_file`."""
    system = ssl.create_default_context()
    own = []
    if model.ca_file:
        try:
            system.load_verify_locations(model.ca_file)  # wreq would ignore a file of junk.
            own = _certificates(model.ca_file.read_text(encoding="latin-1"))
        except OSError as error:
            raise BadConfig(f"models.{model.name}.ca_file: cannot be used: {error}") from None
    return wreq.CertStore(system.get_ca_certs(binary_form=True), own, default_paths=True)


@cache
def _runtime() -> wreq.Runtime:
    return wreq.Runtime(workers=1)


def _client(model: Model, url: httpx.URL, headers: dict[str, str]) -> wreq.Client:
    options: wreq.ClientConfig = {
        "runtime": _runtime(),
        "headers": headers,
        "user_agent": "tallygate",
        "timeout": timedelta(seconds=model.timeout_s),  # Until the last byte, however it drips.
        "connect_timeout": timedelta(seconds=min(_CONNECT_TIMEOUT_S, model.timeout_s)),
        # A redirect would carry the prompt, and some keys, elsewhere.
        "redirect": wreq.redirect.Policy.none(),
        "http1_only": True,
        "dns_options": wreq.DnsOptions(system_dns=True),
    }
    if model.proxy:
        options["proxies"] = [_proxy(model, model.proxy.get_secret_value())]
    elif _is_loopback(url.host):
        options["no_proxy"] = True
    if url.scheme == "https" or model.proxy or model.ca_file:
        options["tls_verify"] = _authorities(model)
    return wreq.Client(**options)


async def _start_of(response: wreq.Response) -> bytearray:
    """Its body, cut soon after `MAX_REPLY_BYTES`."""
    body = bytearray()
    async for chunk in response.stream():
        if isinstance(chunk, memoryview):  # Not trailers.
            body += chunk
        if len(body) > MAX_REPLY_BYTES:
            break
    return body


class Transport(httpx.AsyncBaseTransport):
    def __init__(self, model: Model, url: httpx.URL, headers: dict[str, str]) -> None:
        self._client = _client(model, url, headers)
        self._url = str(url)

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        """Both bodies are `Whole`. Headers are copied only from a failure, for its Retry-After."""
        headers = {name.decode(): value.decode() for name, value in request.headers.raw}
        try:
            response = await self._client.post(self._url, headers=headers, body=Whole.of(request))
            length = response.content_length
            small = length is not None and length <= MAX_REPLY_BYTES
            body = bytes(await (response.bytes() if small else _start_of(response)))
        except _FAILURES as error:
            raise Unanswered(error) from None
        status = response.status.as_int()
        failed = status != 200 or b'"error"' in body
        said = [(bytes(name), bytes(value)) for name, value in response.headers] if failed else None
        return httpx.Response(status, headers=said, stream=Whole(body))

    async def aclose(self) -> None:
        self._client.close()
