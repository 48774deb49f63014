"""Who may use the console, and from where."""

import hmac
from dataclasses import dataclass
from urllib.parse import urlsplit

from starlette.exceptions import HTTPException
from starlette.requests import Request

from tallygate_ops.operators import accounts
from tallygate_ops.operators.acting import NotDone, operator_name
from tallygate_worker.errors import BadConfig
from tallygate_worker.ledger.database import Ledger

SECRET_HEADER = "x-tallygate-proxy-secret"
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_SHORTEST_SECRET = 32


def _same(given: str, secret: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), secret.encode(errors="replace"))


def _host_of(url: str) -> str | None:
    try:
        return urlsplit(url).hostname
    except ValueError:
        return None


def cookie_name(ledger: Ledger) -> str:
    """Browsers do not keep the cookies of two ports apart."""
    return f"tallygate_{ledger.schema}"


@dataclass(frozen=True, slots=True)
class Login:
    operator: str
    csrf: str

    def check_form(self, token: str) -> None:
        if not _same(token, self.csrf):
            raise HTTPException(403, "This form is from another login. Reload it and try again.")


def _login(operator: str, key: str) -> Login:
    csrf = hmac.new(key.encode(), f"csrf {operator}".encode(), "sha256").hexdigest()
    return Login(operator, csrf)


class Access:
    def __init__(
        self, url: str | None = None, proxy_header: str | None = None, proxy_secret: str = ""
    ) -> None:
        self.proxy_header = proxy_header
        self._proxy_secret = proxy_secret
        self._origin = url and url.rstrip("/").lower()
        self._hosts = set(_LOOPBACK)
        self.uses_tls = bool(self._origin and self._origin.startswith("https://"))
        if self._origin:
            host = _host_of(self._origin)
            if not host or self._origin.count("/") != 2:
                raise BadConfig("--url must be an address with no path, as https://holds.example")
            if not self.uses_tls and host not in _LOOPBACK:
                raise BadConfig("--url must start with https://, or logins would travel in clear.")
            self._hosts.add(host)
        # Any process on this machine can connect and set a header, so an address proves nothing.
        if proxy_header and len(proxy_secret) < _SHORTEST_SECRET:
            raise BadConfig(
                f"--proxy-header needs TALLYGATE_PROXY_SECRET, of at least {_SHORTEST_SECRET} "
                f"characters, which the proxy sends as {SECRET_HEADER}."
            )

    def check_source(self, request: Request) -> None:
        """Refuses another site's forms, and another site's name that resolves to this machine."""
        host = request.headers.get("host", "")
        if _host_of(f"//{host}") not in self._hosts:
            raise HTTPException(400, "The console is not served under this name. See its --url.")
        if request.method == "POST":
            origin = request.headers.get("origin")
            site = request.headers.get("sec-fetch-site", "same-origin")
            if site != "same-origin" or origin not in (None, f"http://{host}", self._origin):
                raise HTTPException(403, "This form was sent from another site.")

    async def identify(self, request: Request, ledger: Ledger) -> Login | None:
        if self.proxy_header is None:
            cookie = request.cookies.get(cookie_name(ledger), "")
            operator = await accounts.logged_in(ledger, cookie) if cookie else None
            return _login(operator, cookie) if operator else None

        names = request.headers.getlist(self.proxy_header)
        if not _same(request.headers.get(SECRET_HEADER, ""), self._proxy_secret) or len(names) != 1:
            raise HTTPException(401, "Open the console through its proxy, which logs you in.")
        try:
            return _login(operator_name(names[0].encode("latin-1").decode()), self._proxy_secret)
        except (NotDone, UnicodeError):
            raise HTTPException(401, "The proxy sent no usable name for you.") from None
