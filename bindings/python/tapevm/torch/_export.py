"""torch.export, set up so that its graph has only ops that have rules, and keeps what gradients depend on."""

import functools
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.overrides import TorchFunctionMode

from ._graph import WRAPPED
from ._rules import without_ruled

_CELLS = {torch.lstm: "lstm", torch.gru: "gru", torch.rnn_tanh: "tanh", torch.rnn_relu: "relu"}

torch.library.define(
    "tapevm::recurrent",
    "(str cell, Tensor x, Tensor[] hx, Tensor[] params, bool has_biases, int num_layers, float p, bool train,"
    " bool bidirectional, bool batch_first) -> Tensor[]",
)


def _recurrent_results(cell: str, x: Any, hx: Sequence[Any], *settings: Any) -> list[Any]:
    directions = 2 if settings[-2] else 1
    return [
        x.new_empty(*x.shape[:2], directions * hx[0].shape[2]),
        *(each.new_empty(each.shape) for each in hx),
    ]


torch.library.register_fake("tapevm::recurrent", _recurrent_results)


class _WholeRecurrentLayers(TorchFunctionMode):  # type: ignore[misc, unused-ignore]
    """PyTorch would unroll a recurrent layer, and so fix the length of its sequences."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # The form for packed sequences has one more argument ahead of the flags.
        if function in _CELLS and not kwargs and isinstance(args[3], bool):
            states = [args[1]] if isinstance(args[1], torch.Tensor) else list(args[1])
            is_projected = len(args[2]) // states[0].shape[0] % 2 == 1
            if not is_projected:
                return tuple(
                    torch.ops.tapevm.recurrent(_CELLS[function], args[0], states, list(args[2]), *args[3:])
                )
        return function(*args, **(kwargs or {}))


class Wrapper(torch.nn.Module):  # type: ignore[misc, unused-ignore]
    """A function of tensors that calls a module, and maybe others, as a module that can be exported."""

    def __init__(self, module: Any, function: Callable[..., Any], *others: Any) -> None:
        super().__init__()
        self.add_module(WRAPPED, module)
        self.others = torch.nn.ModuleList(each for each in others if isinstance(each, torch.nn.Module))
        self.function = function

    def forward(self, *tensors: Any) -> Any:
        return self.function(*tensors)

    def run_apart(self, *tensors: Any) -> Any:
        """Runs it, and leaves the buffers and the random streams as they were."""
        buffers = {name: buffer.clone() for name, buffer in self.named_buffers()}
        with torch.random.fork_rng({each.device for each in tensors if each.is_cuda}):
            return torch.func.functional_call(self, buffers, tuple(each.clone() for each in tensors))


@contextmanager
def evaluating(module: Any) -> Iterator[None]:
    modes = {each: each.training for each in module.modules()}
    module.eval()
    try:
        yield
    finally:
        for each, mode in modes.items():
            each.training = mode


@functools.cache
def _decompositions() -> dict[Any, Callable[..., Any]]:
    return without_ruled(torch.export.default_decompositions())


def _detach_no_grad_results(module: torch.fx.GraphModule) -> None:
    """Decomposing inlines each `no_grad` block, and forgets that it was one."""
    for outer in module.modules():
        for node in outer.graph.nodes if isinstance(outer, torch.fx.GraphModule) else ():
            if node.target is torch.ops.higher_order.wrap_with_set_grad_enabled and not node.args[0]:
                body = getattr(outer, node.args[1].target)
                output = body.graph.output_node()
                for result in output.all_input_nodes:
                    if isinstance(result.meta.get("val"), torch.Tensor):
                        with body.graph.inserting_before(output):
                            detached = body.graph.call_function(torch.ops.aten.detach.default, (result,))
                        detached.meta = dict(result.meta)
                        output.replace_input_with(result, detached)
                body.recompile()


def export(
    module: Any, args: Sequence[Any], kwargs: Mapping[str, Any], dynamic_shapes: Any = None
) -> ExportedProgram:
    with torch.enable_grad(), warnings.catch_warnings():
        # Neither is about anything that the caller did or can change.
        warnings.filterwarnings("ignore", r".*(_flat_weights|LeafSpec)")
        with _WholeRecurrentLayers():
            program = torch.export.export(module, tuple(args), dict(kwargs), dynamic_shapes=dynamic_shapes)
        _detach_no_grad_results(program.graph_module)
        return program.run_decompositions(dict(_decompositions()))
