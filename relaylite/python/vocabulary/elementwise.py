"""NumPy's ufuncs, `math`, and conversions of numbers."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from relaylite.ir.dtypes import FLOAT_DTYPES, INT_DTYPES
from relaylite.python import arithmetic, indexing
from relaylite.python.constants import class_name, computed, special
from relaylite.python.context import Context, scalar
from relaylite.python.errors import Raises
from relaylite.python.library import formulas, statistics
from relaylite.python.table import enter_intrinsic, means
from relaylite.python.tensors import (
    as_bool,
    cast,
    elementwise,
    integer,
    is_float,
    is_numeric,
    promoted,
    require_fit,
    reshaped,
    strong,
    tensor,
    weak,
)
from relaylite.python.values import Box, Static, Tensor, Value, is_none

_Rule = Callable[..., Tensor]

#: NumPy's name, and the operator's if that differs. These compute in floats.
_REAL = (
    "exp exp2 expm1 log log2 log10 log1p sqrt cbrt sin cos tan sinh cosh tanh arcsin:asin"
    " arccos:acos arctan:atan arcsinh:asinh arccosh:acosh arctanh:atanh rint fabs:abs logaddexp"
    " hypot arctan2:atan2 copysign float_power:power"
)
_ARITHMETIC = (
    "add subtract:sub multiply:mul divide:truediv floor_divide:floordiv mod power:pow matmul"
    " equal:eq not_equal:ne less:lt less_equal:le greater:gt greater_equal:ge bitwise_and:and"
    " bitwise_or:or bitwise_xor:xor left_shift:lshift right_shift:rshift"
)
#: Where `math` raises and NumPy gives NaN or infinity: the comparisons that mean an error.
_DOMAINS: dict[str, list[tuple[str, float]]] = {
    **{name: [("less_equal", 0)] for name in ("log", "log2", "log10")},
    **{name: [("less", -1), ("greater", 1)] for name in ("asin", "acos")},
    **{name: [("equal", -math.inf), ("equal", math.inf)] for name in ("sin", "cos", "tan", "mod")},
    "log1p": [("less_equal", -1)],
    "sqrt": [("less", 0)],
    "acosh": [("less", 1)],
    "atanh": [("less_equal", -1), ("greater_equal", 1)],
}


def _pairs(text: str) -> list[tuple[str, str]]:
    return [(word.partition(":")[0], word.rpartition(":")[2]) for word in text.split()]


def _ufunc(names: str, rule: _Rule) -> None:
    @means(names)
    def ufunc(cx: Context, *operands: Value, out: Any = None) -> Any:
        result = strong(rule(cx, *operands))
        if is_none(out):
            return result
        indexing.set_part(cx, out, cx.decided(Ellipsis), result)
        return out


def _operator(name: str, *, real: bool = False) -> _Rule:
    return lambda cx, *operands: elementwise(cx, name, *operands, real=real)


def _in_reals(ufunc: np.ufunc, name: str) -> _Rule:
    """NumPy says which float it is: the narrowest that holds an integer, as a rule."""

    def rule(cx: Context, *operands: Value) -> Tensor:
        given = [tensor(cx, x) for x in operands]
        ones = (np.ones((), x.dtype).item() if x.weak else np.ones(1, x.dtype) for x in given)
        dtype = computed(ufunc, *ones).dtype.name
        return cx.op(name, *(cast(cx, x, dtype) for x in given))

    return rule


def _arithmetic(method: str) -> _Rule:
    return lambda cx, a, b: arithmetic.arithmetic(cx, method, a, b, as_numpy=True)


def _logical(name: str) -> _Rule:
    return lambda cx, *operands: cx.op(name, *(as_bool(cx, tensor(cx, x)) for x in operands))


def _unary(method: str) -> _Rule:
    return lambda cx, x: arithmetic.unary(cx, method, strong(tensor(cx, x)))


def _rounding(name: str) -> _Rule:
    return lambda cx, x: cx.op(name, found) if is_float(found := tensor(cx, x)) else found


for _name, _op in _pairs(_REAL):
    _ufunc(f"np.{_name}", _in_reals(getattr(np, _name), _op))
for _name, _op in _pairs(_ARITHMETIC):
    _ufunc(f"np.{_name}", _arithmetic(_op))
for _name, _op in _pairs("sign maximum minimum fmod:mod"):
    _ufunc(f"np.{_name}", _operator(_op))
for _name, _op in _pairs("abs negative:neg positive:pos invert"):
    _ufunc(f"np.{_name}", _unary(_op))
for _name in ("logical_and", "logical_or", "logical_xor", "logical_not"):
    _ufunc(f"np.{_name}", _logical(_name))
for _name in ("floor", "ceil", "trunc"):
    _ufunc(f"np.{_name}", _rounding(_name))
for _name in ("isnan", "isinf", "isfinite"):
    _ufunc(f"np.{_name}", _operator(_name, real=True))
_ufunc("special.expit", _operator("sigmoid", real=True))
_ufunc("special.erf", _operator("erf", real=True))
enter_intrinsic(formulas.error_function, _operator("erf", real=True))


def _define_methods(name: str, mode: str | None) -> None:
    combine = getattr(np, name)

    @means(f"np.{name}.outer")
    def outer(cx: Context, a: Value, b: Value, /) -> Value:
        return cx.call(statistics.outer_of, combine, a, b)

    if name in ("maximum", "minimum", "logaddexp"):

        @means(f"np.{name}.accumulate")
        def accumulate(cx: Context, array: Value, axis: Any = 0) -> Value:
            return cx.call(statistics.accumulate, combine, array, axis)

    if mode is not None:

        @means(f"np.{name}.at")
        def at(cx: Context, a: Value, indices: Value, b: Value, /) -> None:
            array, operand = cx.decided(a), tensor(cx, b)
            if not isinstance(array, Box) or array.cls is not np.ndarray:
                raise Raises(TypeError, "the first operand must be an array")
            if name == "subtract":
                operand = cx.op("negative", cast(cx, operand, tensor(cx, array).dtype))
            indexing.set_part(cx, array, indices, operand, mode)


for _name, _op in _pairs("add subtract:add multiply:mul maximum:max minimum:min"):
    _define_methods(_name, _op)
_define_methods("logaddexp", None)


@means("np.where")
def _where(cx: Context, condition: Value, x: Any = None, y: Any = None, /) -> Any:
    if x is None:
        return cx.call(np.nonzero, condition)
    options = promoted(cx, [tensor(cx, x), tensor(cx, y)])
    return cx.op("where", as_bool(cx, tensor(cx, condition)), *options)


# Python's numbers


def _number(cx: Context, given: Value) -> Tensor:
    if not is_numeric(value := cx.decided(given)):
        raise Raises(TypeError, f"must be a real number, not {class_name(value)}")
    x = tensor(cx, value)
    return reshaped(cx, x, []) if x.rank else x


def _real(cx: Context, given: Value) -> Tensor:
    return cast(cx, _number(cx, given), "float64")


@means("float", folds=True)
def _float(cx: Context, x: Value, /) -> Any:
    if found := special(cx.decided(x), "float"):
        return cx.call(found, x)
    return weak(_real(cx, x))


def _whole(cx: Context, x: Tensor) -> Tensor:
    if is_float(x):
        fits = cx.op("less", cx.op("abs", cast(cx, x, "float64")), scalar(2.0**63, "float64"))
        cx.check(fits, ValueError, "cannot convert the float {} to an integer", x)
    elif x.dtype == "uint64":
        fits = cx.op("less", x, scalar(2**63, "uint64"))
        cx.check(fits, OverflowError, "the integer {} does not fit in 64 bits", x)
    return weak(cast(cx, x, "int64"), x.bits)


means("operator.index", folds=True)(lambda cx, a, /: integer(cx, a))


@means("int math.trunc", folds=True)
def _int(cx: Context, x: Value, /) -> Tensor:
    return _whole(cx, _number(cx, x))


@means("round", folds=True)
def _round(cx: Context, number: Value, ndigits: Any = None) -> Any:
    x = _number(cx, number)
    if is_none(ndigits):
        return _whole(cx, cx.op("rint", x) if is_float(x) else x)
    return cx.call(formulas.round_number if x.weak else np.round, x, ndigits)


@means("ndarray.item")
def _item(cx: Context, a: Value, /) -> Tensor:
    x = _number(cx, a)
    if is_float(x):
        return weak(cast(cx, x, "float64"))
    return weak(x) if x.dtype == "bool" else _whole(cx, x)


def _math(cx: Context, name: str, *operands: Tensor) -> Tensor:
    x = operands[0]
    for comparison, bound in _DOMAINS.get(name, ()):
        is_fine = cx.op("logical_not", cx.op(comparison, x, scalar(bound, x.dtype)))
        cx.check(is_fine, ValueError, "math domain error")
    if name == "mod":
        cx.check(as_bool(cx, operands[1]), ValueError, "math domain error")
    result = cx.op(name, *operands)
    if name in ("exp", "exp2", "expm1", "sinh", "cosh"):
        arithmetic.require_finite(cx, result, operands, "math range error")
    return weak(result)


def _define_math(name: str, op: str) -> None:
    @means(f"math.{name}", folds=True)
    def function(cx: Context, *operands: Value) -> Tensor:
        if name in ("floor", "ceil") and not is_float(first := _number(cx, operands[0])):
            return _whole(cx, first)  # A float would lose its last digits.
        result = _math(cx, op, *(_real(cx, x) for x in operands))
        return _whole(cx, result) if name in ("floor", "ceil") else result


for _name, _op in _pairs(
    "exp exp2 expm1 log2 log10 log1p sqrt cbrt sin cos tan sinh cosh tanh asin acos atan asinh"
    " acosh atanh atan2 copysign erf fabs:abs fmod:mod isnan isinf isfinite floor ceil"
):
    _define_math(_name, _op)


@means("math.log", folds=True)
def _log(cx: Context, x: Value, base: Value | None = None, /) -> Tensor:
    found = _math(cx, "log", _real(cx, x))
    if base is None:
        return found
    return arithmetic.arithmetic(cx, "truediv", found, _math(cx, "log", _real(cx, base)))


@means("math.pow", folds=True)
def _pow(cx: Context, x: Value, y: Value, /) -> Tensor:
    return arithmetic.arithmetic(cx, "pow", weak(_real(cx, x)), weak(_real(cx, y)))


def _define_conversion(dtype: str) -> None:
    @means(f"np.{dtype}", folds=True)
    def convert(cx: Context, x: Value, /) -> Tensor:
        given, name = tensor(cx, x), np.dtype(getattr(np, dtype)).name
        require_fit(cx, given, name)
        return strong(cast(cx, given, name))


for _name in (*FLOAT_DTYPES, *INT_DTYPES, "bool_"):
    _define_conversion(_name)


@means("np.isscalar")
def _is_scalar(cx: Context, element: Value) -> bool:
    value = cx.decided(element)
    return isinstance(value, Tensor) or (isinstance(value, Static) and np.isscalar(value.value))
