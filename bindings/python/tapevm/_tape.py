"""Compiled programs."""

import json
import os
import warnings
from collections.abc import Mapping
from pathlib import Path

from . import _native

StrPath = str | os.PathLike[str]


class Tape:
    """A compiled program, as bytes or in a file. It belongs to no device."""

    def __init__(self, source: bytes | Path) -> None:
        self._source = source

    def __bytes__(self) -> bytes:
        return self._source if isinstance(self._source, bytes) else self._source.read_bytes()

    def save(self, path: StrPath) -> None:
        """Writes the tape. The file appears whole or not at all."""
        draft = Path(f"{os.fspath(path)}.{os.getpid()}.part")
        try:
            draft.write_bytes(bytes(self))
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def assignments(values: Mapping[str, object] | None) -> list[str]:
    return [
        f"{name}={value if isinstance(value, str) else json.dumps(value)}"
        for name, value in (values or {}).items()
    ]


def report_left_out(lines: list[str]) -> None:
    """Warns the caller's caller of what `partial` did not load."""
    if lines:
        warnings.warn("\n  ".join(["the weights were loaded in part:", *lines]), stacklevel=3)


def load(path: StrPath) -> Tape:
    """The tape in a file, which is mapped and checked when an engine first uses it."""
    return Tape(Path(path).resolve(strict=True))


def compile(
    path: StrPath,
    *,
    text: str | None = None,
    weights: StrPath = "",
    partial: bool = False,
    config: Mapping[str, object] | None = None,
    settings: Mapping[str, object] | None = None,
    bounds: Mapping[str, int] | None = None,
    quantize: str = "",
) -> Tape:
    """Compiles the .tl file or ONNX model at `path`, or `text` as if it were there.

    Each of `settings` must name a `const`, and each of `bounds` a `dim`. A folder of `weights` sets constants
    too, and the keys of `config` override it. With `partial`, weights that do not match give a warning.
    `quantize` is as the tool's flag, with commas between rules: "int4,lm_head.*=none".
    """
    config_text = "" if config is None else json.dumps(dict(config))
    compiled, left_out = _native.compile(
        os.fspath(path),
        text,
        os.fspath(weights),
        config_text,
        assignments(settings),
        assignments(bounds),
        partial,
        quantize,
    )
    report_left_out(left_out)
    return Tape(compiled)
