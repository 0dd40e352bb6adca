"""Forms: types in which each float tensor is a node of the flow graph.

A form has the structure of its type. Two values share a `Leaf` when one is the other, or a part
of it; everywhere else that a value can pass, an edge joins the leaves. The marks that the
analysis leaves on a leaf decide how tensors are represented there.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, TypeVar

from relaylite.ir.types import (
    FuncType,
    GlobalTypeVar,
    RefType,
    TupleType,
    Type,
    TypeCall,
)

if TYPE_CHECKING:
    from relaylite.passes.autodiff.flow_graph import Operation

N = TypeVar("N")
R = TypeVar("R")


class Form:
    """`parts` are a tuple's fields, a reference's contents, a data type's arguments, or a
    function's parameters followed by its result."""

    __slots__ = ("type", "parts")

    def __init__(self, of: Type, parts: Sequence["Form"] = ()) -> None:
        self.type = of
        self.parts = parts


class Vast(Form):
    """A form whose parts are never repacked. See Note [Vast types] in flow_graph.py."""

    __slots__ = ()


class Leaf(Form):
    """A float tensor.

    It is `varied` if it may depend on a differentiated parameter, and `active` if it may also
    affect the result. It is `flagged` if only the run can tell whether it has a derivative.
    """

    __slots__ = ("sources", "targets", "producer", "users", "varied", "active", "flagged")

    def __init__(self, of: Type) -> None:
        self.type, self.parts = of, ()
        self.sources: list[Leaf] = []
        self.targets: list[Leaf] = []
        self.producer: Operation | None = None
        self.users: list[Operation] = []
        self.varied = self.active = self.flagged = False

    def flow_into(self, target: "Leaf") -> None:
        self.targets.append(target)
        target.sources.append(self)


def fold(root: N, expand: Callable[[N], Sequence[N]], combine: Callable[[N, list[R]], R]) -> R:
    """Reduce a tree from its leaves up, left to right, without the Python stack."""
    below = expand(root)
    if not below:
        return combine(root, [])
    stack: list[tuple[N, Iterator[N], list[R]]] = [(root, iter(below), [])]
    while True:
        node, waiting, done = stack[-1]
        for child in waiting:
            if below := expand(child):
                stack.append((child, iter(below), []))
                break
            done.append(combine(child, []))
        else:
            stack.pop()
            if not stack:
                return combine(node, done)
            stack[-1][2].append(combine(node, done))


def fold_shared(
    root: N,
    expand: Callable[[N], Sequence[N]],
    combine: Callable[[N, list[R]], R],
    known: dict[N, R],
) -> R:
    """`fold` over a graph: each node is combined once, and its result is kept in `known`."""

    def recall(node: N, results: list[R]) -> R:
        if node not in known:
            known[node] = combine(node, results)
        return known[node]

    return fold(root, lambda node: () if node in known else expand(node), recall)


def tuple_leaves(root: N, fields_of: Callable[[N], Sequence[N] | None]) -> list[N]:
    """What nested tuples hold, left to right. `fields_of` gives None for anything else."""
    found, stack = [], [root]
    while stack:
        top = stack.pop()
        fields = fields_of(top)
        if fields is None:
            found.append(top)
        else:
            stack.extend(reversed(fields))
    return found


def fields_of_form(form: Form) -> Sequence[Form] | None:
    return form.parts if isinstance(form.type, TupleType) else None


def fields_of_type(of: Type) -> Sequence[Type] | None:
    return of.fields if isinstance(of, TupleType) else None


def header_of(of: Type) -> GlobalTypeVar | None:
    """The data type's name, if `of` is a data type."""
    head = of.func if isinstance(of, TypeCall) else of
    return head if isinstance(head, GlobalTypeVar) else None


def part_types(of: Type) -> Sequence[Type]:
    if isinstance(of, FuncType):
        return (*of.arg_types, of.ret_type)
    return of.args if isinstance(of, TypeCall) else of.parts


def over_parts(like: Type, parts: Sequence[Type]) -> Type:
    """The type of the same kind as `like` whose `part_types` are `parts`."""
    if isinstance(like, TupleType):
        return TupleType(parts)
    if isinstance(like, FuncType):
        return FuncType(parts[:-1], parts[-1], like.type_params)
    if isinstance(like, RefType):
        return RefType(parts[0])
    return TypeCall(like.func, parts) if isinstance(like, TypeCall) else like


def compose(like: Type, parts: Sequence[Form]) -> Form:
    return Form(over_parts(like, [part.type for part in parts]), parts)


def substitute(root: Form, bindings: Mapping[Type, Form]) -> Form:
    """`root` with forms in place of type variables. It keeps its leaves."""

    def combine(form: Form, parts: list[Form]) -> Form:
        return compose(form.type, parts) if parts else bindings.get(form.type, form)

    return fold(root, lambda form: () if form.type.is_ground else form.parts, combine)


def instantiate(function: Form, bindings: Mapping[Type, Form]) -> Form:
    """A polymorphic function's form at one use."""
    parts = [substitute(part, bindings) for part in function.parts]
    return Form(FuncType([part.type for part in parts[:-1]], parts[-1].type), parts)
