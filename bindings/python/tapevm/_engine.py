"""Devices and engines."""

import atexit
import math
import os
import signal
import threading
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, NamedTuple

from numpy.typing import NDArray

from . import _native
from ._ring import Ring
from ._scheduler import Scheduler
from ._tape import StrPath, Tape, report_left_out
from ._tensor import DTYPES, Tensor, TensorType, capsule_of, types_of
from ._weights import Weights, path_of

_SCRATCH = "$tapevm"

# A tensor's name, or a tape and the name that it uses.
Key = str | tuple[Tape, str]

atexit.register(_native.end_calls)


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


def _ctrl_c_raises() -> bool:
    return (
        threading.current_thread() is threading.main_thread()
        and signal.getsignal(signal.SIGINT) is signal.default_int_handler
    )


class Engine:
    """A device and its named tensors. Tapes of one model share those, and another model keeps its own.

    `engine[name]` copies a weight or state out, and `engine[name] = array` copies one in. Where two models
    use a name, that is the first one's, and `engine[tape, name]` is the given tape's. Threads may share an
    engine, and take turns; to run in parallel, give each a `fork()`.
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
        self._cancel_flag = native.cancel_flag()
        self._lock = threading.RLock()
        self._scopes: weakref.WeakKeyDictionary[Tape, str] = weakref.WeakKeyDictionary()
        self._loaded: weakref.WeakKeyDictionary[Tape, _Loaded] = weakref.WeakKeyDictionary()
        self.device = native.device()

    def fork(self) -> "Engine":
        """A new engine that shares the weights of the loaded tapes, with its own state and stream."""
        other = Engine.__new__(Engine)
        with self._lock:
            other._start(self._native.fork())
            other._scopes.update(self._scopes)
        return other

    def close(self) -> None:
        """Frees everything but the results that are still held."""
        self._native.dispose()

    def __enter__(self) -> "Engine":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def load(
        self, tape: Tape, weights: Weights = "", *, partial: bool = False, scope: str | None = None
    ) -> dict[str, Signature]:
        """Loads a tape, as its first run would, and gives its functions.

        `weights` must account for the whole model, unless `partial` is set, which warns of the rest. Loading
        a tape again replaces its weights. Tapes of one `scope` share their weights whatever data they hold,
        and those of two never do; the first model's is "".
        """
        with self._lock:
            known = self._scopes.get(tape)
            if weights != "" or tape not in self._loaded or scope not in (None, known):
                source = tape._source
                path, data = ("", source) if isinstance(source, bytes) else (os.fspath(source), b"")
                with path_of(weights) as stored:
                    program, left_out = self._native.load(
                        path, data, stored, known if scope is None else scope, partial
                    )
                self._scopes[tape] = program.scope()
                functions = {
                    name: Signature(types_of(ins), types_of(outs)) for name, ins, outs in program.functions()
                }
                self._loaded[tape] = _Loaded(program, functions)
                report_left_out(left_out)
            return self._loaded[tape].functions

    def run(self, tape: Tape, function: str | None = None, /, **inputs: Any) -> dict[str, Tensor]:
        """Runs a function, waits, and gives its outputs by name.

        An input is anything with DLPack, or that NumPy takes. A dense array of the right type on the engine's
        device is read where it lies. One that names a weight or state, such as an ONNX model's default,
        replaces it for this run, on this engine alone. Ctrl-C cancels the run.
        """
        with self._calling(tape, function, inputs) as (program, name, signature):
            program.run(name, self._cancel_flag, _ctrl_c_raises())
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

    def scheduler(
        self, tape: Tape, /, *, cache_tokens: int = 0, step_tokens: int = 0, max_running: int = 0
    ) -> Scheduler:
        """Serves many requests at once from a tape of models/serve.tl. In each option, 0 is the default."""
        with self._lock:
            self.load(tape)
            native = _native.Scheduler(self._loaded[tape].program, cache_tokens, step_tokens, max_running)
        return Scheduler(native, self)

    def set_stream(self, stream: int) -> None:
        """Puts later work on a CUstream, which must outlast it. 0 is the engine's, and 1 the legacy one."""
        with self._lock:
            self._native.set_stream(stream)
            self._stream = self._native.stream()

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
            others = {(tape, key): inputs[key] for key in inputs.keys() - signature.inputs.keys()}
            if signature.inputs.keys() - inputs.keys() or any(key not in self for key in others):
                raise _native.Error(
                    f"{name} takes the inputs {list(signature.inputs)}, and was given {list(inputs)}"
                )
            with self._passing(*signature.inputs, *signature.outputs), self._replacing(others):
                for key, wanted in signature.inputs.items():
                    self._bind(key, inputs[key], wanted.dtype)
                yield self._loaded[tape].program, name, signature

    @contextmanager
    def _replacing(self, tensors: dict[tuple[Tape, str], Any]) -> Iterator[None]:
        """Forks share the memory of these tensors, so copies take their names for a while."""
        with ExitStack() as undo:
            for key, array in tensors.items():
                name = self._name_of(key)
                aside = f"{_SCRATCH} {name}"
                undo.enter_context(self._passing(aside))
                self._write(aside, array, self._type_of(name))
                self._native.swap(name, aside)
                undo.callback(self._native.swap, name, aside)
            yield

    def _name_of(self, key: Key) -> str:
        if not isinstance(key, str):
            self.load(key[0])
            return self._loaded[key[0]].program.tensor_name(key[1])
        if self._type_of(key) is None:
            # A weight makes way for another tape's input or output of its name.
            for loaded in self._loaded.values():
                with suppress(_native.Error):
                    if (name := loaded.program.tensor_name(key)) != key:
                        return name
        return key

    def _type_of(self, name: str) -> str | None:
        try:
            return DTYPES[self._native.describe(name)[1]]
        except _native.Error:
            return None

    def _write(self, name: str, array: Any, dtype: str | None) -> None:
        with self._passing(_SCRATCH):
            self._bind(_SCRATCH, array, dtype)
            self._native.copy(name, _SCRATCH)

    def tensors(self) -> dict[str, TensorType]:
        with self._lock:
            return types_of(self._native.tensors())

    def __getitem__(self, key: Key) -> Tensor:
        with self._passing(_SCRATCH):
            self._native.copy(_SCRATCH, self._name_of(key))
            self._native.synchronize()
            return self._export(_SCRATCH)

    def __setitem__(self, key: Key, array: Any) -> None:
        with self._lock:
            name = self._name_of(key)
            self._write(name, array, self._type_of(name))

    def __delitem__(self, key: Key) -> None:
        with self._lock:
            self._native.free(self._name_of(key))

    def __contains__(self, key: Key) -> bool:
        with self._lock, suppress(_native.Error):
            return self._type_of(self._name_of(key)) is not None
        return False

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
