"""Time `tallygate load` and take its peak memory, in a schema of its own that is then dropped.

python ops/bench/load.py --config tallygate.toml [--rows 1000000] [SHAPE ...]
"""

import argparse
import asyncio
import json
import os
import secrets
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path

from tallygate_worker.config import Postgres, load_config
from tallygate_worker.ledger.database import Ledger
from tallygate_worker.ledger.schema import migrate

HEADERS = {
    "one-document": "description,amount",
    "many-documents": "document_id,row_id,description,amount,unit",
    "bank-export": "Kontoauszug\n\nDatum;Verwendungszweck;Betrag (€);Saldo",
    "json-lines": "",
}


def amount(number: int) -> Decimal:
    return Decimal(number * 7919 % 1_000_003 - 300_000).scaleb(-2)


def lines(shape: str, rows: int) -> Iterator[str]:
    yield HEADERS[shape]
    for n in range(rows):
        value = amount(n)
        if shape == "one-document":
            yield f"Item number {n},{value}"
        elif shape == "many-documents":
            yield f"order-{n // 5},line-{n % 5},Item number {n},{value},EUR"
        elif shape == "bank-export":
            german = f"{value:,}".translate(str.maketrans(",.", ".,"))
            yield f'"02.01.2026";"Überweisung {n}";"{german} €";"1.000,00"'
        else:
            yield (
                f'{{"document_id": "order-{n // 5}", "description": "Item number {n}", '
                f'"amount": {value}}}'
            )


def timed_load(arguments: list[str], schema: str, total: Decimal) -> str:
    command = [sys.executable, "-m", "tallygate_ops", "load", "--json", *arguments]
    environment = os.environ | {"TALLYGATE_POSTGRES__SCHEMA": schema}
    started = time.monotonic()
    process = subprocess.Popen(command, env=environment, stdout=subprocess.PIPE)
    assert process.stdout
    output = process.stdout.read()
    usage = os.wait4(process.pid, 0)[2]
    seconds = time.monotonic() - started
    assert json.loads(output)["totals"] == {"EUR": str(total)}, output
    return f"{seconds:.1f} s ({usage.ru_utime:.1f} s in Python), {usage.ru_maxrss // 1024} MiB"


async def measure(config: Path, shape: str, rows: int, again: bool) -> None:
    schema = f"bench_{secrets.token_hex(4)}"
    settings = Postgres(dsn=load_config(config).postgres.dsn, schema=schema)
    total = sum(map(amount, range(rows)), Decimal(0))
    with tempfile.NamedTemporaryFile("w", encoding="utf-8") as file:
        file.writelines(f"{line}\n" for line in lines(shape, rows))
        file.flush()
        arguments = [file.name, "--config", str(config), "--unit", "EUR"]
        arguments += ["--document", "all"] * (shape in ("one-document", "bank-export"))
        async with Ledger(settings) as ledger, ledger.lend() as connection:
            await migrate(ledger)
            try:
                print(f"{shape}, {rows:,} rows: {timed_load(arguments, schema, total)}")
                if again:
                    print(f"{shape}, again: {timed_load(arguments, schema, total)}")
                stored = f"select count(*), sum(amount) from {schema}.source_rows"
                assert tuple(await connection.fetchrow(stored) or ()) == (rows, total)
            finally:
                await connection.execute(f"drop schema {schema} cascade")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--config", type=Path, required=True)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--again", action="store_true", help="Also time loading it a second time.")
    parser.add_argument("shapes", nargs="*", default=list(HEADERS), help=", ".join(HEADERS))
    given = parser.parse_args()
    for each in given.shapes:
        asyncio.run(measure(given.config, each, given.rows, given.again))
