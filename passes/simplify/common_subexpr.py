"""EliminateCommonSubexpr: equal operator calls and projections become one shared node.

A shared node is computed in the scope that covers its uses. Merging calls from two branches thus
lifts them above the condition that guarded them, which is done only if they cannot fail.
"""

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

import numpy as np

from relaylite.ir.equality import structural_equal, structural_hash
from relaylite.ir.expr import Call, Constant, Expr, Tuple, TupleGetItem
from relaylite.ir.module import IRModule
from relaylite.ir.op import Op
from relaylite.ir.scopes import Scope, Scopes
from relaylite.ops.registry import BUILT_IN, may_fail
from relaylite.passes.framework.effects import Settled
from relaylite.passes.framework.instruments import PassInfo
from relaylite.passes.framework.manager import BuiltInFunctionPass, FunctionPass, register_pass
from relaylite.passes.framework.rewriting import Rewriter, rewrite_functions

Skip = Callable[[Expr], object]


@register_pass
def EliminateCommonSubexpr(fskip: Skip | None = None) -> FunctionPass:
    """`eliminate_common_subexpr`, then InferType."""
    info = PassInfo(3, "EliminateCommonSubexpr", ["InferType"])
    return BuiltInFunctionPass(partial(eliminate_common_subexpr, skip=fskip), info)


def eliminate_common_subexpr(mod: IRModule, skip: Skip | None = None) -> IRModule:
    """Merge stateless operator calls with equal attributes and operands, and equal projections.

    Operands are equal if they are one node, equal scalar constants, or tuples of such. A node for
    which `skip` is true stays apart.
    """
    return rewrite_functions(mod, partial(_Merger, skip=skip))


class _Merger(Rewriter):
    def __init__(self, source: Settled, skip: Skip | None) -> None:
        super().__init__(source)
        self.skip = skip
        self.homes = Scopes(source.root).home
        #: The latest node of each form, and the scope that computes it.
        self.latest: dict[Hashable, tuple[Expr, Scope]] = {}
        #: For each tuple, the first that had equal fields.
        self.tuples: dict[Expr, Expr] = {}
        self.tuples_by_fields: dict[Hashable, Expr] = {}

    def simplify(self, node: Expr, original: Expr) -> Expr:
        key: Hashable
        if isinstance(node, Call) and isinstance(node.op, Op) and not node.op.is_stateful:
            attrs = structural_hash(_attributes(node)) if node.attrs else None
            key = (node.op, attrs, node.known_type, *map(self.operand, node.args))
        elif isinstance(node, TupleGetItem):
            key = (node.tuple_value, node.index)
        else:
            if isinstance(node, Tuple):
                fields = tuple(map(self.operand, node.fields))
                self.tuples[node] = self.tuples_by_fields.setdefault(fields, node)
            return node
        if self.skip is not None and self.skip(node):
            return node
        home = self.homes[original]
        earlier, earlier_home = self.latest.get(key, (node, home))
        if earlier is not node and structural_equal(_attributes(earlier), _attributes(node)):
            cover = home.common_ancestor(earlier_home)
            if cover in (home, earlier_home) or not _may_fail(node):
                node, home = earlier, cover
        self.latest[key] = node, home
        return node

    def operand(self, node: Expr) -> Hashable:
        if isinstance(node, Constant) and node.data.shape == ():
            return node.data.dtype, np.asarray(node.data).tobytes()  # 0.0 and -0.0 differ
        return self.tuples.get(node, node)


def _attributes(node: Expr) -> dict[str, Any]:
    """Without those of `arange` that only repeat its operands."""
    if not isinstance(node, Call) or not node.attrs:
        return {}
    repeats = str(node.op) in BUILT_IN
    return {k: v for k, v in node.attrs.items() if not (repeats and isinstance(v, Expr))}


def _may_fail(node: Expr) -> bool:
    if not isinstance(node, Call):
        return False
    assert isinstance(node.op, Op)
    return may_fail(node.op, [arg.known_type for arg in node.args])
