"""Layers that are recovered from their parts, narrow precision, and training an imported model."""

import json

import numpy as np
import pytest
from onnx_harness import DEVICE, Imported, model_of, random, refusal, tape

LOWEST = np.finfo(np.float32).min
NUMBERS = {
    name: np.float32(value)
    for name, value in {
        "zero": 0,
        "half": 0.5,
        "one": 1,
        "two": 2,
        "three": 3,
        "eps": 0.01,
        "hidden": -np.inf,
        "lowest": LOWEST,
        "low": -3,
        "root2": 2**0.5,
        "cubic": 0.044715,
        "slope": (2 / np.pi) ** 0.5,
    }.items()
}

HEADS = "(float[n, 2, a, 8] q, float[n, 2, b, 8] k, float[n, 2, b, 4] v, bool[n, 1, a, b] m) => (y)"
KEYS = "t = Transpose<perm = [0, 1, 3, 2]>(k)"
SCALED = f"{KEYS} u = Mul(q, half) w = Mul(t, half) p = MatMul(u, w)"
BIASED = f"{SCALED} c = Where(m, zero, hidden) s = Add(p, c)"
REGROUPED = """z = Shape(k) l = Slice(z, i2, i4) f = Concat<axis = 0>(all, l) g = Reshape(k, f)
    h = Transpose<perm = [0, 2, 1]>(g)
    o = Gather(z, swap) t = Reshape(h, o)"""


@pytest.mark.parametrize(
    ("nodes", "recovered"),
    [
        (f"{BIASED} e = Softmax(s) y = MatMul(e, v)", True),
        (f"{BIASED} e = Softmax(s) x = IsNaN(e) r = Where(x, zero, e) y = MatMul(r, v)", True),
        (
            f"{REGROUPED} p = MatMul(q, t) d = Div(p, three) s = Where(m, d, lowest) e = Softmax(s) "
            f"y = MatMul(e, v)",
            True,
        ),
        (
            f"{SCALED} c = Where(m, zero, lowest) d = Add(c, p) s = Mul(d, half) e = Softmax(s) "
            f"y = MatMul(e, v)",
            True,
        ),
        (f"{BIASED} e = Softmax<axis = 2>(s) y = MatMul(e, v)", False),
        (f"{SCALED} s = Where(m, p, low) e = Softmax(s) y = MatMul(e, v)", False),
        (f"{SCALED} e = Softmax(p) x = IsNaN(e) r = Where(x, one, e) y = MatMul(r, v)", False),
    ],
)
def test_attention_keeps_its_meaning(tmp_path, nodes, recovered):
    indices = {"i2": [2], "i4": [4], "all": [-1], "swap": [0, 1, 3, 2]}
    imported = Imported(tmp_path, model_of(f"{HEADS} {{ {nodes} }}", **NUMBERS, **indices))
    assert (" attention (" in imported.text()) == recovered
    for batch, queries, keys in [(1, 1, 3), (2, 5, 7)]:
        mask = random(batch, 1, queries, keys) > -0.5
        mask[0, 0, 0] = False
        imported.check(
            q=random(batch, 2, queries, 8), k=random(batch, 2, keys, 8), v=random(batch, 2, keys, 4), m=mask
        )


def test_attention_without_heads_is_differentiated_through_its_bias(tmp_path):
    model = model_of(
        """(float[n, a, 4] q, float[n, 1, a] m) => (y) {
            t = Transpose<perm = [0, 2, 1]>(q) p = MatMul(q, t) s = Add(p, m) e = Softmax(s)
            y = MatMul(e, q) }"""
    )
    imported, q, m = Imported(tmp_path, model), random(2, 3, 4) / 2, random(2, 1, 3)
    assert " attention (" in imported.text()
    imported.check(q=q, m=m)
    (tmp_path / "main.tl").write_text(
        """import "model.onnx" as net
        export fn f(q: f32[2, 3, 4], m: f32[2, 1, 3]) -> (dm) { dm = grad(sum(net(q, m)), m) }"""
    )
    tape("compile", tmp_path / "main.tl", "-o", imported.path)
    powers = np.exp(q @ q.transpose(0, 2, 1) + m)
    shares, totals = powers / powers.sum(-1, keepdims=True), q.sum(-1)[:, None]
    expected = (shares * (totals - (shares * totals).sum(-1, keepdims=True))).sum(1, keepdims=True)
    np.testing.assert_allclose(imported.run(q=q, m=m)["dm"], expected, atol=1e-5)


def norm(centre_axis=-1, spread_axis=-1, power="two"):
    return f"""m = ReduceMean<axes = [{centre_axis}]>(x) d = Sub(x, m) p = Pow(d, {power})
        v = ReduceMean<axes = [{spread_axis}]>(p)
        e = Add(v, eps) s = Sqrt(e) y = Div(d, s)"""


RMS = "p = Mul(x, x) v = ReduceMean<axes = [-1]>(p) e = Add(v, eps) s = Sqrt(e)"
ERF = "a = Div(x, root2) b = Erf(a) c = Add(b, one)"
TANH = """a = Pow(x, three) b = Mul(a, cubic) c = Add(x, b) d = Mul(c, slope) e = Tanh(d) f = Add(e, one)
    g = Mul(x, half) y = Mul(g, f)"""


# The last column is an instruction that only the spelt-out form has.
@pytest.mark.parametrize(
    ("nodes", "recovered", "trace"),
    [
        (norm(), True, " sqrt "),
        (norm("1, 2", "1, 2"), True, " sqrt "),
        (norm(centre_axis=1), True, " sqrt "),
        (norm(spread_axis=1), False, " sqrt "),
        (norm(power="zero"), False, " sqrt "),
        (f"{RMS} r = Reciprocal(s) y = Mul(x, r)", True, " sqrt "),
        (f"{RMS} r = Div(one, s) y = Mul(r, x)", True, " sqrt "),
        (f"{RMS} r = Div(two, s) y = Mul(r, x)", False, " sqrt "),
        (f"{ERF} d = Mul(x, c) y = Mul(d, half)", True, " quotient "),
        (f"{ERF} d = Mul(half, c) y = Mul(x, d)", True, " quotient "),
        (f"{ERF} d = Mul(x, c) y = Mul(d, two)", False, " quotient "),
        (TANH, True, " tanh "),
        (TANH.replace("cubic", "eps"), False, " tanh "),
    ],
)
def test_norms_and_gelu_keep_their_meaning(tmp_path, nodes, recovered, trace):
    imported = Imported(tmp_path, model_of(f"(float[n, 3, 5] x) => (y) {{ {nodes} }}", 13, **NUMBERS))
    assert (trace not in imported.text()) == recovered
    imported.check(x=random(2, 3, 5))


@pytest.mark.parametrize(("precision", "step"), [("f16", 2**-10), ("bf16", 2**-7)])
def test_narrow_precision_keeps_the_interface_and_a_mask_of_the_lowest_float(tmp_path, precision, step):
    model = model_of(
        """(float[n, 8, 4, 4] x, float[n, 1, 16] m) => (y) {
            a = Conv<pads = [1, 1, 1, 1]>(x, kernel, bias) r = Relu(a)
            b = MaxPool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(r) t = Reshape(b, rows)
            q = Transpose<perm = [0, 2, 1]>(t)
            p = MatMul(q, t) c = Sub(one, m) d = Mul(c, lowest) s = Add(p, d) e = Softmax(s)
            f = MatMul(e, q) y = MatMul(f, w) }""",
        kernel=random(8, 8, 3, 3) / 16,
        bias=random(8) / 4,
        rows=[0, 8, 16],
        w=random(8, 3),
        **NUMBERS,
    )
    imported = Imported(tmp_path, model, "--precision", precision)
    assert imported.signature.endswith("(y: f32[n, 16, 3])")
    tensors = json.loads(tape("inspect", imported.path, "--json", "--dim", "n=1"))["tensors"]
    assert {each["dtype"] for each in tensors} == {precision}
    inputs = {"x": random(2, 8, 4, 4), "m": np.float32(random(2, 1, 16) > 0)}
    actual, expected = imported.run(**inputs)["y"], imported.expected(**inputs)["y"]
    assert 0 < np.linalg.norm(actual - expected) < 2 * step * np.linalg.norm(expected)
    assert np.isfinite(imported.run(x=inputs["x"], m=np.zeros((2, 1, 16)))["y"]).all()


def test_a_weight_that_does_not_fit_is_refused(tmp_path):
    model = model_of("(float[n, 2] x) => (y) { y = MatMul(x, w) }", w=np.float32([[1], [1e6]]))
    assert "initializer 'w': the value" in refusal(tmp_path, model, "--precision", "f16")


CLASSIFIER = model_of(
    """(float[n, 1, 4, 4] images) => (logits) {
        a = Conv<pads = [1, 1, 1, 1]>(images, kernel)
        b = BatchNormalization(a, gain, shift, centre, spread) c = Tanh(b)
        d = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(c) e = Flatten(d)
        logits = Gemm<transB = 1>(e, w, forward) }""",
    kernel=random(3, 1, 3, 3),
    gain=np.ones(3, np.float32),
    shift=random(3),
    centre=random(3) / 4,
    spread=np.float32([1, 2, 3]),
    w=random(2, 12),
    forward=random(2),
)

TRAINER = """
import optim
import "model.onnx" as net
dim batch <= 256
opt = optim.AdamW(net, lr = 0.03)

export fn train_step(x: f32[batch, 1, 4, 4], labels: i64[batch]) -> (loss) {
  loss = cross_entropy(net(images = x), labels)
  opt.step(grad(loss, net))
}

export fn slope(x: f32[batch, 1, 4, 4]) -> (dx) { dx = grad(sum(net(x)), x) }
"""


def test_a_source_differentiates_and_fine_tunes_a_model(tmp_path):
    imported = Imported(tmp_path, CLASSIFIER)
    (tmp_path / "trainer.tl").write_text(TRAINER)
    trainer, data, checkpoint = (
        tmp_path / "trainer.tape",
        tmp_path / "data.npz",
        tmp_path / "tuned.safetensors",
    )
    tape("compile", tmp_path / "trainer.tl", "-o", trainer)
    x = random(128, 1, 4, 4)
    labels = np.int64(x.sum((1, 2, 3)) > 0)
    np.savez(data, x=x, labels=labels)

    tape("run", trainer, "slope", "-i", data, "-o", tmp_path / "dx.npy", "--device", DEVICE)
    step = np.float32(np.roll(x, 1, 0) * 1e-3)
    above, below = (imported.expected(images=x + side * step)["logits"].sum(1) for side in (1, -1))
    predicted = (np.load(tmp_path / "dx.npy") * step).sum((1, 2, 3))
    assert np.median(np.abs((above - below) / 2 / predicted - 1)) < 1e-3

    tape(
        "train",
        trainer,
        "-i",
        data,
        "--batch",
        32,
        "--epochs",
        40,
        "--checkpoint",
        checkpoint,
        "--device",
        DEVICE,
    )
    before, after = (
        imported.run(*flags, images=x)["logits"].argmax(1) for flags in [(), ("--weights", checkpoint)]
    )
    assert (before == labels).mean() < 0.7 and (after == labels).mean() > 0.9
    saved = checkpoint.read_bytes()
    names = json.loads(saved[8 : 8 + int.from_bytes(saved[:8], "little")])
    assert {name.split(".")[-1] for name in names if name.startswith("opt.")} & {
        "gain",
        "centre",
        "forward",
    } == {"gain", "forward"}


def test_an_error_in_an_imported_model_shows_the_call_and_the_node(tmp_path):
    (tmp_path / "model.onnx").write_bytes(CLASSIFIER.SerializeToString())
    (tmp_path / "main.tl").write_text(
        'import "model.onnx" as net\nexport fn f(x: f32[1, 1, 6, 6]) -> (y) { y = net(x) }'
    )
    message = tape("compile", tmp_path / "main.tl", "-o", tmp_path / "main.tape", status=2)
    assert "main.tl:2:" in message and "node 'logits' (Gemm)" in message and "27 and 12" in message
