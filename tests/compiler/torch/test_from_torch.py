"""`tapevm.from_torch`, the torch.compile back end, and `tapevm.verify` against a module."""

import copy
import importlib.metadata
import json
import os
import subprocess
from pathlib import Path

import architectures
import aten_sweep
import numpy as np
import pytest
import tapevm
import tapevm.torch
import torch
from torch import nn
from torch.export import Dim
from torch.nn import functional as F

ROOT = Path(__file__).resolve().parents[3]
DEVICES = [each.id for each in tapevm.devices() if not each.problem]
BEST = "cuda" if "cuda:0" in DEVICES else "cpu"
IS_LARGE = os.environ.get("TAPE_LARGE_TESTS") == "1"


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def engine():
    with tapevm.Engine("cpu") as opened:
        yield opened


class Of(nn.Module):
    """A function of the module and a tensor, with some submodules."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, x):
        return self.function(self, x)


def assert_agrees(tape, module, *args, device="cpu", **kwargs):
    report = tapevm.verify(tape, module=module, args=args, kwargs=kwargs, device=device, rtol=1e-4, atol=1e-5)
    assert report["passed"], report


def tool(*words, folder):
    return subprocess.run(
        [ROOT / "build/bin/tape", *map(str, words)], cwd=folder, check=True, capture_output=True, text=True
    ).stdout


# ------------------------------------------------------------------------------------------------- Import


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(9, 8), nn.Linear(8, 9, bias=False)
        self.head.weight = self.embed.weight
        self.conv, self.norm, self.rnn = (
            nn.Conv1d(8, 8, 3, padding=1),
            nn.LayerNorm(8),
            nn.GRU(8, 8, batch_first=True),
        )
        self.register_buffer("table", torch.randn(100, 8), persistent=False)
        self.offset = torch.randn(8)

    def forward(self, input, extras, scale=1.0, module=None):
        x = self.embed(input) + self.table[: input.shape[1]] + self.offset + extras["bias"][0]
        x = self.rnn(self.norm(self.conv(x.mT).mT.relu_()))[0]
        x = x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6)
        x = F.scaled_dot_product_attention(*[x[:, None]] * 3, is_causal=True)[:, 0]
        return {"logits": self.head(x) * scale + module, "nothing": None, "states": (x, x.argmax(-1))}


def mixed_arguments(batch, length):
    return (torch.randint(9, (batch, length)), {"bias": [torch.randn(batch, 1, 8)]}), {
        "scale": 2.0,
        "module": torch.tensor(3),
    }


@pytest.fixture(scope="module")
def mixed():
    module, batch = Mixed().eval(), Dim("batch")
    shapes = {
        "input": {0: batch, 1: Dim("length", max=100)},
        "extras": {"bias": [{0: batch}]},
        "scale": None,
        "module": None,
    }
    return module, tapevm.from_torch(module, *mixed_arguments(2, 5), dynamic_shapes=shapes)


@pytest.mark.parametrize("device", DEVICES)
def test_one_tape_runs_at_any_size(mixed, device):
    for size in [(1, 1), (3, 100)] if device == "cpu" else [(3, 7)]:
        args, kwargs = mixed_arguments(*size)
        assert tapevm.verify(mixed[1], module=mixed[0], args=args, kwargs=kwargs, device=device)["passed"]


def test_names_ties_and_whole_ops_are_kept(mixed, engine, tmp_path):
    module, tape = mixed
    signature = engine.load(tape)["main"]
    assert list(signature.inputs) == ["input", "extras_bias_0", "module_"]
    assert list(signature.outputs) == ["logits", "states_0", "states_1"]
    assert {name for name in engine if not name.startswith("constants.")} == set(module.state_dict()) - {
        "head.weight"
    }
    tape.save(tmp_path / "mixed.tape")
    text = tool("dis", "mixed.tape", "--no-weights", folder=tmp_path)
    assert all(
        each in text
        for each in ["attention", "convolution", "recurrent", "batch", "length", "conv", Path(__file__).name]
    )
    with pytest.raises(tapevm.Error, match="length"):
        engine.run(tape, input=np.zeros((1, 101), np.int64), extras_bias_0=np.zeros((1, 1, 8)), module_=0)


def test_other_weights_come_from_a_state_dict(mixed):
    other = Mixed().eval()
    other.table, other.offset = mixed[0].table, mixed[0].offset
    args, kwargs = mixed_arguments(2, 3)
    assert tapevm.verify(
        mixed[1], module=other, args=args, kwargs=kwargs, weights=other.state_dict(), device="cpu"
    )["passed"]


def test_verify_names_the_first_submodule_that_differs(mixed):
    other = copy.deepcopy(mixed[0])
    other.norm.bias.data += 0.1
    args, kwargs = mixed_arguments(2, 3)
    report = tapevm.verify(mixed[1], module=other, args=args, kwargs=kwargs, device="cpu")
    assert not report["passed"] and not report["outputs"]["logits"]["passed"]
    assert report["first_difference"] | {"largest": 0} == {
        "module": "norm",
        "type": "LayerNorm",
        "passed": False,
        "error": pytest.approx(0.1, 1e-3),
        "largest": 0,
    }


def test_what_pytorch_assumed_of_sizes_is_checked(engine):
    module = Of(lambda _, x: x.view(-1, 2).sum(1) if x.shape[0] % 2 == 0 else -x)
    tape = tapevm.from_torch(module, (torch.randn(8),), dynamic_shapes=({0: Dim.DYNAMIC},))
    assert_agrees(tape, module, torch.randn(12))
    module = Of(lambda _, x: x if x.shape[0] % 3 else -x)
    tape = tapevm.from_torch(module, (torch.randn(8),), dynamic_shapes=({0: Dim.DYNAMIC},))
    with pytest.raises(tapevm.Error, match=r"exported for sizes with .*x_0, 3"):
        engine.run(tape, x=torch.randn(9))
    tape = tapevm.from_torch(module, (torch.randn(9),), dynamic_shapes=({0: 3 * Dim("third")},))
    assert_agrees(tape, module, torch.randn(12))
    with pytest.raises(tapevm.Error, match=r"3\*k"):
        engine.run(tape, x=torch.randn(10))


def test_branches_sizes_strides_and_changed_inputs(engine):
    def function(self, x):
        y = torch.cond(x.sum() > 0, lambda each: self.fc(each), torch.sin, (x,))
        x.mul_(2)
        return y * x.stride(0) / x.numel() + x.storage_offset() + x.is_contiguous() + x.max().item()

    module = Of(function, fc=nn.Linear(3, 3))
    tape = tapevm.from_torch(module, (torch.rand(2, 3),), dynamic_shapes=({0: Dim("n")},))
    for x in torch.rand(4, 3), -torch.rand(5, 3):
        assert_agrees(tape, module, x)
        assert np.array_equal(engine.run(tape, x=x)["x_updated"], 2 * x)


def test_sizes_that_depend_on_the_data():
    def function(_, x):
        count, lowest = (x > 0).sum().item(), x.long().min().item()
        y = x.clone()
        y[x < 0] = x[x < 0] * 2
        return x[x > 0].cumsum(0), x.nonzero(), torch.arange(count) + lowest, y, x.masked_select(x < 1)

    tape = tapevm.from_torch(Of(function), (torch.randn(2, 3),), dynamic_shapes=({0: Dim("n")},))
    for x in 3 * torch.randn(4, 3), -torch.ones(1, 3):
        assert_agrees(tape, Of(function), x)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: torch.linalg.solve(x @ x.T + torch.eye(4), torch.linalg.inv(x[:, :4] + 5 * torch.eye(4))),
        lambda x: torch.linalg.cholesky(x @ x.T + torch.eye(4)).det(),
        lambda x: x.median(1).values + x.median(),
        lambda x: x.repeat_interleave(torch.tensor([2, 0, 1, 3]), 0, output_size=6),
        lambda x: torch.fake_quantize_per_tensor_affine(x, 0.01, 3, -128, 127),
        lambda x: torch.fake_quantize_per_channel_affine(
            x, torch.arange(1, 5) / 99, torch.arange(4).int(), 0, 0, 255
        ),
        lambda x: F.adaptive_max_pool1d(x[None], 4),
    ],
)
def test_ops_beyond_the_core_set(function):
    module, x = Of(lambda _, x: function(x)), torch.randn(4, 7)
    assert_agrees(tapevm.from_torch(module, (x,)), module, x)


def test_all_that_is_unsupported_is_listed_at_once():
    class Special(nn.Module):
        def forward(self, x):
            return torch.special.airy_ai(x)

    with pytest.raises(tapevm.Error) as raised:
        tapevm.from_torch(
            nn.Sequential(Special(), Of(lambda _, x: torch.lgamma(x)), Special()), (torch.rand(3),)
        )
    line = Special.forward.__code__.co_firstlineno + 1
    assert (
        f"aten.special_airy_ai.default\n    in 0, at {__file__}:{line}\n    in 2, at {__file__}:{line}"
        in str(raised.value)
    )
    assert "aten.lgamma.default\n    in 1, at" in str(raised.value)


def test_draws_have_their_distributions(engine):
    def function(_, x):
        return (
            F.dropout(x, 0.25),
            torch.rand_like(x),
            torch.randn_like(x),
            torch.bernoulli(x * 0.3),
            torch.randint(2, 5, x.shape),
            torch.randperm(50),
        )

    *draws, order = map(
        np.asarray,
        engine.run(tapevm.from_torch(Of(function), (torch.ones(20000),)), x=torch.ones(20000)).values(),
    )
    moments = [(1, 1 / 3), (0.5, 1 / 12), (0, 1), (0.3, 0.21), (3, 2 / 3)]
    np.testing.assert_allclose([(each.mean(), each.var()) for each in draws], moments, atol=0.03)
    assert sorted(order) == list(range(50)) != list(order)


@pytest.mark.parametrize("name", architectures.CASES if IS_LARGE else ["llama"])
def test_architectures_agree_at_two_sizes(name):
    assert architectures.inference_error(architectures.CASES[name], BEST) < 1e-3


def test_ops_pass_opinfo_samples():
    names = "add div clamp index_put scatter_reduce native_layer_norm slice_scatter topk var masked_scatter"
    names += " conv_transpose2d max_pool2d interpolate pad cross_entropy embedding_bag"
    names += " adaptive_max_pool2d max_pool3d avg_pool3d bilinear kthvalue searchsorted index_reduce"
    infos = aten_sweep.infos_named([] if IS_LARGE else names.split())
    most = 40 if IS_LARGE else 4
    by_op = aten_sweep.chosen_calls(
        [call for info in infos for call in aten_sweep.calls_of(info, most)], most
    )
    with tapevm.Engine("cpu") as engine:
        verdicts = [
            (call.op, *aten_sweep.verdict_of(engine, call)) for calls in by_op.values() for call in calls
        ]
    assert (
        len(verdicts) > 50
        and [each for each in verdicts if each[1] == "wrong" or (each[1] == "refused" and not IS_LARGE)] == []
    )


# ----------------------------------------------------------------------------------------------- Training


def classifier():
    def function(self, x):
        with torch.no_grad():
            gate = self.body(x).sigmoid()
        return self.head(self.frozen(self.norm(self.body(x))) * gate + self.body(x).detach())

    parts = {
        "body": nn.Linear(4, 6),
        "norm": nn.BatchNorm1d(6),
        "frozen": nn.BatchNorm1d(6),
        "head": nn.Linear(6, 3),
        "unused": nn.Linear(2, 2),
    }
    module = Of(function, **parts)
    module.frozen.eval().requires_grad_(False)
    return module


def optimizer_of(module):
    rest = [each for name, each in module.named_parameters() if not name.startswith("head")]
    return torch.optim.AdamW(
        [{"params": rest}, {"params": module.head.parameters(), "lr": 0.03, "weight_decay": 0}],
        0.01,
        eps=1e-4,
        weight_decay=0.5,
    )


def test_a_train_step_needs_no_python_and_its_weights_load_back(tmp_path):
    module, x, labels = classifier(), torch.randn(16, 4), torch.randint(3, (16,))
    loss = nn.CrossEntropyLoss(torch.tensor([1.0, 2, 3]), label_smoothing=0.1)
    first = copy.deepcopy(module.state_dict())
    tape = tapevm.from_torch(
        module,
        (x[:4],),
        dynamic_shapes=({0: Dim("n")},),
        loss=loss,
        targets={"labels": labels[:4]},
        optimizer=optimizer_of(module),
    )
    torch.testing.assert_close(module.state_dict(), first, rtol=0, atol=0)
    assert module.training and not module.frozen.training
    tape.save(tmp_path / "step.tape")
    np.savez(tmp_path / "data.npz", x=x, labels=labels)
    flags = [
        "--batch",
        16,
        "--epochs",
        20,
        "--checkpoint",
        "trained.safetensors",
        "--device",
        "cpu",
        "--json",
    ]
    history = json.loads(
        tool("train", "step.tape", "-i", "data.npz", "--eval", "data.npz", *flags, folder=tmp_path)
    )["history"]
    optimizer = optimizer_of(module)
    for epoch in history:
        optimizer.zero_grad()
        (value := loss(module(x), labels)).backward()
        optimizer.step()
        assert epoch["train"]["loss"] == pytest.approx(value.item(), abs=1e-4)
    loaded = classifier()
    loaded.load_state_dict(tapevm.torch.state_dict(loaded, tmp_path / "trained.safetensors"))
    torch.testing.assert_close(loaded.state_dict(), module.state_dict(), rtol=1e-3, atol=1e-4)
    assert history[-1]["eval"]["loss"] == pytest.approx(loss(module.eval()(x), labels).item(), abs=1e-4)


@pytest.mark.parametrize(
    "name", [name for name, case in architectures.CASES.items() if case.loss and (IS_LARGE or name == "lstm")]
)
def test_twenty_steps_match(name):
    assert architectures.training_error(architectures.CASES[name], BEST) < 1e-3


class Reversed(torch.autograd.Function):
    forward = staticmethod(lambda context, x: x.clone())
    backward = staticmethod(lambda context, gradient: -gradient)


def stepped(parameters):
    optimizer = torch.optim.Adam(parameters := list(parameters))
    sum(each.sum() for each in parameters).backward()
    optimizer.step()
    return optimizer


@pytest.mark.parametrize(
    "optimizer, loss, message",
    [
        (torch.optim.LBFGS, torch.sum, "is a LBFGS"),
        (lambda each: torch.optim.SGD(each, maximize=True), torch.sum, "maximize"),
        (
            lambda each: torch.optim.lr_scheduler.StepLR(torch.optim.SGD(each), 1).optimizer,
            torch.sum,
            "scheduler",
        ),
        (
            lambda each: torch.optim.Adam([{"params": next(each), "eps": 1}, {"params": each}]),
            torch.sum,
            "differ in eps",
        ),
        (stepped, torch.sum, "has taken steps"),
        (torch.optim.SGD, torch.abs, "one element"),
        (
            torch.optim.SGD,
            lambda y: Reversed.apply(y).sum(),
            "ReversedBackward is a gradient of the model's own",
        ),
        (lambda each: None, torch.sum, "both a loss and an optimizer"),
    ],
)
def test_training_that_would_differ_is_refused(optimizer, loss, message):
    module = nn.Linear(2, 2)
    with pytest.raises(tapevm.Error, match=message):
        tapevm.from_torch(module, (torch.ones(2),), loss=loss, optimizer=optimizer(module.parameters()))


# ------------------------------------------------------------------------------------------ torch.compile


@pytest.fixture(params=sorted({"cpu", BEST}))
def place(request):
    """A device for the tensors. On a GPU, PyTorch works on a stream of its own and without TF32."""
    stream = torch.cuda.Stream() if request.param == "cuda" else None
    torch.compiler.reset()
    with torch.cuda.stream(stream), torch.backends.cudnn.flags(enabled=False):
        yield request.param


def test_the_back_end_is_found_and_gives_gradients(place):
    def function(self, x):
        x = F.max_pool2d(self.norm(self.conv(x)).relu_(), 2).flatten(2).mT
        q = self.fc(self.layer_norm(x)).unflatten(-1, (2, 2)).transpose(1, 2)
        y = Reversed.apply(F.scaled_dot_product_attention(q, q * 2, q, is_causal=True)) / x.shape[0]
        return y.transpose(1, 2).reshape(x.shape[0], -1), x[:, 1]

    assert (
        importlib.metadata.entry_points(group="torch_dynamo_backends")["tape"].load() is tapevm.torch.backend
    )
    module = Of(
        function,
        conv=nn.Conv2d(2, 4, 3, bias=False),
        norm=nn.BatchNorm2d(4),
        layer_norm=nn.LayerNorm(4),
        fc=nn.Linear(4, 4),
    ).to(place)
    own = copy.deepcopy(module)
    compiled = torch.compile(own, backend="tape", fullgraph=True)
    for batch in 2, 3, 5:
        x = torch.randn(batch, 2, 6, 6, device=place)
        results = [compiled(x), module(x)]
        torch.testing.assert_close(*results, rtol=1e-4, atol=1e-5)
        for y, row in results:
            (y.square().sum() + row.sum()).backward()
        torch.testing.assert_close(
            *([each.grad for each in one.parameters()] for one in (own, module)), rtol=1e-3, atol=1e-4
        )
    torch.testing.assert_close(own.state_dict(), module.state_dict())


def test_the_back_end_draws_by_pytorchs_seed_and_keeps_masks(place):
    compiled, x = (
        torch.compile(lambda x: F.dropout(x, 0.5), backend="tape"),
        torch.ones(64, requires_grad=True, device=place),
    )
    torch.manual_seed(1)
    first, second = compiled(x), compiled(x)
    torch.manual_seed(1)
    assert torch.equal(compiled(x), first) and not torch.equal(first, second)
    assert torch.equal(torch.autograd.grad(first.sum(), x)[0], first)


def test_the_back_end_keeps_its_place_in_the_callers_stream(place):
    compiled, size = torch.compile(lambda x: x + 1, backend="tape"), 4096 if place == "cuda" else 16
    x, identity = torch.zeros(size, size, device=place), torch.eye(size, device=place)
    for _ in range(20):
        x = compiled(x @ identity)
    assert x.device.type == place and bool((x == 20).all())


# ------------------------------------------------------------------------------------------- Conveniences


def test_config_takes_a_path_and_tensors_convert(engine, tmp_path):
    (tmp_path / "config.json").write_text('\ufeff{"k": 3}')
    for config in tmp_path, str(tmp_path / "config.json"):
        tape = tapevm.compile(
            "k.tl", text="const k = 1\nexport fn f() -> (y, z) { return k + 0.5, zeros(2) }", config=config
        )
        y, z = engine.run(tape).values()
        assert (int(y), float(y), bool(y), np.asarray(z).tolist()) == (3, 3.5, True, [0, 0])
    with pytest.raises(ValueError):
        float(z)
    with pytest.raises(tapevm.Error, match="cannot read the config"):
        tapevm.compile("k.tl", text="", config=tmp_path / "absent.json")
