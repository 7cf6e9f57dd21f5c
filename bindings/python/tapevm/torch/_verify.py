"""Compares an imported tape with the module that it came from."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from .._engine import Engine
from .._native import Error
from .._tape import Tape
from .._tensor import Tensor
from ._export import Wrapper, export
from ._graph import check_supported
from ._program import Arguments, Program, inputs_of, named_results
from ._sizes import signature_of
from ._text import Names

# By default, an element may be off by this share of the largest.
_TOLERANCES = {torch.float64: 1e-8, torch.float32: 1e-3, torch.float16: 2e-2, torch.bfloat16: 1e-1}


class _Judge:
    def __init__(self, module: Any, rtol: float, atol: float) -> None:
        self._rtol, self._atol = rtol, atol
        self._of_weights = max((_TOLERANCES.get(each.dtype, 0) for each in module.parameters()), default=0)

    def compare(self, found: Tensor, expected: Any) -> dict[str, Any]:
        expected = torch.as_tensor(expected).detach().cpu()
        if found.shape != expected.shape:
            return {"passed": False, "error": torch.inf, "shapes": [list(found.shape), list(expected.shape)]}
        own, theirs = torch.from_numpy(found.numpy()), expected
        differs = (own != theirs) & ~(own.isnan() & theirs.isnan())
        errors = (own.double() - theirs.double()).abs().nan_to_num(torch.inf, torch.inf)[differs]
        # A mask's huge fill would hide every other error.
        sizes = theirs.double().abs().nan_to_num(0, 0)
        largest = float(sizes[sizes < 1e30].max()) if (sizes < 1e30).any() else 0.0
        share = max(_TOLERANCES[expected.dtype], self._of_weights) if expected.is_floating_point() else 0
        allowed = (
            self._atol + self._rtol * sizes if self._rtol or self._atol else share * sizes.clamp(min=largest)
        )
        passed = bool(
            (errors <= allowed[differs]).all() and (expected.is_floating_point() or not differs.any())
        )
        return {"passed": passed, "error": float(errors.max()) if errors.numel() else 0.0, "largest": largest}


def _first_difference(
    engine: Engine, tape: Tape, module: Any, arguments: Arguments, judge: _Judge
) -> dict[str, Any] | None:
    """Imports the module again, with the tape's weights, and with each submodule's results as outputs."""
    paths = {each: path for path, each in module.named_modules() if path}
    taps: list[tuple[Any, Any]] = []

    def tap(submodule: Any, args: Any, results: Any) -> None:
        taps.extend(
            (submodule, each.clone()) for each in tree_leaves(results) if isinstance(each, torch.Tensor)
        )

    callers: list[Any] = []

    def tapped(*tensors: Any) -> list[Any]:
        args, kwargs = arguments.with_tensors(tensors)
        module(*args, **kwargs)
        callers[:], results = [each for each, _ in taps], [result for _, result in taps]
        taps.clear()
        return results

    wrapper, examples = Wrapper(module, tapped), list(arguments.tensors.values())
    hooks = [each.register_forward_hook(tap) for each in paths]
    try:
        expected = wrapper.run_apart(*examples)
        in_order = list(callers)
        if not expected:
            return None
        exported = export(wrapper, examples, {})
    finally:
        for hook in hooks:
            hook.remove()
    check_supported([exported.graph_module])
    program = Program(module, Names())
    program.weights = {name: engine[tape, name] for name in program.weights}
    program.add_graph("_tapped", wrapper, exported)
    inputs = {
        name: node.meta["val"] for name, node in zip(arguments.tensors, inputs_of(exported), strict=True)
    }
    outputs = {arguments.names.new(f"tap{place}"): place for place in range(len(callers))}
    signature = signature_of(inputs, program.dimensions.shapes_of(inputs))
    program.export("main", signature, f"_tapped({', '.join(inputs)})", outputs)
    again = program.compile()
    engine.load(again, scope="tapped")
    found = engine.run(again, **arguments.tensors)
    # A module may call other submodules when it is exported than when it runs.
    results = list(zip(callers, found.values(), strict=True))
    for submodule, result in zip(in_order, expected, strict=True):
        place = next((place for place, (each, _) in enumerate(results) if each is submodule), None)
        if place is not None and not (verdict := judge.compare(results.pop(place)[1], result))["passed"]:
            return {"module": paths[submodule], "type": type(submodule).__name__} | verdict
    return None


def verify_module(
    engine: Engine,
    tape: Tape,
    module: Any,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    rtol: float,
    atol: float,
) -> dict[str, Any]:
    arguments = Arguments(module, args, kwargs)
    judge = _Judge(module, rtol, atol)

    def call(*tensors: Any) -> Any:
        args, kwargs = arguments.with_tensors(tensors)
        return module(*args, **kwargs)

    with torch.no_grad():
        results = Wrapper(module, call).run_apart(*arguments.tensors.values())
    expected = named_results(results, Names([*arguments.tensors, *module.state_dict()]))
    # The run may change the tape's buffers, and the search for a difference must start from the same ones.
    buffers = {name: engine[tape, name] for name, _ in module.named_buffers() if (tape, name) in engine}
    found = engine.run(tape, "main", **arguments.tensors)
    if expected.keys() - found.keys():
        raise Error(f"the module gives {list(expected)}, and the tape {list(found)}")
    outputs = {name: judge.compare(found[name], value) for name, value in expected.items()}
    report = {
        "passed": all(each["passed"] for each in outputs.values()),
        "device": engine.device,
        "outputs": outputs,
    }
    if report["passed"]:
        return report | {"first_difference": None}
    for name, buffer in buffers.items():
        engine[tape, name] = buffer
    whole = {"module": "", "type": type(module).__name__} | next(
        each for each in outputs.values() if not each["passed"]
    )
    return report | {"first_difference": _first_difference(engine, tape, module, arguments, judge) or whole}
