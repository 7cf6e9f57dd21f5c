"""Tensors on their way into and out of an engine, by DLPack."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from . import _native

# In the order of tape_dtype.
DTYPES = ("f64", "f32", "f16", "bf16", "i8", "i16", "i32", "i64", "u8", "u16", "u32", "u64", "bool")
_DLPACK_CUDA = 2


class TensorType(NamedTuple):
    """In a signature, a symbolic size is -1."""

    dtype: str
    shape: tuple[int, ...]


def types_of(descriptions: list[tuple[str, int, list[int]]]) -> dict[str, TensorType]:
    return {name: TensorType(DTYPES[dtype], tuple(shape)) for name, dtype, shape in descriptions}


def capsule_of(array: Any, stream: int) -> object:
    """A GPU array's producer orders its pending work before `stream`."""
    if isinstance(array, np.ndarray) or not hasattr(array, "__dlpack__"):
        array = np.asarray(array)
        # NumPy exports only what is writable, aligned and in this machine's byte order.
        array = np.require(array, array.dtype.newbyteorder("="), ["W", "A"])
    elif hasattr(array, "detach"):
        array = array.detach()
    on_gpu = array.__dlpack_device__()[0] == _DLPACK_CUDA
    return array.__dlpack__(stream=stream) if on_gpu and stream else array.__dlpack__()


class Tensor:
    """A finished result that owns its memory. Any `from_dlpack` takes it with no copy."""

    def __init__(
        self, exported: _native.Exported, kind: TensorType, download: Callable[["Tensor", NDArray[Any]], None]
    ) -> None:
        self._exported = exported
        self._download = download
        self.dtype, self.shape = kind

    def __dlpack__(
        self,
        *,
        stream: object = None,
        max_version: object = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        if copy or (dl_device is not None and tuple(dl_device) != self.__dlpack_device__()):
            raise BufferError("a tapevm.Tensor is shared where it lies; numpy() copies it to the host")
        return self._exported.capsule()

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._exported.device()

    def numpy(self) -> NDArray[Any]:
        """A copy on the host, made by its engine, which must be open. bf16 becomes f32."""
        name = {"bool": "bool", "bf16": "uint16"}.get(
            self.dtype
        ) or f"{self.dtype[0]}{int(self.dtype[1:]) // 8}"
        array = np.empty(self.shape, name)
        self._download(self, array)
        return np.asarray(array.astype(np.uint32) << 16).view(np.float32) if self.dtype == "bf16" else array

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self.numpy(), dtype)

    def __repr__(self) -> str:
        return f"tapevm.Tensor({self.dtype}{list(self.shape)})"
