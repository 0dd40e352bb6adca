"""Expressions, and the targets that values are assigned to."""

import ast
import builtins
import dataclasses
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, NoReturn

from relaylite.python import kinds, lists, operators
from relaylite.python.attributes import get_attribute, set_attribute
from relaylite.python.constants import constant
from relaylite.python.context import Context, Frame
from relaylite.python.errors import NeedsConstant, Raises, Refusal
from relaylite.python.flow import branch, deciding, labelled, split
from relaylite.python.iteration import Body, Generator, each, for_each, items_of, listed
from relaylite.python.library import sequences
from relaylite.python.operators import binary, entries, truth
from relaylite.python.packing import stand_in
from relaylite.python.scopes import Comprehension, FunctionNode, comprehension_scope, parameters_of
from relaylite.python.tensors import int64, integer
from relaylite.python.text import shown, text
from relaylite.python.values import (
    FORGOTTEN,
    NONE,
    UNBOUND,
    Box,
    Choice,
    Fields,
    Static,
    Value,
    as_value,
    is_dict,
    is_tuple,
    iterator_over,
    new_list,
    variable,
)

METHODS: dict[type, str] = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "truediv",
    ast.Mod: "mod",
    ast.FloorDiv: "floordiv",
    ast.Pow: "pow",
    ast.MatMult: "matmul",
    ast.LShift: "lshift",
    ast.RShift: "rshift",
    ast.BitAnd: "and",
    ast.BitOr: "or",
    ast.BitXor: "xor",
    ast.Eq: "eq",
    ast.NotEq: "ne",
    ast.Lt: "lt",
    ast.LtE: "le",
    ast.Gt: "gt",
    ast.GtE: "ge",
    ast.USub: "neg",
    ast.UAdd: "pos",
    ast.Invert: "invert",
}
#: A test is compiled for each case of the choices that it asks about, up to this many in all.
_MOST_NARROWED = 16


def current(cx: Context) -> Frame:
    assert cx.frame is not None
    return cx.frame


def evaluate(cx: Context, node: ast.expr) -> Value:
    outer, cx.node = cx.node, node
    value = as_value(_evaluate(cx, node))
    cx.node = outer  # After an exception it stays, as the place to report.
    return value


def _evaluate(cx: Context, node: ast.expr) -> Any:
    match node:
        case ast.Name(name):
            return look_up(cx, name)
        case ast.Constant(value):
            return Static(value)
        case ast.BinOp(left, op, right):
            return binary(cx, METHODS[type(op)], evaluate(cx, left), evaluate(cx, right))
        case ast.Call():
            return _call(cx, node)
        case ast.Attribute(owner, name):
            return get_attribute(cx, evaluate(cx, owner), name)
        case ast.Subscript(owner, key):
            return operators.get_item(cx, evaluate(cx, owner), evaluate(cx, key))
        case ast.Slice(lower, upper, step):
            return Fields(slice, [evaluate(cx, x) if x else NONE for x in (lower, upper, step)])
        case ast.UnaryOp(ast.Not(), operand):
            return operators.negated(cx, condition(cx, operand))
        case ast.UnaryOp(op, operand):
            return operators.unary(cx, METHODS[type(op)], evaluate(cx, operand))
        case ast.BoolOp(op, values):
            return _short_circuit(cx, op, values, evaluate)
        case ast.Compare(left, ops, rights):
            return _chain(cx, evaluate(cx, left), list(zip(ops, rights, strict=True)))
        case ast.IfExp(test, body, orelse):
            return decide(cx, test, lambda: evaluate(cx, body), lambda: evaluate(cx, orelse))
        case ast.Tuple(items):
            return tuple(_spread(cx, items))
        case ast.List(items):
            return _list(cx, items)
        case ast.Set(items):
            return cx.call(set, tuple(_spread(cx, items)))
        case ast.Dict(keys, values):
            made = operators.empty_dict(cx)
            for label, entry in zip(keys, values, strict=True):
                if label is None:
                    cx.call(sequences.update, made, evaluate(cx, entry))
                else:
                    operators.set_item(cx, made, evaluate(cx, label), evaluate(cx, entry))
            return made
        case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
            return _comprehension(cx, node)
        case ast.Lambda():
            return closure(cx, node)
        case ast.NamedExpr(target, source):
            assign(cx, target, found := evaluate(cx, source))
            return found
        case ast.JoinedStr(parts):
            return deciding(cx, lambda: _formatted(cx, parts))
        case ast.Yield(source):
            _hand_out(cx, current(cx), evaluate(cx, source) if source else NONE)
            return NONE
        case ast.YieldFrom(source):
            for_each(cx, evaluate(cx, source), partial(_hand_out, cx, current(cx)), eagerly=True)
            return NONE
    raise Refusal("this kind of expression is not supported", "compute it before the call")


def _hand_out(cx: Context, frame: Frame, item: Value) -> None:
    """The generator's own objects go as copies, which a later change by it then spoils."""
    assert frame.yielded is not None
    lists.append(cx, frame.yielded, stand_in(cx, item, frame.yielded.born, {}))


def look_up(cx: Context, name: str) -> Value:
    frame = current(cx)
    if name not in frame.variables:
        if name in frame.definition.namespace:
            return cx.outer(frame.definition.namespace, name)
        cx.rely_on_absence(frame.definition.namespace, name)
        if hasattr(builtins, name):
            return Static(getattr(builtins, name))
        raise Raises(NameError, f"name {name!r} is not defined")

    def checked(value: Value) -> Value:
        if value is FORGOTTEN:
            raise Refusal(f"a generator reads {name!r} after its last use", "make it a list")
        if value is UNBOUND:
            raise Raises(UnboundLocalError, f"the variable {name!r} has no value here")
        return value

    value = cx.resolved(cx.get(frame.variables[name]))
    if isinstance(value, Choice) and kinds.Fixed(UNBOUND.value) in cx.lattice.cases(value.kind):
        return split(cx, value, checked)
    return checked(value)


def _formatted(cx: Context, parts: Sequence[ast.expr]) -> Value:
    pieces = []
    for part in parts:
        if isinstance(part, ast.FormattedValue):
            value = evaluate(cx, part.value)
            spec = (
                constant(cx, evaluate(cx, part.format_spec), "a format") if part.format_spec else ""
            )
            pieces += shown(cx, value, chr(part.conversion) if part.conversion > 0 else "", spec)
        else:
            pieces += shown(cx, evaluate(cx, part))
    return text(pieces)


def _spread(cx: Context, nodes: Iterable[ast.expr]) -> list[Value]:
    values: list[Value] = []
    for node in nodes:
        if isinstance(node, ast.Starred):
            source = evaluate(cx, node.value)
            spread = deciding(cx, lambda: tuple(items_of(cx, source, "items after `*`")))  # noqa: B023
            if isinstance(cx.resolved(spread), Choice):
                raise NeedsConstant("the number of items after `*` varies", "pass them as a list")
            values += items_of(cx, spread, "items after `*`")
        else:
            values.append(evaluate(cx, node))
    return values


def _list(cx: Context, nodes: Sequence[ast.expr]) -> Value:
    if not any(isinstance(node, ast.Starred) for node in nodes):
        return new_list(_spread(cx, nodes))
    made = new_list()
    for node in nodes:
        if isinstance(node, ast.Starred):
            cx.call(list.extend, made, evaluate(cx, node.value))
        else:
            lists.append(cx, made, evaluate(cx, node))
    return made


def _call(cx: Context, node: ast.Call) -> Value:
    function = evaluate(cx, node.func)
    match function, node.args:
        case Static(value=builtins.zip), [ast.Starred(rows)]:
            options = {str(keyword.arg): evaluate(cx, keyword.value) for keyword in node.keywords}
            return iterator_over(cx.call(sequences.transposed, evaluate(cx, rows), **options))
        case Static(value=builtins.super), []:
            receiver = parameters_of(current(cx).definition.node)[0]
            held = current(cx).variables[receiver].initial
            return Fields(super, [look_up(cx, "__class__"), entries(cx, held).items[0]])
    args, kwargs = _spread(cx, node.args), {}
    for keyword in node.keywords:
        value = evaluate(cx, keyword.value)
        if keyword.arg is not None:
            kwargs[keyword.arg] = value
        elif is_dict(value := cx.resolved(value)):
            kwargs |= dict(zip(entries(cx, value).keys, entries(cx, value).items, strict=True))
        else:
            raise Refusal("the keys after `**` are not known", "name the arguments")
    return cx.call(function, *args, **kwargs)


def closure(cx: Context, node: FunctionNode) -> Value:
    """Its fields are the variables that it captures, and its defaults as `=name`."""
    frame = current(cx)
    definition, args = frame.definition.inner(node), node.args
    fields: dict[str, Value] = {
        name: frame.variables[name]
        for name in sorted(definition.scope.free & frame.variables.keys())
    }
    positional = [*args.posonlyargs, *args.args]
    with_defaults = [*positional[len(positional) - len(args.defaults) :], *args.kwonlyargs]
    for parameter, default in zip(with_defaults, [*args.defaults, *args.kw_defaults], strict=True):
        if default is not None:
            fields[f"={parameter.arg}"] = evaluate(cx, default)
    return Fields(definition, fields.values(), fields)


# Conditions


def condition(cx: Context, node: ast.expr) -> Value:
    """The truth of an expression."""
    if isinstance(node, ast.BoolOp):
        return _short_circuit(cx, node.op, node.values, condition)
    value = evaluate(cx, node)
    outer, cx.node = cx.node, node
    found = truth(cx, value)
    cx.node = outer
    return found


def _short_circuit(cx: Context, op: ast.boolop, nodes: Sequence[ast.expr], each: Any) -> Value:
    first: Value = each(cx, nodes[0])
    if len(nodes) == 1:
        return first
    combine = operators.both if isinstance(op, ast.And) else operators.either
    return split(
        cx, first, lambda x: combine(cx, x, lambda: _short_circuit(cx, op, nodes[1:], each))
    )


def _chain(cx: Context, left: Value, links: Sequence[tuple[ast.cmpop, ast.expr]]) -> Value:
    op, right = links[0][0], evaluate(cx, links[0][1])
    if isinstance(op, ast.Is | ast.IsNot):
        found = operators.identical(cx, left, right)
    elif isinstance(op, ast.In | ast.NotIn):
        found = operators.contains(cx, right, left)
    else:
        found = binary(cx, METHODS[type(op)], left, right)
    if isinstance(op, ast.IsNot | ast.NotIn):
        found = operators.negated(cx, found)
    return operators.both(cx, found, lambda: _chain(cx, right, links[1:])) if links[1:] else found


def decide(cx: Context, test: ast.expr, if_true: Any, if_false: Any, copies: int = 1) -> Value:
    """Branch on `test`. After `x is None` or `isinstance(x, C)`, each arm knows what `x` is."""
    for node in _asked_about(test):
        if isinstance(value := _at_hand(cx, node), Choice):
            more = copies * len(cx.lattice.cases(value.kind))
            if more <= _MOST_NARROWED:
                return split(cx, value, lambda _: decide(cx, test, if_true, if_false, more))  # noqa: B023
    return branch(cx, condition(cx, test), if_true, if_false)


def _asked_about(test: ast.expr) -> list[ast.expr]:
    match test:
        case ast.BoolOp(_, values):
            return [node for value in values for node in _asked_about(value)]
        case ast.UnaryOp(ast.Not(), operand):
            return _asked_about(operand)
        case ast.Call(ast.Name("isinstance" | "hasattr" | "type"), [subject, *_]):
            return [subject]
        case ast.Compare(left, [ast.Is() | ast.IsNot() | ast.Eq() | ast.NotEq() | ast.In()]):
            return _asked_about(left)
        case ast.Attribute(owner):
            return [*_asked_about(owner), test]
    return [test]


def _at_hand(cx: Context, node: ast.expr) -> Value | None:
    """The value of a variable, or of a field of one, if getting it takes no code."""
    match node:
        case ast.Name(name) if name in current(cx).variables:
            return cx.resolved(_content(cx, current(cx).variables[name]).items[0])
        case ast.Attribute(owner, key) | ast.Subscript(owner, ast.Constant(key)):
            held = _content(cx, _at_hand(cx, owner))
            if held.cls is tuple and isinstance(key, int) and key < len(held.items):
                return cx.resolved(held.items[key])
            return cx.resolved(found) if (found := held.get(key)) else None
    return None


def _content(cx: Context, value: Value | None) -> Fields:
    content = cx.path.content(value) if isinstance(value, Box) else value
    return content if isinstance(content, Fields) else Fields(None, [])


# Comprehensions


def _comprehension(cx: Context, node: Comprehension) -> Value:
    frame, source = current(cx), evaluate(cx, node.generators[0].iter)
    scope, targets = comprehension_scope(node)
    # A closure sees the last value of its variable. Any other can be a new one for each item.
    shared = {name: variable() for name in targets & scope.captured}

    def clause(position: int, items: Value, use: Body, done: object) -> NoReturn:
        current_clause, outer = node.generators[position], current(cx)

        def body(item: Value) -> None:
            names = ast.walk(current_clause.target)
            own = {x.id: shared.get(x.id) or variable() for x in names if isinstance(x, ast.Name)}
            cx.frame = dataclasses.replace(outer, variables=outer.variables | own)
            assign(cx, current_clause.target, item)
            passing(position, current_clause.ifs, use)
            cx.frame = outer

        each(cx, items, body, done, eagerly=True)

    def passing(position: int, tests: Sequence[ast.expr], use: Body) -> None:
        if tests:
            decide(cx, tests[0], lambda: passing(position, tests[1:], use), lambda: None)
        elif position + 1 < len(node.generators):
            items, done = evaluate(cx, node.generators[position + 1].iter), object()
            labelled(cx, done, lambda: clause(position + 1, items, use, done))
        elif isinstance(node, ast.DictComp):
            use(as_value((evaluate(cx, node.key), evaluate(cx, node.value))))
        else:
            use(evaluate(cx, node.elt))

    def produce(body: Body, done: object) -> NoReturn:
        consumer = cx.frame, cx.node

        def use(item: Value) -> None:
            producer = cx.frame, cx.node
            cx.frame, cx.node = consumer
            body(item)
            cx.frame, cx.node = producer

        cx.frame, cx.node = frame, node
        clause(0, source, use, done)

    generator = Generator(produce)
    if isinstance(node, ast.GeneratorExp):
        return generator
    if isinstance(node, ast.ListComp):
        return listed(cx, generator)
    return cx.call(dict if isinstance(node, ast.DictComp) else set, generator)


# Targets


def assign(cx: Context, target: ast.expr, value: Value) -> None:
    outer, cx.node = cx.node, target
    match target:
        case ast.Name(name):
            set_variable(cx, name, value)
        case ast.Attribute(owner, name):
            set_attribute(cx, evaluate(cx, owner), name, value)
        case ast.Subscript(owner, key):
            operators.set_item(cx, evaluate(cx, owner), evaluate(cx, key), value)
        case ast.Tuple(parts) | ast.List(parts):
            stars = [n for n, part in enumerate(parts) if isinstance(part, ast.Starred)]
            items = deciding(cx, lambda: _unpacked(cx, cx.decided(value), len(parts), stars))
            for part, item in zip(parts, entries(cx, items).items, strict=True):
                assign(cx, part.value if isinstance(part, ast.Starred) else part, item)
    cx.node = outer


def set_variable(cx: Context, name: str, value: Value) -> None:
    if name not in current(cx).variables:
        raise Refusal(f"this assigns to the global {name!r}", "return the value instead")
    cx.set(current(cx).variables[name], value)


def _unpacked(cx: Context, value: Value, count: int, stars: Sequence[int]) -> tuple[Value, ...]:
    is_sequence = is_tuple(value) or (isinstance(value, Box) and hasattr(value.cls, "ndim"))
    source = value if is_sequence else listed(cx, value)
    size = integer(cx, cx.call(len, source))
    fits = cx.op("greater_equal" if stars else "equal", int64(size), int64(count - len(stars)))
    message = f"expected {'at least ' * len(stars)}{count - len(stars)} values to unpack, got {{}}"
    if fits.data is None:
        cx.check(fits, ValueError, message, int64(size))
    elif not fits.data:
        raise Raises(ValueError, message.format(size))
    return parts_around(cx, source, count, stars)


def parts_around(cx: Context, source: Value, count: int, stars: Sequence[int]) -> tuple[Value, ...]:
    """The `count` parts of a sequence, of which the one at a star is a list of what is left."""
    star = stars[0] if stars else count
    parts = [operators.get_item(cx, source, n) for n in range(star)]
    if stars:
        after = count - star - 1
        parts.append(
            listed(cx, operators.get_item(cx, source, slice(star or None, -after or None)))
        )
        parts += [operators.get_item(cx, source, n) for n in range(-after, 0)]
    return tuple(parts)
