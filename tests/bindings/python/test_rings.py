import numpy as np
import pytest
import tapevm

SOURCE = """
dim n <= 8
w = param([1.0, 10.0])
calls = state(0)
export fn step(x: f32[n, 2], shift: u8) -> (y, count, odd) {
  calls += 1
  y, count, odd = x @ w + shift, calls + 0, calls % 2 == 1
}
"""


@pytest.fixture(params=["cpu", "cuda"])
def engine(request):
    if not any(each.id.startswith(request.param) and not each.problem for each in tapevm.devices()):
        pytest.skip(f"no {request.param} device")
    with tapevm.Engine(request.param) as opened:
        yield opened


@pytest.fixture
def ring(engine, tmp_path):
    (tmp_path / "step.tl").write_text(SOURCE)
    with engine.ring(
        tapevm.compile(tmp_path / "step.tl"), like={"x": np.zeros((1, 2))}, capacity=2
    ) as started:
        yield started


def test_a_ring_keeps_state_and_follows_new_weights(engine, ring):
    reply = ring(x=[[1, 2]], shift=3)
    assert (reply["y"].tolist(), reply["count"], reply["odd"]) == ([24], 1, True)
    engine["w"] = np.float32([2, 0])
    reply = ring(x=[[1, 2]], shift=0)
    assert (reply["y"].tolist(), reply["count"], reply["odd"]) == ([2], 2, False)
    assert (ring.info()["received"], ring.info()["valid"]) == (2, True)


def test_a_paused_ring_times_out(ring):
    ring.pause()
    for shift in (1, 2):
        ring.send(0, x=[[0, 0]], shift=shift)
    with pytest.raises(TimeoutError, match="full"):
        ring.send(0, x=[[0, 0]], shift=3)
    with pytest.raises(TimeoutError, match="no reply"):
        ring.receive(0.01)
    ring.resume()
    assert [ring.receive()["y"][0] for _ in range(2)] == [1, 2]


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"x": [[0, 0]]}, "takes the inputs"),
        ({"x": [0, 0], "shift": 0}, "shape"),
        ({"x": [[0, 0]], "shift": 300}, "do not fit"),
    ],
)
def test_a_ring_refuses_wrong_inputs(ring, inputs, message):
    with pytest.raises(tapevm.Error, match=message):
        ring.send(**inputs)


def test_an_engine_takes_its_ranks(tmp_path):
    (tmp_path / "sum.tl").write_text(
        "export fn f(x: f32[2]) -> y { y = all_gather(all_reduce(x)) * ranks() }"
    )
    with tapevm.Engine("cpu") as engine:
        engine.set_ranks(force=True)
        assert np.from_dlpack(engine.run(tapevm.compile(tmp_path / "sum.tl"), x=[1, 2])["y"]).tolist() == [
            [1, 2]
        ]
        with pytest.raises(tapevm.Error, match="global batch of 4"):
            engine.set_share(3, 2, 4)
