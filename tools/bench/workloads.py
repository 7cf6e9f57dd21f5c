"""Tape's side of each workload of peers.py."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Workload:
    source: str
    function: str
    peers: str
    settings: str = ""
    dimensions: str = ""
    tf32: bool = False
    memory_bound: bool = False
    # What `tape verify` is given instead of the dimensions, where the CPU would take many minutes.
    verify_with: str = ""


def flags(flag: str, assignments: str) -> list[str]:
    return [word for assignment in assignments.split() for word in (flag, assignment)]


DECODER = "precision=bf16 capacity=256"
LLAMA_1B = (
    f"{DECODER} num_hidden_layers=16 hidden_size=2048 num_attention_heads=32 num_key_value_heads=8"
    " intermediate_size=8192 vocab_size=128256"
)
BERT = "precision=f16 num_hidden_layers=12 hidden_size=768 intermediate_size=3072"
RESNET = "precision=f16 architecture=resnet50"
GPT2_TRAIN = "compute=bf16 vocab_size=50304"

WORKLOADS = {
    "gpt2-decode": Workload("tools/bench/gpt2_decode.tl", "step", "jax", DECODER),
    "smollm2-decode": Workload("tools/bench/llama_decode.tl", "step", "jax", DECODER),
    "llama1b-decode": Workload(
        "tools/bench/llama_decode.tl", "step", "jax", LLAMA_1B, verify_with="--steps 1"
    ),
    "mlp-train": Workload("models/mlp.tl", "train_step", "compile,jax", "lr=1e-4", "batch=128", tf32=True),
    "lstm-train": Workload("tools/bench/lstm.tl", "train_step", "graph", tf32=True),
    "minilm-b1": Workload(
        "models/bert.tl", "encode_unpadded", "compile", "precision=f16", "batch=1 length=128"
    ),
    "bert-b64": Workload("models/bert.tl", "encode_unpadded", "compile", BERT, "batch=64 length=128"),
    "resnet50-b1": Workload("models/resnet.tl", "classify", "compile", RESNET, "batch=1"),
    "resnet50-b64": Workload("models/resnet.tl", "classify", "compile", RESNET, "batch=64"),
    "gpt2-train": Workload(
        "models/gpt2_train.tl",
        "train_step",
        "compile",
        GPT2_TRAIN,
        "batch=16 length=1024",
        verify_with="--dim batch=2 --dim length=1024 --steps 1",
    ),
    "softmax": Workload("tools/bench/rows.tl", "scaled_softmax", "tuned", memory_bound=True),
    "add-norm": Workload("tools/bench/rows.tl", "add_norm", "compile", memory_bound=True),
    "swiglu": Workload("tools/bench/rows.tl", "swiglu", "compile", memory_bound=True),
}


CPU_WORKLOADS = {
    "minilm-b1": Workload("models/bert.tl", "encode_unpadded", "", "", "batch=1 length=128"),
    "gpt2-decode": Workload("tools/bench/gpt2_decode.tl", "step", "", "capacity=256"),
}
