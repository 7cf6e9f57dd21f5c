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


@pytest.mark.parametrize("shape", [(1,), (2,), (2, 2)])
def test_two_models_with_one_name_keep_their_own(tmp_path, shape):
    tapes = []
    for scale in (2, 100):
        model = model_of("(float[2, 2] x) => (y) { y = Mul(x, val_0) }", val_0=np.full(shape, scale, "f4"))
        (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
        tapes.append(tapevm.compile(tmp_path / "model.onnx"))
    with tapevm.Engine(DEVICE) as engine:
        assert [engine.run(tape, x=np.ones((2, 2)))["y"].numpy()[0, 0] for tape in tapes * 2] == [2, 100] * 2


def test_constants_and_computed_shapes(tmp_path):
    model = model_of("(float[n] x, int64[1] axes) => (y) { p = NonZero(x) y = Squeeze(p, axes) }")
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    tape = tapevm.compile(tmp_path / "model.onnx", constants={"axes": np.array([0])})
    with tapevm.Engine(DEVICE) as engine:
        results = [engine.run(tape, x=x)["y"] for x in ([0, 3, 4], [5, 0, 0], [0, 0, 0])]
        assert [y.shape for y in results] == [(2,), (1,), (0,)]
        assert [y.numpy().tolist() for y in results] == [[1, 2], [0], []]
