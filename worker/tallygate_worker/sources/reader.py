"""Run a source's query: the default table's, or one on the user's own."""

import re
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from itertools import zip_longest
from typing import Any

import asyncpg

import tallygate_sql
from tallygate.requests import MAX_ID_CHARACTERS
from tallygate_worker.config import Postgres, Source
from tallygate_worker.errors import BadConfig
from tallygate_worker.gate.documents import (
    MAX_DESCRIPTION_CHARACTERS,
    MAX_ROWS,
    Document,
    check_document,
    invalid,
    too_large,
)
from tallygate_worker.ledger.connections import FAILURES, Connection, Connections, cause_of

DEFAULT_SOURCE = "source_rows"
QUICK_S = 0.1
"""The timeout that a session has, so that a statement with this one takes a single round trip."""

# One statement gives at most this much, which is more than any one document within the limits.
_MOST_ROWS = 2 * MAX_ROWS
_MOST_BYTES = 8_000_000
_EXACT_TYPES = ("numeric", "int2", "int4", "int8", "text", "varchar")
_INTEGER_BITS = {"int2": 16, "int4": 32, "int8": 64, "numeric": 1024}
_is_integer = re.compile(r"-?[0-9]+").fullmatch
_is_uuid = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}").fullmatch
# SQLSTATE classes: the connection, a conflict with another session, resources, shutdown, the disk.
_ABOUT_THE_SERVER = ("08", "40", "53", "57P", "58")
_ABOUT_A_VALUE = ("21", "22", "P0")
# Once a query runs, an error's message can quote a row. Those of these routines never do.
_QUOTE_NO_ROW = ("aclcheck_error", "PreventCommandIfReadOnly", "ProcessInterrupts")

_Rows = list[tuple[Any, ...]]


class ReadFailed(Exception):
    """The message quotes no row."""


class SourceUnavailable(ReadFailed):
    """The source's database is down, or its query cannot start. No document is to blame."""


class QueryFailed(ReadFailed):
    """The query started and failed. One of the documents may be to blame."""


class BadValue(QueryFailed):
    """The query tripped on a value, or raised an error of its own."""


class TooMuch(ReadFailed):
    """The documents do not fit in one statement's result."""


def _as_parameter(kind: str, document_ids: list[str]) -> list[Any]:
    """An id that the column's type cannot hold has no rows."""
    if kind == "uuid":
        return list(filter(_is_uuid, document_ids))
    if bits := _INTEGER_BITS.get(kind):
        numbers = (int(each) for each in document_ids if _is_integer(each))
        return [number for number in numbers if number.bit_length() < bits]
    return document_ids


def _failure(error: asyncpg.PostgresError) -> ReadFailed:
    code = getattr(error, "sqlstate", None) or ""
    routine = getattr(error, "server_source_function", None)
    cause = cause_of(error) if routine in _QUOTE_NO_ROW else f"{type(error).__name__} ({code})"
    if code.startswith(_ABOUT_THE_SERVER):
        return SourceUnavailable(cause)
    return (BadValue if code.startswith(_ABOUT_A_VALUE) else QueryFailed)(cause)


def _milliseconds(seconds: float) -> str:
    return str(int(seconds * 1000) or 1)


class SourceReader(Connections):
    """Reads in a read-only transaction with a timeout, many documents to a statement."""

    def __init__(self, postgres: Postgres, name: str | None, source: Source | None) -> None:
        """Without `name` and `source`, it reads the default table."""
        queries = tallygate_sql.queries(postgres.schema_name)
        source = source or Source(query=queries["default_source"])
        super().__init__(
            source.dsn or postgres.dsn,
            timeout_s=source.timeout_s + 5,
            session={
                "default_transaction_read_only": "on",
                "statement_timeout": _milliseconds(QUICK_S),
            },
        )
        self.name = name or DEFAULT_SOURCE
        self.timeout_s = source.timeout_s
        self._own_query = source.query.rstrip("; \t\r\n")
        self._query = queries["read_source"].format(
            exact_types=",".join(_EXACT_TYPES),
            id_characters=MAX_ID_CHARACTERS + 1,
            description_characters=MAX_DESCRIPTION_CHARACTERS + 1,
            most_rows=_MOST_ROWS,
            most_bytes=_MOST_BYTES,
            query=self._own_query,
        )
        self._begin = queries["begin_source"]
        self._end = queries["end_source"]
        self._id_type: str | None = None

    @asynccontextmanager
    async def _reading(self, timeout_s: float) -> AsyncIterator[Connection]:
        """Behind a pooler the session has no settings, which costs two more round trips."""
        try:
            async with self.lend() as connection:
                if explicit := self._connector.pooled or timeout_s != QUICK_S:
                    begin = self._begin.format(milliseconds=_milliseconds(timeout_s))
                    await connection.execute(begin)
                yield connection
                if explicit:
                    await connection.execute(self._end)
        except asyncpg.QueryCanceledError as error:
            raise _failure(error) from None
        except (*FAILURES, BadConfig) as error:
            raise SourceUnavailable(cause_of(error)) from None

    async def inexact_amount_type(self) -> str | None:
        """Needs no rows, so it can be asked before any request is held for it."""
        async with self._reading(self.timeout_s) as connection:
            statement = await connection.prepare(self._own_query, name="")
            types = {column.name: column.type.name for column in statement.get_attributes()}
        kind = types.get("amount", "numeric")
        return None if kind in _EXACT_TYPES else kind

    async def read(
        self,
        document_ids: list[str],
        known: Sequence[Document | None] = (),
        *,
        timeout_s: float | None = None,
    ) -> list[Document]:
        """Gives the very documents in `known` where their rows are still the same.

        Raises `ReadFailed`.
        """
        records = await self._fetch(document_ids, timeout_s or self.timeout_s)
        documents = []
        for rows, before in zip_longest(self._by_document(records, document_ids), known):
            if before is not None and rows == before.rows:
                documents.append(before)
            else:
                documents.append(rows if isinstance(rows, Document) else check_document(rows))
        return documents

    async def _fetch(self, document_ids: list[str], timeout_s: float) -> list[asyncpg.Record]:
        async with self._reading(timeout_s) as connection:
            # Preparing reads no row, so the message of an error in it can be shown.
            if (id_type := self._id_type) is None:
                statement = await connection.prepare(self._query, name="")
                id_type = self._id_type = statement.get_parameters()[0].name.removesuffix("[]")
            wanted = _as_parameter(id_type, list(dict.fromkeys(document_ids)))
            try:
                return await connection.fetch(self._query, wanted)
            except asyncpg.PostgresError as error:  # The connection is kept.
                self._id_type = None
                failure = _failure(error)
        raise failure

    def _by_document(
        self, records: list[asyncpg.Record], document_ids: list[str]
    ) -> list[_Rows | Document]:
        if records and (inexact_type := records[0][1]):
            cause = f"The amount column of source {self.name} has the type {inexact_type}"
            return [invalid(f"{cause}; it must be numeric")] * len(document_ids)
        rows: dict[str, _Rows] = {document_id: [] for document_id in document_ids}
        cut = bool(records) and (len(records) == _MOST_ROWS or records[-1][2])
        if cut and len(rows) > 1:
            raise TooMuch
        for record in records:
            # Ids are matched as text, so that 007 cannot pay for the rows of 7 a second time.
            if (document := rows.get(record[0])) is not None:
                document.append(record[3:])
        if cut and len(rows[document_ids[0]]) < len(records):
            raise SourceUnavailable("the query returns rows of documents that were not asked for")
        if cut and len(records) < _MOST_ROWS:
            return [too_large("bytes", _MOST_BYTES)] * len(document_ids)
        return [rows[document_id] for document_id in document_ids]
