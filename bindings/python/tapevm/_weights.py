"""Weights as a path or as a state dict."""

import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from . import _native
from ._tensor import capsule_of

Weights = str | os.PathLike[str] | Mapping[str, Any]


@contextmanager
def path_of(weights: Weights) -> Iterator[str]:
    """The path, or that of a safetensors file with the arrays, which lasts as long as the context."""
    if not isinstance(weights, Mapping):
        yield os.fspath(weights)
        return
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "state_dict.safetensors")
        engine = _native.Engine("cpu", 0, 0, 1, False, 0)
        try:
            for name, array in weights.items():
                # A PyTorch module may save any object under this name.
                if not name.endswith("_extra_state"):
                    engine.bind(name, capsule_of(array.cpu() if hasattr(array, "cpu") else array, 0))
            engine.save_tensors(path)
        finally:
            engine.dispose()
        yield path
