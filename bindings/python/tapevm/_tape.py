"""Compiled programs."""

import json
import os
import warnings
from collections.abc import Mapping
from pathlib import Path

from . import _native
from ._weights import Weights, path_of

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


def _config_text(config: Mapping[str, object] | StrPath | None) -> str:
    if config is None or isinstance(config, Mapping):
        return "" if config is None else json.dumps(dict(config))
    path = Path(config) / "config.json" if Path(config).is_dir() else Path(config)
    try:
        return json.dumps(json.loads(path.read_bytes()))
    except (OSError, ValueError) as error:
        raise _native.Error(f"cannot read the config {path}: {error}") from error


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
    weights: Weights = "",
    partial: bool = False,
    config: Mapping[str, object] | StrPath | None = None,
    settings: Mapping[str, object] | None = None,
    bounds: Mapping[str, int] | None = None,
    quantize: str = "",
    constants: Weights = "",
) -> Tape:
    """Compiles the .tl file or ONNX model at `path`, or `text` as if it were there.

    Each of `settings` must name a `const`, and each of `bounds` a `dim`. A folder of `weights` sets constants
    too, and the keys of `config` override it. `weights` may also be a state dict, and `config` a JSON file or
    a folder with a config.json. With `partial`, weights that do not match give a warning.
    `quantize` is as the tool's flag, with commas between rules: "int4,lm_head.*=none". `constants` has arrays
    that replace the inputs of their names, as `--const` does.
    """
    with path_of(weights) as stored, path_of(constants or "") as fixed:
        compiled, left_out = _native.compile(
            os.fspath(path),
            text,
            stored,
            _config_text(config),
            assignments(settings),
            assignments(bounds),
            partial,
            quantize,
            fixed,
        )
    report_left_out(left_out)
    return Tape(compiled)
