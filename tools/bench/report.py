#!/usr/bin/env python3
"""Prints the results that compare.py wrote, and draws their chart with Matplotlib."""

import argparse
import json
import statistics
from pathlib import Path
from typing import Any

Results = dict[str, Any]
PEER_NAMES = {
    "jax": "JAX",
    "graph": "PyTorch",
    "compile": "torch.compile",
    "tuned": "torch.compile, tuned",
    "eager": "PyTorch",
    "onnxruntime": "ONNX Runtime",
}


def speeds(results: Results) -> dict[str, float]:
    """Tape's speed over the fastest peer's."""
    rows = results["rows"].items()
    return {
        name: min(peer["us"] for peer in row["peers"]) / row["median_us"]
        for name, row in rows
        if row["peers"]
    }


def device_name(results: Results) -> str:
    return str(next(iter(results["rows"].values()))["device_name"])


def note_for(row: Any, results: Results) -> str:
    if row["memory_bound"] and "copy_bytes_per_us" in results:
        return f"{row['tensor_bytes'] / row['median_us'] / results['copy_bytes_per_us']:.0%} of the copy rate"
    return f"{(row['tensor_bytes'] + row['arena_bytes']) / 1e6:,.0f} MB"


def print_report(results: Results) -> None:
    ratios = speeds(results)
    if results["rows"]:
        rate = results.get("copy_bytes_per_us")
        print(device_name(results) + (f"; copy rate {rate / 1e6:.2f} TB/s" if rate else ""), end="\n\n")
        print("| Workload | Tape, us | Peers, us | Speed over the fastest | Memory | Checked against |")
        print("|---|---|---|---|---|---|")
    for name, row in results["rows"].items():
        peers = "; ".join(
            f"{each['us']:,.1f} {PEER_NAMES.get(each['peer'], each['peer'])}" for each in row["peers"]
        )
        ratio = f"{ratios[name]:.2f}x" if name in ratios else ""
        cells = [name, f"{row['median_us']:,.1f}", peers, ratio, note_for(row, results), row["verified"]]
        print(f"| {' | '.join(cells)} |")
    print()
    for suite in ("tuned", "everyday", "quantised", "cpu"):
        if own := [speed for name, speed in ratios.items() if results["rows"][name]["suite"] == suite]:
            print(f"{suite}: a geometric mean of {statistics.geometric_mean(own):.2f}x over {len(own)} cases")
    for work, seconds in results.get("start_up", {}).items():
        print(f"{work}: {seconds:.2f} s")


def draw_chart(results: Results, path: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    matplotlib.rcParams["svg.fonttype"] = "none"
    ratios = dict(sorted(speeds(results).items(), key=lambda item: item[1]))
    figure = Figure(figsize=(7, 0.9 + 0.2 * len(ratios)), layout="constrained")
    axes = figure.subplots()
    colours = ["#2a6f97" if speed >= 1 else "#c8553d" for speed in ratios.values()]
    axes.bar_label(axes.barh(list(ratios), list(ratios.values()), color=colours), fmt="%.2fx", padding=3)
    axes.axvline(1, color="#999999", linewidth=1, zorder=0)
    axes.set_xlabel(f"Tape's speed over the fastest of PyTorch and JAX, on an {device_name(results)}")
    axes.margins(x=0.1, y=0.02)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, metadata={"Date": None, "Creator": None} if path.suffix == ".svg" else None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, nargs="+", help="--json files of compare.py, from one card")
    parser.add_argument("--chart", type=Path, help="an .svg or .png file to write")
    args = parser.parse_args()
    results: Results = {"rows": {}}
    for run in (json.loads(path.read_text()) for path in args.results):
        results = {**results, **run, "rows": results["rows"] | run["rows"]}
    print_report(results)
    if args.chart:
        draw_chart(results, args.chart)


if __name__ == "__main__":
    main()
