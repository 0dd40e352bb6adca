"""The types of the IR. They are immutable and compare structurally.

Composite types are interned: building one twice gives the same object. So equality and hashing
take constant time however deep or shared a type is, except under a polymorphic function type,
where the names of the type parameters must be ignored.
"""

import threading
from collections.abc import Iterable, Sequence
from enum import IntEnum
from typing import TYPE_CHECKING, Any, Self, cast
from weakref import WeakValueDictionary

from relaylite.ir import hooks
from relaylite.ir.dims import ANY, Shape, ShapeLike, as_shape, is_static
from relaylite.ir.dtypes import canonical_dtype, is_float
from relaylite.ir.errors import RelayError
from relaylite.ir.node import Items, Node

if TYPE_CHECKING:
    from relaylite.ir.expr import Constructor


class Kind(IntEnum):
    """What a type-level name stands for."""

    Type = 0
    ShapeVar = 1
    BaseType = 2
    Shape = 3
    Constraint = 4
    AdtHandle = 5
    TypeData = 6


_interned: WeakValueDictionary[tuple[object, ...], Any] = WeakValueDictionary()
_interning = threading.RLock()


class Type(Node):
    """The base of all types.

    `parts` lists the types directly inside. `is_ground` says that no type variable and no
    incomplete type occurs at any depth, so that substitution can skip the type.
    """

    __slots__ = ("parts", "is_ground", "_unique", "_hash")
    span = None
    parts: tuple["Type", ...]
    is_ground: bool
    _unique: bool
    _hash: int

    def _start(self, parts: tuple["Type", ...], *, unique: bool = True) -> None:
        for part in parts:
            if not isinstance(part, Type):
                raise TypeError(f"{type(self).__name__}: expected a type, got {part!r}")
        self.parts = parts
        self.is_ground = all(part.is_ground for part in parts)
        self._unique = unique and all(part._unique for part in parts)
        self._hash = id(self) if self._unique else hash((type(self), len(parts)))

    @classmethod
    def _intern(cls, key: tuple[object, ...], parts: tuple["Type", ...], **fields: Any) -> Self:
        key = (cls, *key, *map(id, parts))
        found: Self | None = _interned.get(key)
        if found is None:
            fresh = object.__new__(cls)
            fresh._start(parts, unique=not fields.get("type_params"))
            for name, value in fields.items():
                setattr(fresh, name, value)
            with _interning:
                found = cast(Self, _interned.setdefault(key, fresh))
        return found

    def __eq__(self, other: object) -> bool:
        if self is other:
            return True
        if not isinstance(other, Type) or self._unique or other._unique:
            return False
        return hooks.types_equal(self, other)

    def __hash__(self) -> int:
        return self._hash

    def __call__(self, *args: "Type") -> "TypeCall":
        return TypeCall(self, args)


class TensorType(Type):
    """A tensor of one dtype and a known rank. A scalar has rank 0."""

    __slots__ = ("shape", "dtype")
    shape: Shape
    dtype: str

    def __new__(cls, shape: ShapeLike, dtype: Any = "float32") -> Self:
        dims, name = as_shape(shape), canonical_dtype(dtype)
        return cls._intern((dims, name), (), shape=dims, dtype=name)

    @property
    def concrete_shape(self) -> tuple[int, ...]:
        if not is_static(self.shape):
            raise TypeError(f"{self} has a dimension that is known only at run time")
        return tuple(int(dim) for dim in self.shape if isinstance(dim, int))


class TupleType(Type):
    __slots__ = ("fields",)
    fields: tuple[Type, ...]

    def __new__(cls, fields: Iterable[Type]) -> Self:
        parts = Items(fields)
        return cls._intern((), parts, fields=parts)


class RefType(Type):
    """A mutable cell."""

    __slots__ = ("value",)
    value: Type

    def __new__(cls, value: Type) -> Self:
        return cls._intern((), (value,), value=value)


class FuncType(Type):
    """A function, polymorphic in `type_params`. A result of None stands for the empty tuple."""

    __slots__ = ("arg_types", "ret_type", "type_params", "type_constraints")
    arg_types: tuple[Type, ...]
    ret_type: Type
    type_params: tuple["TypeVar", ...]
    type_constraints: tuple[Type, ...]

    def __new__(
        cls,
        arg_types: Iterable[Type],
        ret_type: Type | None,
        type_params: Iterable["TypeVar"] | None = None,
        type_constraints: Iterable[Type] | None = None,
    ) -> Self:
        args, params = Items(arg_types), Items(type_params or ())
        constraints = Items(type_constraints or ())
        ret_type = UNIT if ret_type is None else ret_type
        return cls._intern(
            (len(params), len(args)),
            (*params, *args, ret_type, *constraints),
            arg_types=args,
            ret_type=ret_type,
            type_params=params,
            type_constraints=constraints,
        )


class TypeCall(Type):
    """An algebraic data type applied to its arguments, such as `List[int32]`."""

    __slots__ = ("func", "args")
    func: Type
    args: tuple[Type, ...]

    def __new__(cls, func: Type, args: Iterable[Type]) -> Self:
        arguments = Items(args)
        return cls._intern((), (func, *arguments), func=func, args=arguments)


class TypeVar(Type):
    """A type parameter. It equals only itself."""

    __slots__ = ("name_hint", "kind")

    def __init__(self, name_hint: str, kind: int = Kind.Type) -> None:
        self._start(())
        self.is_ground = False
        self.name_hint = name_hint
        self.kind = Kind(kind)


class GlobalTypeVar(Type):
    """The name of an algebraic data type. `definition` is set when the type enters a module."""

    __slots__ = ("name_hint", "kind", "definition")

    def __init__(self, name_hint: str, kind: int = Kind.AdtHandle) -> None:
        self._start(())
        self.name_hint = name_hint
        self.kind = Kind(kind)
        self.definition: TypeData | None = None


class IncompleteType(Type):
    """A type left for inference to find. It equals only itself."""

    __slots__ = ("kind",)

    def __init__(self, kind: int = Kind.Type) -> None:
        self._start(())
        self.is_ground = False
        self.kind = Kind(kind)


class TypeRelation(Type):
    """A constraint listed by a function type. It is compared and saved, but never solved."""

    __slots__ = ("func", "args", "num_inputs", "attrs")

    def __init__(self, func: Any, args: Iterable[Type], num_inputs: int, attrs: Any) -> None:
        self.func = func
        self.args: tuple[Type, ...] = Items(args)
        self.num_inputs = num_inputs
        self.attrs = attrs
        self._start(self.args, unique=False)


class TypeData(Type):
    """The definition of an algebraic data type."""

    __slots__ = ("header", "type_vars", "constructors")

    def __init__(
        self,
        header: GlobalTypeVar,
        type_vars: Iterable[TypeVar],
        constructors: Iterable["Constructor"],
    ) -> None:
        self.header = header
        self.type_vars: tuple[TypeVar, ...] = Items(type_vars)
        self.constructors: tuple[Constructor, ...] = Items(constructors)
        self._start((header, *self.type_vars), unique=False)


def scalar_type(dtype: Any) -> TensorType:
    return TensorType((), dtype)


def is_float_tensor(of: Type | None) -> bool:
    return isinstance(of, TensorType) and is_float(of.dtype)


def with_any_sizes(of: Type) -> Type:
    """A tensor type with its rank and dtype alone. Any other type stays as it is."""
    return TensorType([ANY] * len(of.shape), of.dtype) if isinstance(of, TensorType) else of


def bundle_type(types: Sequence[Type]) -> Type:
    """The type of several values that travel as one: a tuple, unless there is just one."""
    return types[0] if len(types) == 1 else TupleType(types)


def definition_of(adt: Type) -> TypeData:
    """The definition behind `Name` or `Name[...]`."""
    header = adt.func if isinstance(adt, TypeCall) else adt
    if not isinstance(header, GlobalTypeVar) or header.definition is None:
        raise RelayError(f"type {header} is not defined in any module")
    return header.definition


UNIT = TupleType(())
