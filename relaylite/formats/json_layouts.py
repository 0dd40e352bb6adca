"""Which fields each kind of node has in a JSON file. The reader and the writer both follow this.

A layout's fields are attributes of its class, in the order in which the class takes them.
"""

from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from relaylite.ir import expr, types
from relaylite.ir.attrs import Attrs, FieldKind
from relaylite.ir.dims import AnyDim, SizeVar, SymbolicDim
from relaylite.ir.expr import Expr, Pattern, Var
from relaylite.ir.reflection import EnvFunc
from relaylite.ir.span import SourceName, Span
from relaylite.ir.tensor import NDArray
from relaylite.ir.types import GlobalTypeVar, Kind, Type, TypeVar

#: The last release of TVM that had Relay, whose files ours follow.
TVM_VERSION = "0.19.0"
#: The version of what relaylite adds to those files.
FORMAT_VERSION = 2
#: The entries that we add to a file's `attrs`, where TVM's reader takes any.
FORMAT_KEY, DEFINITIONS_KEY = "relaylite_format", "relaylite_type_definitions"


class Form(Enum):
    """How a field is stored. Every field is a string."""

    INT = auto()
    FLOAT = auto()
    BOOL = auto()
    TEXT = auto()
    STRING = auto()  # the index of a string node; in old files, the text itself
    TENSOR = auto()  # an index into the file's tensors
    NODE = auto()  # the index of a node
    OPTIONAL = auto()  # the index of a node, or 0
    NODES = auto()  # the index of an Array


@dataclass(frozen=True)
class Slot:
    """A field: its form, the class of the nodes in it, and its text when the file has none."""

    form: Form
    holds: Any = object
    default: str | None = None


@dataclass(frozen=True)
class Layout:
    type_key: str
    kind: Any
    slots: dict[str, Slot]


def _one(holds: Any) -> Slot:
    return Slot(Form.NODE, holds)


def optional(holds: Any) -> Slot:
    return Slot(Form.OPTIONAL, holds, "0")


def _many(holds: Any) -> Slot:
    return Slot(Form.NODES, holds, "0")


def _int(default: int) -> Slot:
    return Slot(Form.INT, default=str(int(default)))


def _layout(type_key: str, kind: Any, /, **slots: Slot) -> Layout:
    return Layout(type_key, kind, slots)


STRING = Slot(Form.STRING)
_EXPR = _one(Expr)

LAYOUTS = (
    _layout("relay.Id", expr.Id, name_hint=STRING),
    _layout("relay.Var", Var, vid=_one(expr.Id), type_annotation=optional(Type)),
    _layout("GlobalVar", expr.GlobalVar, name_hint=STRING),
    _layout("relay.Constant", expr.Constant, data=Slot(Form.TENSOR)),
    _layout("relay.Tuple", expr.Tuple, fields=_many(Expr)),
    _layout("relay.TupleGetItem", expr.TupleGetItem, tuple_value=_EXPR, index=Slot(Form.INT)),
    _layout(
        "relay.Call",
        expr.Call,
        op=_EXPR,
        args=_many(Expr),
        attrs=optional(Attrs),
        type_args=_many(Type),
    ),
    _layout(
        "relay.Function",
        expr.Function,
        params=_many(Var),
        body=optional(Expr),
        ret_type=optional(Type),
        type_params=_many(TypeVar),
        attrs=optional(Attrs),
    ),
    _layout("relay.Let", expr.Let, var=_one(Var), value=_EXPR, body=_EXPR),
    _layout("relay.If", expr.If, cond=_EXPR, true_branch=_EXPR, false_branch=_EXPR),
    _layout("relay.RefCreate", expr.RefCreate, value=_EXPR),
    _layout("relay.RefRead", expr.RefRead, ref=_EXPR),
    _layout("relay.RefWrite", expr.RefWrite, ref=_EXPR, value=_EXPR),
    _layout(
        "relay.Constructor",
        expr.Constructor,
        name_hint=STRING,
        inputs=_many(Type),
        belong_to=_one(GlobalTypeVar),
    ),
    _layout(
        "relay.Match",
        expr.Match,
        data=_EXPR,
        clauses=_many(expr.Clause),
        complete=Slot(Form.BOOL, default="1"),
    ),
    _layout("relay.Clause", expr.Clause, lhs=_one(Pattern), rhs=_EXPR),
    _layout("relay.PatternWildcard", expr.PatternWildcard),
    _layout("relay.PatternVar", expr.PatternVar, var=_one(Var)),
    _layout("relay.PatternTuple", expr.PatternTuple, patterns=_many(Pattern)),
    _layout(
        "relay.PatternConstructor",
        expr.PatternConstructor,
        constructor=_one(expr.Constructor),
        patterns=_many(Pattern),
    ),
    _layout(
        "relay.TensorType", types.TensorType, shape=_many(int | SymbolicDim), dtype=Slot(Form.TEXT)
    ),
    _layout("TupleType", types.TupleType, fields=_many(Type)),
    _layout("relay.RefType", types.RefType, value=_one(Type)),
    _layout(
        "FuncType",
        types.FuncType,
        arg_types=_many(Type),
        ret_type=_one(Type),
        type_params=_many(TypeVar),
        type_constraints=_many(Type),
    ),
    _layout("TypeCall", types.TypeCall, func=_one(Type), args=_many(Type)),
    _layout("TypeVar", TypeVar, name_hint=STRING, kind=_int(Kind.Type)),
    _layout("GlobalTypeVar", GlobalTypeVar, name_hint=STRING, kind=_int(Kind.AdtHandle)),
    _layout("IncompleteType", types.IncompleteType, kind=_int(Kind.Type)),
    _layout(
        "TypeRelation",
        types.TypeRelation,
        func=optional(EnvFunc),
        args=_many(Type),
        num_inputs=_int(0),
        attrs=optional(Attrs),
    ),
    _layout(
        "relay.TypeData",
        types.TypeData,
        header=_one(GlobalTypeVar),
        type_vars=_many(TypeVar),
        constructors=_many(expr.Constructor),
    ),
    _layout("tir.Any", AnyDim),
    _layout("tir.SizeVar", SizeVar, name=STRING, dtype=Slot(Form.TEXT, default="int32")),
    _layout(
        "Span",
        Span,
        source_name=optional(SourceName),
        line=_int(0),
        end_line=_int(0),
        column=_int(0),
        end_column=_int(0),
    ),
    _layout("runtime.NDArray", NDArray, data=Slot(Form.TENSOR)),
)

#: How the fields of an attribute record are stored.
RECORD_SLOTS = {
    FieldKind.INT: Slot(Form.INT),
    FieldKind.FLOAT: Slot(Form.FLOAT),
    FieldKind.BOOL: Slot(Form.BOOL),
    FieldKind.DTYPE: Slot(Form.TEXT),
    FieldKind.STRING: STRING,
    FieldKind.OBJECT: optional(object),
}

#: Fields that mean nothing here, but without which TVM's reader stops. They are written as null.
NULL_FIELDS: dict[Any, tuple[str, ...]] = {
    Expr: ("virtual_device_",),
    expr.GlobalVar: ("struct_info_",),
    Type | Pattern | SymbolicDim: ("span",),
    SizeVar: ("type_annotation",),
}
