"""Small stand-ins for the files that the docs' examples take a reader to have."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import safetensors.numpy
import tapevm
import tokenizers

ROOT = Path(__file__).resolve().parents[2]
RANDOM = np.random.default_rng(0)

CLASSIFIER = """<ir_version: 10, opset_import: ["": 18]> g (float[n, 3, 224, 224] images) => (scores) {
  pooled = GlobalAveragePool(images)
  flat = Flatten(pooled)
  scores = MatMul(flat, weight)
}"""
GPT2 = {"model_type": "gpt2", "vocab_size": 4, "n_positions": 128, "n_embd": 16, "n_layer": 1, "n_head": 2}
LLAMA = {
    "model_type": "llama",
    "vocab_size": 4,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "rms_norm_eps": 1e-5,
    "tie_word_embeddings": True,
}


def floats(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def write_classifier(folder):
    model = onnx.parser.parse_model(CLASSIFIER)
    model.graph.initializer.append(onnx.numpy_helper.from_array(floats(3, 10), "weight"))
    for name in "model.onnx", "classifier.onnx":
        onnx.save(model, folder / name)
    np.savez(folder / "inputs.npz", images=floats(2, 3, 224, 224))


def write_mlp(folder):
    images = RANDOM.integers(0, 256, (600, 28, 28), np.uint8)
    np.savez(folder / "data.npz", images=images, labels=RANDOM.integers(0, 10, 600, np.uint8))
    tape = tapevm.compile(shutil.copy(ROOT / "models/mlp.tl", folder / "model.tl"))
    for name in "mlp.tape", "model.tape":
        tape.save(folder / name)
    with tapevm.Engine("cpu") as engine:
        engine.record(folder / "call.safetensors", tape, "predict", images=images[:2])
        engine.save_tensors(folder / "mlp.safetensors")


def write_weights(folder, model, config, prefix=""):
    with tapevm.Engine("cpu") as engine:
        engine.load(tapevm.compile(ROOT / f"models/{model}.tl", config=config))
        names = [name for name in engine if name.endswith(("weight", "bias", "running_mean", "running_var"))]
        weights = {prefix + name: engine[name].numpy() for name in names}
    safetensors.numpy.save_file(weights, folder / "model.safetensors")


def write_data_to_tune_on(folder):
    """The backbone is large, so the pages' folders share it."""
    backbone = folder.parent / "resnet18.a1_in1k"
    backbone.mkdir()
    write_weights(backbone, "resnet", None)
    (folder / backbone.name).symlink_to(backbone)
    np.savez(
        folder / "photos.npz", images=RANDOM.integers(0, 256, (5, 224, 224, 3), np.uint8), labels=range(5)
    )
    (folder / "story.txt").write_text("Once upon a time " * 100)


def write_language_model(folder, config):
    folder.mkdir(parents=True)
    (folder / "config.json").write_text(json.dumps(config))
    write_weights(folder, config["model_type"], config, "model." if config is LLAMA else "")
    words = {word: number for number, word in enumerate(["Once", "upon", "a", "time"])}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(words, "a"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "chat_template.jinja").write_text("{{ messages[-1].content }}")


def write_all(folder):
    for name in "models", "bindings":
        (folder / name).symlink_to(ROOT / name)
    write_classifier(folder)
    write_mlp(folder)
    write_data_to_tune_on(folder)
    write_language_model(folder / "openai-community/gpt2", GPT2)
    write_language_model(folder / "SmolLM2-135M-Instruct", LLAMA)
