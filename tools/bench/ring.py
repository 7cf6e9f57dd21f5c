#!/usr/bin/env python3
"""Times MLPs at batch 1, from host memory to host memory, and prints a Markdown table.

It needs a CUDA GPU and PyTorch. Each MLP is 64-W-W-16, in f32.
"""

import argparse
import json
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

from subject import ROOT, output_of


def pytorch_round_trip_us(width: int) -> float:
    """The copies are part of the graph, so a round trip is one replay and one wait."""
    import torch
    from torch import nn

    torch.set_grad_enabled(False)
    net = nn.Sequential(
        nn.Linear(64, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 16)
    ).cuda()
    request, reply = torch.randn(1, 64).pin_memory(), torch.empty(1, 16).pin_memory()
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()

    def trip() -> None:
        reply.copy_(net(request.cuda(non_blocking=True)), non_blocking=True)

    times = []
    with torch.cuda.stream(stream):
        trip()
        with torch.cuda.graph(graph, stream=stream):
            trip()
        for _ in range(5000):
            start = time.perf_counter()
            graph.replay()
            stream.synchronize()
            times.append(time.perf_counter() - start)
    return 1e6 * statistics.median(times[1000:])


def round_trips(tool: Path, tape: Path, *device: str) -> Any:
    return json.loads(output_of(tool, "bench", tape, "mlp", "--ring", "--json", "--device", *device))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("widths", nargs="*", type=int, default=[32, 64, 128, 256, 1024], metavar="W")
    parser.add_argument("--tape", type=Path, default=ROOT / "build/bin/tape", help="the tape tool")
    args = parser.parse_args()
    print("| W | Weights | Blocks | Ring | Its 99th percentile | Requests a second", end=" ")
    print("| Tape's graph | PyTorch's graph | CPU, one thread |")
    print("|---" * 9 + "|")
    with tempfile.TemporaryDirectory() as folder:
        tool, tape = args.tape.resolve(), Path(folder) / "ring.tape"
        for width in args.widths:
            output_of(tool, "compile", "tools/bench/ring.tl", "-o", tape, "--json", "--set", f"width={width}")
            gpu, cpu = round_trips(tool, tape, "cuda"), round_trips(tool, tape, "cpu", "--threads", "1")
            print(
                f"| {width} | {width * (width + 82) + 16:,} | {gpu['blocks']} | {gpu['median_us']:.1f} "
                f"| {gpu['p99_us']:.1f} | {gpu['requests_per_second']:,.0f} | {gpu['plain_median_us']:.1f} "
                f"| {pytorch_round_trip_us(width):.1f} | {cpu['plain_median_us']:.1f} |",
                flush=True,
            )
    print(f"\nTimes are medians in microseconds, on an {gpu['device_name']} and an {cpu['device_name']}.")


if __name__ == "__main__":
    main()
