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
    compile_flags: tuple[str, ...] = ()
    run_flags: tuple[str, ...] = ()
    memory_bound: bool = False


WORKLOADS = {
    "mlp-train": Workload(
        "models/mlp.tl", "train_step", "compile,jax", ("--set", "lr=1e-4"), ("--dim", "batch=128", "--tf32")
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


def measure_tape(tool: Path, workload: Workload) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        tape = Path(folder) / "workload.tape"
        output_of(tool, "compile", workload.source, "-o", tape, "--json", *workload.compile_flags)
        call = (str(tape), workload.function, "--device", "cuda", "--json", *workload.run_flags)
        verified = json.loads(output_of(tool, "verify", *call, allowed=(0, 1)))["passed"]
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
    args = parser.parse_args()
    if unknown := set(args.workloads) - set(WORKLOADS):
        parser.error(f"no workload named {', '.join(sorted(unknown))}")

    ours = {name: measure_tape(args.tape.resolve(), WORKLOADS[name]) for name in args.workloads or WORKLOADS}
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
        print(
            f"| {name} | {time:.1f} | {others} | {ratio} | {share} | {'yes' if row['verified'] else 'NO'} |"
        )
    sys.exit(0 if all(row["verified"] for row in ours.values()) else 1)


if __name__ == "__main__":
    main()
