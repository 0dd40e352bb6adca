"""Values as the compiler sees them, and the layouts in which they cross a call.

A *leaf* lives in one register. A *group* is a tuple, constructed value or closure that exists
only as its fields. A *layout* says which leaves stand for a value:

    (float64, (int32, List[A]))    Grouped(tuple, ("float64", Grouped(tuple, ("int32", BOXED))))

A group has at most `MAX_GROUP` parts, so the functions here may recurse.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from relaylite.ir.dtypes import RUNNABLE_DTYPES
from relaylite.ir.type_traversal import field_types
from relaylite.ir.types import (
    GlobalTypeVar,
    TensorType,
    TupleType,
    Type,
    TypeCall,
    TypeVar,
    definition_of,
)
from relaylite.runtime.vm import layout as at
from relaylite.runtime.vm.compiler.instructions import Routine, Temporary
from relaylite.runtime.vm.compiler.short import is_short
from relaylite.runtime.vm.memory import Shape, intern_shape

MAX_GROUP = 96
#: A tensor of up to this many elements crosses a call or a branch as those.
_MAX_PASSED = 4
#: The dtype of a leaf that holds a value as the interpreter would.
BOXED = "boxed"
DTYPES = frozenset(RUNNABLE_DTYPES) - {"float16"}


class Leaf(Temporary):
    """A scalar or a boxed value. If it is `counted`, it owns a reference."""

    __slots__ = ("dtype", "counted", "known")

    def __init__(self, dtype: str, *, counted: bool = True, known: Any = None) -> None:
        super().__init__()
        self.dtype, self.counted = dtype, counted and dtype == BOXED
        self.known = known  # the array, if it is a constant


class Group:
    """`tag` is a closure's routine. It is `sole` if every value of its type has this tag."""

    def __init__(self, tag: int | Routine, fields: Sequence["Value"], *, sole: bool) -> None:
        self.tag, self.fields, self.sole = tag, fields, sole
        self.size: int = 1 + sum(x.size if isinstance(x, Group) else 1 for x in fields)


class Small:
    """A tensor of a few elements that exists only as those, such as the indices of a scatter."""

    def __init__(self, dims: tuple[int, ...], dtype: str, elements: Sequence[Leaf]) -> None:
        self.dims, self.dtype, self.elements = dims, dtype, elements


class Sparse:
    """Zeros of some `shape`, but for an element at each of a few offsets: a lookup's gradient.

    Adding it to a tensor takes a few stores. For any other use it is `dense`, if it is short, or
    else the result of the operator call at `position` on `operands`.
    """

    def __init__(
        self,
        shape: Leaf,
        writes: Sequence[tuple[Leaf, Leaf]],
        position: int,
        operands: Sequence["Value"],
        dense: Small | None,
    ) -> None:
        self.shape, self.writes, self.dense = shape, writes, dense
        self.position, self.operands = position, operands


Value = Leaf | Group | Small | Sparse


class Grouped(NamedTuple):
    """If the tag is a shape, the fields are a tensor's elements."""

    tag: int | Routine | Shape
    fields: tuple["Layout", ...]


#: A dtype, BOXED, or a group of layouts
Layout = str | Grouped


def leaf_dtypes(layout: Layout) -> Iterator[str]:
    if isinstance(layout, str):
        yield layout
    else:
        for field in layout.fields:
            yield from leaf_dtypes(field)


def assembled(layout: Layout, leaves: Iterator[Leaf]) -> Value:
    """The value that the next few of `leaves` stand for."""
    if isinstance(layout, str):
        return next(leaves)
    if isinstance(layout.tag, Shape):
        return Small(layout.tag.dims, layout.tag.dtype, [next(leaves) for _ in layout.fields])
    fields = [assembled(field, leaves) for field in layout.fields]
    return Group(layout.tag, fields, sole=isinstance(layout.tag, int))


def sole_constructor(declared: Type | None) -> Any:
    if isinstance(declared, TypeCall | GlobalTypeVar):
        header = declared.func if isinstance(declared, TypeCall) else declared
        if getattr(header, "definition", None) is not None:
            constructors = definition_of(declared).constructors
            return constructors[0] if len(constructors) == 1 else None
    return None


def _size(layout: Layout) -> int:
    return 1 if isinstance(layout, str) else 1 + sum(map(_size, layout.fields))


def _elements(dims: tuple[int, ...], dtype: str) -> Layout:
    count = math.prod(dims)
    return Grouped(intern_shape(dims, dtype), (dtype,) * count) if count <= _MAX_PASSED else BOXED


def without_sizes(layout: Layout) -> Layout:
    """One tensor's sizes say nothing of the others of its type, which may have `Any` dimensions."""
    if isinstance(layout, str) or isinstance(layout.tag, Shape):
        return layout if isinstance(layout, str) else BOXED
    return Grouped(layout.tag, tuple(map(without_sizes, layout.fields)))


def _bounded(tag: int | Routine | Shape, fields: Sequence[Layout]) -> Layout:
    layout = Grouped(tag, tuple(fields))
    return layout if _size(layout) <= MAX_GROUP else BOXED


class Layouts:
    """Chooses layouts within one call of a routine, whose type variables it has learnt.

    Where code is `patient`, a scalar that arrives boxed may be pending, and stays boxed.
    """

    def __init__(self, patient: bool) -> None:
        self.patient = patient
        self._variables: dict[Type, Layout] = {}

    def of_type(self, declared: Type | None, levels: int = 6) -> Layout:
        """A layout that suits every value of a type."""
        if isinstance(declared, TensorType):
            if self.patient or declared.dtype not in DTYPES:
                return BOXED
            if declared.shape == ():
                return declared.dtype
            return (
                _elements(declared.concrete_shape, declared.dtype) if is_short(declared) else BOXED
            )
        if isinstance(declared, TypeVar):
            return self._variables.get(declared, BOXED)
        if isinstance(declared, TupleType):
            tag, fields = at.TUPLE_TAG, declared.fields
        elif declared is not None and (constructor := sole_constructor(declared)):
            tag, fields = constructor.tag, field_types(constructor, declared)
        else:
            return BOXED
        if not levels or len(fields) >= MAX_GROUP:
            return BOXED
        layouts = {field: self.of_type(field, levels - 1) for field in set(fields)}
        return _bounded(tag, [layouts[field] for field in fields])

    def learn(self, declared: Type | None, layout: Layout) -> None:
        """Note that some value of this type has this layout."""
        if isinstance(declared, TypeVar):
            self._variables[declared] = self.combined(self.of_type(declared), layout)
        elif isinstance(declared, TupleType) and isinstance(layout, Grouped):
            for field, part in zip(declared.fields, layout.fields, strict=True):
                self.learn(field, part)

    def of_value(self, value: Value, by_type: Layout = BOXED) -> Layout:
        """A layout for one value, which keeps what is known of the closures in it."""
        if isinstance(value, Leaf):
            return by_type if value.dtype == BOXED else value.dtype
        if isinstance(value, Small):
            return BOXED if self.patient else _elements(value.dims, value.dtype)
        if isinstance(value, Sparse):
            return by_type
        if isinstance(value.tag, Routine):
            typed = [self.of_type(capture.type) for capture in value.tag.captures]
        elif isinstance(by_type, Grouped):
            typed = list(by_type.fields)
        elif value.sole:
            typed = [BOXED] * len(value.fields)
        else:
            return BOXED
        return _bounded(value.tag, list(map(self.of_value, value.fields, typed)))

    def combined(self, one: Layout, other: Layout) -> Layout:
        """What the layouts of two values of one type say of all its values."""
        groups = [layout for layout in (one, other) if isinstance(layout, Grouped)]
        if not groups:
            return BOXED if self.patient else one if other == BOXED else other
        if isinstance(groups[0].tag, Routine) or groups[0].tag != groups[-1].tag:
            return BOXED
        return _bounded(groups[0].tag, list(map(self.combined, groups[0][1], groups[-1][1])))

    def joined(self, one: Layout, other: Layout) -> Layout:
        """A layout that suits both of two values."""
        if isinstance(one, Grouped) and isinstance(other, Grouped) and one.tag == other.tag:
            return _bounded(one.tag, list(map(self.joined, one.fields, other.fields)))
        return one if one == other else without_sizes(self.combined(one, other))
