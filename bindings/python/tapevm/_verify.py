"""Checks a device against the CPU."""

import json
import os
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from . import _native
from ._engine import Engine
from ._tape import StrPath, Tape, assignments, load
from ._weights import Weights, path_of


def verify(
    subject: Tape | StrPath,
    function: str = "",
    *,
    device: str = "auto",
    inputs: Mapping[str, Any] | None = None,
    expected: Mapping[str, Any] | None = None,
    weights: Weights = "",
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
    module: Any = None,
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """As `tape verify --json`, on a Tape or on the path of a source, a tape or a recorded call.

    `inputs` and `expected` are arrays on the host. The result's "passed" is the verdict.

    With a PyTorch `module`, it instead compares a tape from `from_torch` with `module(*args, **kwargs)`, and
    the result's "first_difference" names the first submodule whose result differs.
    """
    if module is not None:
        if function not in ("", "main") or inputs is not None or expected is not None:
            raise _native.Error("a module is compared with the tape's main, on `args` and `kwargs`")
        from .torch._verify import verify_module

        with Engine(device, seed=seed, tf32=tf32) as engine:
            tape = subject if isinstance(subject, Tape) else load(subject)
            engine.load(tape, weights, partial=partial)
            return verify_module(engine, tape, module, args, kwargs or {}, rtol, atol)
    with ExitStack() as files:
        folder = Path(files.enter_context(tempfile.TemporaryDirectory()))
        if isinstance(subject, Tape):
            subject.save(folder / "subject.tape")
            subject = folder / "subject.tape"
        given = (inputs or "", "" if expected is None else expected, weights)
        texts = [device, function, *(files.enter_context(path_of(each)) for each in given)]
        texts += [os.fspath(html_report), os.fspath(reproducer)]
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
