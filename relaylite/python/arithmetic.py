"""Python's operators on numbers and arrays.

Two Python numbers follow Python: dividing by zero raises, and an integer that outgrows 64 bits is
a fault, never a wrong number. Anything else follows NumPy.
"""

from collections.abc import Sequence
from itertools import permutations
from typing import Any

from relaylite.python.context import Context, scalar
from relaylite.python.errors import Raises
from relaylite.python.tensors import (
    as_bool,
    cast,
    is_float,
    promoted,
    require_fit,
    strong,
    tensor,
    transposed,
    weak,
    with_axes,
)
from relaylite.python.values import Tensor

#: By the name of the special method, less its underscores.
OPERATORS = {
    "add": "add",
    "sub": "subtract",
    "mul": "multiply",
    "truediv": "divide",
    "floordiv": "floor_divide",
    "mod": "floor_mod",
    "pow": "power",
    "lshift": "left_shift",
    "rshift": "right_shift",
    "and": "bitwise_and",
    "or": "bitwise_or",
    "xor": "bitwise_xor",
}
COMPARISONS = {
    "eq": "equal",
    "ne": "not_equal",
    "lt": "less",
    "le": "less_equal",
    "gt": "greater",
    "ge": "greater_equal",
}
_ON_BOOLS = {"add": "or", "mul": "and", "and": "and", "or": "or", "xor": "xor"}
_SMALL_BITS = 31


def arithmetic(
    cx: Context, method: str, left: Any, right: Any, *, as_numpy: bool = False
) -> Tensor:
    a, b = tensor(cx, left), tensor(cx, right)
    if method == "matmul":
        return matmul(cx, a, b)
    is_python = a.weak and b.weak and not as_numpy
    if method in COMPARISONS:
        is_exact = not is_float(a) and not is_float(b)  # A Python integer may not fit the other.
        result = cx.op(
            COMPARISONS[method], *promoted(cx, [strong(a), strong(b)] if is_exact else [a, b])
        )
        return weak(result) if is_python else result
    if a.dtype == b.dtype == "bool":
        if method in ("and", "or", "xor") or (method in _ON_BOOLS and not is_python):
            result = cx.op(f"logical_{_ON_BOOLS[method]}", a, b)
            return weak(result) if is_python else result
        if method == "sub" and not is_python:
            raise Raises(TypeError, "numpy boolean subtract is not supported: use `^`")
        a, b = (weak(cast(cx, x, "int64"), 1) for x in (a, b))
    is_real = method == "truediv" or (method == "pow" and is_python and _is_negative(b))
    x, y = promoted(cx, [a, b], real=is_real)
    if not is_python:
        require_fit(cx, a, x.dtype)
        require_fit(cx, b, x.dtype)
        return strong(_computed(cx, method, x, y))
    if method in ("truediv", "floordiv", "mod") and (y.data is None or not y.data):
        cx.check(as_bool(cx, y), ZeroDivisionError, "division by zero")
    if method == "pow" and is_float(x) and is_float(b) and (y.data is None or y.data % 1):
        is_whole = cx.op("equal", cx.op("floor", y), y)
        is_fine = cx.op("logical_not", cx.op("less", x, scalar(0, x.dtype)))
        if is_fine.data is None or not is_fine.data:
            cx.check(cx.op("logical_or", is_fine, is_whole), ValueError, "the power is complex")
    if method == "pow" and is_float(x) and (y.data is None or y.data < 0):
        is_pole = cx.op(
            "logical_and",
            cx.op("less", y, scalar(0, y.dtype)),
            cx.op("logical_not", as_bool(cx, x)),
        )
        if x.data is None or not x.data:
            cx.check(cx.op("logical_not", is_pole), ZeroDivisionError, "zero to a negative power")
    if method in ("lshift", "rshift") and (y.data is None or y.data < 0):
        cx.check(cx.op("greater_equal", y, scalar(0, y.dtype)), ValueError, "negative shift count")
    bits = 63 if is_float(x) else _checked_bits(cx, method, a, b, x, y)
    return weak(_computed(cx, method, x, y), bits)


def _is_negative(x: Tensor) -> bool:
    return isinstance(x, Negated) or (x.data is not None and bool(x.data < 0))


def _computed(cx: Context, method: str, x: Tensor, y: Tensor) -> Tensor:
    if method == "pow" and not y.rank and y.data is not None:
        if y.data in (2, 3, 4):
            square = cx.op("multiply", x, x)
            return (
                square if y.data == 2 else cx.op("multiply", square, x if y.data == 3 else square)
            )
        if y.data in (0.5, 1):
            return x if y.data == 1 else cx.op("sqrt", x)
    if method == "pow" and not is_float(y) and (y.data is None or (y.data < 0).any()):
        is_fine = cx.op("all", cx.op("greater_equal", y, scalar(0, y.dtype)))
        cx.check(is_fine, ValueError, "an integer to a negative power: make the base a float")
    if method == "truediv" and (inner := _sigmoid_of(cx, x, y)):
        return cx.op("sigmoid", inner)
    is_exact = method in ("floordiv", "mod") and is_float(x)
    return cx.op("exact_" * is_exact + OPERATORS[method], x, y)


def _sigmoid_of(cx: Context, top: Tensor, bottom: Tensor) -> Tensor | None:
    """The `x` in `1 / (1 + exp(-x))`, whose gradient as written is NaN where `exp` overflows."""

    def operands(x: Tensor, name: str) -> Sequence[Tensor]:
        found, given = cx.made_by.get(x.expr, ("", ()))
        return given if found == name else ()

    def is_one(x: Tensor) -> bool:
        return not x.rank and x.data == 1

    terms = operands(bottom, "add") if is_one(top) else ()
    for one, other in permutations(terms, 2):
        for exponent in operands(other, "exp") if is_one(one) else ():
            return next(iter(operands(exponent, "negative")), None) or cx.op("negative", exponent)
    return None


def _checked_bits(cx: Context, method: str, a: Tensor, b: Tensor, x: Tensor, y: Tensor) -> int:
    """How many bits the result has. If those may be too many, the run checks."""
    first, second = (1 if z.dtype == "bool" else z.bits for z in (a, b))
    if method in ("add", "sub"):
        bits = max(first, second) + 1
        if min(first, second) <= _SMALL_BITS:
            return min(bits, 63)  # It would take billions of such steps to get that far.
    elif method == "mul":
        bits = first + second
    elif method in ("pow", "lshift"):
        times = 64 if y.data is None else int(y.data)
        bits = first * times if method == "pow" else first + times
    else:
        return second if method == "mod" else max(first, second)
    if bits > 63:
        u, v = (cast(cx, z, "float64") for z in (x, y))
        if method == "lshift":
            method, v = "mul", cx.op("power", scalar(2, "float64"), v)
        estimate = cx.op("abs", cx.op(OPERATORS[method], u, v))
        fits = cx.op("less", estimate, scalar(2.0**63, "float64"))
        cx.check(fits, OverflowError, "the integer does not fit in 64 bits: use a float")
    return min(bits, 63)


class Negated(Tensor):
    """The result of a unary minus, which as an exponent asks for a float."""


def unary(cx: Context, method: str, operand: Any) -> Tensor:
    x = tensor(cx, operand)
    if x.dtype == "bool" and x.weak:
        x = weak(cast(cx, x, "int64"), 1)
    if x.dtype == "bool" and method == "neg":
        raise Raises(TypeError, "the numpy boolean negative is not supported: use `~`")
    if method == "pos" or (method == "abs" and x.dtype == "bool"):
        return x
    invert = "logical_not" if x.dtype == "bool" else "bitwise_not"
    result = cx.op({"neg": "negative", "abs": "abs", "invert": invert}[method], x)
    return (Negated if method == "neg" else Tensor)(result.expr, result.type, x.weak, x.bits)


def matmul(cx: Context, left: Tensor, right: Tensor) -> Tensor:
    """`left @ right`. A matrix that meets a vector is the weight, so that the VM batches on it."""
    if not left.rank or not right.rank:
        raise Raises(ValueError, "matmul: an operand is a scalar: use `*`")
    inner = left.shape[-1], right.shape[-min(right.rank, 2)]
    if all(isinstance(size, int) for size in inner) and inner[0] != inner[1]:
        raise Raises(ValueError, f"matmul: shapes {left.shape} and {right.shape} do not align")
    a, b = promoted(cx, [left, right])
    if not is_float(a):  # There are no kernels for products of integers.
        x, y = (cast(cx, z, "int64") for z in (a, b))
        if y.rank == 1:
            return cast(cx, cx.op("sum", cx.op("multiply", x, y), axis=[-1]), a.dtype)
        terms = cx.op("multiply", with_axes(cx, x, -1), with_axes(cx, y, -3, int(x.rank > 1)))
        return cast(cx, cx.op("sum", terms, axis=[-2]), a.dtype)
    if b.rank == 1 and a.rank == 2:
        return cx.op("nn.dense", b, a)
    if b.rank == 1:
        return cx.op("squeeze", cx.op("nn.dense", a, with_axes(cx, b, 0)), axis=[-1])
    if a.rank == 1 and b.rank > 2:
        flipped = transposed(cx, b, [*range(b.rank - 2), b.rank - 1, b.rank - 2])
        return matmul(cx, flipped, a)
    return cx.op("nn.matmul", a, b)
