"""Python's operators on numbers and arrays.

Two Python numbers follow Python: dividing by zero raises, and an integer that outgrows 64 bits is
a fault, never a wrong number. Anything else follows NumPy.
"""

from collections.abc import Sequence
from itertools import islice, permutations
from typing import Any

import numpy as np

from relaylite.python.context import Context, scalar
from relaylite.python.errors import Raises
from relaylite.python.packing import EXACT_BITS
from relaylite.python.tensors import (
    as_bool,
    cast,
    int64,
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
_LOWEST, _HIGHEST = -(2**63), 2**63 - 1
_MOST_CONDITIONS = 8
_TOO_LARGE = "the integer does not fit in 64 bits: use a float"


def arithmetic(
    cx: Context, method: str, left: Any, right: Any, *, as_numpy: bool = False
) -> Tensor:
    a, b = tensor(cx, left), tensor(cx, right)
    if method == "matmul":
        return matmul(cx, a, b)
    is_python = a.weak and b.weak and not as_numpy
    if method in COMPARISONS:
        if is_python and _would_round(a, b):
            a, b = _comparable(cx, a, b)
        elif is_python and _would_round(b, a):
            b, a = _comparable(cx, b, a)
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
    if method in ("and", "or", "xor", "lshift", "rshift"):
        for operand in (a, b):
            cx.rely_on_class(operand)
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
    result = _computed(cx, method, x, y)
    if not is_float(x):
        return weak(result, _checked_bits(cx, method, a, b, result))
    if method == "pow" and (y.data is None or not 0 <= y.data <= 1):
        require_finite(cx, result, [x, y], "numerical result out of range")
    return weak(result)


def require_finite(cx: Context, result: Tensor, operands: Sequence[Tensor], message: str) -> None:
    """Raise if finite operands have given infinity, as Python does for a power and in `math`."""
    is_fine = cx.op("logical_not", cx.op("isinf", result))
    for x in operands:
        if x.data is None or np.isinf(x.data):
            is_fine = cx.op("logical_or", is_fine, cx.op("isinf", x))
    cx.check(is_fine, OverflowError, message)


def _would_round(whole: Tensor, real: Tensor) -> bool:
    """Whether comparing an integer and a float as floats could give another answer."""
    is_near = real.data is None or 2**EXACT_BITS <= abs(real.data) < np.inf
    return whole.dtype == "int64" and whole.bits > EXACT_BITS and is_float(real) and is_near


def _comparable(cx: Context, whole: Tensor, real: Tensor) -> tuple[Tensor, Tensor]:
    """Both less the integer's leading bits, which is exact wherever the two are close."""
    low = cx.op("mod", whole, int64(2 ** (64 - EXACT_BITS)))
    high = cast(cx, cx.op("subtract", whole, low), real.dtype)
    return cast(cx, low, real.dtype), cx.op("subtract", real, high)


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


def _checked_bits(cx: Context, method: str, a: Tensor, b: Tensor, result: Tensor) -> int:
    """How many bits the result has. If those may be too many, the run checks."""
    first, second = (1 if z.dtype == "bool" else z.bits for z in (a, b))
    if method == "mod":
        return min(second, 63)
    if method in ("and", "or", "xor"):
        return min(max(first, second) + 1, 63)
    if method == "rshift" or (method == "floordiv" and b.data is not None and b.data != -1):
        return min(first, 63)
    times = 64 if b.data is None else int(b.data)
    others = {"mul": first + second, "pow": first * times, "lshift": first + times}
    bits = first + 1 if method == "floordiv" else others.get(method, max(first, second) + 1)
    if bits > 63:
        fits = _fits(cx, method, cast(cx, a, "int64"), cast(cx, b, "int64"), result)
        cx.check(fits, OverflowError, _TOO_LARGE)
    return min(bits, 63)


def _fits(cx: Context, method: str, x: Tensor, y: Tensor, result: Tensor) -> Tensor:
    """Whether `result` has not wrapped round."""
    if method == "floordiv":
        spared = cx.op("not_equal", x, int64(_LOWEST)), cx.op("not_equal", y, int64(-1))
        return cx.op("logical_or", *spared)
    if method == "add" and x.data is not None:
        x, y = y, x
    if method in ("add", "sub") and y.data is not None:
        step = int(y.data) if method == "add" else -int(y.data)
        low, high = _bounds(cx, x)
        if low + step >= _LOWEST and high + step <= _HIGHEST:
            return scalar(True, "bool")
        if step >= 0:
            return cx.op("less_equal", x, int64(_HIGHEST - step))
        return cx.op("greater_equal", x, int64(_LOWEST - step))
    if method in ("add", "sub"):
        moved = cx.op("less" if method == "add" else "greater", result, x)
        return cx.op("equal", moved, cx.op("less", y, int64(0)))
    u, v = (cast(cx, z, "float64") for z in (x, y))
    if method == "lshift":
        method, v = "mul", cx.op("power", scalar(2, "float64"), v)
    estimate = cx.op("abs", cx.op(OPERATORS[method], u, v))
    return cx.op("less", estimate, scalar(2.0**63 - 2**12, "float64"))  # It may be rounded down.


def _bounds(cx: Context, x: Tensor) -> tuple[int, int]:
    """What the last few branches say of an integer. `if n > 0` spares `n - 1` its check."""
    low, high = _LOWEST, _HIGHEST
    for condition, holds in islice(cx.path.block.conditions(), _MOST_CONDITIONS):
        name, operands = cx.made_by.get(condition, ("", ()))
        if name.startswith(("less", "greater")) and operands[0].dtype == "int64":
            below, above = operands if name.startswith("less") == holds else operands[::-1]
            gap = int(name.endswith("equal") != holds)
            if below.expr is x.expr:
                high = min(high, (_HIGHEST if above.data is None else int(above.data)) - gap)
            if above.expr is x.expr:
                low = max(low, (_LOWEST if below.data is None else int(below.data)) + gap)
    return low, high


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
    bits = x.bits
    if method == "invert":
        cx.rely_on_class(x)
        bits = min(bits + 1, 63)
    elif x.weak and x.dtype == "int64" and bits >= 63:
        cx.check(cx.op("not_equal", x, int64(_LOWEST)), OverflowError, _TOO_LARGE)
    result = cx.op({"neg": "negative", "abs": "abs", "invert": invert}[method], x)
    return (Negated if method == "neg" else Tensor)(result.expr, result.type, x.weak, bits)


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
