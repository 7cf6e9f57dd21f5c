"""A .tl source in the making: the weights of a module, and functions from exported graphs."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.utils import _pytree as pytree

from .._native import Error
from .._tape import Tape, compile
from ._graph import WRAPPED, FunctionWriter
from ._sizes import Dimensions
from ._text import TYPES, Names, listed, literal

_MOST_INLINED = 64


def _path_text(path: Sequence[Any]) -> str:
    return "_".join(str(getattr(key, "key", getattr(key, "name", getattr(key, "idx", "")))) for key in path)


class Arguments:
    """The arguments of a call of `forward`. Their tensors are the inputs, and all else is fixed."""

    def __init__(self, module: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        if not isinstance(module, torch.nn.Module):
            raise Error(f"expected a torch.nn.Module, not a {type(module).__name__}")
        args = (args,) if isinstance(args, torch.Tensor) else tuple(args)
        try:
            bound = inspect.signature(module.forward).bind(*args, **kwargs)
        except TypeError as error:
            raise Error(f"the arguments do not suit forward: {error}") from error
        positional: list[str] = []
        for name, value in bound.arguments.items():
            is_several = bound.signature.parameters[name].kind == inspect.Parameter.VAR_POSITIONAL
            positional += [f"{name}_{place}" for place in range(len(value))] if is_several else [name]
        leaves, self._structure = pytree.tree_flatten_with_path((args, dict(kwargs)))
        self._leaves = [leaf for _, leaf in leaves]
        self.names = Names(module.state_dict())
        self.tensors: dict[str, Any] = {}
        for path, leaf in leaves:
            if isinstance(leaf, torch.Tensor):
                first = _path_text(path[1:2])
                argument = positional[int(first)] if _path_text(path[:1]) == "0" else first
                self.tensors[self.names.new(f"{argument}_{_path_text(path[2:])}")] = dense_copy(leaf)

    def with_tensors(self, tensors: Sequence[Any]) -> tuple[Any, Any]:
        """The positional and the keyword arguments."""
        rest = iter(tensors)
        leaves = [next(rest) if isinstance(leaf, torch.Tensor) else leaf for leaf in self._leaves]
        args, kwargs = pytree.tree_unflatten(leaves, self._structure)
        return args, kwargs


def dense_copy(tensor: Any) -> Any:
    """torch.export takes two examples that are one tensor to be one input, and relies on their strides."""
    return tensor.detach().clone(memory_format=torch.contiguous_format)


def _leaves_of(results: Any, outer: Sequence[str] = ()) -> Iterator[tuple[str, Any]]:
    """Each leaf with its path. Some libraries' results are mappings whose keys PyTorch cannot give."""
    for path, leaf in pytree.tree_flatten_with_path(results, lambda each: isinstance(each, Mapping))[0]:
        words = [*outer, _path_text(path)]
        if isinstance(leaf, Mapping):
            for key, value in leaf.items():
                yield from _leaves_of(value, [*words, str(key)])
        else:
            yield "_".join(filter(None, words)), leaf


def named_results(results: Any, names: Names) -> dict[str, Any]:
    paths = [
        (path, leaf) for path, leaf in _leaves_of(results) if leaf is not None and not isinstance(leaf, str)
    ]
    return {names.new(path if path[:1].isalpha() else f"output_{path}"): leaf for path, leaf in paths}


def inputs_of(program: ExportedProgram) -> list[torch.fx.Node]:
    nodes = zip(program.graph.find_nodes(op="placeholder"), program.graph_signature.input_specs, strict=True)
    inputs = [node for node, spec in nodes if spec.kind == InputKind.USER_INPUT]
    if any(isinstance(node.meta.get("val"), torch.SymInt) for node in inputs):
        raise Error("an integer argument cannot be dynamic; pass a tensor")
    return [node for node in inputs if isinstance(node.meta.get("val"), torch.Tensor)]


class Program:
    def __init__(self, module: Any, names: Names) -> None:
        self.dimensions = Dimensions(names)
        self.weights: dict[str, Any] = {}
        self.lines: list[str] = []
        self._variables: dict[int, str] = {}
        for name, tensor in module.state_dict(keep_vars=True).items():
            if (
                isinstance(tensor, torch.Tensor)
                and tensor.dtype in TYPES
                and id(tensor) not in self._variables
            ):
                if tensor.is_meta:
                    raise Error(f"{name!r} is on the meta device, so it has no values to import")
                is_parameter = isinstance(tensor, torch.nn.Parameter) and tensor.is_floating_point()
                self._declare("param" if is_parameter else "buffer", name, tensor)

    def _declare(self, kind: str, name: str, tensor: Any) -> None:
        variable = self._variables[id(tensor)] = f"_w{len(self._variables)}"
        self.weights[name] = tensor
        first = f"zeros({literal(tuple(tensor.shape))}, dtype = {literal(tensor.dtype)})"
        self.lines.append(f"{variable} = {kind}({first}, name = {literal(name)})")

    def variable_of(self, tensor: Any) -> str | None:
        return self._variables.get(id(tensor))

    def _lifted(self, root: Any, program: ExportedProgram, spec: Any) -> str:
        """What is not in the state dict is no weight, so that a file of weights need not have it."""
        if spec.kind == InputKind.CONSTANT_TENSOR:
            tensor = program.constants[spec.target]
        elif spec.kind in (InputKind.PARAMETER, InputKind.BUFFER):
            tensor = (root.get_parameter if spec.kind == InputKind.PARAMETER else root.get_buffer)(
                spec.target
            )
        else:
            raise Error(
                f"the model has the {spec.kind.name.lower()} {spec.arg.name!r}, which is not supported"
            )
        if tensor.dtype not in TYPES:
            return "none"
        if spec.kind == InputKind.CONSTANT_TENSOR and tensor.numel() <= _MOST_INLINED:
            elements = f"tensor({literal(tensor.flatten().tolist())}, {literal(tensor.dtype)})"
            return f"reshape({elements}, {literal(tuple(tensor.shape))})"
        if id(tensor) not in self._variables:
            name = f"{spec.target.removeprefix(WRAPPED + '.')}.{len(self._variables)}"
            self._declare(
                "param" if spec.kind == InputKind.PARAMETER else "state", f"constants.{name}", tensor
            )
        return self._variables[id(tensor)]

    def add_graph(self, name: str, root: Any, program: ExportedProgram) -> list[int]:
        """Adds a function of the tensor inputs, which assigns the buffers that the module changes.

        It gives the module's results, and then the inputs that it changes, whose numbers this gives.
        """
        signature = program.graph_signature
        inputs = inputs_of(program)
        outer, by_target = {}, {}
        for node, spec in zip(program.graph.find_nodes(op="placeholder"), signature.input_specs, strict=True):
            if spec.kind != InputKind.USER_INPUT:
                outer[node] = by_target[spec.target] = self._lifted(root, program, spec)
            elif node not in inputs:
                outer[node] = "none"
        self.lines.append(
            FunctionWriter(program.graph_module, outer).write(f"{name}_graph", checks_guards=True)
        )
        assignments, results, changed = [], [], {}
        for place, spec in enumerate(signature.output_specs):
            if spec.kind == OutputKind.USER_OUTPUT:
                results.append(f"_all[{place}]")
            elif spec.kind == OutputKind.USER_INPUT_MUTATION:
                changed[[node.name for node in inputs].index(spec.target)] = f"_all[{place}]"
            else:
                variable = by_target[spec.target]
                assignments.append(f"assign({variable}, tensor(_all[{place}], {variable}.dtype))")
        parameters = ", ".join(f"_x{place}" for place in range(len(inputs)))
        body = [
            f"_all = {name}_graph({parameters})",
            *assignments,
            f"return {listed([*results, *changed.values()])}",
        ]
        self.lines.append("\n  ".join([f"fn {name}({parameters}) {{", *body]) + "\n}")
        return list(changed)

    def export(self, name: str, signature: str, call: str, outputs: Mapping[str, int]) -> None:
        """Exports a call that gives a list, with some of its items as the outputs."""
        if not outputs:
            raise Error("the module gives no tensors")
        body = [f"_results = {call}", *(f"{output} = _results[{place}]" for output, place in outputs.items())]
        self.lines.append(
            "\n  ".join([f"export fn {name}({signature}) -> ({', '.join(outputs)}) {{", *body]) + "\n}"
        )

    def compile(self) -> Tape:
        text = "\n".join(["import aten", "import optim", *self.dimensions.declarations, *self.lines, ""])
        return compile("<from_torch>", text=text, weights=self.weights or "")
