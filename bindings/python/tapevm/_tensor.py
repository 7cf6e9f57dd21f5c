"""Tensors on their way into and out of an engine, by DLPack."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from . import _native

# In the order of tape_dtype.
DTYPES = tuple("f64 f32 f16 bf16 i8 i16 i32 i64 u8 u16 u32 u64 bool f8e4m3 f8e5m2".split())
# The types that NumPy lacks, with the unsigned integer that holds each one's bits.
BITS_OF = {"bf16": "u16", "f8e4m3": "u8", "f8e5m2": "u8"}


def stored_dtype(dtype: str) -> Any:
    name = BITS_OF.get(dtype, dtype)
    return np.dtype(name if name == "bool" else f"{name[0]}{int(name[1:]) // 8}")


def _widened(bits: NDArray[Any], dtype: str) -> NDArray[Any]:
    """A bf16 is the top of an f32, and an f8e5m2 that of an f16. So is an f8e4m3, but for its exponent."""
    if dtype == "bf16":
        return np.asarray(bits.astype(np.uint32) << 16).view(np.float32)
    wide = bits.astype(np.uint16)
    if dtype == "f8e5m2":
        return np.asarray(wide << 8, np.uint16).view(np.float16).astype(np.float32)
    halves = np.asarray((wide & 0x80) << 8 | (wide & 0x7F) << 7, np.uint16).view(np.float16)
    return np.where(wide & 0x7F == 0x7F, np.nan, halves.astype(np.float32) * 256).astype(np.float32)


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
        """A copy on the host, made by its engine, which must be open. bf16 and fp8 become f32."""
        array = np.empty(self.shape, stored_dtype(self.dtype))
        self._download(self, array)
        return _widened(array, self.dtype) if self.dtype in BITS_OF else array

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self.numpy(), dtype)

    def item(self) -> Any:
        """The one element, as a Python number."""
        return self.numpy().item()

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __bool__(self) -> bool:
        return bool(self.numpy())

    def __repr__(self) -> str:
        return f"tapevm.Tensor({self.dtype}{list(self.shape)})"
