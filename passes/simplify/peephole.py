"""SimplifyExpr: local rewrites of operator calls that change no element of any result.

So `x * 0` and `x - x` stay, which differ from zero at NaN and infinity, and so does `x + 0` on
floats, which differs from `x` at -0. Every rule needs static shapes.
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from relaylite import ops
from relaylite.ir.dtypes import RUNNABLE_DTYPES, is_float
from relaylite.ir.expr import Call, Constant, Expr, const
from relaylite.ir.module import IRModule
from relaylite.ir.op import Op
from relaylite.ir.traversal import with_children
from relaylite.ir.types import TensorType
from relaylite.ops.registry import attributes
from relaylite.ops.shapes import rank_of, type_of
from relaylite.passes.framework.instruments import PassInfo
from relaylite.passes.framework.manager import BuiltInFunctionPass, FunctionPass, register_pass
from relaylite.passes.framework.rewriting import Rewriter, operator_name, rewrite_functions
from relaylite.passes.framework.typed_nodes import has_static_shape, placed
from relaylite.passes.lazy import zeros_and_ones

_RESHAPES = ("reshape", "contrib_reverse_reshape")


@register_pass
def SimplifyExpr() -> FunctionPass:
    """`simplify_expr`, then InferType."""
    return BuiltInFunctionPass(simplify_expr, PassInfo(0, "SimplifyExpr", ["InferType"]))


def simplify_expr(mod: IRModule) -> IRModule:
    """Merge chains of reshapes, transposes and exact casts, spell out the shapes that `_like`
    operators borrow, and drop arithmetic that does nothing."""
    return rewrite_functions(mod, _Simplifier)


def _reshape(data: Expr, result: TensorType) -> Expr:
    return ops.reshape(data, result.concrete_shape, allowzero=0 in result.concrete_shape)


#: For each operator that borrows a type, the call that spells it out.
_SPELLED_OUT: dict[str, Callable[[Sequence[Expr], TensorType], Expr]] = {
    "zeros_like": lambda args, t: ops.zeros(t.concrete_shape, t.dtype),
    "ones_like": lambda args, t: ops.ones(t.concrete_shape, t.dtype),
    "full_like": lambda args, t: ops.full(args[1], t.concrete_shape, t.dtype),
    "reshape_like": lambda args, t: _reshape(args[0], t),
    "broadcast_to_like": lambda args, t: ops.broadcast_to(args[0], t.concrete_shape),
    "collapse_sum_like": lambda args, t: ops.collapse_sum_to(args[0], t.concrete_shape),
    "cast_like": lambda args, t: ops.cast(args[0], t.dtype),
}


class _Simplifier(Rewriter):
    def simplify(self, node: Expr, original: Expr) -> Expr:
        while isinstance(node, Call) and isinstance(node.op, Op):
            if not has_static_shape(node.known_type):
                break
            simpler = self.step(node.op, node, node.known_type)
            if simpler is None:
                break
            node = simpler if simpler.known_type else self.adopt(placed(simpler, node))
        return node

    def step(self, op: Op, call: Call, result: TensorType) -> Expr | None:
        name = op.name
        if name in _SPELLED_OUT:
            (lender,) = op.facts.shape_only
            is_pinned = call.args[lender] in self.pinned
            return None if is_pinned else _SPELLED_OUT[name](call.args, result)
        # A scalar exponent may be taken as a root, which differs at -0 and at -infinity.
        if zeros_and_ones.is_binary(op) and name != "power":
            return next(self.without_fills(op, call, result), None)
        inner = call.args[0] if call.args else None
        if name == "cast" and inner is not None and inner.known_type is result:
            return inner
        if not (isinstance(inner, Call) and inner.args):
            return None
        inner_name, data = operator_name(inner), inner.args[0]
        if name in _RESHAPES and inner_name in _RESHAPES:
            return _reshape(data, result)
        if name == inner_name == "transpose":
            first = _permutation(inner)
            axes = [first[axis] for axis in _permutation(call)]
            return data if axes == sorted(axes) else ops.transpose(data, axes)
        if name == inner_name == "cast" and _is_exact(type_of(data).dtype, type_of(inner).dtype):
            return ops.cast(data, result.dtype)
        return None

    def without_fills(self, op: Op, call: Call, result: TensorType) -> Iterator[Expr]:
        """The call without an operand that does nothing, or with a scalar for one that repeats."""
        for position, (fill, other) in enumerate((call.args, call.args[::-1])):
            if type_of(other).shape != result.shape or not has_static_shape(fill.known_type):
                continue
            scalar = _repeated_scalar(fill)
            if scalar is None:
                continue
            if isinstance(scalar, Constant) and _is_identity(op, position, scalar):
                yield other
            elif scalar is not fill:
                operands = (other, scalar) if position else (scalar, other)
                yield with_children(call, [call.op, *operands])


def _permutation(transpose: Call) -> list[int]:
    assert isinstance(transpose.op, Op)
    rank, axes = rank_of(transpose), attributes(transpose.op, transpose.attrs)["axes"]
    return [axis % rank for axis in axes or reversed(range(rank))]


def _is_exact(source: str, target: str) -> bool:
    """Whether a cast loses nothing, and leaves later casts to round and overflow as before."""
    if not {source, target} <= set(RUNNABLE_DTYPES):
        return False
    return is_float(source) == is_float(target) and np.can_cast(source, target)


def _repeated_scalar(node: Expr) -> Expr | None:
    """A scalar that equals every element of `node`."""
    name, dtype = operator_name(node), type_of(node).dtype
    if name and isinstance(node, Call) and not node.args and Op.get(name).facts.fill is not None:
        return const(Op.get(name).facts.fill, dtype)
    if isinstance(node, Call) and name == "full":
        return node.args[0] if node.args[0].known_type is TensorType((), dtype) else None
    return node if isinstance(node, Constant) and not node.data.shape else None


def _is_identity(op: Op, position: int, scalar: Constant) -> bool:
    identity, positions = op.facts.neutral or (None, ())
    value = np.asarray(scalar.data)
    if position not in positions or value != identity:
        return False
    # Among floats only -0 can be added, and only +0 subtracted, without changing a zero's sign.
    return not is_float(scalar.data.dtype) or bool(np.signbit(value)) == (op.name == "add")
