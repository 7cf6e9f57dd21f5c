"""Prints how the time and memory of compiling, loading and reading grow when the input grows tenfold.

scaling.py [PATH_OF_TAPE]
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ASSIGNMENTS = """
const n = 1
export fn f() -> (y) {
  y = rand(n)
  for i in range(1, n) { y[i] = y[i - 1] * 0.5 + y[i] }
}
"""
LOOKUPS = """
const n = 1
w = param(randn(n, 16))
export fn f() -> (y) {
  fn step(h, j) { return tanh(h + w[j]), j }
  y = sum(grad(sum(scan(step, zeros(16), arange(n))[0]), w))
}
"""
LAYERS = """
import nn
import optim
const depth = 1
dim n <= 8
layers = [nn.TransformerEncoderLayer(16, 2, 32) for _ in range(depth)]
opt = optim.AdamW(layers)
export fn train_step(x: f32[n, 4, 16]) -> (loss) {
  for layer in layers { x = layer(x) }
  loss = mean(x * x * x)
  opt.step(grad(loss, layers))
}
"""
TOTAL = "dim n <= 100000000\nexport fn f(x: f32[n, 4]) -> (y) { y = sum(x) }"

WIDE = "const width = 1\ndim n <= 100000\nexport fn f(x: f32[n, width]) -> (y) { y = sum(x) }"


def cost_of(*command: str) -> tuple[float, float]:
    """Seconds, and peak memory in MB."""
    start = time.perf_counter()
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    if status != 0:
        sys.exit(f"failed: {' '.join(command)}")
    return time.perf_counter() - start, usage.ru_maxrss / 1000


def costs_at(tool: str, scale: int) -> dict[str, tuple[float, float]]:
    Path("assignments.tl").write_text(ASSIGNMENTS)
    Path("lookups.tl").write_text(LOOKUPS)
    cost_of(tool, "compile", "lookups.tl", "--set", f"n={2500 * scale}", "-o", "lookups.tape")
    Path("layers.tl").write_text(LAYERS)
    Path("total.tl").write_text(TOTAL)
    with open("rows.csv", "w") as rows:
        rows.writelines("1.5,-2,3e2,40\n" * 1000 for _ in range(300 * scale))
    Path("x.csv").write_text(",".join(["1"] * 64))
    cost_of(tool, "compile", "total.tl", "-o", "total.tape")
    Path("wide.tl").write_text(WIDE)
    width = 3000 * scale
    Path("wide.csv").write_text(",".join(f"c{n}" for n in range(width)) + "\n" + ",".join(["1"] * width))
    cost_of(tool, "compile", "wide.tl", "--set", f"width={width}", "-o", "wide.tape")
    with open("pixels.csv", "w") as rows:
        rows.writelines(",".join(["0"] * 784) + "\n" for _ in range(6000 * scale))
    cost_of(tool, "compile", "wide.tl", "--set", "width=784", "-o", "pixels.tape")
    return {
        "compile": cost_of(tool, "compile", "layers.tl", "--set", f"depth={12 * scale}", "-o", "t.tape"),
        "load and run": cost_of(tool, "run", "t.tape", "-i", "x.csv", "--device", "cpu"),
        "compile assignments": cost_of(
            tool, "compile", "assignments.tl", "--set", f"n={500 * scale}", "-o", "assignments.tape"
        ),
        "run assignments": cost_of(tool, "run", "assignments.tape", "--device", "cpu"),
        "gradient of lookups in a scan": cost_of(tool, "run", "lookups.tape", "--device", "cpu"),
        "dis": cost_of(tool, "dis", "t.tape", "-o", "t.txt"),
        "asm": cost_of(tool, "asm", "t.txt", "-o", "t.tape"),
        "read CSV": cost_of(tool, "run", "total.tape", "-i", "rows.csv", "--device", "cpu"),
        "read images as CSV": cost_of(tool, "run", "pixels.tape", "-i", "pixels.csv", "--device", "cpu"),
        "pick columns": cost_of(
            tool, "run", "wide.tape", "-i", "wide.csv", "--columns", "x=1-", "--device", "cpu"
        ),
    }


def main() -> None:
    tool = str(Path(sys.argv[1] if len(sys.argv) > 1 else "build/bin/tape").resolve())
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        small, large = costs_at(tool, 1), costs_at(tool, 10)
    for name, (seconds, memory) in small.items():
        more_seconds, more_memory = large[name]
        print(f"{name}: {seconds:.2f} to {more_seconds:.2f} s, {memory:.0f} to {more_memory:.0f} MB")


if __name__ == "__main__":
    main()
