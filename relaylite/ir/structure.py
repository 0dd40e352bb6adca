"""Says what a value is made of, for structural equality and hashing.

`describe` gives one level of a value: a label, and the named values inside it. Two values are
equal when their labels and their fields are. The comparer and the hasher both read this one
table, so they cannot disagree. Another IR joins in with `@describe.register(ItsNode)`.
"""

import hashlib
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import singledispatch
from typing import Any, NamedTuple

import numpy as np

from relaylite.ir import expr as ir
from relaylite.ir import types as ty
from relaylite.ir.attrs import Attrs
from relaylite.ir.dims import SizeVar
from relaylite.ir.module import IRModule
from relaylite.ir.op import Op
from relaylite.ir.renaming import unique_binders
from relaylite.ir.tensor import NDArray


@dataclass(frozen=True)
class Rules:
    """The choices in which the equalities differ."""

    #: Free variables are paired by first appearance, instead of having to be the same object.
    map_free_vars: bool = False
    #: Free variables so paired must also have the same name.
    keep_free_names: bool = False
    globals_by_name: bool = False
    #: A node that the right side shares may be written out several times on the left.
    right_may_share: bool = False
    #: Sharing an empty tuple differs from writing it twice, as with any other tuple.
    counts_empty_tuples: bool = False
    #: An attribute that is a scalar constant equals the plain number.
    unwraps_attrs: bool = False
    #: One object met on both sides is equal outright, even if only one side binds it.
    trust_identity: bool = False


class Form(NamedTuple):
    """One level of a value. The `repr` of the label is what gets hashed."""

    label: Hashable
    fields: Sequence[tuple[str | int, Any]] = ()
    #: Whether sharing this node differs from writing it twice.
    is_graph_node: bool = False
    #: The type parameters that the node declares for its fields.
    type_params: Sequence[ty.TypeVar] = ()


class BoundTwice(Exception):
    """A variable has a second binding site, so the walk must start again with `rename` on."""


class Names:
    """What the names of one value stand for. Bound names become numbers, in order of binding."""

    def __init__(self, rules: Rules, *, rename: bool) -> None:
        self.rules = rules
        self.rename = rename
        self.globals_by_name = rules.globals_by_name or rules.map_free_vars
        #: A module is closed, so the types that inference left unknown in it are its own.
        self.binds_unknowns = False
        self._meanings: dict[Any, Hashable] = {}
        self._bound: set[object] = set()
        self._count = 0
        self._annotations: set[int] = set()
        self._hidden: list[tuple[ty.TypeVar, Hashable]] = []
        self._renamed: dict[ir.Expr, ir.Expr] = {}

    def bind(self, name: object) -> None:
        """Give `name` the next number."""
        self._count += 1
        self._meanings[name] = ("bound", self._count)

    def bind_var(self, var: ir.Var) -> None:
        """Bind a variable, along with the sizes and data types that its annotation introduces."""
        if var in self._bound and not self.rename:
            raise BoundTwice
        self._bound.add(var)
        self.bind(var)
        self._meanings[var.vid] = self._meanings[var]
        pending = [var.type_annotation] if var.type_annotation else []
        while pending:
            part = pending.pop()
            if id(part) not in self._annotations:
                self._annotations.add(id(part))
                pending += part.parts
                if isinstance(part, ty.GlobalTypeVar):
                    self.of_global(part, defined_here=True)
                for dim in part.shape if isinstance(part, ty.TensorType) else ():
                    if isinstance(dim, SizeVar) and dim not in self._meanings:
                        self.bind(dim)

    def enter(self, type_params: Iterable[ty.TypeVar]) -> None:
        """Bind type parameters. Equal types are one object, so these are numbered by depth."""
        for param in type_params:
            self._hidden.append((param, self._meanings.get(param)))
            self._meanings[param] = ("parameter", len(self._hidden))

    def leave(self, count: int) -> None:
        """Unbind the last `count` type parameters."""
        for _ in range(count):
            param, self._meanings[param] = self._hidden.pop()

    def start_definition(self) -> None:
        """Let the next function of a module bind the variables of earlier ones again."""
        self._bound.clear()

    def of(self, name: object, hint: str = "") -> Hashable:
        """The meaning of a local name, bound or free."""
        meaning = self._meanings.get(name)
        if meaning is None:
            meaning = ("free", id(name))
            if self.rules.map_free_vars:
                self._count += 1
                meaning = ("paired", self._count, hint if self.rules.keep_free_names else "")
            self._meanings[name] = meaning
        return meaning

    def of_var(self, var: ir.Var) -> Hashable:
        return self._meanings.get(var) or self.of(var.vid, var.name_hint)

    def of_unknown(self, unknown: ty.IncompleteType) -> Hashable:
        if self.binds_unknowns and unknown not in self._meanings:
            self.bind(unknown)
        return self.of(unknown)

    def of_global(self, name: Any, *, defined_here: bool = False) -> Hashable:
        """The meaning of a global, which its first appearance settles."""
        by_name = self.globals_by_name or defined_here
        return self._meanings.setdefault(name, (name.name_hint, 0 if by_name else id(name)))

    def root(self, value: Any) -> Any:
        """A value that no expression contains, in the form in which it is walked."""
        if isinstance(value, ir.TupleWrapper):
            value = value.tuple_value
        if not (self.rename and isinstance(value, ir.Expr)):
            return value
        if value not in self._renamed:
            self._renamed[value] = unique_binders(value)
        return self._renamed[value]


@dataclass(frozen=True)
class Definition:
    """A function of a module. It shares no node and no variable with the others."""

    function: ir.Function


@singledispatch
def describe(value: Any, names: Names) -> Form:
    """One level of `value`. Anything without a rule of its own compares by `==`."""
    return Form(value)


def _fields(node: Any, *field_names: str) -> list[tuple[str | int, Any]]:
    return [(name, getattr(node, name)) for name in field_names]


def _describe_by_fields(kind: type, *field_names: str, is_graph_node: bool = False) -> None:
    label = (kind.__name__,)
    describe.register(kind, lambda node, _: Form(label, _fields(node, *field_names), is_graph_node))


# Plain values

describe.register(int, lambda value, _: Form(int(value)))
describe.register(float, lambda value, _: Form(("float", repr(float(value)))))
describe.register(str, lambda value, _: Form(str(value)))
describe.register(np.generic, lambda value, names: describe(value.item(), names))


@describe.register(np.ndarray)
@describe.register(NDArray)
def _tensor(tensor: Any, names: Names) -> Form:
    values = np.asarray(tensor)
    if values.dtype.kind == "f" and (is_nan := np.isnan(values)).any():
        values = np.where(is_nan, values.dtype.type("nan"), values)
    digest = hashlib.blake2b(values.tobytes()).digest()
    return Form(("tensor", values.dtype.name, values.shape, digest))


@describe.register(list)
@describe.register(tuple)
def _sequence(items: Sequence[Any], names: Names) -> Form:
    return Form(("sequence", len(items)), list(enumerate(map(names.root, items))))


class _Operands(tuple[Any, ...]):
    """A sequence inside an expression, whose binders were checked with that expression's."""


describe.register(_Operands, lambda items, _: Form(("sequence", len(items)), [*enumerate(items)]))


@describe.register(Mapping)
def _mapping(mapping: Mapping[Any, Any], names: Names) -> Form:
    fields: list[tuple[str | int, Any]] = []
    for key in sorted(mapping, key=lambda key: repr(describe(key, names).label)):
        step = key if isinstance(key, str) else getattr(key, "name_hint", "item")
        fields += [("key", key), (step, names.root(mapping[key]))]
    return Form(("mapping", len(mapping)), fields)


@describe.register
def _attrs(attrs: Attrs, names: Names) -> Form:
    keys = tuple(sorted(attrs.keys()))
    values = (attrs[key] for key in keys)
    plain = map(_unwrapped, values) if names.rules.unwraps_attrs else values
    return Form((attrs.type_key, keys), list(zip(keys, map(names.root, plain), strict=True)))


def _unwrapped(value: Any) -> Any:
    is_scalar = isinstance(value, ir.Constant) and not value.data.shape
    return np.asarray(value.data).item() if is_scalar else value


# Types

_describe_by_fields(ty.TupleType, "fields")
_describe_by_fields(ty.RefType, "value")
_describe_by_fields(ty.TypeCall, "func", "args")
_describe_by_fields(ty.TypeRelation, "func", "args", "num_inputs", "attrs")
describe.register(SizeVar, lambda dim, names: Form(("SizeVar", names.of(dim, dim.name))))


@describe.register
def _tensor_type(node: ty.TensorType, names: Names) -> Form:
    return Form(("TensorType", node.dtype), _fields(node, "shape"))


@describe.register
def _type_var(node: ty.TypeVar, names: Names) -> Form:
    return Form(("TypeVar", names.of(node), int(node.kind)))


@describe.register
def _incomplete_type(node: ty.IncompleteType, names: Names) -> Form:
    return Form(("IncompleteType", names.of_unknown(node), int(node.kind)))


@describe.register
def _global_type_var(node: ty.GlobalTypeVar, names: Names) -> Form:
    return Form(("GlobalTypeVar", names.of_global(node), int(node.kind)))


@describe.register
def _func_type(node: ty.FuncType, names: Names) -> Form:
    fields = _fields(node, "type_params", "arg_types", "ret_type", "type_constraints")
    return Form(("FuncType",), fields, type_params=node.type_params)


@describe.register
def _type_data(node: ty.TypeData, names: Names) -> Form:
    names.of_global(node.header, defined_here=True)
    cases = [(case.name_hint, case.inputs) for case in node.constructors]
    fields = [*_fields(node, "header", "type_vars"), ("constructors", cases)]
    return Form(("TypeData",), fields, type_params=node.type_vars)


# Expressions

_describe_by_fields(ir.Constant, "data")
_describe_by_fields(ir.TupleGetItem, "index", "tuple_value")
_describe_by_fields(ir.If, "cond", "true_branch", "false_branch", is_graph_node=True)
_describe_by_fields(ir.RefCreate, "value", is_graph_node=True)
_describe_by_fields(ir.RefRead, "ref", is_graph_node=True)
_describe_by_fields(ir.RefWrite, "ref", "value", is_graph_node=True)
_describe_by_fields(ir.Match, "complete", "data", "clauses", is_graph_node=True)
_describe_by_fields(ir.Clause, "lhs", "rhs")
_describe_by_fields(ir.PatternWildcard)
_describe_by_fields(ir.PatternTuple, "patterns")
_describe_by_fields(ir.PatternConstructor, "constructor", "patterns")
describe.register(Op, lambda op, _: Form(("Op", op.name)))
describe.register(ir.Id, lambda vid, names: Form(("Id", names.of(vid, vid.name_hint))))
describe.register(ir.GlobalVar, lambda var, names: Form(("GlobalVar", names.of_global(var))))


@describe.register
def _var(node: ir.Var, names: Names) -> Form:
    return Form(("Var", names.of_var(node)), _fields(node, "type_annotation"))


@describe.register
def _constructor(node: ir.Constructor, names: Names) -> Form:
    return Form(("Constructor", node.belong_to.name_hint, node.name_hint, len(node.inputs)))


@describe.register
def _tuple(node: ir.Tuple, names: Names) -> Form:
    is_graph_node = bool(node.fields) or names.rules.counts_empty_tuples
    return Form(("Tuple",), [("fields", _Operands(node.fields))], is_graph_node)


@describe.register
def _call(node: ir.Call, names: Names) -> Form:
    fields = [("op", node.op), ("args", _Operands(node.args)), ("attrs", node.attrs)]
    if not isinstance(node.op, Op):  # an operator's are only a record of its operands' types
        fields.append(("type_args", node.type_args))
    return Form(("Call",), fields, is_graph_node=True)


@describe.register
def _function(node: ir.Function, names: Names) -> Form:
    for param in node.params:
        names.bind_var(param)
    fields = _fields(node, "type_params", "params", "ret_type", "attrs", "body")
    return Form(("Function",), fields, is_graph_node=True, type_params=node.type_params)


@describe.register
def _let(node: ir.Let, names: Names) -> Form:
    names.bind_var(node.var)
    return Form(("Let",), _fields(node, "var", "value", "body"), is_graph_node=True)


@describe.register
def _pattern_var(node: ir.PatternVar, names: Names) -> Form:
    names.bind_var(node.var)
    return Form(("PatternVar",), _fields(node, "var"))


# Modules


@describe.register
def _module(module: IRModule, names: Names) -> Form:
    names.globals_by_name = names.binds_unknowns = True
    types = {header.name_hint: data for header, data in module.type_definitions.items()}
    functions = {var.name_hint: Definition(body) for var, body in module.functions_items()}
    fields = [("type_definitions", types), ("functions", functions), ("attrs", module.attrs)]
    return Form(("IRModule", tuple(sorted(types)), tuple(sorted(functions))), fields)


@describe.register
def _definition(definition: Definition, names: Names) -> Form:
    names.start_definition()
    return describe(names.root(definition.function), names)._replace(is_graph_node=False)
