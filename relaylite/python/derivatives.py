"""`grad`, `value_and_grad`, `jvp`, `vjp` and `jacobian` of a Python callable.

The callable is compiled as a local function of the chosen arguments, which captures all the rest.
A derivative at the top of a program is just this, with nothing around it.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from types import MethodType
from typing import Any

from relaylite.ir.expr import Expr, Function, Tuple, Var
from relaylite.ir.types import FuncType, TupleType, Type
from relaylite.ops.derivative import grad
from relaylite.passes.autodiff import jvp
from relaylite.python import kinds
from relaylite.python.blocks import Block, Exit
from relaylite.python.constants import class_of, constant
from relaylite.python.context import Context, Ended, type_of
from relaylite.python.errors import Raises, Refusal
from relaylite.python.flow import deciding, finished
from relaylite.python.junction import Junction
from relaylite.python.library import derivatives
from relaylite.python.operators import entries
from relaylite.python.packing import fits, kind_of, nodes_in, pack, unpack
from relaylite.python.source import Definition
from relaylite.python.table import means
from relaylite.python.tensors import cast, is_float, is_numeric, tensor
from relaylite.python.values import (
    NONE,
    Fields,
    Static,
    Tensor,
    Value,
    as_value,
    is_dict,
    is_tuple,
    now,
)
from relaylite.python.wrappers import Derivative

Keywords = Mapping[str, Value]


def _derivative(mode: str, function: Value, wrt: Any) -> Value:
    return Fields(Derivative, [Static(mode), function, as_value(wrt)])


def _register(mode: str) -> None:
    @means(f"relaylite.{mode}")
    def derivative(cx: Context, function: Value, wrt: Any = 0) -> Value:
        return _derivative(mode, function, wrt)


for _mode in ("grad", "jvp", "vjp", "jacobian"):
    _register(_mode)


@means("relaylite.value_and_grad")
def _value_and_grad(cx: Context, mod: Value, *, wrt: Any = None) -> Value:
    return _derivative("value_and_grad", mod, wrt)


means("relaylite.compile")(lambda cx, mod: mod)


def call_derivative(
    cx: Context, derivative: Fields, args: Sequence[Value], kwargs: Keywords
) -> Any:
    mode, function, wrt = constant(cx, derivative.items[0]), *derivative.items[1:]
    wrt = cx.decided(wrt)
    chosen = entries(cx, wrt).keys if is_dict(wrt) else constant(cx, wrt, "wrt")
    is_alone = isinstance(chosen, int | str)
    extra = {"vjp": 1, "jvp": 1 if is_alone or chosen is None else len(chosen)}.get(mode, 0)
    if mode == "jvp" and chosen is None:
        extra = len(args) // 2
    if len(args) < extra:
        raise Raises(TypeError, f"{mode} takes the function's arguments, and then {extra} more")
    args, vectors = args[: len(args) - extra], args[len(args) - extra :]
    given: dict[Any, Value] = {**dict(enumerate(args)), **kwargs}
    names = _parameter_names(cx, function)
    if chosen is None:
        order = {name: position for position, name in enumerate(names)}
        places = sorted(
            given, key=lambda key: order.get(key, key if isinstance(key, int) else len(order))
        )
    else:
        places = [_place(choice, names, given) for choice in ([chosen] if is_alone else chosen)]
    if len(set(places)) < len(places):
        raise Raises(ValueError, "wrt lists a parameter twice")
    inputs = [given[place] for place in places]
    if chosen is not None:  # Whoever asks for the slope at 3 means 3.0.
        inputs = [cx.call(float, x) if class_of(cx.decided(x)) is int else x for x in inputs]

    def run(*values: Value) -> Value:
        now_given = given | dict(zip(places, values, strict=True))
        positional = [now_given.pop(position) for position in range(len(args))]
        return cx.call(function, *positional, **now_given)

    if mode == "jvp":
        return _forward(cx, run, inputs, vectors)
    if mode == "jacobian":
        pull = _derivative("vjp", function, wrt)
        return cx.call(derivatives.jacobian, pull, run(*inputs), *args, **kwargs)
    value, slopes = _reverse(cx, run, inputs, vectors[0] if vectors else None)
    if is_dict(wrt):
        found: Any = cx.call(dict, tuple(zip(chosen, slopes, strict=True)))
    else:
        found = slopes[0] if is_alone else tuple(slopes)
    return found if mode == "grad" else (value, found)


def _parameter_names(cx: Context, given: Value) -> list[str]:
    function = cx.resolved(given)
    cls = class_of(function)
    if isinstance(function, Fields) and cls in (MethodType, Derivative):
        is_method = cls is MethodType
        return _parameter_names(cx, function.items[not is_method])[is_method:]
    if isinstance(cls, Definition):
        return [arg.arg for arg in (*cls.node.args.posonlyargs, *cls.node.args.args)]
    try:
        if isinstance(function, Static):
            return list(inspect.signature(function.value).parameters)
        return list(inspect.signature(cls.__call__).parameters)[1:]
    except (TypeError, ValueError):
        return []


def _place(choice: Any, names: Sequence[str], given: Mapping[Any, Value]) -> Any:
    """The position or the keyword under which a parameter was given."""
    if type(choice) is int:
        position = choice % len(given) if -len(given) <= choice < 0 else choice
        candidates = [position, *names[position : position + 1]]
    else:
        candidates = [choice, *(n for n, name in enumerate(names) if name == choice)]
    for candidate in candidates:
        if candidate in given:
            return candidate
    raise Raises(ValueError, f"wrt: the call has no argument {choice!r}")


def _data_kind(cx: Context, value: Value) -> kinds.Kind:
    return _with_floats(cx.lattice.settled(kind_of(cx, value)))


def _with_floats(kind: kinds.Kind) -> kinds.Kind:
    """A constant float has a derivative too. An integer stays the constant that it is."""
    if isinstance(kind, kinds.Fixed) and kind.number and kind.key is float:
        return kind.number
    return kinds.with_parts(kind, [_with_floats(part) for part in kind.parts])


def _slope_kind(kind: kinds.Kind) -> kinds.Kind:
    """The slope of an integer is zero, also if that is a constant."""
    if isinstance(kind, kinds.Fixed) and kind.number:
        return kinds.Fixed(type(kind.value)(0))
    if isinstance(kind, kinds.Record | kinds.Listed):
        return kinds.with_parts(kind, [_slope_kind(part) for part in kind.parts])
    return kind


class _Local:
    """A local function of some values, under construction."""

    def __init__(self, cx: Context, inputs: Sequence[Value]) -> None:
        self.cx, self.kinds = cx, [_data_kind(cx, x) for x in inputs]
        for x in inputs:
            cx.require_current(nodes_in(cx, x))
        self.args = [pack(cx, x, kind) for x, kind in zip(inputs, self.kinds, strict=True)]
        self.params = [Var("w", cx.program.type_of(kind)) for kind in self.kinds]
        self._outer, self._waiting, self.since = cx.path, len(cx.exits), now()
        self._body = Block()
        cx.path = self._outer.continued_in(self._body)
        self.values = [unpack(cx, *pair) for pair in zip(self.kinds, self.params, strict=True)]
        for node in nodes_in(cx, as_value(tuple(self.values))):
            node.own(dict.fromkeys(node.classes, "(part of) an argument that is differentiated"))

    def run(self, code: Callable[[], Value]) -> Value:
        """Compile the body. If that always raises, so does the path around it."""
        cx, label = self.cx, object()
        cx.follow(lambda: cx.leave(label, code()))
        if len(cx.exits) == self._waiting:
            of = TupleType([])
            cx.path = self._outer
            cx.path.block.steps += zip(self.params, self.args, strict=True)
            cx.bind(finished(cx, self._body, of), of)
            raise Ended
        ending = cx.exits.pop()
        cx.path = ending.path
        return ending.value

    def changed(self, junction: Junction) -> list[Any]:
        return junction.changed(self.cx.path, self._outer)

    def close(self, result: Expr, of: Type) -> Function:
        self.cx.path.block.end = result
        self.cx.path = self._outer
        return Function(self.params, finished(self.cx, self._body, of), of, span=self.cx.span)


def _reverse(
    cx: Context, run: Callable[..., Value], inputs: Sequence[Value], cotangent: Value | None
) -> tuple[Value, list[Value]]:
    local = _Local(cx, inputs)

    def body() -> Value:
        value = run(*local.values)
        loss = value if cotangent is None else cx.call(derivatives.inner, value, cotangent)
        return as_value((value, deciding(cx, lambda: _loss(cx, loss))))

    value, loss = entries(cx, local.run(body)).items
    total = tensor(cx, loss).expr
    junction = Junction(cx, local.since)
    junction.carry(local.changed(junction))
    junction.take_in([ending := Exit(None, cx.path, value)])
    atoms = junction.passed(ending)
    is_bare = atoms == [total]
    of = type_of(total) if is_bare else TupleType([type_of(total), *junction.types])
    function = local.close(total if is_bare else Tuple([total, *atoms]), of)
    types = [type_of(param) for param in local.params]
    both = TupleType([of, TupleType(types)])
    named = cx.bind(function, FuncType(types, of), "loss")
    result, slopes = cx.fields(
        cx.invoke(cx.bind(grad(named), FuncType(types, both), "grad"), local.args, both)
    )
    value, _ = junction.arrive([result] if is_bare else cx.fields(result)[1:])
    pairs = zip(map(_slope_kind, local.kinds), cx.fields(slopes), strict=True)
    return value, [unpack(cx, *pair) for pair in pairs]


def _loss(cx: Context, given: Value) -> Tensor:
    """What is differentiated: the sum of a result, or of the first field of a tuple."""
    value = cx.decided(given)
    if isinstance(value, Fields) and is_tuple(value) and value.items:
        return _loss(cx, value.items[0])
    if not is_numeric(value):
        got = "None" if value is NONE else class_of(value).__name__
        raise Raises(TypeError, f"a differentiated function has to return a number, not {got}")
    loss = tensor(cx, value)
    loss = loss if is_float(loss) else cast(cx, loss, "float64")
    return cx.op("sum", loss) if loss.rank else loss


def _forward(
    cx: Context, run: Callable[..., Value], inputs: Sequence[Value], tangents: Sequence[Value]
) -> tuple[Value, Value]:
    tangents = [
        cx.call(derivatives.shaped_like, *pair) for pair in zip(inputs, tangents, strict=True)
    ]
    local = _Local(cx, inputs)
    value = local.run(lambda: run(*local.values))
    if local.changed(Junction(cx, local.since)):
        raise Refusal("the function under jvp changes something outside itself", "use vjp or grad")
    cx.require_current(nodes_in(cx, value))
    kind = _data_kind(cx, value)
    of = cx.program.type_of(kind)
    function = local.close(pack(cx, value, kind), of)
    vectors = []
    for tangent, wanted in zip(tangents, local.kinds, strict=True):
        if not fits(wanted, cx.lattice.join(wanted, _data_kind(cx, tangent))):
            raise Raises(TypeError, "a tangent does not have the form of its argument")
        vectors.append(pack(cx, tangent, wanted))
    types = [type_of(param) for param in local.params]
    both = TupleType([of, of])
    pushed = cx.bind(jvp(function, cx.program.module), FuncType([*types, *types], both), "jvp")
    first, second = cx.fields(cx.invoke(pushed, [*local.args, *vectors], both))
    return unpack(cx, kind, first), unpack(cx, _slope_kind(kind), second)
