"""Templates. Whatever they are given is escaped, and shown with nothing hidden in it."""

from datetime import UTC, datetime
from typing import Any
from urllib.parse import quote, urlencode

import jinja2
from markupsafe import Markup
from starlette.responses import HTMLResponse

from tallygate import exact_json
from tallygate_ops.operators.printable import printable

_AGES = (("d", 86400), ("h", 3600), ("min", 60))


def link(path: str, query: dict[str, Any] | None = None, **more: Any) -> str:
    given = {name: value for name, value in ((query or {}) | more).items() if value}
    return f"{path}?{urlencode(given)}" if given else path


def _age(moment: datetime) -> str:
    seconds = int((datetime.now(UTC) - moment).total_seconds())
    for unit, size in _AGES:
        if seconds >= 2 * size:
            return f"{seconds // size} {unit}"
    return f"{max(seconds, 0)} s"


def _shown(value: object) -> object:
    if isinstance(value, str) and not isinstance(value, Markup):
        return printable(value)
    return "" if value is None else value


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    finalize=_shown,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.globals["link"] = link
_templates.filters |= {
    "age": _age,
    "utc": lambda moment: f"{moment.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC",
    "thousands": "{:,}".format,
    "json": lambda value: exact_json.dumps(value).decode(),
    "quoted": quote,
}


def render(template: str, status: int = 200, **values: Any) -> HTMLResponse:
    return HTMLResponse(_templates.get_template(template).render(values), status)
