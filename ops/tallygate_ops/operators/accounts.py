"""Who may log in to the console. Only hashes of tokens and cookies are stored."""

import hashlib
import secrets
from datetime import datetime, timedelta

from tallygate_ops.operators.acting import NotDone, Signature, operator_name, record
from tallygate_ops.operators.transactions import transaction
from tallygate_worker.ledger.database import Ledger

LOGIN_LASTS = timedelta(hours=12)


def _hashed(secret: str) -> bytes:
    """The secrets are 256 random bits, so a slow hash would add nothing."""
    return hashlib.sha256(secret.encode(errors="replace")).digest()


async def issue_token(ledger: Ledger, name: str, by: Signature) -> str:
    """Any earlier token of this operator stops working, and so do its logins."""
    name, token = operator_name(name), f"tg_{secrets.token_urlsafe(32)}"
    async with transaction(ledger) as together:
        await together.fetch("remove_operator", name)
        await together.fetch("add_operator", name, _hashed(token))
        await record(together, by, "add_operator", name=name)
    return token


async def remove_operator(ledger: Ledger, name: str, by: Signature) -> None:
    name = operator_name(name)
    async with transaction(ledger) as together:
        if not await together.value("remove_operator", name):
            raise NotDone(f"There is no operator {name}. See `tallygate operators list`.")
        await record(together, by, "remove_operator", name=name)


async def list_operators(ledger: Ledger) -> dict[str, datetime]:
    return {row["operator"]: row["added_at"] for row in await ledger.fetch("list_operators")}


async def log_in(ledger: Ledger, token: str) -> str | None:
    """Gives a new cookie, or `None` if the token is nobody's."""
    cookie = secrets.token_urlsafe(32)
    known = await ledger.value("log_in", _hashed(token.strip()), _hashed(cookie), LOGIN_LASTS)
    return cookie if known else None


async def logged_in(ledger: Ledger, cookie: str) -> str | None:
    operator: str | None = await ledger.value("logged_in", _hashed(cookie))
    return operator


async def log_out(ledger: Ledger, cookie: str) -> None:
    await ledger.fetch("log_out", _hashed(cookie))
