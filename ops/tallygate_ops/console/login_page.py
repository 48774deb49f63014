"""Log in with a token, and out again."""

import re

from starlette.responses import Response

from tallygate_ops.console.access import cookie_name
from tallygate_ops.console.visits import Visit, go_to
from tallygate_ops.operators import accounts

_is_our_page = re.compile(r"/(?:[a-z][a-z/]*)?(?:\?[!-~]*)?").fullmatch


def _onwards(visit: Visit) -> str:
    path = visit.query.get("next", "")
    return path if _is_our_page(path) else "/"


async def show(visit: Visit) -> Response:
    if visit.login:
        return go_to(_onwards(visit))
    return visit.page("login.html", onwards=_onwards(visit), failed=False)


async def log_in(visit: Visit) -> Response:
    cookie = await accounts.log_in(visit.ledger, visit.form.get("token", ""))
    if cookie is None:
        return visit.page("login.html", 401, onwards=_onwards(visit), failed=True)
    response = go_to(_onwards(visit))
    response.set_cookie(
        cookie_name(visit.ledger), cookie, httponly=True, secure=visit.access.uses_tls
    )
    return response


async def log_out(visit: Visit) -> Response:
    name = cookie_name(visit.ledger)
    await accounts.log_out(visit.ledger, visit.request.cookies.get(name, ""))
    response = go_to("/login")
    response.delete_cookie(name)
    return response
