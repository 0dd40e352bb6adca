"""The operators, on NumPy arrays of SymPy expressions.

An operator that only moves elements is run, by its NumPy reference, on their positions. The others
that have a formula have a rule here.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import sympy

from relaylite.ir.errors import OperandError, RelayError
from relaylite.ir.expr import Call
from relaylite.ir.op import Op
from relaylite.ir.tensor import Array
from relaylite.ir.types import TensorType
from relaylite.ops.registry import attributes, evaluate


def _truncated(x: Any) -> Any:
    return sympy.sign(x) * sympy.floor(abs(x))


_SAME_NAME = (
    "sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh exp log sqrt erf sign floor"
)
_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    **{name: getattr(sympy, name) for name in _SAME_NAME.split()},
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "power": operator.pow,
    "negative": operator.neg,
    "abs": abs,
    "ceil": sympy.ceiling,
    "trunc": _truncated,
    "round": lambda x: _truncated(x + sympy.sign(x) / 2),
    "floor_divide": lambda x, y: sympy.floor(x / y),
    "floor_mod": sympy.Mod,
    "mod": lambda x, y: x - y * _truncated(x / y),
    "maximum": sympy.Max,
    "minimum": sympy.Min,
    "log2": lambda x: sympy.log(x, 2),
    "log10": lambda x: sympy.log(x, 10),
    "rsqrt": lambda x: 1 / sympy.sqrt(x),
    "sigmoid": lambda x: 1 / (1 + sympy.exp(-x)),
    "nn.relu": lambda x: sympy.Max(x, 0),
    "nn.leaky_relu": lambda x, alpha: sympy.Piecewise((x, x > 0), (_number(alpha) * x, True)),
    "clip": lambda x, a_min, a_max: sympy.Min(sympy.Max(x, _number(a_min)), _number(a_max)),
    "equal": sympy.Eq,
    "not_equal": sympy.Ne,
    "less": sympy.Lt,
    "less_equal": sympy.Le,
    "greater": sympy.Gt,
    "greater_equal": sympy.Ge,
    "logical_and": sympy.And,
    "logical_or": sympy.Or,
    "logical_xor": sympy.Xor,
    "logical_not": sympy.Not,
    "where": lambda holds, x, y: sympy.Piecewise((x, _converted(holds, "bool")), (y, True)),
}
_UNCHANGED = ("copy", "stop_gradient", "annotation.checkpoint", "annotation.stop_fusion")
_MOVING = (
    *("reshape", "reshape_like", "squeeze", "expand_dims", "transpose", "nn.batch_flatten"),
    *("broadcast_to", "broadcast_to_like", "full", "tile", "repeat", "reverse"),
    *("concatenate", "stack", "split", "split_like", "strided_slice", "slice_like"),
)
_FILLS = {"zeros": 0, "zeros_like": 0, "ones": 1, "ones_like": 1}


def exact(values: Array) -> Array:
    """An array of numbers as one of SymPy's."""
    numbers = np.empty(values.shape, object)
    for index in np.ndindex(values.shape):
        numbers[index] = _number(values[index])
    return numbers


def _number(value: Any) -> Any:
    """Whole floats become integers, which SymPy cancels; others keep their shortest decimal."""
    if isinstance(value, bool | np.bool_):
        return sympy.sympify(bool(value))
    if not np.isfinite(value):
        return sympy.sympify(float(value))
    is_whole = isinstance(value, int | np.integer) or (value % 1 == 0 and abs(float(value)) < 1e15)
    return sympy.Integer(int(value)) if is_whole else sympy.Float(str(value))


def _converted(x: Any, dtype: str) -> Any:
    is_truth = not isinstance(x, sympy.Expr) or (x.is_Symbol and not x.is_real)
    if dtype == "bool":
        return x if is_truth else sympy.Ne(x, 0)
    if is_truth:
        return sympy.Piecewise((1, x), (0, True))
    return x if x.is_integer or dtype.startswith("float") else _truncated(x)


def _each(rule: Callable[..., Any], *operands: Array) -> Array:
    return np.asarray(np.frompyfunc(rule, len(operands), 1)(*operands), object)


def apply_operator(op: Op, operands: list[Any], call: Call | None) -> Any:
    """The result of `op`, given the typed `call` that reached it."""
    assert call is not None
    try:
        return _apply(op, operands, call)
    except (OperandError, TypeError, ValueError, ZeroDivisionError) as error:
        raise RelayError(f"to_sympy: {op.name}: {error}") from None


def _apply(op: Op, operands: list[Any], call: Call) -> Any:
    name, options, result = op.name, attributes(op, call.attrs), call.checked_type
    if name in _UNCHANGED:
        return operands[0]
    if name in _MOVING:
        return _moved(op, operands, call)
    if not isinstance(result, TensorType):
        raise OperandError("this operator has no formula")
    x = operands[0] if operands else None
    if name in _ELEMENTWISE:
        values = _each(lambda *elements: _ELEMENTWISE[name](*elements, **options), *operands)
        is_rounded = name in ("divide", "power") and not result.dtype.startswith("float")
        return _each(lambda y: _converted(y, result.dtype), values) if is_rounded else values
    if name in _FILLS:
        shape = result.concrete_shape if x is None else x.shape
        return exact(np.full(shape, _FILLS[name], result.dtype))
    assert x is not None
    if name in ("cast", "cast_like"):
        return _each(lambda y: _converted(y, result.dtype), x)
    if name == "full_like":
        return np.broadcast_to(operands[1], x.shape)
    if name == "nn.dense":
        return np.asarray(x @ operands[1].T, object)
    if name == "nn.matmul":
        a, b = (
            m.T if options[f"transpose_{k}"] else m for m, k in zip(operands, "ab", strict=True)
        )
        return np.asarray(a @ b, object)
    if name in ("sum", "mean"):
        axes = range(x.ndim) if options["axis"] is None else [a % x.ndim for a in options["axis"]]
        summed = tuple(a for a in range(x.ndim) if (a in axes) != bool(options["exclude"]))
        total = _summed(x, summed).reshape(result.concrete_shape)
        return total if name == "sum" else _each(lambda y: y * total.size / x.size, total)
    if name in ("collapse_sum_like", "collapse_sum_to"):
        shape = result.concrete_shape
        padded = (1,) * (x.ndim - len(shape)) + shape
        return _summed(x, tuple(a for a, size in enumerate(padded) if size == 1)).reshape(shape)
    raise OperandError("this operator has no formula")


def _summed(x: Array, axes: tuple[int, ...]) -> Array:
    return np.asarray(np.sum(x, axes, initial=sympy.S.Zero), object)


def _moved(op: Op, operands: list[Any], call: Call) -> Any:
    elements: list[Any] = []

    def positions(x: Any) -> Any:
        if isinstance(x, tuple):
            return tuple(map(positions, x))
        elements.extend(x.flat)
        return np.arange(len(elements) - x.size, len(elements), dtype=float).reshape(x.shape)

    def gathered(found: Any) -> Any:
        if isinstance(found, tuple):
            return tuple(map(gathered, found))
        return _each(lambda position: elements[int(position)], found)

    return gathered(evaluate(op, [positions(x) for x in operands], call.attrs))
