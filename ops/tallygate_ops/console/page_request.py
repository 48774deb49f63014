"""One request to the console, once it has passed the checks."""

import hashlib
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import orjson
from starlette.datastructures import QueryParams
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from tallygate_ops.console.access import Access, Login
from tallygate_ops.console.rendering import link, render
from tallygate_ops.operators.acting import Signature
from tallygate_ops.operators.moments import read_moment
from tallygate_worker.config import Addresses
from tallygate_worker.ledger.database import Ledger
from tallygate_worker.ledger.search import Filter

_FILTERS = ("reason", "policy", "document", "pipeline_version", "since", "until", "proposed")


def go_to(path: str, query: dict[str, Any] | None = None, **more: Any) -> Response:
    return RedirectResponse(link(path, query, **more), 303)


def number(text: str | None) -> int:
    if not (text and text.isdecimal() and len(text) < 10):
        raise HTTPException(400, "The form is incomplete. Reload the page and try again.")
    return int(text)


def moment(text: str | None) -> datetime | None:
    try:
        return read_moment(text) if text else None
    except ValueError as error:
        raise HTTPException(400, f"{error}.") from None


def fingerprint(*shown: object) -> str:
    """Stands in a form for what its page showed. An action needs it to be the same still."""
    return hashlib.sha256(orjson.dumps(shown)).hexdigest()


@dataclass(frozen=True, slots=True)
class PageRequest:
    request: Request
    form: QueryParams
    login: Login | None
    access: Access
    ledger: Ledger
    addresses: Addresses

    @property
    def query(self) -> QueryParams:
        return self.request.query_params

    @property
    def filters(self) -> dict[str, str]:
        """As they were typed. They follow the reviewer from hold to hold."""
        return {name: text for name in _FILTERS if (text := self.query.get(name, "").strip())}

    def wanted(self) -> Filter:
        given = self.filters
        return Filter(
            reasons=(given["reason"],) if "reason" in given else (),
            policy=given.get("policy"),
            document_id=given.get("document"),
            pipeline_version=given.get("pipeline_version"),
            since=moment(given.get("since")),
            until=moment(given.get("until")),
            proposed="proposed" in given,
        )

    def signature(self) -> Signature:
        assert self.login is not None
        via = "console (proxy)" if self.access.proxy_header else "console"
        return Signature(self.login.operator, via, self.form.get("note", ""))

    def page(self, template: str, status: int = 200, **values: Any) -> Response:
        return render(
            template,
            status,
            login=self.login,
            by_proxy=bool(self.access.proxy_header),
            path=self.request.url.path,
            filters=self.filters,
            **values,
        )
