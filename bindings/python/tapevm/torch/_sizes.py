"""PyTorch's symbolic numbers, which are SymPy expressions, as the .tl language writes them."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import sympy

from .._native import Error
from ._text import TYPES, Names, listed, literal

# The bound of a dimension that has none. Memory is planned for the sizes of a run, so it costs nothing.
_DEFAULT_BOUND = 1 << 24
_INFIX = {"Add": "+", "Mul": "*", "Pow": "**", "PowByNatural": "**", "FloatPow": "**"}
_INFIX |= {
    "FloorDiv": "//",
    "CleanDiv": "//",
    "Mod": "%",
    "PythonMod": "%",
    "IntTrueDiv": "/",
    "FloatTrueDiv": "/",
}
_CALLS = {"Min": "minimum", "Max": "maximum", "OpaqueUnaryFn_sqrt": "sqrt", "OpaqueUnaryFn_log": "log"}
_ROUNDINGS = ("TruncToInt", "FloorToInt", "CeilToInt", "floor", "ceiling")


def expression_of(number: Any) -> Any:
    return number.node.expr if hasattr(number, "node") else sympy.sympify(number)


def _exact(expression: Any) -> Any:
    """A float expression as a rational one, if no step of it rounds for sizes of any likely magnitude."""
    kind = type(expression).__name__
    if kind == "ToFloat":
        return expression.args[0]
    if kind in ("IntTrueDiv", "FloatTrueDiv"):
        return _exact(expression.args[0]) / _exact(expression.args[1])
    if expression.is_Add or expression.is_Mul:
        return expression.func(*map(_exact, expression.args))
    if expression.is_Float and sympy.Rational(expression).q <= 1 << 20:
        return sympy.Rational(expression)
    if expression.is_integer or expression.is_Rational:
        return expression
    raise Error(f"a size is rounded from the float {expression}; make those dimensions static")


class Sizes:
    """Writes each expression through the tensors that have it as a size, so that it takes Tape's own form."""

    def __init__(self) -> None:
        self._known: dict[Any, str] = {}

    def has(self, expression: Any) -> bool:
        return expression in self._known or all(symbol in self._known for symbol in expression.free_symbols)

    def learn(self, expression: Any, text: str) -> list[str]:
        """Notes what gives an expression. It gives what must not be negative for that to hold."""
        if expression.is_number or expression in self._known:
            return []
        unknown = [symbol for symbol in expression.free_symbols if symbol not in self._known]
        self._known[expression] = text
        if len(unknown) == 1 and not expression.is_Symbol:
            offset, multiple = expression.as_coeff_Add()
            factor, symbol = multiple.as_coeff_Mul()
            if symbol == unknown[0]:
                self._known[symbol] = f"(({text} - {offset}) // {factor})"
                return [f"-(({text} - {offset}) % {factor})"]
        return []

    def text(self, expression: Any) -> str:
        kind = type(expression).__name__
        if expression in self._known:
            return self._known[expression]
        if expression.is_number:
            return f"({literal(int(expression) if expression.is_Integer else float(expression))})"
        if kind in _ROUNDINGS or (
            expression.is_integer is None
            and expression.atoms(sympy.Rational) - expression.atoms(sympy.Integer)
        ):
            inner = expression.args[0] if kind in _ROUNDINGS else expression
            above, below = map(self.text, sympy.fraction(sympy.together(_exact(inner))))
            return (
                f"(-(-{above} // {below}))" if kind in ("CeilToInt", "ceiling") else f"({above} // {below})"
            )
        parts = [self.text(part) for part in expression.args]
        if kind in ("Pow", "PowByNatural") and expression.args[1].is_Integer and expression.args[1] > 0:
            # A product of sizes is a size, and a power is a tensor.
            return "(" + " * ".join([parts[0]] * int(expression.args[1])) + ")"
        if kind in _INFIX:
            return "(" + f" {_INFIX[kind]} ".join(parts) + ")"
        if kind in _CALLS:
            name = _CALLS[kind]
            return (
                f"{name}({parts[0]})"
                if len(parts) == 1
                else functools.reduce(f"{name}({{}}, {{}})".format, parts)
            )
        if kind in ("ToFloat", "Identity"):
            return parts[0] if kind == "Identity" else f"({parts[0]} * 1.0)"
        if expression.is_Relational:
            name = {"==": "equal", "!=": "not_equal"}.get(expression.rel_op, "")
            return (
                f"{name}({parts[0]}, {parts[1]})" if name else f"({parts[0]} {expression.rel_op} {parts[1]})"
            )
        raise Error(f"the symbolic number {expression} is not supported; make its dimensions static")

    def slack(self, condition: Any) -> str:
        """A size that is negative just where the condition is false."""
        if condition in (sympy.true, sympy.false):
            return "0" if condition else "-1"
        if isinstance(condition, sympy.And | sympy.Or):
            name = "minimum" if isinstance(condition, sympy.And) else "maximum"
            return functools.reduce(f"{name}({{}}, {{}})".format, map(self.slack, condition.args))
        if not condition.is_Relational:
            raise Error(f"the condition {condition} on sizes is not supported; make its dimensions static")
        above, below = sympy.fraction(sympy.together(_exact(condition.lhs) - _exact(condition.rhs)))
        gap = self.text(above if below.is_positive else above * below)
        forms = {"==": "minimum({0}, -{0})", "!=": "maximum({0}, -{0}) - 1", ">=": "{0}", ">": "{0} - 1"}
        return (forms | {"<=": "-{0}", "<": "-{0} - 1"})[condition.rel_op].format(gap)


def bounds_of(size: Any) -> tuple[int, int]:
    """PyTorch traces as if no size were below 2, and then lets it be 1."""
    bounds = size.node.shape_env.bound_sympy(size.node.expr)
    lower = int(bounds.lower) if bounds.lower.is_Integer and bounds.lower > 2 else 1
    if not size.node.expr.is_Symbol:
        lower = 0
    return lower, int(min(bounds.upper, _DEFAULT_BOUND)) if bounds.upper.is_Integer else _DEFAULT_BOUND


def _users_name(size: Any) -> str | None:
    """That of the `torch.export.Dim` that it came from."""
    environment = size.node.shape_env
    sources = [source.name for source in environment.var_to_sources.get(size.node.expr, [])]
    names = [
        environment.source_name_to_debug_name.get(name() if callable(name) else name) for name in sources
    ]
    return next((name for name in names if name and name.isidentifier()), None)


class Dimensions:
    """The `dim`s of a source."""

    def __init__(self, names: Names) -> None:
        self.declarations: list[str] = []
        self._names = names

    def shapes_of(
        self, inputs: Mapping[str, Any], given: Mapping[str, Sequence[str]] | None = None
    ) -> dict[str, Sequence[str]]:
        """The shapes of traced inputs, with a new dimension for each that follows from no other.

        `given` has the shapes that some of them have in another function.
        """
        given = given or {}
        sizes = Sizes()
        for name, shape in given.items():
            for size, text in zip(inputs[name].shape, shape, strict=True):
                sizes.learn(expression_of(size), text)
        axes = [(name, axis, size) for name in inputs for axis, size in enumerate(inputs[name].shape)]
        for name, axis, size in sorted(axes, key=lambda each: not expression_of(each[2]).is_Symbol):
            if not sizes.has(expression_of(size)):
                dimension = self._names.new(_users_name(size) or f"{name}_{axis}")
                lower, upper = bounds_of(size)
                self.declarations.append(f"dim {lower} <= {dimension} <= {upper}")
                sizes.learn(expression_of(size), dimension)
        own = {
            name: [sizes.text(expression_of(size)) for size in each.shape] for name, each in inputs.items()
        }
        return {name: given.get(name, shape) for name, shape in own.items()}


def signature_of(inputs: Mapping[str, Any], shapes: Mapping[str, Sequence[str]]) -> str:
    for name, tensor in inputs.items():
        if tensor.dtype not in TYPES:
            raise Error(f"the input {name!r} is of the type {tensor.dtype}, which Tape lacks")
    return ", ".join(
        f"{name}: {TYPES[tensor.dtype]}{listed(shapes[name]) if tensor.ndim else ''}"
        for name, tensor in inputs.items()
    )
