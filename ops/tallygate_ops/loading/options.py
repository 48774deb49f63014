"""What the user has said about a file. Whatever is left out must be proved by the file itself."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Options:
    document: str | None = None
    unit: str | None = None
    encoding: str = "utf-8"
    delimiter: str | None = None
    decimal_mark: str | None = None
    header_line: int | None = None
    skip_lines: tuple[range, ...] = ()
    keep_totals: bool = False
    amount_column: str | None = None
    minus_column: str | None = None
    minus_when: str | None = None
    signed: bool = False
    description_columns: tuple[str, ...] = ()
    document_column: str | None = None
    row_id_column: str | None = None
    unit_column: str | None = None
