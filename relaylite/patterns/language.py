"""The patterns, and the functions that build them. A pattern describes part of a dataflow graph:

    conv = is_op("nn.conv2d")(wildcard(), is_constant())
    block = conv.optional(is_op("nn.relu"))

Patterns compare by identity, and one that is used twice must meet the same node both times.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

from relaylite.ir.attrs import DictAttrs
from relaylite.ir.dims import Shape, ShapeLike, as_shape
from relaylite.ir.dtypes import canonical_dtype
from relaylite.ir.expr import Expr, as_expr
from relaylite.ir.node import Items
from relaylite.ir.op import Op
from relaylite.ir.traversal import Task, run
from relaylite.ir.types import Type
from relaylite.patterns import hooks


@dataclass(eq=False, repr=False)
class DFPattern:
    """The base of all patterns. Calling one, or doing arithmetic on it, describes a call."""

    def __post_init__(self) -> None:
        for field in fields(self):
            if isinstance(value := getattr(self, field.name), list | tuple):
                setattr(self, field.name, Items(value))
        for part in self.parts:
            if not isinstance(part, DFPattern):
                advice = ": wrap it in is_expr(...)" if isinstance(part, Expr) else ""
                got = type(part).__name__
                raise TypeError(f"{type(self).__name__}: expected a pattern, got {got}{advice}")

    @property
    def parts(self) -> Sequence["DFPattern"]:
        """The patterns directly inside, in the order in which a match lists its inputs."""
        return ()

    def __call__(self, *args: "DFPattern | None") -> "CallPattern":
        """A call with these operands or, given only None, with any."""
        operands: Any = None if args == (None,) else args
        return CallPattern(self, operands)

    def __or__(self, other: "DFPattern") -> "AltPattern":
        return AltPattern(self, other)

    def __add__(self, other: "DFPattern") -> "CallPattern":
        return is_op("add")(self, other)

    def __sub__(self, other: "DFPattern") -> "CallPattern":
        return is_op("subtract")(self, other)

    def __mul__(self, other: "DFPattern") -> "CallPattern":
        return is_op("multiply")(self, other)

    def __truediv__(self, other: "DFPattern") -> "CallPattern":
        return is_op("divide")(self, other)

    def optional(self, option_constructor: Callable[["DFPattern"], "DFPattern"]) -> "AltPattern":
        """This pattern, alone or inside what the function builds around it."""
        return self | option_constructor(self)

    def has_attr(self, attrs: Mapping[str, Any]) -> "AttrPattern":
        return has_attr(attrs, self)

    def has_type(self, ttype: Type) -> "TypePattern":
        return has_type(ttype, self)

    def has_dtype(self, dtype: Any) -> "DataTypePattern":
        return has_dtype(dtype, self)

    def has_shape(self, shape: ShapeLike) -> "ShapePattern":
        return has_shape(shape, self)

    def dominates(self, parent: "DFPattern", path: "DFPattern | None" = None) -> "DominatorPattern":
        return dominates(parent, wildcard() if path is None else path, self)

    def match(self, expr: Expr) -> bool:
        """`match(self, expr)`."""
        return hooks.match(self, expr)

    def partition(
        self,
        expr: Expr,
        attrs: Mapping[str, Any] | None = None,
        check: Callable[[Any], object] | None = None,
    ) -> Expr:
        """`partition(self, expr, attrs, check)`."""
        return hooks.partition(self, expr, attrs, check)

    def same_as(self, other: object) -> bool:
        return self is other

    def astext(self) -> str:
        return repr(self)

    def __repr__(self) -> str:
        return _describe(self)


@dataclass(eq=False, repr=False)
class WildcardPattern(DFPattern):
    """Anything or, once redirected, what its target matches."""

    target: DFPattern | None = None

    def redirect_to(self, pat: DFPattern) -> None:
        """Stand for `pat`, which may contain this wildcard, and so be recursive."""
        self.target = pat
        self.__post_init__()

    @property
    def parts(self) -> Sequence[DFPattern]:
        return () if self.target is None else (self.target,)


@dataclass(eq=False, repr=False, init=False)
class VarPattern(DFPattern):
    """A variable, of this name unless that is empty."""

    name: str

    def __init__(self, name_hint: str = "") -> None:
        self.name = name_hint


@dataclass(eq=False, repr=False)
class ConstantPattern(DFPattern):
    """Any constant."""


@dataclass(eq=False, repr=False)
class ExprPattern(DFPattern):
    """What is structurally equal to `expr`."""

    expr: Expr


@dataclass(eq=False, repr=False)
class CallPattern(DFPattern):
    """A call, of any operands if `args` is None."""

    op: DFPattern
    args: Sequence[DFPattern] | None

    @property
    def parts(self) -> Sequence[DFPattern]:
        return self.op, *(self.args or ())


@dataclass(eq=False, repr=False)
class FunctionPattern(DFPattern):
    """A function, of any parameters if `params` is None."""

    params: Sequence[DFPattern] | None
    body: DFPattern

    @property
    def parts(self) -> Sequence[DFPattern]:
        return *(self.params or ()), self.body


@dataclass(eq=False, repr=False)
class TuplePattern(DFPattern):
    """A tuple, of any fields if `fields` is None."""

    fields: Sequence[DFPattern] | None

    @property
    def parts(self) -> Sequence[DFPattern]:
        return self.fields or ()

    def __getitem__(self, index: int) -> DFPattern:
        return self.parts[index]

    def __len__(self) -> int:
        return len(self.parts)

    def __bool__(self) -> bool:
        return True


@dataclass(eq=False, repr=False, init=False)
class TupleGetItemPattern(DFPattern):
    """A projection. An `index` of -1 means any."""

    tuple: DFPattern
    index: int

    def __init__(self, tuple_value: DFPattern, index: int | None = None) -> None:
        self.tuple, self.index = tuple_value, -1 if index is None else index
        self.__post_init__()

    @property
    def parts(self) -> Sequence[DFPattern]:
        return [self.tuple]


@dataclass(eq=False, repr=False)
class IfPattern(DFPattern):
    cond: DFPattern
    true_branch: DFPattern
    false_branch: DFPattern

    @property
    def parts(self) -> Sequence[DFPattern]:
        return self.cond, self.true_branch, self.false_branch


@dataclass(eq=False, repr=False)
class LetPattern(DFPattern):
    var: DFPattern
    value: DFPattern
    body: DFPattern

    @property
    def parts(self) -> Sequence[DFPattern]:
        return self.var, self.value, self.body


@dataclass(eq=False, repr=False)
class AltPattern(DFPattern):
    """The first side that fits."""

    left: DFPattern
    right: DFPattern

    @property
    def parts(self) -> Sequence[DFPattern]:
        return self.left, self.right


@dataclass(eq=False, repr=False)
class Condition(DFPattern):
    """What `pattern` matches, if the node also has some property."""

    pattern: DFPattern

    @property
    def parts(self) -> Sequence[DFPattern]:
        return (self.pattern,)


@dataclass(eq=False, repr=False, init=False)
class TypePattern(Condition):
    type: Type

    def __init__(self, pattern: DFPattern, ttype: Type) -> None:
        self.type = ttype
        super().__init__(pattern)


@dataclass(eq=False, repr=False)
class DataTypePattern(Condition):
    dtype: str


@dataclass(eq=False, repr=False)
class ShapePattern(Condition):
    shape: Shape


@dataclass(eq=False, repr=False)
class AttrPattern(Condition):
    """An operator's registered attributes, a call's, or a function's."""

    attrs: DictAttrs


@dataclass(eq=False, repr=False)
class DominatorPattern(DFPattern):
    """A `child` at which every route from one `parent` ends, having passed only `path` nodes."""

    parent: DFPattern
    path: DFPattern
    child: DFPattern

    @property
    def parts(self) -> Sequence[DFPattern]:
        return self.parent, self.path, self.child


def wildcard() -> WildcardPattern:
    return WildcardPattern()


def is_var(name: str = "") -> VarPattern:
    return VarPattern(name)


def is_constant() -> ConstantPattern:
    return ConstantPattern()


def is_expr(expr: Expr) -> ExprPattern:
    return ExprPattern(as_expr(expr))


def is_op(op_name: str) -> ExprPattern:
    return ExprPattern(Op.get(op_name))


def is_tuple(fields: Iterable[DFPattern] | None) -> TuplePattern:
    return TuplePattern(None if fields is None else tuple(fields))


def is_tuple_get_item(tuple_value: DFPattern, index: int | None = None) -> TupleGetItemPattern:
    return TupleGetItemPattern(tuple_value, index)


def is_if(cond: DFPattern, true_branch: DFPattern, false_branch: DFPattern) -> IfPattern:
    return IfPattern(cond, true_branch, false_branch)


def is_let(var: DFPattern, value: DFPattern, body: DFPattern) -> LetPattern:
    return LetPattern(var, value, body)


def has_type(ttype: Type, pattern: DFPattern | None = None) -> TypePattern:
    return TypePattern(pattern or wildcard(), ttype)


def has_dtype(dtype: Any, pattern: DFPattern | None = None) -> DataTypePattern:
    return DataTypePattern(pattern or wildcard(), canonical_dtype(dtype))


def has_shape(shape: ShapeLike, pattern: DFPattern | None = None) -> ShapePattern:
    return ShapePattern(pattern or wildcard(), as_shape(shape))


def has_attr(attrs: Mapping[str, Any], pattern: DFPattern | None = None) -> AttrPattern:
    return AttrPattern(pattern or wildcard(), DictAttrs(attrs))


def dominates(parent: DFPattern, path: DFPattern, child: DFPattern) -> DominatorPattern:
    return DominatorPattern(parent, path, child)


def patterns_in(root: DFPattern) -> list[DFPattern]:
    """Each distinct pattern in `root`, after its parts."""
    order: list[DFPattern] = []
    seen = {root}

    def visit(pattern: DFPattern) -> Task[None]:
        for part in pattern.parts:
            if part not in seen:
                seen.add(part)
                yield visit(part)
        order.append(pattern)

    run(visit(root))
    return order


def _describe(root: DFPattern) -> str:
    """A line `pN = ...` for each compound pattern, so that sharing and recursion show."""
    compound = [pattern for pattern in patterns_in(root) if pattern.parts or pattern is root]
    names = {pattern: f"p{number}" for number, pattern in enumerate(compound)}

    def show(value: Any) -> str:
        if isinstance(value, DFPattern):
            return names.get(value) or spell(value)
        return f"[{', '.join(map(show, value))}]" if isinstance(value, tuple) else repr(value)

    def spell(pattern: DFPattern) -> str:
        values = [getattr(pattern, field.name) for field in fields(pattern)]
        shown = pattern.parts if isinstance(pattern, WildcardPattern) else values
        return f"{type(pattern).__name__}({', '.join(map(show, shown))})"

    return "\n".join([*(f"{names[part]} = {spell(part)}" for part in compound[:-1]), spell(root)])
