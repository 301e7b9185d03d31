"""Turns a SmolLM2 checkpoint into an 8-bit GGUF file, without torch. Usage: convert.py FOLDER OUTPUT"""

import json
import struct
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy


def tensors(path: Path) -> Iterator[tuple[str, Any]]:
    """A safetensors file is the length of a JSON index, the index, and the raw values."""
    raw = path.read_bytes()
    start = 8 + struct.unpack_from("<Q", raw)[0]
    for name, entry in json.loads(raw[8:start]).items():
        if name != "__metadata__":
            if entry["dtype"] != "BF16":
                raise SystemExit(f"{name} is {entry['dtype']}, and only BF16 is read")
            first, last = entry["data_offsets"]
            halves = numpy.frombuffer(raw, "<u2", (last - first) // 2, start + first)
            yield name, (halves.astype("<u4") << 16).view("<f4").reshape(entry["shape"])


def describe(writer: Any, config: dict[str, Any], folder: Path) -> None:
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])

    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    numbers, special = tokenizer["model"]["vocab"], {added["content"] for added in tokenizer["added_tokens"]}
    tokens = sorted(numbers, key=numbers.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if t in special else gguf.TokenType.NORMAL for t in tokens]
    )
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer)
    writer.add_add_bos_token(False)


def main(folder: Path, output: Path) -> None:
    config, partial = json.loads((folder / "config.json").read_bytes()), output.with_suffix(".part")
    writer = gguf.GGUFWriter(partial, "llama")
    describe(writer, config, folder)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    head, eight_bit = config["hidden_size"] // config["num_attention_heads"], gguf.GGMLQuantizationType.Q8_0
    for source, values in tensors(folder / "model.safetensors"):
        name = names.get_name(source, try_suffixes=[".weight"])
        if "attn_q." in name or "attn_k." in name:
            # Transformers rotates a head's two halves against each other, and llama.cpp its neighbouring rows.
            values = values.reshape(-1, 2, head // 2, values.shape[1]).swapaxes(1, 2).reshape(values.shape)
        if values.ndim == 1:
            writer.add_tensor(name, values)
        else:
            writer.add_tensor(name, gguf.quants.quantize(values, eight_bit), raw_dtype=eight_bit)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    partial.rename(output)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
