"""The operators, on NumPy arrays of SymPy expressions.

An operator that only moves elements is run, by its NumPy reference, on their positions. An
elementwise one gives its scalar formula. Products and sums have a rule here.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import sympy

from relaylite.ir.errors import OperandError, RelayError
from relaylite.ir.expr import Call
from relaylite.ir.facts import Movement
from relaylite.ir.op import Op
from relaylite.ir.tensor import Array
from relaylite.ir.types import TensorType
from relaylite.ops import terms
from relaylite.ops.reductions import reduced_axes
from relaylite.ops.registry import attributes, evaluate
from relaylite.ops.shapes import type_of


def _truncated(x: Any) -> Any:
    return sympy.sign(x) * sympy.floor(abs(x))


#: The primitives of `ops.terms` that SymPy has under another name, or not at all.
_PRIMITIVES: dict[str, Callable[..., Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "neg": operator.neg,
    "pow": operator.pow,
    "abs": abs,
    "ceil": sympy.ceiling,
    "trunc": _truncated,
    "round": lambda x: _truncated(x + sympy.sign(x) / 2),
    "floor_divide": lambda x, y: sympy.floor(x / y),
    "floor_mod": sympy.Mod,
    "fmod": lambda x, y: x - y * _truncated(x / y),
    "maximum": sympy.Max,
    "minimum": sympy.Min,
    "log1p": lambda x: sympy.log(1 + x),
    "expm1": lambda x: sympy.exp(x) - 1,
    "exp2": lambda x: 2**x,
    "cbrt": lambda x: sympy.real_root(x, 3),
    "hypot": lambda x, y: sympy.sqrt(x**2 + y**2),
    "log2": lambda x: sympy.log(x, 2),
    "log10": lambda x: sympy.log(x, 10),
    "choose": lambda holds, x, y: sympy.Piecewise((x, holds), (y, True)),
    **{relation: partial(sympy.Rel, rop=relation) for relation in terms.RELATIONS},
}
_CONNECTIVES = {"&": sympy.And, "|": sympy.Or, "^": sympy.Xor}


def _primitive(term: terms.Term, operands: list[Any]) -> Any:
    name = term.primitive
    if name == "constant":
        return _number(np.dtype(term.dtype).type(term.value))
    if name == "astype":
        return _converted(operands[0], term.dtype)
    if name in _CONNECTIVES and term.dtype == "bool":
        return _CONNECTIVES[name](*operands)
    if (rule := _PRIMITIVES.get(name) or getattr(sympy, name, None)) is None:
        raise OperandError("this operator has no formula")
    is_rounded = name in ("/", "pow") and not term.is_float
    return _converted(rule(*operands), term.dtype) if is_rounded else rule(*operands)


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
    if op.facts.movement == Movement.IDENTITY:
        return operands[0]
    if op.facts.movement:
        return _moved(op, operands, call)
    if not isinstance(result, TensorType):
        raise OperandError("this operator has no formula")
    x = operands[0] if operands else None
    if op.facts.formula is not None:
        leaves = terms.operands_of([type_of(arg).dtype for arg in call.args])
        term = terms.term_of(op, leaves, result.dtype, options)
        return _each(lambda *elements: terms.interpret(term, elements, _primitive), *operands)
    if op.facts.fill is not None:
        shape = result.concrete_shape if x is None else x.shape
        return exact(np.full(shape, op.facts.fill, result.dtype))
    if op.facts.converts:
        blanks = [np.zeros(operand.shape) for operand in operands]
        source = operands[op.facts.linear[0][0]]
        converted = _each(lambda y: _converted(y, result.dtype), source)
        return np.broadcast_to(converted, evaluate(op, blanks, call.attrs).shape)
    assert x is not None
    if name == "nn.dense":
        return np.asarray(x @ operands[1].T, object)
    if name == "nn.matmul":
        a, b = (
            m.T if options[f"transpose_{k}"] else m for m, k in zip(operands, "ab", strict=True)
        )
        return np.asarray(a @ b, object)
    if name in ("sum", "mean"):
        summed = reduced_axes(x.ndim, options["axis"], options["exclude"])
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
