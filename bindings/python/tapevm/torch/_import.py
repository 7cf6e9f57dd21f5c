"""`tapevm.from_torch`."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from .._native import Error
from .._tape import Tape
from ._export import evaluating, export
from ._graph import check_supported
from ._program import Arguments, Program, inputs_of, named_results
from ._sizes import signature_of
from ._text import Names
from ._training import Training


def _results_of(exported: ExportedProgram, names: Names) -> dict[str, int]:
    """The place of each of the module's results that is a tensor or a number."""
    values = [
        getattr(spec.arg, "value", 0)
        for spec in exported.graph_signature.output_specs
        if spec.kind.name == "USER_OUTPUT"
    ]
    places = [place if isinstance(value, int | float) else None for place, value in enumerate(values)]
    return named_results(pytree.tree_unflatten(places, exported.call_spec.out_spec), names)


def import_module(
    module: torch.nn.Module,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    dynamic_shapes: Any,
    loss: Callable[..., Any] | None,
    targets: Any,
    optimizer: Any,
) -> Tape:
    if (loss is None) != (optimizer is None) or (loss is None and targets is not None):
        raise Error("a train_step needs both a loss and an optimizer")
    arguments = Arguments(module, args, kwargs)
    training = None if loss is None else Training(module, arguments, loss, targets, optimizer)
    with nullcontext() if training is None else evaluating(module):
        exported = export(module, *arguments.with_tensors(list(arguments.tensors.values())), dynamic_shapes)
    inputs = {
        name: node.meta["val"] for name, node in zip(arguments.tensors, inputs_of(exported), strict=True)
    }
    others = [] if training is None else training.export(inputs)
    check_supported(each.graph_module for each in [exported, *others])

    outputs = _results_of(exported, Names([*inputs, *module.state_dict()]))
    program = Program(module, Names([*inputs, *outputs, *(training.targets if training else ()), *_CALLED]))
    shapes = program.dimensions.shapes_of(inputs)
    count = exported.call_spec.out_spec.num_leaves
    for place, number in enumerate(program.add_graph("_main", module, exported), count):
        outputs[Names([*inputs, *outputs]).new(f"{list(inputs)[number]}_updated")] = place
    program.export("main", signature_of(inputs, shapes), f"_main({', '.join(inputs)})", outputs)
    if training is not None:
        training.add_to(program, shapes)
    return program.compile()


# A dimension is a name of the top level, so it must not hide one that the functions use.
_CALLED = """
    assign aten equal evaluate false grad inf log main maximum minimum nan none not_equal opt optim param
    buffer reshape sqrt state tensor train_step true zeros
""".split()
