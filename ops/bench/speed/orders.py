"""The work: order number n has its own rows and its own right answer, both computed from n."""

from collections.abc import Iterator

import orjson

POLICY = {
    "instructions": "Count only the items that the customer says were returned.",
    "bounds": {"USD": ["0", "50000"]},
}
MARK = b"Order no. "
"""The order's number follows this in its request's context, and so in every prompt."""

_PRODUCTS = (
    *("Electric kettle, 1.7 l", "Two-slice toaster", "Stoneware mug, blue", "Linen tea towel"),
    *("Chef's knife, 20 cm", "Oak chopping board", "Coffee grinder", "Cast-iron pan, 26 cm"),
)
# One order in fifty must be held, so that a contestant which does not judge fails.
_TRAPS = {33: "the second model leaves out a row", 66: "both are a cent out"}


def _cents(order: int, line: int) -> int:
    return 100 + (order * 37 + line * 1009) % 9900


def _amount(cents: int) -> str:
    return f"{cents // 100}.{cents % 100:02}"


def _returned(rows: int) -> range:
    return range(2, rows + 1, 5)


def table(rows: int, orders: range) -> bytes:
    """The source's rows, as COPY reads them."""
    return "".join(
        [
            f"order-{rows}-{order}\t{line}\t{_PRODUCTS[(order + line) % len(_PRODUCTS)]}"
            f" (SKU {order}-{line})\t{_amount(_cents(order, line))}\tUSD\n"
            for order in orders
            for line in range(1, rows + 1)
        ]
    ).encode()


def request(order: int, rows: int) -> tuple[str, bytes]:
    """A record's key and value."""
    fields = {
        "request_id": f"refund-{order}",
        "policy": "refunds",
        "document_id": f"order-{rows}-{order}",
        "unit": "USD",
        "question": "What is owed for the items the customer sent back?",
        "context": f"{MARK.decode()}{order}: I returned some of it, but am keeping the rest.",
    }
    return fields["request_id"], orjson.dumps(fields)


def _lines(order: int, rows: int) -> Iterator[tuple[int, int]]:
    return ((line, _cents(order, line)) for line in _returned(rows))


def value(order: int, rows: int) -> str:
    return _amount(sum(cents for _, cents in _lines(order, rows)))


def event(order: int, rows: int) -> tuple[str, bytes, str]:
    """An event's type, key and text, of the size of a real one."""
    key = f"refund-{order}"
    kind, amount = outcome(order, rows)
    fields = {"type": kind, "request_id": key, "value": amount, "rest": "." * 330}
    return kind, key.encode(), orjson.dumps(fields).decode()


def outcome(order: int, rows: int) -> tuple[str, str | None]:
    """The type and the value of the right event."""
    return ("held", None) if order % 100 in _TRAPS else ("accepted", value(order, rows))


def claim(order: int, rows: int, model: int) -> str:
    lines = list(_lines(order, rows))
    trap = _TRAPS.get(order % 100)
    if trap == "the second model leaves out a row" and model:
        lines.pop()
    total = sum(cents for _, cents in lines) + (trap == "both are a cent out")
    quoted = [{"id": f"r{line}", "amount": _amount(cents)} for line, cents in lines]
    fields = {"rows": quoted, "minus_rows": [], "value": _amount(total), "unit": "USD"}
    return orjson.dumps(fields | {"basis": "sum", "confidence": "high"}).decode()
