"""Turning a SmolLM2 checkpoint (Llama layers, bfloat16 safetensors) into GGUF, without torch."""

import json
import math
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Kind
from numpy.typing import NDArray

from pepe_nb.models.local.templates import chatml_with_tools

_ROWS_AT_ONCE = 256  # quantizing makes several float32 copies of what it is given


def convert(folder: Path, target: Path, quantization: str) -> None:
    """Write `target` from the folder's config, tokenizer and weights, one tensor at a time."""
    config = json.loads((folder / "config.json").read_bytes())
    writer = gguf.GGUFWriter(target, "llama")
    writer.add_file_type(gguf.LlamaFileType[f"MOSTLY_{quantization}"])
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    _describe_layers(writer, config)
    _describe_tokenizer(writer, config, json.loads((folder / "tokenizer.json").read_bytes()))

    weights = folder / "model.safetensors"
    layout = _layout(weights)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    kinds = {name: _kind(name, shape, quantization) for name, (shape, _) in layout.items()}
    for name, (shape, _) in layout.items():
        size = math.prod(gguf.quant_shape_to_byte_shape(shape, kinds[name]))
        renamed = f"{names[name.removesuffix('.weight')]}.weight"
        writer.add_tensor_info(renamed, shape, np.dtype(np.float32), size, raw_dtype=kinds[name])

    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    try:
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        for name, (shape, offset) in layout.items():
            rows = np.fromfile(weights, "<u2", math.prod(shape), offset=offset).reshape(-1, shape[-1])
            if count := heads.get(name.split(".")[-2]):
                rows = _interleave(rows, count)
            writer.write_tensor_data(_quantize(rows, kinds[name]))
    finally:
        writer.close()


def _describe_layers(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_vocab_size(config["vocab_size"])


def _describe_tokenizer(writer: gguf.GGUFWriter, config: dict[str, Any], tokenizer: dict[str, Any]) -> None:
    ids = tokenizer["model"]["vocab"]
    tokens = sorted(ids, key=ids.get)
    control = {added["content"] for added in tokenizer["added_tokens"] if added["special"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType["CONTROL" if token in control else "NORMAL"] for token in tokens])
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    # The publisher's template ignores tools. With ours inside, the file also works in any llama.cpp.
    writer.add_chat_template(chatml_with_tools())


def _layout(weights: Path) -> dict[str, tuple[list[int], int]]:
    """Each tensor's shape, and where it starts in the file."""
    with weights.open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        start = file.tell()
    header.pop("__metadata__", None)
    return {name: (entry["shape"], start + entry["data_offsets"][0]) for name, entry in header.items()}


def _kind(name: str, shape: list[int], quantization: str) -> Kind:
    if len(shape) == 1:
        return Kind.F32
    # The embeddings are also the output layer, where rounding costs most.
    return Kind.Q8_0 if "embed_tokens" in name else Kind[quantization]


def _interleave(rows: NDArray[np.uint16], heads: int) -> NDArray[np.uint16]:
    """Rotary embeddings pair a head's two halves in the checkpoint, but neighbouring rows in llama.cpp."""
    order = np.arange(len(rows)).reshape(heads, 2, -1).transpose(0, 2, 1)
    return rows[order.ravel()]


def _quantize(rows: NDArray[np.uint16], kind: Kind) -> NDArray[Any]:
    # A bfloat16 is the top half of a float32.
    batches = (rows[start : start + _ROWS_AT_ONCE] for start in range(0, len(rows), _ROWS_AT_ONCE))
    return np.concatenate(
        [gguf.quantize((b.astype(np.uint32) << 16).view(np.float32), kind) for b in batches]
    )
