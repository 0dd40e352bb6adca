"""Turns a value into IR expressions of a given kind, and those into a value again."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from relaylite.ir.expr import (
    Call,
    Clause,
    Constructor,
    Expr,
    Function,
    Match,
    PatternConstructor,
    PatternVar,
    Var,
)
from relaylite.ir.types import FuncType, Type
from relaylite.python import kinds
from relaylite.python.blocks import Block, finish
from relaylite.python.context import PROMOTION, Context, scalar, tensor_of, type_of
from relaylite.python.kinds import DEAD, NEVER, OPAQUE, RECURSIVE, Form, Kind, is_mutable
from relaylite.python.program import INT, fields_of
from relaylite.python.values import (
    FORGOTTEN,
    NONE,
    UNBOUND,
    Box,
    Chain,
    Choice,
    Fields,
    Home,
    Node,
    Static,
    Tensor,
    Value,
    copy_identity,
)

#: A length has fewer bits than this, since the items have to fit in memory.
LENGTH_BITS = 31
#: A float holds any integer of this many bits.
EXACT_BITS = 53


def kind_of(cx: Context, value: Value, since: int = 0) -> Kind:
    """The kind of a value on the current path. What is older than `since` keeps its identity."""
    return _kind_of(cx, value, since, {})


def content_kind(cx: Context, content: Value, since: int = 0) -> Kind:
    """The kind of the object that holds `content`, whichever that is."""
    return _content_kind(cx, content, since, {})


def _kind_of(cx: Context, value: Value, since: int, found: dict[Value, Kind]) -> Kind:
    case = cx.resolved(value)
    value = case if case.born < since else value
    if isinstance(value, Static):
        return DEAD if value is FORGOTTEN else kinds.Fixed(value.value)
    if value not in found:
        found[value] = kinds.Same(value, OPAQUE) if value.born < since else OPAQUE
        if isinstance(case, Tensor):
            kind: Kind = kinds.Number(case.dtype, case.weak)
        elif isinstance(case, Choice):
            kind = case.kind
        elif isinstance(case, Static):
            kind = kinds.Fixed(case.value)
        elif isinstance(case, Box):
            kind = _content_kind(cx, case.initial if case.view else cx.peek(case), since, found)
            kind = (
                kinds.Array(kind.shape, kind.dtype, case.cls)
                if isinstance(kind, kinds.Array)
                else kind
            )
        else:
            kind = _content_kind(cx, case, since, found)
        found[value] = kinds.Same(value, kind) if value.born < since else cx.lattice.folded(kind)
    return found[value]


def _content_kind(cx: Context, content: Value, since: int, found: dict[Value, Kind]) -> Kind:
    if isinstance(content, Tensor):
        return kinds.Array(content.shape, content.dtype)
    if isinstance(content, Chain):
        return kinds.Listed(content.item, content.form)
    if isinstance(content, Fields):
        parts = [_kind_of(cx, item, since, found) for item in content.items]
        return kinds.Record(content.cls, content.keys, parts)
    return OPAQUE


def _key_of(cx: Context, value: Value) -> Hashable:
    if isinstance(value, Static | Tensor):
        return kind_of(cx, value).key
    content = cx.peek(value) if isinstance(value, Box) else value
    if isinstance(content, Fields):
        return kinds.Record(content.cls, content.keys, [NEVER] * len(content.items)).key
    return kind_of(cx, value).key


def is_choice(kind: Kind) -> bool:
    return kind is RECURSIVE or isinstance(kind, kinds.OneOf)


# Out of values


def leaves(cx: Context, value: Value, kind: Kind) -> list[Expr]:
    """As `pack`, but with no tuples and nothing for what is known."""
    if isinstance(kind, kinds.Record):
        pairs = zip(_items(cx, value), kind.parts, strict=True)
        return [leaf for item, part in pairs for leaf in leaves(cx, item, part)]
    if isinstance(kind, kinds.Listed):
        chain = chain_of(cx, _content(cx, value), kind.item, kind.form)
        return [chain.length.expr, chain.cells] if chain.length else [chain.cells]
    return [pack(cx, value, kind)] if leaf_types(cx, kind) else []


def leaf_types(cx: Context, kind: Kind) -> list[Type]:
    if isinstance(kind, kinds.Record):
        return [leaf for part in kind.parts for leaf in leaf_types(cx, part)]
    of = cx.program.type_of(kind)
    if isinstance(kind, kinds.Listed) and kind.form is not Form.FORWARD:
        return list(of.parts)
    return [of] if is_choice(kind) or isinstance(kind, _PASSED) else []


_PASSED = kinds.Number | kinds.Array | kinds.Listed


def pack(cx: Context, value: Value, kind: Kind) -> Expr:
    """An atom that holds `value`, which `kind` must cover."""
    value = cx.resolved(value)
    if isinstance(kind, kinds.Number):
        if kind.key is float and _key_of(cx, value) is int:
            _require_exact(cx, value, kind.dtype)
        if isinstance(value, Static):
            return scalar(value.value, kind.dtype).expr
        assert isinstance(value, Tensor)
        return (value if value.dtype == kind.dtype else cx.op("cast", value, dtype=kind.dtype)).expr
    if isinstance(kind, kinds.Array):
        content = _content(cx, value)
        assert isinstance(content, Tensor)
        return _as_type(cx, content.expr, cx.program.type_of(kind))
    if isinstance(kind, kinds.Record):
        return cx.tupled(_packed_parts(cx, value, kind))
    if isinstance(kind, kinds.Listed):
        parts = leaves(cx, value, kind)
        return parts[0] if kind.form is Form.FORWARD else cx.tupled(parts)
    of = cx.program.type_of(kind)
    if not is_choice(kind):
        return cx.tupled([])
    if isinstance(value, Choice):
        return value.expr if value.kind == kind else _widened(cx, value, kind)
    cases = cx.program.constructors(kind)
    case, maker = cases.get(_key_of(cx, value)) or cases[float]
    if isinstance(case, kinds.Record):
        return cx.invoke(maker, _packed_parts(cx, value, case), of)
    return cx.invoke(maker, [pack(cx, value, part) for part in fields_of(case)], of)


def _require_exact(cx: Context, whole: Value, dtype: str) -> None:
    """An integer travels as a float only if it is sure to keep its value."""
    bits = whole.bits if isinstance(whole, Tensor) else int(whole.value).bit_length()  # type: ignore[attr-defined]
    if bits > np.finfo(dtype).nmant + 1 and not cx.lattice.kept_apart:
        cx.generalize(PROMOTION)


def _as_type(cx: Context, atom: Expr, of: Type) -> Expr:
    """Branches that differ in a size agree only once each has said `?` for it."""
    return atom if type_of(atom) is of else cx.bind(atom, of)


def _content(cx: Context, value: Value) -> Value:
    value = cx.resolved(value)
    return cx.peek(value) if isinstance(value, Box) else value


def _items(cx: Context, value: Value) -> Sequence[Value]:
    content = _content(cx, value)
    assert isinstance(content, Fields)
    return content.items


def _packed_parts(cx: Context, value: Value, kind: kinds.Record) -> list[Expr]:
    return [pack(cx, *pair) for pair in zip(_items(cx, value), kind.parts, strict=True)]


def _widened(cx: Context, choice: Choice, kind: Kind) -> Expr:
    clauses = []
    for case, maker in cx.program.constructors(choice.kind).values():
        pattern, fields = pattern_for(maker, maker.inputs)
        body = _apart(cx, lambda: pack(cx, unpack_case(cx, case, fields), kind))  # noqa: B023
        clauses.append(Clause(pattern, body))
    return cx.bind(Match(choice.expr, clauses), cx.program.type_of(kind))


def pattern_for(maker: Constructor, types: Sequence[Type]) -> tuple[PatternConstructor, list[Var]]:
    fields = [Var("x", of) for of in types]
    return PatternConstructor(maker, map(PatternVar, fields)), fields


def _apart(cx: Context, emit: Callable[[], Expr]) -> Expr:
    """Straight-line code in a block of its own."""
    outer = cx.path.block
    block = cx.path.block = Block()
    block.end = result = emit()
    cx.path.block = outer
    return finish(block, lambda: result)


# Lists


def chain_of(cx: Context, content: Value, item: Kind, form: Form) -> Chain:
    """The contents of a list in some form, with items of a kind that covers their own."""
    of = cx.program.cells_type(item, form)
    if isinstance(content, Fields):
        cells = _cells(cx, [pack(cx, x, item) for x in content.items], of, form)
        length = scalar(len(content.items), "int64", True)
        return Chain(item, form, cells, None if form is Form.FORWARD else length, Node())
    assert isinstance(content, Chain)
    if content.item is NEVER:
        return chain_of(cx, Fields(list, []), item, form)
    cells, count = content.cells, content.length
    if not fits(content.item, item):
        cells = _converted(cx, content, item)
    cells = _as_type(cx, cells, cx.program.cells_type(item, content.form))
    if content.form is not form:
        forward = cx.program.cells_type(item, Form.FORWARD)
        count, nothing = length_of(cx, content), _cells(cx, [], forward, Form.FORWARD)
        helper = cx.program.helper
        if content.form is Form.STACK:
            cells = cx.invoke(helper("reverse_onto"), [cells, nothing], forward)
        elif content.form is Form.TABLE:
            cells = cx.invoke(helper("table_items"), [cells, count.expr, nothing], forward)
        if form is Form.STACK:
            cells = cx.invoke(helper("reverse_onto"), [cells, nothing], of)
        elif form is Form.TABLE:
            start = [_cells(cx, [], of, form), scalar(0, "int64").expr]
            cells = cx.invoke(helper("table_fill"), [*start, cells], of)
    return Chain(item, form, cells, None if form is Form.FORWARD else count, content.inside)


def length_of(cx: Context, chain: Chain) -> Tensor:
    if chain.length is not None:
        return chain.length
    count = cx.invoke(cx.program.helper("count_on"), [chain.cells, scalar(0, "int64").expr], INT)
    return tensor_of(count, True, LENGTH_BITS)


def _cells(cx: Context, items: Sequence[Expr], of: Type, form: Form) -> Expr:
    full, empty = cx.program.cells_constructors(form)
    if form is Form.TABLE and items:
        halves = (_cells(cx, items[start::2], of, form) for start in (1, 2))
        return cx.invoke(full, [items[0], *halves], of)
    cells = cx.bind(Call(empty, [], type_args=of.parts[1:]), of)
    for item in reversed(items) if form is Form.FORWARD else items:
        cells = cx.invoke(full, [item, cells], of)
    return cells


def fits(given: Kind, wanted: Kind) -> bool:
    """Whether what is packed as `given` can pass for a `wanted`, which covers it, as it is."""
    if given == wanted:
        return True
    if isinstance(given, kinds.Number) and isinstance(wanted, kinds.Number):
        return given.dtype == wanted.dtype
    if type(given) is not type(wanted) or is_choice(wanted) or given is NEVER:
        return False
    same_form = getattr(given, "form", None) == getattr(wanted, "form", None)
    return same_form and all(map(fits, given.parts, wanted.parts))


def _converted(cx: Context, chain: Chain, item: Kind) -> Expr:
    """The cells of `chain`, with each item packed as an `item`."""
    source, target = type_of(chain.cells), cx.program.cells_type(item, chain.form)
    full, empty = cx.program.cells_constructors(chain.form)
    convert, cells = Var("convert", FuncType([source], target)), Var("cells", source)
    branches = [source] * (len(full.inputs) - 1)
    pattern, (first, *rest) = pattern_for(full, [cx.program.type_of(chain.item), *branches])

    def step() -> Expr:
        head = pack(cx, unpack(cx, chain.item, first), item)
        return cx.invoke(full, [head, *(cx.invoke(convert, [x], target) for x in rest)], target)

    nothing = Call(empty, [], type_args=target.parts[1:])
    clauses = [Clause(pattern, _apart(cx, step)), Clause(PatternConstructor(empty), nothing)]
    cx.path.block.steps.append((convert, Function([cells], Match(cells, clauses), target)))
    return cx.invoke(convert, [chain.cells], target)


def reform(cx: Context, box: Box, form: Form) -> Chain:
    """The contents of a list in `form` or a later one, which the box then keeps."""
    content = cx.peek(box)
    if isinstance(content, Chain) and content.form >= form:
        return content
    item = cx.lattice.join_all(content_kind(cx, content).parts)
    chain = chain_of(cx, content, item, form)
    chain.inside = gathered(cx, item, nodes_in(cx, content))
    chain.origin = original(content)
    cx.path.contents[box] = chain
    cx.demands.append((box, form))
    return chain


def original(content: Value) -> Value:
    return content.origin or content if isinstance(content, Chain) else content


# Into values


def unpack(cx: Context, kind: Kind, source: Expr | Iterator[Expr]) -> Value:
    """A value from what `pack` gave, or from the next of some `leaves`. Its boxes are new."""
    content = unpack_content(cx, kind, source)
    if isinstance(kind, kinds.Array | kinds.Listed):
        return Box(kind.cls, content)
    if isinstance(kind, kinds.Record) and is_mutable(kind.cls):
        return Box(kind.cls, content)
    return content


def unpack_content(cx: Context, kind: Kind, source: Expr | Iterator[Expr]) -> Value:
    if isinstance(kind, kinds.Record):
        parts: Sequence[Expr | Iterator[Expr]]
        parts = cx.fields(source) if isinstance(source, Expr) else [source] * len(kind.parts)
        items = [unpack(cx, part, parts[n]) for n, part in enumerate(kind.parts)]
        return Fields(kind.cls, items, kind.keys)
    if isinstance(kind, kinds.Same):
        return kind.value  # type: ignore[no-any-return]
    if isinstance(kind, kinds.Fixed):
        return UNBOUND if kind.value is UNBOUND.value else Static(kind.value)
    if kind is DEAD or kind is NEVER:
        return FORGOTTEN if kind is DEAD else NONE
    if isinstance(kind, kinds.Listed) and kind.form is not Form.FORWARD:
        rest = iter(cx.fields(source)) if isinstance(source, Expr) else source
        length = tensor_of(next(rest), True, LENGTH_BITS)
        return Chain(kind.item, kind.form, next(rest), length, Node(mutables(cx, kind.item)))
    atom = source if isinstance(source, Expr) else next(source)
    if isinstance(kind, kinds.Listed):
        return Chain(kind.item, kind.form, atom, None, Node(mutables(cx, kind.item)))
    if is_choice(kind):
        unchanged = Choice(atom, kind, Node(mutables(cx, kind)))
        choice = Choice(atom, kind, unchanged.inside, unchanged)
        unchanged.holder = choice.latest
        return choice
    assert isinstance(kind, kinds.Number | kinds.Array)
    of: Any = cx.program.type_of(kind)
    return Tensor(atom, of, isinstance(kind, kinds.Number) and kind.weak)


def unpack_case(cx: Context, case: Kind, fields: Sequence[Expr]) -> Value:
    """The value that a constructor with these fields stands for."""
    if not isinstance(case, kinds.Record):
        return unpack(cx, case, fields[0] if fields else iter(()))
    items = [unpack(cx, *pair) for pair in zip(case.parts, fields, strict=True)]
    content = Fields(case.cls, items, case.keys)
    return Box(case.cls, content) if is_mutable(case.cls) else content


# Identity


def mutables(cx: Context, root: Kind) -> set[Any]:
    """The classes of the objects that can change, in a value of some kind."""
    classes: set[Any] = set()
    seen, stack = {root}, [root]
    while stack:
        kind = stack.pop()
        if (
            isinstance(kind, kinds.Array | kinds.Listed)
            or isinstance(kind, kinds.Record)
            and is_mutable(kind.cls)
        ):
            classes.add(kind.cls)
        parts = set(cx.lattice.cases(kind) if kind is RECURSIVE else kind.parts) - seen
        seen |= parts
        stack += parts
    return classes


def nodes_in(cx: Context, root: Value) -> list[Node]:
    """The objects that a value reaches, each as often as it is reached."""
    nodes: list[Node] = []
    seen, stack = set(), [root]
    while stack:
        value = cx.resolved(stack.pop())
        if isinstance(value, Box):
            nodes.append(value.root)
            if value not in seen:
                seen.add(value)
                stack.append(cx.path.content(value))
        elif isinstance(value, Fields):
            stack += value.items
        elif isinstance(value, Chain | Choice) and value.inside.classes:
            nodes.append(value.inside)
    return nodes


def are_shared(nodes: Sequence[Node]) -> list[bool]:
    """Whether each may hold an object that is in two of these places."""
    times = Counter(nodes)
    return [
        times[node] > 1 or node.is_tangled or not times.keys().isdisjoint(node.neighbours)
        for node in nodes
    ]


def entangle(nodes: Sequence[Node]) -> None:
    """Record that any two of these objects may be the same."""
    for node in nodes:
        node.is_tangled = not isinstance(node, Box)
        for other in nodes:
            node.link(other)


def gathered(cx: Context, item: Kind, nodes: Sequence[Node]) -> Node:
    """The inside of a list that holds copies of `nodes`."""
    inside = Node(mutables(cx, item))
    copy_identity([inside], nodes)
    inside.is_tangled = any(are_shared(nodes))
    for node in nodes:
        if node in cx.path.spoilt:
            cx.path.spoilt[inside] = cx.path.spoilt[node]
    return inside


def taken_from(cx: Context, inside: Node, value: Value) -> Value:
    """`value`, which has just been unpacked from a list or a choice."""
    nodes = nodes_in(cx, value)
    copy_identity(nodes, [inside])
    if inside.is_tangled:
        entangle(nodes)
    if inside in cx.path.spoilt:
        cx.path.spoilt.update(dict.fromkeys(nodes, cx.path.spoilt[inside]))
    return value


def stand_in(cx: Context, given: Value, since: int, made: dict[Box, Box]) -> Value:
    """`given`, with a neighbour of the same contents in place of each object newer than `since`."""
    value = cx.resolved(given)
    if isinstance(value, Fields) and value.born > since:
        return Fields(value.cls, [stand_in(cx, x, since, made) for x in value.items], value.keys)
    if not isinstance(value, Box) or value.root.born < since or value.root.is_read_only:
        return value
    if value not in made:
        copy = made[value] = Box(value.cls, cx.read(value))
        copy.site = value.site
        cx.yielded_at.setdefault(value.root, copy.born)
        copy_identity([copy], [value.root])
        copy.initial = stand_in(cx, copy.initial, since, made)
    return made[value]


def lend(cx: Context, item: Value, home: Home) -> None:
    """Have changes to the objects in `item` go back to where it was taken from."""
    boxes = [x for x in nodes_in(cx, item) if isinstance(x, Box) and not x.is_read_only]
    for box in boxes:
        box.home = home
    if boxes:
        home.container.leases.append(home.lease)
