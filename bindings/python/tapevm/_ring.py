"""Functions that stay resident on their device."""

import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._tensor import BITS_OF, stored_dtype, types_of

# A wait is made of several of these, so that Ctrl-C can end it.
_SLICE_SECONDS = 0.1


def _within(timeout: float | None, attempt: Callable[[int], bool], problem: str) -> None:
    end = math.inf if timeout is None else time.monotonic() + timeout
    while not attempt(math.ceil(1e6 * min(max(end - time.monotonic(), 0), _SLICE_SECONDS))):
        if time.monotonic() >= end:
            raise TimeoutError(problem)


class Ring:
    """Answers requests in order. `Engine.ring` makes one. bf16 and fp8 tensors pass as their bits."""

    def __init__(self, native: _native.Ring, engine: object) -> None:
        self._native, self._engine = native, engine
        self.inputs, self.outputs = (types_of(each) for each in native.signature())

    def send(self, timeout: float | None = None, /, **inputs: Any) -> None:
        """Queues a request. If the ring stays full for `timeout` seconds, this raises TimeoutError."""
        if inputs.keys() != self.inputs.keys():
            raise _native.Error(
                f"the ring takes the inputs {list(self.inputs)}, and was given {list(inputs)}"
            )
        request = b"".join(self._bytes_of(name, inputs[name]) for name in self.inputs)
        _within(timeout, lambda microseconds: self._native.send(request, microseconds), "the ring is full")

    def receive(self, timeout: float | None = None) -> dict[str, NDArray[Any]]:
        """The oldest request's outputs. With none after `timeout` seconds, this raises TimeoutError."""
        types = [(name, stored_dtype(tensor.dtype), tensor.shape) for name, tensor in self.outputs.items()]
        reply = np.empty(sum(dtype.itemsize * math.prod(shape) for _, dtype, shape in types), np.uint8)
        address, size = reply.ctypes.data, reply.nbytes
        _within(
            timeout,
            lambda microseconds: self._native.receive(address, size, microseconds),
            "no reply came in time",
        )
        outputs = {}
        for name, dtype, shape in types:
            size = dtype.itemsize * math.prod(shape)
            outputs[name], reply = reply[:size].copy().view(dtype).reshape(shape), reply[size:]
        return outputs

    def __call__(self, **inputs: Any) -> dict[str, NDArray[Any]]:
        """One round trip, on a ring that has no other request outstanding."""
        self.send(**inputs)
        return self.receive()

    def pause(self) -> None:
        self._native.pause()

    def resume(self) -> None:
        self._native.resume()

    def stop(self) -> None:
        self._native.stop()

    def info(self) -> dict[str, Any]:
        """The counters, the latencies and the compiled kernel, named as in `tape_ring_info`."""
        return self._native.info()

    def __enter__(self) -> "Ring":
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def _bytes_of(self, name: str, value: Any) -> bytes:
        given, wanted = np.asarray(value), self.inputs[name]
        if given.shape != tuple(wanted.shape):
            raise _native.Error(
                f"the input '{name}' has the shape {given.shape}, and the ring takes {wanted.shape}"
            )
        array = given.astype(stored_dtype(wanted.dtype), copy=False)
        is_exact = array is given or np.array_equal(array, given)
        if (wanted.dtype in BITS_OF and array is not given) or not (array.dtype.kind == "f" or is_exact):
            raise _native.Error(f"the values of the input '{name}' do not fit in {array.dtype}")
        return array.tobytes()
