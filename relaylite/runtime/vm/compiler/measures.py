"""The code that computes an operator's `measure`, which runs ahead of the call and picks its plan.

`x[i:i + 3]` is measured by its shape, so one plan serves every `i`.
"""

from functools import lru_cache

from relaylite.infer import infer_expr
from relaylite.ir.anf import normalize_function
from relaylite.ir.attrs import Attrs
from relaylite.ir.expr import Call, Constant, Function, typed_var
from relaylite.ir.op import Op
from relaylite.ir.types import Type
from relaylite.ops.registry import attributes


def measure_of(call: Call) -> Function | None:
    """A typed function of the call's operands in A-normal form, unless constants settle it."""
    assert isinstance(call.op, Op)
    facts = call.op.facts
    if facts.measure is None:
        return None
    if facts.sizing and all(isinstance(call.args[n], Constant) for n in facts.sizing):
        return None
    return _measure(call.op, call.attrs, tuple(operand.checked_type for operand in call.args))


@lru_cache(maxsize=1024)
def _measure(op: Op, attrs: Attrs | None, types: tuple[Type, ...]) -> Function:
    assert op.facts.measure is not None
    params = [typed_var("operand", known) for known in types]
    body = op.facts.measure(*params, **attributes(op, attrs))
    return normalize_function(infer_expr(Function(params, body)))
