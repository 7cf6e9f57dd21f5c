"""Checks the ATen rules on PyTorch's own OpInfo samples, forward and gradient.

    python tests/compiler/torch/aten_sweep.py [--device cpu] [--samples 40] [OP...]

It runs the samples in PyTorch, records the calls of ATen ops that they lead to, and repeats each as a tape.
"""

import argparse
import collections
import operator
import random
import re
import sys
import warnings
from typing import NamedTuple

import tapevm
import torch
from tapevm.torch._graph import FunctionWriter, check_supported
from tapevm.torch._rules import rule_for
from tapevm.torch._text import TYPES, listed
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

aten = torch.ops.aten
DTYPES = (torch.float32, torch.int64, torch.bool)
MOST_ELEMENTS = 50_000
UNSTABLE = ("aten.sort.default", "aten.topk.default", "aten.kthvalue.default")
UNDEFINED = ("empty", "empty_strided", "empty_like", "new_empty", "new_empty_strided", "resize_")


class Call(NamedTuple):
    source: str
    op: str
    args: tuple
    kwargs: dict


def op_named(name):
    _, family, overload = name.split(".")
    return getattr(getattr(aten, family), overload)


def core_ops():
    names = {name[6:].split(".")[0] for name in torch._C._dispatch_get_all_op_names() if name[:6] == "aten::"}
    ops = (getattr(getattr(aten, name), each) for name in names for each in getattr(aten, name).overloads())
    return sorted(str(op) for op in ops if torch.Tag.core in op.tags)


def tensors_in(values):
    return [each for each in pytree.tree_leaves(values) if isinstance(each, torch.Tensor)]


class Recorder(TorchDispatchMode):
    """Records each call that succeeds on Tape's types, and goes on into those that are made of others."""

    def __init__(self, source):
        super().__init__()
        self.source, self.calls = source, []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        is_wanted = (torch.Tag.core in op.tags or rule_for(op)) and all(
            map(is_plain, tensors_in((args, kwargs)))
        )
        # as_strided reaches past its input, unless that is all of its memory.
        is_wanted = is_wanted and (
            op is not aten.as_strided.default
            or (args[0].untyped_storage().nbytes() == args[0].nbytes and args[0].is_contiguous())
        )
        saved = pytree.tree_map_only(torch.Tensor, as_data, (args, kwargs)) if is_wanted else None
        with self:
            result = (
                op.decompose(*args, **kwargs) if op.has_kernel_for_dispatch_key(COMPOSITE) else NotImplemented
            )
        result = op(*args, **kwargs) if result is NotImplemented else result
        has_complex = any(isinstance(each, complex) for each in pytree.tree_leaves((args, kwargs)))
        if is_wanted and all(map(is_plain, tensors_in(result))) and not has_complex:
            self.calls.append(Call(self.source, str(op), *saved))
        return result


COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd


def is_plain(tensor):
    fits = tensor.numel() <= MOST_ELEMENTS and tensor.ndim <= 8
    return fits and tensor.dtype in TYPES and tensor.layout == torch.strided and not tensor.is_meta


def as_data(tensor):
    with torch.inference_mode(False):
        return torch.empty(tensor.shape, dtype=tensor.dtype).copy_(tensor.detach())


def calls_of(info, most, dtypes=DTYPES):
    """The calls of the forward and backward passes, for a seeded choice of the samples of each type."""
    recorder = Recorder(info.name)
    for dtype in (each for each in dtypes if each in info.supported_dtypes("cpu")):
        differentiates = dtype.is_floating_point and info.supports_autograd
        torch.manual_seed(0)
        samples = list(info.sample_inputs("cpu", dtype, requires_grad=differentiates))
        for sample in random.Random(0).sample(samples, min(len(samples), most)):
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                plain = sample.transform(
                    lambda each: each.detach() if isinstance(each, torch.Tensor) else each
                )
                try:
                    with torch.inference_mode(), recorder:
                        info.op(plain.input, *plain.args, **plain.kwargs)
                    results = tensors_in(info.op(sample.input, *sample.args, **sample.kwargs))
                    results = [each for each in results if each.requires_grad and is_plain(each)]
                    backward = Recorder(info.name)
                    with backward:
                        torch.autograd.backward(results, [torch.randn_like(each) for each in results])
                    recorder.calls += [call for call in backward.calls if "backward" in call.op]
                except (RuntimeError, TypeError, IndexError):
                    # Some samples need autograd, or are meant for another device.
                    continue
    return recorder.calls


def further_calls():
    """For the core ops that no OpInfo leads to."""
    torch.manual_seed(0)
    x, whole = torch.randn(3, 4), torch.randint(-9, 9, (3, 4))
    bags = (torch.randn(5, 2), torch.tensor([0, 3, 3, 1]), torch.tensor([0, 1]))
    calls = [(f"bitwise_{kind}.Scalar", whole, 6) for kind in ("and", "or", "xor")]
    calls += [(name, each, 3) for name in ("fmod.Scalar", "gt.Scalar") for each in (x, whole)]
    calls += [("pow.Scalar", 2.5, x), ("copy.default", x, whole[0]), ("randperm.default", 7)]
    calls += [("col2im.default", torch.randn(2, 8, 12), [3, 2], [2, 2], [1, 1], [1, 1], [1, 1])]
    calls += [("_embedding_bag.default", *bags)]
    rounded = [
        Call("", "aten.div.Scalar_mode", (each, 3), {"rounding_mode": mode})
        for each in (x, whole)
        for mode in ("floor", "trunc")
    ]
    return [Call("", f"aten.{name}", tuple(args), {}) for name, *args in calls] + rounded


def is_own(call):
    """Whether the call comes from the op's own OpInfo, to go by their names."""
    family, source = (
        re.sub(r"native|_|[123]d|backward|forward|with_indices", "", each)
        for each in (call.op.split(".")[1], call.source.split(".")[-1])
    )
    return family in source or source in family and len(source) > 3


def chosen_calls(calls, most):
    """For each op, the calls of its own OpInfos, and then others."""
    by_op = collections.defaultdict(list)
    for call in calls:
        by_op[call.op].append(call)
    for some in by_op.values():
        random.Random(0).shuffle(some)
        some.sort(key=lambda call: not is_own(call))
        del some[min(most, sum(map(is_own, some)) + most // 4) :]
    return dict(sorted(by_op.items()))


def graph_of(op, call, inputs, results):
    if op._schema.is_mutable:
        functional = torch.func.functionalize(lambda *own: applied(op, call, [each.clone() for each in own]))
        return make_fx(functional, tracing_mode="fake")(*inputs)
    graph = torch.fx.Graph()
    nodes = [graph.placeholder(f"x{place}") for place in range(len(inputs))]
    node = graph.call_function(op, *with_tensors(call, nodes))
    parts = [node]
    if isinstance(results, list | tuple):
        parts = {
            place: graph.call_function(operator.getitem, (node, place))
            for place in compared(op, call, results)
        }
        for place, part in parts.items():
            part.meta["val"] = results[place]
    is_number = op is aten._local_scalar_dense.default
    for each, value in zip(
        [*nodes, node],
        [*inputs, torch.tensor(results, dtype=inputs[0].dtype) if is_number else results],
        strict=True,
    ):
        each.meta["val"] = value
    graph.output(list(parts.values()) if isinstance(parts, dict) else parts)
    return torch.fx.GraphModule({}, graph)


def compared(op, call, results):
    """The places of the results that are defined."""
    if "embedding_bag" in call.op:
        return [0]
    return [
        place
        for place, each in enumerate(results)
        if each is not None and ("backward" not in call.op or call.args[-1][place])
    ]


def with_tensors(call, tensors):
    rest = iter(tensors)
    return pytree.tree_map_only(torch.Tensor, lambda _: next(rest), (tuple(call.args), call.kwargs))


def applied(op, call, tensors):
    args, kwargs = with_tensors(call, tensors)
    return op(*args, **kwargs)


def as_list(op, call, results):
    if isinstance(results, list | tuple):
        return [results[place] for place in compared(op, call, results)]
    return [
        torch.as_tensor(results, dtype=call.args[0].dtype)
        if op is aten._local_scalar_dense.default
        else results
    ]


def gradients_of(op, call, inputs):
    """The gradients of the results, and those that PyTorch then gives the inputs, by their places."""
    # Running statistics are not differentiable, and no graph differentiates an op of the backward pass.
    most = 3 if "batch_norm" in call.op else len(inputs)
    varied = [
        each.clone().requires_grad_(each.is_floating_point() and place < most)
        for place, each in enumerate(inputs)
    ]
    if "batch_norm" in call.op:
        statistics = tensors_in(call.args[3:5])
        varied = [
            each.detach() if any(own is other for other in statistics) else each
            for each, own in zip(varied, inputs, strict=True)
        ]
    if "backward" in call.op or is_random(op) or "out" in call.kwargs or call.op.split(".")[1] in UNDEFINED:
        return {}, {}
    try:
        results = as_list(op, call, applied(op, call, varied))
        incoming = {place: torch.randn_like(each) for place, each in enumerate(results) if each.requires_grad}
        wanted = [place for place, each in enumerate(varied) if each.requires_grad]
        found = torch.autograd.grad(
            [results[place] for place in incoming],
            [varied[place] for place in wanted],
            list(incoming.values()),
            allow_unused=True,
        )
    except (RuntimeError, ValueError):
        # PyTorch has no gradient for it.
        return {}, {}
    return incoming, {place: each for place, each in zip(wanted, found, strict=True) if each is not None}


def is_random(op):
    return torch.Tag.nondeterministic_seeded in op.tags and "attention" not in str(op)


def axis_of(op, call):
    names = [argument.name for argument in op._schema.arguments]
    return (dict(zip(names, call.args, strict=False)) | call.kwargs).get("dim", -1)


def in_f64(op, call, inputs, incoming):
    """PyTorch's results and gradients, by their names, when every float is widened."""

    def widened(tensor):
        return tensor.double() if tensor.is_floating_point() else tensor

    varied = [widened(each).detach().requires_grad_(each.is_floating_point()) for each in inputs]
    with torch.set_grad_enabled(bool(incoming)):
        results = as_list(op, call, applied(op, call, varied))
    torch.autograd.backward([results[place] for place in incoming], [*map(widened, incoming.values())])
    gradients = {f"d{place}": each.grad for place, each in enumerate(varied) if each.grad is not None}
    return {f"y{place}": each for place, each in enumerate(results)} | gradients


def verdict_of(engine, call):
    """ "passed", "refused" or "wrong", and why."""
    op, inputs = op_named(call.op), tensors_in((call.args, call.kwargs))
    torch.manual_seed(0)
    results = applied(op, call, [each.clone() for each in inputs])
    expected = {f"y{place}": each for place, each in enumerate(as_list(op, call, results))}
    incoming, gradients = gradients_of(op, call, inputs)
    given = {f"x{place}": each for place, each in enumerate(inputs)} | {
        f"g{place}": each for place, each in incoming.items()
    }
    try:
        module = graph_of(op, call, inputs, results)
        check_supported([module])
        signature = ", ".join(
            f"{name}: {TYPES[each.dtype]}{list(each.shape) or ''}" for name, each in given.items()
        )
        body = [f"results = graph({', '.join(list(given)[: len(inputs)])})"]
        body += [f"{name} = results[{place}]" for place, name in enumerate(expected)]
        total = " + ".join(f"sum(y{place} * g{place})" for place in incoming)
        slopes, varied = (listed(f"{letter}{place}" for place in gradients) for letter in "dx")
        body += [f"{slopes} = grad({total}, {varied})"] * bool(gradients)
        expected |= {f"d{place}": each for place, each in gradients.items()}
        if not expected:
            return "passed", ""
        text = "\n".join(
            [
                "import aten",
                FunctionWriter(module).write("graph"),
                f"export fn main({signature}) -> ({', '.join(expected)}) {{",
                *body,
                "}",
            ]
        )
        found = engine.run(tapevm.compile("sweep.tl", text=text), **given)
    except tapevm.Error as error:
        return "refused", str(error)
    has_values = not is_random(op) and call.op.split(".")[1] not in UNDEFINED
    has_values = has_values and not (
        "attention" in call.op and (call.args[4:5] or [call.kwargs.get("dropout_p")])[0]
    )
    for name, theirs in expected.items():
        own = torch.from_numpy(found[name].numpy())
        if found[name].shape != theirs.shape or found[name].dtype != TYPES[theirs.dtype]:
            return "wrong", f"{name} is {found[name]}, not {theirs.dtype}{list(theirs.shape)}"
        if name == "y1" and call.op in UNSTABLE and inputs[0].ndim:
            axis = axis_of(op, call)
            # Equal elements may come in any order, so the indices need only be distinct and give the values.
            places = own if own.ndim == inputs[0].ndim else own.unsqueeze(axis)
            is_distinct = bool((places.sort(axis).values.diff(dim=axis) != 0).all())
            if is_distinct and agree(inputs[0].gather(axis, places).reshape(own.shape), expected["y0"]):
                continue
        if has_values and not agree(own, theirs.detach()):
            # A norm of one element multiplies PyTorch's own rounding by 1 / sqrt(eps), so f64 decides.
            if "layer_norm" in call.op and agree(own, in_f64(op, call, inputs, incoming)[name].detach()):
                continue
            return "wrong", f"{name} is {own.flatten()[:8]}, not {theirs.flatten()[:8]}"
    return "passed", ""


def agree(own, theirs):
    if not theirs.is_floating_point():
        return torch.equal(own, theirs)
    share = {torch.float16: 2e-3, torch.bfloat16: 2e-2}.get(theirs.dtype, 1e-4)
    largest = float(theirs.nan_to_num(0, 0, 0).abs().max()) if theirs.numel() else 0
    return torch.allclose(
        own.double(), theirs.double(), share, share / 10 * max(min(largest, 1e3), 1), equal_nan=True
    )


def report(by_op, device):
    """Prints what does not pass, and gives whether nothing is wrong."""
    verdicts = {}
    with tapevm.Engine(device, threads=1) as engine:
        for op, calls in by_op.items():
            results = [(*verdict_of(engine, call), call) for call in calls]
            counts = collections.Counter(verdict for verdict, _, _ in results)
            verdicts[op] = next(each for each in ("wrong", "refused", "passed") if counts[each])
            if verdicts[op] != "passed":
                _, why, call = next(each for each in results if each[0] == verdicts[op])
                shown = pytree.tree_map_only(
                    torch.Tensor, lambda each: f"{TYPES[each.dtype]}{list(each.shape)}", call[2:]
                )
                print(f"{op}: {dict(counts)}, from {call.source} with {shown}\n  {why[:400]}", flush=True)
    core = core_ops()
    print("core ops:", dict(collections.Counter(verdicts.get(op, "with no samples") for op in core)))
    print("other ops:", dict(collections.Counter(verdicts[op] for op in verdicts if op not in core)))
    print("calls:", sum(map(len, by_op.values())))
    if len(by_op) > len(core) / 2:
        print("with no samples:", *(op for op in core if op not in verdicts))
    return "wrong" not in verdicts.values()


def infos_named(names):
    """With no names, all but the families that lead only to the calls of others, or to their own ops."""
    from torch.testing._internal.common_methods_invocations import op_db

    if names:
        return [info for info in op_db if info.name.split(".")[-1] in names]
    others = ("linalg.", "special.", "fft.", "masked.", "sparse.", "signal.", "jiterator", "_", "pca_", "svd")
    return [
        info for info in op_db if not info.name.startswith(others) or info.name.endswith(("_legit", "__"))
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ops", nargs="*", help="names of OpInfos; all by default")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--samples", type=int, default=40, help="the most calls of each op")
    options = parser.parse_args()
    calls = [call for info in infos_named(options.ops) for call in calls_of(info, options.samples)]
    calls += [] if options.ops else further_calls()
    sys.exit(0 if report(chosen_calls(calls, options.samples), options.device) else 1)


if __name__ == "__main__":
    main()
