import json

import gguf
import numpy as np
import pytest

from tallygate_ops.stack.write_gguf import write_gguf

WIDTH = 32
# Every number in row n is n, which both 16 and 4 bits hold exactly.
ROWS = np.arange(WIDTH, dtype=np.float32).repeat(WIDTH).reshape(WIDTH, WIDTH)


def write_safetensors(path, tensors):
    header, data = {}, b""
    for name, values in tensors.items():
        raw = gguf.quantize(values, gguf.GGMLQuantizationType.BF16).tobytes()
        offsets = [len(data), len(data) + len(raw)]
        header[name] = {"dtype": "BF16", "shape": values.shape, "data_offsets": offsets}
        data += raw
    encoded = json.dumps(header).encode()
    path.write_bytes(len(encoded).to_bytes(8, "little") + encoded + data)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    checkpoint = tmp_path_factory.mktemp("checkpoint")
    files = {
        "config.json": {
            "model_type": "smollm3",
            "vocab_size": 4,
            "hidden_size": WIDTH,
            "num_hidden_layers": 1,
            "num_attention_heads": 4,
        },
        "tokenizer.json": {
            "model": {"vocab": {"b": 1, "a": 0}, "merges": ["a b"]},
            "added_tokens": [
                {"id": 2, "content": "<|end|>", "special": False},
                {"id": 3, "content": "<think>", "special": False},
            ],
        },
        "tokenizer_config.json": {"chat_template": 'Today: {{ strftime_now("%d %B %Y") }}'},
    }
    for name, content in files.items():
        (checkpoint / name).write_text(json.dumps(content))
    attention = {f"model.layers.0.self_attn.{part}_proj.weight": ROWS for part in "qkv"}
    write_safetensors(checkpoint / "1.safetensors", attention)
    write_safetensors(checkpoint / "2.safetensors", {"model.norm.weight": ROWS[:, 0].copy()})
    write_gguf(checkpoint, checkpoint / "model.gguf", "smaug-bpe")
    return gguf.GGUFReader(checkpoint / "model.gguf")


def test_only_query_and_key_rows_are_interleaved_within_each_head(model):
    first_head = {
        tensor.name: gguf.dequantize(tensor.data, tensor.tensor_type)
        .reshape(WIDTH, -1)[:8, 0]
        .tolist()
        for tensor in model.tensors
    }
    assert first_head == {
        "blk.0.attn_q.weight": [0, 4, 1, 5, 2, 6, 3, 7],
        "blk.0.attn_k.weight": [0, 4, 1, 5, 2, 6, 3, 7],
        "blk.0.attn_v.weight": [0, 1, 2, 3, 4, 5, 6, 7],
        "output_norm.weight": [0, 1, 2, 3, 4, 5, 6, 7],
    }


def test_tokens_keep_their_numbers_and_kinds(model):
    kind = gguf.TokenType
    assert model.fields["tokenizer.ggml.tokens"].contents() == ["a", "b", "<|end|>", "<think>"]
    assert model.fields["tokenizer.ggml.token_type"].contents() == [
        kind.NORMAL,
        kind.NORMAL,
        kind.CONTROL,
        kind.USER_DEFINED,
    ]


def test_the_chat_template_does_not_read_the_clock(model):
    assert model.fields["tokenizer.chat_template"].contents() == 'Today: {{ "01 January 2026" }}'
