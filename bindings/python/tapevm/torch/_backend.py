"""The back end that `torch.compile(module, backend="tape")` finds.

AOTAutograd gives a forward and a backward graph. Each becomes a tape whose inputs are PyTorch's own tensors.
"""

import atexit
import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node

from .._engine import Engine
from .._tape import compile
from ._graph import SYMBOLIC, FunctionWriter, check_supported
from ._rules import without_ruled
from ._sizes import Dimensions, expression_of, signature_of
from ._text import Names, listed

_ATTENTION = (
    "Tensor query, Tensor key, Tensor value, Tensor? attn_mask, bool is_causal, float? scale, bool enable_gqa"
)
torch.library.define("tapevm::attention", f"({_ATTENTION}) -> Tensor")
torch.library.define(
    "tapevm::attention_backward", f"(Tensor grad_output, {_ATTENTION}) -> (Tensor, Tensor, Tensor)"
)


def _attention_result(query: Any, key: Any, value: Any, *settings: Any) -> Any:
    """In the layout that PyTorch's own kernels give, with the heads inside the positions."""
    batch, heads, length, _ = query.shape
    return query.new_empty(batch, length, heads, value.shape[3]).transpose(1, 2)


def _keep_for_attention(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
    ctx.save_for_backward(*inputs[:4])
    ctx.settings = inputs[4:]


def _attention_gradients(ctx: Any, gradient: Any) -> tuple[Any, ...]:
    return *torch.ops.tapevm.attention_backward(gradient, *ctx.saved_tensors, *ctx.settings), *[None] * 4


torch.library.register_fake("tapevm::attention", _attention_result)
torch.library.register_fake(
    "tapevm::attention_backward", lambda g, *rest: tuple(map(torch.empty_like, rest[:3]))
)
torch.library.register_autograd("tapevm::attention", _attention_gradients, setup_context=_keep_for_attention)


def _attention(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    """Attention that stays whole. With dropout, a learned mask or autocast, it is PyTorch's plain form."""
    operands = (query, key, value)
    is_whole = (
        dropout_p == 0 and not getattr(attn_mask, "requires_grad", False) and not isinstance(scale, SYMBOLIC)
    )
    is_whole = is_whole and all(each.ndim == 4 and each.dtype == query.dtype for each in operands)
    if is_whole and not torch.is_autocast_enabled(query.device.type) and query.shape[0] == key.shape[0]:
        if query.shape[1] == key.shape[1] or enable_gqa:
            return torch.ops.tapevm.attention(*operands, attn_mask, is_causal, scale, enable_gqa)
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        return torch.nn.functional.scaled_dot_product_attention(
            *operands, attn_mask, dropout_p, is_causal, scale=scale, enable_gqa=enable_gqa
        )


@functools.cache
def _engine_on(device: torch.device) -> Engine:
    return Engine(
        f"cuda:{device.index or 0}" if device.type == "cuda" else "cpu", threads=torch.get_num_threads()
    )


atexit.register(_engine_on.cache_clear)


def _memory_order(tensor: Any) -> list[int]:
    """The axes from the outermost in memory to the innermost."""

    def likely(size: Any) -> int:
        return int(size.node.hint or 0) if isinstance(size, torch.SymInt) else int(size)

    long = [axis for axis, size in enumerate(tensor.shape) if likely(size) != 1]
    ordered = iter(sorted(long, key=lambda axis: -likely(tensor.stride(axis))))
    return [next(ordered) if axis in long else axis for axis in range(tensor.ndim)]


def _inverse(order: Sequence[int]) -> list[int]:
    return [order.index(axis) for axis in range(len(order))]


class _Call:
    """A graph of tensors as a tape. They pass both ways in the order of their memory, and so with no copy."""

    def __init__(self, module: GraphModule) -> None:
        check_supported([module])
        values = [node.meta["val"] for node in module.graph.find_nodes(op="placeholder")]
        results = [node.meta["val"] for node in module.graph.output_node().args[0]]
        # A size that is an argument comes as the length of an empty tensor.
        self._inputs = {
            f"x{place}": _memory_order(value) if isinstance(value, torch.Tensor) else None
            for place, value in enumerate(values)
        }
        self._outputs = [(_memory_order(each), each.device) for each in results]
        devices = [each.device for each in (*values, *results) if isinstance(each, torch.Tensor)]
        self._device = next((each for each in devices if each.type != "cpu"), torch.device("cpu"))
        inputs = {
            name: _Length(value) if order is None else value.permute(order)
            for (name, order), value in zip(self._inputs.items(), values, strict=True)
        }
        dimensions = Dimensions(Names([*inputs, "aten", "main"]))
        signature = signature_of(inputs, dimensions.shapes_of(inputs))
        arguments = [
            f"len({name})" if order is None else f"permute({name}, {_inverse(order)})"
            for name, order in self._inputs.items()
        ]
        outputs = {f"y{place}": order for place, (order, _) in enumerate(self._outputs)}
        lines = [
            "import aten",
            *dimensions.declarations,
            FunctionWriter(module).write("_graph"),
            f"export fn main({signature}) -> ({', '.join(outputs)}) {{",
            f"  {listed(outputs)} = _graph({', '.join(arguments)})",
            *(f"  {name} = permute({name}, {order})" for name, order in outputs.items()),
            "}",
        ]
        self._tape = compile("<torch.compile>", text="\n".join(lines))
        self._draws = any(
            torch.Tag.nondeterministic_seeded in getattr(each.target, "tags", ())
            for each in module.graph.nodes
        )

    def run(self, *values: Any) -> list[Any]:
        inputs = {
            name: torch.empty(value, 0) if order is None else value.permute(order)
            for (name, order), value in zip(self._inputs.items(), values, strict=True)
        }
        engine = _engine_on(self._device)
        with engine._lock:
            if self._device.type == "cuda":
                engine.set_stream(torch.cuda.current_stream(self._device).cuda_stream or 1)
            if self._draws and (self._tape, "random.seed") in engine:
                # Draws then follow torch.manual_seed.
                inputs |= {"random.seed": torch.randint(2**63 - 1, ()), "random.counter": torch.tensor(0)}
            results = engine.run(self._tape, **inputs).values()
        return [
            torch.from_dlpack(result).permute(_inverse(order)).to(device)
            for result, (order, device) in zip(results, self._outputs, strict=True)
        ]


class _Length:
    dtype, ndim = torch.float32, 2

    def __init__(self, size: Any) -> None:
        self.shape = (size, 0)


def _only_rearranges(node: Node) -> bool:
    """Whether it is a view or a size. Among the outputs, PyTorch relies on what those share memory with."""
    if node.target is operator.getitem:
        return _only_rearranges(node.all_input_nodes[0])
    return bool(getattr(node.target, "is_view", False)) or isinstance(node.meta.get("val"), (*SYMBOLIC, int))


def _compile_graph(module: GraphModule, examples: Sequence[Any]) -> Callable[..., Any]:
    """Leaves to PyTorch the views that end the graph, which cost nothing there."""
    nodes = list(module.graph.nodes)
    sources = [node for node in nodes if node.op in ("placeholder", "get_attr")]
    outer_nodes = {nodes[-1]}
    results: dict[Any, Any] = {}
    for node in reversed(nodes):
        for each in node.all_input_nodes if node in outer_nodes else ():
            if each.op == "call_function" and _only_rearranges(each):
                outer_nodes.add(each)
            elif each.op == "call_function":
                results[each] = None

    inner, outer = Graph(), Graph()
    inside: dict[Node, Node] = {}
    outside = {node: outer.node_copy(node) for node in sources}
    passed = []
    for node in sources:
        value = getattr(module, str(node.target)) if node.op == "get_attr" else node.meta.get("val")
        is_size = isinstance(value, torch.SymInt) and expression_of(value).is_Symbol
        if is_size or (isinstance(value, torch.Tensor) and node.users):
            passed.append(node)
            inside[node] = inner.placeholder(node.name)
        else:
            # Its value says all that the translation needs.
            inside[node] = inner.call_function(operator.pos, (0,))
        inside[node].meta["val"] = value
    for node in nodes:
        if node.op == "call_function":
            inside[node] = inner.node_copy(node, inside.__getitem__)
    inner.output([inside[node] for node in results])

    if results:
        call = outer.call_function(
            _Call(GraphModule(module, inner)).run, tuple(outside[node] for node in passed)
        )
        outside |= {
            node: outer.call_function(operator.getitem, (call, place)) for place, node in enumerate(results)
        }
    for node in nodes:
        if node in outer_nodes:
            outside[node] = outer.node_copy(node, outside.__getitem__)
    forward = GraphModule(module, outer).forward

    def boxed(values: list[Any]) -> Any:
        return forward(*values)

    boxed._boxed_call = True  # type: ignore[attr-defined]
    return boxed


def backend(module: GraphModule, examples: Sequence[Any]) -> Callable[..., Any]:
    from torch._dynamo.backends.common import aot_autograd
    from torch._functorch.partitioners import min_cut_rematerialization_partition

    for node in module.graph.find_nodes(
        op="call_function", target=torch.nn.functional.scaled_dot_product_attention
    ):
        node.target = _attention
    module.recompile()
    compiler = aot_autograd(
        fw_compiler=_compile_graph,
        decompositions=without_ruled(torch._decomp.core_aten_decompositions()),
        partition_fn=min_cut_rematerialization_partition,
        keep_inference_input_mutations=False,
    )
    return compiler(module, examples)  # type: ignore[no-any-return, unused-ignore]
