"""The types of the output, and the twins of the globals and data types that changed.

Twins get names that nothing in the module has, so those of an earlier run are never reused or
replaced. The module is left alone until `commit`.
"""

from collections.abc import Callable

from relaylite.ir.expr import Constructor, Function, GlobalVar
from relaylite.ir.module import IRModule
from relaylite.ir.types import GlobalTypeVar, Type, TypeCall, TypeData, TypeVar
from relaylite.passes.autodiff.activity import Activity
from relaylite.passes.autodiff.flow_graph import DataType
from relaylite.passes.autodiff.forms import Form, Leaf, fold_shared, over_parts
from relaylite.passes.flat.data import Names


class Twins:
    def __init__(self, activity: Activity, suffix: str, box_type: Callable[[Leaf], Type]) -> None:
        self._activity = activity
        self._suffix = suffix
        self._box_type = box_type
        self._types: dict[Form, Type] = {}
        self._functions: dict[GlobalVar, Function] = {}
        # Without a module, a twin type is known only through its header.
        self._mod = mod = activity.program.mod or IRModule()
        taken = {var.name_hint for var in mod.get_global_vars()}
        for data in (*mod.type_definitions.values(), *(t.data for t in self._data_types())):
            taken.add(data.header.name_hint)
            taken.update(constructor.name_hint for constructor in data.constructors)
        self._names = Names(taken)
        self._globals = {
            name: GlobalVar(self._name(name))
            for name, body in activity.globals.items()
            if body.changed
        }
        self._headers = {
            data_type: GlobalTypeVar(self._name(data_type.data.header.name_hint))
            for data_type in self._data_types()
            if data_type.changed
        }
        self._data = {data_type: self._twin_data(data_type) for data_type in self._headers}

    def _data_types(self) -> list[DataType]:
        return list(self._activity.data_types.values())

    def _name(self, original: str) -> str:
        return self._names.fresh(original + self._suffix)

    def _twin_data(self, data_type: DataType) -> TypeData:
        header = self._headers[data_type]
        constructors = [
            Constructor(self._name(original.name_hint), map(self.type_of, fields), header)
            for original, fields in zip(data_type.data.constructors, data_type.fields, strict=True)
        ]
        return TypeData(header, data_type.data.type_vars, constructors)

    def type_of(self, form: Form) -> Type:
        """The type that values of this form have in the output."""
        known = self._types
        return known.get(form) or fold_shared(form, lambda part: part.parts, self._type_over, known)

    def _type_over(self, form: Form, parts: list[Type]) -> Type:
        if isinstance(form, Leaf) and form.active:
            return self._box_type(form)
        data_type = self._activity.data_type(form.type)
        if data_type is not None and data_type.changed:
            return TypeCall(self._headers[data_type], parts)
        if all(new is old.type for new, old in zip(parts, form.parts, strict=True)):
            return form.type
        return over_parts(form.type, parts)

    def variable(self, like: TypeVar) -> Form:
        """The form of a new type variable, for which the output has another."""
        form = Form(TypeVar(like.name_hint, like.kind))
        self._types[form] = TypeVar(like.name_hint + self._suffix, like.kind)
        return form

    def global_var(self, original: GlobalVar) -> GlobalVar:
        return self._globals.get(original.name_hint, original)

    def constructor(self, original: Constructor) -> Constructor:
        data_type = self._activity.data_types[original.belong_to.name_hint]
        if not data_type.changed:
            return original
        return self._data[data_type].constructors[data_type.positions[original.name_hint]]

    def define(self, original: str, twin: Function) -> None:
        self._functions[self._globals[original]] = twin

    def commit(self) -> None:
        for data in self._data.values():
            self._mod[data.header] = data
        for var, function in self._functions.items():
            self._mod.define(var, function)
