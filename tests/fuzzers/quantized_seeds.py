"""Writes small quantised files of each kind into a folder, as the fuzzer's seeds. It needs no package."""

import json
import math
import struct
import sys
from pathlib import Path

# The number of each GGUF type, with the bytes of 256 elements.
GGUF_TYPES = {0: 1024, 1: 512, 2: 144, 3: 160, 6: 176, 7: 192, 8: 272, 12: 144, 13: 176, 14: 210}
COUNTS = ["attention.head_count", "embedding_length", "feed_forward_length", "block_count", "context_length"]
LAYERS = {
    "gptq": {"qweight": ("I32", 4, 8), "qzeros": ("I32", 2, 1), "scales": ("F16", 2, 8)},
    "awq": {"qweight": ("I32", 32, 1), "qzeros": ("I32", 2, 1), "scales": ("F16", 2, 8)},
    "compressed-tensors": {
        "weight_packed": ("I32", 8, 4),
        "weight_scale": ("F16", 8, 2),
        "weight_shape": ("I32", 2),
        "weight_zero_point": ("I32", 1, 2),
        "weight_g_idx": ("I32", 32),
    },
    "fp8": {"weight": ("F8_E4M3", 8, 32), "weight_scale_inv": ("F32", 8, 2)},
}
CONTENTS = {"weight_shape": struct.pack("<2i", 8, 32), "weight_g_idx": struct.pack("<32i", *[0, 1] * 16)}


def text(string):
    return struct.pack("<Q", len(string)) + string.encode()


def gguf(architecture, kind):
    entries = [text("general.architecture") + struct.pack("<I", 8) + text(architecture)]
    entries += [text(f"{architecture}.{key}") + struct.pack("<II", 4, 1) for key in COUNTS]
    entries += [text(f"{architecture}.rope.freq_base") + struct.pack("<If", 6, 1e4)]
    entries += [text("tokenizer.ggml.tokens") + struct.pack("<IIQ", 9, 8, 1) + text("a")]
    names, size = ["token_embd.weight", "blk.0.attn_q.weight", "output_norm.weight"], 2 * GGUF_TYPES[kind]
    header = b"GGUF" + struct.pack("<IQQ", 3, len(names), len(entries)) + b"".join(entries)
    for number, name in enumerate(names):
        header += text(name) + struct.pack("<IQQIQ", 2, 256, 2, kind, number * size)
    return header + bytes(-len(header) % 32) + b"\x31" * len(names) * size


def checkpoint(method):
    config = {"quant_method": method, "bits": 4, "group_size": 16, "config_groups": {"a": {"weights": {}}}}
    header, data = {"__metadata__": {"quantization_config": json.dumps(config)}}, b""
    for name, (dtype, *shape) in LAYERS[method].items():
        content = CONTENTS.get(name, b"\x31" * math.prod(shape) * {"F8_E4M3": 1, "F16": 2}.get(dtype, 4))
        header[f"a.{name}"] = {
            "dtype": dtype,
            "shape": shape,
            "data_offsets": [len(data), len(data + content)],
        }
        data += content
    return text(json.dumps(header)) + data


for kind in GGUF_TYPES:
    Path(sys.argv[1], f"{kind}.gguf").write_bytes(gguf("llama" if kind % 2 == 0 else "gemma3", kind))
for method in LAYERS:
    Path(sys.argv[1], f"{method}.safetensors").write_bytes(checkpoint(method))
