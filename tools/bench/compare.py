#!/usr/bin/env python3
"""Times Tape beside PyTorch, JAX and ONNX Runtime, and prints a Markdown table.

Every case is a process. They compile and are checked at the same time, and are then timed one after another,
each with the device to itself. timing.py says what the peers are.
"""

import argparse
import json
import multiprocessing as mp
import os
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np
from case import Case
from report import Results, print_report
from subject import ROOT, Subject, output_of
from timing import compiled_step, copy_bytes_per_us, cpu_step, median_us, step_us
from workloads import TUNED

START_UP = "start-up"


def start_up_seconds(tool: Path, folder: Path) -> dict[str, float]:
    """Each is a whole process. The kernel cache starts empty."""

    def seconds(*arguments: str | Path) -> float:
        start = time.perf_counter()
        output_of(tool, *arguments, "--json", env={**os.environ, "TAPE_CACHE_DIR": str(folder / "kernels")})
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


def run_case(
    name: str, case: Case, args: argparse.Namespace, folder: Path, turn: Any, parent: Connection
) -> None:
    """Sends None when it is ready, and its row once it has been told to start."""
    threads = [] if args.cpu_threads is None else ["--threads", str(args.cpu_threads)]
    subject = Subject(args.tape.resolve(), case, folder, ["--device", "cpu" if threads else "cuda", *threads])
    with turn:
        verified = "not run" if args.no_verify else subject.check()
        if not threads:
            subject.measure()
    peers = [] if args.no_peers or threads else case.peers.split(",")
    # cuDNN keeps its choices for each thread, so those of the timed runs are made on an idle GPU.
    with ThreadPoolExecutor(1) as other:
        steps = {peer: other.submit(compiled_step, case, peer) for peer in peers if peer != "tuned"}
    parent.send(None)
    parent.recv()
    row = {
        **subject.measure(*(["--profile"] if args.profile else [])),
        "verified": verified,
        "memory_bound": case.memory_bound,
    }
    row["peers"] = []
    for peer in peers:
        try:
            step = steps[peer].result() if peer in steps else compiled_step(case, peer)
            row["peers"].append({"peer": peer, "us": round(step_us(step, peer), 1)})
        except RuntimeError as error:
            print(f"{name} has no figure for the peer '{peer}': {error}", file=sys.stderr)
    if threads and case.peers and not args.no_peers:
        step = cpu_step(case, case.peers, folder / "model.onnx", subject.inputs, args.cpu_threads)
        row["peers"] = [{"peer": case.peers, "us": round(median_us(step, lambda _: None), 1)}]
    parent.send(row)
    parent.recv()


def measure_all(cases: dict[str, Case], args: argparse.Namespace, folder: Path, results: Results) -> None:
    # The threads of one case would only slow the others as they compile.
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")
    context = mp.get_context("fork")
    turn = context.Semaphore(args.jobs)
    workers = {}
    for name, case in cases.items():
        own, theirs = context.Pipe()
        process = context.Process(target=run_case, args=(name, case, args, folder / name, turn, theirs))
        process.start()
        theirs.close()
        workers[name] = process, own

    def answer(name: str, deadline: float) -> Any:
        process, pipe = workers[name]
        try:
            if pipe.poll(max(deadline - time.time(), 0)):
                return pipe.recv()
        except EOFError:
            pass
        process.kill()
        results["failed"].append(name)
        print(f"{name} failed, or took too long", file=sys.stderr)

    deadline = time.time() + args.patience
    for name in cases:
        answer(name, deadline)
    for name in [name for name in cases if name not in results["failed"]]:
        process, pipe = workers[name]
        pipe.send(None)
        if row := answer(name, time.time() + args.patience):
            ordinary = "quantised" if "--quantize" in cases[name].options else "everyday"
            suite = "cpu" if args.cpu_threads else "tuned" if name in TUNED else ordinary
            results["rows"][name] = {**row, "suite": suite}
            print(f"timed {name}", file=sys.stderr)
        process.kill()
        process.join()
        if args.json:
            args.json.write_text(json.dumps(results, indent=1))


def chosen_cases(args: argparse.Namespace) -> dict[str, Case]:
    if args.cpu_threads is not None:
        from on_cpu import ON_THE_CPU

        return {name: ON_THE_CPU[name] for name in args.workloads or ON_THE_CPU}
    names = [name for name in args.workloads or ["tuned"] if name != START_UP]
    suites = {"tuned": TUNED}
    if not set(names) <= {"tuned", *TUNED}:
        from everyday import EVERYDAY, QUANTISED

        suites |= {"everyday": EVERYDAY, "quantised": QUANTISED}
    known = {name: case for suite in suites.values() for name, case in suite.items()}
    return {each: known[each] for name in names for each in suites.get(name, [name])}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "workloads",
        nargs="*",
        metavar="WORKLOAD",
        help=f"tuned, everyday, quantised, {START_UP}, or one case (default: tuned and {START_UP})",
    )
    parser.add_argument("--tape", type=Path, default=ROOT / "build/bin/tape", help="the tape tool")
    parser.add_argument(
        "--cpu-threads", type=int, help="time the cases of on_cpu.py instead, on so many threads"
    )
    parser.add_argument("--no-peers", action="store_true", help="time only Tape")
    parser.add_argument("--no-verify", action="store_true", help="skip the checks, which take minutes")
    parser.add_argument("--profile", action="store_true", help="keep Tape's profiles in the --json file")
    parser.add_argument("--jobs", type=int, default=4, help="cases to check at once; each takes up to 16 GB")
    parser.add_argument("--patience", type=int, default=1800, help="seconds allowed for all to be ready")
    parser.add_argument("--json", type=Path, help="also write the results here, for report.py to draw")
    args = parser.parse_args()
    try:
        cases = chosen_cases(args)
    except KeyError as error:
        parser.error(f"no workload named {error}")
    results: Results = {"rows": {}, "failed": []}
    with tempfile.TemporaryDirectory() as folder:
        if args.cpu_threads is None and (START_UP in args.workloads or not args.workloads):
            results["start_up"] = start_up_seconds(args.tape.resolve(), Path(folder))
        measure_all(cases, args, Path(folder), results)
    if not args.no_peers and any(case.memory_bound for case in cases.values()):
        results["copy_bytes_per_us"] = copy_bytes_per_us()
    if args.json:
        args.json.write_text(json.dumps(results, indent=1))
    print_report(results)
    sys.exit(
        1
        if results["failed"] or any(row["verified"].startswith("NO") for row in results["rows"].values())
        else 0
    )


if __name__ == "__main__":
    main()
