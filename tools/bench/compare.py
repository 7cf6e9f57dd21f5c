#!/usr/bin/env python3
"""Times Tape beside PyTorch and JAX on one CUDA GPU, and prints a Markdown table.

Each tape is compiled from its source, checked with `tape verify`, and timed with `tape bench`.
peers.py defines the workloads and times the peers.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]


@dataclass(frozen=True)
class Workload:
    source: str
    function: str
    peers: str
    settings: str = ""
    dimensions: str = ""
    tf32: bool = False
    memory_bound: bool = False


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
    "llama1b-decode": Workload("tools/bench/llama_decode.tl", "step", "jax", LLAMA_1B),
    "mlp-train": Workload("models/mlp.tl", "train_step", "compile,jax", "lr=1e-4", "batch=128", tf32=True),
    "lstm-train": Workload("tools/bench/lstm.tl", "train_step", "graph", tf32=True),
    "minilm-b1": Workload(
        "models/bert.tl", "encode_unpadded", "compile", "precision=f16", "batch=1 length=128"
    ),
    "bert-b64": Workload("models/bert.tl", "encode_unpadded", "compile", BERT, "batch=64 length=128"),
    "resnet50-b1": Workload("models/resnet.tl", "classify", "compile", RESNET, "batch=1"),
    "resnet50-b64": Workload("models/resnet.tl", "classify", "compile", RESNET, "batch=64"),
    "gpt2-train": Workload(
        "models/gpt2_train.tl", "train_step", "compile", GPT2_TRAIN, "batch=16 length=1024"
    ),
    "softmax": Workload("tools/bench/rows.tl", "scaled_softmax", "tuned", memory_bound=True),
    "add-norm": Workload("tools/bench/rows.tl", "add_norm", "compile", memory_bound=True),
    "swiglu": Workload("tools/bench/rows.tl", "swiglu", "compile", memory_bound=True),
}


def output_of(*command: str | Path, allowed: tuple[int, ...] = (0,)) -> str:
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True, cwd=ROOT)
    if done.returncode not in allowed:
        sys.exit(f"failed with status {done.returncode}: {' '.join(map(str, command))}")
    return done.stdout


def measure_tape(tool: Path, workload: Workload, verify: bool) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        tape = Path(folder) / "workload.tape"
        output_of(tool, "compile", workload.source, "-o", tape, "--json", *flags("--set", workload.settings))
        call = [
            str(tape),
            workload.function,
            "--device",
            "cuda",
            "--json",
            *flags("--dim", workload.dimensions),
        ]
        call += ["--tf32"] if workload.tf32 else []
        verified = "not run"
        if verify:
            verified = (
                "yes" if json.loads(output_of(tool, "verify", *call, allowed=(0, 1)))["passed"] else "NO"
            )
        return {"verified": verified, **json.loads(output_of(tool, "bench", *call))}


def measure_peers(name: str, peers: str) -> dict[str, float]:
    lines = output_of(sys.executable, "tools/bench/peers.py", f"{name}:{peers}").splitlines()
    return {row["peer"]: row["us"] for row in (json.loads(line) for line in lines if line.startswith("{"))}


def copy_bytes_per_us() -> float:
    """The rate of a 1 GiB copy on the device, counting the bytes read and the bytes written."""
    import torch
    from peers import median_us

    source = torch.randn(1 << 28, device="cuda")
    target = torch.empty_like(source)
    target.copy_(source)
    return float(
        2 * source.nbytes / median_us(lambda: target.copy_(source), lambda _: torch.cuda.synchronize())
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=f"default: {', '.join(WORKLOADS)}")
    parser.add_argument("--tape", type=Path, default=ROOT / "build/bin/tape", help="the tape tool")
    parser.add_argument("--no-peers", action="store_true", help="time only Tape")
    parser.add_argument(
        "--no-verify", action="store_true", help="skip `tape verify`, which is slow on large tapes"
    )
    args = parser.parse_args()
    if unknown := set(args.workloads) - set(WORKLOADS):
        parser.error(f"no workload named {', '.join(sorted(unknown))}")

    ours = {
        name: measure_tape(args.tape.resolve(), WORKLOADS[name], not args.no_verify)
        for name in args.workloads or WORKLOADS
    }
    peers = {name: {} if args.no_peers else measure_peers(name, WORKLOADS[name].peers) for name in ours}
    copy_rate = copy_bytes_per_us()
    print(f"{next(iter(ours.values()))['device_name']}; copy rate {copy_rate / 1e6:.2f} TB/s\n")
    print("| workload | Tape, us | peers, us | speed over the fastest | share of the copy rate | verified |")
    print("|---|---|---|---|---|---|")
    for name, row in ours.items():
        time = row["median_us"]
        others = ", ".join(f"{us:.1f} ({peer})" for peer, us in peers[name].items())
        ratio = f"{min(peers[name].values()) / time:.2f}x" if peers[name] else ""
        share = f"{row['tensor_bytes'] / time / copy_rate:.0%}" if WORKLOADS[name].memory_bound else ""
        print(f"| {name} | {time:.1f} | {others} | {ratio} | {share} | {row['verified']} |")
    sys.exit(1 if any(row["verified"] == "NO" for row in ours.values()) else 0)


if __name__ == "__main__":
    main()
