"""Simplifies the swaps of the last two axes that the gradient of `matmul` leaves behind."""

from collections.abc import Sequence

from relaylite.relax.expr import Binding, Call, DataflowVar, Expr, Var, VarBinding
from relaylite.relax.op.gradients import swap_axes, swapped
from relaylite.relax.op.linear_algebra import MATMUL
from relaylite.relax.op.manipulate import PERMUTE_DIMS
from relaylite.relax.traversal import Copier


def swap_operand(value: Expr | None) -> Expr | None:
    """The operand of a `permute_dims` that exchanges just the last two axes, else None."""
    if not (isinstance(value, Call) and value.op is PERMUTE_DIMS and value.attrs):
        return None
    rank, axes = _rank(value.args[0]), value.attrs["axes"]
    is_swap = rank == 2 if axes is None else rank >= 2 and axes == swap_axes(rank)
    return value.args[0] if is_swap else None


def _rank(tensor: Expr) -> int:
    return int(getattr(tensor.ty, "ndim", -1))


def simplify_transposes(bindings: Sequence[Binding], result: Expr) -> tuple[list[Binding], Expr]:
    """Cancel two swaps in a row, and turn a swap of `a @ b` into the product of their swaps."""
    replace = Copier()
    definitions: dict[Expr | None, Expr] = {}
    rewritten: list[Binding] = []

    def bind(var: Var, value: Expr) -> Var:
        definitions[var] = value
        rewritten.append(VarBinding(var, value))
        return var

    def swap_of(factor: Expr) -> Expr:
        if original := swap_operand(definitions.get(factor)):
            return original
        value = swapped(factor)
        return bind(DataflowVar("lv", value.ty), value)

    for binding in bindings:
        var, value = binding.var, replace(binding.value)
        inner = definitions.get(swap_operand(value))
        if original := swap_operand(inner):
            if isinstance(var, DataflowVar) or not isinstance(original, DataflowVar):
                replace.values[var] = original
                continue
            value = original  # An output cannot give way to a local.
        elif isinstance(inner, Call) and inner.op is MATMUL and min(map(_rank, inner.args)) > 1:
            value = Call(MATMUL, [swap_of(factor) for factor in inner.args[::-1]], inner.attrs)
        bind(var, value)
    return rewritten, replace(result)
