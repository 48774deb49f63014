"""Log in with a token, and out again."""

import re

from starlette.responses import Response

from tallygate_ops.console.access import cookie_name
from tallygate_ops.console.page_request import PageRequest, go_to
from tallygate_ops.operators import accounts

_is_our_page = re.compile(r"/(?:[a-z][a-z/]*)?(?:\?[!-~]*)?").fullmatch


def _onwards(web: PageRequest) -> str:
    path = web.query.get("next", "")
    return path if _is_our_page(path) else "/"


async def show(web: PageRequest) -> Response:
    if web.login:
        return go_to(_onwards(web))
    return web.page("login.html", onwards=_onwards(web), failed=False)


async def log_in(web: PageRequest) -> Response:
    cookie = await accounts.log_in(web.ledger, web.form.get("token", ""))
    if cookie is None:
        return web.page("login.html", 401, onwards=_onwards(web), failed=True)
    response = go_to(_onwards(web))
    response.set_cookie(cookie_name(web.ledger), cookie, httponly=True, secure=web.access.uses_tls)
    return response


async def log_out(web: PageRequest) -> Response:
    name = cookie_name(web.ledger)
    await accounts.log_out(web.ledger, web.request.cookies.get(name, ""))
    response = go_to("/login")
    response.delete_cookie(name)
    return response
