"""The library against PyTorch where it is not smooth: kinks, ties, infinities, NaN, integers, ignored labels.

Each row is compared in its value and in two derivatives. A derivative may be anything where PyTorch has NaN.
"""

import itertools
import math

import pytest
import tapevm
import torch
import torch.nn.functional as F

INF, NAN = math.inf, math.nan
POINTS = [-INF, -800, -30, -2, -1, -0.5, 0, 0.5, 1, 2, 2.5, 30, 800, INF, NAN]
PAIRS = list(itertools.product([-INF, -2, -1, 0, 0.5, 1, 2, 3, INF, NAN], repeat=2))
ROWS = [
    [2, 2, 2],
    [0, 0, 0],
    [1, 3, 3],
    [0, 2, 5],
    [0, 0, 4],
    [-1, 700, 800],
    [-INF, 1, 2],
    [-INF, -INF, -INF],
    [1, INF, 2],
    [1, NAN, 2],
]


def named(names, *modules):
    return [
        (name, next(getattr(each, name) for each in modules if hasattr(each, name))) for name in names.split()
    ]


UNARY = [
    (f"{name}(x)", peer)
    for name, peer in named(
        "abs square reciprocal sqrt rsqrt exp expm1 log log1p erf floor ceil trunc round "
        "isnan isinf isfinite sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh "
        "relu leaky_relu elu gelu silu mish softplus sigmoid",
        torch,
        F,
    )
] + [
    ("gelu(x, 'tanh')", lambda x: F.gelu(x, approximate="tanh")),
    ("sign(x)", lambda x: x.sign().where(~x.isnan(), NAN)),
    ("elu(x, 0.5)", lambda x: F.elu(x, 0.5)),
    ("clamp(x, 1, 2)", lambda x: x.clamp(1, 2)),
    ("clamp(x, 2, 1)", lambda x: x.clamp(2, 1)),
    ("clamp(x, max = 0.5)", lambda x: x.clamp(max=0.5)),
    ("x ** 0", lambda x: x**0),
    ("x ** 2", lambda x: x**2),
    ("x ** 1.5", lambda x: x**1.5),
    ("2 ** x", lambda x: 2**x),
    ("x / 2", lambda x: x / 2),
    ("masked_fill(x, x > 1, 7)", lambda x: x.masked_fill(x > 1, 7)),
]

BINARY = [
    (f"{name}(x, y)", peer) for name, peer in named("minimum maximum atan2 fmod remainder pow", torch)
] + [
    ("x / y", torch.div),
    ("x // y", lambda x, y: torch.div(x, y, rounding_mode="floor")),
    ("clamp(x, y)", lambda x, y: x.clamp(y)),
    ("clamp(x, max = y)", lambda x, y: x.clamp(max=y)),
    ("clamp(x, y, 2.5)", lambda x, y: x.clamp(y, torch.tensor(2.5))),
    ("mse_loss(x, y, 'none')", lambda x, y: F.mse_loss(x, y, reduction="none")),
    ("l1_loss(x, y, 'none')", lambda x, y: F.l1_loss(x, y, reduction="none")),
]

LABELS = [0, -100, 2, 1, -100, 1, 1, -100, -100, -100]
ALONG_ROWS = [
    (f"{name}(x, 1)", lambda x, peer=peer: peer(x, 1))
    for name, peer in named("sum mean amax amin argmax argmin logsumexp cumsum softmax log_softmax", torch)
] + [
    ("masked_mean(x[:6], x[:6] > 1)", lambda x: x[:6][x[:6] > 1].mean()),
    ("any(x, 1)", lambda x: x.bool().any(1)),
    ("all(x, 1)", lambda x: x.bool().all(1)),
    ("max(x, 1)", lambda x: x.max(1)[0]),
    ("min(x, 1)", lambda x: x.min(1)[0]),
    ("max(x[:5])", lambda x: x[:5].max()),
    ("min(x[:5])", lambda x: x[:5].min()),
    ("prod(x[:6], 1)", lambda x: x[:6].prod(1)),
    ("var(x[:6], 1)", lambda x: x[:6].var(1, correction=0)),
    ("std(x, 1)", lambda x: x.std(1, correction=0)),
    ("std(x, 1, correction = 1)", lambda x: x.std(1)),
    ("sort(x)[0]", lambda x: x.sort(stable=True)[0]),
    ("argsort(x, 1, true)", lambda x: x.argsort(dim=1, descending=True, stable=True)),
    ("searchsorted(x[3], x[:9])", lambda x: torch.searchsorted(x[3], x[:9])),
    ("tril(x)", torch.tril),
    ("triu(x, -6)", lambda x: x.triu(-6)),
    ("layer_norm(x, 3)", lambda x: F.layer_norm(x, [3])),
    ("rms_norm(x, 3)", lambda x: F.rms_norm(x, [3], eps=1e-6)),
    ("group_norm(x[:, none], 1)", lambda x: F.group_norm(x[:, None], 1)),
    ("batch_norm(x[:6].T, none, none)", lambda x: F.batch_norm(x[:6].T, None, None, training=True)),
    ("max_pool1d(x[none, :7], 2, 1)", lambda x: F.max_pool1d(x[None, :7], 2, 1)),
    (
        "max_pool2d(x[none, none], 2, 1, 1)[:, :, :7]",
        lambda x: F.max_pool2d(x[None, None], 2, 1, 1)[:, :, :7],
    ),
    ("avg_pool1d(x[none], 2, 1)", lambda x: F.avg_pool1d(x[None], 2, 1)),
    ("global_avg_pool(x[none])", lambda x: F.adaptive_avg_pool1d(x[None], 1)[..., 0]),
    ("global_max_pool(x[none])", lambda x: F.adaptive_max_pool1d(x[None], 1)[..., 0]),
    ("embedding(tensor([1, 3, 3, 9]), x, -7)", lambda x: F.embedding(torch.tensor([1, 3, 3, 9]), x, -7)),
    ("cross_entropy(x[:6], x[:6] * 0 + 0.25)", lambda x: F.cross_entropy(x[:6], x[:6] * 0 + 0.25)),
    (
        "cross_entropy(x[:2], tensor([-100, -100]))",
        lambda x: F.cross_entropy(x[:2], torch.tensor([-100, -100])),
    ),
    (
        "cross_entropy(x[:3], u8([1, 2, 1]), ignore_index = 1)",
        lambda x: F.cross_entropy(x[:3], torch.tensor([1, 2, 1]), ignore_index=1),
    ),
]
ALONG_ROWS += [
    (
        f"{name}(x, tensor({LABELS}), '{reduction}')",
        lambda x, peer=peer, reduction=reduction: peer(x, torch.tensor(LABELS), reduction=reduction),
    )
    for name, peer in named("cross_entropy nll_loss", F)
    for reduction in ("none", "mean", "sum")
]


def run(body, outputs, inputs):
    kinds = {torch.float64: "f64", torch.int64: "i64", torch.uint8: "u8"}
    signature = ", ".join(f"{name}: {kinds[x.dtype]}{list(x.shape)}" for name, x in inputs.items())
    tape = tapevm.compile("test.tl", text=f"export fn f({signature}) -> ({', '.join(outputs)}) {{ {body} }}")
    results = tapevm.Engine("cpu").run(tape, **inputs)
    return {name: torch.from_dlpack(results[name]) for name in outputs}


def weights_like(x):
    """Unequal, so that the terms of a softmax do not cancel."""
    return (torch.arange(x.numel(), dtype=torch.float64) % 3 + 1).reshape(x.shape)


def slope(y, x):
    if not y.requires_grad:
        return torch.zeros_like(x)
    return torch.autograd.grad(y, x, weights_like(y), create_graph=True, materialize_grads=True)[0]


def check(expression, peer, orders=2, **inputs):
    inputs = {name: torch.tensor(x, dtype=torch.float64) for name, x in inputs.items()}
    leaves = {name: x.clone().requires_grad_() for name, x in inputs.items()}
    expected = {"value": peer(*leaves.values())}
    body = "fn slope(y, x) { return grad(sum(y * reshape(arange(y.size) % 3 + 1, y.shape)), x) }\n"
    body += f"value = {expression}\n"
    for name, leaf in leaves.items() if expected["value"].is_floating_point() else ():
        for result, of in [(f"d{name}", "value"), (f"dd{name}", f"d{name}")][:orders]:
            expected[result] = slope(expected[of], leaf)
            body += f"{result} = slope({of}, {name})\n"
    points, value = torch.stack(list(inputs.values())), expected["value"]
    has_value = ~points.isnan().any(0) & (~value.isnan() if value.shape == points.shape[1:] else True)
    for name, actual in run(body, expected, inputs).items():
        wanted = expected[name].detach()
        if name != "value":
            # At an infinity, only the first derivative counts.
            defined = has_value & ~wanted.isnan() & (points.isfinite().all(0) | (name[:2] != "dd"))
            actual, wanted = actual.where(defined, 0), wanted.where(defined, 0)
        torch.testing.assert_close(
            actual,
            wanted,
            rtol=1e-7,
            atol=1e-7,
            equal_nan=True,
            msg=lambda text, name=name, actual=actual, wanted=wanted: f"{name}: {text}\n{actual}\n{wanted}",
        )


def each_of(rows):
    return pytest.mark.parametrize(("expression", "peer"), rows, ids=[row[0] for row in rows])


@each_of(UNARY)
def test_function_of_one(expression, peer):
    check(expression, peer, x=POINTS)


@each_of(BINARY)
def test_function_of_two(expression, peer):
    check(expression, peer, x=[x for x, _ in PAIRS], y=[y for _, y in PAIRS])


@each_of(ALONG_ROWS)
def test_function_of_rows(expression, peer):
    check(expression, peer, x=ROWS)


@pytest.mark.parametrize(
    ("name", "points", "orders"),
    [
        ("binary_cross_entropy", [0, 1], 1),
        ("binary_cross_entropy", [0.25, 0.99], 2),
        ("binary_cross_entropy_with_logits", [-800, -1, 0, 1, 40, 800], 2),
    ],
)
def test_binary_cross_entropy(name, points, orders):
    x, y = zip(*itertools.product(points, [0, 0.5, 1]), strict=True)
    check(f"{name}(x, y, 'none')", lambda x, y: getattr(F, name)(x, y, reduction="none"), orders, x=x, y=y)


@each_of(UNARY + BINARY + ALONG_ROWS)
def test_integers_give_pytorchs_result_or_that_of_floats(expression, peer):
    """Where PyTorch refuses integers Tape may too, but it never rounds or wraps what floats would give."""
    x = torch.tensor([[1, 2, 3], [5, 1, 4], [3, 3, 1], [1, 2, 6], [7, 2, 2]] * 2, dtype=torch.uint8)
    inputs = {"x": x, "y": x.flip(1)} if (expression, peer) in BINARY else {"x": x}
    of_floats = peer(*(each.double() for each in inputs.values()))
    try:
        expected = peer(*inputs.values())
    except (RuntimeError, NotImplementedError):
        expected = None
    try:
        actual = run(f"value = {expression}", ["value"], inputs)["value"].double()
    except tapevm.Error:
        assert expected is None or not torch.allclose(expected.double(), of_floats.double(), equal_nan=True)
        return
    candidates = [of_floats] if expected is None else [of_floats, expected]
    assert any(torch.allclose(actual, each.double(), 1e-5, 1e-5, equal_nan=True) for each in candidates), (
        actual
    )
