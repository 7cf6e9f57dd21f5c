"""The thirteen tuned workloads."""

from pathlib import Path
from typing import Any

from case import Case
from peers import JAX, TORCH

DECODER = "precision=bf16 capacity=256"
LLAMA_1B = (
    f"{DECODER} num_hidden_layers=16 hidden_size=2048 num_attention_heads=32 num_key_value_heads=8"
    " intermediate_size=8192 vocab_size=128256"
)
BERT = "precision=f16 num_hidden_layers=12 hidden_size=768 intermediate_size=3072"
RESNET = "precision=f16 architecture=resnet50"
GPT2_TRAIN = "compute=bf16 vocab_size=50304"


def tuned(
    name: str, source: str, function: str, peers: str, settings: str = "", dimensions: str = "", **more: Any
) -> tuple[str, Case]:
    return name, Case(
        Path(source), TORCH[name], function, settings, dimensions, peers=peers, jax=JAX.get(name), **more
    )


TUNED = dict(
    [
        tuned("gpt2-decode", "tools/bench/gpt2_decode.tl", "step", "jax", DECODER),
        tuned("smollm2-decode", "tools/bench/llama_decode.tl", "step", "jax", DECODER),
        tuned(
            "llama1b-decode", "tools/bench/llama_decode.tl", "step", "jax", LLAMA_1B, verify_with="--steps 1"
        ),
        tuned("mlp-train", "models/mlp.tl", "train_step", "compile,jax", "lr=1e-4", "batch=128", tf32=True),
        tuned("lstm-train", "tools/bench/lstm.tl", "train_step", "graph", tf32=True),
        tuned(
            "minilm-b1", "models/bert.tl", "encode_unpadded", "compile", "precision=f16", "batch=1 length=128"
        ),
        tuned("bert-b64", "models/bert.tl", "encode_unpadded", "compile", BERT, "batch=64 length=128"),
        tuned("resnet50-b1", "models/resnet.tl", "classify", "compile", RESNET, "batch=1"),
        tuned("resnet50-b64", "models/resnet.tl", "classify", "compile", RESNET, "batch=64"),
        tuned(
            "gpt2-train",
            "models/gpt2_train.tl",
            "train_step",
            "compile",
            GPT2_TRAIN,
            "batch=16 length=1024",
            verify_with="--dim batch=2 --dim length=1024 --steps 1",
        ),
        tuned("softmax", "tools/bench/rows.tl", "scaled_softmax", "tuned", memory_bound=True),
        tuned("add-norm", "tools/bench/rows.tl", "add_norm", "compile", memory_bound=True),
        tuned("swiglu", "tools/bench/rows.tl", "swiglu", "compile", memory_bound=True),
    ]
)
