"""The console's routes, the checks before each of them, and its server."""

import logging
import socket
from collections.abc import Awaitable, Callable
from functools import partial

import anyio
import uvicorn
from starlette.applications import Starlette
from starlette.datastructures import QueryParams
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from tallygate_ops.console import hold_page, login_page, overview_page, queue_page, refusals_page
from tallygate_ops.console.access import Access
from tallygate_ops.console.page_request import PageRequest, go_to
from tallygate_ops.console.rendering import render
from tallygate_ops.operators.acting import NotDone
from tallygate_ops.operators.history import UnknownRequest
from tallygate_worker.config import Addresses
from tallygate_worker.errors import Stopped
from tallygate_worker.ledger.database import BadData, Ledger
from tallygate_worker.telemetry.logs import without_message

Page = Callable[[PageRequest], Awaitable[Response]]

_LARGEST_FORM_BYTES = 500_000
_CONNECTIONS = 8
_HEADERS = {
    "content-security-policy": "default-src 'none'; style-src 'self'; script-src 'self'; "
    "img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; "
    "frame-ancestors 'none'",
    "cache-control": "no-store",
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
}
_PAGES: list[tuple[str, str, Page]] = [
    ("GET", "/", overview_page.show),
    ("POST", "/pause", overview_page.pause),
    ("POST", "/resume", overview_page.resume),
    ("GET", "/holds", queue_page.show),
    ("POST", "/holds/replay", queue_page.replay),
    ("GET", "/hold", hold_page.show),
    ("POST", "/hold", hold_page.act),
    ("POST", "/hold/total", hold_page.total),
    ("GET", "/hold/prompts", hold_page.prompts),
    ("GET", "/refusals", refusals_page.show),
    ("POST", "/refusals", refusals_page.dismiss),
    ("GET", "/login", login_page.show),
    ("POST", "/login", login_page.log_in),
    ("POST", "/logout", login_page.log_out),
]
_NEED_NO_LOGIN = (login_page.show, login_page.log_in)


async def _read_form(request: Request) -> QueryParams:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > _LARGEST_FORM_BYTES:
            raise HTTPException(413, f"A form may have at most {_LARGEST_FORM_BYTES:,} bytes.")
    return QueryParams(bytes(body))


def _explained(error: Exception) -> tuple[int, str]:
    match error:
        case HTTPException():
            return error.status_code, error.detail
        case UnknownRequest():
            return 404, str(error)
        case NotDone():
            return 409, str(error)
        case BadData() | ClientDisconnect():
            return 400, "A field is cut short, or holds a character that cannot be stored."
        case Stopped():
            return 503, str(error)
    # The message could quote a customer.
    logging.getLogger(__name__).error("a page failed: %s", without_message(error))
    return 500, "The console failed on this page. Its log says where."


def _problem(_: Request, error: Exception) -> Response:
    status, message = _explained(error)
    response = render("problem.html", status, login=None, message=message)
    response.headers.update(_HEADERS)
    return response


def build_app(ledger: Ledger, access: Access, addresses: Addresses) -> Starlette:
    connections = anyio.Semaphore(_CONNECTIONS)

    async def admit(page: Page, request: Request) -> Response:
        access.check_source(request)
        form = await _read_form(request)
        async with connections:
            login = await access.identify(request, ledger)
            if page not in _NEED_NO_LOGIN:
                if request.method == "POST":
                    if login is None:
                        raise HTTPException(401, "You are logged out, so nothing was done.")
                    login.check_form(form.get("csrf", ""))
                elif login is None:
                    query = request.url.query
                    return go_to("/login", next=request.url.path + (f"?{query}" if query else ""))
            return await page(PageRequest(request, form, login, access, ledger, addresses))

    async def respond(page: Page, request: Request) -> Response:
        try:
            response = await admit(page, request)
        except Exception as error:
            return _problem(request, error)
        response.headers.update(_HEADERS)
        return response

    app = Starlette(
        routes=[
            *(Route(path, partial(respond, page), methods=[verb]) for verb, path, page in _PAGES),
            Route("/healthz", PlainTextResponse("ok\n")),
            Mount("/static", StaticFiles(packages=[(__package__, "static")])),
        ],
        exception_handlers={HTTPException: _problem},
    )
    app.router.redirect_slashes = False
    return app


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family)
    except OSError as error:
        raise Stopped(f"Cannot listen on {host}:{port}: {error}. Use --host or --port.") from None


async def serve(app: Starlette, listener: socket.socket) -> None:
    """Until SIGINT or SIGTERM."""
    settings = uvicorn.Config(
        app,
        log_level="warning",
        lifespan="off",
        proxy_headers=False,
        server_header=False,
        timeout_graceful_shutdown=5,
    )
    await uvicorn.Server(settings).serve([listener])
