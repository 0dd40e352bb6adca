"""SimplifyInference: dropout goes, and the normalisations become plain arithmetic."""

from collections.abc import Callable
from typing import Any

from relaylite import ops
from relaylite.ir.dtypes import is_float
from relaylite.ir.expr import Call, Expr, Let, Tuple, TupleGetItem, Var, const, typed_var
from relaylite.ir.module import IRModule
from relaylite.ir.op import Op
from relaylite.ops.registry import attributes
from relaylite.ops.shapes import rank_of, type_of
from relaylite.passes.framework.effects import Settled
from relaylite.passes.framework.instruments import PassInfo
from relaylite.passes.framework.manager import BuiltInFunctionPass, FunctionPass, register_pass
from relaylite.passes.framework.rewriting import Rewriter, rewrite_functions
from relaylite.passes.framework.typed_nodes import placed


@register_pass
def SimplifyInference() -> FunctionPass:
    """`simplify_inference`, then InferType."""
    return BuiltInFunctionPass(simplify_inference, PassInfo(0, "SimplifyInference", ["InferType"]))


def simplify_inference(mod: IRModule) -> IRModule:
    """Replace `nn.dropout`, `nn.batch_norm` and `nn.layer_norm` by what they compute.

    The arithmetic is arranged so that FoldConstant can then reduce a batch norm with known
    statistics to one product and one sum, so results can differ by rounding.
    """
    return rewrite_functions(mod, _Expander)


def _dropout(data: Expr, rate: float) -> Expr:
    return Tuple([data, ops.ones_like(data)])


def _batch_norm(
    data: Expr, gamma: Expr, beta: Expr, mean: Expr, var: Expr, *, axis: int, **options: Any
) -> Expr:
    dtype = type_of(data).dtype
    factor = const(1, dtype) / ops.sqrt(var + const(options["epsilon"], dtype))
    if options["scale"]:
        factor = factor * gamma
    shift = ops.negative(mean) * factor
    if options["center"]:
        shift = shift + beta
    return Tuple([data * _along(factor, axis, data) + _along(shift, axis, data), mean, var])


def _layer_norm(data: Expr, gamma: Expr, beta: Expr, *, axis: int, **options: Any) -> Expr:
    dtype = type_of(data).dtype
    is_narrow = dtype == "float16"  # Its variance overflows at a spread of 256.
    x = ops.cast(data, "float32") if is_narrow else data
    epsilon = const(options["epsilon"], "float32" if is_narrow else dtype)
    mean = ops.mean(x, [axis], keepdims=True)
    result = (x - mean) / ops.sqrt(ops.variance(x, [axis], keepdims=True, with_mean=mean) + epsilon)
    if is_narrow:
        result = ops.cast(result, dtype)
    if options["scale"]:
        result = result * _along(gamma, axis, data)
    return result + _along(beta, axis, data) if options["center"] else result


def _along(vector: Expr, axis: int, data: Expr) -> Expr:
    """`vector`, shaped to broadcast along an axis of `data`."""
    following = rank_of(data) - 1 - axis % rank_of(data)
    return ops.expand_dims(vector, 1, following) if following else vector


_EXPANSIONS: dict[str, Callable[..., Expr]] = {
    "nn.dropout": _dropout,
    "nn.batch_norm": _batch_norm,
    "nn.layer_norm": _layer_norm,
}


class _Expander(Rewriter):
    def __init__(self, source: Settled) -> None:
        super().__init__(source)
        self.expansions: set[Expr] = set()

    def simplify(self, node: Expr, original: Expr) -> Expr:
        if isinstance(node, TupleGetItem) and node.index == 0:
            whole = node.tuple_value
            # The other fields of an expansion have no effect that the first does not have.
            return whole[0] if isinstance(whole, Tuple) and whole in self.expansions else node
        if not (isinstance(node, Call) and isinstance(node.op, Op) and node.op.name in _EXPANSIONS):
            return node
        if node.op.name != "nn.dropout" and not is_float(type_of(node.args[0]).dtype):
            return node  # Integers would be rounded at every step, and not only at the end.
        # The expansion may drop or reorder all but the first operand.
        is_ordered = not self.pinned.isdisjoint(node.args[1:])
        operands = (
            [typed_var("x", arg.known_type) for arg in node.args] if is_ordered else node.args
        )
        result = _EXPANSIONS[node.op.name](*operands, **attributes(node.op, node.attrs))
        if self.adopt(placed(result, node)).known_type is not node.known_type:
            return node  # Broadcasting would not check an `Any` size as the operator does.
        self.expansions.add(result)
        for var, arg in reversed(list(zip(operands, node.args, strict=True))):
            if isinstance(var, Var) and var is not arg:
                result = self.succeeding(node, Let(var, arg, result), node.known_type)
        return result
