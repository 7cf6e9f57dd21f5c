"""Tape with PyTorch. `tapevm.from_torch` and `tapevm.verify` also lead here."""

from ._backend import backend
from ._function import function
from ._training import state_dict

__all__ = ["backend", "function", "state_dict"]
