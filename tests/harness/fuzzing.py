"""Hypothesis strategies that stay close to a valid JSON document, where the faults are."""

import json

from hypothesis import strategies as st

TEXT = st.text(st.characters(exclude_categories=()) | st.sampled_from('\0\ud800"\\-.019e'))
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=5,
)
SPLICES = [b"1e999999999999999999999", b"9" * 5000, b"[" * 2000, b"\\ud800", b"\\u0000", b"NaN"]


@st.composite
def with_one_value_replaced(draw, document):
    holder = document = json.loads(json.dumps(document))
    while True:
        key = draw(
            st.sampled_from(list(holder) if isinstance(holder, dict) else range(len(holder)))
        )
        if not (isinstance(holder[key], dict | list) and holder[key] and draw(st.booleans())):
            holder[key] = draw(JSON)
            return json.dumps(document).encode()
        holder = holder[key]


@st.composite
def damaged(draw, data):
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, len(data)))
        splice = draw(st.binary(max_size=3) | st.sampled_from(SPLICES))
        data = data[:start] + splice + data[start + draw(st.integers(0, 8)) :]
    return data
