"""Walking and copying Relax expressions, without the Python stack."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from relaylite.ir.dims import Dim
from relaylite.ir.op import Op
from relaylite.ir.traversal import Task, run
from relaylite.relax.expr import (
    Binding,
    BindingBlock,
    Call,
    Constant,
    Expr,
    Function,
    GlobalVar,
    If,
    MatchCast,
    SeqExpr,
    ShapeExpr,
    Tuple,
    TupleGetItem,
    Var,
    VarBinding,
)
from relaylite.relax.sizes import Size, substitute
from relaylite.relax.types import Type, each, substitute_sizes

#: The atoms that have no parts.
LEAVES = (Var, Constant, ShapeExpr, GlobalVar)


def walk(root: Expr) -> Iterator[Expr | Binding]:
    """Each distinct expression and binding under `root`, in the order of the text."""
    seen: set[Expr | Binding] = set()
    pending: list[Expr | Binding] = [root]
    while pending:
        node = pending.pop()
        if node not in seen:
            seen.add(node)
            yield node
            if isinstance(node, Binding):
                pending.append(node.value)
            elif isinstance(node, Function):
                pending.append(node.body)
            else:
                pending += reversed(node.operands)
                pending += reversed(node.bindings) if isinstance(node, SeqExpr) else ()


def variables_read(root: Expr) -> list[Var]:
    return [node for node in walk(root) if isinstance(node, Var)]


def size_variables(function: Function) -> list[Size]:
    """The size variables that a function's parameters and `match_cast`s define, in order."""
    patterns = [param.ty for param in function.params]
    patterns += [node.ty for node in walk(function) if isinstance(node, MatchCast)]
    return list(dict.fromkeys(variable for ty in patterns for variable in ty.variables))


def results_of(function: Function) -> Sequence[Expr]:
    result = function.body.body
    return result.fields if isinstance(result, Tuple) else (result,)


def is_call_of(value: Expr, op: Op) -> bool:
    return isinstance(value, Call) and value.op is op


def with_operands(node: Expr, operands: Sequence[Expr]) -> Expr:
    """`node` over other operands, or `node` itself if they are the same."""
    if all(old is new for old, new in zip(node.operands, operands, strict=True)):
        return node
    if isinstance(node, Call):
        is_operator = isinstance(node.op, Op)
        callee, *args = (node.op, *operands) if is_operator else operands
        return Call(callee, args, node.attrs)
    if isinstance(node, TupleGetItem):
        return TupleGetItem(operands[0], node.index)
    return If(*operands) if isinstance(node, If) else Tuple(operands)


def needed(bindings: Iterable[Binding], result: Expr) -> list[Binding]:
    """Those of `bindings`, which must have no effects, that `result` depends on."""
    live, kept = set(variables_read(result)), []
    for binding in reversed(list(bindings)):
        if binding.var in live:
            live.update(variables_read(binding.value))
            kept.append(binding)
    return kept[::-1]


class Copier:
    """Copies code, replacing variables by `values` and size variables by `sizes`.

    Every variable that the code binds gets a fresh twin, which is added to `values`.
    """

    def __init__(
        self, values: Mapping[Var, Expr] | None = None, sizes: Mapping[Size, Dim] | None = None
    ) -> None:
        self.values = dict(values or {})
        self.sizes = sizes or {}

    def __call__(self, root: Expr) -> Expr:
        return self.values.get(root, root) if isinstance(root, Var) else run(self._visit(root))

    def fresh(self, var: Var, kind: type[Var] | None = None, ty: Type | None = None) -> Var:
        twin = (kind or type(var))(var.name, ty or substitute_sizes(var.ty, self.sizes))
        self.values[var] = twin
        return twin

    def binding(self, binding: Binding, kind: type[Var] | None = None) -> Binding:
        """A copy of a binding, whose variable is of class `kind` if that is given."""
        return run(self._binding(binding, kind))

    def _binding(self, binding: Binding, kind: type[Var] | None = None) -> Task[Binding]:
        var = self.fresh(binding.var, kind)  # First, since a local function may call itself.
        value = yield self._visit(binding.value)
        if isinstance(binding, MatchCast):
            return MatchCast(var, value, substitute_sizes(binding.ty, self.sizes))
        return VarBinding(var, value)

    def _block(self, block: BindingBlock) -> Task[BindingBlock]:
        return type(block)((yield from each(self._binding, block.bindings)))

    def _visit(self, node: Expr) -> Task[Expr]:
        if isinstance(node, Var):
            return self.values.get(node, node)
        if isinstance(node, ShapeExpr) and self.sizes:
            return ShapeExpr([substitute(dim, self.sizes) for dim in node.values])
        if isinstance(node, SeqExpr):
            blocks = yield from each(self._block, node.blocks)
            return SeqExpr(blocks, (yield self._visit(node.body)))
        if isinstance(node, Function):
            params = [self.fresh(param) for param in node.params]
            result_type = substitute_sizes(node.ret_ty, self.sizes)
            body = yield self._visit(node.body)
            return Function(params, body, result_type, node.is_pure, node.attrs)
        return with_operands(node, (yield from each(self._visit, node.operands)))
