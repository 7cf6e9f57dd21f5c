"""The Python package on ONNX models."""

import numpy as np
import pytest
from onnx_harness import DEVICE, model_of

tapevm = pytest.importorskip("tapevm")


def test_a_default_is_overridden_for_one_run(tmp_path):
    model = model_of("(float[n] x, float[1] w) => (y) { y = Add(x, w) }", w=np.float32([10]))
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    tape = tapevm.compile(tmp_path / "model.onnx", bounds={"n": 2})
    with tapevm.Engine(DEVICE) as engine:
        assert engine.run(tape, x=[1, 2], w=[20])["y"].numpy().tolist() == [21, 22]
        with pytest.raises(tapevm.Error, match="'w' is f32.2."):
            engine.run(tape, x=[1, 2], w=[20, 30])
        assert engine.run(tape, x=[1, 2])["y"].numpy().tolist() == [11, 12]
