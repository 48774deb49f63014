"""Find the table in a delimited file: its delimiter, its header and the titles above that.

`csv.Sniffer` splits `Kettle;39,90` at the comma as readily as at the semicolon, and title rows
mislead it. Here a delimiter has to leave amounts whole.
"""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice

from tallygate_ops.loading import titles
from tallygate_ops.loading.faults import NotLoaded, Remarks, quote
from tallygate_ops.loading.lines import SAMPLE_RECORDS, Lines, Record, Table
from tallygate_ops.loading.notation import looks_like_amount, looks_like_money
from tallygate_ops.loading.options import Options

# The comma comes last: it is the one that also stands inside amounts.
_DELIMITERS = "\t;|,"
_MOST_NUMBERED_COLUMNS = 200  # --amount-column 2026 is a title.
_AMOUNT_TITLES = titles.AMOUNT | titles.LIKE_AN_AMOUNT | titles.DEBIT | titles.CREDIT
_is_no_title = re.compile(r"[\W_]*[0-9].*|#.*|n/?a|nan|null|none|tbd|\W+", re.IGNORECASE).fullmatch

_Sample = list[tuple[int, list[str]]]


def _records(lines: Lines, delimiter: str, after: int = 0) -> Iterator[Record]:
    reader = csv.reader(
        islice(lines, after, None), delimiter=delimiter, skipinitialspace=True, strict=True
    )
    while True:
        line = after + reader.line_num + 1
        try:
            cells = list(map(str.strip, next(reader)))
        except StopIteration:
            return
        except csv.Error as error:
            yield line, f"is not valid CSV ({error}). Check its quotation marks."
        else:
            if any(cells):
                yield line, cells


def _sample(lines: Lines, delimiter: str, after: int = 0) -> _Sample:
    records = islice(_records(lines, delimiter, after), SAMPLE_RECORDS)
    return [(line, cells) for line, cells in records if isinstance(cells, list)]


def _has_amount(cells: list[str]) -> bool:
    return any(map(looks_like_amount, cells))


def _names_the_amount(cells: list[str], options: Options) -> bool:
    given = options.amount_column
    if given and given not in map(str, range(1, _MOST_NUMBERED_COLUMNS)):
        return titles.spelling(given) in map(titles.spelling, cells)
    return not _has_amount(cells) and not _AMOUNT_TITLES.isdisjoint(map(titles.name, cells))


def _choose_delimiter(lines: Lines, options: Options) -> str:
    """Each line votes for the first delimiter that sets an amount, or its title, apart."""
    votes: dict[int, str] = {}
    for delimiter in _DELIMITERS:
        for line, cells in _sample(lines, delimiter):
            if len(cells) > 1 and (_has_amount(cells) or _names_the_amount(cells, options)):
                votes.setdefault(line, delimiter)
    return max(_DELIMITERS, key=list(votes.values()).count) if votes else ","


def _filled(cells: list[str]) -> int:
    return len(cells) - cells.count("")


def _usual_width(sample: _Sample) -> int:
    widths = Counter(len(cells) for _, cells in sample if _has_amount(cells))
    return max(widths, key=lambda width: widths[width] * width, default=0)


def _header_line(sample: _Sample, options: Options) -> int:
    """0 if there is no header."""
    width = _usual_width(sample)
    first_row = next((n for n, cells in sample if len(cells) == width and _has_amount(cells)), 0)
    named = [record for record in sample if _names_the_amount(record[1], options)]
    if named:
        # A summary above the table can have a header too, but a narrower one.
        line, cells = max(named, key=lambda record: _filled(record[1]))
        rows_follow = any(n > line and _has_amount(row) for n, row in sample)
        if not first_row or (rows_follow and (_filled(cells) > 1 or line < first_row)):
            return line
    above = [record for record in sample if record[0] < first_row]
    if not above:
        return 0
    line, cells = above[-1]
    is_wide = _filled(cells) >= min(width, max(2, width // 2))
    return line if is_wide and not any(map(_is_no_title, cells)) else 0


def _leave_out_titles(above: _Sample, rows: _Sample, notes: Remarks) -> None:
    """Lines above the header are left out, unless one could be a row."""
    shapes = {tuple(map(looks_like_amount, cells)) for _, cells in rows if _has_amount(cells)}
    for line, cells in above:
        is_labelled = cells[0].endswith(":")
        shape = tuple(map(looks_like_amount, cells))
        if shape in shapes and any(map(looks_like_money, cells)) and not is_labelled:
            raise NotLoaded(
                f"line {line}: is above the header but looks like a row. Move it, or leave it out "
                f"with --skip-lines {line}."
            )
        notes.add(line, f"left out as a title: {quote(' '.join(filter(None, cells)))}")


def read_delimited(lines: Lines, options: Options, notes: Remarks) -> Table:
    hint = re.fullmatch(r'"?sep=(.)"?\s*', next(iter(lines)))  # Excel's way to name the delimiter
    delimiter = options.delimiter or (hint[1] if hint else _choose_delimiter(lines, options))
    after = 1 if hint else 0
    sample = _sample(lines, delimiter, after)
    header_line = options.header_line
    if header_line is None:
        header_line = _header_line(sample, options)

    header = dict(sample).get(header_line)
    if header_line and header is None:
        raise NotLoaded(f"--header-line: no record starts on line {header_line}")
    if header:
        rows = [record for record in sample if record[0] > header_line]
        _leave_out_titles([record for record in sample if record[0] < header_line], rows, notes)
        if not _names_the_amount(header, options):
            notes.add(header_line, "taken as the header")
        start = header_line + 1 + sum(len(re.findall(r"\r\n?|\n", cell)) for cell in header)
    else:
        # With no header to say where the table starts, only a lone cell of text is a title.
        rows = sample
        while len(rows) > 1 and _filled(rows[0][1]) == 1 and not _has_amount(rows[0][1]):
            if re.search(r"[0-9][.,][0-9]{2}$", "".join(rows[0][1])):
                break
            _leave_out_titles(rows[:1], [], notes)
            rows = rows[1:]
        start = rows[0][0] if len(rows) < len(sample) else after + 1

    width = len(header) if header else _usual_width(rows) or 1
    if header and all(len(cells) > width and not cells[-1] for _, cells in rows if cells[1:]):
        width += 1  # Rows end in a delimiter, and the header does not.
    return Table(
        header=header,
        width=width,
        sample=[(cells + [""] * width)[:width] for _, cells in rows],
        records=lambda: _records(lines, delimiter, start - 1),
        delimiter=delimiter,
    )
