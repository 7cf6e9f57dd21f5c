"""Finds a model's files, and compiles them once."""

import functools
import hashlib
import json
import os
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import huggingface_hub

from .. import _native
from .._tape import Tape, compile, load

SOURCES = Path(__file__).parents[1] / "models"
TOKENIZER_FILES = ["*config.json", "tokenizer.json", "special_tokens_map.json", "chat_template.jinja"]
MODEL_FILES = [*TOKENIZER_FILES, "modules.json", "model*.safetensors*"]


def locate(name: str, patterns: list[str]) -> Path:
    """A local file or folder, or else the hub's folder of that name, with the files that match."""
    if Path(name).exists():
        return Path(name).absolute()
    if name.startswith(("/", ".", "~")) or name.endswith(".gguf"):
        raise ValueError(f"there is no file or folder {name}")
    try:
        return Path(huggingface_hub.snapshot_download(name, allow_patterns=patterns))
    except Exception as error:  # The hub's errors, and its HTTP client's, have no other base in common.
        raise ValueError(f"{name} is not a folder here, and the hub did not give it: {error}") from error


def read_json(path: Path) -> dict[str, Any]:
    """The object in a file, or an empty one if there is no file."""
    try:
        found = json.loads(path.read_bytes()) if path.is_file() else {}
    except ValueError as error:
        raise ValueError(f"{path} is not JSON: {error}") from error
    if not isinstance(found, dict):
        raise ValueError(f"{path} does not hold a JSON object")
    return found


def _cache_folder() -> Path | None:
    caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    chosen = os.environ.get("TAPE_CACHE_DIR", os.fspath(caches / "tape"))
    return Path(chosen) / "models" if chosen else None


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:20]


def _stamps(paths: Iterable[Path]) -> list[tuple[str, int, int, int]]:
    """The time of the last change, unlike that of modification, is new after `cp -p` too."""
    files = [(os.fspath(path), path.stat()) for path in sorted(paths) if path.is_file()]
    return [(name, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for name, stat in files]


def compiled(source: str, weights: Path, settings: Mapping[str, object], quantize: str) -> Tape:
    """A tape holds a copy of the weights, so only the latest is kept for each model and type of weight."""
    build = functools.partial(
        compile, SOURCES / source, weights=weights, settings=settings, quantize=quantize
    )
    folder = _cache_folder()
    if folder is None:
        return build()
    package = Path(_native.__file__).parent
    inputs = [weights, *weights.glob("*"), *weights.glob("*/config.json"), *SOURCES.iterdir()]
    model = _digest(os.fspath(weights), settings["precision"], quantize)
    path = folder / f"{model}-{_digest(source, settings, _stamps([*inputs, *package.glob('lib/*')]))}.tape"
    if not path.is_file():
        print("Compiling the model. Later starts will reuse the tape.", file=sys.stderr)
        tape = build()
        try:
            folder.mkdir(parents=True, exist_ok=True)
            for stale in set(folder.glob(f"{model}-*.tape")) - {path}:
                stale.unlink(missing_ok=True)
            tape.save(path)
        except OSError as error:
            print(f"warning: the tape could not be kept: {error}", file=sys.stderr)
            return tape
    return load(path)
