"""Rows as a source gives them are checked, and each fault is named."""

import pytest

from tallygate_worker.gate.documents import Document, check_document

GOOD = ("kettle", "Kettle", "39.90", "USD")


def fault(*rows):
    document = check_document(rows)
    assert not document.rows
    return document.fault.reason, document.fault.detail


def numbered(how_many, *, id_length=1, description=""):
    return [(str(n).rjust(id_length, "0"), description, "1", "USD") for n in range(how_many)]


def test_no_rows_is_not_a_fault():
    assert check_document([]) == Document([], None)


@pytest.mark.parametrize(
    ("row", "words"),
    [
        ((None, "Mug", "1", "USD"), "Row number 2 has a NULL row_id"),
        (("mug", None, "1", "USD"), "Row mug has a NULL description"),
        (("mug", "Mug", None, "USD"), "Row mug has a NULL amount"),
        (("mug", "Mug", "1", None), "Row mug has a NULL unit"),
        (("kettle", "Mug", "1", "USD"), "The row_id kettle is repeated"),
        (("", "Mug", "1", "USD"), "A row_id is empty"),
        (("a\nb", "Mug", "1", "USD"), "has a control character"),
        (("m" * 257, "Mug", "1", "USD"), "is over 256 characters"),
        (("mug", "[erased]", "1", "USD"), "The description of row mug was erased"),
        (("mug", "Mug", "NaN", "USD"), "that of row mug is NaN"),
        (("mug", "Mug", "Infinity", "USD"), "that of row mug is Infinity"),
        (("mug", "Mug", "-Infinity", "USD"), "that of row mug is -Infinity"),
        (("mug", "Mug", "$1,000", "USD"), "that of row mug is not such a number"),
        (("mug", "Mug", "1" * 39, "USD"), "at most 38 digits"),
        (("mug", "Mug", "1", ""), "Row mug has a unit that is empty"),
        (("mug", "Mug", "1", "USD\nr9: x"), "Row mug has a unit that is empty"),
    ],
)
def test_a_bad_row_is_reported_by_name(row, words):
    reason, detail = fault(GOOD, row)
    assert reason == "source_invalid"
    assert words in detail


@pytest.mark.parametrize(
    ("stored", "shown"),
    [
        ("39.9" + "0" * 40, "39.90"),
        ("39.125000", "39.125"),
        ("5.000", "5.00"),
        ("5000", "5000"),
        ("10.0500", "10.0500"),
    ],
)
def test_a_wide_columns_padding_is_dropped(stored, shown):
    assert check_document([("a", "A", stored, "USD")]).rows == [("a", "A", shown, "USD")]


@pytest.mark.parametrize(
    ("most", "one_more", "words"),
    [
        (numbered(10_000), ("x", "", "1", "USD"), "10,000 rows"),
        (numbered(1, description="d" * 10_000), ("x", "d" * 10_001, "1", "USD"), "one description"),
        (numbered(100, description="d" * 10_000), ("x", "d", "1", "USD"), "of descriptions"),
        (numbered(2000, id_length=200), ("x", "", "1", "USD"), "bytes of row ids"),
    ],
    ids=["rows", "description", "text", "ids"],
)
def test_a_document_may_reach_each_limit_but_not_pass_it(most, one_more, words):
    assert check_document(most).rows == most
    reason, detail = fault(*most, one_more)
    assert reason == "too_large"
    assert words in detail


def test_a_row_id_may_reach_its_limit():
    assert check_document(numbered(1, id_length=256)).fault is None
