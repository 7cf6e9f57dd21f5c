"""Compares models whose shapes a run computes, or that have ONNX Runtime's own ops, with ONNX Runtime.

    python tools/check_published_onnx.py [--device cpu] [--folder build/onnx-models] [MODEL...]

Each runs at two sizes or more from one tape. It needs what check_onnx.py needs. The detectors are exported
here with seeded random weights, and the other models are downloaded.
"""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
from check_onnx import tokens
from huggingface_hub import hf_hub_download
from onnx_comparison import TOLERANCE, Inputs, largest_error, options_for
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers.optimizer import optimize_model
from torchvision.models import detection

# A model that magnifies rounding is held to this many times the spread of ONNX Runtime's own results.
SPREADS_ALLOWED = 3
RANDOM = np.random.default_rng(0)


def downloaded(repository: str, file: str) -> Callable[[Path], None]:
    return lambda path: path.symlink_to(hf_hub_download(repository, file))


def kokoro(path: Path) -> None:
    """The model reads the phases of a spectrum whose bins are nearly empty, so they are rounding noise, and
    ONNX Runtime's own result changes wholly with its level of optimisation. Here the spectrum is an output,
    and its magnitudes stand in for the phases."""
    model = onnx.load(hf_hub_download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"))
    made = "/decoder/decoder/generator/{}_output_0".format
    for node in model.graph.node:
        node.input[:] = [made("Sqrt") if name == made("Where_1") else name for name in node.input]
    model.graph.output.add().name = made("STFT")
    onnx.save(model, path)


def minilm() -> str:
    return str(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))


def optimized(path: Path) -> None:
    optimize_model(minilm(), "bert", num_heads=12, hidden_size=384).save_model_to_file(str(path))


def quantized(path: Path) -> None:
    quantizer = MatMulNBitsQuantizer(minilm(), block_size=32, is_symmetric=False)
    quantizer.process()
    quantizer.model.save_model_to_file(str(path))


def export_detector(model: Any, path: Path) -> None:
    torch.onnx.export(
        model.eval(),
        ([torch.rand(3, 100, 120)],),
        path,
        input_names=["image"],
        dynamic_axes={"image": {1: "height", 2: "width"}},
        opset_version=17,
        dynamo=False,
    )


def with_statistics(model: Any, run: Callable[[Any], Any]) -> Any:
    """Fresh batch norms have none, so all scores would be equal, and their order a matter of rounding."""
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
    with torch.no_grad():
        run(torch.rand(4, 3, 320, 320) * 2 - 1)
    return model


def ssdlite(path: Path) -> None:
    model = detection.ssdlite320_mobilenet_v3_large(weights=None, weights_backbone=None)
    export_detector(with_statistics(model, lambda x: model.head(list(model.backbone(x).values()))), path)


def mask_rcnn(path: Path) -> None:
    model = detection.maskrcnn_resnet50_fpn(
        weights=None,
        weights_backbone=None,
        num_classes=5,
        min_size=128,
        max_size=192,
        rpn_post_nms_top_n_test=50,
        box_detections_per_img=5,
    )
    # Small residual branches, as in a trained ResNet, keep rounding errors from growing with depth.
    for name, weight in model.named_parameters():
        if name.endswith("bn3.weight"):
            torch.nn.init.constant_(weight, 0.1)
    export_detector(with_statistics(model, model.backbone), path)


def normal(*shape: int) -> Any:
    return RANDOM.standard_normal(shape, np.float32)


def phonemes(count: int) -> Inputs:
    # The first and last scales are those of the noise.
    ids = RANDOM.integers(1, 100, (1, count))
    return {"input": ids, "input_lengths": np.array([count]), "scales": np.array([0, 1, 0], np.float32)}


def styled_phonemes(count: int) -> Inputs:
    ids = np.pad(RANDOM.integers(43, 100, (1, count)), [(0, 0), (1, 1)])
    return {"input_ids": ids, "style": normal(1, 256) / 10, "speed": np.ones(1, np.float32)}


def whisper_step(batch: int, count: int, past: int) -> Inputs:
    lengths = {"decoder": past, "encoder": 1500 if past > 0 else 0}
    return {
        "input_ids": RANDOM.integers(0, 50000, (batch, count)),
        "encoder_hidden_states": normal(batch, 1500, 384),
        "use_cache_branch": np.array([past > 0]),
    } | {
        f"past_key_values.{layer}.{side}.{kind}": normal(batch, 6, length, 64)
        for layer in range(4)
        for side, length in lengths.items()
        for kind in ("key", "value")
    }


def images() -> list[Inputs]:
    return [{"image": RANDOM.random((3, *size), np.float32)} for size in ((100, 120), (233, 170))]


def sentences() -> list[Inputs]:
    return [{name: x.numpy() for name, x in tokens(*size).items()} for size in ((1, 5), (3, 23))]


MODELS: dict[str, tuple[Callable[[Path], None], Callable[[], list[Inputs]]]] = {
    "piper": (
        downloaded("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
        lambda: [phonemes(9), phonemes(60)],
    ),
    "kokoro": (kokoro, lambda: [styled_phonemes(3), styled_phonemes(10)]),
    "whisper": (
        downloaded("Xenova/whisper-tiny", "onnx/decoder_model_merged.onnx"),
        lambda: [whisper_step(1, 4, 0), whisper_step(1, 1, 4), whisper_step(2, 1, 9)],
    ),
    "ssdlite": (ssdlite, images),
    "mask-rcnn": (mask_rcnn, images),
    "minilm-optimized": (optimized, sentences),
    "minilm-4-bit": (quantized, sentences),
}


def own_spread(path: Path, runs: list[Inputs]) -> float:
    """How far ONNX Runtime's results move when it does not optimise, measured as largest_error() does."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    usual, plain = onnxruntime.InferenceSession(path), onnxruntime.InferenceSession(path, options)
    pairs = [pair for run in runs for pair in zip(usual.run(None, run), plain.run(None, run), strict=True)]
    return max(
        (np.abs(a - b).max() / np.abs(a).max() for a, b in pairs if not np.array_equal(a, b)), default=0
    )


def main() -> int:
    options = options_for(__doc__, MODELS)
    agree = []
    for name in options.models:
        path = options.folder / f"{name}.onnx"
        write, inputs = MODELS[name]
        torch.manual_seed(0)
        if not path.exists():
            write(path)
        runs = inputs()
        error, spread = largest_error(path, runs, options.device), own_spread(path, runs)
        print(f"{name}: largest relative error {error:.1e}; ONNX Runtime's own {spread:.1e}", flush=True)
        agree.append(error <= max(TOLERANCE, SPREADS_ALLOWED * spread))
    return 0 if all(agree) else 1


if __name__ == "__main__":
    sys.exit(main())
