"""The CPU's cases, in f32 unless their names say otherwise. The peers are ONNX Runtime and eager PyTorch."""

import shutil
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
import torchvision
from case import Arrays, Case, Step, Wrap
from everyday import export_network, operation, sampled
from networks import SMOLLM2, UNet, vision
from peers import GPT2, POSITION, torch_blocks
from torch import nn

ONNX_RUNTIME = "onnxruntime"


def imported(module: Callable[[], Any], shape: tuple[int, ...]) -> Case:
    def inputs() -> Arrays:
        return {"x": np.random.default_rng(1).standard_normal(shape, "f4")}

    return Case(lambda path: export_network(module().eval(), shape, path), inputs=inputs, peers=ONNX_RUNTIME)


class WhisperEncoder(nn.Module):  # type: ignore[misc]
    """transformers' own, at whisper-tiny's sizes."""

    def __init__(self) -> None:
        from transformers import WhisperConfig, WhisperModel

        super().__init__()
        self.encoder = WhisperModel(WhisperConfig(decoder_layers=1)).encoder

    def forward(self, x: Any) -> Any:
        return self.encoder(x).last_hidden_state


def minilm(file: str) -> Case:
    def download(path: Path) -> None:
        from huggingface_hub import hf_hub_download

        shutil.copy(hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{file}.onnx"), path)

    def inputs() -> Arrays:
        words = np.random.default_rng(1).integers(1000, 30000, (1, 128))
        return {"input_ids": words, "attention_mask": np.ones_like(words), "token_type_ids": 0 * words}

    return Case(download, inputs=inputs, peers=ONNX_RUNTIME)


class Gpt2Token(nn.Module):  # type: ignore[misc]
    """It is given the earlier keys and values, and gives the new ones."""

    def __init__(self) -> None:
        super().__init__()
        self.blocks, self.norm = torch_blocks(GPT2), nn.LayerNorm(GPT2.width)
        self.words, self.places = (nn.Embedding(rows, GPT2.width) for rows in (GPT2.vocab, 256))

    def forward(self, token: Any, *caches: Any) -> Any:
        x, fresh = self.words(token) + self.places.weight[POSITION], []
        for b, keys, values in zip(self.blocks, caches[::2], caches[1::2], strict=True):
            q, k, v = b.qkv(b.norm1(x)).view(1, 1, 3, GPT2.heads, -1).permute(2, 0, 3, 1, 4).unbind()
            fresh += [k, v]
            a = F.scaled_dot_product_attention(q, torch.cat([keys, k], 2), torch.cat([values, v], 2))
            x = x + b.out(a.transpose(1, 2).flatten(2))
            x = x + b.down(F.gelu(b.up(b.norm2(x)), approximate="tanh"))
        return F.linear(self.norm(x), self.words.weight).argmax(-1), *fresh


def export_gpt2_token(path: Path) -> Arrays:
    cache = (1, GPT2.heads, POSITION, GPT2.width // GPT2.heads)
    inputs = {"token": torch.tensor([[7]])} | {
        f"cache{n}": torch.randn(cache) for n in range(2 * GPT2.layers)
    }
    with torch.no_grad():
        torch.onnx.export(
            Gpt2Token().eval(),
            tuple(inputs.values()),
            path,
            input_names=list(inputs),
            opset_version=20,
            dynamo=False,
        )
    return {name: tensor.numpy() for name, tensor in inputs.items()}


def training(module: Callable[[], Any], shape: tuple[int, ...], classes: int) -> Callable[[Wrap], Step]:
    def peer(_: Wrap) -> Step:
        net = module().to(memory_format=torch.channels_last)
        x, y = torch.randn(shape).to(memory_format=torch.channels_last), torch.randint(classes, shape[:1])
        optimizer = torch.optim.AdamW(net.parameters(), 1e-4, fused=True)

        def step() -> None:
            optimizer.zero_grad(set_to_none=True)
            F.cross_entropy(net(x), y).backward()
            optimizer.step()

        return step

    return peer


def small_cnn() -> Any:
    def stage(a: int, b: int) -> list[Any]:
        return [nn.Conv2d(a, b, 3, padding=1, bias=False), nn.BatchNorm2d(b), nn.ReLU(), nn.MaxPool2d(2)]

    head = [nn.Flatten(), nn.Linear(32 * 7 * 7, 128), nn.ReLU(), nn.Dropout(0.2), nn.Linear(128, 10)]
    return nn.Sequential(*stage(1, 16), *stage(16, 32), *head)


RESNET18_TRAIN = """
import optim
import "MODELS/resnet.tl" as resnet
opt = optim.AdamW(resnet.model, 1e-4)
export fn train_step(images: f32[8, 3, 224, 224], labels: i64[8]) -> (loss) {
  loss = cross_entropy(resnet.model.forward(images), labels)
  opt.step(grad(loss, resnet.model))
}"""


def token(precision: str, capacity: int, choice: str = "argmax(scores)") -> Case:
    """SmolLM2-135M's sizes, after 192 tokens. These cases are compared with each other."""
    text = f"""
import "MODELS/llama.tl" as llama
token = state(7)
at = state(192)
export fn step() -> (scores) {{
  scores = llama.decoder.extend(token[none], at)
  token = {choice}
}}"""
    return Case(
        text,
        function="step",
        settings=f"precision={precision} capacity={capacity} {SMOLLM2.settings()}",
        peers="",
    )


def op(body: str, peer: Callable[..., Any], **shapes: tuple[int, ...]) -> Case:
    return replace(operation(body, peer, "cpu", **shapes), tf32=False, peers="eager")


def image_op(body: str, peer: Callable[..., Any], wanted: str = "", **shapes: tuple[int, ...]) -> Case:
    """Every tensor is channels last on both sides. With `wanted`, it is that input's gradient, given `g`."""
    first, last = "[0, 3, 1, 2]", "[0, 2, 3, 1]"
    names = [name for name in shapes if name != "g"]
    call = f"permute({body.format(**{name: f'permute({name}, {first})' for name in names})}, {last})"

    def run(*tensors: Any) -> Any:
        given = {name: each.detach() for name, each in zip(shapes, tensors, strict=True)}
        if not wanted:
            return peer(*(given[name].permute(0, 3, 1, 2) for name in names)).permute(0, 2, 3, 1)
        given[wanted].requires_grad_()
        result = peer(*(given[name].permute(0, 3, 1, 2) for name in names)).permute(0, 2, 3, 1)
        return torch.autograd.grad(result, given[wanted], given["g"])[0]

    return op(f"grad(sum({call} * g), {wanted})" if wanted else call, run, **shapes)


def convolution_gradient(wanted: str, groups: int = 1, **shapes: tuple[int, ...]) -> Case:
    """PyTorch is spared the forward pass, which Tape's compiler drops."""

    def run(x: Any, w: Any, g: Any) -> Any:
        x, w, g = (each.permute(0, 3, 1, 2) for each in (x, w, g))
        mask = [wanted == "x", wanted == "w", False]
        both = torch.ops.aten.convolution_backward(
            g, x, w, None, [1, 1], [1, 1], [1, 1], False, [0, 0], groups, mask
        )
        return both[mask.index(True)].permute(0, 2, 3, 1)

    case = image_op(f"conv2d({{x}}, {{w}}, padding = 1, groups = {groups})", run, wanted, **shapes)
    return replace(op("", run, **shapes), source=case.source)


def attention_gradient(q: Any, k: Any, v: Any, g: Any) -> Any:
    inputs = [each.detach().requires_grad_() for each in (q, k, v)]
    return sum(torch.autograd.grad(F.scaled_dot_product_attention(*inputs, is_causal=True), inputs, g))


IMAGES, FILTERS, HEADS = (8, 56, 56, 64), (64, 3, 3, 64), (1, 8, 2048, 64)
ATTENTION = "scaled_dot_product_attention(q, k, v, is_causal = true)"

ON_THE_CPU: dict[str, Case] = {
    "resnet50": imported(vision("resnet50"), (1, 3, 224, 224)),
    "mobilenet": imported(vision("mobilenet_v3_large"), (1, 3, 224, 224)),
    "convnext": imported(vision("convnext_tiny"), (1, 3, 224, 224)),
    "unet": imported(UNet, (1, 4, 64, 64)),
    "whisper-encoder": imported(WhisperEncoder, (1, 80, 3000)),
    "minilm": minilm("model"),
    "minilm-int8": minilm("model_quantized"),
    "gpt2-token": Case(
        Path("tools/bench/gpt2_decode.tl"),
        function="step",
        settings="capacity=256",
        peers=ONNX_RUNTIME,
        onnx=export_gpt2_token,
    ),
    "cnn-train": Case(
        Path("models/cnn.tl"),
        training(small_cnn, (128, 1, 28, 28), 10),
        "train_step",
        dimensions="batch=128",
        peers="eager",
    ),
    "resnet18-train": Case(
        RESNET18_TRAIN,
        training(torchvision.models.resnet18, (8, 3, 224, 224), 1000),
        settings="architecture=resnet18",
        peers="eager",
    ),
    "token-f32": token("f32", 256),
    "token-bf16": token("bf16", 256),
    "token-f16": token("f16", 256),
    "token-bf16-capacity8k": token("bf16", 8192),
    "token-bf16-top-k": token("bf16", 256, "sample(scores, 0.8, 50)"),
    "convolution": image_op(
        "conv2d({x}, {w}, padding = 1)", partial(F.conv2d, padding=1), x=IMAGES, w=FILTERS
    ),
    "depthwise": image_op(
        "conv2d({x}, {w}, padding = 3, groups = 64)",
        partial(F.conv2d, padding=3, groups=64),
        x=IMAGES,
        w=(64, 7, 7, 1),
    ),
    "grouped": image_op(
        "conv2d({x}, {w}, padding = 1, groups = 32)",
        partial(F.conv2d, padding=1, groups=32),
        x=(8, 28, 28, 256),
        w=(256, 3, 3, 8),
    ),
    "transposed": image_op(
        "conv_transpose2d({x}, {w}, stride = 2, padding = 1)",
        partial(F.conv_transpose2d, stride=2, padding=1),
        x=(8, 28, 28, 128),
        w=(128, 4, 4, 64),
    ),
    "input-gradient": convolution_gradient("x", x=IMAGES, w=FILTERS, g=IMAGES),
    "weight-gradient": convolution_gradient("w", x=IMAGES, w=FILTERS, g=IMAGES),
    "depthwise-weight-gradient": convolution_gradient("w", 64, x=IMAGES, w=(64, 3, 3, 1), g=IMAGES),
    "max-pool": image_op("max_pool2d({x}, 3, 2, 1)", lambda x: F.max_pool2d(x, 3, 2, 1), x=IMAGES),
    "max-pool-gradient": image_op(
        "max_pool2d({x}, 3, 2, 1)", lambda x: F.max_pool2d(x, 3, 2, 1), "x", x=IMAGES, g=(8, 28, 28, 64)
    ),
    "average-pool": image_op("avg_pool2d({x}, 3, 2, 1)", lambda x: F.avg_pool2d(x, 3, 2, 1), x=IMAGES),
    "attention": op(
        ATTENTION, partial(F.scaled_dot_product_attention, is_causal=True), q=HEADS, k=HEADS, v=HEADS
    ),
    "attention-gradient": op(
        f"sum(stack(grad(sum({ATTENTION} * g), [q, k, v])), 0)",
        attention_gradient,
        q=HEADS,
        k=HEADS,
        v=HEADS,
        g=HEADS,
    ),
    "sort": op("argsort(x)", lambda x: x.argsort(stable=True), x=(1 << 20,)),
    "sort-rows": op("sort(x, -1)[0]", lambda x: x.sort(dim=-1, stable=True)[0], x=(8192, 128)),
    "topk": op("topk(x, 10)[1]", lambda x: x.topk(10)[1], x=(16, 1 << 18)),
    "sample": op("sample(x, 0.8, 50)", sampled, x=(1, 128256)),
    "cumsum": op("cumsum(x, 0)", lambda x: x.cumsum(0), x=(1 << 22,)),
    "index-add": op(
        "index_add(x, 0, index, v)",
        lambda x, index, v: x.index_add(0, index, v),
        x=(10_000, 128),
        index=(100_000,),
        v=(100_000, 128),
    ),
    "cat": op("concat([x, v, x], -1)", lambda x, v: torch.cat([x, v, x], -1), x=IMAGES, v=(8, 56, 56, 32)),
    "pad": op("pad(x, [[0, 0], [1, 1], [2, 2], [0, 0]])", lambda x: F.pad(x, (0, 0, 2, 2, 1, 1)), x=IMAGES),
    "slice": op("x[:, 1:-1:2, :, 8:40]", lambda x: x[:, 1:-1:2, :, 8:40].contiguous(), x=IMAGES),
    "transpose": op("x.T", lambda x: x.T.contiguous(), x=(2048, 2048)),
    "cos": op("cos(x)", torch.cos, x=(1 << 20,)),
    "atan": op("atan(x)", torch.atan, x=(1 << 20,)),
}
