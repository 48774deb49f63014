"""Read documents from a source: the default table, or a query on the user's own."""

import re
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from itertools import zip_longest
from typing import Any

import asyncpg

import tallygate_sql
from tallygate_worker.batching import MemberAtFault, NobodyAtFault
from tallygate_worker.config import Config, Source
from tallygate_worker.errors import BadConfig
from tallygate_worker.gate.documents import MAX_ROWS, Document, check_document, invalid
from tallygate_worker.postgres import FAILURES, Connection, Connections, cause_of

_MOST_DOCUMENTS = 500
_MOST_ROWS = 2 * MAX_ROWS
_EXACT_TYPES = ("numeric", "int2", "int4", "int8", "text", "varchar")
_INTEGER_BITS = {"int2": 16, "int4": 32, "int8": 64, "numeric": 1024}
_is_integer = re.compile(r"-?[0-9]+").fullmatch
_is_uuid = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}").fullmatch

_Rows = list[tuple[Any, ...]]


class SourceUnavailable(NobodyAtFault):
    """The source's database is down, or its query cannot run. No document is to blame."""


def _as_parameter(kind: str, document_ids: list[str]) -> list[Any]:
    """An id that the column's type cannot hold has no rows."""
    if kind == "uuid":
        return list(filter(_is_uuid, document_ids))
    if bits := _INTEGER_BITS.get(kind):
        numbers = (int(each) for each in document_ids if _is_integer(each))
        return [number for number in numbers if number.bit_length() < bits]
    return document_ids


class SourceReader(Connections):
    """Reads in a read-only transaction with a timeout, many documents to a statement."""

    def __init__(self, config: Config, name: str | None) -> None:
        queries = tallygate_sql.queries(config.postgres.schema_name)
        source = Source(query=queries["default_source"]) if name is None else config.sources[name]
        timeout_ms = str(int(source.timeout_s * 1000) or 1)
        super().__init__(
            source.dsn or config.postgres.dsn,
            timeout_s=source.timeout_s + 5,
            session={"default_transaction_read_only": "on", "statement_timeout": timeout_ms},
        )
        self.name = name or "source_rows"
        self.limit = _MOST_DOCUMENTS
        """How many documents to read at once. It shrinks when they are large or slow."""
        self._own_query = source.query.rstrip("; \t\r\n")
        self._query = (
            queries["read_source"]
            .replace("{exact_types}", ",".join(_EXACT_TYPES))
            .replace("{query}", self._own_query)
        )
        self._begin = queries["begin_source"].format(milliseconds=timeout_ms)
        self._end = queries["end_source"]
        self._id_type: str | None = None

    @asynccontextmanager
    async def _reading(self) -> AsyncIterator[Connection]:
        """Behind a pooler the session has no settings, which costs two more round trips."""
        async with self.lend() as connection:
            if pooled := self._connector.pooled:
                await connection.execute(self._begin)
            yield connection
            if pooled:
                await connection.execute(self._end)

    async def inexact_amount_type(self) -> str | None:
        """Needs no rows, so it can be asked before any request is held for it."""
        try:
            async with self._reading() as connection:
                statement = await connection.prepare(self._own_query, name="")
                types = {column.name: column.type.name for column in statement.get_attributes()}
        except FAILURES as error:
            raise SourceUnavailable(cause_of(error)) from None
        kind = types.get("amount", "numeric")
        return None if kind in _EXACT_TYPES else kind

    async def read(self, document_ids: list[str], known: Sequence[Document] = ()) -> list[Document]:
        """Gives the very documents in `known` where their rows are still the same.

        Raises `MemberAtFault` if the ids must be read in smaller groups.
        """
        try:
            found = await self._read_batch(document_ids)
        except MemberAtFault as error:
            if len(document_ids) > 1:
                raise
            return [invalid(f"The source {self.name} fails on this document: {error}")]
        documents = []
        for rows, before in zip_longest(found, known):
            if before is not None and rows == before.rows:
                documents.append(before)
            else:
                documents.append(rows if isinstance(rows, Document) else check_document(rows))
        return documents

    async def _read_batch(self, document_ids: list[str]) -> list[_Rows | Document]:
        fault = None
        try:
            async with self._reading() as connection:
                try:
                    records = await self._fetch(connection, document_ids)
                except (asyncpg.DataError, asyncpg.CardinalityViolationError) as error:
                    # The message could quote a value. The connection is still good.
                    fault = type(error).__name__
        except (*FAILURES, BadConfig) as error:
            self._id_type = None
            if isinstance(error, asyncpg.QueryCanceledError):
                self.limit = max(1, len(document_ids) // 2)
            raise SourceUnavailable(cause_of(error)) from None

        if fault:
            raise MemberAtFault(fault)
        if len(records) == _MOST_ROWS and len(document_ids) > 1:
            self.limit = len(document_ids) // 2
            raise MemberAtFault("too many rows for one statement")
        if len(document_ids) == self.limit < _MOST_DOCUMENTS:
            self.limit += 1
        return self._by_document(records, document_ids)

    async def _fetch(self, connection: Connection, document_ids: list[str]) -> list[asyncpg.Record]:
        if self._id_type is None:
            statement = await connection.prepare(self._query, name="")
            self._id_type = statement.get_parameters()[0].name.removesuffix("[]")
        wanted = _as_parameter(self._id_type, list(dict.fromkeys(document_ids)))
        return await connection.fetch(self._query, wanted, _MOST_ROWS)

    def _by_document(
        self, records: list[asyncpg.Record], document_ids: list[str]
    ) -> list[_Rows | Document]:
        if records and (inexact_type := records[0][1]):
            cause = f"The amount column of source {self.name} has the type {inexact_type}"
            return [invalid(f"{cause}; it must be numeric")] * len(document_ids)
        rows: dict[str, _Rows] = {document_id: [] for document_id in document_ids}
        for record in records:
            # Ids are matched as text, so that 007 cannot pay for the rows of 7 a second time.
            if (document := rows.get(record[0])) is not None:
                document.append(record[2:])
        if len(records) == _MOST_ROWS and len(rows[document_ids[0]]) < _MOST_ROWS:
            raise SourceUnavailable("the query returns rows of documents that were not asked for")
        return [rows[document_id] for document_id in document_ids]
