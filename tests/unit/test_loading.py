"""What `load` makes of a file: the right amounts, or a message that names the line and the fix."""

import csv
import io
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tallygate_ops.loading.faults import NotLoaded
from tallygate_ops.loading.lines import open_lines
from tallygate_ops.loading.options import Options
from tallygate_ops.loading.rows import RowReader
from tallygate_worker.gate.documents import check_document

HEAD = "description,amount\n"
ORDER = HEAD + "Kettle,39.90\nMug,25.00\n"
BANK = "Date,Description,Amount\n2026-01-02,Kettle,39.90\n2026-01-03,Mug,25.00\n"
BOTH = ["39.90", "25.00"]


def read(content, **options):
    options = Options(**{"document": "d", "unit": "USD"} | options)
    source = io.BytesIO(content.encode() if isinstance(content, str) else content)
    with open_lines(source, options) as lines:
        reader = RowReader(lines, options)
        return list(reader), reader


def amounts(content, **options):
    return [row[4] for row in read(content, **options)[0]]


def refusal(content, **options):
    with pytest.raises(NotLoaded) as caught:
        read(content, **options)
    return str(caught.value)


def column(*cells):
    return "description;amount\n" + "".join(f"Item;{cell}\n" for cell in cells)


@pytest.mark.parametrize(
    ("written", "value"),
    {
        "1,234.50": "1234.50",
        "1.234,50": "1234.50",
        "1 234,50": "1234.50",
        "1\u202f234,50": "1234.50",
        "1'234.50": "1234.50",
        "12,34,567.50": "1234567.50",
        "1,234,567": "1234567",
        "1.234.567": "1234567",
        "0,125": "0.125",
        "1234,567": "1234.567",
        "$.23": "0.23",
        "($85.00)": "-85.00",
        "$(85.00)": "-85.00",
        "(85.00) USD": "-85.00",
        "-$85.00": "-85.00",
        "$ -85.00": "-85.00",
        "85,00-": "-85.00",
        "\u221285.00": "-85.00",
        "+85": "85",
        "USD 85.00": "85.00",
        "-0.00": "0.00",
        "007.50": "7.50",
        "9" * 36 + ".01": "9" * 36 + ".01",
    }.items(),
)
def test_an_amount_is_read_exactly(written, value):
    assert amounts(column(written)) == [value]


@pytest.mark.parametrize(
    "written",
    [
        *("1e3", "1.2E+15", "NaN", "1_000", "12k", "1.5 M", "1,23.45", "1,2,3", "25.08.23", "-"),
        *(
            "--5",
            "-(5)",
            "(5",
            "5-5",
            "1 2",
            "\uff11\uff12",
            "10²",
            "1½",
            "#REF!",
            "=1+1",
            "5%",
            "9" * 39,
        ),
    ],
)
def test_what_is_not_an_amount_is_refused_by_line(written):
    assert "line 3" in refusal(column("1.50", written))


def test_an_abbreviation_s_full_stop_is_no_decimal_point():
    assert amounts(column("Rs.500", "Rs. 20.50"), unit="INR") == ["500", "20.50"]


@pytest.mark.parametrize("written", ["1,234", "1.234"])
def test_an_ambiguous_amount_needs_the_option(written):
    message = refusal(column("12", written))

    assert "line 3" in message and written in message and "--decimal-mark" in message
    assert amounts(column(written), decimal_mark=written[1]) == ["1.234"]
    assert amounts(column(written), decimal_mark=".,".replace(written[1], "")) == ["1234"]


def test_another_row_settles_the_decimal_mark_however_late_it_comes():
    assert amounts(column("1,234", *["7"] * 600, "2.50"))[0] == "1234"
    assert amounts(column("1,234", *["7"] * 600, "2,50"))[0] == "1.234"


def test_a_column_cannot_use_both_decimal_marks():
    message = refusal(column("2.50", "2,50"))
    assert "line 3" in message and "line 2 shows" in message


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff" + ORDER,
        ORDER.replace("\n", "\r\n"),
        ORDER.replace("\n", "\r"),
        ORDER.replace(",", "\t"),
        ORDER.replace(",", "|"),
        ORDER.replace(",", " , "),
        ORDER.replace("\n", ",\n"),
        HEAD + "Kettle,39.90,\nMug,25.00,\n",
        "sep=:\n" + ORDER.replace(",", ":"),
        "Kettle,39.90\nMug,25.00",
        "Kettle;39,90\nMug;25,00",
        "Statement of January 1, 2026\nKettle;39,90\nMug;25,00",
        "Returns\nPrinted January 1, 2026\n\nBalance:,12.00\n\n" + ORDER,
        "Returns,\n,\n" + ORDER + ",\n,\nPrinted by the shop,\n",
        ORDER + "End of report\n",
        ORDER + "Total,64.90\n",
        ORDER + "\nTOTAL:,64.90\nThank you\n",
        HEAD + "Kettle,39.90\nSubtotal,39.90\nMug,25.00\nSubtotal,25.00\nGrand total,64.90\n",
        HEAD + "Kettle,39.90\n" + HEAD + "Mug,25.00\n",
        BANK + "Total,,64.90\n",
        "id,item,qty,amount\n1,Kettle,1,39.90\n2,Mug,2,25.00\nTotal,,3,64.90\n",
        "item,amount,note\nKettle,39.90,dented\nMug,25.00\n",
        "Tuote;Hinta\nKettle;39,90\nMug;25,00\n",
        'Item,Amount (USD),Balance\n"Kettle,\nsteel",39.90,100.00\nMug,25.00,125.00\n',
        "amount\n39.90\n25.00\n",
        '{"description": "Kettle", "amount": 39.90}\n\n{"amount": "25.00"}\n',
    ],
)
def test_a_file_as_people_save_it_gives_the_same_amounts(content):
    assert amounts(content) == BOTH


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("", ["no rows"]),
        (HEAD, ["no rows"]),
        (HEAD + "Caf\xe9,1.00\n\x00", ["line 3", "--encoding"]),
        ((HEAD + "Café,1.00\n").encode("cp1252"), ["line 2", "UTF-8", "--encoding"]),
        (ORDER.encode("utf-16"), ["line 1", "--encoding utf-16"]),
        (ORDER + "Sofa,1,234.50\n", ["line 4", "3 cells"]),
        ("item,amount,note\nKettle,39.90,\nSofa,1,234.50,\n", ["line 3", "4 cells"]),
        ("item,amount,note\nKettle,39,90,\nMug,25,00,\n", ["line 2", "4 cells"]),
        ("date,item,amount,balance\n1 May,Mug,2.00,5.00\n2 May,3.00,8.00\n", ["line 3", "3 cells"]),
        (ORDER + "Sofa,\n", ["line 4", "no amount", "--skip-lines 4"]),
        (ORDER + "Sofa 12.50\n", ["line 4", "no amount"]),
        (HEAD + "Kettle,39.90\nSofa\nMug,25.00\n", ["line 3", "no amount"]),
        ("Kettle,N/A\nMug,25.00\nSofa,3.00\n", ["line 1"]),
        (ORDER + '"Sofa,1.00\nLamp,2.00\n', ["line 4", "quotation"]),
        (ORDER + "Total,70.00\n", ["line 4", "64.90", "--skip-lines 4", "--keep-totals"]),
        (ORDER + ",64.90\n", ["line 4", "--skip-lines 4"]),
        (ORDER + "Returns total,64.90\n", ["line 4", "--skip-lines 4"]),
        (BANK + ",Yhteensä,64.90\n", ["line 4", "--skip-lines 4"]),
        (BANK + "2026-01-31,Closing balance,500.00\n", ["line 4", "--skip-lines 4"]),
        ("Sofa,12.00\n" + ORDER, ["line 1", "looks like a row"]),
        ("Kettle,2,39.90\nMug,1,25.00\n", ["--amount-column", "2 (such as '2')", "3 (such"]),
        ("item,amount,price\nKettle,2,39.90\n", ["--amount-column"]),
        ("item,net,gross\nKettle,30.00,39.90\n", ["--amount-column", "'net'", "'gross'"]),
        ("item,balance\nKettle,39.90\n", ["--amount-column"]),
        ("item,amount in cents\nKettle,3990\n", ["--amount-column"]),
        ("item,amount,amount\nKettle,1.00,2.00\n", ["--amount-column", "2 (such", "3 (such"]),
        ("item,amount,unit\nKettle,39.90,pcs\n", ["line 2", "--unit-column none"]),
        ("item,amount (EUR)\nKettle,39.90\n", ["line 2", "EUR", "USD"]),
        ("item,amount,unit\nKettle,39.90,USD.\n", ["line 2", "would not match"]),
        (ORDER + "Sofa,1.23457E+11\n", ["line 4", "exponent"]),
        ('```\n{"amount": 1}\n```\n', ["line 1", "not valid JSON"]),
        ("row_id,item,amount\n,Kettle,39.90\n", ["line 2", "row id"]),
        ("document_id,item,amount\nother,Kettle,39.90\n", ["line 2", "'other'"]),
        ('{"amount": 1}\n{"amount": 1, "amount": 2}\n', ["line 2", "twice"]),
        ('{"amount": 1}\n{"amount": true}\n[1]\n{}\n', ["line 2", "line 3", "line 4"]),
        ('{"amount": 1}\n{"amount": 1, "description": "\\u0000"}\n', ["line 2", "NUL"]),
        ('{"amount": 1e999}\n', ["line 1", "not an amount"]),
        ('{"amount": "1,234"}\n', ["line 1", "--decimal-mark"]),
        ('{"amount": 1}\n' * 500 + '{"amount": 1, "unit": "EUR"}\n', ["line 501", "'unit'"]),
        ('{"amount": 1.5}\n' * 500 + '{"amount": "1,234"}\n', ["line 501", "--decimal-mark"]),
        ('[\n {"amount": 1}\n]\n', ["line 1", "JSON Lines"]),
        (HEAD + "x" * 1_000_000, ["line 2", "characters"]),
    ],
    ids=lambda value: repr(value)[-60:],
)
def test_doubt_is_refused_with_the_line_and_the_fix(content, expected):
    message = refusal(content)
    assert all(part in message for part in expected), message


def test_options_settle_what_the_file_leaves_open():
    assert amounts(ORDER.encode("utf-16"), encoding="utf-16") == BOTH
    assert amounts(ORDER + "Total,70.00\n", skip_lines=(range(4, 5),)) == BOTH
    assert amounts(ORDER + "Total,64.90\n", keep_totals=True) == [*BOTH, "64.90"]
    assert amounts("Kettle,2,39.90\nMug,1,25.00\n", amount_column="3") == BOTH
    assert amounts("item,Net,Gross\nKettle,30.00,39.90\n", amount_column="gross") == ["39.90"]
    years = "item,2025,2026\nKettle,1.00,39.90\n"
    assert amounts(years, amount_column="2026") == ["39.90"]
    assert amounts(years, amount_column="3", header_line=1) == ["39.90"]
    assert amounts("amount\n39,90\n25,00\n", delimiter=";") == BOTH


def test_a_row_that_only_sounds_like_a_total_is_a_row():
    assert amounts(BANK + "2026-01-04,TOTAL,50.00\n") == [*BOTH, "50.00"]
    assert amounts(ORDER + "Total Care toothpaste,3.10\n") == [*BOTH, "3.10"]
    assert amounts(ORDER + "Sofa,64.90\n") == [*BOTH, "64.90"]


def test_every_line_that_is_left_out_is_named():
    _, reader = read("Returns\n" + ORDER + "Total,64.90\n\nThank you\n")
    assert [note.split(":")[0] for note in reader.notes.shown()] == ["line 1", "line 5", "line 7"]


def test_debit_and_credit_columns_need_to_be_told_which_is_negative():
    content = "item,Debit,Credit,Balance\nFee,5.00,,95.00\nPay,0.00,20.00,115.00\n"
    split = {"amount_column": "Credit", "minus_column": "Debit"}

    assert "--amount-column 'Credit' --minus-column 'Debit'" in refusal(content)
    assert amounts(content, **split) == ["-5.00", "20.00"]
    assert "both" in refusal(content.replace("0.00,20", "1.00,20"), **split)
    signed = content.replace("Fee,5", "Fee,-5")
    assert "--signed" in refusal(signed, **split)
    assert amounts(signed, **split, signed=True) == ["-5.00", "20.00"]


def test_a_word_for_the_sign_is_never_ignored():
    typed = "item,amount,type\nFee,5.00,Debit\nPay,20.00,Credit\n"
    suffixed = column("5.00 DR", "20.00 CR", "1.00")

    assert "--minus-when" in refusal(typed)
    assert amounts(typed, minus_when="debit") == ["-5.00", "20.00"]
    assert amounts(typed, minus_when="credit") == ["5.00", "-20.00"]
    assert amounts(typed, signed=True) == ["5.00", "20.00"]
    assert "'debet'" in refusal(typed, minus_when="debet")
    assert "'debet'" in refusal(typed.replace("Credit", "Debit"), minus_when="debet")
    assert "--minus-when" in refusal(typed + "Fee,6.00,Debit\nReversal,-6.00,Debit\n")
    assert amounts(typed.replace("5.00", "-5.00")) == ["-5.00", "20.00"]
    assert "--minus-when" in refusal(typed + "Cheque,1.00,Check\n")
    assert "--minus-when" in refusal(suffixed)
    assert amounts(suffixed, minus_when="DR") == ["-5.00", "20.00", "1.00"]


@pytest.mark.parametrize(
    ("content", "option", "unit"),
    [
        (column("5,00 €"), None, "EUR"),
        (column("£5.00"), None, "GBP"),
        (column("$5.00"), "cad", "CAD"),
        (column("$5.00"), "USD_million", "USD_million"),
        (column("5.00 kWh"), "kWh", "kWh"),
        ("item;Betrag in EUR\nMug;5,00\n", None, "EUR"),
        ("item,amount,unit,currency\nMug,$5.00,pcs,aud\n", None, "AUD"),
        ("Mug,5.00,CHF\n", None, "CHF"),
    ],
)
def test_the_unit_is_what_everything_agrees_on(content, option, unit):
    assert read(content, unit=option)[0][0][5] == unit


@pytest.mark.parametrize("cell", ["5.00", "$5.00", "5,00 kr."])
def test_an_unproved_currency_needs_the_option(cell):
    assert "--unit" in refusal(column(cell), unit=None)


def test_totals_are_exact_and_by_unit():
    big = "9" * 36
    _, reader = read(f"item,amount,unit\nA,{big}.01,USD\nB,0.01,usd\nC,2.00,EUR\n", unit=None)
    assert reader.totals.by_unit == {"USD": Decimal(f"{big}.02"), "EUR": Decimal("2.00")}


def test_descriptions_leave_out_balances_and_account_numbers():
    content = "Date,Payee,IBAN,Amount,Balance\n1 May,Shop,DE00 1234,5.00,95.00\n"
    assert read(content)[0][0][3] == "1 May | Shop"
    assert read(content, description_columns=("payee", "iban"))[0][0][3] == "Shop | DE00 1234"


def test_a_json_number_is_exact_whatever_other_rows_use():
    content = '{"amount": 1234567890123456789.123}\n{"amount": "2,50"}\n{"amount": 1.5e2}\n'
    assert amounts(content) == ["1234567890123456789.123", "2.50", "150"]
    assert amounts('{"amount": "1.234"}\n') == ["1.234"]


def test_a_file_s_text_cannot_reach_the_terminal_as_control_codes():
    assert "\x1b" not in refusal(column("1.00", "\x1b[2J"))


def test_a_file_full_of_faults_is_refused_briefly():
    assert len(refusal(column("1.00", *map("bad{}x".format, range(5000)))).splitlines()) < 25


@settings(max_examples=150)
@given(
    cents=st.lists(st.integers(-(10**12), 10**12), min_size=1, max_size=6),
    marks=st.sampled_from([",.", ".,", " ,", "'."]),
    grouped=st.booleans(),
    minus=st.sampled_from(["-{}", "({})", "{}-"]),
    dress=st.sampled_from(["{}", "${}", "{} USD"]),
    delimiter=st.sampled_from(",;\t|"),
    header=st.booleans(),
    title=st.booleans(),
    item=st.sampled_from(["Mug", 'Mug, 12" tall', "Mug; blue", "Mug\nblue", "Größe | L"]),
)
def test_any_export_gives_back_its_amounts(
    cents, marks, grouped, minus, dress, delimiter, header, title, item
):
    values = [Decimal(each).scaleb(-2) for each in cents]
    file = io.StringIO()
    writer = csv.writer(file, delimiter=delimiter)
    writer.writerows([["Statement"], []] * title + [["Date", "Item", "Amount"]] * header)
    for value in values:
        digits = format(abs(value), ",f" if grouped else "f").translate(str.maketrans(",.", marks))
        cell = dress.format(digits)
        writer.writerow(["2026-01-02", item, minus.format(cell) if value < 0 else cell])

    assert list(map(Decimal, amounts(file.getvalue()))) == values


_PIECES = [*',;\t"\n\r .-()$0123', "amount", "Total", "id", "unit", "12.50", "\n", "x", "{", "\x1f"]


@settings(max_examples=400)
@given(st.sampled_from(["", HEAD, "id,amount,unit\n"]), st.lists(st.sampled_from(_PIECES)))
def test_any_text_is_refused_or_gives_rows_that_the_gate_takes(head, pieces):
    try:
        rows, _ = read(head + "".join(pieces))
    except NotLoaded:
        return
    assert all(check_document([(row[2] or "1", *row[3:])]).rows for row in rows)


SHOP = (
    "Item,Lineitem quantity,Lineitem price,Billing Name,Billing Street,Shipping Zip,Customer\n"
    "Mug,2,25.00,A Name,12 High St,90210,Another Name\n"
)


def test_a_shops_export_shows_the_models_nothing_of_the_customer():
    [row], _ = read(SHOP, amount_column="Lineitem price")
    assert row[3] == "Mug | 2"


def test_a_price_for_one_beside_a_quantity_is_pointed_out():
    [warning] = read(SHOP, amount_column="Lineitem price")[1].columns.warnings()
    assert "not multiplied by the column 'Lineitem quantity'" in warning
    single = SHOP.replace(",2,", ",1,")
    assert read(single, amount_column="Lineitem price")[1].columns.warnings() == []


def test_the_unit_of_a_quantity_is_not_taken_for_the_amounts():
    goods = "item,qty,unit,amount\nFlour,2,kg,4.00\n"
    assert "--unit-column none" in refusal(goods, unit=None)
    assert read(goods, unit_column="none")[0][0][5] == "USD"
