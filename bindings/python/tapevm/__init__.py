"""Compiles tensor programs to tapes, and runs them on a GPU or the CPU."""

from ._engine import Device, Engine, Signature, devices
from ._from_torch import from_torch
from ._native import Error, version
from ._ring import Ring
from ._scheduler import Event, Scheduler, SchedulerInfo
from ._tape import Tape, compile, load
from ._tensor import Tensor, TensorType
from ._verify import verify

__version__ = version()
__all__ = [
    "Device",
    "Engine",
    "Error",
    "Event",
    "Ring",
    "Scheduler",
    "SchedulerInfo",
    "Signature",
    "Tape",
    "Tensor",
    "TensorType",
    "compile",
    "devices",
    "from_torch",
    "load",
    "verify",
]
