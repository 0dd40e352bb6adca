"""`Gradient`: reverse-mode differentiation of a function that is one dataflow block.

The adjoint function holds the forward bindings, then one sweep over them from last to first.
Each adjoint is a local variable, bound again whenever something is added to it. Bindings that
the result does not need are dropped at the end, so the sweep does not try to avoid them.
"""

from collections.abc import Iterable, Sequence
from typing import Any

from relaylite.ir.errors import RelayError
from relaylite.ir.expr import GlobalVar
from relaylite.ir.module import IRModule
from relaylite.ir.op import GRADIENT, Op
from relaylite.ir.traversal import Task, collector_paused, run
from relaylite.passes.framework.manager import ModulePass, module_pass
from relaylite.relax import op
from relaylite.relax.block_builder import BlockBuilder
from relaylite.relax.expr import (
    Binding,
    Call,
    DataflowBlock,
    Expr,
    Function,
    MatchCast,
    SeqExpr,
    Tuple,
    TupleGetItem,
    Var,
    as_expr,
)
from relaylite.relax.modules import relax_function, with_functions
from relaylite.relax.op.grad import NO_GRAD
from relaylite.relax.transform.checkpoints import Forward
from relaylite.relax.transform.inlining import dependents, inline_calls
from relaylite.relax.transform.transposes import simplify_transposes
from relaylite.relax.traversal import is_call_of, needed, results_of, variables_read
from relaylite.relax.types import TensorType, TupleType, Type, each, leaves


def Gradient(
    func_name: str | GlobalVar,
    require_grads: Var | Iterable[Var] | None = None,
    target_index: int = 0,
) -> ModulePass:
    """A pass that adds `<func_name>_adjoint`, which returns `(result, (adjoints...))`.

    The target is the result, a float scalar, or field `target_index` of a tuple. There is one
    adjoint for each variable of `require_grads`, by default for each parameter.
    """
    requested = [require_grads] if isinstance(require_grads, Var) else require_grads
    listed = None if requested is None else list(requested)

    def transform(mod: IRModule, _: object) -> IRModule:
        name = mod.get_global_var(func_name).name_hint
        try:
            adjoint = _adjoint_function(mod, name, listed, target_index)
        except RelayError as error:
            raise type(error)(f"Gradient of {name}: {error}") from None
        return with_functions(mod, {f"{name}_adjoint": adjoint})

    return module_pass(transform, 0, "Gradient")


@collector_paused()
def _adjoint_function(
    mod: IRModule, name: str, requested: Sequence[Var] | None, target_index: int
) -> Function:
    function = relax_function(mod, name)
    bindings, result = dataflow_bindings(function), function.body.body
    if any(isinstance(binding, MatchCast) for binding in bindings):
        raise RelayError("match_cast cannot be differentiated")
    target = _target(results_of(function), target_index)
    if requested is not None:
        _check_requested(requested, {*function.params, *(binding.var for binding in bindings)})
    sources = function.params if requested is None else requested

    inlined, renamed = inline_calls(mod, name, bindings, sources, target)
    forward = Forward(function.params, inlined)
    unmarked = [forward.unmarked(renamed(var)) for var in sources]
    builder = BlockBuilder()
    with builder.body(forward.params, function.is_pure):
        with builder.dataflow():
            for binding in forward.bindings:
                builder.emit_normalized(binding)
            adjoints = _Sweep(builder, forward, unmarked).run(forward.copy(renamed(target)))
        body = builder.finish(Tuple([forward.copy(renamed(result)), Tuple(adjoints)]))

    simplified, returned = simplify_transposes(needed(body.bindings, body.body), body.body)
    kept = needed(simplified, returned)
    attrs = function.attrs.updated({"global_symbol": f"{name}_adjoint"})
    body = SeqExpr([DataflowBlock(kept)] if kept else [], returned)
    return Function(forward.params, body, None, function.is_pure, attrs)


def dataflow_bindings(function: Function) -> Sequence[Binding]:
    """The bindings of a function that must be exactly one dataflow block."""
    blocks = function.body.blocks
    if len(blocks) != 1 or not isinstance(blocks[0], DataflowBlock):
        kinds = ["dataflow" if isinstance(block, DataflowBlock) else "plain" for block in blocks]
        raise RelayError(
            f"expected a body of exactly one dataflow block, got [{', '.join(kinds)}] "
            "(a call in `return` makes a plain block)"
        )
    return blocks[0].bindings


def _is_float_tensor(ty: Type) -> bool:
    return isinstance(ty, TensorType) and (ty.dtype or "").startswith("float")


def _is_discrete(ty: Type) -> bool:
    """Integers and booleans move in steps, so no derivative passes through them."""
    return isinstance(ty, TensorType) and ty.dtype is not None and "float" not in ty.dtype


def _target(results: Sequence[Expr], index: int) -> Var:
    if not 0 <= index < len(results):
        raise RelayError(f"target_index {index} is out of range for {len(results)} result(s)")
    target = results[index]
    if not isinstance(target, Var):
        raise RelayError(f"the target must be a variable, got {target}")
    if not _is_float_tensor(target.ty) or getattr(target.ty, "ndim", None) != 0:
        raise RelayError(f"the target must be a float scalar, but {target.name} is {target.ty}")
    return target


def _check_requested(requested: Sequence[Any], own: set[Var]) -> None:
    seen: set[Var] = set()
    for var in requested:
        if not isinstance(var, Var) or var not in own:
            raise RelayError(f"require_grads: {var} is not a variable of this function")
        if var in seen:
            raise RelayError(f"require_grads: {var.name} is listed twice")
        if not all(map(_is_float_tensor, leaves(var.ty))):
            raise RelayError(f"require_grads: expected floats, but {var.name} is {var.ty}")
        seen.add(var)


class _Sweep:
    """Emits the backward bindings, and knows each variable's adjoint so far."""

    def __init__(self, builder: BlockBuilder, forward: Forward, sources: Sequence[Any]) -> None:
        self.builder = builder
        self.forward = forward
        self.sources = sources
        self.active = dependents(forward.bindings, sources)
        self.adjoints: dict[Var, Var] = {}

    def run(self, target: Any) -> list[Var]:
        """Sweep from `target`, and give an output variable for the adjoint of each source."""
        self.set(target, op.ones((), target.ty.dtype))
        for binding in reversed(self.forward.bindings):
            if binding.var in self.adjoints and not _is_discrete(binding.var.ty):
                self.visit(binding.var, binding.value, self.adjoints[binding.var])
        return [self.output(source) for source in self.sources]

    def output(self, var: Var) -> Var:
        if var not in self.adjoints:
            self.set(var, run(_zeros(var)))
        return self.builder.emit_output(self.adjoints[var], f"{var.name}_adjoint_out")

    def set(self, var: Var, adjoint: Expr) -> None:
        self.adjoints[var] = self.builder.emit(adjoint, f"{var.name}_adjoint")

    def visit(self, var: Var, value: Expr, g: Var) -> None:
        if isinstance(value, Call) and isinstance(value.op, Op):
            for operand, partial in zip(value.args, self.partials(var, value, g), strict=True):
                if not is_call_of(partial, NO_GRAD):
                    run(self.contribute(operand, partial))
        elif isinstance(value, Call):
            if not self.active.isdisjoint(variables_read(value)):
                raise RelayError(
                    f"cannot differentiate {var.name} = {value}: the callee must be a function of "
                    "the module, called with known sizes, that has no `if`, match_cast, local "
                    "function or recursion"
                )
        elif isinstance(value, TupleGetItem):
            self.project(value.tuple_value, value.index, g)
        else:
            run(self.contribute(value, g))

    def partials(self, var: Var, call: Call, g: Var) -> list[Expr]:
        assert isinstance(call.op, Op)
        rule = call.op.get_attr(GRADIENT)
        if rule is None:
            raise RelayError(
                f"{var.name} = {call}: {call.op.name} has no gradient; "
                "give it one with register_gradient"
            )
        z, readable_call = self.forward.readable(var, call, self.builder)
        try:
            partials = [as_expr(partial) for partial in rule(z, readable_call, g, self.builder)]
        except RelayError as error:
            raise RelayError(f"{var.name} = {call}: {error}") from None
        if len(partials) != len(call.args):
            raise RelayError(
                f"the rule of {call.op.name} must return {len(call.args)} partials, "
                f"got {len(partials)}"
            )
        return partials

    def project(self, whole: Expr, index: int, g: Var) -> None:
        if isinstance(whole, Tuple):
            run(self.contribute(whole.fields[index], g))
            return
        assert isinstance(whole, Var)
        old = self.adjoints.get(whole)
        fields: list[Expr] = []
        for position, part in enumerate(old or whole):
            if position == index:
                fields.append(run(_sum(part, g)) if old else g)
            else:
                fields.append(part if old else run(_zeros(part)))
        self.set(whole, Tuple(fields))

    def contribute(self, operand: Expr, partial: Expr) -> Task[None]:
        flat = self.builder.normalize(partial)
        if isinstance(operand, Tuple):
            yield from each(self.contribute, operand.fields, flat)
        elif isinstance(operand, Var):
            old = self.adjoints.get(operand)
            self.set(operand, flat if old is None else (yield _sum(old, flat)))


def _sum(old: Expr, new: Expr) -> Task[Expr]:
    if isinstance(old.ty, TupleType):
        return Tuple((yield from each(_sum, old, new)))
    return op.add(old, new) if isinstance(old.ty, TensorType) else old


def _zeros(like: Expr) -> Task[Expr]:
    ty = like.ty
    if isinstance(ty, TupleType):
        return Tuple((yield from each(_zeros, like)))
    if not isinstance(ty, TensorType):
        return like  # A shape or a function has no adjoint, and only fills its place.
    is_known = ty.dims is not None and ty.dtype is not None
    return op.zeros(ty.shape, ty.dtype) if is_known else op.zeros_like(like)
