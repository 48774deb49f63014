"""The browser console, and the operators who may log in to it."""

import os

import click

from tallygate_ops.cli.listing import print_table
from tallygate_ops.cli.operating import say, signed, with_ledger
from tallygate_ops.cli.options import json_option
from tallygate_ops.cli.shell import print_json
from tallygate_ops.console.access import Access
from tallygate_ops.console.app import build_app, listen, serve
from tallygate_ops.operators.accounts import issue_token, remove_operator
from tallygate_ops.operators.acting import Signature
from tallygate_worker.config import Addresses
from tallygate_worker.ledger.accounts import list_operators
from tallygate_worker.ledger.database import Ledger


@click.command()
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=9465,
    show_default=True,
    help="0 picks a free one.",
)
@click.option("--url", help="The https:// address at which a proxy serves it to other machines.")
@click.option(
    "--proxy-header",
    metavar="NAME",
    help="Take the operator's name from this header, and not from a token. The proxy must also "
    "send $TALLYGATE_PROXY_SECRET as X-Tallygate-Proxy-Secret.",
)
def console(host: str, port: int, url: str | None, proxy_header: str | None) -> None:
    """Serve the hold queue to a browser. Log in with a token from `tallygate operators add`."""

    async def job(addresses: Addresses, ledger: Ledger) -> None:
        access = Access(url, proxy_header, os.environ.get("TALLYGATE_PROXY_SECRET", ""))
        with listen(host, port) as listener:
            loopback = "[::1]" if ":" in host else "127.0.0.1"
            address = f"http://{loopback}:{listener.getsockname()[1]}"
            say(f"The console{f' for {url}' if url else ''} listens at {address}")
            if not (proxy_header or await list_operators(ledger)):
                say("Nobody can log in yet. Run `tallygate operators add NAME` for a token.")
            await serve(build_app(ledger, access, addresses), listener)

    with_ledger(job)


@click.group()
def operators() -> None:
    """Give out or revoke tokens for the console."""


@operators.command()
@json_option
@click.argument("name")
@signed
def add(name: str, by: Signature, as_json: bool) -> None:
    """Print a new token for an operator. It replaces any that they had."""
    token = with_ledger(lambda _, ledger: issue_token(ledger, name, by))
    if as_json:
        print_json({"token": token})
    else:
        say(f"The token of {name}. Only its hash is kept, so it is not shown again:", err=True)
        say(token)


@operators.command()
@click.argument("name")
@signed
def remove(name: str, by: Signature) -> None:
    """Revoke an operator's token, and log them out."""
    with_ledger(lambda _, ledger: remove_operator(ledger, name, by))
    say(f"Removed {name}.")


@operators.command("list")
@json_option
def list_(as_json: bool) -> None:
    """List the operators who have a token."""
    added = with_ledger(lambda _, ledger: list_operators(ledger))
    if as_json:
        for name, added_at in added.items():
            print_json({"operator": name, "added_at": added_at})
    else:
        print_table(["operator", "token given (UTC)"], added.items())
