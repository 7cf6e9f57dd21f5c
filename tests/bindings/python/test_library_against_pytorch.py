"""The library's functions, layers and optimizers, with their gradients, against PyTorch's in f64."""

import pytest
import tapevm
import torch

F, nn = torch.nn.functional, torch.nn

IMAGE, SEQUENCE, HEADS = (2, 4, 7, 6), (5, 3, 4), (2, 4, 5, 8)
VOLUME = (2, 2, 3, 4, 3)
INDEX = [[2, 0, 2], [1, 1, 3]]
MASK = [[True, False, True, False, True]] * 4 + [[False] * 5]


class Attention(nn.MultiheadAttention):
    def forward(self, *inputs):
        return super().forward(*inputs)[0]


class PixelLSTM(nn.Module):
    """With filters of one pixel, a ConvLSTM is an LSTM at each pixel."""

    def __init__(self):
        super().__init__()
        self.conv_ih, self.conv_hh = nn.Conv2d(2, 12, 1), nn.Conv2d(3, 12, 1, bias=False)

    def forward(self, x):
        tensors = {
            "weight_ih_l0": self.conv_ih.weight.flatten(1),
            "weight_hh_l0": self.conv_hh.weight.flatten(1),
            "bias_ih_l0": self.conv_ih.bias,
            "bias_hh_l0": torch.zeros_like(self.conv_ih.bias),
        }
        pixels = x.movedim(2, -1)
        y = torch.func.functional_call(nn.LSTM(2, 3).double(), tensors, pixels.flatten(1, 3))[0]
        return [y.unflatten(1, pixels.shape[1:4]).movedim(-1, 2)]


FUNCTIONS = [
    ("x[[1, 0], :, [-1, 2]]", IMAGE, lambda x: x[[1, 0], :, [-1, 2]]),
    ("x[0, :, [1, 2]]", IMAGE, lambda x: x[0, :, [1, 2]]),
    (f"gather(x, 1, tensor({INDEX}))", (3, 4), lambda x: x.gather(1, torch.tensor(INDEX))),
    (
        f"scatter_add(x, 1, tensor({INDEX}), x * x)",
        (2, 4),
        lambda x: x.scatter_add(1, torch.tensor(INDEX), (x * x)[:, :3]),
    ),
    ("x[x[..., 0] > 0]", IMAGE, lambda x: x[x[..., 0] > 0]),
    ("masked_select(x, x[0] > 0)", IMAGE, lambda x: x.masked_select(x[0] > 0)),
    ("nonzero(x > 1) * sum(x)", IMAGE, lambda x: (x > 1).nonzero() * x.sum()),
    (
        "unique(round(x), false, true)[1] * sum(x)",
        IMAGE,
        lambda x: x.detach().round().unique(return_counts=True)[1] * x.sum(),
    ),
    ("cumsum(x, 2)", IMAGE, lambda x: x.cumsum(2)),
    ("topk(x, 3, 2, false)[0]", IMAGE, lambda x: x.topk(3, 2, False)[0]),
    ("einsum('abcd,aecd->eb', x, x * x)", IMAGE, lambda x: torch.einsum("abcd,aecd->eb", x, x * x)),
    ("einsum('...ii', x)", (2, 3, 3), lambda x: torch.einsum("...ii", x)),
    (
        "max_pool2d(round(x), 3, 2, 1) * max_pool2d(x, 3, 2, 1)",
        IMAGE,
        lambda x: F.max_pool2d(x.round(), 3, 2, 1) * F.max_pool2d(x, 3, 2, 1),
    ),
    ("max_pool2d(relu(x), 2, 3, 1, 2, true)", IMAGE, lambda x: F.max_pool2d(x.relu(), 2, 3, 1, 2, True)),
    ("avg_pool2d(x, 3, 2, 1, true)", IMAGE, lambda x: F.avg_pool2d(x, 3, 2, 1, True)),
    ("avg_pool2d(x, 3, 2, 1, true, false)", IMAGE, lambda x: F.avg_pool2d(x, 3, 2, 1, True, False)),
    ("im2col(x, (3, 2), 2, 1, 2)", IMAGE, lambda x: F.unfold(x, (3, 2), 2, 1, 2)),
    ("col2im(x, (4, 5), 2)", (2, 12, 12), lambda x: F.fold(x, (4, 5), 2)),
    (
        "scaled_dot_product_attention(x, x[:, :2] * 2, x[:, 2:], is_causal = true)",
        HEADS,
        lambda x: F.scaled_dot_product_attention(x, x[:, :2] * 2, x[:, 2:], is_causal=True, enable_gqa=True),
    ),
    (
        f"scaled_dot_product_attention(x, x, x * x, tensor({str(MASK).lower()}))",
        HEADS,
        lambda x: F.scaled_dot_product_attention(x, x, x * x, torch.tensor(MASK)),
    ),
    (
        "binary_cross_entropy(sigmoid(x), f64(x > 0.5))",
        IMAGE,
        lambda x: F.binary_cross_entropy(x.sigmoid(), (x > 0.5).double()),
    ),
    (
        "binary_cross_entropy_with_logits(x - x[0], f64(x > 0.5))",
        IMAGE,
        lambda x: F.binary_cross_entropy_with_logits(x - x[0], (x > 0.5).double()),
    ),
]

LAYERS = [
    ("Linear(4, 3)", SEQUENCE, lambda: nn.Linear(4, 3), "(x)"),
    ("LayerNorm([3, 4])", SEQUENCE, lambda: nn.LayerNorm([3, 4]), "(x)"),
    ("RMSNorm(4)", SEQUENCE, lambda: nn.RMSNorm(4, 1e-6), "(x)"),
    ("Embedding(2, 4)", SEQUENCE, lambda: nn.Embedding(2, 4), "((x[..., 0] > 0) * 1) * x"),
    ("Conv3d(2, 4, (2, 3, 2), 2, 1)", VOLUME, lambda: nn.Conv3d(2, 4, (2, 3, 2), 2, 1), "(x)"),
    (
        "ConvTranspose3d(2, 4, 2, 2, groups = 2)",
        VOLUME,
        lambda: nn.ConvTranspose3d(2, 4, 2, 2, groups=2),
        "(x)",
    ),
    ("BatchNorm(2)", VOLUME, lambda: nn.BatchNorm3d(2), "(x)"),
    (
        "MultiheadAttention(4, 2)",
        SEQUENCE,
        lambda: Attention(4, 2, batch_first=True),
        "(x, x[:, 1:] * 2, x[:, 1:])",
    ),
    ("ConvLSTM(2, 3, 1)", (3, 2, 2, 2, 4), lambda: PixelLSTM(), "(x)[0]"),
    ("Conv1d(3, 6, 2, 2, 1)", SEQUENCE, lambda: nn.Conv1d(3, 6, 2, 2, 1), "(x)"),
    (
        "Conv2d(4, 6, (2, 3), padding = 'same', dilation = (1, 2), groups = 2)",
        IMAGE,
        lambda: nn.Conv2d(4, 6, (2, 3), padding="same", dilation=(1, 2), groups=2),
        "(x)",
    ),
    ("ConvTranspose1d(3, 2, 3, 2, 1, 1)", SEQUENCE, lambda: nn.ConvTranspose1d(3, 2, 3, 2, 1, 1), "(x)"),
    (
        "ConvTranspose2d(4, 6, 3, 2, 1, 1, 2, true, 2)",
        IMAGE,
        lambda: nn.ConvTranspose2d(4, 6, 3, 2, 1, 1, 2, True, 2),
        "(x)",
    ),
    ("BatchNorm2d(4)", IMAGE, lambda: nn.BatchNorm2d(4), "(x)"),
    ("GroupNorm(2, 4)", IMAGE, lambda: nn.GroupNorm(2, 4), "(x)"),
    ("RNN(4, 6, 2, 'relu')", SEQUENCE, lambda: nn.RNN(4, 6, 2, "relu"), "(x)[0]"),
    ("GRU(4, 6, 2, bidirectional = true)", SEQUENCE, lambda: nn.GRU(4, 6, 2, bidirectional=True), "(x)[1]"),
    (
        "LSTM(4, 6, 2, batch_first = true, bidirectional = true)",
        SEQUENCE,
        lambda: nn.LSTM(4, 6, 2, batch_first=True, bidirectional=True),
        "(x)[1][1]",
    ),
    ("LSTM(4, 6, bias = false)", (140, 2, 4), lambda: nn.LSTM(4, 6, bias=False), "(x)[0]"),
    (
        "TransformerEncoderLayer(4, 2, 8, 0.0)",
        SEQUENCE,
        lambda: nn.TransformerEncoderLayer(4, 2, 8, 0.0, batch_first=True),
        "(x, None, x[:, :, 0] > 1)",
    ),
    (
        "TransformerDecoderLayer(4, 2, 8, 0.0, norm_first = true)",
        SEQUENCE,
        lambda: nn.TransformerDecoderLayer(4, 2, 8, 0.0, batch_first=True, norm_first=True),
        "(x, x[:, 1:] * 2)",
    ),
]

OPTIMIZERS = [
    ("SGD([w], 0.01, 0.9, 0.1, true)", lambda w: torch.optim.SGD([w], 0.01, 0.9, 0, 0.1, True)),
    ("Adam([w], 0.1, weight_decay = 0.1)", lambda w: torch.optim.Adam([w], 0.1, weight_decay=0.1)),
    ("AdamW([w], 0.1)", lambda w: torch.optim.AdamW([w], 0.1)),
    ("Adagrad([w], 0.1, 0.5, 0.1)", lambda w: torch.optim.Adagrad([w], 0.1, 0.5, 0.1)),
    ("RMSprop([w], 0.01)", lambda w: torch.optim.RMSprop([w], 0.01)),
    (
        "RMSprop([w], 0.01, 0.9, momentum = 0.5, centered = true)",
        lambda w: torch.optim.RMSprop([w], 0.01, 0.9, momentum=0.5, centered=True),
    ),
    ("AMSGrad([w], 0.3, (0.9, 0.5))", lambda w: torch.optim.Adam([w], 0.3, (0.9, 0.5), amsgrad=True)),
]


def check(declarations, expression, shape, peer, tensors):
    """Gives the engine. Numbers in a source, such as eps, hold at least f32's digits."""
    torch.manual_seed(0)
    x = torch.randn(shape, dtype=torch.float64, requires_grad=True)
    body = f"y = {expression}; dx = grad(sum(sin(y)), x)"
    text = f"{declarations}\nexport fn train(x: f64{list(shape)}) -> (y, dx) {{ {body} }}"
    engine, tape = tapevm.Engine("cpu"), tapevm.compile("test.tl", text=text)
    engine.load(tape)
    for name, tensor in tensors.items():
        assert engine.tensors()[name].shape == tensor.shape
        engine[name] = tensor
    results, y = engine.run(tape, x=x), peer(x)
    torch.testing.assert_close(torch.from_dlpack(results["y"]), y, rtol=1e-7, atol=1e-7)
    torch.testing.assert_close(
        torch.from_dlpack(results["dx"]), torch.autograd.grad(y.sin().sum(), x)[0], rtol=1e-7, atol=1e-7
    )
    return engine


@pytest.mark.parametrize(("expression", "shape", "peer"), FUNCTIONS, ids=[row[0] for row in FUNCTIONS])
def test_function(expression, shape, peer):
    check("", expression, shape, peer, {})


@pytest.mark.parametrize(("layer", "shape", "make", "call"), LAYERS, ids=[row[0] for row in LAYERS])
def test_layer(layer, shape, make, call):
    peer = make().double()

    def tensors():
        return {f"m.{name}": x for name, x in peer.state_dict().items() if x.is_floating_point()}

    declarations = f"import nn\nm = nn.{layer[:-1]}, dtype = f64)"
    engine = check(
        declarations,
        "m" + call.replace("None", "none"),
        shape,
        lambda x: eval("peer" + call, {"peer": peer, "x": x}),
        tensors(),
    )
    for name, tensor in tensors().items():
        torch.testing.assert_close(torch.from_dlpack(engine[name]).double(), tensor, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize(("optimizer", "make"), OPTIMIZERS, ids=[row[0] for row in OPTIMIZERS])
def test_optimizer(optimizer, make):
    step = "opt.step(optim.clip_grad_value(grad(sum(w ** 4), [w]), 9))"
    tape = tapevm.compile(
        "test.tl",
        text=f"import optim\nw = param([1.0, -2.0])\nopt = optim.{optimizer}\nexport fn f() {{ {step} }}",
    )
    engine, w = tapevm.Engine("cpu"), torch.tensor([1.0, -2.0], requires_grad=True)
    peer = make(w)
    for _ in range(8):
        engine.run(tape)
        w.grad = (4 * w.detach() ** 3).clamp(-9, 9)
        peer.step()
    torch.testing.assert_close(torch.from_dlpack(engine["w"]), w.detach())


@pytest.mark.parametrize(
    ("schedule", "make"),
    [
        ("warmup(4)", lambda optimizer: torch.optim.lr_scheduler.LinearLR(optimizer, 1 / 4, 1, 3)),
        (
            "cosine(8, final = 0.1)",
            lambda optimizer: torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 8, 0.1),
        ),
    ],
)
def test_schedule(schedule, make):
    text = f"import optim\nexport fn f() -> y {{ y = optim.{schedule}(arange(8)) }}"
    factors = tapevm.Engine("cpu").run(tapevm.compile("test.tl", text=text))["y"].numpy()
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], 1)
    peer = make(optimizer)
    for factor in factors:
        assert factor == pytest.approx(peer.get_last_lr()[0], 1e-6)
        optimizer.step()
        peer.step()


def test_a_cache_gives_what_attention_over_the_whole_sequence_does():
    x = torch.randn(HEADS)
    text = """import nn
    cache, at = nn.KVCache(2, 4, 5, 8), state(0)
    export fn f(x: f32[2, 4, 1, 8]) -> y { y = cache(x, 2 * x, x * x, at); assign(at, at + 1) }"""
    engine, tape = tapevm.Engine("cpu"), tapevm.compile("test.tl", text=text)
    steps = [torch.from_dlpack(engine.run(tape, x=item)["y"]) for item in x.split(1, 2)]
    torch.testing.assert_close(
        torch.cat(steps, 2), F.scaled_dot_product_attention(x, 2 * x, x * x, is_causal=True)
    )
    with pytest.raises(tapevm.Error, match="holds 5 positions.* a larger capacity"):
        engine.run(tape, x=x[:, :, :1])


def test_a_module_has_pytorchs_parameters_and_prints_as_python_does(capsys):
    text = """import nn
    module Net { w, scale, drop, norm = param(ones(2)), buffer(ones(3)), nn.Dropout(0.5), nn.BatchNorm1d(4) }
    net = Net()
    print("shapes", [p.shape for p in parameters(net)], 1.5)
    export fn f(x: i64[2, 1]) { print("x", net.drop(x[:, 0]), len(x)) }"""
    peer = nn.ModuleDict({"drop": nn.Dropout(0.5), "norm": nn.BatchNorm1d(4)}).eval()
    peer.w = nn.Parameter(torch.ones(2))
    peer.register_buffer("scale", torch.ones(3))
    x = torch.tensor([[3], [4]])
    tapevm.Engine("cpu").run(tapevm.compile("test.tl", text=text), x=x)
    ours = capsys.readouterr().out
    print("shapes", [list(p.shape) for p in peer.parameters()], 1.5)
    print("x", peer.drop(x[:, 0]).tolist(), len(x))
    assert ours == capsys.readouterr().out
