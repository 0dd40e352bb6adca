"""How the values of each type look in Python.

A *form* takes apart, checks and puts together one level of the values of one type. The form of
`List[(int32, Tree)]` splits a list into its items, and gives the form of a pair for each; that
one splits a tuple, and so on down to tensors. crossing.py does the walking.

A *spelling* has a form for every type. All take the same values in, and differ in what they give
back: `Spelling` gives `NDArray` and `ADT`, its subclass in api/ plain Python. A new kind of
Python value needs a new form, or a new `Case` of one, and nothing in the executors.
"""

import builtins
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial
from itertools import repeat
from operator import attrgetter
from typing import Any

import numpy as np

from relaylite.infer.diagnostics import counted, describe
from relaylite.infer.solver import Mismatch, Solver
from relaylite.ir import types
from relaylite.ir.errors import ArgumentError
from relaylite.ir.expr import Constructor
from relaylite.ir.module import IRModule
from relaylite.ir.tensor import Array, NDArray
from relaylite.ir.type_traversal import field_types, type_post_order
from relaylite.ir.types import FuncType, GlobalTypeVar, RefType, TensorType, Type, definition_of
from relaylite.runtime.arguments import as_tensor, mismatch, tensor_type_of, tuple_fields
from relaylite.runtime.values import ADT, Closure, ConstructorValue, Named, RefValue, tuple_object

#: Makes a Python value from the list of its fields.
Build = Callable[[list[Any]], Any]
#: The fields of a value, or None if it is another case.
Read = Callable[[Any], Sequence[Any] | None]
_NUMBERS = {"bool": bool, "int32": int, "int64": int, "float32": float, "float64": float}


class Form:
    """The base of all forms. By itself, that of an open type: each value speaks for itself."""

    is_tensor = has_fields = False

    def __init__(self, declared: Type) -> None:
        self.type = declared
        #: Added to a value's identity, it makes a key for that value in this form.
        self.salt = id(self) << 64
        #: Forms of one key lay a value out alike.
        self.key: object = declared
        self.converters: Any = None  # the VM's own

    def fitting(self, value: Any) -> "Form":
        """This form or, if its type is open, the one that `value` has by itself."""
        if type(self) is not Form:
            return self
        if isinstance(value, ADT | tuple | RefValue):
            return ANY_REFERENCE if isinstance(value, RefValue) else ANY_RECORD
        return ANY_FUNCTION if isinstance(value, Closure) else TensorForm(tensor_type_of(value))

    def refusal(self, value: Any, advice: str = "") -> ArgumentError:
        return mismatch(self.type, value, advice)


UNTYPED = Form(types.IncompleteType())


class TensorForm(Form):
    type: TensorType
    is_tensor = True
    #: An executor may take an array of these classes without `take`, if it plainly fits.
    classes: tuple[builtins.type, ...] = (np.ndarray, NDArray)

    def __init__(self, declared: TensorType) -> None:
        super().__init__(declared)
        #: The class of the Python numbers that an executor may take without `take`, if any.
        self.number: type | None = None if declared.shape else _NUMBERS.get(declared.dtype)

    def take(self, value: Any) -> Array:
        """`value` as a C-ordered array of this type, copied only if it must be."""
        return as_tensor(value, self.type)

    def give(self, array: Array) -> Any:
        """What the caller gets for an array that is theirs to keep."""
        return NDArray._unchecked(array, self.type.dtype)


class PostponedForm(Form):
    """Takes a `cls`, and `convert` makes it a value of `form`. That has an effect, such as a
    random draw, so it waits until all the arguments are known to fit."""

    cls: type
    convert: Callable[[Any], Any]
    form: TensorForm


class ReferenceForm(Form):
    def __init__(self, declared: Type, content: Callable[[], Form]) -> None:
        super().__init__(declared)
        self.content = content


class FunctionForm(Form):
    def take(self, value: Any) -> Any:
        """`value`, checked if it is a closure. What else may pass is up to the executor."""
        if isinstance(value, Closure) and isinstance(self.type, FuncType):
            try:
                Solver().unify(self.type, value.checked_type)
            except Mismatch:
                got = describe(value.checked_type)
                raise ArgumentError(f"expected {describe(self.type)}, got {got}") from None
        return value

    def give(self, closure: Closure) -> Any:
        return closure


class Case:
    """A tuple or one constructor. `fields` is called on first use, so types can be recursive."""

    def __init__(
        self,
        fields: Callable[[], Iterable[Form]],
        build: Build,
        constructor: Constructor | None = None,
    ) -> None:
        self._fields, self.build, self.constructor = fields, build, constructor
        self.tag = constructor.tag if constructor else 0

    @cached_property
    def forms(self) -> Any:
        return tuple(self._fields())

    def step(self, position: int) -> str:
        """How Python gets from a value to a field, for the paths in errors."""
        return f".fields[{position}]" if self.constructor else f"[{position}]"


class Items(Case):
    """Any number of fields of one form. With `chain`, `Cons` and `Nil`, they make a `List`."""

    def __init__(self, item: Form, build: Build, chain: tuple[Case, Case] | None = None) -> None:
        super().__init__(tuple, build)
        self.forms, self.chain = repeat(item), chain


class RecordForm(Form):
    """The form of values with fields."""

    has_fields = True
    #: Whether what the program shared comes out as one object.
    is_shared = True

    def __init__(self, declared: Type, *cases: Case) -> None:
        super().__init__(declared)
        self._by_tag = {case.tag: case for case in cases}
        self._by_name = {case.constructor.name_hint: case for case in cases if case.constructor}

    def split(self, value: Any) -> tuple[Case, Sequence[Any]]:
        """Which case `value` is, and its fields, of which there is the right number."""
        raise NotImplementedError

    def reader(self, cls: type) -> tuple[Case, Read] | None:
        """The usual case for values of a class, and what gives their fields, unchecked."""
        return None

    def case(self, tag: int) -> Case:
        """The case that rebuilds a result with this tag."""
        return self._by_tag[tag]

    @cached_property
    def is_only_data(self) -> bool:
        """Whether no value of the type can hold a reference or a function."""
        waiting, seen = [self.type], set()
        while waiting:
            for part in type_post_order(waiting.pop()):
                if isinstance(part, RefType | FuncType | types.IncompleteType):
                    return False
                if isinstance(part, GlobalTypeVar) and part not in seen:
                    seen.add(part)
                    waiting += [t for case in definition_of(part).constructors for t in case.inputs]
        return True


class TupleForm(RecordForm):
    def reader(self, cls: type) -> tuple[Case, Read] | None:
        return (self._by_tag[0], tuple) if cls is tuple else None

    def split(self, value: Any) -> tuple[Case, Sequence[Any]]:
        case, fields = self._by_tag[0], value if type(value) is tuple else tuple_fields(value)
        if fields is None or len(fields) != len(case.forms):
            raise self.refusal(value)
        return case, fields


class DataForm(RecordForm):
    def reader(self, cls: type) -> tuple[Case, Read] | None:
        case = self._by_name.get(cls.name) if issubclass(cls, Named) else None
        return (case, attrgetter("_fields")) if case else None

    def split(self, value: Any) -> tuple[Case, Sequence[Any]]:
        if isinstance(value, Named):
            case, fields = self._by_name.get(value.name), value._fields
            if case is None:
                known = "a Python list" if isinstance(self, ListForm) else ", ".join(self._by_name)
                raise self.refusal(value, f"give {known}")
        elif isinstance(value, ADT):
            named = value.constructor
            case, fields = self._by_tag.get(named.tag if named else value.tag), value.fields
            if case is None or (named and self._by_name.get(named.name_hint) is not case):
                raise self.refusal(value)
        else:
            raise self.refusal(value)
        if len(fields) != len(case.forms):
            assert case.constructor is not None
            expected = counted(len(case.forms), "field")
            raise ArgumentError(f"{case.constructor.name_hint} has {expected}, got {len(fields)}")
        return case, fields


class ListForm(DataForm):
    """Also takes a list, or an array for its rows. With `build`, a result is not left a chain."""

    def __init__(self, declared: Type, cons: Case, nil: Case, build: Build | None) -> None:
        super().__init__(declared, cons, nil)
        self.is_shared = build is None  # Each list is the caller's own.
        self._chain, self._build = (cons, nil), build

    @cached_property
    def _items(self) -> Items:
        return Items(self._chain[0].forms[0], self._build or list, self._chain)

    def reader(self, cls: type) -> tuple[Case, Read] | None:
        return (self._items, list) if cls is list else super().reader(cls)

    def split(self, value: Any) -> tuple[Case, Sequence[Any]]:
        if isinstance(value, list):
            return self._items, value
        if isinstance(value, np.ndarray | NDArray) and value.shape:
            return self._items, list(np.asarray(value))
        return super().split(value)

    def case(self, tag: int) -> Case:
        return self._items if self._build else super().case(tag)


class _UntypedRecord(RecordForm):
    def split(self, value: Any) -> tuple[Case, Sequence[Any]]:
        is_adt = isinstance(value, ADT)
        case = self.case(value.tag if is_adt else 0)
        case.constructor = value.constructor if is_adt else None
        return case, tuple(value)

    def case(self, tag: int) -> Case:
        case = Items(UNTYPED, partial(ADT, tag))
        case.tag = tag
        return case


#: The forms of what only a closure can see, or what polymorphic code only hands on.
ANY_RECORD = _UntypedRecord(UNTYPED.type)
ANY_REFERENCE = ReferenceForm(UNTYPED.type, lambda: UNTYPED)
ANY_FUNCTION = FunctionForm(UNTYPED.type)


def list_constructors(data: types.TypeData) -> tuple[Constructor, Constructor] | None:
    """`Cons` and `Nil`, if `data` is called List and is one. A module may have its own copy."""
    if data.header.name_hint.lower() != "list" or len(data.constructors) != 2:
        return None
    nil, cons = sorted(data.constructors, key=lambda constructor: len(constructor.inputs))
    if nil.inputs or len(cons.inputs) != 2:
        return None
    is_tail = cons.inputs[1] in (data.header, data.header(*data.type_vars))
    return (cons, nil) if is_tail else None


class Spelling:
    """The forms of one module's types, each made once. This class gives the executors' values."""

    tensor_form, function_form = TensorForm, FunctionForm
    build_tuple: Build = staticmethod(tuple_object)
    #: Without it, a `List` comes out as its constructors, and a list of no known type is a tuple.
    build_list: Build | None = None

    def __init__(self, mod: IRModule) -> None:
        self.mod = mod
        self._forms: dict[Type, Form] = {}

    def builder(self, constructor: Constructor) -> Build:
        return partial(ConstructorValue, constructor.tag, constructor=constructor)

    def signature(self, declared: FuncType) -> tuple[Sequence[Form], Form]:
        """The forms of a function's parameters and of its result."""
        return [*map(self.form, declared.arg_types)], self.form(declared.ret_type)

    def form(self, declared: Type) -> Form:
        return self._forms.get(declared) or self._forms.setdefault(declared, self._new(declared))

    def _new(self, declared: Type) -> Form:
        if isinstance(declared, TensorType):
            return self.tensor_form(declared)
        if isinstance(declared, types.TupleType):
            fields = partial(map, self.form, declared.parts)
            return TupleForm(declared, Case(fields, self.build_tuple))
        if isinstance(declared, FuncType):
            return self.function_form(declared)
        if isinstance(declared, RefType):  # A reference holds the executors' values.
            inner = self if type(self) is Spelling else Spelling(self.mod)
            return ReferenceForm(declared, lambda: inner.form(declared.parts[0]))
        if not isinstance(declared, types.TypeCall | GlobalTypeVar):
            return Form(declared)
        data = definition_of(declared)
        if chain := list_constructors(data):
            cons, nil = (self._case(constructor, declared) for constructor in chain)
            return ListForm(declared, cons, nil, self.build_list)
        return DataForm(declared, *(self._case(each, declared) for each in data.constructors))

    def _case(self, constructor: Constructor, adt: Type) -> Case:
        build = self.builder(constructor)
        return Case(lambda: map(self.form, field_types(constructor, adt)), build, constructor)
