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
    """An accept's type, key and text, of the size of a real one."""
    key = f"refund-{order}"
    fields = {"type": "accepted", "request_id": key, "value": value(order, rows), "rest": "." * 330}
    return "accepted", key.encode(), orjson.dumps(fields).decode()


def claim(order: int, rows: int) -> str:
    quoted = [{"id": f"r{line}", "amount": _amount(cents)} for line, cents in _lines(order, rows)]
    fields = {"rows": quoted, "minus_rows": [], "value": value(order, rows), "unit": "USD"}
    return orjson.dumps(fields | {"basis": "sum", "confidence": "high"}).decode()
