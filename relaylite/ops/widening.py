"""Computing a rule in float32 for float16 operands, whose counts and squares would overflow."""

from relaylite.ir.errors import RelayError
from relaylite.ir.expr import Call, Constant, Expr, Tuple, TupleGetItem, Var, as_expr
from relaylite.ir.op import Op
from relaylite.ir.traversal import children, post_order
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


def _mentions_float16(node: Expr) -> bool:
    if isinstance(node, Constant):
        return node.data.dtype == "float16"
    if isinstance(node, Call) and node.attrs and node.known_type is None:
        return any(isinstance(value, str) and value == "float16" for _, value in node.attrs.items())
    known = node.known_type or (node.type_annotation if isinstance(node, Var) else None)
    return known is not None and _wide_type(known) != known


def is_known_float16(operand: Expr) -> bool:
    """Whether a builder can tell that its operand is a tensor of float16. Inference is slow, so it
    runs only on code that mentions that dtype."""
    operand = as_expr(operand)
    nodes = post_order(operand, lambda node: () if node.known_type else children(node))
    if not any(map(_mentions_float16, nodes)):
        return False
    try:
        known = operand.checked_type
    except RelayError:  # The code around it has yet to be built.
        return False
    return isinstance(known, TensorType) and known.dtype == "float16"


def widened(value: Expr, known: Type | None = None) -> Expr:
    """A tensor or a tuple of them, typed, with float32 in place of float16."""
    return _recast(value, known or value.checked_type, "float32")


def narrowed(value: Expr, wanted: Type) -> Expr:
    """The inverse of `widened`."""
    return _recast(value, wanted, "float16")
