"""FoldConstant and DynamicToStatic: compute what depends only on constants and static shapes."""

import numpy as np

from relaylite.infer import infer_expr, infer_module
from relaylite.ir.call_graph import CallGraph
from relaylite.ir.errors import DiagnosticError, OperandError
from relaylite.ir.expr import Call, Constant, Expr, Function, If, Tuple, TupleGetItem, as_expr
from relaylite.ir.module import IRModule
from relaylite.ir.op import Op
from relaylite.ir.tensor import NDArray
from relaylite.ir.traversal import children, collector_paused, free_vars, substitute, with_children
from relaylite.passes.framework.effects import EffectGraph, ModuleEffects, Settled
from relaylite.passes.framework.instruments import PassInfo
from relaylite.passes.framework.manager import BuiltInFunctionPass, FunctionPass, register_pass
from relaylite.passes.framework.rewriting import Rewriter, rewrite_functions
from relaylite.passes.framework.typed_nodes import has_static_shape, placed
from relaylite.passes.simplify.precomputing import Folded, fold_call
from relaylite.passes.simplify.static_forms import static_form


@register_pass
def FoldConstant(fold_qnn: bool = False) -> FunctionPass:
    """`fold_constants`, then InferType. There are no quantised operators for `fold_qnn` to fold."""
    return BuiltInFunctionPass(fold_constants, PassInfo(2, "FoldConstant"))


def fold_constants(mod: IRModule) -> IRModule:
    """Compute operator calls on constants, and resolve constant lets, conditions and projections.

    Never unfolds a function. A call that would fail, or make a large tensor out of little, stays.
    """
    return rewrite_functions(mod, _Folder)


@collector_paused()
def FoldConstantExpr(expr: Expr, mod: IRModule | None = None, fold_qnn: bool = False) -> Expr:
    """`fold_constants` for one expression. Its free variables stay, and need not have types."""
    expr = as_expr(expr)
    inert_globals = ModuleEffects(mod).inert_globals if mod is not None else ()
    try:
        typed = infer_expr(expr, mod)
    except DiagnosticError:  # An unfinished program can still be folded, except for its shapes.
        typed = expr
    folded = _Folder(Settled(EffectGraph(typed), inert_globals)).rewrite()
    originals = {var.vid: var for var in free_vars(expr)}
    return substitute(folded, {var: originals[var.vid] for var in free_vars(folded)})


@register_pass
def DynamicToStatic() -> FunctionPass:
    """`dynamic_to_static`, then InferType."""
    return BuiltInFunctionPass(dynamic_to_static, PassInfo(2, "DynamicToStatic"))


def dynamic_to_static(mod: IRModule) -> IRModule:
    """Replace each `dyn.` operator whose shape can be computed now by its static form.

    Folds nothing else. Signatures stay, except that a result type which only repeated that of the
    body follows the new body, if no function relies on the old one.
    """
    typed = infer_module(mod)
    result = rewrite_functions(typed, _ShapeFolder)
    calls = CallGraph(typed)
    for var, new in result.functions_items():
        old = typed[var]
        repeats_body = old.ret_type == old.body.known_type
        if repeats_body and new.body.known_type != old.ret_type and not calls.ref_count(var):
            reopened = Function(new.params, new.body, None, new.type_params, new.attrs)
            result.define(var, placed(reopened, new))
    return result


class _Folder(Rewriter):
    def substitutes(self, value: Expr) -> bool:
        return isinstance(value, Constant)

    def simplify(self, node: Expr, original: Expr) -> Expr:
        if isinstance(node, If) and isinstance(node.cond, Constant):
            return node.true_branch if np.asarray(node.cond.data) else node.false_branch
        if isinstance(node, TupleGetItem) and isinstance(node.tuple_value, Tuple):
            return self.field(node.tuple_value, node.index) or node
        if isinstance(node, Call) and isinstance(node.op, Op) and node.args:
            return self.computed(node.op, node) or node
        return node

    def field(self, whole: Tuple, index: int) -> Expr | None:
        if not 0 <= index < len(whole):
            return None
        drops_effect = whole in self.pinned and any(
            field in self.pinned for position, field in enumerate(whole.fields) if position != index
        )
        return None if drops_effect else whole[index]

    def computed(self, op: Op, call: Call) -> Expr | None:
        if op.facts.shape_only == (0,) and len(call.args) == 1 and op.facts.fill is None:
            data = call.args[0]  # which the call only measures
            if has_static_shape(data.known_type) and data not in self.pinned:
                blank = np.broadcast_to(False, data.known_type.concrete_shape)
                if (measure := fold_call(op, [blank], call.attrs)) is not None:
                    return self.adopt(placed(Constant(measure), call))
        if any(_array_in(arg) is None for arg in call.args):
            return None
        static = self.made_static(call) or call
        assert isinstance(static.op, Op)
        operands = [array for arg in static.args if (array := _array_in(arg)) is not None]
        result = fold_call(static.op, operands, static.attrs)
        if isinstance(result, tuple):
            return self.adopt(placed(Tuple(Constant(NDArray(field)) for field in result), call))
        return None if result is None else self.adopt(placed(Constant(NDArray(result)), call))

    def value_of(self, node: Expr) -> Expr:
        return node

    def made_static(self, call: Call) -> Call | None:
        """None also if the shape does not fit, which is an error only if the call is reached."""
        try:
            static = static_form(call, self.value_of)
        except OperandError:
            return None
        return placed(static, call) if static and self.adopt(static).known_type else None


class _ShapeFolder(_Folder):
    """Folds on the side, into `values`, and changes only the calls that it can make static."""

    def __init__(self, source: Settled) -> None:
        super().__init__(source)
        self.values: dict[Expr, Expr] = {}

    def substitutes(self, value: Expr) -> bool:
        return False

    def value_of(self, node: Expr) -> Expr:
        return self.values.get(node, node)

    def simplify(self, node: Expr, original: Expr) -> Expr:
        for part in children(original):
            if (bound := self.source.let_values.get(part)) is not None and bound in self.done:
                self.note(self.done[part], self.value_of(self.done[bound]))
        if isinstance(node, Call):
            node = self.made_static(node) or node
        if isinstance(node, Call | Tuple | TupleGetItem) and node not in self.pinned:
            known = with_children(node, [self.value_of(part) for part in children(node)]).known_as(
                node.known_type
            )
            self.note(node, super().simplify(known, original))
        return node

    def note(self, node: Expr, value: Expr) -> None:
        if _array_in(value) is not None:
            self.values[node] = value


def _array_in(node: Expr) -> Folded | None:
    """The value of a constant, or of a tuple of constants."""
    if isinstance(node, Constant):
        return np.asarray(node.data)
    if isinstance(node, Tuple) and all(isinstance(field, Constant) for field in node.fields):
        return tuple(np.asarray(f.data) for f in node.fields if isinstance(f, Constant))
    return None
