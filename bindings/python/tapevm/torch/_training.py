"""A training step from a loss and an optimizer, and the way back for its weights."""

import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.export import Dim, ExportedProgram

from .._engine import Engine
from .._native import Error
from .._tape import StrPath, Tape
from ._export import Wrapper, evaluating, export
from ._program import Arguments, Program, dense_copy, inputs_of
from ._sizes import signature_of
from ._text import listed, literal

# For each optimizer, the library's, and the settings that it takes beside the rate and the weight decay.
_OPTIMIZERS = {
    torch.optim.SGD: ("SGD", ["momentum", "nesterov"]),
    torch.optim.Adagrad: ("Adagrad", ["lr_decay", "eps"]),
    torch.optim.RMSprop: ("RMSprop", ["alpha", "eps", "momentum", "centered"]),
    torch.optim.Adam: ("Adam", ["betas", "eps", "amsgrad", "decoupled_weight_decay"]),
    torch.optim.AdamW: ("Adam", ["betas", "eps", "amsgrad", "decoupled_weight_decay"]),
}


def _plain(setting: Any) -> Any:
    return (
        [_plain(each) for each in setting]
        if isinstance(setting, list | tuple)
        else getattr(setting, "item", lambda: setting)()
    )


def _check_optimizer(optimizer: Any) -> None:
    if type(optimizer) not in _OPTIMIZERS:
        known = ", ".join(each.__name__ for each in _OPTIMIZERS)
        raise Error(f"the optimizer is a {type(optimizer).__name__}, and must be one of {known}")
    for group in optimizer.param_groups:
        for name in "maximize", "dampening", "initial_accumulator_value":
            if group.get(name):
                raise Error(f"the optimizer's {name} is not supported")
        if "initial_lr" in group:
            raise Error(
                "the optimizer has a scheduler, which is not imported; a host may set opt.lr between steps"
            )
        for name in _OPTIMIZERS[type(optimizer)][1]:
            if _plain(group[name]) != _plain(optimizer.param_groups[0][name]):
                raise Error(
                    f"the optimizer's groups differ in {name}, and may differ only in lr and weight_decay"
                )
    if any(state.get("step", 1) != 0 for state in optimizer.state.values() if state):
        raise Error("the optimizer has taken steps, and its state is not imported; pass a new one")


def _reached_parameters(loss: Any) -> set[int]:
    """PyTorch's optimizers pass over a parameter that gets no gradient, weight decay and all."""
    reached, seen, pending = set(), set(), [loss.grad_fn]
    while pending:
        if (node := pending.pop()) is None or node in seen:
            continue
        if isinstance(node, torch.autograd.function.BackwardCFunction):
            raise Error(
                f"{type(node).__name__} is a gradient of the model's own, which torch.export leaves out"
            )
        seen.add(node)
        reached.add(id(getattr(node, "variable", None)))
        pending += [each for each, _ in node.next_functions]
    return reached


class Training:
    def __init__(
        self, module: Any, arguments: Arguments, loss: Callable[..., Any], targets: Any, optimizer: Any
    ) -> None:
        _check_optimizer(optimizer)
        if not isinstance(targets, Mapping):
            targets = {} if targets is None else {"target": targets}
        if not all(isinstance(each, torch.Tensor) for each in targets.values()):
            raise Error("`targets` is a tensor, or a dict of tensors")
        self.targets = {arguments.names.new(name): dense_copy(tensor) for name, tensor in targets.items()}
        self._output = arguments.names.new("loss")
        self._module, self._optimizer = module, optimizer
        self._examples = [*arguments.tensors.values(), *self.targets.values()]
        self._names = [*arguments.tensors, *self.targets]
        self._exported: dict[str, ExportedProgram] = {}

        def loss_of(*tensors: Any) -> Any:
            args, kwargs = arguments.with_tensors(tensors)
            return loss(module(*args, **kwargs), *tensors[len(arguments.tensors) :])

        self._wrapper = Wrapper(module, loss_of, loss)
        with torch.enable_grad():
            value = self._wrapper.run_apart(*self._examples)
        if not isinstance(value, torch.Tensor) or value.numel() != 1:
            raise Error(
                f"the loss must be a tensor of one element, not {getattr(value, 'shape', type(value))}"
            )
        self._reached = _reached_parameters(value)

    def export(self, inputs: Mapping[str, Any]) -> list[ExportedProgram]:
        """The sizes of the targets are dynamic unless the loss fixes them. `inputs` are those of `main`."""
        shapes = [[isinstance(size, torch.SymInt) for size in each.shape] for each in inputs.values()]
        shapes += [[True] * each.ndim for each in self.targets.values()]
        dynamic = (tuple({axis: Dim.AUTO for axis, free in enumerate(shape) if free} for shape in shapes),)
        self._exported["train_step"] = export(self._wrapper, self._examples, {}, dynamic)
        if not any(each.training for each in self._module.modules()):
            self._exported["evaluate"] = self._exported["train_step"]
            return [self._exported["train_step"]]
        with evaluating(self._module):
            try:
                self._wrapper.run_apart(*self._examples)
            except (TypeError, ValueError, AttributeError, IndexError, KeyError) as error:
                warnings.warn(
                    f"there is no `evaluate`, as the loss fails in evaluation mode: {error}", stacklevel=4
                )
            else:
                self._exported["evaluate"] = export(self._wrapper, self._examples, {}, dynamic)
        return list(self._exported.values())

    def add_to(self, program: Program, shapes: Mapping[str, Sequence[str]]) -> None:
        traced = [node.meta["val"] for node in inputs_of(self._exported["train_step"])]
        inputs = dict(zip(self._names, traced, strict=True))
        signature = signature_of(inputs, program.dimensions.shapes_of(inputs, shapes))
        for name, exported in self._exported.items():
            program.add_graph(f"_{name}", self._wrapper, exported)
        program.lines += [
            f"opt = {self._optimizer_text(program)}",
            "fn _scalar(results) { return [reshape(results[0], [])] }",
            "fn _stepped(results) {\n  opt.step(grad(results[0], opt.params))\n  return results\n}",
        ]
        for name in self._exported:
            call = f"_{name}({', '.join(inputs)})"
            program.export(
                name,
                signature,
                f"_scalar({f'_stepped({call})' if name == 'train_step' else call})",
                {self._output: 0},
            )

    def _optimizer_text(self, program: Program) -> str:
        if any(name.startswith("opt.") for name in program.weights):
            raise Error("the module has a submodule named opt, which is the name of the optimizer's state")
        groups = []
        for group in self._optimizer.param_groups:
            variables = [program.variable_of(each) for each in group["params"] if id(each) in self._reached]
            if None in variables:
                raise Error("the optimizer has a parameter of neither the module nor the loss")
            if variables:
                groups.append(
                    (
                        list(map(str, variables)),
                        {name: _plain(group[name]) for name in ("lr", "weight_decay")},
                    )
                )
        if not groups:
            raise Error("the loss depends on none of the optimizer's parameters")

        def call(name: str, variables: Sequence[str], settings: Mapping[str, Any], *more: str) -> str:
            texts = [f"{setting} = {literal(value)}" for setting, value in settings.items()]
            return f"optim.{name}({', '.join([listed(variables), *texts, *more])})"

        name, shared = _OPTIMIZERS[type(self._optimizer)]
        # The groups' rates are kept as ratios to this one.
        main = next((settings for _, settings in groups if settings["lr"] > 0), groups[0][1])
        others = [
            call("Group", variables, {key: value for key, value in settings.items() if value != main[key]})
            for variables, settings in groups
            if settings != main
        ]
        settings = main | {setting: _plain(self._optimizer.param_groups[0][setting]) for setting in shared}
        return call(
            name,
            [each for variables, _ in groups for each in variables],
            settings,
            f"groups = {listed(others)}",
        )


def state_dict(module: Any, source: Engine | StrPath, tape: Tape | None = None) -> dict[str, Any]:
    """The weights in an engine or in a checkpoint of `tape train`, for `module.load_state_dict`.

    Tied weights appear under each of their names. Among several models on one engine, `tape` says which.
    """
    if not isinstance(source, Engine):
        with Engine("cpu", threads=1) as engine:
            engine.load_tensors(os.fspath(source))
            return state_dict(module, engine)
    read: dict[int, Any] = {}
    weights = module.state_dict(keep_vars=True)
    for name, own in weights.items():
        if isinstance(own, torch.Tensor):
            if id(own) not in read:
                read[id(own)] = torch.from_dlpack(source[name if tape is None else (tape, name)])
            weights[name] = read[id(own)]
    return weights  # type: ignore[no-any-return, unused-ignore]
