"""Runs an ONNX file with Tape and with ONNX Runtime."""

import argparse
import subprocess
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

TAPE = Path(__file__).resolve().parent.parent / "build/bin/tape"
TOLERANCE = 1e-4
Inputs = dict[str, Any]


def largest_error(path: Path, runs: list[Inputs], device: str) -> float:
    """Relative to the largest magnitude in each output."""
    tape, given, got = (path.with_suffix(suffix) for suffix in (".tape", ".in.npz", ".out.npz"))
    subprocess.run([TAPE, "compile", path, "-o", tape, "--json"], check=True, stdout=subprocess.DEVNULL)
    session = onnxruntime.InferenceSession(path)
    errors = []
    for inputs in runs:
        np.savez(given, **inputs)
        subprocess.run([TAPE, "run", tape, "-i", given, "-o", got, "--device", device], check=True)
        for output, expected in zip(session.get_outputs(), session.run(None, inputs), strict=True):
            actual = np.load(got)[output.name]
            assert actual.shape == expected.shape, (output.name, actual.shape, expected.shape)
            if not np.array_equal(actual, expected):
                errors.append(np.abs(actual - expected).max() / np.abs(expected).max())
    return float(np.max(errors, initial=0))


def options_for(description: str | None, models: Iterable[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="*", default=list(models))
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--folder", type=Path, default=Path("build/onnx-models"))
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    return options
