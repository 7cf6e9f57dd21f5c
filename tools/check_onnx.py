"""Compares imported ONNX models with ONNX Runtime, at two sizes each, from one tape.

    python tools/check_onnx.py [--device cpu] [--folder build/onnx-models] [MODEL...]

It needs torch, torchvision, transformers, onnxscript and onnxruntime. MiniLM is Xenova's file. The others are
exported here by each of PyTorch's two exporters, at their real sizes and with seeded random weights.
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import torchvision
import transformers
from huggingface_hub import hf_hub_download
from onnx_comparison import TOLERANCE, Inputs, largest_error, options_for


@dataclass
class Case:
    make: Callable[[], Any]
    # Given a batch size and a length.
    inputs: Callable[[int, int], Inputs]
    axes: dict[str, dict[int, str]]


class Wrapped(torch.nn.Module):  # type: ignore[misc]
    """Gives a model the flat inputs and outputs that an export needs."""

    def __init__(self, model: Any, call: Callable[..., Any]) -> None:
        super().__init__()
        self.model, self.call = model, call

    def forward(self, *inputs: Any) -> Any:
        return self.call(self.model, *inputs)


def with_statistics(model: Any) -> Any:
    """Fresh batch norms have no statistics, so a deep net's outputs would vanish or explode."""
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
    with torch.no_grad():
        model(torch.randn(4, 3, 224, 224))
    return Wrapped(model, lambda net, x: net(x))


def images(batch: int, _: int) -> Inputs:
    return {"images": torch.randn(batch, 3, 224, 224)}


def tokens(batch: int, length: int) -> Inputs:
    mask = torch.ones(batch, length, dtype=torch.int64)
    mask[0, length // 2 :] = 0
    ids = torch.randint(0, 30000, (batch, length))
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": torch.zeros_like(ids)}


def decode_step(model: Any, ids: Any, mask: Any, *past: Any) -> Any:
    cache = transformers.DynamicCache()
    for layer in range(len(past) // 2):
        cache.update(past[2 * layer], past[2 * layer + 1], layer)
    logits = model(input_ids=ids, attention_mask=mask, past_key_values=cache).logits
    return logits, *[each for layer in cache.layers for each in (layer.keys, layer.values)]


PAST = [f"past.{layer}.{kind}" for layer in range(12) for kind in ("key", "value")]


def decode_inputs(batch: int, length: int) -> Inputs:
    new = length // 3
    return {
        "input_ids": torch.randint(0, 50000, (batch, new)),
        "attention_mask": torch.ones(batch, length, dtype=torch.int64),
        **{name: torch.randn(batch, 12, length - new, 64) for name in PAST},
    }


BY_BATCH = {"images": {0: "batch"}}
CASES = {
    "resnet50": Case(lambda: with_statistics(torchvision.models.resnet50()), images, BY_BATCH),
    "mobilenetv3": Case(lambda: with_statistics(torchvision.models.mobilenet_v3_large()), images, BY_BATCH),
    "vit": Case(
        lambda: Wrapped(
            transformers.ViTForImageClassification(transformers.ViTConfig()), lambda net, x: net(x).logits
        ),
        images,
        BY_BATCH,
    ),
    "lstm": Case(
        lambda: Wrapped(
            torch.nn.LSTM(64, 128, 2, batch_first=True, bidirectional=True), lambda net, x: net(x)[0]
        ),
        lambda batch, length: {"x": torch.randn(batch, length, 64)},
        {"x": {0: "batch", 1: "length"}},
    ),
    "gpt2": Case(
        lambda: Wrapped(transformers.GPT2LMHeadModel(transformers.GPT2Config()), decode_step),
        decode_inputs,
        {
            "input_ids": {0: "batch", 1: "length"},
            "attention_mask": {0: "batch", 1: "total"},
            **{name: {0: "batch", 2: "past"} for name in PAST},
        },
    ),
}


def export(case: Case, path: Path, dynamo: bool) -> None:
    torch.manual_seed(0)
    model, inputs = case.make().eval(), case.inputs(2, 12)
    axes: dict[str, Any] = (
        {"dynamic_shapes": (tuple(case.axes.values()),)} if dynamo else {"dynamic_axes": case.axes}
    )
    torch.onnx.export(
        model, tuple(inputs.values()), path, input_names=list(inputs), dynamo=dynamo, verbose=False, **axes
    )


def main() -> int:
    options = options_for(__doc__, ["minilm", *CASES])
    errors = {}
    for name in options.models:
        for exporter in ["xenova"] if name == "minilm" else ["torchscript", "dynamo"]:
            path = options.folder / f"{name}-{exporter}.onnx"
            if name == "minilm" and not path.exists():
                path.symlink_to(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
            elif not path.exists():
                export(CASES[name], path, exporter == "dynamo")
            inputs = tokens if name == "minilm" else CASES[name].inputs
            runs = [{key: x.numpy() for key, x in inputs(*size).items()} for size in ((1, 5), (3, 23))]
            errors[path.stem] = largest_error(path, runs, options.device)
            print(f"{path.stem}: largest relative error {errors[path.stem]:.1e}", flush=True)
    return 0 if all(error <= TOLERANCE for error in errors.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
