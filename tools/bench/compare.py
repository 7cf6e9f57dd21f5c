#!/usr/bin/env python3
"""Times Tape beside PyTorch, JAX and ONNX Runtime, and prints a Markdown table and a chart.

Each tape is compiled from its source, checked with `tape verify`, and timed with `tape bench`.
peers.py and cpu_peers.py define the workloads and time the peers.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from report import Results, print_report
from workloads import CPU_WORKLOADS, WORKLOADS, Workload, flags

ROOT = Path(__file__).resolve().parents[2]
START_UP = "start-up"


def output_of(*command: str | Path, allowed: tuple[int, ...] = (0,), cache: Path | None = None) -> str:
    variables = {**os.environ, "TAPE_CACHE_DIR": str(cache)} if cache else None
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True, cwd=ROOT, env=variables)
    if done.returncode not in allowed:
        sys.exit(f"failed with status {done.returncode}: {' '.join(map(str, command))}")
    return done.stdout


class Subject:
    """A workload's tape, on one device."""

    def __init__(self, tool: Path, workload: Workload, tape: Path, device: list[str]) -> None:
        output_of(tool, "compile", workload.source, "-o", tape, "--json", *flags("--set", workload.settings))
        self.tool, self.workload = tool, workload
        self.call = [str(tape), workload.function, "--json", *device, *(["--tf32"] if workload.tf32 else [])]
        self.dimensions = flags("--dim", workload.dimensions)

    def verify(self) -> str:
        sizes = self.workload.verify_with.split() or self.dimensions
        verdict = json.loads(output_of(self.tool, "verify", *self.call, *sizes, allowed=(0, 1)))
        return "yes" if verdict["passed"] else "NO"

    def measure(self) -> Any:
        return json.loads(output_of(self.tool, "bench", *self.call, *self.dimensions))


def peer_rows(script: str, *arguments: str) -> list[Any]:
    lines = output_of(sys.executable, f"tools/bench/{script}", *arguments).splitlines()
    return [json.loads(line) for line in lines if line.startswith("{")]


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


def start_up_seconds(tool: Path, folder: Path) -> dict[str, float]:
    """Each is a whole process. The kernel cache starts empty."""
    import numpy as np

    def seconds(*arguments: str | Path) -> float:
        start = time.perf_counter()
        output_of(tool, *arguments, "--json", cache=folder / "kernels")
        return time.perf_counter() - start

    np.savez(folder / "inputs.npz", prompt=np.arange(16), images=np.ones((1, 28, 28), np.uint8))
    run: list[str | Path] = ["--device", "cuda", "-i", folder / "inputs.npz", "-o", folder / "outputs.npz"]
    seconds("compile", "models/mlp.tl", "-o", folder / "mlp.tape")
    times = {
        "compile GPT-2": seconds("compile", "models/gpt2.tl", "-o", folder / "gpt2.tape"),
        "first run of its prefill, with an empty kernel cache": seconds(
            "run", folder / "gpt2.tape", "prefill", *run
        ),
    }
    runs = sorted(seconds("run", folder / "mlp.tape", "predict", *run) for _ in range(3))
    return {**times, "run the MLP, with a warm cache": runs[1]}


def measure_all(args: argparse.Namespace, folder: Path) -> Results:
    tool, on_cpu = args.tape.resolve(), args.cpu_threads is not None
    table = CPU_WORKLOADS if on_cpu else WORKLOADS
    threads = ["--threads", str(args.cpu_threads)]
    device = ["--device", "cpu", *threads] if on_cpu else ["--device", "cuda"]
    names = [name for name in args.workloads or table if name != START_UP]
    results: Results = {"rows": {}}
    if not on_cpu and (START_UP in args.workloads or not args.workloads):
        results["start_up"] = start_up_seconds(tool, folder)

    def prepared(name: str) -> tuple[Subject, str]:
        subject = Subject(tool, table[name], folder / f"{name}.tape", device)
        verified = "not run" if args.no_verify else subject.verify()
        print(f"verified {name}: {verified}", file=sys.stderr)
        return subject, verified

    with ThreadPoolExecutor(args.jobs) as pool:
        subjects = list(pool.map(prepared, names))
    for name, (subject, verified) in zip(names, subjects, strict=True):
        peers = ["cpu_peers.py", name, *threads] if on_cpu else ["peers.py", f"{name}:{table[name].peers}"]
        row = {**subject.measure(), "verified": verified, "memory_bound": table[name].memory_bound}
        results["rows"][name] = {**row, "peers": [] if args.no_peers else peer_rows(*peers)}
        print(f"timed {name}", file=sys.stderr)
        if args.json:
            args.json.write_text(json.dumps(results, indent=1))
    if any(table[name].memory_bound for name in names):
        results["copy_bytes_per_us"] = copy_bytes_per_us()
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    everything = ", ".join([*WORKLOADS, START_UP])
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=f"default: {everything}")
    parser.add_argument("--tape", type=Path, default=ROOT / "build/bin/tape", help="the tape tool")
    parser.add_argument(
        "--cpu-threads", type=int, help=f"time {' and '.join(CPU_WORKLOADS)} on the CPU instead"
    )
    parser.add_argument("--no-peers", action="store_true", help="time only Tape")
    parser.add_argument("--no-verify", action="store_true", help="skip `tape verify`, which takes minutes")
    parser.add_argument("--jobs", type=int, default=2, help="tapes to verify at once; each takes up to 16 GB")
    parser.add_argument("--json", type=Path, help="also write the results here, for report.py to draw")
    args = parser.parse_args()
    known = {*WORKLOADS, START_UP} if args.cpu_threads is None else set(CPU_WORKLOADS)
    if unknown := set(args.workloads) - known:
        parser.error(f"no workload named {', '.join(sorted(unknown))}")
    with tempfile.TemporaryDirectory() as folder:
        results = measure_all(args, Path(folder))
    if args.json:
        args.json.write_text(json.dumps(results, indent=1))
    print_report(results)
    sys.exit(1 if any(row["verified"] == "NO" for row in results["rows"].values()) else 0)


if __name__ == "__main__":
    main()
