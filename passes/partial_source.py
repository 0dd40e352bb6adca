"""Prepares the partial evaluator's input, and answers its questions about the input's types."""

from collections.abc import Sequence

from relaylite.ir.anf import normalize, normalize_function
from relaylite.ir.dims import is_static
from relaylite.ir.expr import Call, Expr, Function
from relaylite.ir.traversal import ATOMS, binders, children
from relaylite.ir.type_traversal import type_post_order
from relaylite.ir.types import FuncType, IncompleteType, TensorType, TupleType, Type, TypeVar
from relaylite.passes.partial_values import Frame


class Source:
    """An expression as a tree with unique binders, so that walking it evaluates each node once.

    `sizes` counts each function's own nodes, and `frame` is what the root is evaluated in.
    """

    def __init__(self, expr: Expr) -> None:
        self.root = expr
        if not self._survey():
            self.root = normalize_function(expr) if isinstance(expr, Function) else normalize(expr)
            self._survey()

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


def has_open_size(root: Type) -> bool:
    """Whether a tensor anywhere in the type has a size that is known only at run time."""
    return any(isinstance(t, TensorType) and not is_static(t.shape) for t in type_post_order(root))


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
        pending = list(zip(declared, actual, strict=True))
        solutions: dict[int, Type] = {}
        while pending:
            pattern, instance = pending.pop()
            if pattern is None or instance is None or pattern.is_ground or id(pattern) in solutions:
                continue
            if isinstance(instance, FuncType) and instance.type_params:
                continue
            solutions[id(pattern)] = instance
            if len(pattern.parts) == len(instance.parts):
                pending += zip(pattern.parts, instance.parts, strict=True)
        found = [solutions.get(id(param)) for param in params]
    return {
        param: caller.specialise(argument) or IncompleteType()
        for param, argument in zip(params, found, strict=True)
    }
