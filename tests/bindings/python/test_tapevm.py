import gc
import os
import subprocess
import sys
import threading

import numpy as np
import pytest
import tapevm

COUNTING = """
const scale = 1.0
dim n <= 1024
w = param([[1.0, 2.0], [3.0, 4.0]])
count = state(0.0)
export fn main(x: f32[n, 2]) -> (y: f32[n, 2]) {
  y = scale * (x @ w) + count
  count += 1
}
"""
SQUARES = """
dim n <= 64
export fn forward(a: f32[n], b: f32[n]) -> (y) { y = a * a * b }
export fn backward(a: f32[n], b: f32[n], grad_y: f32[n]) -> (grad_a, grad_b) {
  grad_a, grad_b = grad(sum(forward(a, b) * grad_y), [a, b])
}
"""


def compiled(text, **options):
    return tapevm.compile("test.tl", text=text, **options)


@pytest.fixture(params=["cpu", "cuda"])
def engine(request):
    try:
        opened = tapevm.Engine(request.param)
    except tapevm.Error as error:
        assert request.param not in ["cpu", *os.environ.get("TAPE_REQUIRE_DEVICE", "").split(",")], error
        pytest.skip(str(error))
    with opened:
        yield opened


@pytest.mark.parametrize(
    "x",
    [
        np.array([[1, 0], [2, 1]], np.float32),
        np.array([[1, 2], [0, 1]], np.float32).T,
        np.array([[1, 2], [0, 1]], np.float32)[::-1, ::-1],
        np.array([[1, 0], [2, 1]], ">f8"),
        np.frombuffer(bytes([1, 0, 2, 1]), np.uint8).reshape(2, 2),
        [[1, 0], [2, 1]],
    ],
)
def test_takes_any_array(engine, x):
    assert engine.run(compiled(COUNTING), "main", x=x)["y"].numpy().tolist() == [[1, 2], [5, 8]]


def test_results_outlast_later_runs_and_the_engine():
    tape = compiled(COUNTING, settings={"scale": 2})
    with tapevm.Engine("cpu") as engine:
        first, second = (engine.run(tape, x=[[1, 0]])["y"] for _ in range(2))
    gc.collect()
    assert np.from_dlpack(first).tolist() == [[2, 4]]
    assert np.from_dlpack(second).tolist() == [[3, 5]]
    with pytest.raises(tapevm.Error, match="destroyed"):
        engine.run(tape, x=[[1, 0]])


def test_scalars_empties_and_narrow_floats(engine):
    tape = compiled("dim n <= 4\nexport fn f(x: f32[n]) -> (s, e) { s, e = bf16(sum(x) + 1.5), x > 0 }")
    results = engine.run(tape, x=np.zeros(0, np.float32))
    assert (results["s"].dtype, results["s"].numpy().tolist()) == ("bf16", 1.5)
    assert (results["e"].numpy().dtype, results["e"].shape) == (bool, (0,))


def test_named_tensors(engine, tmp_path):
    tape = compiled(COUNTING)
    assert engine.load(tape)["main"].inputs == {"x": ("f32", (-1, 2))}
    engine["w"] = np.eye(2)
    assert engine.run(tape, x=[[5, 6]])["y"].numpy().tolist() == [[5, 6]]
    assert list(engine) == ["count", "w"]
    engine.save_tensors(tmp_path / "state.safetensors")
    del engine["count"]
    assert "count" not in engine
    engine.load_tensors(tmp_path / "state.safetensors")
    assert engine["count"].numpy() == 1


def test_mistakes_name_their_cause(engine):
    tape = compiled(COUNTING)
    for call, cause in [
        (lambda: engine.run(tape, "mane", x=[[1, 2]]), "mane"),
        (lambda: engine.run(tape, z=[[1, 2]]), "takes the inputs"),
        (lambda: engine.run(tape, x=[1, 2]), r"must be \[n, 2\]"),
        (lambda: compiled("export fn f() -> (y) { y = sofmax(1) }"), "softmax"),
        (lambda: compiled(COUNTING, settings={"scael": 1}), "scale"),
    ]:
        with pytest.raises(tapevm.Error, match=cause):
            call()
    assert engine.run(tape, x=[[1, 0]])["y"].numpy().tolist() == [[1, 2]]


def test_threads_run_on_forks(engine):
    tape = compiled(COUNTING)
    engine.load(tape)
    results = {}

    def serve(number):
        with engine.fork() as own:
            results[number] = [own.run(tape, x=[[number, 0]])["y"].numpy()[0, 0] for _ in range(3)]

    threads = [threading.Thread(target=serve, args=(number,)) for number in range(8)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == {number: [number, number + 1, number + 2] for number in range(8)}


def test_the_command_reads_a_saved_tape(tmp_path):
    compiled(COUNTING).save(tmp_path / "m.tape")
    shown = subprocess.check_output(
        [sys.executable, "-m", "tapevm", "inspect", tmp_path / "m.tape"], text=True
    )
    assert "main(x: f32[n, 2])" in shown


def test_pytorch_tensors_go_in_and_out_with_no_copy(engine):
    torch = pytest.importorskip("torch")
    x = torch.arange(1 << 20, dtype=torch.float32, device=engine.device)
    # There is room for the result, but not for a copy of the input as well.
    with tapevm.Engine(engine.device, memory_limit=6 << 20) as tight:
        result = tight.run(compiled("export fn f(x: f32[1048576]) -> (y) { y = 2 * x }"), x=x)["y"]
    first, second = torch.from_dlpack(result), torch.from_dlpack(result)
    assert (first.data_ptr(), first.device) == (second.data_ptr(), x.device)
    assert torch.equal(first, 2 * x)


def test_a_tape_is_one_autograd_node(engine):
    torch = pytest.importorskip("torch")
    from tapevm.torch import function

    a = torch.tensor([1.0, 2.0], device=engine.device, requires_grad=True)
    b = torch.tensor([[3.0, 0.0], [4.0, 0.0]], device=engine.device, requires_grad=True)
    (function(engine, compiled(SQUARES))(a, b[:, 0]) * 10).sum().backward()
    assert a.grad.tolist() == [60, 160]
    assert b.grad.tolist() == [[10, 0], [40, 0]]


@pytest.mark.parametrize("name", ["jax.numpy", "cupy"])
def test_other_libraries_arrays(engine, name):
    library = pytest.importorskip(name)
    x = library.asarray([[1, 2], [0, 1]], dtype="float32").T
    if (x.__dlpack_device__()[0] == 1) != (engine.device == "cpu"):
        pytest.skip("the library's arrays are on another device")
    y = engine.run(compiled(COUNTING), x=x)["y"]
    assert library.from_dlpack(y).tolist() == [[1, 2], [5, 8]]


def test_a_recorded_call_is_verified_with_its_state(tmp_path):
    tape = compiled(COUNTING)
    x = np.array([[1, 0]], np.float32)
    with tapevm.Engine() as engine:
        engine.run(tape, x=x)
        engine.record(tmp_path / "call", tape, x=x)
    assert tapevm.verify(tmp_path / "call", expected={"y": np.array([[2, 3]], np.float32)})["passed"]
    report = tapevm.verify(tape, inputs={"x": x}, expected={"y": np.array([[2, 3]], np.float32)})
    assert [check["expected"] for check in report["checks"] if not check["passed"]] == ["expected"]


def test_a_time_limit_ends_an_endless_loop():
    tape = compiled("export fn f(x: f32[]) -> y {\n y = x\n while y > 0 { y = y + 1 }\n}")
    with tapevm.Engine(time_limit=0.05) as engine, pytest.raises(tapevm.Error, match="cancel"):
        engine.run(tape, x=np.array(1, np.float32))
