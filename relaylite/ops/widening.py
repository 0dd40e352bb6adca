"""Computing a rule in float32 for float16 operands, whose counts and squares would overflow."""

from relaylite.ir.expr import Expr, Tuple, TupleGetItem
from relaylite.ir.op import Op
from relaylite.ir.types import TensorType, TupleType, Type


def _wide_type(known: Type) -> Type:
    if isinstance(known, TupleType):
        return TupleType(map(_wide_type, known.fields))
    if isinstance(known, TensorType) and known.dtype == "float16":
        return TensorType(known.shape, "float32")
    return known


def _recast(value: Expr, narrow: Type, dtype: str) -> Expr:
    """`value`, with a cast to `dtype` wherever `narrow` has float16."""
    wide = _wide_type(narrow)
    if wide == narrow:
        return value
    if isinstance(narrow, TupleType):
        parts = [_recast(TupleGetItem(value, n), t, dtype) for n, t in enumerate(narrow.fields)]
        return Tuple(parts).known_as(wide) if dtype == "float32" else Tuple(parts)
    cast = Op.get("cast").call(value, dtype=dtype)
    return cast.known_as(wide) if dtype == "float32" else cast


def widened(value: Expr, known: Type | None = None) -> Expr:
    """A tensor or a tuple of them, typed, with float32 in place of float16."""
    return _recast(value, known or value.checked_type, "float32")


def narrowed(value: Expr, wanted: Type) -> Expr:
    """The inverse of `widened`."""
    return _recast(value, wanted, "float16")
