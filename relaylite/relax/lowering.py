"""Lowers Relax to the core IR, where it runs, and where `gradient` and the Relay passes apply.

Each binding becomes a `Let`, in order. A symbolic size is `Any` in types and, where its value is
needed, an int64 scalar read from the shape that defines it. A shape is a vector of int64.

The core must know every rank and dtype. A function whose parameters leave one open is lowered
once for each list of types with which it is called.

Note [Recomputation]
Relax never merges equal bindings, and checkpoints rely on that. The core's passes do merge them,
which would keep the forward value alive until the backward sweep. So when a call repeats an
earlier one, its operands go through `stop_fusion`, which costs nothing but makes it different.
"""

from collections import ChainMap
from collections.abc import Hashable, Sequence
from typing import Any, cast, overload

import numpy as np

from relaylite import ops
from relaylite.ir import expr as core
from relaylite.ir import types as core_types
from relaylite.ir.dims import ANY, Dim, is_static
from relaylite.ir.errors import OperandError, RelayError
from relaylite.ir.expr import typed_var
from relaylite.ir.let_builder import LetBuilder
from relaylite.ir.module import IRModule
from relaylite.ir.op import Op
from relaylite.ir.traversal import Task, collector_paused, run
from relaylite.relax import expr
from relaylite.relax.analysis import all_global_vars
from relaylite.relax.block_builder import BlockBuilder
from relaylite.relax.core_types import blurred, from_core, to_core, typed
from relaylite.relax.modules import relax_function, relax_functions
from relaylite.relax.op.registry import Operator, dims_of
from relaylite.relax.size_check import check_sizes
from relaylite.relax.sizes import Size
from relaylite.relax.types import ShapedType, ShapeType, TupleType, Type, conflict, each

Signature = tuple[core_types.Type, ...]

_SIZE_ARITHMETIC = {
    "+": ops.add,
    "-": ops.subtract,
    "*": ops.multiply,
    "//": ops.floor_divide,
    "%": ops.floor_mod,
}


@overload
def lower(program: IRModule) -> IRModule: ...
@overload
def lower(program: expr.Function) -> core.Function: ...
@collector_paused()
def lower(program: IRModule | expr.Function) -> IRModule | core.Function:
    """A module, or a function that calls no other, in the core IR.

    Functions keep their names. One whose parameters leave a rank or a dtype open appears only
    in the forms in which others call it.
    """
    if isinstance(program, expr.Function):
        if called := all_global_vars(program):
            raise RelayError(f"the function calls {called[0].name}: lower its module instead")
        lowering = Lowering(IRModule({"main": program}))  # type: ignore[dict-item]
        return lowering.result[lowering.entry("main")]
    lowering = Lowering(program)
    lowering.lower_complete_functions()
    return lowering.result


class Lowering:
    """The core module, `result`, that grows as functions of `mod` are asked for."""

    def __init__(self, mod: IRModule) -> None:
        if not isinstance(mod, IRModule):
            raise TypeError(f"expected an IRModule, got {type(mod).__name__}")
        self.mod = mod
        self.result = IRModule()
        self._instances: dict[tuple[str, Signature], core.GlobalVar] = {}

    def lower_complete_functions(self) -> None:
        for name, function in relax_functions(self.mod).items():
            if all(to_core(param.ty) for param in function.params):
                self.entry(name)

    def entry(self, name: str, actual: Signature | None = None) -> core.GlobalVar:
        """The lowered function. `actual` has the types of arguments, for those left open."""
        return run(self.instance(name, actual))

    def instance(self, name: str, actual: Signature | None) -> Task[core.GlobalVar]:
        function = relax_function(self.mod, name)
        signature = _signature(function, actual, name)
        if (name, signature) not in self._instances:
            declared = [to_core(param.ty) for param in function.params]
            others = sum(key == name for key, _ in self._instances)
            own_name = name if list(signature) == declared else f"{name}.{others}"
            var = self._instances[name, signature] = core.GlobalVar(own_name)
            if result := to_core(function.ret_ty):  # Enough for it to call itself.
                var.known_as(core_types.FuncType(signature, result))
            flat: Any = BlockBuilder().normalize(function)
            try:
                lowered = yield _FunctionLowering(self, name).function(flat, signature)
            except RelayError:
                del self._instances[name, signature]
                raise
            var.known_as(_type_of(lowered))
            self.result.define(var, lowered)
        return self._instances[name, signature]


def _signature(function: expr.Function, actual: Signature | None, name: str) -> Signature:
    types = []
    for position, param in enumerate(function.params):
        known = to_core(param.ty) or (actual[position] if actual else None)
        if known is None:
            raise RelayError(f"{name}: cannot lower parameter {param.name} of type {param.ty}")
        types.append(known)
    return tuple(types)


def _type_of(function: core.Function) -> core_types.FuncType:
    assert function.ret_type is not None
    return core_types.FuncType([param.checked_type for param in function.params], function.ret_type)


def _vector(sizes: Sequence[Dim]) -> core.Constant:
    return core.const(np.array(sizes, np.int64), "int64")


class _FunctionLowering:
    def __init__(self, module: Lowering, name: str) -> None:
        self.module = module
        self.name = name
        self.lets = LetBuilder()
        self.values: dict[expr.Var, core.Expr] = {}
        self.sizes: ChainMap[Size, core.Expr] = ChainMap()
        #: The value and the axis from which each size variable is read.
        self.sources: dict[Dim, tuple[core.Expr, int]] = {}
        self.calls: set[Hashable] = set()

    def function(self, node: expr.Function, signature: Signature) -> Task[core.Function]:
        params = [typed_var(p.name, ty) for p, ty in zip(node.params, signature, strict=True)]
        body = yield self.body(node.body, list(zip(node.params, params, strict=True)))
        return core.Function(params, body, to_core(node.ret_ty) or body.checked_type)

    def body(
        self,
        node: expr.SeqExpr,
        params: Sequence[tuple[expr.Var, core.Var]] = (),
        shared: core_types.Type | None = None,
    ) -> Task[core.Expr]:
        """A function's body, or a branch. `shared` is the type that covers both branches."""
        outer = self.lets, self.sizes
        self.lets, self.sizes = LetBuilder(), self.sizes.new_child()
        for param, value in params:
            run(self.define_sizes(value, param.ty))
        for param, value in params:
            self.values[param] = yield self.checked(value, param.ty, f"argument {param.name}")
        for binding in node.bindings:
            try:
                yield self.binding(binding)
            except OperandError as error:
                raise RelayError(f"{self.name}: {binding}: {error}") from None
        result = typed((yield self.expression(node.body)))
        block = self.lets.finish((yield _loosened(result, shared)) if shared else result)
        self.lets, self.sizes = outer
        return block

    def binding(self, node: expr.Binding) -> Task[None]:
        var, value = node.var, node.value
        if isinstance(value, expr.Function):
            own = self.values[var] = core.Var(var.name).known_as(to_core(var.ty))
            lowered = yield self.function(value, _signature(value, None, var.name))
            own.known_as(_type_of(lowered))
            self.lets.let(own, lowered)
            return
        result = self.bind((yield self.expression(value)), var.name)
        if isinstance(node, expr.MatchCast):
            run(self.define_sizes(result, node.ty))
            result = yield self.checked(result, node.ty, f"match_cast of {var.name}")
        self.values[var] = result

    def bind(self, value: core.Expr, name: str) -> core.Expr:
        return self.lets.atom(typed(value), name)

    # Expressions

    def expression(self, node: expr.Expr) -> Task[core.Expr]:
        match node:
            case expr.Var():
                if node not in self.values:
                    raise RelayError(f"{self.name}: {node.name} is used where it is not defined")
                return self.values[node]
            case expr.Constant():
                return core.Constant(node.data)
            case expr.ShapeExpr():
                return self.shape(node.values)
            case expr.GlobalVar():
                return (yield self.module.instance(node.name, None))  # type: ignore[no-any-return]
            case expr.Tuple():
                return typed(core.Tuple((yield from each(self.expression, node.fields))))
            case expr.TupleGetItem():
                return core.TupleGetItem((yield self.expression(node.tuple_value)), node.index)
            case expr.Call(op=Op()):
                return (yield from self.operator_call(node))
            case expr.Call():
                return (yield from self.function_call(node))
            case expr.If():
                return (yield from self.conditional(node))
        raise RelayError(f"{self.name}: cannot lower a {type(node).__name__}")

    def operator_call(self, node: expr.Call) -> Task[core.Expr]:
        op = node.op
        if not isinstance(op, Operator):
            raise RelayError(f"{self.name}: {op} has no lowering, so it cannot run")
        operands: list[Any] = yield from each(self.expression, node.args)
        key = (op, node.attrs, *map(_identity, operands))
        if key in self.calls:  # See Note [Recomputation].
            operands = [self.bind(_made_distinct(operand), "again") for operand in operands]
        self.calls.add(key)
        if op.shape_operand is not None:
            dims = getattr(node.args[op.shape_operand].ty, "dims", None)
            if dims is not None and is_static(dims):
                operands[op.shape_operand] = dims
        return op.lowered(operands, node.attrs)

    def function_call(self, node: expr.Call) -> Task[core.Expr]:
        args = yield from each(self.expression, node.args)
        if isinstance(node.op, expr.GlobalVar):
            actual = tuple(typed(arg).checked_type for arg in args)
            callee = yield self.module.instance(node.op.name, actual)
        else:
            callee = yield self.expression(node.operands[0])
        if not isinstance(callee.known_type, core_types.FuncType):
            raise RelayError(
                f"{self.name}: to call {node.op} recursively, declare its result's rank and dtype"
            )
        return core.Call(callee, args).known_as(callee.known_type.ret_type)

    def conditional(self, node: expr.If) -> Task[core.Expr]:
        condition = yield self.expression(node.cond)
        shared = to_core(node.ty)
        when_true = yield self.body(node.true_branch, shared=shared)
        when_false = yield self.body(node.false_branch, shared=shared)
        if shared is None and when_true.checked_type != when_false.checked_type:
            raise RelayError(
                f"{self.name}: the branches of an `if` must agree in rank and dtype, "
                f"got {node.true_branch.ty} and {node.false_branch.ty}"
            )
        return core.If(condition, when_true, when_false).known_as(shared or when_true.checked_type)

    # Sizes

    def size(self, dim: Dim) -> core.Expr:
        def leaf(part: Any) -> core.Expr:
            if isinstance(part, int):
                return core.const(part, "int64")
            if part not in self.sizes:
                raise RelayError(f"{self.name}: no parameter or match_cast defines size {part}")
            return self.sizes[part]

        if not isinstance(dim, Size):
            return leaf(dim)
        return dim.fold(leaf, lambda sign, a, b: _SIZE_ARITHMETIC[sign](a, b))

    def shape(self, dims: Sequence[Dim]) -> core.Expr:
        return _vector(dims) if is_static(dims) else typed(ops.stack([*map(self.size, dims)]))

    def define_sizes(self, value: core.Expr, ty: Type) -> Task[None]:
        """Read from `value` each size variable of `ty` that has no value yet."""
        if isinstance(ty, TupleType) and ty.variables:
            yield from each(self.define_sizes, _fields(value), ty.fields)
        elif isinstance(ty, ShapedType):
            for axis, dim in enumerate(ty.dims or ()):
                if isinstance(dim, Size) and dim.is_variable and dim not in self.sizes:
                    self.sizes[dim] = ops.take(_sizes_of(value, ty), core.const(axis))
                    self.sources[dim] = (value, axis)

    def checked(self, value: core.Expr, ty: Type, what: str) -> Task[core.Expr]:
        """`value`, after a check at run time of whatever its core type leaves open about `ty`."""
        known = typed(value).checked_type
        if isinstance(ty, TupleType) and isinstance(known, core_types.TupleType):
            if known == to_core(ty) and not ty.variables:
                return value
            if len(known.fields) == len(ty.fields):
                whats = [what] * len(ty.fields)
                fields = yield from each(self.checked, _fields(value), ty.fields, whats)
                return self.bind(core.Tuple(fields), "checked")
        if isinstance(known, core_types.FuncType):
            return value
        is_shape = isinstance(ty, ShapeType)
        if conflict(
            ty, ShapeType(ndim=cast(int, dims_of(value)[0])) if is_shape else from_core(known)
        ):
            raise RelayError(f"{self.name}: {what}: expected {ty}, got {from_core(known)}")
        if not isinstance(ty, ShapedType) or ty.dims is None:
            return value
        actual = (ANY,) * len(ty.dims) if is_shape else dims_of(value)
        pairs = enumerate(zip(ty.dims, actual, strict=True))
        if all(a == b or self.sources.get(a) == (value, axis) for axis, (a, b) in pairs):
            return value
        shape = dims_of(value) if is_shape else blurred(ty.dims)
        place = f"{self.name}: {what}"
        checked = check_sizes(value, _sizes_of(value, ty), self.shape(ty.dims), shape, place)
        return self.bind(checked, "checked")


def _loosened(value: core.Expr, wanted: core_types.Type) -> Task[core.Expr]:
    """`value` without its static sizes, if `wanted` lacks one: the other branch's may differ."""
    if value.checked_type == wanted:
        return value
    if isinstance(wanted, core_types.TupleType):
        return typed(core.Tuple((yield from each(_loosened, _fields(value), wanted.fields))))
    if not isinstance(wanted, core_types.TensorType) or is_static(wanted.shape):
        return value
    return typed(ops.reshape(value, ops.shape_of(value, "int64"), allowzero=True))


def _fields(value: core.Expr) -> list[core.Expr]:
    count = len(typed(value).checked_type.parts)
    return [typed(core.TupleGetItem(value, index)) for index in range(count)]


def _sizes_of(value: core.Expr, ty: Type) -> core.Expr:
    return value if isinstance(ty, ShapeType) else ops.shape_of(value, "int64")


def _identity(operand: core.Expr) -> Hashable:
    """What the core's passes see as the same operand: they compare constants by value."""
    if isinstance(operand, core.Tuple):
        return tuple(field for field in operand.fields if isinstance(field, core.Var))
    return operand.checked_type if isinstance(operand, core.Constant) else operand


def _made_distinct(operand: core.Expr) -> core.Expr:
    def hidden(part: core.Expr) -> core.Expr:
        is_tensor = isinstance(part.checked_type, core_types.TensorType)
        return (
            ops.annotation.stop_fusion(part) if is_tensor and isinstance(part, core.Var) else part
        )

    if isinstance(operand.checked_type, core_types.TupleType):
        return core.Tuple(hidden(field) for field in _fields(operand))
    return hidden(operand)
