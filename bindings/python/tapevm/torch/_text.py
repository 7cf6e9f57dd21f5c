"""Python's and PyTorch's values as the .tl language writes them."""

import math
import re
from collections.abc import Iterable

import torch

from .._native import Error

TYPES = {
    torch.float64: "f64",
    torch.float32: "f32",
    torch.float16: "f16",
    torch.bfloat16: "bf16",
    torch.int8: "i8",
    torch.int16: "i16",
    torch.int32: "i32",
    torch.int64: "i64",
    torch.uint8: "u8",
    torch.uint16: "u16",
    torch.uint32: "u32",
    torch.uint64: "u64",
    torch.bool: "bool",
}
_RESERVED = {
    "and",
    "as",
    "assert",
    "break",
    "const",
    "continue",
    "dim",
    "elif",
    "else",
    "export",
    "fn",
    "for",
}
_RESERVED |= {"if", "import", "in", "module", "not", "or", "return", "while", *TYPES.values()}


def listed(items: Iterable[str]) -> str:
    return f"[{', '.join(items)}]"


def literal(value: object) -> str:
    if value is None or isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int):
        return f"({value + 1} - 1)" if value == -(2**63) else str(value)
    if isinstance(value, float):
        return "nan" if math.isnan(value) else repr(value)
    if isinstance(value, str):
        return '"' + re.sub(r"\r\n?|\n", r"\\n", re.sub(r'[\\"]', r"\\\g<0>", value)) + '"'
    if isinstance(value, list | tuple):
        return listed(map(literal, value))
    if isinstance(value, torch.dtype) and value in TYPES:
        return TYPES[value]
    raise Error(f"Tape has nothing like {value!r}")


class Names:
    """Hands out distinct names for a source. None starts with `_`, which is left for the translation."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken = _RESERVED | set(taken)

    def new(self, wanted: str) -> str:
        name = re.sub(r"[^A-Za-z0-9]+", "_", wanted).strip("_")
        name = name if name[:1].isalpha() else f"x{name}"
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name
