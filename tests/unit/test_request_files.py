"""Files of requests, as people save them."""

import io
import json
import tracemalloc

import pytest

from tallygate import read_request
from tallygate_ops.submission import checked
from tallygate_worker.errors import Stopped

ONE, TWO = REQUESTS = [
    {
        "request_id": name,
        "policy": "p",
        "document_id": "d",
        "unit": "USD",
        "question": "Café\u2028?",
    }
    for name in ("one", "two")
]
LINE = json.dumps(ONE, ensure_ascii=False)
LINES = f"{LINE}\n{json.dumps(TWO)}\n"


def read(content):
    raw = content if isinstance(content, bytes) else content.encode()
    with checked(io.BytesIO(raw), "file", int) as requests:
        return [read_request(each.record) for chunk in requests.chunks() for each in chunk]


@pytest.mark.parametrize(
    "content",
    [
        LINES,
        LINES.rstrip(),
        LINES.replace("\n", "\r\n"),
        LINES.replace("\n", "\r"),
        "\ufeff\n  \n" + LINES.replace("\n", " \n\n"),
        "\ufeff" + LINES.replace("\n{", "\n\ufeff{"),
        json.dumps(REQUESTS),
        json.dumps(REQUESTS, indent=2),
        f"[\n{LINE},\n{json.dumps(TWO)}\n]\n",
        json.dumps(ONE, indent="\t") + "\n" + json.dumps(TWO, indent=1),
    ],
)
def test_every_layout_gives_the_same_requests(content):
    assert [each.model_dump(exclude_defaults=True) for each in read(content)] == REQUESTS


@pytest.mark.parametrize("layout", ["{}", "[{}]", "[\n{}\n]"])
def test_numbers_never_pass_through_a_float(layout):
    text = LINE.replace("}", ', "expected": 1234567890123456789.12}')

    assert read(layout.format(text))[0].expected == "1234567890123456789.12"


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ("", "holds no requests"),
        ("[]", "holds no requests"),
        (f'{{"cut\n{LINES}{{}}', r"line 1: not valid JSON.*\n  line 4: request_id: is required"),
        (f"{LINES}\n{LINE}{LINE}", "line 4: not valid JSON .Extra data"),
        (f"{LINES}5", "line 3: the record must be one JSON object"),
        (json.dumps([ONE, TWO | {"limt": 1}], indent=1), r"line 9 \(request 2\): limt: is not a"),
        (f"[{LINE},]", "line 1, column .*: not valid JSON"),
        (f"[{LINE}\n{LINE}]", "line 2, column 1: not valid JSON"),
        (f"[{LINE}", "not valid JSON"),
        (LINE.replace("}", ', "unit": "EUR"}'), "line 1: unit: a key appears twice"),
        (LINE.replace("}", ', "expected": NaN}'), "NaN is not a JSON number"),
        ("[" * 100_000, "nested too deeply"),
        (LINES + "x" * 2_000_000, "line 3: is longer than a request can be"),
        ("{}\n" * 25, "line 20: .*\n  and 5 more"),
        (LINES.encode("utf-16"), "not UTF-8"),
        (LINES.encode("cp1252", "replace"), "not UTF-8"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_fault_is_reported_with_its_line(content, said):
    with pytest.raises(Stopped, match=said):
        read(content)


def test_json_lines_take_no_more_memory_as_they_grow():
    line = json.dumps(ONE | {"context": "x" * 100_000}).encode() + b"\n"
    file = io.BytesIO(line * 400)

    tracemalloc.start()
    with checked(file, "file", int) as requests:
        count = sum(map(len, requests.chunks()))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()

    assert count == 400
    assert peak < len(line) * 200
