"""The expressions and patterns of the IR.

A program is a DAG of immutable nodes that compare by identity. A node with several users is
computed once, in the innermost scope that covers them all. `Let` names a value and orders
effects; it is recursive when its value is a `Function`. Operands run left to right.

Note [Known types]
`known_type` caches what inference finds, and is no part of what a node means: dropping it costs
only a new inference. `Expr.known_as` alone writes it. Inference calls that on the copies that it
returns, and on the names that they share: globals and constructors. Other code calls it on a node
that it has just built and whose type it knows, so that a rewrite need not infer the program again.
"""

import sys
import weakref
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Final, Self

import numpy as np

from relaylite.ir import hooks
from relaylite.ir.attrs import NO_ATTRS, Attrs, DictAttrs
from relaylite.ir.dims import ShapeLike
from relaylite.ir.dtypes import numpy_dtype
from relaylite.ir.node import NO_ITEMS, Items, Node
from relaylite.ir.span import Origin, Span, user_line
from relaylite.ir.tensor import NDArray, array
from relaylite.ir.types import GlobalTypeVar, TensorType, Type, TypeVar

if TYPE_CHECKING:
    from relaylite.ir.module import IRModule


class Expr(Node):
    """The base of all expressions. `origin` is the line of Python that built the node."""

    __slots__ = ("span", "origin", "known_type")
    __array_ufunc__ = None  # so that `array + expr` reaches our error message
    virtual_device_ = None  # there is one device, so nothing is ever placed

    def __init__(self, span: Span | None = None, origin: Origin | None = None) -> None:
        self.span = span
        self.origin = origin
        self.known_type: Type | None = None

    def known_as(self, known: Type | None) -> Self:
        """This node, holding its type. See Note [Known types]."""
        self.known_type = known
        return self

    @property
    def checked_type(self) -> Type:
        """The node's type, inferred now if no pass has done so."""
        return self.known_type or hooks.infer_local(self)

    @property
    def _checked_type_(self) -> Type | None:
        return self.known_type

    def astype(self, dtype: Any) -> "Call":
        return _operator("cast", self, dtype=dtype)

    def _repr_svg_(self) -> str | None:
        return hooks.to_svg(self)

    def __call__(self, *args: "Expr") -> "Call":
        return Call(self, args)

    def __neg__(self) -> "Call":
        return _operator("negative", self)

    def __add__(self, other: "Expr") -> "Call":
        return _operator("add", self, other)

    def __sub__(self, other: "Expr") -> "Call":
        return _operator("subtract", self, other)

    def __mul__(self, other: "Expr") -> "Call":
        return _operator("multiply", self, other)

    def __truediv__(self, other: "Expr") -> "Call":
        return _operator("divide", self, other)

    def __radd__(self, other: "Expr") -> "Call":
        return _operator("add", other, self)

    def __rsub__(self, other: "Expr") -> "Call":
        return _operator("subtract", other, self)

    def __rmul__(self, other: "Expr") -> "Call":
        return _operator("multiply", other, self)

    def __rtruediv__(self, other: "Expr") -> "Call":
        return _operator("divide", other, self)

    def __lt__(self, other: "Expr") -> "Call":
        return _operator("less", self, other)

    def __le__(self, other: "Expr") -> "Call":
        return _operator("less_equal", self, other)

    def __gt__(self, other: "Expr") -> "Call":
        return _operator("greater", self, other)

    def __ge__(self, other: "Expr") -> "Call":
        return _operator("greater_equal", self, other)


def _operator(name: str, *operands: Expr, **attributes: Any) -> "Call":
    from relaylite.ir.op import Op

    return Op.get(name).call(*operands, **attributes)


IDENTITY_ADVICE = (
    "on expressions, == and != tell whether two are the same node; "
    "to compare values use equal(a, b) or not_equal(a, b), and for a fixed truth const(True)"
)
_TESTS = frozenset(
    ("less", "less_equal", "greater", "greater_equal", "equal", "not_equal")
    + ("logical_and", "logical_or", "logical_xor", "logical_not")
)


def refuse_python_branch(operator: str) -> None:
    """Raise if a user's code, in `__bool__`, asks a comparison for an answer that only a run has.

    Any other expression is truthy, as in Relay. So is every one to this package's `found or other`.
    """
    asker = sys._getframe(2).f_globals.get("__name__") or ""
    if operator in _TESTS and not asker.startswith("relaylite."):
        raise TypeError(
            f"Python cannot branch on {operator}(...), which has no value until the program runs: "
            "use If, where, maximum, minimum or logical_and, or compile a plain Python function"
        )


def as_expr(value: Any) -> Expr:
    """`value` as an expression, or a TypeError that says how to make one."""
    if isinstance(value, Expr):
        return value
    if isinstance(value, TupleWrapper):
        return value.tuple_value
    advice = ": wrap it in const(...)" if isinstance(value, int | float | np.ndarray) else ""
    if isinstance(value, bool):
        advice = f": {IDENTITY_ADVICE}"
    raise TypeError(f"expected an expression, got {type(value).__name__}{advice}")


def _as_exprs(values: Iterable[Expr]) -> tuple[Expr, ...]:
    return Items([value if isinstance(value, Expr) else as_expr(value) for value in values])


def _expect(value: Any, kind: type, role: str) -> Any:
    if not isinstance(value, kind):
        raise TypeError(f"{role}: expected a {kind.__name__}, got {type(value).__name__}")
    return value


class Id:
    """What a variable keeps when inference replaces it by an annotated copy."""

    __slots__ = ("name_hint",)

    def __init__(self, name_hint: str) -> None:
        self.name_hint: Final = name_hint

    def same_as(self, other: object) -> bool:
        return self is other


class Var(Expr):
    """A local variable. Its name is only a hint: two variables may share one."""

    __slots__ = ("vid", "type_annotation")

    def __init__(
        self, name_hint: str | Id, type_annotation: Type | None = None, span: Span | None = None
    ) -> None:
        Expr.__init__(self, span)
        if type_annotation is not None:
            _expect(type_annotation, Type, "a variable's annotation")
        self.vid: Final = name_hint if isinstance(name_hint, Id) else Id(str(name_hint))
        self.type_annotation: Final = type_annotation

    @property
    def name_hint(self) -> str:
        return self.vid.name_hint

    def fresh(self) -> "Var":
        """A different variable with the same name and type."""
        return Var(self.vid.name_hint, self.type_annotation, self.span).known_as(self.known_type)


def typed_var(name: str, annotation: Type | None) -> Var:
    """A new variable that holds the type it is annotated with, as if it had been inferred."""
    return Var(name, annotation).known_as(annotation)


class GlobalVar(Expr):
    """The name of a module's function. Modules look it up by name.

    `home` is the module that last defined it, which lets `checked_type` infer on demand.
    """

    __slots__ = ("name_hint", "home")

    def __init__(self, name_hint: str, type_annot: Type | None = None) -> None:
        Expr.__init__(self)
        self.name_hint: Final = str(name_hint)
        self.known_as(type_annot)
        self.home: weakref.ref[IRModule] | None = None


class Constant(Expr):
    """A tensor literal. It always knows its type, but holds it only once inferred."""

    __slots__ = ("data",)

    def __init__(self, data: Any, span: Span | None = None) -> None:
        Expr.__init__(self, span)
        self.data: Final = data if isinstance(data, NDArray) else array(data)

    @property
    def checked_type(self) -> TensorType:
        return TensorType(self.data.shape, self.data.dtype)


class Constructor(Expr):
    """One case of an algebraic data type. `tag` is -1 until the type enters a module."""

    __slots__ = ("name_hint", "inputs", "belong_to", "tag")

    def __init__(self, name_hint: str, inputs: Iterable[Type], belong_to: GlobalTypeVar) -> None:
        Expr.__init__(self)
        self.name_hint: Final = str(name_hint)
        self.inputs: Final[tuple[Type, ...]] = Items(inputs)
        self.belong_to: Final = belong_to
        self.tag = -1

    def _is_among(self, others: Iterable["Constructor"]) -> bool:
        """Whether one of `others` builds the same values. The VM relies on tags and fields."""
        own = self.name_hint, self.tag, self.inputs
        return any(own == (other.name_hint, other.tag, other.inputs) for other in others)


class Tuple(Expr):
    __slots__ = ("fields",)

    def __init__(self, fields: Iterable[Expr], span: Span | None = None) -> None:
        Expr.__init__(self, span)
        self.fields: Final = _as_exprs(fields)

    def __len__(self) -> int:
        return len(self.fields)

    def __getitem__(self, index: int) -> Expr:
        return self.fields[index]

    def __bool__(self) -> bool:
        return True


class TupleGetItem(Expr):
    __slots__ = ("tuple_value", "index")

    def __init__(self, tuple_value: Expr, index: int, span: Span | None = None) -> None:
        Expr.__init__(self, span, user_line())
        self.tuple_value: Final = as_expr(tuple_value)
        self.index: Final = int(index)


class Call(Expr):
    """A call of an operator, a constructor or any function value."""

    __slots__ = ("op", "args", "attrs", "type_args")

    def __init__(
        self,
        op: Expr,
        args: Iterable[Expr],
        attrs: Attrs | None = None,
        type_args: Iterable[Type] | None = None,
        span: Span | None = None,
    ) -> None:
        Expr.__init__(self, span, user_line())
        self.op: Final = as_expr(op)
        self.args: Final = _as_exprs(args)
        self.attrs: Final[Any] = attrs
        self.type_args: Final[tuple[Type, ...]] = Items(type_args) if type_args else NO_ITEMS

    def __bool__(self) -> bool:
        # A call that was parsed or inferred is being looked at by a pass, and not built.
        if self.known_type is None and self.span is None:
            refuse_python_branch(getattr(self.op, "name", ""))
        return True


class Function(Expr):
    __slots__ = ("params", "body", "ret_type", "type_params", "attrs")

    def __init__(
        self,
        params: Iterable[Var],
        body: Expr,
        ret_type: Type | None = None,
        type_params: Iterable[TypeVar] | None = None,
        attrs: Attrs | Mapping[str, Any] | None = None,
        span: Span | None = None,
    ) -> None:
        Expr.__init__(self, span, user_line())
        self.params: Final[tuple[Var, ...]] = Items(_expect(p, Var, "a parameter") for p in params)
        self.body: Final = as_expr(body)
        self.ret_type: Final[Type | None] = ret_type and _expect(ret_type, Type, "a result type")
        self.type_params: Final[tuple[TypeVar, ...]] = Items(type_params or ())
        self.attrs: Final = attrs if isinstance(attrs, DictAttrs) else DictAttrs(attrs) or NO_ATTRS

    def with_attrs(self, attr_map: Mapping[str, Any] | Attrs) -> "Function":
        return self._relabelled(self.attrs.updated(attr_map))

    def with_attr(self, attr_key_or_dict: Any, attr_value: Any = None) -> "Function":
        if isinstance(attr_key_or_dict, str):
            return self.with_attrs({attr_key_or_dict: attr_value})
        return self.with_attrs(attr_key_or_dict)

    def without_attr(self, attr_key: str) -> "Function":
        return self._relabelled(self.attrs.without(attr_key))

    # Relay 0.6's ways to reach attributes.

    set_attribute = with_attr

    def get_attribute(self, name: str) -> Any:
        return self.attrs.get(name)

    def set_params(self, params: Mapping[Var, Any]) -> "Function":
        """A copy that carries values for its parameters, as an attribute. Nothing is bound."""
        values = {var: v if isinstance(v, Expr) else Constant(v) for var, v in params.items()}
        return self.with_attr("__params__", values)

    def get_params(self) -> Any:
        return self.attrs.get("__params__", {})

    def _relabelled(self, attrs: DictAttrs) -> "Function":
        copy = Function(self.params, self.body, self.ret_type, self.type_params, attrs, self.span)
        return copy.known_as(self.known_type)


class Let(Expr):
    __slots__ = ("var", "value", "body")

    def __init__(self, variable: Var, value: Expr, body: Expr, span: Span | None = None) -> None:
        Expr.__init__(self, span, user_line())
        self.var: Final[Var] = _expect(variable, Var, "a let's variable")
        self.value: Final = as_expr(value)
        self.body: Final = as_expr(body)


class If(Expr):
    __slots__ = ("cond", "true_branch", "false_branch")

    def __init__(
        self, cond: Expr, true_branch: Expr, false_branch: Expr, span: Span | None = None
    ) -> None:
        Expr.__init__(self, span, user_line())
        self.cond: Final = as_expr(cond)
        self.true_branch: Final = as_expr(true_branch)
        self.false_branch: Final = as_expr(false_branch)


class RefCreate(Expr):
    __slots__ = ("value",)

    def __init__(self, value: Expr, span: Span | None = None) -> None:
        Expr.__init__(self, span)
        self.value: Final = as_expr(value)


class RefRead(Expr):
    __slots__ = ("ref",)

    def __init__(self, ref: Expr, span: Span | None = None) -> None:
        Expr.__init__(self, span, user_line())
        self.ref: Final = as_expr(ref)


class RefWrite(Expr):
    """Stores `value` and gives the empty tuple."""

    __slots__ = ("ref", "value")

    def __init__(self, ref: Expr, value: Expr, span: Span | None = None) -> None:
        Expr.__init__(self, span, user_line())
        self.ref: Final = as_expr(ref)
        self.value: Final = as_expr(value)


class Pattern(Node):
    """The base of the patterns that a `Match` tests, top to bottom."""

    __slots__ = ()
    span = None


class PatternWildcard(Pattern):
    __slots__ = ()


class PatternVar(Pattern):
    __slots__ = ("var",)

    def __init__(self, var: Var) -> None:
        self.var: Final[Var] = _expect(var, Var, "a pattern's variable")


class PatternTuple(Pattern):
    __slots__ = ("patterns",)

    def __init__(self, patterns: Iterable[Pattern] | None = None) -> None:
        self.patterns: Final = _as_patterns(patterns)


class PatternConstructor(Pattern):
    __slots__ = ("constructor", "patterns")

    def __init__(self, constructor: Constructor, patterns: Iterable[Pattern] | None = None) -> None:
        self.constructor: Final[Constructor] = _expect(constructor, Constructor, "a pattern")
        self.patterns: Final = _as_patterns(patterns)


def _as_patterns(patterns: Iterable[Pattern] | None) -> tuple[Pattern, ...]:
    return Items(_expect(pattern, Pattern, "a pattern's field") for pattern in patterns or ())


class Clause(Node):
    __slots__ = ("lhs", "rhs")
    span = None

    def __init__(self, lhs: Pattern, rhs: Expr) -> None:
        self.lhs: Final[Pattern] = _expect(lhs, Pattern, "a clause")
        self.rhs: Final = as_expr(rhs)


class Match(Expr):
    """Inference checks that the clauses of a `complete` match cover every case."""

    __slots__ = ("data", "clauses", "complete")

    def __init__(
        self, data: Expr, clauses: Iterable[Clause], complete: bool = True, span: Span | None = None
    ) -> None:
        Expr.__init__(self, span, user_line())
        self.data: Final = as_expr(data)
        self.clauses: Final[tuple[Clause, ...]] = Items(
            _expect(clause, Clause, "a match") for clause in clauses
        )
        self.complete: Final = bool(complete)


class TupleWrapper:
    """A tuple-valued expression of known length, which Python can index and unpack."""

    def __init__(self, tuple_value: Expr, size: int) -> None:
        self.tuple_value = tuple_value
        self.size = size

    def astuple(self) -> Expr:
        return self.tuple_value

    def astext(self) -> str:
        return self.tuple_value.astext()

    def astype(self, dtype: Any) -> Expr:
        raise TypeError("astype needs a tensor, not a tuple: pick a field first")

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, index: int) -> Expr:
        return TupleGetItem(self.tuple_value, range(self.size)[index], self.tuple_value.span)

    def __iter__(self) -> Iterator[Expr]:
        return (self[index] for index in range(self.size))

    def __repr__(self) -> str:
        return f"TupleWrapper({self.tuple_value!r}, {self.size})"


def var(
    name_hint: str,
    type_annotation: Type | str | None = None,
    shape: ShapeLike | None = None,
    dtype: Any = "float32",
    span: Span | None = None,
) -> Var:
    """A variable with the given type, a scalar of the given dtype name, or a tensor of `shape`."""
    if shape is not None:
        if type_annotation is not None:
            raise ValueError(f"var {name_hint!r}: give a type annotation or a shape, not both")
        type_annotation = TensorType(shape, dtype)
    elif isinstance(type_annotation, str):
        type_annotation = TensorType((), type_annotation)
    return Var(name_hint, type_annotation, span)


def const(value: Any, dtype: Any = None, span: Span | None = None) -> Constant:
    """A constant. Without a dtype, 64-bit numbers narrow to 32 bits unless held in an NDArray."""
    if isinstance(value, NDArray) and (dtype is None or dtype == value.dtype):
        return Constant(value, span)
    values = np.asarray(value)
    if values.dtype.kind not in "biuf":
        raise ValueError(f"const: expected a number or an array of numbers, got {value!r}")
    if dtype is None:
        dtype = {"int64": "int32", "float64": "float32"}.get(values.dtype.name, values.dtype)
        if values.dtype == np.int64 and (values != values.astype(dtype)).any():
            raise ValueError(f'const: {value!r} does not fit in int32: pass dtype="int64"')
    return Constant(NDArray(values.astype(numpy_dtype(dtype))), span)
