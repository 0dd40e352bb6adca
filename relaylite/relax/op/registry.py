"""Defining an operator of Relax, by saying what it is in the core's operators.

Note [Typing by lowering]
An operator's one rule, `lower(*operands, **attributes)`, builds core code. Applied to variables
that have only types, it gives the result's type through the core's type rules, which compute
with symbolic sizes exactly. So Relax has no shape rule, reference or kernel of its own, and a
type cannot disagree with what runs.

The core knows every rank and dtype. Where an operand leaves one open, the rule is tried on a few
candidates, and the result's type covers all that it accepts.
"""

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache, reduce
from itertools import product
from typing import Any, TypeVar

from relaylite import ops
from relaylite.ir import expr as core
from relaylite.ir.attrs import Attrs
from relaylite.ir.dims import ANY, Dim, Shape
from relaylite.ir.errors import OperandError
from relaylite.ir.expr import typed_var
from relaylite.ir.op import Op
from relaylite.relax.core_types import from_core, to_core, typed
from relaylite.relax.errors import TypeMismatch
from relaylite.relax.expr import Call, Expr, ShapeExpr
from relaylite.relax.types import (
    UNKNOWN_RANK,
    ShapedType,
    ShapeType,
    TensorType,
    TupleType,
    Type,
    join,
    leaves,
)

Ints = tuple[int, ...]
_Builder = TypeVar("_Builder", bound=Callable[..., Call])

_TRIED_RANKS = range(6)
_TRIED_DTYPES = ("float32", "float64", "int64", "bool")


class Operator(Op):
    """An operator of Relax, registered as "relax.NAME". See Note [Typing by lowering].

    The operand at `shape_operand` is a shape. It reaches `lower` as a tuple of sizes or, if they
    are known only at run time, as a vector. `type_rule`, which takes the operands' types, is for
    the few operators whose type does not come from their lowering.
    """

    __slots__ = ("lower", "shape_operand", "_own_rule")

    def __init__(
        self,
        name: str,
        lower: Callable[..., Any],
        *,
        shape_operand: int | None = None,
        type_rule: Callable[..., Type] | None = None,
    ) -> None:
        super().__init__(f"relax.{name}")
        self.lower = lower
        self.shape_operand = shape_operand
        self._own_rule = type_rule
        self.type_rule = self._infer  # type: ignore[assignment]

    def apply(self, *operands: Any, **attributes: Any) -> Call:
        return Call(self, operands, Attrs(self.name, attributes) if attributes else None)

    def lowered(self, operands: Sequence[Any], attrs: Attrs | None) -> core.Expr:
        """The typed core code for a call."""
        return typed(core.as_expr(self.lower(*operands, **dict(attrs.items() if attrs else ()))))

    def _infer(self, operands: Sequence[Type], attrs: Attrs | None) -> Type:
        try:
            if self._own_rule is not None:
                return self._own_rule(*operands)
            return _result_type(self, tuple(operands), attrs)
        except (OperandError, TypeError) as error:  # A TypeError is a wrong number of operands.
            given = ", ".join(map(str, operands))
            raise TypeMismatch(f"{self.name}({given}): {error}") from None


@lru_cache(maxsize=4096)
def _result_type(op: Operator, operands: tuple[Type, ...], attrs: Attrs | None) -> Type:
    for position, operand in enumerate(operands):
        kind = ShapeType if position == op.shape_operand else TensorType
        if not all(isinstance(leaf, kind) for leaf in leaves(operand)):
            raise OperandError(f"operand {position + 1}: expected a {kind.__name__}")
    results, refusal = [], None
    for candidate in _completions(operands):
        try:
            results.append(from_core(op.lowered([*map(_stand_in, candidate)], attrs).checked_type))
        except OperandError as error:
            refusal = refusal or error
    if refusal and not results:
        raise refusal
    return reduce(join, results)


def _completions(operands: Sequence[Type]) -> Iterator[list[Type]]:
    """The operands' types with each of some ranks and dtypes wherever they have none."""
    shaped = [leaf for ty in operands for leaf in leaves(ty) if isinstance(leaf, ShapedType)]
    dtypes = [leaf.dtype for leaf in shaped if isinstance(leaf, TensorType)]
    tried = [*filter(None, dtypes), *_TRIED_DTYPES] if None in dtypes else [None]
    choices = [
        _TRIED_RANKS if any(leaf.ndim == UNKNOWN_RANK for leaf in shaped_in) else [0]
        for shaped_in in ([x for x in leaves(ty) if isinstance(x, ShapedType)] for ty in operands)
    ]

    def completed(ty: Any, rank: int, dtype: str | None) -> Type:
        if isinstance(ty, TupleType):
            return TupleType(completed(field, rank, dtype) for field in ty.fields)
        ty = ty.with_dims(None, rank) if ty.ndim == UNKNOWN_RANK else ty
        is_open = isinstance(ty, TensorType) and ty.dtype is None
        return TensorType(ty.dims, dtype, ndim=ty.ndim) if is_open else ty

    for dtype, *ranks in product(dict.fromkeys(tried), *choices):
        yield [completed(ty, rank, dtype) for ty, rank in zip(operands, ranks, strict=True)]


def _stand_in(ty: Type) -> Any:
    if isinstance(ty, ShapeType):
        return ty.dims or (ANY,) * ty.ndim
    lowered = to_core(ty, keep_sizes=True)
    assert lowered is not None
    return typed_var("operand", lowered)


# For builders


def builder_of(op: Operator, build: _Builder) -> _Builder:
    """`build`, named after `op`, for the families of operators that share one definition."""
    build.__name__ = build.__qualname__ = op.name.rpartition(".")[2]
    return build


def integer(value: Any, name: str) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise TypeMismatch(f"{name}: expected an integer, got {value!r}") from None


def integers(values: Any, name: str) -> Ints:
    """A tuple of integers. A lone integer stands for a tuple of one."""
    listed = values if isinstance(values, Iterable) else (values,)
    return tuple(integer(value, name) for value in listed)


def optional_axis(axis: Any) -> int | None:
    return None if axis is None else integer(axis, "axis")


def optional_axes(axes: Any) -> Ints | None:
    return None if axes is None else integers(axes, "axis")


def as_shape(shape: Any) -> Expr:
    """A shape operand, from an expression, a sequence of sizes or one size."""
    if isinstance(shape, Expr):
        return shape
    return ShapeExpr(shape if isinstance(shape, Iterable) else (shape,))


# For lowering rules


def dims_of(x: core.Expr) -> Shape:
    """The shape of a core tensor."""
    known = typed(x).checked_type
    if not hasattr(known, "shape"):
        raise OperandError("expected a tensor, got a tuple")
    return tuple(known.shape)


def dtype_of(x: core.Expr) -> str:
    dims_of(x)
    return str(x.checked_type.dtype)  # type: ignore[attr-defined]


def scalar(value: float, like: core.Expr) -> core.Constant:
    return core.const(value, dtype_of(like))


def extent(x: core.Expr, axis: int) -> tuple[Dim] | core.Expr:
    """The shape of a vector as long as one axis of `x`."""
    dim = dims_of(x)[axis]
    if dim is not ANY:
        return (dim,)
    return ops.take(ops.shape_of(x, "int64"), core.const([axis % len(dims_of(x))]))


def converted(x: core.Expr, dtype: str | None) -> core.Expr:
    return x if dtype in (None, dtype_of(x)) else ops.cast(x, dtype)


def second_type(output_grad: Type, data: Type, *others: Type) -> Type:
    """The type rule of a backward operator: the gradient is like the data."""
    return data
