"""The core operator by which lowered code checks sizes at run time."""

from collections.abc import Sequence
from typing import Any

from relaylite.ir import expr as core
from relaylite.ir.attrs import Attrs
from relaylite.ir.dims import Shape
from relaylite.ir.errors import OperandError
from relaylite.ir.op import GRADIENT, Op
from relaylite.ir.tensor import Array
from relaylite.ir.types import TensorType
from relaylite.ops import reshape_like


def check_sizes(
    value: core.Expr, actual: core.Expr, expected: core.Expr, shape: Shape, what: str
) -> core.Call:
    """`value`, typed with `shape`, if the two vectors of sizes are equal when it runs."""
    return core.Call(_CHECK, (value, actual, expected), Attrs("", {"shape": shape, "what": what}))


def _type_rule(operands: Sequence[Any], attrs: Attrs) -> TensorType:
    return TensorType(attrs["shape"], operands[0].dtype)


def _check(value: Array, actual: Array, expected: Array, shape: Shape, what: str) -> Array:
    found, wanted = tuple(actual.tolist()), tuple(expected.tolist())
    if found != wanted:
        raise OperandError(f"{what}: expected shape {wanted}, got {found}")
    return value


_CHECK = Op("check_sizes", "Refuse a value whose sizes are not those that Relax declares.")
_CHECK.set_num_inputs(3)
_CHECK.type_rule = _type_rule
_CHECK.reference = _check
_CHECK.set_attr(GRADIENT, lambda call, dy: [reshape_like(dy, call.args[0]), None, None])
