"""The way in from PyTorch, which is imported only when it is used."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ._tape import Tape


def from_torch(
    module: Any,
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    dynamic_shapes: Any = None,
    loss: Callable[..., Any] | None = None,
    targets: Any = None,
    optimizer: Any = None,
) -> Tape:
    """Imports an `nn.Module` through torch.export, whose first four arguments these are.

    The tape's `main` is the module's `forward`, and its weights have the names of the state dict.

    With `loss(output, *targets)` and a torch `optimizer`, it also has `train_step`, for the module in the
    mode that it is in now, and `evaluate`. Then `main` and `evaluate` are for its evaluation mode. `targets`
    is an example tensor, which becomes the input `target`, or a dict of them by name.
    """
    from .torch._import import import_module

    return import_module(module, args, kwargs or {}, dynamic_shapes, loss, targets, optimizer)
