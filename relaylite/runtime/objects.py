"""Forms for a user's own classes, which the Python front end picks from example values.

The IR knows only tensors, tuples and data types, so here the form decides the type. With

    tree = OneOf(tree_type)
    tree.add(Record(Leaf, ["word"], [Number("int64", weak=True)]), leaf_constructor)
    tree.add(Record(Branch, ["left", "right"], [tree, tree]), branch_constructor)

`Branch(Leaf(1), Leaf(2))` goes in as a value of `tree_type`, and comes out as those classes again.
These forms take exactly the classes that they name. So laying a value out is also the test of
whether the code that was compiled for earlier values suits it.
"""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from enum import Enum
from functools import lru_cache
from operator import attrgetter, itemgetter
from types import SimpleNamespace
from typing import Any

import numpy as np

from relaylite.infer.diagnostics import describe
from relaylite.infer.solver import Mismatch, Solver
from relaylite.ir import tensor
from relaylite.ir.errors import ArgumentError, RelayError
from relaylite.ir.expr import Constructor
from relaylite.ir.module import IRModule
from relaylite.ir.node import Node
from relaylite.ir.types import UNIT, FuncType, TensorType, TupleType, Type
from relaylite.prelude.libraries import library
from relaylite.runtime.arguments import as_tensor, mismatch
from relaylite.runtime.crossing import Place
from relaylite.runtime.executor import CompiledFunction
from relaylite.runtime.forms import (
    Build,
    Case,
    Form,
    Items,
    PostponedForm,
    Read,
    RecordForm,
    Spelling,
    TensorForm,
)
from relaylite.runtime.reference import Copying
from relaylite.runtime.values import Closure, Immutable, Named, RefValue, Snapshot

_PYTHON_NUMBERS = {"bool": (bool,), "int64": (bool, int), "float64": (bool, int, float)}
#: Their attributes are no parts of a value.
_OPAQUE = (type, Enum, Node, Immutable, Named, RefValue, Closure, int, float, str, list, set)
_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8


def members(value: Any) -> tuple[tuple[Any, ...], Sequence[Any]] | None:
    """The keys and the fields of a dict, a NamedTuple, a dataclass or a plain object."""
    if isinstance(value, dict):
        return tuple(value), tuple(value.values())
    if isinstance(value, tuple):
        return (value._fields, value) if hasattr(value, "_fields") else None
    cls: Any = type(value)
    names = _declared_attributes(cls)
    if names is None:
        return None
    own = getattr(value, "__dict__", {})
    if tuple(own) == names:
        return names, tuple(own.values())
    # A slot may be empty, and `__post_init__` may have added attributes.
    names = tuple(dict.fromkeys([*(name for name in names if hasattr(value, name)), *own]))
    return names, [getattr(value, name) for name in names]


@lru_cache(maxsize=1024)
def _declared_attributes(cls: type) -> tuple[str, ...] | None:
    """A dataclass's fields or another class's slots. None if instances are more than attributes."""
    if cls is SimpleNamespace:
        return ()
    is_written_in_python = all(
        base.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) == _HEAP_TYPE for base in cls.__mro__[:-1]
    )
    if cls is object or not is_written_in_python or issubclass(cls, _OPAQUE):
        return None
    if dataclasses.is_dataclass(cls):
        return tuple(field.name for field in dataclasses.fields(cls))
    if cls.__new__ is not object.__new__ or hasattr(cls, "__dlpack__"):
        return None
    if cls.__module__.startswith(("relaylite.api.", "relaylite.runtime.")):
        return None
    slots = (found for base in cls.__mro__ for found in vars(base).values())
    return tuple(slot.__name__ for slot in slots if type(slot).__name__ == "member_descriptor")


@lru_cache(maxsize=1024)
def builder(cls: Any, keys: tuple[Any, ...]) -> Build:
    """The opposite of `members`. No `__init__` runs: the fields are already what it made."""
    if cls in (tuple, list):
        return tuple if cls is tuple else list
    if cls is dict:
        return lambda fields: dict(zip(keys, fields, strict=True))
    if issubclass(cls, tuple):
        return lambda fields: tuple.__new__(cls, fields)
    make = cls if issubclass(cls, dict | SimpleNamespace) else None
    assign = cls.__setitem__ if issubclass(cls, dict) else object.__setattr__

    def build(fields: list[Any]) -> Any:
        made: Any = make() if make else object.__new__(cls)
        for key, field in zip(keys, fields, strict=True):
            assign(made, key, field)
        return made

    return build


class EitherFloat(np.float64):
    """A float64 that suits a Python float's form as well as NumPy's, as a cotangent must."""


class Array(TensorForm):
    """A NumPy array of one dtype and rank."""

    def __init__(self, declared: TensorType) -> None:
        super().__init__(declared)
        self.classes = (np.ndarray,)
        self.number = None

    def take(self, value: Any) -> tensor.Array:
        if type(value) not in self.classes and type(value) is not EitherFloat:
            if isinstance(value, Snapshot):
                return self.take(value._value)
            raise self.refusal(value)
        return as_tensor(value, self.type)

    def give(self, array: tensor.Array) -> Any:
        return array

    def suits(self, value: Any) -> bool:
        return bool(value.ndim == len(self.type.shape) and value.dtype == self.type.dtype)


class Number(Array):
    """A scalar of one of `classes`. It comes out as a Python number if `weak`, else as NumPy's."""

    def __init__(self, dtype: str, weak: bool, classes: Iterable[type] | None = None) -> None:
        super().__init__(TensorType((), dtype))
        self.weak = weak
        usual = (np.dtype(dtype).type, *_PYTHON_NUMBERS.get(dtype, ()))
        self.classes = usual if classes is None else tuple(classes)
        self.number = next((c for c in self.classes if c is TensorForm(self.type).number), None)

    def give(self, array: tensor.Array) -> Any:
        return array.item() if self.weak else array[()]

    def suits(self, value: Any) -> bool:
        return True


class _ByClass(RecordForm):
    """Finds a value's case by its class."""

    def __init__(self, declared: Type) -> None:
        super().__init__(declared)
        self.key = self
        self._readers: dict[type, list[tuple[Case, Read]]] = {}

    def _accept(self, cls: type, case: Case, read: Read) -> None:
        self._by_tag[case.tag] = case
        self._readers.setdefault(cls, []).append((case, read))

    def reader(self, cls: type) -> tuple[Case, Read] | None:
        return self._readers[cls][0] if cls in self._readers else None

    def split(self, value: Any) -> tuple[Case, Sequence[Any]]:
        for case, read in self._readers.get(type(value), ()):
            try:
                if (fields := read(value)) is not None:
                    return case, fields
            except AttributeError:
                continue
        raise self.refusal(value)

    def refusal(self, value: Any, advice: str = "") -> ArgumentError:
        if type(value) in self._readers:
            return ArgumentError(f"this {type(value).__name__} has other fields than expected")
        return mismatch(" or ".join(cls.__name__ for cls in self._readers) or "nothing", value)


class _Members(Case):
    def __init__(self, record: "Record", constructor: Constructor | None = None) -> None:
        super().__init__(tuple, record.build, constructor)
        self.forms, self._record = record.parts, record

    def step(self, position: int) -> str:
        cls, keys = self._record.cls, self._record.keys
        if cls in (tuple, list):
            return f"[{position}]"
        return f"[{keys[position]!r}]" if issubclass(cls, dict) else f".{keys[position]}"


class Record(_ByClass):
    """A tuple in the IR. In Python a tuple, a list of one length, or whatever has `members`."""

    is_shared = False  # Two results that are equal must not be one dict.

    def __init__(self, cls: type, keys: Iterable[Any] | None, parts: Iterable[Form]) -> None:
        self.cls, self.keys, self.parts = cls, tuple(keys or ()), tuple(parts)
        super().__init__(TupleType(part.type for part in self.parts))
        self.read, self.build = self._reader(), self._builder()
        self._accept(cls, _Members(self), self.read)

    def _builder(self) -> Build:
        return builder(self.cls, self.keys)

    def _reader(self) -> Read:
        cls, keys, count = self.cls, self.keys, len(self.parts)
        if issubclass(cls, tuple | list):
            return lambda value: value if len(value) == count else None
        if issubclass(cls, dict):
            return lambda value: tuple(value.values()) if tuple(value) == keys else None
        if not dataclasses.is_dataclass(cls):
            return lambda value: (
                found[1] if (found := members(value)) and found[0] == keys else None
            )
        if count == 0:
            return lambda value: ()
        read = attrgetter(*keys)
        return read if count > 1 else lambda value: (read(value),)


class Fixed(Record):
    """One value that the code was compiled for, such as None or a string. The IR has `()`."""

    def __init__(self, value: Any) -> None:
        self.value = value
        super().__init__(type(value), (), ())

    def _builder(self) -> Build:
        return lambda fields: self.value

    def _reader(self) -> Read:
        return lambda value: () if value is self.value or value == self.value else None

    def refusal(self, value: Any, advice: str = "") -> ArgumentError:
        return mismatch(repr(self.value), value)


class Listed(_ByClass):
    """A list, which is a `List` of the Prelude."""

    cls, is_shared = list, False

    def __init__(self, item: Form) -> None:
        header, cons, nil = library("prelude.rly").get_type("List")
        super().__init__(header(item.type))
        self.item = item
        chain = Case(tuple, list, cons), Case(tuple, list, nil)
        self._accept(list, Items(item, list, chain), lambda value: value)

    def case(self, tag: int) -> Case:
        return self._by_tag[0]


class _Itself(Case):
    """A constructor whose one field is the whole Python value."""

    def step(self, position: int) -> str:
        return ""


class OneOf(_ByClass):
    """A data type. Its cases are added afterwards, since they may mention it."""

    def add(self, form: Form, constructor: Constructor) -> None:
        """A record's parts are the constructor's fields. Anything else is its one field."""
        if isinstance(form, Record):
            self._accept(form.cls, _Members(form, constructor), form.read)
            return
        case = _Itself(lambda: [form], itemgetter(0), constructor)
        if isinstance(form, Array):
            for cls in form.classes:
                self._accept(cls, case, lambda value: (value,) if form.suits(value) else None)
                if isinstance(form, Number) and _is_exact(cls, form):  # ahead of wider numbers
                    self._readers[cls].insert(0, self._readers[cls].pop())
        else:
            assert isinstance(form, Listed | Converted)
            self._accept(form.cls, case, lambda value: (value,))


def _is_exact(cls: type, form: Number) -> bool:
    return np.dtype(cls) == form.type.dtype and form.weak != issubclass(cls, np.generic)


class Never(_ByClass):
    """No value at all, such as an item of a list that has always been empty."""

    def __init__(self) -> None:
        super().__init__(UNIT)


class Converted(PostponedForm):
    """An argument that `function` turns into a tensor, as a random generator gives a key."""

    def __init__(self, cls: type, function: Callable[[Any], Any], form: TensorForm) -> None:
        super().__init__(form.type)
        self.cls, self.convert, self.form = cls, function, form


class _Given(Spelling):
    def __init__(self, mod: IRModule, params: Sequence[Form], result: Form) -> None:
        super().__init__(mod)
        self._params, self._result = params, result

    def signature(self, declared: FuncType) -> tuple[Sequence[Form], Form]:
        given = FuncType([form.type for form in self._params], self._result.type)
        try:  # Native code would trust the forms.
            Solver().unify(given, declared)
        except Mismatch:
            message = f"forms of {describe(given)} do not suit a {describe(declared)}"
            raise RelayError(message) from None
        return self._params, self._result


def require_fit(params: Sequence[Form], args: Sequence[Any]) -> None:
    """Raise `Misfit` unless a call over these forms would take the arguments."""
    crossing = Copying()
    for number, (form, value) in enumerate(zip(params, args, strict=True), 1):
        crossing.inward(value, form, Place(f"argument {number}", ""))


def bind(
    mod: IRModule, name: str, params: Sequence[Form], result: Form, *, batching: bool = True
) -> CompiledFunction:
    """A function of `mod` over these forms. A call raises `Misfit`, before anything has run, if
    an argument does not suit its form."""
    entry = mod.get_global_var(name)
    return CompiledFunction("vm", mod, entry, {}, batching, lambda m: _Given(m, params, result))
