"""Declare a named SQL query as a typed function.

    @query
    async def renew(ledger: Ledger, *, worker: UUID, request_ids: list[str]) -> None: ...

This runs the statement under `-- name: renew`, in which `$worker` is that argument. `$a.b` is the
attribute `b` of `a`, or if `a` is a list, the array of each member's.

The return type says what is made of the rows: `list[T]` and `set[T]` take all, `dict[K, V]` takes
two columns, and `T` or `T | None` the first. A record is filled by column name, a tuple by
position, and any other `T` is the first column. A `bool` is false if there is no row.
"""

import inspect
import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import is_dataclass
from functools import cache, wraps
from operator import attrgetter, itemgetter
from typing import Any, NamedTuple, TypeVar, cast, get_args, get_origin

Declaration = TypeVar("Declaration", bound=Callable[..., Awaitable[Any]])

_PARAMETER = re.compile(r"(?<!\$)\$([a-z_]+(?:\.[a-z_]+)*)")


class Statement(NamedTuple):
    text: str
    """With `$1`, `$2` and so on."""
    parameters: list[str]

    def values(self, arguments: dict[str, Any]) -> list[Any]:
        return [_value(arguments, *name.split(".", 1)) for name in self.parameters]


def _value(arguments: dict[str, Any], name: str, attribute: str = "") -> Any:
    if not attribute:
        return arguments[name]
    read = attrgetter(attribute)
    return list(map(read, given)) if isinstance(given := arguments[name], list) else read(given)


@cache
def statement(sql: str) -> Statement:
    sql = re.sub(r"(?m)(^| )-- .*", "", sql)
    names = list(dict.fromkeys(_PARAMETER.findall(sql)))
    return Statement(_PARAMETER.sub(lambda found: f"${names.index(found[1]) + 1}", sql), names)


def _one(kind: Any) -> Callable[[Any], Any]:
    if is_dataclass(kind) or hasattr(kind, "_fields"):
        return lambda row: kind(**row)
    return tuple if get_origin(kind) is tuple else itemgetter(0)


def _all(kind: Any) -> Callable[[Sequence[Any]], Any]:
    origin, members = get_origin(kind), get_args(kind)
    if origin is dict:
        return lambda rows: dict(map(tuple, rows))
    if origin in (list, set):
        each = _one(members[0])
        return lambda rows: origin(map(each, rows))
    first = _one(members[0] if type(None) in members else kind)
    return lambda rows: first(rows[0]) if rows else (False if kind is bool else None)


def query(declaration: Declaration) -> Declaration:
    returns = inspect.signature(declaration).return_annotation
    name, defaults, convert = declaration.__name__, declaration.__kwdefaults__ or {}, _all(returns)

    @wraps(declaration)
    async def run(ledger: Any, **arguments: Any) -> Any:
        return convert(await ledger.run(name, defaults | arguments, script=returns is None))

    return cast(Declaration, run)
