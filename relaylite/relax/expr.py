"""The expressions, bindings and blocks of Relax.

A function's body is a list of blocks, each a list of bindings, and then a result. In a finished
function every operand is an *atom*: a variable, a constant, a shape, a global, or a tuple of
atoms. `BlockBuilder` brings nested expressions into that form.

Nodes are immutable and compare by identity. `ty` is inferred when it is first read.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np

from relaylite.ir import expr as core
from relaylite.ir.attrs import Attrs, DictAttrs
from relaylite.ir.dims import Shape
from relaylite.ir.dtypes import canonical_dtype
from relaylite.ir.module import ForeignFunction, IRModule
from relaylite.ir.op import Op
from relaylite.ir.tensor import NDArray, array
from relaylite.relax import hooks, types
from relaylite.relax.errors import TypeMismatch
from relaylite.relax.node import Node
from relaylite.relax.types import AnyType, FuncType, ShapeType, TensorType, TupleType, Type

#: The attribute of an operator whose operand, once flattened, must be a variable.
NEEDS_VARIABLE = "TOpNeedsVariable"


def _infix(name: str) -> tuple[Any, Any]:
    """An operator's method and its reflection."""
    op = f"relax.{name}"
    return lambda a, b: Call(Op.get(op), (a, b)), lambda a, b: Call(Op.get(op), (b, a))


class Expr(Node):
    """The base of all expressions. Arithmetic and ordering build calls; `==` is identity."""

    __array_ufunc__ = None  # so that `array + expr` reaches our error message
    _ty: Type | None = None

    @property
    def ty(self) -> Type:
        pending = [self]
        while self._ty is None:
            untyped = [part for part in pending[-1].operands if part._ty is None]
            if untyped:
                pending += untyped
            else:
                node = pending.pop()
                node._ty = node._ty or node._infer()
        return self._ty

    @property
    def operands(self) -> Sequence["Expr"]:
        """The expressions directly inside, other than those bound in blocks."""
        return ()

    def _infer(self) -> Type:
        return AnyType()

    __add__, __radd__ = _infix("add")
    __sub__, __rsub__ = _infix("subtract")
    __mul__, __rmul__ = _infix("multiply")
    __truediv__, __rtruediv__ = _infix("divide")
    __floordiv__, __rfloordiv__ = _infix("floor_divide")
    __mod__, __rmod__ = _infix("mod")
    __pow__, __rpow__ = _infix("power")
    __lt__, __le__ = _infix("less")[0], _infix("less_equal")[0]
    __gt__, __ge__ = _infix("greater")[0], _infix("greater_equal")[0]

    def __neg__(self) -> "Call":
        return Call(Op.get("relax.negative"), (self,))

    def astype(self, dtype: Any) -> "Call":
        op = Op.get("relax.astype")
        return Call(op, (self,), Attrs(op.name, {"dtype": canonical_dtype(dtype)}))

    def __call__(self, *args: Any) -> "Call":
        return Call(self, args)

    def __getitem__(self, index: int) -> Any:
        return TupleGetItem(self, index)

    def __iter__(self) -> Iterator[Any]:
        if not isinstance(self.ty, TupleType):
            raise TypeMismatch(f"cannot unpack a value of type {self.ty}: expected a tuple")
        return (self[index] for index in range(len(self.ty.fields)))

    def __bool__(self) -> bool:
        return True


def as_expr(value: Any) -> Expr:
    """`value` as an expression. A list or a tuple becomes a `Tuple`."""
    if isinstance(value, Expr):
        return value
    if isinstance(value, list | tuple):
        return Tuple(value)
    if isinstance(value, core.GlobalVar):
        module = value.home and value.home()
        found = module.get_global_var(value.name_hint) if module else None
        return found if isinstance(found, GlobalVar) else GlobalVar(value.name_hint)
    is_number = isinstance(value, int | float | np.generic | np.ndarray)
    advice = ": wrap it in const(...)" if is_number else ""
    if isinstance(value, bool):
        advice = f": {core.IDENTITY_ADVICE}"
    raise TypeMismatch(f"expected a Relax expression, got {type(value).__name__}{advice}")


class Var(Expr):
    """A parameter, or a variable that stays visible after its block. The name is only a hint."""

    def __init__(self, name: str, ty: Any = None) -> None:
        self.name = str(name)
        self._ty = AnyType() if ty is None else types.as_type(ty)


class DataflowVar(Var):
    """A variable that is visible only inside its dataflow block."""


class GlobalVar(Expr, core.GlobalVar):  # type: ignore[misc]
    """The name of a module's function, with that function's type."""

    def __init__(self, name: str, ty: Type | None = None) -> None:
        core.GlobalVar.__init__(self, name)
        self._ty = ty or AnyType()

    @property
    def name(self) -> str:
        return self.name_hint


class Constant(Expr):
    def __init__(self, data: Any) -> None:
        self.data = data if isinstance(data, NDArray) else array(data)
        self._ty = TensorType(self.data.shape, self.data.dtype)


def const(value: Any, dtype: Any = None, *, shape: Sequence[int] | None = None) -> Constant:
    """A constant. Without a dtype, 64-bit numbers narrow to 32 bits unless held in an NDArray."""
    shaped = value if shape is None else np.array(value, dtype).reshape(shape)
    return Constant(core.const(shaped, dtype).data)


class ShapeExpr(Expr):
    """A shape literal. It is also a sequence of its sizes."""

    def __init__(self, values: Iterable[Any]) -> None:
        self._ty = known = ShapeType(values)
        if known.dims is None:
            raise TypeMismatch(f"expected integers or symbolic sizes in a shape, got {values}")
        self.values: Shape = known.dims

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, index: Any) -> Any:
        return self.values[index]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.values)


class Tuple(Expr):
    """A tuple literal. Indexing it gives the field itself."""

    def __init__(self, fields: Iterable[Any]) -> None:
        self.fields = tuple(map(as_expr, fields))

    @property
    def operands(self) -> Sequence[Expr]:
        return self.fields

    def _infer(self) -> Type:
        return TupleType([field.ty for field in self.fields])

    def __len__(self) -> int:
        return len(self.fields)

    def __getitem__(self, index: Any) -> Any:
        return self.fields[index]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.fields)


class TupleGetItem(Expr):
    def __init__(self, tuple_value: Any, index: int) -> None:
        if not isinstance(index, int | np.integer):
            raise TypeMismatch(f"expected an integer as a tuple's index, got {index!r}")
        self.tuple_value = as_expr(tuple_value)
        self.index = int(index)
        if index < 0 and -len(fields := self._fields()) <= index:
            self.index += len(fields)

    @property
    def operands(self) -> Sequence[Expr]:
        return (self.tuple_value,)

    def _fields(self) -> Sequence[Type]:
        whole = self.tuple_value.ty
        if not isinstance(whole, TupleType):
            raise TypeMismatch(f"cannot index a value of type {whole}: expected a tuple")
        return whole.fields

    def _infer(self) -> Type:
        fields = self._fields()
        if not 0 <= self.index < len(fields):
            raise TypeMismatch(f"index {self.index} is out of range for a tuple of {len(fields)}")
        return fields[self.index]


class Call(Expr):
    """A call of an operator or of a function."""

    def __init__(self, op: Any, args: Iterable[Any], attrs: Attrs | None = None) -> None:
        if isinstance(op, Op) and not op.name.startswith("relax."):
            raise TypeMismatch(f"{op.name} is an operator of Relay, not of Relax")
        self.op: Op | Expr = op if isinstance(op, Op) else as_expr(op)
        self.args = tuple(map(as_expr, args))
        self.attrs = attrs

    def __bool__(self) -> bool:
        if isinstance(self.op, Op):
            core.refuse_python_branch(self.op.name.removeprefix("relax."))
        return True

    @property
    def operands(self) -> Sequence[Expr]:
        return self.args if isinstance(self.op, Op) else (self.op, *self.args)

    def _infer(self) -> Type:
        given: list[Any] = [arg.ty for arg in self.args]
        if not isinstance(self.op, Op):
            return types.result_of_call(self.op.ty, given, getattr(self.op, "name", "a function"))
        if self.op.type_rule is None:
            raise TypeMismatch(f"{self.op.name} has no type rule")
        is_literal = any(isinstance(arg, Constant | ShapeExpr | Tuple) for arg in self.args)
        if is_literal and self.op.get_attr(NEEDS_VARIABLE):
            raise TypeMismatch(f"{self.op.name}: expected a variable, got {self.args[0]}")
        return types.as_type(self.op.type_rule(given, self.attrs))


class If(Expr):
    def __init__(self, cond: Any, true_branch: Any, false_branch: Any) -> None:
        self.cond = as_expr(cond)
        self.true_branch = _as_body(true_branch)
        self.false_branch = _as_body(false_branch)

    @property
    def operands(self) -> Sequence[Expr]:
        return self.cond, self.true_branch, self.false_branch

    def _infer(self) -> Type:
        if types.conflict(self.cond.ty, TensorType((), "bool")):
            raise TypeMismatch(f"if: expected a bool tensor of rank 0, got {self.cond.ty}")
        return types.join(self.true_branch.ty, self.false_branch.ty)


class Binding(Node):
    """`var = value`."""

    def __init__(self, var: Var, value: Any) -> None:
        self.var = var
        self.value = as_expr(value)


class VarBinding(Binding):
    """A binding that only names its value."""


class MatchCast(Binding):
    """A binding that checks its value against `ty` when it runs, and defines new sizes."""

    def __init__(self, var: Var, value: Any, ty: Any) -> None:
        super().__init__(var, value)
        self.ty = types.as_type(ty)


class BindingBlock(Node):
    def __init__(self, bindings: Iterable[Binding]) -> None:
        self.bindings = tuple(bindings)


class DataflowBlock(BindingBlock):
    """A block without effects or branches, whose `DataflowVar`s are invisible after it."""


class SeqExpr(Expr):
    """Blocks, then a result."""

    def __init__(self, blocks: Iterable[BindingBlock], body: Any) -> None:
        self.blocks = tuple(blocks)
        self.body = as_expr(body)

    @property
    def bindings(self) -> list[Binding]:
        return [binding for block in self.blocks for binding in block.bindings]

    @property
    def operands(self) -> Sequence[Expr]:
        return (self.body,)

    def _infer(self) -> Type:
        return self.body.ty


def _as_body(value: Any) -> SeqExpr:
    return value if isinstance(value, SeqExpr) else SeqExpr((), value)


class BaseFunc(Expr, ForeignFunction):
    """What a module of Relax holds."""

    attrs = DictAttrs()

    def global_var(self, name: str, current: core.GlobalVar | None) -> GlobalVar:
        is_current = isinstance(current, GlobalVar) and current.ty is self.ty
        return current if is_current else GlobalVar(name, self.ty)  # type: ignore[return-value]

    def module_script(self, module: IRModule, show_meta: bool) -> str:
        return hooks.to_script(module, show_meta)

    def __reduce__(self) -> tuple[Any, ...]:
        return hooks.from_source, (self.script(show_meta=True),)

    def reduce_module(self, module: IRModule) -> tuple[Any, ...]:
        return hooks.from_source, (self.module_script(module, show_meta=True),)


class PrimFunc(BaseFunc):
    """A function of TIR, which relaylite leaves out. A module keeps its text but cannot run it."""

    def __init__(self, source: str) -> None:
        self.source = source


class Function(BaseFunc):
    """A function. It is public if its attribute `global_symbol` holds its name."""

    def __init__(
        self,
        params: Iterable[Var],
        body: Any,
        ret_ty: Any = None,
        is_pure: bool = True,
        attrs: Mapping[str, Any] | Attrs | None = None,
    ) -> None:
        self.params = tuple(params)
        for param in self.params:
            if not isinstance(param, Var):
                raise TypeMismatch(f"expected a Var as a parameter, got {type(param).__name__}")
        self.body = _as_body(body)
        self.is_pure = bool(is_pure)
        self.attrs = DictAttrs(attrs)
        signature = TupleType([param.ty for param in self.params])
        inferred = types.forget_sizes(self.body.ty, signature.variables)
        declared = inferred if ret_ty is None else types.as_type(ret_ty)
        if types.conflict(declared, self.body.ty):
            raise TypeMismatch(f"the result is declared as {declared}, but is {self.body.ty}")
        self.ret_ty = inferred if declared.is_base_of(inferred) else declared
        self._ty = FuncType(signature.fields, self.ret_ty, self.is_pure)

    def with_attr(self, key: str | Mapping[str, Any], value: Any = None) -> Self:
        """A copy with one more attribute, or with all those of a mapping."""
        return self._with(self.attrs.updated({key: value} if isinstance(key, str) else key))

    with_attrs = with_attr

    def without_attr(self, key: str) -> Self:
        return self._with(self.attrs.without(key))

    def _with(self, attrs: Attrs) -> Self:
        return type(self)(self.params, self.body, self.ret_ty, self.is_pure, attrs)
