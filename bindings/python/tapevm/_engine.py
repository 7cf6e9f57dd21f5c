"""Devices and engines."""

import math
import os
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from numpy.typing import NDArray

from . import _native
from ._ring import Ring
from ._tape import StrPath, Tape
from ._tensor import DTYPES, Tensor, TensorType, capsule_of, types_of

_SCRATCH = "$tapevm"


class Device(NamedTuple):
    """`problem` says why it cannot be opened, or is empty."""

    id: str
    name: str
    architecture: str
    driver: str
    uuid: str
    problem: str
    memory_bytes: int


class Signature(NamedTuple):
    inputs: dict[str, TensorType]
    outputs: dict[str, TensorType]


class _Loaded(NamedTuple):
    program: _native.Program
    functions: dict[str, Signature]


def devices() -> list[Device]:
    return [Device(*fields) for fields in _native.devices()]


class Engine:
    """A device and its named tensors, which all the tapes that run on it share.

    `engine[name]` copies a weight or state out, and `engine[name] = array` copies one in. Threads may share
    an engine, and take turns; to run in parallel, give each a `fork()`.
    """

    def __init__(
        self,
        device: str = "auto",
        *,
        seed: int = 0,
        memory_limit: int = 0,
        threads: int = 0,
        tf32: bool = False,
        time_limit: float = 0,
    ) -> None:
        self._start(_native.Engine(device, seed, memory_limit, threads, tf32, math.ceil(1000 * time_limit)))

    def _start(self, native: _native.Engine) -> None:
        self._native = native
        self._stream = native.stream()
        self._lock = threading.RLock()
        self._loaded: weakref.WeakKeyDictionary[Tape, _Loaded] = weakref.WeakKeyDictionary()
        self.device = native.device()

    def fork(self) -> "Engine":
        """A new engine that shares the weights of the loaded tapes, with its own state and stream."""
        other = Engine.__new__(Engine)
        with self._lock:
            other._start(self._native.fork())
        return other

    def close(self) -> None:
        """Frees everything but the results that are still held."""
        self._native.dispose()

    def __enter__(self) -> "Engine":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def load(self, tape: Tape, weights: StrPath = "") -> dict[str, Signature]:
        """Loads a tape, as its first run would, and gives its functions.

        Each weight comes from `weights` if that has it, then from the engine, and then from the tape.
        """
        with self._lock:
            if weights or tape not in self._loaded:
                source, path = tape._source, os.fspath(weights)
                program = (
                    self._native.load_bytes(source, path)
                    if isinstance(source, bytes)
                    else self._native.load_file(os.fspath(source), path)
                )
                functions = {
                    name: Signature(types_of(ins), types_of(outs)) for name, ins, outs in program.functions()
                }
                self._loaded[tape] = _Loaded(program, functions)
            return self._loaded[tape].functions

    def run(self, tape: Tape, function: str | None = None, /, **inputs: Any) -> dict[str, Tensor]:
        """Runs a function, waits, and gives its outputs by name.

        An input is anything with DLPack, or that NumPy takes. A dense array of the right type on the engine's
        device is read where it lies. One that names a tensor of the engine, such as an ONNX model's default,
        replaces it for this run.
        """
        with self._calling(tape, function, inputs) as (program, name, signature):
            program.run(name)
            return {key: self._export(key) for key in signature.outputs}

    def record(self, path: StrPath, tape: Tape, function: str | None = None, /, **inputs: Any) -> None:
        """Saves the call that `run` would now make, state included, for `verify`. It runs nothing."""
        with self._calling(tape, function, inputs) as (program, name, _):
            program.record(name, os.fspath(path))

    def ring(
        self,
        tape: Tape,
        function: str | None = None,
        /,
        like: dict[str, Any] | None = None,
        capacity: int = 64,
        idle: float = 0.1,
    ) -> Ring:
        """Starts a function as a ring, which parks after `idle` seconds with no request.

        `like` has an example of each input whose shape is symbolic.
        """
        examples = like or {}
        with self._passing(*examples):
            self.load(tape)
            for name, array in examples.items():
                self._bind(name, array, None)
            native = self._loaded[tape].program.start_ring(function or "", capacity, math.ceil(1000 * idle))
        return Ring(native, self)

    def set_ranks(
        self, *, mpi: int = 0, nccl: int = 0, rank: int = 0, ranks: int = 1, force: bool = False
    ) -> None:
        """Joins the ranks of an MPI_Comm, such as mpi4py's `comm.handle`, or of an ncclComm_t."""
        self._native.set_ranks(mpi, nccl, rank, ranks, force)

    def set_share(self, first: int, count: int, total: int) -> None:
        """Says which samples of the global batch this rank has, if the shares are not equal."""
        self._native.set_share(first, count, total)

    def cancel(self) -> None:
        """From another thread, makes the current run, or the next, raise an Error."""
        self._native.cancel()

    @contextmanager
    def _calling(
        self, tape: Tape, function: str | None, inputs: dict[str, Any]
    ) -> Iterator[tuple[_native.Program, str, Signature]]:
        with self._lock:
            functions = self.load(tape)
            name = next(iter(functions)) if function is None and len(functions) == 1 else function
            if name is None or name not in functions:
                raise _native.Error(f"name one of the tape's functions, {list(functions)}, not {function!r}")
            signature = functions[name]
            others = {key: inputs[key] for key in inputs.keys() - signature.inputs.keys()}
            if signature.inputs.keys() - inputs.keys() or any(key not in self for key in others):
                raise _native.Error(
                    f"{name} takes the inputs {list(signature.inputs)}, and was given {list(inputs)}"
                )
            with self._passing(*signature.inputs, *signature.outputs), self._replacing(others):
                for key, wanted in signature.inputs.items():
                    self._bind(key, inputs[key], wanted.dtype)
                yield self._loaded[tape].program, name, signature

    @contextmanager
    def _replacing(self, tensors: dict[str, Any]) -> Iterator[None]:
        before = {name: self[name] for name in tensors}
        try:
            for name, array in tensors.items():
                self[name] = array
            yield
        finally:
            for name, tensor in before.items():
                self[name] = tensor

    def tensors(self) -> dict[str, TensorType]:
        with self._lock:
            return types_of(self._native.tensors())

    def __getitem__(self, name: str) -> Tensor:
        with self._passing(_SCRATCH):
            self._native.copy(_SCRATCH, name)
            self._native.synchronize()
            return self._export(_SCRATCH)

    def __setitem__(self, name: str, array: Any) -> None:
        with self._passing(_SCRATCH):
            old = self.tensors().get(name)
            self._bind(_SCRATCH, array, old.dtype if old else None)
            self._native.copy(name, _SCRATCH)

    def __delitem__(self, name: str) -> None:
        with self._lock:
            self._native.free(name)

    def __contains__(self, name: str) -> bool:
        return name in self.tensors()

    def __iter__(self) -> Iterator[str]:
        return iter(self.tensors())

    def save_tensors(self, path: StrPath) -> None:
        """Writes every tensor as safetensors."""
        with self._lock:
            self._native.save_tensors(os.fspath(path))

    def load_tensors(self, path: StrPath) -> None:
        with self._lock:
            self._native.load_tensors(os.fspath(path))

    @contextmanager
    def _passing(self, *names: str) -> Iterator[None]:
        """Frees these names afterwards, so that no later call touches memory that the caller holds."""
        with self._lock:
            try:
                yield
            finally:
                for name in names:
                    with suppress(_native.Error):
                        self._native.free(name)

    def _bind(self, name: str, array: Any, dtype: str | None) -> None:
        self._native.bind(name, capsule_of(array, self._stream))
        if dtype is not None:
            self._native.convert(name, DTYPES.index(dtype))

    def _export(self, name: str) -> Tensor:
        return Tensor(
            self._native.export(name), types_of([self._native.describe(name)])[name], self._download
        )

    def _download(self, tensor: Tensor, array: NDArray[Any]) -> None:
        with self._passing(_SCRATCH):
            self._bind(_SCRATCH, tensor, None)
            self._native.read(_SCRATCH, array.ctypes.data, array.nbytes)
