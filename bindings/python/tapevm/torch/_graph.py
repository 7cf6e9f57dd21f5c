"""Writes an FX graph of ATen ops as a .tl function."""

import operator
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import sympy
import torch
from torch.fx import GraphModule, Node
from torch.utils._pytree import tree_leaves

from .._native import Error
from ._rules import rule_for
from ._sizes import Sizes, bounds_of, expression_of
from ._text import TYPES, listed, literal

aten = torch.ops.aten
SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
# A module that calls the user's has it under this name, which is left out of paths.
WRAPPED = "_wrapped_module"

_MOST_PLACES_LISTED = 8
_FRAME = re.compile(r'File "([^"]+)", line (\d+)')
_ITEM = re.compile(r"aten\.size\((\w+)\)")
_OWN_FOLDERS = tuple(os.path.dirname(file) + os.sep for file in (torch.__file__, __file__))


def _place_of(node: Node) -> tuple[str, str, int]:
    """The path of its module, and the last file and line that are not PyTorch's own, if there are any."""
    path = next(reversed((node.meta.get("nn_module_stack") or {"": ("",)}).values()))[0]
    frames = _FRAME.findall(node.meta.get("stack_trace") or "") or [("<graph>", 0)]
    file, line = next((each for each in reversed(frames) if not each[0].startswith(_OWN_FOLDERS)), frames[-1])
    return path.removeprefix(WRAPPED).removeprefix("."), file, int(line)


def _is_arithmetic(node: Node) -> bool:
    """Whether it only works out a number from sizes and other numbers, which its expression also says."""
    is_number = isinstance(node.meta.get("val"), (*SYMBOLIC, int, float))
    return is_number and node.op == "call_function" and node.target is not aten._local_scalar_dense.default


def _needed(module: GraphModule) -> list[Node]:
    nodes = {node for node in module.graph.nodes if node.op == "output"}
    for node in reversed(module.graph.nodes):
        nodes.update(node.all_input_nodes if node in nodes else ())
    return [node for node in module.graph.nodes if node in nodes]


def _problem_of(node: Node) -> str | None:
    tensors = [each for each in tree_leaves(node.meta.get("val")) if isinstance(each, torch.Tensor)]
    for tensor in tensors:
        if tensor.dtype not in TYPES or tensor.layout != torch.strided:
            return f"tensors of {tensor.layout if tensor.dtype in TYPES else tensor.dtype}"
    if node.op != "call_function" or node.target in (operator.getitem, torch.ops.higher_order.cond):
        return None
    if node.target is aten.as_strided.default:
        base = node.all_input_nodes[0].meta["val"]
        return None if base.is_contiguous() and base.storage_offset() == 0 else "as_strided of a view"
    return None if _is_arithmetic(node) or rule_for(node.target) else f"the op {node.target}"


def _problems_of(module: GraphModule) -> Iterator[tuple[str, Node]]:
    for node in _needed(module):
        if problem := _problem_of(node):
            yield problem, node
        if node.op == "get_attr" and isinstance(body := getattr(module, str(node.target)), GraphModule):
            yield from _problems_of(body)


def check_supported(modules: Iterable[GraphModule]) -> None:
    """One error lists all that is not supported."""
    places: dict[str, dict[str, None]] = defaultdict(dict)
    for problem, node in (each for module in modules for each in _problems_of(module)):
        path, file, line = _place_of(node)
        place = f"in {path or 'the module itself'}, at {file}:{line}"
        places[problem][f"as {node.name}" if node.op == "placeholder" else place] = None
    lines = []
    for problem, found in places.items():
        lines += [f"  {problem}", *(f"    {place}" for place in list(found)[:_MOST_PLACES_LISTED])]
        lines += [f"    and {len(found) - _MOST_PLACES_LISTED} more"] * (len(found) > _MOST_PLACES_LISTED)
    if lines:
        raise Error("\n".join(["the model uses what is not supported:", *lines]))


class FunctionWriter:
    """Names that it makes start with `_`. The function gives the list of the graph's outputs."""

    def __init__(self, module: GraphModule, outer: Mapping[Node, str] | None = None) -> None:
        """`outer` has the text for some placeholders, such as weights. The others are the parameters."""
        self._module = module
        self._texts = dict(outer or {})
        self._sizes = Sizes()
        self._lines: list[str] = []

    def write(self, name: str, checks_guards: bool = False) -> str:
        """With `checks_guards`, each run checks what PyTorch assumed of the inputs' sizes as it traced."""
        inputs = [each for each in self._module.graph.find_nodes(op="placeholder") if each not in self._texts]
        for node in inputs:
            self._texts[node] = f"_v_{node.name}"
        self._take_sizes(inputs, checks_guards)
        *nodes, output = _needed(self._module)
        for node in nodes:
            if node not in self._texts and not _is_arithmetic(node):
                self._texts[node] = self._value_of(node)
        if checks_guards:
            self._check_guards(inputs)
        self._lines.append("return " + _ITEM.sub(r"\1", self._text_of(tree_leaves(output.args))))
        return (
            "\n  ".join([f"fn {name}({', '.join(self._texts[each] for each in inputs)}) {{", *self._lines])
            + "\n}"
        )

    def _require(self, size: str, what: str) -> None:
        self._lines.append(f'aten.require({size}, "the module was exported for sizes with " + {what})')

    def _take_sizes(self, inputs: Sequence[Node], checks: bool) -> None:
        sizes = []
        for node in inputs:
            value, text = node.meta["val"], self._texts[node]
            if isinstance(value, torch.Tensor):
                sizes += [(size, f"{text}.shape[{axis}]") for axis, size in enumerate(value.shape)]
            elif isinstance(value, SYMBOLIC):
                sizes.append((value, text))
        for size, text in sorted(sizes, key=lambda each: not expression_of(each[0]).is_Symbol):
            expression = expression_of(size)
            if checks and self._sizes.has(expression):
                other = self._sizes.text(expression)
                self._require(f"minimum({text} - {other}, {other} - {text})", f'{text} + " = " + {other}')
            for slack in self._sizes.learn(expression, text):
                self._require(
                    slack, f'{text} + " of the form " + {literal(re.sub(r"s[0-9]+", "k", str(expression)))}'
                )
            if checks and expression.is_Symbol:
                lower, upper = bounds_of(size)
                self._require(
                    f"minimum({text} - {lower}, {upper} - {text})", f'"{lower} <= " + {text} + " <= {upper}"'
                )

    def _check_guards(self, inputs: Sequence[Node]) -> None:
        sizes = [size for node in inputs for size in getattr(node.meta["val"], "shape", ())]
        environment = next((size.node.shape_env for size in sizes if isinstance(size, torch.SymInt)), None)
        if environment is None:
            return
        conditions = [guard.expr for guard in environment.guards]
        conditions += [each.expr for some in environment.deferred_runtime_asserts.values() for each in some]
        symbols = set().union(*(expression_of(size).free_symbols for size in sizes))
        for condition in dict.fromkeys(map(environment.replace, conditions)):
            # Tracing takes every size to be other than 1, and what it records holds for 1 too.
            condition = condition.replace(
                lambda each: isinstance(each, sympy.Ne) and 1 in each.args, lambda _: sympy.true
            )
            if condition.free_symbols and condition.free_symbols <= symbols:
                pieces = re.split(r"\b(s[0-9]+)\b", str(condition))
                names = {str(symbol): self._sizes.text(symbol) for symbol in condition.free_symbols}
                self._require(
                    self._sizes.slack(condition),
                    " + ".join(names.get(each) or literal(each) for each in pieces),
                )

    def _text_of(self, value: Any) -> str:
        if isinstance(value, Node):
            return self._texts[value] if value in self._texts else self._text_of(value.meta["val"])
        if isinstance(value, SYMBOLIC):
            return self._sizes.text(value.node.expr)
        return listed(map(self._text_of, value)) if isinstance(value, list | tuple) else literal(value)

    def _value_of(self, node: Node) -> str:
        name, value = f"_v_{node.name}", node.meta.get("val")
        if node.op == "get_attr":
            self._lines += FunctionWriter(getattr(self._module, str(node.target))).write(name).splitlines()
            return name
        if node.target is operator.getitem:
            self._lines.append(f"{name} = {self._text_of(node.args[0])}[{node.args[1]}]")
        else:
            path, file, line = _place_of(node)
            label = getattr(node.target, "_opname", "cond") + (f" in {path}" if path else "")
            place = ", ".join(map(literal, [os.path.basename(file), line, label]))
            call = self._call_of(node)
            self._lines.append(
                f"{name} = aten.node({place}, fn() {{ return {call} }}, {self._expected(node)})"
            )
        if isinstance(value, SYMBOLIC):
            is_integer = isinstance(value, torch.SymInt)
            self._sizes.learn(value.node.expr, f"aten.size({name})" if is_integer else name)
        for axis, size in enumerate(value.shape if isinstance(value, torch.Tensor) else ()):
            self._sizes.learn(expression_of(size), f"{name}.shape[{axis}]")
        return name

    def _call_of(self, node: Node) -> str:
        rule = rule_for(node.target)
        if rule is None:
            condition, yes, no, operands = map(self._text_of, node.args)
            condition = _ITEM.sub(r"\1", condition)
            return f"{yes}({operands[1:-1]}) if {condition} else {no}({operands[1:-1]})"
        texts = {}
        for place, argument in enumerate(node.target._schema.arguments):  # type: ignore[union-attr, unused-ignore]
            if argument.name in rule.parameters:
                value = (
                    node.args[place]
                    if place < len(node.args)
                    else node.kwargs.get(argument.name, argument.default_value)
                )
                is_one_for_all = isinstance(value, int) and isinstance(argument.type, torch.ListType)
                text = self._text_of([value] if is_one_for_all else value)
                # A size costs a wait and cannot be negative, so `item()` gives one only where it is needed.
                needs_size = "int" in str(argument.type).lower() and argument.name != "index"
                texts[rule.parameters[argument.name]] = text if needs_size else _ITEM.sub(r"\1", text)
        result = node.meta["val"]
        several = isinstance(result, list | tuple)
        if "out_dtype" in rule.from_result:
            texts["out_dtype"] = literal((result[0] if several else result).dtype)
        if "out_shape" in rule.from_result:
            texts["out_shape"] = self._text_of([each.shape for each in result] if several else result.shape)
        return f"aten.{rule.name}({', '.join(f'{name} = {text}' for name, text in texts.items())})"

    @staticmethod
    def _expected(node: Node) -> str:
        def of(value: Any) -> str:
            if not isinstance(value, torch.Tensor):
                return "none"
            sizes = map(expression_of, value.shape)
            return listed(
                [TYPES[value.dtype], listed(str(each) if each.is_number else "none" for each in sizes)]
            )

        value = node.meta["val"]
        if not isinstance(value, list | tuple):
            return of(value)
        used = {user.args[1] for user in node.users if user.target is operator.getitem and user.users}
        return listed(of(each) if index in used else "none" for index, each in enumerate(value))
