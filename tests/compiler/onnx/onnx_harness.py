"""Writes small ONNX models, and runs them with the `tape` command and with ONNX Runtime."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

TAPE = os.environ.get("TAPE_TOOL", Path(__file__).resolve().parents[3] / "build/bin/tape")
DEVICE = "cuda" if "cuda" in os.environ.get("TAPE_REQUIRE_DEVICE", "") else "cpu"


def random(*shape, dtype=np.float32):
    return np.random.default_rng([len(shape), *shape]).standard_normal(shape).astype(dtype)


def model_of(text, opset=18, ir_version=10, **initializers):
    """`text` is a graph in ONNX's text syntax, without its name, and then any functions."""
    model = onnx.parser.parse_model(
        f'<ir_version: {ir_version}, opset_import: ["": {opset}, "my": 1]> g {text}'
    )
    for name, value in initializers.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), name))
    return model


def tape(*arguments, status=0):
    """Gives what it prints, or its message if it is meant to fail."""
    result = subprocess.run([TAPE, *map(str, arguments)], capture_output=True, text=True, errors="replace")
    assert result.returncode == status, result.stderr + result.stdout
    return result.stderr if status == 2 else result.stdout


class Imported:
    def __init__(self, folder, model, *flags):
        self.folder, self.model, self.path = folder, model, folder / "model.tape"
        self.source = folder / "model.onnx"
        self.source.write_bytes(model.SerializeToString())
        self.signature = json.loads(tape("compile", self.source, "-o", self.path, "--json", *flags))[
            "functions"
        ][0]

    def run(self, *flags, status=0, **inputs):
        given, got = self.folder / "in.npz", self.folder / "out.npz"
        np.savez(given, **inputs)
        flags += ("-i", given) if inputs else ()
        message = tape("run", self.path, "-o", got, "--device", DEVICE, *flags, status=status)
        return message if status else dict(np.load(got))

    def expected(self, **inputs):
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level = 3
        session = onnxruntime.InferenceSession(self.source, options)
        return dict(
            zip([each.name for each in session.get_outputs()], session.run(None, inputs), strict=True)
        )

    def check(self, **inputs):
        inputs = {name: np.asarray(value) for name, value in inputs.items()}
        actual = self.run(**inputs)
        for name, expected in self.expected(**inputs).items():
            np.testing.assert_allclose(
                actual[name], expected, rtol=1e-4, atol=1e-5, strict=True, err_msg=name
            )

    def text(self):
        return tape("dis", self.path, "--no-weights")


def refusal(folder, model, *flags):
    (folder / "model.onnx").write_bytes(model if isinstance(model, bytes) else model.SerializeToString())
    message = tape("compile", folder / "model.onnx", "-o", folder / "model.tape", *flags, status=2)
    assert not (folder / "model.tape").exists()
    return message
