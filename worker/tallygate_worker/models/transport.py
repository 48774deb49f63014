"""An httpx transport over aiohttp, for posting to one URL and reading a capped reply."""

import os
import socket
import ssl
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from functools import cached_property, partial
from ipaddress import ip_address, ip_network
from typing import cast
from urllib.request import getproxies, proxy_bypass

import aiohttp
import aiohttp_socks as socks
import httpx
from aiohttp import http
from yarl import URL

from tallygate_worker.config.models import Model
from tallygate_worker.errors import BadConfig
from tallygate_worker.models.providers.wire import Failure

MAX_REPLY_BYTES = 1024 * 1024
_CONNECT_TIMEOUT_S = 10
_PROXY_ERRORS = (aiohttp.ClientHttpProxyError, socks.ProxyError, socks.ProxyConnectionError)
_ERRORS = (aiohttp.ClientError, http.HttpProcessingError, OSError, ValueError, *_PROXY_ERRORS)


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
    def __init__(self, error: Exception, url: URL) -> None:
        super().__init__(cause := _cause(error))
        peer = (error.host, error.port) if isinstance(error, aiohttp.ClientConnectorError) else None
        no_tls_or_dns = isinstance(error.__cause__, ssl.SSLError | socket.gaierror)  # Under SOCKS.
        if isinstance(error, _PROXY_ERRORS) or peer not in (None, (url.raw_host, url.port)):
            self.failure = Failure("unavailable", "cannot connect to the proxy", cause)
        elif (
            peer or no_tls_or_dns or isinstance(error, aiohttp.ConnectionTimeoutError | ValueError)
        ):
            self.failure = Failure("unavailable", "cannot connect", cause)
        elif isinstance(error, TimeoutError):
            self.failure = Failure("transient", "timed out", "no complete reply within timeout_s")
        else:
            self.failure = Failure("transient", "connection lost", cause)


def _cause(error: BaseException) -> str:
    """From types and codes alone: an error's own text can hold the URL's query or a key."""
    match error:
        case TimeoutError():
            return "timed out"
        case aiohttp.ClientHttpProxyError(status=code) | socks.ProxyError(error_code=code):
            return f"refused with code {code}" if code else "refused"
        case BaseException(__cause__=BaseException() as deeper):
            return _cause(deeper)
        case ssl.SSLError():
            return (getattr(error, "reason", None) or "TLS failed").replace("_", " ").lower()
        case OSError(errno=int(code)):
            return "unknown host" if type(error) is socket.gaierror else os.strerror(code).lower()
    return "malformed host or login" if isinstance(error, ValueError) else "incomplete message"


def _proxy_from_environment(url: URL) -> str | None:
    proxies = getproxies()
    # `proxy_bypass` reads the names in NO_PROXY, but not its networks.
    for network in ("127.0.0.0/8", "::1", *proxies.get("no", "").split(",")):
        with suppress(ValueError):
            if ip_address(url.host or "") in ip_network(network.strip(), strict=False):
                return None
    if url.host == "localhost" or proxy_bypass(f"{url.raw_host}:{url.port}"):
        return None
    proxy = proxies.get(url.scheme) or proxies.get("all")
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy


def _proxy(model: Model, url: URL) -> URL | None:
    given = model.proxy.get_secret_value() if model.proxy else _proxy_from_environment(url)
    if not given:
        return None
    with suppress(ValueError):
        proxy = URL(given)
        sendable = f"{proxy.user}{proxy.password}".isascii() and ":" not in (proxy.user or "")
        if proxy.host and sendable and proxy.scheme in ("http", "https", "socks5", "socks5h"):
            return proxy
    name = f"models.{model.name}.proxy" if model.proxy else "HTTP(S)_PROXY or ALL_PROXY"
    raise BadConfig(f"{name}: must be a URL such as http://host:3128, with any login in ASCII")


class Transport(httpx.AsyncBaseTransport):
    def __init__(self, model: Model, url: httpx.URL, headers: dict[str, str]) -> None:
        self._url = URL(str(url), encoded=True)
        # Never given to the session: aiohttp shows a session's headers to the proxy, unencrypted.
        self._headers = {"user-agent": "tallygate", **headers}
        self._timeout = aiohttp.ClientTimeout(
            total=model.timeout_s, connect=_CONNECT_TIMEOUT_S, ceil_threshold=float("inf")
        )
        self._proxy = _proxy(model, self._url)
        self._tls = ssl.create_default_context()
        self._tls.verify_flags &= ~ssl.VERIFY_X509_STRICT  # Many private CAs do not meet it.
        try:
            if model.ca_file:
                self._tls.load_verify_locations(model.ca_file)
        except OSError as error:
            raise BadConfig(f"models.{model.name}.ca_file: cannot be used: {error}") from None

    @cached_property
    def _session(self) -> aiohttp.ClientSession:
        """Made on first use, as it needs a running loop. The caller limits the connections."""
        connector: Callable[..., aiohttp.TCPConnector] = aiohttp.TCPConnector
        if (proxy := self._proxy) and proxy.scheme.startswith("socks"):
            address = proxy.with_scheme("socks5").with_port(proxy.port or 1080)
            rdns, proxy = proxy.scheme == "socks5h", None
            connector = partial(socks.ProxyConnector.from_url, str(address), rdns=rdns)
        return aiohttp.ClientSession(
            connector=connector(ssl=self._tls, limit=0),
            proxy=proxy,
            timeout=self._timeout,
            cookie_jar=aiohttp.DummyCookieJar(),
        )

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        """Both bodies are `Whole`. Headers are copied only from a failure, for its Retry-After."""
        headers = self._headers | {key.decode(): text.decode() for key, text in request.headers.raw}
        body = bytearray()
        try:
            # A redirect would carry the prompt, and some keys, elsewhere.
            async with self._session.post(
                self._url, data=Whole.of(request), headers=headers, allow_redirects=False
            ) as response:
                while len(body) <= MAX_REPLY_BYTES and (chunk := await response.content.readany()):
                    body += chunk
        except _ERRORS as error:
            raise Unanswered(error, self._url) from None
        said = response.raw_headers if response.status != 200 or b'"error"' in body else None
        return httpx.Response(response.status, headers=said, stream=Whole(bytes(body)))

    async def aclose(self) -> None:
        await self._session.close()
