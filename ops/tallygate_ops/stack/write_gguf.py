"""Turn a Granite or SmolLM3 checkpoint into a quantised GGUF file.

    python write_gguf.py CHECKPOINT OUTPUT PRE_TOKENIZER

A script, run with the packages that weights.py installs in the cache. llama.cpp's own converter
needs PyTorch, which on Linux brings gigabytes of CUDA, and writes a full-size copy for a second
program to quantise. These two models are plain Llama-style decoders, for which llama.cpp's `gguf`
library does it all in one pass.
"""

import json
import math
import sys
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type
from gguf.utility import LocalTensor, SafetensorsLocal

_ARCHITECTURES = {"granite": gguf.MODEL_ARCH.GRANITE, "smollm3": gguf.MODEL_ARCH.SMOLLM3}
# Chat templates insert today's date, which would change the replies from one day to the next.
_TODAY = 'strftime_now("%d %B %Y")'
_FIXED_DAY = '"01 January 2026"'


def write_gguf(checkpoint: Path, output: Path, pre_tokenizer: str) -> None:
    config = json.loads((checkpoint / "config.json").read_bytes())
    writer = gguf.GGUFWriter(output, config["model_type"])
    _add_hyperparameters(writer, config)
    _add_vocabulary(writer, checkpoint, config["vocab_size"], pre_tokenizer)

    names = gguf.get_tensor_name_map(
        _ARCHITECTURES[config["model_type"]], config["num_hidden_layers"]
    )
    tensors = {
        f"{names[name.removesuffix('.weight')]}.weight": tensor
        for shard in sorted(checkpoint.glob("*.safetensors"))
        for name, tensor in SafetensorsLocal(shard).tensors.items()
    }
    for name, tensor in tensors.items():
        stored_as = _storage_type(name, tensor)
        byte_shape = gguf.quant_shape_to_byte_shape(tensor.shape, stored_as)
        writer.add_tensor_info(
            name, byte_shape, np.dtype(np.uint8), math.prod(byte_shape), stored_as
        )
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    for name, tensor in tensors.items():
        writer.write_tensor_data(_convert(name, tensor, config))
    writer.close()


def _add_hyperparameters(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q4_0)
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])
    for key, add in {
        "vocab_size": writer.add_vocab_size,
        "num_hidden_layers": writer.add_block_count,
        "max_position_embeddings": writer.add_context_length,
        "hidden_size": writer.add_embedding_length,
        "intermediate_size": writer.add_feed_forward_length,
        "num_attention_heads": writer.add_head_count,
        "num_key_value_heads": writer.add_head_count_kv,
        "rope_theta": writer.add_rope_freq_base,
        "rms_norm_eps": writer.add_layer_norm_rms_eps,
        # Granite only.
        "attention_multiplier": writer.add_attention_scale,
        "embedding_multiplier": writer.add_embedding_scale,
        "residual_multiplier": writer.add_residual_scale,
        "logits_scaling": writer.add_logit_scale,
    }.items():
        if key in config:
            add(config[key])


def _add_vocabulary(
    writer: gguf.GGUFWriter, checkpoint: Path, size: int, pre_tokenizer: str
) -> None:
    tokenizer = json.loads((checkpoint / "tokenizer.json").read_bytes())
    tokens = {
        number: (text, gguf.TokenType.NORMAL)
        for text, number in tokenizer["model"]["vocab"].items()
    }
    for added in tokenizer["added_tokens"]:
        text = added["content"]
        is_control = added["special"] or (text.startswith("<|") and text.endswith("|>"))
        kind = gguf.TokenType.CONTROL if is_control else gguf.TokenType.USER_DEFINED
        tokens[added["id"]] = (text, kind)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(pre_tokenizer)
    writer.add_token_list([tokens[number][0] for number in range(size)])
    writer.add_token_types([tokens[number][1] for number in range(size)])
    special = gguf.SpecialVocab(checkpoint, load_merges=True)
    special.chat_template = str(special.chat_template).replace(_TODAY, _FIXED_DAY)
    special.add_to_gguf(writer, quiet=True)


def _storage_type(name: str, tensor: LocalTensor) -> Type:
    if len(tensor.shape) == 1:
        return Type.F32
    # The embeddings are also the output layer, which suffers most from rounding.
    return Type.Q8_0 if name == "token_embd.weight" else Type.Q4_0


def _convert(name: str, tensor: LocalTensor, config: dict[str, Any]) -> np.ndarray:
    rows = tensor.mmap_bytes().view(np.ndarray).reshape(*tensor.shape[:-1], -1)
    if name.endswith(("attn_q.weight", "attn_k.weight")):
        # Rotary embedding pairs each head's two halves in the checkpoint, but neighbouring rows in
        # llama.cpp.
        half_head = config["hidden_size"] // config["num_attention_heads"] // 2
        rows = rows.reshape(-1, 2, half_head, rows.shape[-1]).swapaxes(1, 2).reshape(rows.shape)
    weights = gguf.dequantize(rows, Type[tensor.dtype])
    return gguf.quantize(weights, _storage_type(name, tensor))


if __name__ == "__main__":
    write_gguf(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3])
