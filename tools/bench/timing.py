"""Times a case's peers.

On the CPU they are eager, which is PyTorch, and onnxruntime. On a CUDA GPU,
graph is eager PyTorch, compile is torch.compile, and tuned is that with coordinate-descent tuning. Each is
replayed as a CUDA graph. jax is jax.jit. A figure is the median wall time of one step, over batches of
steps that end in a synchronisation.
"""

import os
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from case import Arrays, Case, Step
from peers import JAX_STEPS_A_CALL


def median_us(step: Step, wait: Callable[[Any], Any]) -> float:
    def batch(calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            result = step()
        wait(result)
        return (time.perf_counter() - start) / calls

    calls = max(3, int(0.03 / batch(3)))
    return statistics.median(batch(calls) for _ in range(7)) * 1e6


def cpu_step(case: Case, peer: str, onnx: Path, inputs: Arrays, threads: int) -> Step:
    if peer == "eager":
        import torch

        assert case.torch
        torch.set_num_threads(threads)
        return case.torch(lambda part: part)

    import onnxruntime

    feed = case.onnx(onnx) if case.onnx else inputs
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(onnx, options, providers=["CPUExecutionProvider"])
    return lambda: session.run(None, feed)


def compiled_step(case: Case, peer: str) -> Step:
    """The peer's step, after the first call that compiles it."""
    if peer == "jax":
        assert case.jax
        os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
        loop = case.jax()
        loop()
        return loop

    import torch

    assert case.torch
    torch.set_float32_matmul_precision("high")
    options = {"coordinate_descent_tuning": peer == "tuned"}
    built = case.torch(lambda part: part if peer == "graph" else torch.compile(part, options=options))
    # A case may have turned gradients off, which holds only for this thread.
    gradients = torch.is_grad_enabled()

    def step() -> Any:
        with torch.set_grad_enabled(gradients):
            return built()

    step()
    torch.cuda.empty_cache()
    return step


def step_us(step: Step, peer: str) -> float:
    if peer == "jax":
        import jax

        return median_us(step, jax.block_until_ready) / JAX_STEPS_A_CALL

    import torch

    torch.backends.cudnn.benchmark = True
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        for _ in range(3):
            step()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph, stream=stream):
        step()
    return median_us(graph.replay, lambda _: torch.cuda.synchronize())


def copy_bytes_per_us() -> float:
    """The rate of a 1 GiB copy on the device, counting the bytes read and the bytes written."""
    import torch

    source = torch.randn(1 << 28, device="cuda")
    target = torch.empty_like(source)
    target.copy_(source)
    return float(
        2 * source.nbytes / median_us(lambda: target.copy_(source), lambda _: torch.cuda.synchronize())
    )
