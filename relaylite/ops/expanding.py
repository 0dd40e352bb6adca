"""Spelling a call in other operators, once the sizes of its operands are known.

An operator without a kernel has an `expansion`, which the VM applies when it plans a call:

    expansion=lambda x, axis, is_ascend: gather(x, axis, argsort(x, axis, is_ascend))

Its operands are typed, with static shapes, even where the program says `?`. A tuple is a `Tuple`
of them, and a `sizing` operand is a `Constant`. It gives None to leave a case to the reference.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from relaylite.ir.expr import Call, Constant, Expr
from relaylite.ir.op import Op
from relaylite.ops.registry import result_type
from relaylite.ops.widening import narrowed, widened


def expanded(op: Op, operands: Sequence[Expr], attributes: Mapping[str, Any]) -> Expr | None:
    """What a call does, in other operators. A `dyn.` one needs no expansion to become static."""
    if op.facts.expansion is None:
        return static_call(op, operands, attributes)
    if not op.facts.widens:
        result: Expr | None = op.facts.expansion(*operands, **attributes)
        return result
    result = op.facts.expansion(*map(widened, operands), **attributes)
    if result is None:
        return None
    attrs = op.make_attrs(without_measure(attributes))
    return narrowed(result, result_type(op, [x.checked_type for x in operands], attrs))


def without_measure(attributes: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in attributes.items() if key != "measured"}


def static_call(op: Op, operands: Sequence[Expr], attributes: Mapping[str, Any]) -> Call | None:
    """The call of `x` that does what one of `dyn.x` does, if its `sizing` operands are constants.

    Raises OperandError if they are not valid as attributes.
    """
    sizing, given = op.facts.sizing, without_measure(attributes)
    if not sizing or not op.name.startswith("dyn."):
        return None
    for position in sizing:
        operand = operands[position]
        if not isinstance(operand, Constant):
            return None
        numbers = np.asarray(operand.data)
        given[op.arguments[position].name] = numbers.item() if numbers.size == 1 else numbers
    others = [operand for position, operand in enumerate(operands) if position not in sizing]
    return Op.get(op.name.removeprefix("dyn.")).call(*others, **given)
