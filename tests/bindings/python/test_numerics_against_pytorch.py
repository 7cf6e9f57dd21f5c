"""Shapes, statistics, resampling, losses, linalg and fft against NumPy and PyTorch, with two derivatives.

A size that is a letter is symbolic, so that one tape serves any value of it.
"""

import itertools
import math

import numpy as np
import pytest
import tapevm
import torch
import torch.nn.functional as F
from test_edges_against_pytorch import named

SIZES = {"n": 5, "m": 11, "k": 3}
IMAGE, VOLUME, LOGITS = (2, 3, 7, "m"), (2, 4, 5, 6, 4), ("n", 4)
LABELS, WEIGHTS = [3, 0, -100, 3, 1], [0.5, 2.0, 1.0, 3.0]
labels, weights = torch.tensor(LABELS), torch.tensor(WEIGHTS, dtype=torch.float64)


def flat(*tensors):
    return torch.cat([each.flatten() for each in tensors])


SHAPES = [
    ("roll(x, 2)", lambda x: x.roll(2), (3, 4)),
    ("roll(x, [-7, 1], [0, -1])", lambda x: x.roll([-7, 1], [0, -1]), ("n", 4)),
    ("roll(x, tensor(-2), 1) + roll(x, 4, 1)", lambda x: x.roll(-2, 1) + x, (3, 4)),
    ("tile(x, 2, 1, 3)", lambda x: x.tile(2, 1, 3), ("n", 2)),
    ("tile(x, [2])", lambda x: x.tile(2), (3, 2)),
    ("stack(meshgrid(x, y))", lambda x, y: torch.stack(torch.meshgrid(x, y, indexing="ij")), ("n",), (3,)),
    (
        "stack(meshgrid([x, y, x], indexing = 'xy'))",
        lambda x, y: torch.stack(torch.meshgrid(x, y, x, indexing="xy")),
        (2,),
        (3,),
    ),
    ("pad(x, [(0, 0), (2, 1), (0, 3)], 1.5)", lambda x: F.pad(x, (0, 3, 2, 1), value=1.5), (2, 4, "n")),
    *[
        (
            f"pad(x, [(0, 0), (2, 1), (0, 3)], mode = '{ours}')",
            lambda x, mode=mode: F.pad(x, (0, 3, 2, 1), mode),
            (2, 4, "n"),
        )
        for ours, mode in [("edge", "replicate"), ("reflect", "reflect"), ("wrap", "circular")]
    ],
    (
        "permute(swapaxes(moveaxis(x, 0, -1), 0, 1), 2, 0, 1)",
        lambda x: x.moveaxis(0, -1).swapaxes(0, 1).permute(2, 0, 1),
        (2, 3, "n"),
    ),
    (
        "transpose(reshape(flatten(x, 1), 6, -1), 0, 1)",
        lambda x: x.flatten(1).reshape(6, -1).transpose(0, 1),
        (2, 3, 4),
    ),
    ("squeeze(unsqueeze(flip(x, 1), -1), 0)", lambda x: x.flip(1).unsqueeze(-1).squeeze(0), (1, "n")),
    (
        "concat([cat(reversed(split(x, [1, 4], 1)), 1), broadcast_to(x[0], [2, 5])])",
        lambda x: torch.cat([x.roll(-1, 1), x[0].expand(2, 5)]),
        (3, 5),
    ),
    ("chunk(x, 3, 1)[2]", lambda x: x.chunk(3, 1)[2], (2, 8)),
    ("repeat_interleave(x, 2, 0)", lambda x: x.repeat_interleave(2, 0), ("n", 2)),
    ("unfold(narrow(x, 1, 1, 6), 1, 3, 2)", lambda x: x.narrow(1, 1, 6).unfold(1, 3, 2), (2, 8)),
    ("slice_scatter(x, y, 1, 2)", lambda x, y: x.slice_scatter(y, 1, 2, 4), (3, 5), (3, 2)),
    ("take(x, [[7, 0], [7, 3]])", lambda x: x.take(torch.tensor([[7, 0], [7, 3]])), (3, 4)),
    ("take_along_axis(x, argmin(x, 1, true))", lambda x: x.take_along_dim(x.argmin(1, True), 1), ("n", 4)),
    (
        "index_add(index_select(x, 0, [2, 2, 0]), 0, tensor([1, 1]), y)",
        lambda x, y: x[[2, 2, 0]].index_add(0, torch.tensor([1, 1]), y),
        (3, 4),
        (2, 4),
    ),
    (
        "scatter(x, 1, tensor([[2, 0], [1, 3]]), y)",
        lambda x, y: x.scatter(1, torch.tensor([[2, 0], [1, 3]]), y),
        (2, 4),
        (2, 2),
    ),
    (
        "merge_heads(flip(split_heads(x, 2), 1))",
        lambda x: x.unflatten(-1, (2, 3)).flip(-2).flatten(-2),
        (2, "n", 6),
    ),
]

NUMERICS = [
    (
        "log2(abs(x)) + log10(abs(y)) * exp2(x)",
        lambda x, y: x.abs().log2() + y.abs().log10() * x.exp2(),
        ("n",),
        ("n",),
    ),
    ("fma(x, y, clip(x, -1, 0.5))", lambda x, y: x * y + x.clip(-1, 0.5), (9,), (9,)),
    (
        "add(negative(x), multiply(subtract(x, y), quotient(x, y)))",
        lambda x, y: -x + (x - y) * (x / y),
        (4,),
        (4,),
    ),
    ("where(x > y, x * y, sin(y))", lambda x, y: torch.where(x > y, x * y, y.sin()), (3, 4), (4,)),
    ("outer(x, y)", torch.outer, ("n",), (3,)),
    ("dot(x, y)", torch.dot, ("n",), ("n",)),
    (
        "dot(x, y) * dot(2, x[0, 0])",
        lambda x, y: torch.tensordot(x, y, ([1], [1])) * 2 * x[0, 0],
        (2, 3),
        (4, 3, 5),
    ),
    (
        "linear(matmul(x, y), x.T[:2], y[0, :2])",
        lambda x, y: F.linear(x @ y, x.T[:2], y[0, :2]),
        (3, 4),
        (4, 3),
    ),
    *[
        (f"diag(x, {k})", lambda x, k=k: x.diag(k), shape)
        for k in (0, 2, -1, 9)
        for shape in [("n",), ("n", 4)]
    ],
    ("diagonal(x, 1, -1, 0)", lambda x: x.diagonal(1, -1, 0), (4, 2, "n")),
    ("diag_embed(x, -2)", lambda x: x.diag_embed(-2), (2, "k")),
    ("trace(x * x)", lambda x: (x * x).diagonal().sum(), ("n", 3)),
    *[
        (f"norm(x, {p}, 1)", lambda x, p=p: torch.linalg.vector_norm(x, p, 1), (3, "n"))
        for p in (2, 1, 0, 3, 0.5, -1, math.inf, -math.inf)
    ],
    ("norm(x)", torch.norm, (3, 4)),
    ("norm(x, axis = [0, 2], keepdims = true)", lambda x: x.norm(dim=(0, 2), keepdim=True), (3, 4, 2)),
    ("normalize(x) + normalize(x, 1, 0)", lambda x: F.normalize(x) + F.normalize(x, 1, 0), ("n", 4)),
    ("median(x * x)", lambda x: (x * x).quantile(0.5), ("n", 4)),
    ("median(x, 0, true)", lambda x: x.median(0, True)[0], ("n", 4)),
    *[
        (
            f"quantile(x, {q}, 1, {str(keep).lower()}, '{how}')",
            lambda x, q=q, keep=keep, how=how: x.quantile(
                torch.tensor(q, dtype=x.dtype), 1, keep, interpolation=how
            ),
            shape,
        )
        for how in ("linear", "lower", "higher", "nearest", "midpoint")
        for q, keep, shape in [(0.3, False, (3, 8)), ([0.0, 0.25, 0.5, 1.0], True, (3, "m"))]
    ],
    ("quantile(x, sigmoid(y))", lambda x, y: x.quantile(y.sigmoid()), (3, 4), (5,)),
    (
        "bincount(tensor([1, 4, 1, 0]), x, 6)",
        lambda x: x.new_zeros(6).index_add(0, torch.tensor([1, 4, 1, 0]), x),
        (4,),
    ),
    ("cumprod(x, 1)", lambda x: x.cumprod(1), (3, "m")),
    ("cumprod(x * (x > -0.5))", lambda x: (x * (x > -0.5)).flatten().cumprod(0), (3, 4)),
    ("diff(x * x) + diff(x, 2, 0)[0, 1:]", lambda x: (x * x).diff() + x.diff(2, 0)[0, 1:], (3, "n")),
    (
        "jacobian(fn(v) { return tanh(v @ x.T) }, x)",
        lambda x: torch.func.jacrev(lambda v: (v @ x.T).tanh())(x),
        (2, 3),
    ),
    (
        "jacobian(fn(v) { return cumsum(sin(v)) * v }, x)",
        lambda x: torch.func.jacrev(lambda v: v.sin().cumsum(0) * v)(x),
        ("m",),
    ),
    (
        "jacobian(fn(v) { return grad(logsumexp(v), v) }, x)",
        lambda x: torch.func.hessian(lambda v: v.logsumexp(0))(x),
        (9,),
    ),
    ("checkpoint(fn(v) { return sin(v * v) }, x)", lambda x: (x * x).sin(), (3,)),
    ("masked_select(x * x, x > 0)", lambda x: (x * x).masked_select(x > 0), ("n", 3)),
    ("nonzero(x > 0) * x[0, :2]", lambda x: (x > 0).nonzero() * x[0, :2], ("n", 3)),
    ("detach(x) * x", lambda x: x.detach() * x, (3,)),
    ("custom_gradient(exp, fn(g, y, x) { return g * y }, x)", torch.exp, (3,)),
    ("external('twice', fn(v) { return 2 * v * v }, x)", lambda x: 2 * x * x, (3,)),
    ("scan(fn(c, v) { return c * v, c * v }, ones(2, dtype = f64), x)[1]", lambda x: x.cumprod(0), ("n", 2)),
    ("all_reduce(x) * broadcast_from(x) + all_gather(x)[rank()] * ranks()", lambda x: x * x + x, (3,)),
    ("dropout(x, 0.5, false)", lambda x: F.dropout(x, 0.5, False), (3,)),
]

IMAGES = [
    ("conv1d(x, y, none, 2, 1)", lambda x, y: F.conv1d(x, y, None, 2, 1), (2, 3, "m"), (4, 3, 3)),
    ("conv2d(x, y, padding = 'same')", lambda x, y: F.conv2d(x, y, padding="same"), IMAGE, (2, 3, 3, 3)),
    ("conv_transpose1d(x, y, none, 2)", lambda x, y: F.conv_transpose1d(x, y, None, 2), (2, 3, 5), (3, 2, 3)),
    (
        "conv_transpose2d(x, y, none, 2, 1)",
        lambda x, y: F.conv_transpose2d(x, y, None, 2, 1),
        (1, 3, 4, 3),
        (3, 2, 3, 2),
    ),
    (
        "conv3d(x, y, y[:, 0, 0, 0, 0], [2, 1, 2], [1, 0, 2], [1, 2, 1], 2)",
        lambda x, y: F.conv3d(x, y, y[:, 0, 0, 0, 0], (2, 1, 2), (1, 0, 2), (1, 2, 1), 2),
        VOLUME,
        (6, 2, 3, 2, 3),
    ),
    (
        "conv3d(x, y, padding = 'same')",
        lambda x, y: F.conv3d(x, y, padding="same"),
        ("k", 2, "n", 4, 3),
        (3, 2, 2, 3, 2),
    ),
    (
        "conv_transpose3d(x, y, none, [2, 3, 1], [1, 0, 1], [1, 2, 0], 2, [1, 1, 2])",
        lambda x, y: F.conv_transpose3d(x, y, None, (2, 3, 1), (1, 0, 1), (1, 2, 0), 2, (1, 1, 2)),
        (2, 4, "k", 2, 3),
        (4, 3, 3, 2, 2),
    ),
    (
        "max_pool3d(x, [3, 2, 2], 2, 1, [1, 2, 1], true)",
        lambda x: F.max_pool3d(x, (3, 2, 2), 2, 1, (1, 2, 1), True),
        VOLUME,
    ),
    (
        "max_pool3d(round(x) + (x - detach(x)), 2)",
        lambda x: F.max_pool3d(x.round() + (x - x.detach()), 2),
        VOLUME,
    ),
    ("avg_pool3d(x, 3, 2, 1, true, false)", lambda x: F.avg_pool3d(x, 3, 2, 1, True, False), VOLUME),
    ("avg_pool3d(x, 3, 2, 1, true)", lambda x: F.avg_pool3d(x, 3, 2, 1, True), VOLUME),
    (
        "adaptive_avg_pool1d(x, 4) * adaptive_max_pool1d(x, 4)",
        lambda x: F.adaptive_avg_pool1d(x, 4) * F.adaptive_max_pool1d(x, 4),
        (2, 3, "m"),
    ),
    ("adaptive_avg_pool2d(x, [9, 1])", lambda x: F.adaptive_avg_pool2d(x, (9, 1)), IMAGE),
    ("adaptive_max_pool2d(x, [none, 3])", lambda x: F.adaptive_max_pool2d(x, (None, 3)), IMAGE),
    (
        "adaptive_avg_pool3d(x, [3, 2, 4]) * adaptive_max_pool3d(x, [3, 2, 4])",
        lambda x: F.adaptive_avg_pool3d(x, (3, 2, 4)) * F.adaptive_max_pool3d(x, (3, 2, 4)),
        VOLUME,
    ),
    *[
        (
            f"interpolate(x, {size}, {scale}, '{mode}', {corners})".lower(),
            lambda x, rest=(size, scale, mode, corners or None): F.interpolate(x, *rest),
            IMAGE,
        )
        for mode, corners in [
            ("nearest", False),
            ("nearest-exact", False),
            ("area", False),
            *itertools.product(["bilinear", "bicubic"], [False, True]),
        ]
        for size, scale in [([10, 4], None), (None, [1.5, 0.75])]
    ],
    (
        "interpolate(x, 1, mode = 'linear', align_corners = true)",
        lambda x: F.interpolate(x, 1, mode="linear", align_corners=True),
        (2, 3, 5),
    ),
    (
        "interpolate(x, scale_factor = 2, mode = 'trilinear')",
        lambda x: F.interpolate(x, scale_factor=2, mode="trilinear"),
        (1, 2, 3, 2, "k"),
    ),
    *[
        (
            f"interpolate(x, [9, 4], mode = '{mode}', antialias = true)",
            lambda x, mode=mode: F.interpolate(x, (9, 4), mode=mode, antialias=True),
            (2, 3, 7, 13),
        )
        for mode in ("bilinear", "bicubic")
    ],
    *[
        (
            f"affine_grid(x, [2, 1, 3, 4], {str(corners).lower()})",
            lambda x, corners=corners: F.affine_grid(x, [2, 1, 3, 4], corners),
            (2, 2, 3),
        )
        for corners in (False, True)
    ],
]

# PyTorch has no second derivative of these.
SAMPLING = [
    *[
        (
            f"grid_sample(x, y, '{mode}', '{edge}', {str(corners).lower()})",
            lambda x, y, rest=(mode, edge, corners): F.grid_sample(x, y, *rest),
            IMAGE,
            (2, 4, "n", 2),
        )
        for mode in ("bilinear", "nearest", "bicubic")
        for edge in ("zeros", "border", "reflection")
        for corners in (False, True)
    ],
    ("grid_sample(x, y)", lambda x, y: F.grid_sample(x, y, align_corners=False), VOLUME, (2, 3, 2, 2, 3)),
    # Every point lies on an element, as where a spatial transformer starts.
    *[
        (
            f"grid_sample(x, round(y) + (y - detach(y)), 'bilinear', '{edge}', true)",
            lambda x, y, edge=edge: F.grid_sample(x, y.round() + (y - y.detach()), "bilinear", edge, True),
            (1, 2, 5, 3),
            (1, 6, 6, 2),
        )
        for edge in ("zeros", "border")
    ],
]

LOSSES = [
    (
        ours.format(reduction),
        lambda *inputs, peer=peer, reduction=reduction: peer(*inputs, reduction),
        *shapes,
    )
    for reduction in ("mean", "sum", "none")
    for ours, peer, *shapes in [
        ("huber_loss(x, y, '{}', 0.7)", lambda x, y, r: F.huber_loss(x, y, r, 0.7), LOGITS, LOGITS),
        (
            "smooth_l1_loss(x, y, '{}', 0.7)",
            lambda x, y, r: F.smooth_l1_loss(x, y, reduction=r, beta=0.7),
            LOGITS,
            LOGITS,
        ),
        (
            "kl_div(x, softmax(y), '{}')",
            lambda x, y, r: F.kl_div(x, y.softmax(-1), reduction=r),
            LOGITS,
            LOGITS,
        ),
        (
            "kl_div(x, y, '{}', true)",
            lambda x, y, r: F.kl_div(x, y, reduction=r, log_target=True),
            LOGITS,
            LOGITS,
        ),
        (
            f"cross_entropy(x, tensor({LABELS}), '{{}}', weight = {WEIGHTS})",
            lambda x, r: F.cross_entropy(x, labels, weights, reduction=r),
            (5, 4),
        ),
        (
            f"cross_entropy(x, tensor({LABELS}), '{{}}', label_smoothing = 0.2)",
            lambda x, r: F.cross_entropy(x, labels, reduction=r, label_smoothing=0.2),
            (5, 4),
        ),
        (
            f"cross_entropy(x, tensor({LABELS}), '{{}}', weight = {WEIGHTS}, label_smoothing = 0.2)",
            lambda x, r: F.cross_entropy(x, labels, weights, reduction=r, label_smoothing=0.2),
            (5, 4),
        ),
        (
            f"cross_entropy(x, softmax(y, 1), '{{}}', weight = {WEIGHTS}, label_smoothing = 0.2)",
            lambda x, y, r: F.cross_entropy(x, y.softmax(1), weights, reduction=r, label_smoothing=0.2),
            ("n", 4, 2),
            ("n", 4, 2),
        ),
        (
            f"nll_loss(x, tensor({LABELS}), '{{}}', weight = {WEIGHTS})",
            lambda x, r: F.nll_loss(x, labels, weights, reduction=r),
            (5, 4),
        ),
        (
            f"binary_cross_entropy(sigmoid(x), f64(x > 1), '{{}}', {WEIGHTS})",
            lambda x, r: F.binary_cross_entropy(x.sigmoid(), (x > 1).double(), weights, reduction=r),
            LOGITS,
        ),
        (
            f"binary_cross_entropy_with_logits(x, sigmoid(y), '{{}}', {WEIGHTS}, {WEIGHTS[::-1]})",
            lambda x, y, r: F.binary_cross_entropy_with_logits(
                x, y.sigmoid(), weights, reduction=r, pos_weight=weights.flip(0)
            ),
            LOGITS,
            LOGITS,
        ),
    ]
] + [
    (
        "kl_div(x, detach(relu(y)), 'batchmean')",
        lambda x, y: F.kl_div(x, y.relu().detach(), reduction="batchmean"),
        LOGITS,
        LOGITS,
    )
]


def definite(x):
    return x @ x.mT + torch.eye(x.shape[-1])


# Up to 8 columns are unrolled, and more are a loop.
LINALG = [
    row
    for size in (3, "m")
    for row in [
        ("linalg.solve(x, y)", torch.linalg.solve, (2, 1, size, size), (3, size, 2)),
        ("linalg.solve(x, y)", torch.linalg.solve, (2, size, size), (size,)),
        (
            "linalg.solve_triangular(exp(x), y, true)",
            lambda x, y: torch.linalg.solve_triangular(x.exp(), y, upper=True),
            (size, size),
            (size, 2),
        ),
        (
            "linalg.solve_triangular(exp(x), y, false)",
            lambda x, y: torch.linalg.solve_triangular(x.exp(), y, upper=False),
            (size, size),
            (size, 2),
        ),
        ("linalg.inv(x)", torch.linalg.inv, ("k", size, size)),
        ("linalg.det(x)", torch.linalg.det, (4, size, size)),
        ("stack(linalg.slogdet(x))", lambda x: torch.stack(torch.linalg.slogdet(x)), (4, size, size)),
        (
            "linalg.cholesky(x @ x.mT + eye(len(x[0])))",
            lambda x: torch.linalg.cholesky(definite(x)),
            (2, size, size),
        ),
        (
            "linalg.cholesky(x @ x.mT + eye(len(x)), true)",
            lambda x: torch.linalg.cholesky(definite(x), upper=True),
            (size, size),
        ),
        ("cat([flatten(part) for part in linalg.qr(x)])", lambda x: flat(*torch.linalg.qr(x)), (2, 13, size)),
    ]
] + [
    ("cat([flatten(part) for part in linalg.qr(x)])", lambda x: flat(*torch.linalg.qr(x)), (3, 5)),
    (
        "cat([flatten(part) for part in linalg.qr(x, 'complete')])",
        lambda x: flat(*torch.linalg.qr(x, "complete")),
        (4, 4),
    ),
]


def through_complex(transform, *settings):
    def peer(x):
        y = transform(x if transform is torch.fft.rfft else torch.view_as_complex(x), *settings)
        return torch.view_as_real(y.resolve_conj()) if y.is_complex() else y

    return peer


FFT = [
    (f"fft.{name}(x, {n}, {axis}, '{norm}')".lower(), through_complex(peer, n, axis, norm), (6, "m", 2))
    for name, peer in named("fft ifft rfft irfft", torch.fft)
    for n, axis, norm in [(None, -1, "backward"), (9, 0, "ortho"), (4, 1, "forward")]
]

KINDS = {torch.float64: "f64", torch.float32: "f32", torch.int64: "i64"}
HEAD = "import fft\nimport linalg\nimport nn\nimport optim\n" + "".join(
    f"dim 1 <= {name} <= 40\n" for name in SIZES
)


def run(body, outputs, inputs=None, shapes=None):
    inputs = inputs or {}
    shapes = shapes or [x.shape for x in inputs.values()]
    signature = ", ".join(
        f"{name}: {KINDS[x.dtype]}[{', '.join(map(str, shape))}]"
        for (name, x), shape in zip(inputs.items(), shapes, strict=True)
    )
    text = f"{HEAD}export fn f({signature}) -> ({', '.join(outputs)}) {{\n{body}\n}}"
    results = tapevm.Engine("cpu", threads=1).run(tapevm.compile("test.tl", text=text), **inputs)
    return {name: torch.from_dlpack(results[name]) for name in outputs}


def value_of(expression, **inputs):
    return run(f"value = {expression}", ["value"], inputs)["value"]


def slopes(y, leaves):
    factors = (torch.arange(y.numel()) % 3 + 1).reshape(y.shape).double()
    if not y.requires_grad:
        return flat(*map(torch.zeros_like, leaves))
    return flat(*torch.autograd.grad(y, leaves, factors, create_graph=True, materialize_grads=True))


def check(expression, peer, shapes, orders):
    torch.manual_seed(0)
    inputs = {
        name: torch.randn([SIZES.get(size, size) for size in shape], dtype=torch.float64)
        for name, shape in zip("xy", shapes, strict=False)
    }
    leaves = [x.clone().requires_grad_() for x in inputs.values()]
    expected = {"d0": peer(*leaves)}
    body = f"d0 = {expression}\n"
    for order in range(orders):
        expected[f"d{order + 1}"] = slopes(expected[f"d{order}"], leaves)
        total = f"sum(d{order} * reshape(arange(d{order}.size) % 3 + 1, d{order}.shape))"
        body += f"d{order + 1} = cat([flatten(g) for g in grad({total}, [{', '.join(inputs)}])])\n"
    for name, actual in run(body, expected, inputs, shapes).items():
        wanted = expected[name].detach()
        scale = max(1, wanted.abs().max().item()) if wanted.numel() else 1
        torch.testing.assert_close(
            actual, wanted, rtol=1e-7, atol=1e-9 * scale, msg=lambda text, name=name: f"{name}: {text}"
        )


def each_of(rows):
    return pytest.mark.parametrize("row", rows, ids=[row[0] for row in rows])


@each_of(SHAPES + NUMERICS + IMAGES + LOSSES + LINALG + FFT)
def test_value_and_two_derivatives(row):
    check(row[0], row[1], row[2:], 2)


@each_of(SAMPLING)
def test_value_and_gradient(row):
    check(row[0], row[1], row[2:], 1)


EDGES = [-math.inf, -2, 0, 3, math.inf, math.nan]
ANGLES = np.arange(4)[:, None] * 10000.0 ** -(np.arange(0, 6, 2) / 6)
TURNED = np.exp(1j * ANGLES) * (np.arange(6)[::2] + 1j * np.arange(6)[1::2])
BITS = np.array([5, -3, 12])

# These have no gradient, or are about values at the edges.
VALUES = [
    ("cat([zeros(2), ones(1), full([2], 7.0)])", [0, 0, 1, 7, 7]),
    (
        "cat([zeros_like(eye(2)), ones_like(eye(2)), full_like(eye(2), 3), eye(2)])",
        np.vstack([np.full((2, 2), n) for n in (0, 1, 3)] + [np.eye(2)]),
    ),
    ("bitcast(f32([1.5, -0.0]), i32) // 65536", np.float32([1.5, -0.0]).view(np.int32) // 65536),
    ("cat(unique(tensor([3, 1, 3, 7]), true, true))", np.hstack(np.unique([3, 1, 3, 7], False, True, True))),
    ("arange(1, 2, 0.25)", np.arange(1, 2, 0.25)),
    *[
        (f"linspace({a}, {b}, {count}, f64)", np.linspace(a, b, count))
        for a, b, count in [(0.1, 0.7, 7), (3, -1, 1), (0, 1, 0)]
    ],
    ("linspace(0, 10, 4, i64)", np.linspace(0, 10, 4, dtype=np.int64)),
    ("astype(tensor([1.7, -1.7]), i64)", np.array([1.7, -1.7]).astype(np.int64)),
    ("floor(log2(2.0 ** arange(-126, 128)))", np.arange(-126, 128)),
    ("floor(log10(tensor([1, 10, 100, 1000, 1000000, 999])))", [0, 1, 2, 3, 6, 2]),
    (
        "[log2(8), log10(1000), exp2(3), log2(0), log2(inf), log2(-1)]",
        [3, 3, 8, -math.inf, math.inf, math.nan],
    ),
    *[
        (f"f64(nan_to_num({name}({EDGES})))", torch.tensor(EDGES, dtype=kind).nan_to_num().double())
        for name, kind in [
            ("f64", torch.float64),
            ("f32", torch.float32),
            ("f16", torch.half),
            ("bf16", torch.bfloat16),
        ]
    ],
    (f"nan_to_num(tensor({EDGES}), 1, 8, -8)", np.nan_to_num(EDGES, nan=1, posinf=8, neginf=-8)),
    ("median(tensor([[1, 9, 4, 2], [3, nan, 1, 2], [inf, 1, inf, inf]]), 1)", [3, math.nan, math.inf]),
    ("median(tensor([1, 2, 4, 9]))", np.median([1, 2, 4, 9])),
    ("quantile(tensor([[1, nan, 2], [1, inf, 2]]), 0.5, 1)", [math.nan, 2]),
    ("quantile(tensor([9007199254740993, 1, 9007199254740995]), 0.5, interpolation = 'lower') - 2 ** 53", 1),
    ("bincount(u8([1, 4, 1, 0]), minlength = 6)", np.bincount([1, 4, 1, 0], minlength=6)),
    ("cumprod(u8([200, 200, 3]))", np.cumprod([200, 200, 3])),
    ("diff(tensor([true, true, false]))", np.diff([True, True, False])),
    ("dot(tensor([1, 2]), tensor([3, 4]))", np.dot([1, 2], [3, 4])),
    ("one_hot(tensor([2, 0]), 3)", F.one_hot(torch.tensor([2, 0]), 3)),
    ("fn(x) { return grad(norm(x) + norm(x, 3) + sum(normalize(x, 2, 0)), x) }(zeros(2))", [1e12, 1e12]),
    (
        "fn(a) { return grad(linalg.det(a), a) }(f64([[0, 1, 2], [0, 3, 4], [0, 5, 7]]))",
        [[1, 0, 0], [3, 0, 0], [-2, 0, 0]],
    ),
    ("fn(a) { return grad(linalg.det(a), a) }(f64([[1, 2], [2, 4]]))", [[4, -2], [-2, 1]]),
    ("stack(linalg.slogdet(tensor([[1, 2], [2, 4]])))", np.linalg.slogdet([[1, 2], [2, 4]])),
    (
        "cat(linalg.qr(f64([[0, 1], [0, 2], [0, 2]]), 'complete'), 1)",
        np.hstack(np.linalg.qr([[0, 1], [0, 2], [0, 2]], "complete")),
    ),
    ("linalg.qr(tensor([[3e30], [4e30]]))[1]", [[-5e30]]),
    ("linalg.cholesky(tensor([[4, nan], [2, 2]]))", np.linalg.cholesky([[4, 2], [2, 2]])),
    ("rotary_frequencies(6)", ANGLES[1]),
    ("sinusoidal_encoding(4, 6)", np.stack([np.sin(ANGLES), np.cos(ANGLES)], -1).reshape(4, 6)),
    ("rotary(ones(4, 1) * arange(6), arange(4), interleaved = true)", TURNED.view(np.float64)),
    ("f32(autocast(bf16, matmul, [[257.0]], [[3.0]]))", (torch.tensor([[257.0]]).bfloat16() * 3).float()),
    *[
        (f"{name}(tensor({BITS.tolist()}), 3)", peer(BITS, 3))
        for name, peer in named(
            "equal not_equal less less_equal bitwise_and bitwise_or bitwise_xor "
            "left_shift right_shift floor_divide",
            np,
        )
    ],
    (f"bitwise_not(tensor({BITS.tolist()}))", ~BITS),
    (
        "[a * b + i for i, (a, b) in enumerate(zip(range(1, 7, 2), [4, 5, 6]))]"
        " + [len([1, 2]), int(-2.7), get(none, 'k', 9)]",
        [a * b + i for i, (a, b) in enumerate(zip(range(1, 7, 2), [4, 5, 6], strict=True))]
        + [2, int(-2.7), 9],
    ),
    (
        "[is_tensor(ones(1)), is_tensor(1), is_list([]), is_floating_point(arange(2)), is_training()]",
        [
            torch.is_tensor(torch.ones(1)),
            torch.is_tensor(1),
            True,
            torch.arange(2).is_floating_point(),
            False,
        ],
    ),
    (
        "[optim.grad_norm([tensor([3.0]), tensor([[4.0]])])]",
        [torch.nn.utils.get_total_norm([torch.tensor([3.0]), torch.tensor([[4.0]])])],
    ),
    ("cat(optim.clip_grad_norm([tensor([3.0]), tensor([4.0])], 2))", np.array([3, 4]) * 2 / (5 + 1e-6)),
]


@each_of(VALUES)
def test_value(row):
    actual, expected = value_of(row[0]).double().numpy(), np.asarray(row[1], np.float64)
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, rtol=2e-6, atol=1e-6)


def test_nearest_picks_pytorchs_element_at_every_size():
    x, sizes = torch.arange(21.0)[None, None], range(1, 100)
    for mode in "nearest", "nearest-exact":
        actual = value_of(f"cat([interpolate(x, size, mode = '{mode}') for size in range(1, 100)], 2)", x=x)
        assert torch.equal(actual, torch.cat([F.interpolate(x, size, mode=mode) for size in sizes], 2))


DRAWS = [
    ("rand(200, 100)", lambda x: x.uniform_()),
    ("rand_like(zeros(200, 100))", lambda x: x.uniform_()),
    ("uniform([200, 100], -2, 3)", lambda x: x.uniform_(-2, 3)),
    ("randn(200, 100)", lambda x: x.normal_()),
    ("randn_like(zeros(200, 100))", lambda x: x.normal_()),
    ("normal([200, 100], 1, 3)", lambda x: x.normal_(1, 3)),
    ("randint(-3, 4, [200, 100])", lambda x: x.random_(-3, 4)),
    ("randint(0, tensor(2 ** 40), [200, 100])", lambda x: x.random_(0, 2**40)),
    ("randint(0, 2 ** 40, [200, 100]) % 5", lambda x: x.random_(0, 5)),
    ("randint_like(zeros(200, 100), 0, 100000)", lambda x: x.random_(0, 100000)),
    ("dropout(ones(200, 100), 0.2, true)", lambda x: F.dropout(x.fill_(1), 0.2)),
    (
        "sample(ones(20000, 1) * log([0.1, 0.6, 0.3]))",
        lambda x: torch.tensor([0.1, 0.6, 0.3]).multinomial(20000, True),
    ),
    ("nn.xavier_uniform([200, 100])", torch.nn.init.xavier_uniform_),
    ("nn.xavier_normal([200, 100])", torch.nn.init.xavier_normal_),
    ("nn.kaiming_uniform([200, 100])", torch.nn.init.kaiming_uniform_),
    ("nn.kaiming_normal([200, 100])", torch.nn.init.kaiming_normal_),
]


@each_of(DRAWS)
def test_draws_have_pytorchs_distribution(row):
    """By Kolmogorov and Smirnov's test of two samples, at a level of 1 in 10,000."""
    torch.manual_seed(0)
    samples = [value_of(row[0]), row[1](torch.empty(200, 100, dtype=torch.float64))]
    ours, theirs = (each.flatten().float().sort()[0] for each in samples)
    points = torch.cat([ours, theirs])
    gap = torch.searchsorted(ours, points, right=True) - torch.searchsorted(theirs, points, right=True)
    assert gap.abs().max() / len(ours) < 2.23 * math.sqrt(2 / len(ours))


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ("linalg.solve(tensor([[1, 2], [2, 4]]), ones(2))", "solve requires that the matrix is not singular"),
        ("linalg.inv(zeros(2, 9, 9))", "inv requires that the matrix is not singular"),
        ("linalg.cholesky(tensor([[1, 2], [2, 1]]))", "positive definite"),
        ("linalg.det(ones(2, 3))", "expected square matrices"),
        ("linalg.solve(eye(2), ones(3))", "do not suit the right side"),
        ("quantile(ones(3), 1.5)", "between 0 and 1"),
        ("quantile(ones(3), tensor([0.5, 2]))", "between 0 and 1"),
        ("median(ones(0))", "at least one element"),
        ("bincount(tensor([3]), minlength = 3)", "bincount: index 3 is out of range"),
        ("randint(3, 3, [2])", "low must be below high"),
        ("interpolate(ones(1, 1, 4), 2, mode = 'bilinear')", "2 more axes, not 1"),
        ("grid_sample(ones(1, 1, 4, 4), ones(1, 2, 2, 3))", "does not hold points"),
        ("cross_entropy(ones(2, 3), tensor([0, 1]), weight = [1, 2])", "each of 3 classes"),
        ("cross_entropy(ones(2, 3), tensor([0, 3]))", "a label runs from 0 to 2"),
    ],
)
def test_bad_arguments_are_named(expression, cause):
    with pytest.raises(tapevm.Error, match=cause):
        value_of(expression)
