"""Prepares the partial evaluator's input, and answers its questions about the input's types."""

from collections.abc import Sequence

from relaylite.ir.expr import Call, Expr, Function, If, Let, Match
from relaylite.ir.traversal import ATOMS, binders, children, let_chain
from relaylite.ir.types import IncompleteType, TupleType, Type, TypeVar
from relaylite.passes.framework.effects import in_a_normal_form
from relaylite.passes.framework.typed_nodes import has_open_size, match_types
from relaylite.passes.partial.values import Frame


class Source:
    """An expression as a tree with unique binders, so that walking it evaluates each node once.

    `sizes` counts each function's own nodes, and `frame` is what the root is evaluated in.
    `tails` has the nodes whose value is their function's, with nothing left to run after them.
    """

    def __init__(self, expr: Expr) -> None:
        self.root = expr
        if not self._survey():
            self.root = in_a_normal_form(expr)
            self._survey()
        self.tails = _tails([function.body for function in self.sizes])

    def _survey(self) -> bool:
        """Measure the root, unless it turns out to share a node or to bind a variable twice."""
        self.sizes: dict[Function, int] = {}
        self.types: dict[int, Type | None] = {}
        depths: dict[Expr, int] = {}
        self.frame = Frame(depths)
        seen: set[Expr] = set()
        regions: list[tuple[Function | None, int]] = [(None, 0)]
        while regions:
            function, depth = regions.pop()
            pending = [function.body if function else self.root]
            bound, size = list(function.params if function else ()), 1
            while pending:
                node = pending.pop()
                self.types[id(node.known_type)] = node.known_type
                if isinstance(node, ATOMS):
                    continue
                if node in seen:
                    return False
                seen.add(node)
                size += 1
                if isinstance(node, Function):
                    regions.append((node, depth + 1))
                else:
                    bound += binders(node)
                    pending += children(node)
            expected = len(depths) + len(bound)
            depths.update(dict.fromkeys(bound, depth))
            if len(depths) < expected:
                return False
            if function:
                self.sizes[function] = size
        return True

    def has_open_sizes(self) -> bool:
        return has_open_size(TupleType(t for t in self.types.values() if t is not None))


def _tails(pending: list[Expr]) -> set[Expr]:
    found = set()
    while pending:
        bindings, node = let_chain(pending.pop())
        while bindings and bindings[-1][0] is node:
            node = bindings.pop()[1]
        found.add(node)
        if isinstance(node, If | Match):
            pending += children(node)[1:]
        elif isinstance(node, Let):
            pending.append(node)
    return found


def type_arguments(function: Function, call: Call, caller: Frame) -> dict[TypeVar, Type]:
    """What `call` makes of the function's type parameters.

    The call names them, unless the function reached it as a value of a plain function type. Then
    they are read off the types of the arguments and of the result.
    """
    params = function.type_params
    if len(call.type_args) == len(params):
        found: Sequence[Type | None] = call.type_args
    else:
        declared = [*(param.type_annotation for param in function.params), function.ret_type]
        actual = [node.known_type for node in (*call.args, call)]
        solutions = match_types(zip(declared, actual, strict=True))
        found = [solutions.get(param) for param in params]
    return {
        param: caller.specialise(argument) or IncompleteType()
        for param, argument in zip(params, found, strict=True)
    }
