"""Tape's side of a case: compiled from its source, checked, and timed with `tape bench`."""

import json
import subprocess
from pathlib import Path
from typing import Any

import numpy as np
from case import Case, flags

ROOT = Path(__file__).resolve().parents[2]


def output_of(
    *command: str | Path, allowed: tuple[int, ...] = (0,), env: dict[str, str] | None = None
) -> str:
    done = subprocess.run(command, capture_output=True, text=True, cwd=ROOT, env=env)
    if done.returncode not in allowed:
        raise RuntimeError(
            f"status {done.returncode} from {' '.join(map(str, command))}: {done.stderr[-600:]}"
        )
    return done.stdout


class Subject:
    def __init__(self, tool: Path, case: Case, folder: Path, device: list[str]) -> None:
        self.tool, self.case, self.folder, self.device = tool, case, folder, device
        folder.mkdir()
        source, tape = case.source, folder / "model.tape"
        if isinstance(source, str):
            path = folder / "model.tl"
            path.write_text(source.replace("MODELS", str(ROOT / "models")))
        elif callable(source):
            path = folder / "model.onnx"
            source(path)
        else:
            path = source
        output_of(tool, "compile", path, "-o", tape, *flags("--set", case.settings), *case.options.split())
        self.call = [str(tape), *case.function.split(), "--json", *device, *(["--tf32"] if case.tf32 else [])]
        self.inputs = case.inputs() if case.inputs else {}
        if self.inputs:
            np.savez(folder / "inputs.npz", **self.inputs)
            self.call += ["-i", str(folder / "inputs.npz")]
        self.dimensions = flags("--dim", case.dimensions)

    def check(self) -> str:
        """What the result was compared with. It starts with NO if they disagree."""
        case = self.case
        if case.expected:
            output_of(self.tool, "run", *self.call, "-o", self.folder / "outputs.npz")
            actual, wanted = np.load(self.folder / "outputs.npz")["y"], case.expected(self.inputs)
            if wanted.dtype.kind != "f":
                return "PyTorch, equal" if np.array_equal(actual, wanted) else "NO: differs from PyTorch"
            error = np.linalg.norm(actual - wanted.astype("f8")) / np.linalg.norm(wanted)
            return f"{'' if error <= case.tolerance else 'NO: '}PyTorch, {error:.0e}"
        if case.checked_as:
            return (
                Subject(self.tool, case.checked_as, self.folder / "smaller", self.device).check()
                + ", smaller"
            )
        sizes = case.verify_with.split() or self.dimensions or ["--steps", "1"]
        verdict = json.loads(output_of(self.tool, "verify", *self.call, *sizes, allowed=(0, 1)))
        return "CPU" if verdict["passed"] else "NO: differs from the CPU"

    def measure(self, *more: str) -> Any:
        return json.loads(output_of(self.tool, "bench", *self.call, *self.dimensions, *more))
