"""`IRModule`: global functions and algebraic data types, each looked up by name.

A module stores a function as it is given and checks only that it has no free variable. Types
are inferred by passes, or on demand.
"""

import weakref
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Self, cast, overload

from relaylite.ir import hooks
from relaylite.ir.attrs import Attrs, DictAttrs
from relaylite.ir.errors import RelayError
from relaylite.ir.expr import Constructor, Expr, Function, GlobalVar, as_expr
from relaylite.ir.node import Node
from relaylite.ir.traversal import free_vars, rewrite
from relaylite.ir.types import GlobalTypeVar, TypeData

#: A constructor's tag is its type's base plus its position, which takes these low bits.
_POSITION_BITS = 10


class UndefinedName(RelayError, ValueError, KeyError):
    """A module has no function, type or constructor of that name."""

    __str__ = RelayError.__str__


class ListingDict(dict[Any, Any]):
    """A dict whose `items()` can be indexed."""

    def items(self) -> list[tuple[Any, Any]]:  # type: ignore[override]
        return list(super().items())


class ForeignFunction:
    """The base of Relax's functions. A module stores them unchecked, and asks them for the few
    things that differ between the two languages."""

    attrs: DictAttrs

    def global_var(self, name: str, current: GlobalVar | None) -> GlobalVar:
        """The global that stands for this function: `current`, if that still fits."""
        raise NotImplementedError

    def module_script(self, module: "IRModule", show_meta: bool) -> str:
        raise NotImplementedError

    def reduce_module(self, module: "IRModule") -> tuple[Any, ...]:
        """How to pickle a module of such functions."""
        raise NotImplementedError


class IRModule(Node):
    """A program. Unlike a node it is mutable: `mod["main"] = function`."""

    def __init__(
        self,
        functions: Mapping[Any, Expr] | None = None,
        type_definitions: Mapping[Any, TypeData] | None = None,
        attrs: Mapping[str, Any] | Attrs | None = None,
        global_infos: Mapping[str, Sequence[Any]] | None = None,
    ) -> None:
        self._globals: dict[str, GlobalVar] = {}
        self._functions: dict[str, Function] = {}
        self._types: dict[str, TypeData] = {}
        self.attrs = DictAttrs(attrs)
        #: Notes that passes leave for each other. They are neither compared nor saved.
        self.global_infos = dict(global_infos or {})
        for header, definition in (type_definitions or {}).items():
            self[header] = definition
        for name, function in (functions or {}).items():
            self.define(name, self._as_function(name, function))

    @classmethod
    def from_expr(
        cls,
        expr: Expr | ForeignFunction,
        functions: Mapping[Any, Expr] | None = None,
        type_defs: Mapping[Any, TypeData] | None = None,
    ) -> Self:
        """A module whose `main` is `expr`; a non-function's free variables become parameters."""
        module = cls(functions, type_defs)
        if isinstance(expr, ForeignFunction):
            module.define(expr.attrs.get("global_symbol", "main"), expr)
            return module
        expr = as_expr(expr)
        main = expr if isinstance(expr, Function) else Function(free_vars(expr), expr)
        module[main.attrs.get("global_symbol", "main")] = main
        return module

    # Functions

    @property
    def functions(self) -> dict[GlobalVar, Function]:
        return ListingDict(self.functions_items())

    def functions_items(self) -> list[tuple[GlobalVar, Function]]:
        """The functions, in the order of their first definition."""
        return [(self._globals[name], function) for name, function in self._functions.items()]

    def get_global_var(self, name: str | GlobalVar) -> GlobalVar:
        name = _name(name)
        if name not in self._globals:
            raise UndefinedName(f"the module has no function @{name}{_known(self._globals)}")
        return self._globals[name]

    def get_global_vars(self) -> list[GlobalVar]:
        return list(self._globals.values())

    def define(self, name: str | GlobalVar, function: Function | ForeignFunction) -> GlobalVar:
        """Store a closed function without any check, as passes do, and return its global."""
        var = self._globals.get(name) or GlobalVar(name) if isinstance(name, str) else name
        if isinstance(function, ForeignFunction):
            var = function.global_var(var.name_hint, var)
        var.home = weakref.ref(self)
        self._globals[var.name_hint] = var
        self._functions[var.name_hint] = cast(Function, function)
        return var

    def unused_name(self, stem: str) -> str:
        """`stem`, numbered if a function or a type already has that name."""
        name, number = stem, 0
        while name in self._functions or name in self._types:
            number += 1
            name = f"{stem}{number}"
        return name

    def update_func(self, var: GlobalVar, func: Function) -> None:
        self[var] = func

    def _add(self, var: Any, val: Any, update: bool = True) -> None:
        self[var] = val

    def _as_function(self, name: str | GlobalVar, value: Expr) -> Function:
        if isinstance(value, ForeignFunction):
            return cast(Function, value)
        if isinstance(value, GlobalVar):
            target = self[value]
            params = [param.fresh() for param in target.params]
            return Function(params, value(*params), target.ret_type, target.type_params)
        function = value if isinstance(value, Function) else Function([], value)
        if free := free_vars(function):
            names = ", ".join(f"%{var.name_hint}" for var in free)
            raise RelayError(f"@{_name(name)} has free variables: {names}; make them parameters")
        return function

    # Types

    @property
    def type_definitions(self) -> dict[GlobalTypeVar, TypeData]:
        return ListingDict({data.header: data for data in self._types.values()})

    def get_global_type_var(self, name: str) -> GlobalTypeVar:
        if name not in self._types:
            raise UndefinedName(f"the module has no type {name}{_known(self._types)}")
        return self._types[name].header

    def get_global_type_vars(self) -> list[GlobalTypeVar]:
        return [data.header for data in self._types.values()]

    def get_type(self, name: str) -> tuple[Any, ...]:
        """The type's name, followed by its constructors."""
        header = self.get_global_type_var(name)
        return (header, *self[header].constructors)

    def get_constructor(self, tag: int) -> Constructor:
        for data in self._types.values():
            for constructor in data.constructors:
                if constructor.tag == tag:
                    return constructor
        raise UndefinedName(f"the module has no constructor with tag {tag}")

    def _define_type(self, data: TypeData) -> None:
        name = data.header.name_hint
        # A hash of the name, so that every module and every process agrees on the tags.
        digest = zlib.crc32(name.encode(errors="replace"))
        base = (digest % (2 ** (31 - _POSITION_BITS) - 1) + 1) << _POSITION_BITS
        for position, constructor in enumerate(data.constructors):
            constructor.tag = base + position
        data.header.definition = self._types[name] = data

    # Both

    @overload
    def __getitem__(self, key: str | GlobalVar) -> Function: ...
    @overload
    def __getitem__(self, key: GlobalTypeVar) -> TypeData: ...
    def __getitem__(self, key: str | GlobalVar | GlobalTypeVar) -> Function | TypeData:
        if isinstance(key, GlobalTypeVar):
            return self._types[self.get_global_type_var(key.name_hint).name_hint]
        return self._functions[self.get_global_var(key).name_hint]

    def __setitem__(self, key: str | GlobalVar | GlobalTypeVar, value: Expr | TypeData) -> None:
        if isinstance(value, TypeData):
            self._define_type(value)
        elif isinstance(key, GlobalTypeVar):
            raise TypeError(
                f"type {key.name_hint}: expected a TypeData, got {type(value).__name__}"
            )
        else:
            function = self._as_function(key, value)
            self.define(key, function).known_as(getattr(function, "known_type", None))

    def __contains__(self, key: str | GlobalVar | GlobalTypeVar) -> bool:
        return _name(key) in (self._types if isinstance(key, GlobalTypeVar) else self._functions)

    def __delitem__(self, key: str | GlobalVar) -> None:
        name = self.get_global_var(key).name_hint
        del self._globals[name], self._functions[name]

    def update(self, other: "IRModule | Mapping[Any, Expr]") -> None:
        """Add the definitions of `other`, replacing those of the same name."""
        source = other if isinstance(other, IRModule) else IRModule(other)
        self._types.update(source._types)
        for var, function in source.functions_items():
            self.define(var, function)

    def import_from_std(self, file_to_import: str) -> None:
        """Add a standard library: prelude.rly, nat.rly, gradient.rly or core.rly."""
        hooks.import_from_std(self, file_to_import)

    def after_pass(self) -> None:
        """Called on the result of each module pass, for subclasses that keep themselves typed."""

    def update_global_info(self, name: str, global_info: Sequence[Any]) -> None:
        self.global_infos[name] = global_info

    # Text. A module of Relax prints, and pickles, as a script.

    def _foreign(self) -> ForeignFunction | None:
        functions: Iterable[object] = self._functions.values()
        return next((f for f in functions if isinstance(f, ForeignFunction)), None)

    def script(self, *, show_meta: bool = False, **_: Any) -> str:
        foreign = self._foreign()
        return foreign.module_script(self, show_meta) if foreign else super().astext(show_meta)

    def show(self, *_: Any, **options: Any) -> None:
        """Print `script()`."""
        print(self.script(**options))

    def astext(
        self, show_meta_data: bool = True, annotate: Callable[[Any], object] | None = None
    ) -> str:
        if self._foreign():
            return self.script(show_meta=show_meta_data)
        return super().astext(show_meta_data, annotate)

    def __str__(self) -> str:
        return self.script() if self._foreign() else super().__str__()

    def __reduce__(self) -> tuple[Any, ...]:
        foreign = self._foreign()
        return foreign.reduce_module(self) if foreign else super().__reduce__()

    def _repr_svg_(self) -> str | None:
        return None if self._foreign() else hooks.to_svg(self)

    # Copies

    def clone(self) -> Self:
        """An independent module of the same class, sharing the immutable nodes."""
        return self.with_functions({})

    __copy__ = clone

    def with_functions(self, replacements: Mapping[GlobalVar, Function]) -> Self:
        """A clone in which the given functions are replaced or added, unchecked."""
        copy = type(self)(attrs=self.attrs, global_infos=self.global_infos)
        copy._types = dict(self._types)
        copy._globals = dict(self._globals)
        copy._functions = dict(self._functions)
        for var, function in replacements.items():
            copy.define(var, function)
        return copy

    def replace_global_vars(self, replacements: Mapping[Any, str | GlobalVar]) -> Self:
        """A clone in which functions are renamed, in their definitions and their uses."""
        renamed = {
            _name(old): GlobalVar(new) if isinstance(new, str) else new
            for old, new in replacements.items()
        }

        def rename(old: Expr, new: Expr) -> Any:
            return renamed.get(old.name_hint, new) if isinstance(old, GlobalVar) else new

        copy = type(self)(None, self.type_definitions, self.attrs, self.global_infos)
        for var, function in self.functions_items():
            copy.define(rename(var, var), rename(function, rewrite(function, rename)))
        return copy

    def get_attr(self, attr_key: str) -> Any:
        return self.attrs.get(attr_key)

    def with_attr(self, attr_key: str, attr_value: Any) -> Self:
        return self.with_attrs({attr_key: attr_value})

    def with_attrs(self, attr_map: Mapping[str, Any] | Attrs) -> Self:
        copy = self.clone()
        copy.attrs = self.attrs.updated(attr_map)
        return copy

    def without_attr(self, attr_key: str) -> Self:
        copy = self.clone()
        copy.attrs = self.attrs.without(attr_key)
        return copy


def _name(key: str | GlobalVar | GlobalTypeVar) -> str:
    if isinstance(key, str):
        return key
    if isinstance(key, GlobalVar | GlobalTypeVar):
        return key.name_hint
    raise TypeError(f"expected a name or a global variable, got {type(key).__name__}")


def _known(names: Iterable[str]) -> str:
    listed = sorted(names)
    return f" (it has {', '.join(listed)})" if listed else ""
