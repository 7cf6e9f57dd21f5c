"""Makes a tape's forward and gradient functions one node of PyTorch's autograd."""

from collections.abc import Callable
from typing import Any

import torch

from .. import Engine, Error, Tape

_STREAM = ("random.seed", "random.counter")


def function(
    engine: Engine, tape: Tape, forward: str = "forward", backward: str = "backward"
) -> Callable[..., Any]:
    """Gives a differentiable function of `forward`'s inputs, in order. It returns a tensor or a tuple.

    `backward` may take any input or output of `forward` by its name, and the gradient of an output `y` as
    `grad_y`. It gives the gradient of an input `x` as `grad_x`. It runs from the place in the random
    stream at which `forward` ran, so dropout draws the same mask in both.
    """
    functions = engine.load(tape)
    if forward not in functions or backward not in functions:
        raise Error(f"the tape needs the functions {forward!r} and {backward!r}, and has {list(functions)}")
    inputs, outputs = (list(names) for names in functions[forward])
    needed = list(functions[backward].inputs)
    saved = [name for name in needed if name in inputs + outputs]
    if unknown := set(needed) - set(saved) - {f"grad_{name}" for name in outputs}:
        raise Error(f"{backward} takes {sorted(unknown)}, which {forward} does not give")
    stream = [name for name in _STREAM if (tape, name) in engine]
    if (
        stream
        and forward.startswith("train") != backward.startswith("train")
        and not set(saved) & set(outputs)
    ):
        raise Error(f"dropout is on in only one of {forward} and {backward}; start both names with 'train'")

    def run(name: str, tensors: dict[str, Any]) -> dict[str, Any]:
        return {key: torch.from_dlpack(value) for key, value in engine.run(tape, name, **tensors).items()}

    class Node(torch.autograd.Function):  # type: ignore[misc, unused-ignore]
        @staticmethod
        def forward(context: Any, *arguments: Any) -> tuple[Any, ...]:
            if len(arguments) != len(inputs):
                raise Error(f"{forward} takes the inputs {inputs}, and was given {len(arguments)}")
            values = dict(zip(inputs, arguments, strict=True))
            context.devices = [argument.device for argument in arguments]
            with engine._lock:
                context.stream = {name: engine[tape, name] for name in stream}
                values |= run(forward, values)
            context.save_for_backward(*(values[name] for name in saved))
            return tuple(values[name] for name in outputs)

        @staticmethod
        @torch.autograd.function.once_differentiable  # type: ignore[misc, unused-ignore]
        def backward(context: Any, *gradients: Any) -> tuple[Any, ...]:
            values = {f"grad_{name}": gradient for name, gradient in zip(outputs, gradients, strict=True)}
            values |= zip(saved, context.saved_tensors, strict=True)
            results = run(backward, {name: values[name] for name in needed} | context.stream)
            found = [results.get(f"grad_{name}") for name in inputs]
            return tuple(
                each if each is None else each.to(device)
                for each, device in zip(found, context.devices, strict=True)
            )

    def apply(*arguments: Any) -> Any:
        results = Node.apply(*arguments)
        return results[0] if len(results) == 1 else results

    return apply
