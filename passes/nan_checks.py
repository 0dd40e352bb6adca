"""Makes a program stop at its first NaN, and any gradient that is taken of it afterwards.

    %y = log(%x)    becomes    %a = annotation.check_gradient(%x, culprit="the gradient of log");
                               %y = log(%a);
                               check(all(%y == %y), (), message="log gave NaN")

The checks are ordinary IR and carry the operator's place in their text, so they mean the same on
every executor, and whatever later passes make of the code around them.
"""

from relaylite.infer import infer_module
from relaylite.ir.anf import normalize_function
from relaylite.ir.expr import Call, Expr, Function, TupleGetItem, Var
from relaylite.ir.let_builder import LetBuilder
from relaylite.ir.module import IRModule
from relaylite.ir.op import Op
from relaylite.ir.span import place_of
from relaylite.ir.traversal import collector_paused, rewrite
from relaylite.ir.types import TupleType, is_float_tensor
from relaylite.ops.debugging import CHECK_GRADIENT, nan_check


@collector_paused()
def with_nan_checks(mod: IRModule) -> IRModule:
    """A new module in which each operator that computes floats is checked, in both directions."""
    typed = infer_module(mod)
    checked = IRModule(None, typed.type_definitions)
    for var, function in typed.functions_items():
        checked.define(var.name_hint, _checked_function(normalize_function(function)))
    return checked


def _checked_function(function: Function) -> Function:
    block = LetBuilder()
    aliases: dict[Expr, Expr] = {
        param: block.bind(_summed(param, f"%{param.name_hint}"), param.name_hint)
        for param in function.params
        if is_float_tensor(param.known_type)
    }
    body = rewrite(function.body, lambda old, new: aliases.get(old) or _checked(old, new))
    rest = function.ret_type, function.type_params, function.attrs
    return Function(function.params, block.finish(body), *rest)


def _summed(value: Expr, name: str) -> Expr:
    """Infinite gradients from two uses of a value can make a NaN that neither use has."""
    return CHECK_GRADIENT.call(value, culprit=f"adding up the gradients of {name}")


def _checked(old: Expr, new: Expr) -> Expr:
    if isinstance(old, TupleGetItem) and is_float_tensor(old.known_type):
        place, block = place_of(old), LetBuilder()
        name = f"a field at {place}" if place else "a field"
        return block.finish(_summed(block.bind(new), name))
    if not isinstance(old, Call) or not isinstance(op := old.op, Op) or op.is_stateful:
        return new
    assert isinstance(new, Call)
    known = old.known_type
    parts = known.fields if isinstance(known, TupleType) else [known]
    if op.facts.movement or op.facts.fill is not None or not any(map(is_float_tensor, parts)):
        return new  # It cannot make a NaN.
    place = place_of(old)
    culprit, block = f"{op.name} at {place}" if place else op.name, LetBuilder()
    operands = [
        block.bind(CHECK_GRADIENT.call(x, culprit=f"the gradient of {culprit}"))
        if isinstance(x, Var) and is_float_tensor(given.known_type) and n not in op.facts.shape_only
        else x
        for n, (x, given) in enumerate(zip(new.args, old.args, strict=True))
    ]
    result = block.bind(Call(op, operands, new.attrs, None, place))
    for position, part in enumerate(parts):
        if is_float_tensor(part):
            tensor = result if part is known else block.bind(TupleGetItem(result, position))
            guard = nan_check(tensor, culprit)
            guard.span = place
            block.bind(guard, "checked")
    return block.finish(result)
