"""Checks a device against the CPU."""

import json
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from . import _native
from ._engine import Engine
from ._tape import StrPath, Tape, assignments


def _saved(arrays: Mapping[str, Any] | None, path: Path) -> str:
    if arrays is None:
        return ""
    with Engine("cpu") as engine:
        for name, array in arrays.items():
            engine[name] = array
        engine.save_tensors(path)
    return str(path)


def verify(
    subject: Tape | StrPath,
    function: str = "",
    *,
    device: str = "auto",
    inputs: Mapping[str, Any] | None = None,
    expected: Mapping[str, Any] | None = None,
    weights: StrPath = "",
    partial: bool = False,
    dimensions: Mapping[str, int] | None = None,
    settings: Mapping[str, object] | None = None,
    quantize: str = "",
    seed: int = 0,
    rtol: float = 0,
    atol: float = 0,
    steps: int = 0,
    tf32: bool = False,
    html_report: StrPath = "",
    reproducer: StrPath = "",
) -> dict[str, Any]:
    """As `tape verify --json`, on a Tape or on the path of a source, a tape or a recorded call.

    `inputs` and `expected` are arrays on the host. The result's "passed" is the verdict.
    """
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if isinstance(subject, Tape):
            subject.save(folder / "subject.tape")
            subject = folder / "subject.tape"
        arrays = [_saved(inputs or None, folder / "inputs"), _saved(expected, folder / "expected")]
        texts = [device, function, *arrays, *(os.fspath(path) for path in (weights, html_report, reproducer))]
        report = _native.verify(
            os.fspath(subject),
            [*texts, quantize],
            assignments(dimensions),
            assignments(settings),
            seed,
            rtol,
            atol,
            steps,
            tf32,
            partial,
        )
    return dict(json.loads(report))
