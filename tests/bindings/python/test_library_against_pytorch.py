"""The library's functions, layers and optimizers, with their gradients, against PyTorch's in f64."""

import pytest
import tapevm
import torch

F, nn = torch.nn.functional, torch.nn

IMAGE, SEQUENCE, HEADS = (2, 4, 7, 6), (5, 3, 4), (2, 4, 5, 8)
INDEX = [[2, 0, 2], [1, 1, 3]]
MASK = [[True, False, True, False, True]] * 4 + [[False] * 5]

FUNCTIONS = [
    ("x[[1, 0], :, [-1, 2]]", IMAGE, lambda x: x[[1, 0], :, [-1, 2]]),
    ("x[0, :, [1, 2]]", IMAGE, lambda x: x[0, :, [1, 2]]),
    (f"gather(x, 1, tensor({INDEX}))", (3, 4), lambda x: x.gather(1, torch.tensor(INDEX))),
    (
        f"scatter_add(x, 1, tensor({INDEX}), x * x)",
        (2, 4),
        lambda x: x.scatter_add(1, torch.tensor(INDEX), (x * x)[:, :3]),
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
