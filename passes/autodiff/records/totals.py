"""The sum of all the floats in a result, which is what `gradient` differentiates."""

from relaylite.ir.expr import typed_var
from relaylite.ir.op import Op
from relaylite.ir.types import TensorType, Type, is_float_tensor
from relaylite.passes.flat.code import (
    Atom,
    Block,
    Budget,
    Control,
    Declined,
    Operator,
    Routine,
    Step,
    Test,
    Zeros,
    leaf_types,
    type_of,
)
from relaylite.passes.flat.data import DataTypes, is_data

_WIDE = TensorType((), "float64")


def total(value: Atom, block: Block, data: DataTypes, budget: Budget) -> Atom:
    """Add the steps to `block`. The sum of a tensor has its dtype, and that of data is float64."""
    if isinstance(value.known_type, TensorType):
        return _sum(value, block)
    routines: dict[Type, Routine] = {}
    waiting: list[Type] = []
    floats = 0

    def call(held: Atom, into: Block) -> Atom:
        if (of := type_of(held)) not in routines:
            routines[of] = Routine("total", Block(params=[typed_var("x", of)]), [_WIDE])
            waiting.append(of)
        return into.add(routines[of].call([held]))[0]

    found = call(value, block) if is_data(type_of(value)) else None
    while waiting:
        body, arms = routines[of := waiting.pop()].body, []
        for case in data.cases(of).values():
            budget.spend(20)  # A nested data type has instances without end.
            fields = [typed_var("x", slot) for slot in leaf_types(case.fields, budget)]
            arms.append(
                arm := Block([], [Zeros(_WIDE)], tests=[Test(body.params[0], case, fields)])
            )
            for var in fields:
                if is_float_tensor(type_of(var)):
                    floats += 1
                    term = _applied("cast", _sum(var, arm), _WIDE, arm, dtype="float64")
                elif is_data(type_of(var)):
                    term = call(var, arm)
                else:
                    continue
                arm.results = [arm.apply("add", [arm.results[0], term], _WIDE)]
        step = Step(Control.MATCH, [*body.params], [typed_var("total", _WIDE)], arms)
        body.results = [*body.add(step)]
    if found is None or not floats:
        raise Declined("the result has no float to seed")
    return found


def _sum(tensor: Atom, block: Block) -> Atom:
    of = type_of(tensor)
    assert isinstance(of, TensorType)
    return _applied("sum", tensor, TensorType((), of.dtype), block)


def _applied(name: str, operand: Atom, result: Type, block: Block, **attributes: str) -> Atom:
    op = Op.get(name)
    action = Operator(op, op.make_attrs(attributes), (type_of(operand),), result)
    return block.add(Step(action, [operand], [typed_var("total", result)]))[0]
