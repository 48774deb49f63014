"""The console's templates, with their filters."""

from datetime import UTC, datetime
from typing import Any
from urllib.parse import quote, urlencode

from starlette.responses import HTMLResponse

from tallygate import exact_json
from tallygate_ops.operators.acting import MAX_NOTE_CHARACTERS
from tallygate_ops.page_templates import page_templates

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


_templates = page_templates(__package__)
_templates.globals |= {"link": link, "longest_note": MAX_NOTE_CHARACTERS}
_templates.filters |= {
    "age": _age,
    "utc": lambda moment: f"{moment.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC",
    "thousands": "{:,}".format,
    "json": lambda value: exact_json.dumps(value).decode(),
    "quoted": quote,
}


def render(template: str, status: int = 200, **values: Any) -> HTMLResponse:
    return HTMLResponse(_templates.get_template(template).render(values), status)
