"""The types of Relax. Unlike the core's, they may leave out a shape, a rank or a dtype.

Types are interned: building one twice gives the same object, so `is` and `==` both compare them.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Self, cast
from weakref import WeakValueDictionary

from relaylite.ir.dims import ANY, Dim, Shape
from relaylite.ir.dtypes import canonical_dtype
from relaylite.ir.traversal import Task, run
from relaylite.relax import hooks
from relaylite.relax.errors import TypeMismatch
from relaylite.relax.node import Node
from relaylite.relax.sizes import Size, as_size, provably_differ, substitute

UNKNOWN_RANK = -1

_interned: WeakValueDictionary[tuple[Any, ...], Any] = WeakValueDictionary()


class Type(Node):
    """The base of all types.

    `parts` lists the types directly inside. `variables` lists the size variables at any depth,
    in order of appearance.
    """

    parts: tuple["Type", ...]
    variables: tuple[Size, ...]

    @classmethod
    def _intern(cls, parts: tuple["Type", ...] = (), **fields: Any) -> Self:
        key = (cls, *fields.values())
        found: Self | None = _interned.get(key)
        if found is None:
            fresh = object.__new__(cls)
            sizes = [dim for dim in fields.get("dims") or () if isinstance(dim, Size)]
            variables = [variable for size in sizes for variable in size.variables()]
            variables += [variable for part in parts for variable in part.variables]
            vars(fresh).update(fields, parts=parts, variables=tuple(dict.fromkeys(variables)))
            found = cast(Self, _interned.setdefault(key, fresh))
        return found

    def with_parts(self, parts: Sequence["Type"]) -> "Type":
        return self

    def is_base_of(self, derived: "Type") -> bool:
        """Whether every value of type `derived` also has this type."""
        return join(self, derived) is self


class AnyType(Type):
    """The type of every value."""

    def __new__(cls) -> Self:
        return cls._intern()


class ShapedType(Type):
    """A tensor or a shape. `dims` is None unless every size is known, at least by a formula."""

    dims: Shape | None
    ndim: int
    dtype: str | None = None

    def with_dims(self, dims: Iterable[Dim] | None, ndim: int = UNKNOWN_RANK) -> Self:
        return self._intern(**_extent(dims, ndim), dtype=self.dtype)


def _extent(sizes: Any, ndim: int) -> dict[str, Any]:
    known = getattr(sizes, "ty", None)
    if isinstance(known, ShapeType):
        sizes, ndim = known.dims, known.ndim if ndim == UNKNOWN_RANK else ndim
    if sizes is None:
        return {"dims": None, "ndim": int(ndim)}
    if known is not None and not isinstance(known, ShapeType):
        raise TypeMismatch(f"expected a shape, got a value of type {known}")
    if isinstance(sizes, str) or not isinstance(sizes, Iterable):
        raise TypeMismatch(f"expected a shape as a list or a tuple, got {sizes!r}")
    dims = tuple(map(as_size, sizes))
    if ndim not in (UNKNOWN_RANK, len(dims)):
        raise TypeMismatch(f"shape {dims} does not have rank {ndim}")
    if any(isinstance(dim, int) and dim < 0 for dim in dims):
        raise TypeMismatch(f"shape {dims}: expected sizes of 0 or more")
    return {"dims": None if ANY in dims else dims, "ndim": len(dims)}


def optional_dtype(dtype: Any) -> str | None:
    """A dtype in its canonical spelling, or None for any of the ways to leave it unset."""
    unset = dtype is None or (isinstance(dtype, str) and dtype in ("", "void"))
    return None if unset else canonical_dtype(dtype)


class TensorType(ShapedType):
    """A tensor. An unknown shape or dtype is None, and an unknown rank is -1."""

    vdevice = None

    def __new__(
        cls,
        shape: Any = None,
        dtype: Any = "float32",
        vdevice: object = None,
        ndim: int = UNKNOWN_RANK,
    ) -> Self:
        return cls._intern(**_extent(shape, ndim), dtype=optional_dtype(dtype))

    @property
    def shape(self) -> Any:
        """The sizes as a `ShapeExpr`, or None."""
        return None if self.dims is None else hooks.shape_literal(self.dims)


class ShapeType(ShapedType):
    """A shape, as a value."""

    def __new__(cls, values: Any = None, ndim: int = UNKNOWN_RANK) -> Self:
        return cls._intern(**_extent(values, ndim), dtype=None)

    @property
    def values(self) -> Shape | None:
        return self.dims


class TupleType(Type):
    fields: tuple[Type, ...]

    def __new__(cls, fields: Iterable[Any]) -> Self:
        parts = tuple(map(as_type, fields))
        return cls._intern(parts, fields=parts)

    def with_parts(self, parts: Sequence[Type]) -> Type:
        return TupleType(parts)


class FuncType(Type):
    """A function. A call gives values to the size variables of `params`."""

    params: tuple[Type, ...]
    ret: Type
    purity: bool

    def __new__(cls, params: Iterable[Any], ret: Any, purity: bool = True) -> Self:
        parts = (*map(as_type, params), as_type(ret))
        return cls._intern(parts, params=parts[:-1], ret=parts[-1], purity=bool(purity))

    def with_parts(self, parts: Sequence[Type]) -> Type:
        return FuncType(parts[:-1], parts[-1], self.purity)


def as_type(value: Any) -> Type:
    """`value` as a type. A constructor that was not called, as in `x: R.Tensor`, is called."""
    made = value() if callable(value) and not isinstance(value, Node) else value
    if not isinstance(made, Type):
        raise TypeMismatch(f"expected a type, such as R.Tensor(shape, dtype), got {value!r}")
    return made


# Size variables


def substitute_sizes(root: Type, values: Mapping[Size, Dim]) -> Type:
    """`root` with size variables replaced. A shape that gets an `ANY` keeps only its rank."""
    done: dict[Type, Type] = {}

    def visit(part: Type) -> Task[Type]:
        if part not in done and any(variable in values for variable in part.variables):
            if isinstance(part, ShapedType):
                done[part] = part.with_dims([substitute(dim, values) for dim in part.dims or ()])
            else:
                done[part] = part.with_parts((yield from each(visit, part.parts)))
        return done.get(part, part)

    return run(visit(root)) if root.variables and values else root


def forget_sizes(root: Type, known: Iterable[Size]) -> Type:
    """`root` without the shapes that need a size variable outside `known`."""
    return substitute_sizes(root, dict.fromkeys(set(root.variables).difference(known), ANY))


def match_sizes(patterns: Sequence[Type], actuals: Sequence[Type]) -> dict[Size, Dim]:
    """What each size variable of `patterns` stands for in `actuals`; `ANY` where that is open."""
    found: dict[Size, Dim] = {}
    for pattern, actual in _aligned(TupleType(patterns), TupleType(actuals)):
        if isinstance(pattern, ShapedType) and isinstance(actual, ShapedType):
            for dim, value in zip(pattern.dims or (), actual.dims or (), strict=False):
                if isinstance(dim, Size) and dim.is_variable:
                    found.setdefault(dim, value)
    return {variable: ANY for pattern in patterns for variable in pattern.variables} | found


# Comparing


def each(visit: Callable[..., Task[Any]], *sequences: Iterable[Any]) -> Task[list[Any]]:
    """`map` for tasks."""
    results = []
    for items in zip(*sequences, strict=True):
        results.append((yield visit(*items)))
    return results


def _alike(left: Type, right: Type) -> bool:
    return type(left) is type(right) and len(left.parts) == len(right.parts)


def _aligned(left: Type, right: Type) -> list[tuple[Type, Type]]:
    """The distinct pairs of types that stand at the same place in two types, outermost first."""
    pairs: dict[tuple[Type, Type], None] = {}
    pending = [(left, right)]
    while pending:
        pair = a, b = pending.pop()
        if pair not in pairs and _alike(a, b):
            pending += reversed(list(zip(a.parts, b.parts, strict=True)))
        pairs[pair] = None
    return list(pairs)


def conflict(left: Type, right: Type) -> bool:
    """Whether no value can have both types."""

    def clash(a: Type, b: Type) -> bool:
        if not (isinstance(a, ShapedType) and isinstance(b, ShapedType) and _alike(a, b)):
            return not (_alike(a, b) or isinstance(a, AnyType) or isinstance(b, AnyType))
        return (
            (a.dtype != b.dtype and None not in (a.dtype, b.dtype))
            or (a.ndim != b.ndim and UNKNOWN_RANK not in (a.ndim, b.ndim))
            or any(map(provably_differ, a.dims or (), b.dims or ()))
        )

    return left is not right and any(clash(a, b) for a, b in _aligned(left, right))


def join(left: Type, right: Type) -> Type:
    """The most precise type that covers both."""
    done: dict[tuple[Type, Type], Type] = {}

    def visit(a: Type, b: Type) -> Task[Type]:
        if a is b or not _alike(a, b):
            return a if a is b else AnyType()
        if isinstance(a, ShapedType) and isinstance(b, ShapedType):
            shared = a if a.dtype == b.dtype else TensorType(dtype=None)
            ndim = a.ndim if a.ndim == b.ndim else UNKNOWN_RANK
            return shared.with_dims(a.dims if a.dims == b.dims else None, ndim)
        if (a, b) not in done:
            done[a, b] = a.with_parts((yield from each(visit, a.parts, b.parts)))
        return done[a, b]

    return run(visit(left, right))


def leaves(root: Type) -> list[Type]:
    """The distinct types in `root` that are not tuples."""
    return [part for part, _ in _aligned(root, root) if not isinstance(part, TupleType)]


def result_of_call(callee: Type, operands: Sequence[Type], name: str) -> Type:
    if not isinstance(callee, FuncType):
        raise TypeMismatch(f"cannot call {name}, whose type is {callee}")
    if len(operands) != len(callee.params):
        raise TypeMismatch(f"{name}: expected {len(callee.params)} arguments, got {len(operands)}")
    sizes = match_sizes(callee.params, operands)
    for position, (param, operand) in enumerate(zip(callee.params, operands, strict=True), 1):
        expected = substitute_sizes(param, sizes)
        if conflict(expected, operand):
            raise TypeMismatch(f"{name}: argument {position}: expected {expected}, got {operand}")
    return substitute_sizes(callee.ret, sizes)
