"""Which of PyTorch's ops have rules in compiler/frontends/torch, and how the others become those."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch

from .. import _native

_RENAMED = {"self": "x", "input": "x", "dim": "axis", "keepdim": "keepdims"}
# These arguments say where and how a result is stored, and never what it is.
_IGNORED = {"layout", "device", "pin_memory", "memory_format", "non_blocking", "generator", "implicit"}
_IGNORED |= {"sparse_grad", "cudnn_enable", "cudnn_enabled"}
_FROM_RESULT = {"out_dtype", "out_shape"}

# PyTorch has decompositions for these beyond those that torch.export uses.
_ALSO_DECOMPOSED = """
    addmv addr cudnn_batch_norm cudnn_batch_norm_backward dot elu_backward fmax fmin gcd
    hypot logaddexp logcumsumexp max_unpool2d native_batch_norm native_batch_norm_backward norm polar
    randn_like std_mean triu_indices tril_indices var_mean _batch_norm_with_update _batch_norm_no_update
    _native_batch_norm_legit bucketize copysign nextafter signbit
""".split()


class Rule(NamedTuple):
    name: str
    # For each argument of the op that the rule takes, the rule's parameter.
    parameters: dict[str, str]
    from_result: set[str]


@functools.cache
def _signatures() -> dict[str, dict[str, bool]]:
    """For each rule, its parameters, and whether they are needed."""
    rows = [line.split() for line in _native.aten_ops().splitlines()]
    return {row[0]: {word.rstrip("?"): not word.endswith("?") for word in row[1:]} for row in rows}


@functools.cache
def rule_for(op: Any) -> Rule | None:
    if (
        not isinstance(op, torch._ops.OpOverload)
        or op.namespace not in ("aten", "tapevm")
        or op._schema.is_mutable
    ):
        return None
    family = ("" if op.namespace == "aten" else "tapevm_") + op._opname
    name = next((each for each in (f"{family}__{op._overloadname}", family) if each in _signatures()), None)
    if name is None:
        return None
    signature = _signatures()[name]
    ignored = _IGNORED | ({"dtype"} if "out_dtype" in signature else set())
    arguments = [argument for argument in op._schema.arguments if argument.name not in ignored]
    parameters = {argument.name: _RENAMED.get(argument.name, argument.name) for argument in arguments}
    needed = {parameter for parameter, is_needed in signature.items() if is_needed} - _FROM_RESULT
    fits = needed <= set(parameters.values()) <= signature.keys() - _FROM_RESULT
    return Rule(name, parameters, _FROM_RESULT & signature.keys()) if fits else None


def without_ruled(table: Mapping[Any, Callable[..., Any]]) -> dict[Any, Callable[..., Any]]:
    """A table of decompositions that leaves whole each op that has a rule."""
    more = torch._decomp.get_decompositions([getattr(torch.ops.aten, name) for name in _ALSO_DECOMPOSED])
    return {op: function for op, function in (more | dict(table.items())).items() if rule_for(op) is None}
