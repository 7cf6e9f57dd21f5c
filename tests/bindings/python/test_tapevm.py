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


def test_models_keep_their_own_weights(engine, tmp_path):
    two, hundred = (
        compiled(f"w = param([{scale}, 0.0])\nexport fn f(x: f32[2]) -> y {{ y = sum(w * x) }}")
        for scale in (2.0, 100.0)
    )
    takes_w = compiled("export fn f(w: f32[1]) -> y { y = sum(w) }")

    def results(on):
        return [on.run(tape, x=[1, 0])["y"].numpy().item() for tape in (two, hundred)]

    assert results(engine) == [2, 100]
    assert engine.run(takes_w, w=[7])["y"].numpy() == 7
    assert (results(engine), engine["w"].numpy()[0], engine[hundred, "w"].numpy()[0]) == ([2, 100], 2, 100)
    with tapevm.Engine("cpu") as saved:
        saved["w"] = np.array([50, 0], np.float32)
        saved.save_tensors(tmp_path / "w")
    engine.load(hundred, tmp_path / "w")
    engine["w"] = [3, 0]
    assert results(engine) == results(engine.fork()) == [3, 50]


def test_partial_weights_give_a_warning(engine, tmp_path):
    engine["count"] = np.float32(5)
    engine.save_tensors(tmp_path / "w")
    del engine["count"]
    tape = compiled(COUNTING)
    with pytest.raises(tapevm.Error, match="missing: w"):
        engine.load(tape, tmp_path / "w")
    with pytest.warns(match="missing: w"):
        engine.load(tape, tmp_path / "w", partial=True)
    with pytest.warns(match="missing: w"):
        compiled(COUNTING, weights=tmp_path / "w", partial=True)
    assert engine.run(tape, x=[[1, 0]])["y"].numpy().tolist() == [[6, 7]]


def test_a_weight_that_one_run_replaces_is_unchanged_on_other_forks(engine):
    tape = compiled("w = param([1.0, 2.0])\nexport fn f() -> y { y = sum(w) }")
    engine.load(tape)
    replacing, plain = engine.fork(), engine.fork()
    results = set()
    thread = threading.Thread(
        target=lambda: results.update(replacing.run(tape, w=[50, 50])["y"].numpy().item() for _ in range(300))
    )
    thread.start()
    seen = {plain.run(tape)["y"].numpy().item() for _ in range(300)}
    thread.join()
    assert (seen, results, replacing.run(tape)["y"].numpy()) == ({3}, {100}, 3)


ENDINGS = {
    "fork": """
        engine.run(tape, x=-1.0)
        if (child := os.fork()) == 0:
            assert engine.run(tape, x=-2.0)["y"].numpy() == -2
            engine.close()
        else:
            assert os.waitpid(child, 0)[1] == 0""",
    "daemon": """
        def serve(own, x):
            while True:
                own.run(tape, x=x)
                started.set()
        engine.load(tape)
        started = threading.Event()
        for x in (1.0, -1.0):
            threading.Thread(target=serve, args=(engine.fork(), x), daemon=True).start()
        started.wait()""",
    "interrupt": """
        signal.signal(signal.SIGINT, signal.default_int_handler)
        engine.load(tape)
        threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            engine.run(tape, x=1.0)
        except KeyboardInterrupt:
            assert engine.run(tape, x=-1.0)["y"].numpy() == -1
        else:
            raise AssertionError""",
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_the_process_ends_cleanly(ending):
    script = f"""if True:
        import os, signal, threading, tapevm
        tape = tapevm.compile("t.tl", text="export fn f(x: f32[]) -> y {{ y = x; while y > 0 {{ y += 1 }} }}")
        engine = tapevm.Engine("cpu", threads=4){ENDINGS[ending]}"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=60)


def test_the_command_reads_a_saved_tape(tmp_path):
    compiled(COUNTING).save(tmp_path / "m.tape")
    shown = subprocess.check_output(
        [sys.executable, "-m", "tapevm", "inspect", tmp_path / "m.tape"], text=True
    )
    assert "main(x: f32[n, 2])" in shown


def test_pytorch_tensors_go_in_and_out_with_no_copy(engine):
    import torch

    x = torch.arange(1 << 20, dtype=torch.float32, device=engine.device)
    # There is room for the result, but not for a copy of the input as well.
    with tapevm.Engine(engine.device, memory_limit=6 << 20) as tight:
        result = tight.run(compiled("export fn f(x: f32[1048576]) -> (y) { y = 2 * x }"), x=x)["y"]
    first, second = torch.from_dlpack(result), torch.from_dlpack(result)
    assert (first.data_ptr(), first.device) == (second.data_ptr(), x.device)
    assert torch.equal(first, 2 * x)


def test_a_tape_is_one_autograd_node(engine):
    import torch
    from tapevm.torch import function

    a = torch.tensor([1.0, 2.0], device=engine.device, requires_grad=True)
    b = torch.tensor([[3.0, 0.0], [4.0, 0.0]], device=engine.device, requires_grad=True)
    (function(engine, compiled(SQUARES))(a, b[:, 0]) * 10).sum().backward()
    assert a.grad.tolist() == [60, 160]
    assert b.grad.tolist() == [[10, 0], [40, 0]]


def test_backward_draws_the_mask_that_forward_drew(engine):
    import torch
    from tapevm.torch import function

    tape = compiled("""
        export fn train(x: f32[64]) -> (y) { y = dropout(x, 0.5) }
        export fn train_backward(x: f32[64], grad_y: f32[64]) -> (grad_x) {
          grad_x = grad(sum(train(x) * grad_y), x)
        }
        export fn backward(grad_y: f32[64]) -> (grad_x) { grad_x = train(grad_y) }""")
    dropped = function(engine, tape, "train", "train_backward")
    x = torch.ones(64, device=engine.device, requires_grad=True)
    first, second = dropped(x), dropped(x)
    (first + 10 * second).sum().backward()
    assert torch.equal(x.grad, first + 10 * second)
    assert not torch.equal(first, second) and not torch.equal(dropped(x), second)
    with pytest.raises(tapevm.Error, match="only one of"):
        function(engine, tape, "train", "backward")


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
