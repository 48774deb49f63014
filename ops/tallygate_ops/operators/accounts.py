"""Who may log in to the console. Only hashes of tokens and cookies are stored."""

import hashlib
import secrets
from datetime import timedelta

from tallygate_ops.operators.acting import NotDone, Signature, operator_name, record
from tallygate_worker.ledger import accounts
from tallygate_worker.ledger.database import Ledger

LOGIN_LASTS = timedelta(hours=12)


def _hashed(secret: str) -> bytes:
    """The secrets are 256 random bits, so a slow hash would add nothing."""
    return hashlib.sha256(secret.encode(errors="replace")).digest()


async def issue_token(ledger: Ledger, name: str, by: Signature) -> str:
    """Any earlier token of this operator stops working, and so do its logins."""
    name, token = operator_name(name), f"tg_{secrets.token_urlsafe(32)}"
    async with ledger.transaction() as together:
        await accounts.remove_operator(together, operator=name)
        await accounts.add_operator(together, operator=name, token_hash=_hashed(token))
        await record(together, by, "add_operator", name=name)
    return token


async def remove_operator(ledger: Ledger, name: str, by: Signature) -> None:
    name = operator_name(name)
    async with ledger.transaction() as together:
        if not await accounts.remove_operator(together, operator=name):
            raise NotDone(f"There is no operator {name}. See `tallygate operators list`.")
        await record(together, by, "remove_operator", name=name)


async def log_in(ledger: Ledger, token: str) -> str | None:
    """Gives a new cookie, or `None` if the token is nobody's."""
    cookie = secrets.token_urlsafe(32)
    known = await accounts.log_in(
        ledger, token_hash=_hashed(token.strip()), cookie_hash=_hashed(cookie), lasts=LOGIN_LASTS
    )
    return cookie if known else None


async def logged_in(ledger: Ledger, cookie: str) -> str | None:
    return await accounts.logged_in(ledger, cookie_hash=_hashed(cookie))


async def log_out(ledger: Ledger, cookie: str) -> None:
    await accounts.log_out(ledger, cookie_hash=_hashed(cookie))
