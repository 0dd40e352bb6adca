"""The gradient rule of each operator that has one.

A registered rule is `rule(z, call, g, builder)`: for `z = call`, whose adjoint is `g`, it returns
one partial per operand. The built-in ones are written as `rule(step, *operands, **attributes)`.

How a formula is grouped, and which of its parts are one object, decides the bindings of the
adjoint function. Those count in structural equality, so they are part of the interface.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from relaylite.ir.dims import Shape, is_static
from relaylite.ir.errors import RelayError
from relaylite.ir.op import GRADIENT
from relaylite.ops import register_op_attr
from relaylite.ops.nn.windows import Window
from relaylite.relax.block_builder import BlockBuilder
from relaylite.relax.expr import Call, Constant, Expr, ShapeExpr, Tuple, const
from relaylite.relax.op import create, grad, manipulate, nn, reductions
from relaylite.relax.op import elementwise as ew
from relaylite.relax.op.grad import no_grad
from relaylite.relax.op.linear_algebra import matmul
from relaylite.relax.op.registry import Ints
from relaylite.relax.types import UNKNOWN_RANK, TensorType, TupleType, Type

Partials = Sequence[Expr]
_Rule = Callable[..., Partials]

#: Below the default level of 10, so that a user's registration replaces the built-in one.
_BUILT_IN_LEVEL = 5


def register_gradient(op_name: str, fgradient: Any = None, level: int = 10) -> Any:
    """Set an operator's rule, `fgradient(z, call, g, builder)`. Without one, it is a decorator."""
    return register_op_attr(op_name, GRADIENT, fgradient, level)


@dataclass(frozen=True)
class _Step:
    """One call in the sweep: its result `z`, and that result's adjoint `g`."""

    z: Any
    g: Any
    builder: BlockBuilder

    def fit(self, partial: Expr, operand: Expr) -> Expr:
        """`partial`, flattened now, and summed down if `operand` may have been broadcast."""
        flat = self.builder.normalize(partial)
        dims = _tensor(operand).dims
        if dims is not None and dims == _tensor(flat).dims:
            return flat
        return manipulate.collapse_sum_to(flat, shape_of(operand))

    def g_like(self, operand: Expr) -> Expr:
        """The adjoint in the dtype of `operand`, for operators that have an `out_dtype`."""
        dtype = _tensor(operand).dtype
        return self.g if _tensor(self.g).dtype == dtype else self.g.astype(dtype)  # type: ignore[no-any-return]


def _rule(*names: str) -> Callable[[_Rule], _Rule]:
    def register(rule: _Rule) -> _Rule:
        def partials(z: Expr, call: Call, g: Expr, builder: BlockBuilder) -> list[Expr]:
            attributes = dict(call.attrs.items()) if call.attrs else {}
            return list(rule(_Step(z, g, builder), *call.args, **attributes))

        for name in names:
            register_gradient(f"relax.{name}", partials, _BUILT_IN_LEVEL)
        return rule

    return register


def _tensor(x: Expr) -> TensorType:
    assert isinstance(x.ty, TensorType)
    return x.ty


def _rank(x: Expr) -> int:
    if _tensor(x).ndim == UNKNOWN_RANK:
        raise RelayError(f"the rank of {x} must be known")
    return _tensor(x).ndim


def _dims(x: Expr) -> Shape:
    dims = _tensor(x).dims
    if dims is None:
        raise RelayError(f"the shape of {x} must be known")
    return dims


def shape_of(x: Expr) -> Expr:
    """The shape of a tensor: a literal if its type has one."""
    known = _tensor(x).shape
    return create.shape_of(x) if known is None else known


def _number(value: float, like: Expr) -> Constant:
    if _tensor(like).dtype is None:
        raise RelayError(f"the dtype of {like} must be known")
    return const(value, _tensor(like).dtype)


def _count(x: Expr, axes: Ints | None) -> int | Expr:
    """How many elements of `x` lie along `axes`. If that is symbolic, it is counted at run time."""
    dims: Any = _dims(x) if axes is None else [_dims(x)[axis] for axis in axes]
    if is_static(dims):
        return int(math.prod(dims))
    return reductions.sum(create.ones(dims, _tensor(x).dtype))


def _counting_in_float32(rule: _Rule) -> _Rule:
    """A rule that divides by a count, which float16 may be unable to hold."""

    def widened(s: _Step, *operands: Expr, **attributes: Any) -> Partials:
        if _tensor(operands[0]).dtype != "float16":
            return rule(s, *operands, **attributes)
        g, *wide = (s.builder.normalize(x.astype("float32")) for x in (s.g, *operands))
        return [dx.astype("float16") for dx in rule(_Step(s.z, g, s.builder), *wide, **attributes)]

    return widened


def _as_tensor(count: int | Expr, like: Expr) -> Expr:
    return _number(count, like) if isinstance(count, int) else count


def swap_axes(rank: int) -> Ints:
    return (*range(rank - 2), rank - 1, rank - 2)


def swapped(x: Expr) -> Call:
    """`x` with its last two axes exchanged."""
    return manipulate.permute_dims(x, swap_axes(_rank(x)))


# Arithmetic

_rule("add")(lambda s, x, y: [s.fit(s.g, x), s.fit(s.g, y)])
_rule("subtract")(lambda s, x, y: [s.fit(s.g, x), s.fit(-s.g, y)])
_rule("multiply")(lambda s, x, y: [s.fit(s.g * y, x), s.fit(s.g * x, y)])
_rule("divide")(lambda s, x, y: [s.fit(s.g / y, x), s.fit(-s.g * s.z / y, y)])
_rule("negative")(lambda s, x: [-s.g])
_rule("exp")(lambda s, x: [s.g * s.z])
_rule("log")(lambda s, x: [s.g / x])
_rule("sqrt")(lambda s, x: [_number(0.5, x) * s.g / s.z])
_rule("sin")(lambda s, x: [s.g * ew.cos(x)])
_rule("cos")(lambda s, x: [-s.g * ew.sin(x)])
_rule("tanh")(lambda s, x: [s.g * (_number(1, x) - s.z * s.z)])
_rule("sigmoid")(lambda s, x: [s.g * s.z * (_number(1, x) - s.z)])
_rule("abs")(lambda s, x: [s.g * ew.where(x < _number(0, x), -_number(1, x), _number(1, x))])
_rule("nn.relu")(lambda s, x: [ew.where(x < _number(0, x), _number(0, x), s.g)])
_rule("astype")(lambda s, x, dtype: [s.g.astype(_tensor(x).dtype)])


@_rule("power")
def _power(s: _Step, x: Expr, y: Expr) -> Partials:
    return [s.fit(s.g * y * x ** (y - _number(1, x)), x), s.fit(s.g * s.z * ew.log(x), y)]


def _extreme(s: _Step, x: Expr, y: Expr, x_loses: Expr, y_loses: Expr) -> Partials:
    zero = _number(0, x)
    return [s.fit(ew.where(x_loses, zero, s.g), x), s.fit(ew.where(y_loses, zero, s.g), y)]


_rule("maximum")(lambda s, x, y: _extreme(s, x, y, x < y, x >= y))
_rule("minimum")(lambda s, x, y: _extreme(s, x, y, x >= y, x < y))


@_rule("where")
def _where(s: _Step, condition: Expr, x: Expr, y: Expr) -> Partials:
    zero = _number(0, x)
    dx, dy = ew.where(condition, s.g, zero), ew.where(condition, zero, s.g)
    return [no_grad(condition), s.fit(dx, x), s.fit(dy, y)]


@_rule("nn.silu")
def _silu(s: _Step, x: Expr) -> Partials:
    gate = ew.sigmoid(x)
    return [s.g * (gate + s.z * (_number(1, x) - gate))]


@_rule("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")
def _nothing(s: _Step, *operands: Expr, **_: Any) -> Partials:
    return [no_grad(operand) for operand in operands]


_rule("zeros", "ones", "full", "zeros_like", "ones_like", "full_like")(_nothing)

# Reductions


def _aligned(g: Expr, axis: Ints | None, keepdims: bool) -> Expr:
    """`g` with the reduced axes put back."""
    return g if axis is None or keepdims else manipulate.expand_dims(g, axis)


@_rule("sum")
def _sum(s: _Step, x: Expr, axis: Ints | None, keepdims: bool) -> Partials:
    return [manipulate.broadcast_to(_aligned(s.g, axis, keepdims), shape_of(x))]


@_rule("mean")
@_counting_in_float32
def _mean(s: _Step, x: Expr, axis: Ints | None, keepdims: bool) -> Partials:
    share = s.g / _as_tensor(_count(x, axis), x)
    return [manipulate.broadcast_to(_aligned(share, axis, keepdims), shape_of(x))]


@_rule("variance")
@_counting_in_float32
def _variance(s: _Step, x: Expr, axis: Ints | None, keepdims: bool) -> Partials:
    count = _count(x, axis)
    c: Expr
    d: Expr
    if isinstance(count, int):
        count = max(count, 1)  # With no elements there is no gradient to scale.
        c, d = _number(2 / count, x), _number(2 / count / count, x)
    else:
        c = _number(2, x) / count
        d = c / count
    return [_aligned(s.g, axis, keepdims) * (c * x - d * reductions.sum(x, axis, keepdims=True))]


@_rule("cumsum")
def _cumsum(s: _Step, x: Expr, axis: int | None, dtype: str | None, exclusive: bool) -> Partials:
    dx = reductions.sum(s.g, axis, keepdims=True) - reductions.cumsum(s.g, axis)
    if not exclusive:
        dx = dx + (manipulate.flatten(s.g) if axis is None else s.g)
    if axis is None:
        dx = manipulate.reshape(dx, shape_of(x))
    return [dx if dtype is None else dx.astype(_tensor(x).dtype)]


# Moving elements

_rule("reshape")(lambda s, x, shape: [manipulate.reshape(s.g, shape_of(x)), no_grad(shape)])
_rule("broadcast_to")(
    lambda s, x, shape: [manipulate.collapse_sum_to(s.g, shape_of(x)), no_grad(shape)]
)
_rule("expand_dims")(lambda s, x, axis: [manipulate.squeeze(s.g, axis)])
_rule("take")(lambda s, x, at, **rest: [grad.take_backward(s.g, x, at, **rest), no_grad(at)])
_rule("triu")(lambda s, x, k: [create.triu(s.g, k)])


@_rule("permute_dims")
def _permute_dims(s: _Step, x: Expr, axes: Ints | None) -> Partials:
    if axes is None:
        return [manipulate.permute_dims(s.g)]
    inverse = sorted(range(len(axes)), key=lambda position: axes[position] % len(axes))
    return [manipulate.permute_dims(s.g, inverse)]


@_rule("split")
def _split(s: _Step, x: Expr, axis: int, **_: Any) -> Partials:
    return [manipulate.concat(s.g, axis) if isinstance(s.g.ty, TupleType) else s.g]


@_rule("concat")
def _concat(s: _Step, tensors: Expr, axis: int | None) -> Partials:
    pieces: Sequence[Type] = tensors.ty.parts
    if len(pieces) == 1:
        return [Tuple([s.g])]
    lengths: Any = [_dims(tensors[index])[axis or 0] for index in range(len(pieces) - 1)]
    if not is_static(lengths):
        raise RelayError(f"the lengths of all pieces but the last must be static, got {lengths}")
    return [manipulate.split(s.g, list(accumulate(lengths)), axis or 0)]


# Products


@_rule("matmul")
def _matmul(s: _Step, x: Expr, y: Expr, out_dtype: str | None) -> Partials:
    g = s.g_like(x)
    if _rank(x) > 1 and _rank(y) > 1:
        dx, dy = matmul(g, swapped(y)), matmul(swapped(x), g)
    elif _rank(y) > 1:
        row = manipulate.expand_dims(g, -2)
        dx, dy = matmul(row, swapped(y)), matmul(manipulate.expand_dims(x, 1), row)
    elif _rank(x) > 1:
        column = manipulate.expand_dims(g, -1)
        dx = matmul(column, manipulate.expand_dims(y, 0))
        dy = manipulate.squeeze(matmul(swapped(x), column), -1)
    else:
        dx, dy = g * y, g * x
    return [s.fit(dx, x), s.fit(dy, y)]


@_rule("nn.conv2d")
def _conv2d(s: _Step, x: Expr, w: Expr, **attributes: Any) -> Partials:
    layouts = [attributes[f"{role}_layout"] for role in ("data", "kernel", "out")]
    if layouts != ["NCHW", "OIHW", "NCHW"]:
        raise RelayError(f"expected the layouts NCHW and OIHW, got {', '.join(layouts)}")
    g = s.g_like(x)
    shared = {key: attributes[key] for key in ("padding", "groups")}
    shared["out_dtype"] = attributes["out_dtype"] if g is s.g else None
    strides, dilation, groups = (attributes[key] for key in ("strides", "dilation", "groups"))
    batch, channels, *image = _dims(x)
    window = Window.of(_dims(w)[2:], **attributes)
    unread = [image[i] + window.padding(i) - window.span(i, _dims(g)[2 + i]) for i in range(2)]
    if not is_static([*unread, *_dims(w)]):
        raise RelayError("the sizes of the images and of the weight must be static")
    dx = nn.conv2d_transpose(g, w, strides, output_padding=unread, dilation=dilation, **shared)

    if groups > 1:
        x = manipulate.reshape(x, ShapeExpr([batch, groups, channels // groups, *image]))
        x = manipulate.permute_dims(x, (1, 0, 2, 3, 4))
        x = manipulate.reshape(x, ShapeExpr([batch * groups, channels // groups, *image]))
    turned: dict[str, Any] = {"data_layout": "CNHW", "kernel_layout": "IOHW", "out_layout": "CNHW"}
    dw = nn.conv2d(x, g, strides=dilation, dilation=strides, **shared, **turned)
    if _dims(dw) != _dims(w):
        dw = manipulate.strided_slice(dw, range(4), (0,) * 4, _dims(w))
    return [dx, dw]


# Networks

_rule("nn.max_pool2d")(lambda s, x, **rest: [grad.max_pool2d_backward(s.g, x, **rest)])
_rule("nn.avg_pool2d")(lambda s, x, **rest: [grad.avg_pool2d_backward(s.g, x, **rest)])
_rule("nn.softmax")(lambda s, x, axis: [(s.g - reductions.sum(s.g * s.z, axis, True)) * s.z])
_rule("nn.log_softmax")(lambda s, x, axis: [s.g - reductions.sum(s.g, axis, True) * ew.exp(s.z)])


@_rule("nn.cross_entropy_with_logits")
@_counting_in_float32
def _cross_entropy_with_logits(s: _Step, x: Expr, y: Expr) -> Partials:
    share = s.g / _as_tensor(_count(x, (0,)), x) if _rank(x) > 1 else s.g
    return [-share * y, -share * x]


@_rule("nn.nll_loss")
def _nll_loss(s: _Step, x: Expr, *others: Any, **options: Any) -> Partials:
    return [grad.nll_loss_backward(s.g, x, *others, **options), *map(no_grad, others)]
