"""Typing, running and differentiating operator calls through the `ops` layer alone."""

from relaylite import ops
from relaylite.ir.expr import Call, Constant, Tuple, TupleGetItem, Var
from relaylite.ir.traversal import post_order
from relaylite.ir.types import TupleType


def annotate(root):
    """Give each node its type, checking any that it claims, and return the nodes in order."""
    nodes = [
        node
        for node in post_order(root)
        if isinstance(node, Var | Constant | Tuple | TupleGetItem | Call)
    ]
    for node in nodes:
        match node:
            case Var():
                found = node.type_annotation
            case Constant():
                found = node.checked_type
            case Tuple():
                found = TupleType(field.known_type for field in node.fields)
            case TupleGetItem():
                found = node.tuple_value.known_type.fields[node.index]
            case Call():
                found = ops.result_type(node.op, [arg.known_type for arg in node.args], node.attrs)
        assert node.known_type in (None, found)
        node.known_type = found
    return nodes


def run(root, bindings):
    values = dict(bindings)
    for node in post_order(root):
        match node:
            case Constant():
                values[node] = node.data.numpy()
            case Tuple():
                values[node] = tuple(values[field] for field in node.fields)
            case TupleGetItem():
                values[node] = values[node.tuple_value][node.index]
            case Call():
                values[node] = ops.evaluate(node.op, [values[a] for a in node.args], node.attrs)
    return values[root]


def tensors(expr):
    """The tensors in a typed expression: itself, or the fields of its tuple."""
    if isinstance(expr.known_type, TupleType):
        return [TupleGetItem(expr, index) for index in range(len(expr.known_type.fields))]
    return [expr]


def gradients(loss, params):
    """Expressions for the gradient of the sum of `loss`. Checks each contribution's type."""
    parts = {(loss, 0): ops.ones_like(loss)}

    def add(node, index, dx):
        if isinstance(node, Tuple):
            node, index = node.fields[index], 0
        if isinstance(node, TupleGetItem):
            return add(node.tuple_value, node.index, dx)
        earlier = parts.get((node, index))
        parts[node, index] = dx if earlier is None else ops.reshape_like(earlier + dx, dx)
        return None

    for node in reversed(annotate(loss)):
        if not isinstance(node, Call):
            continue
        results = tensors(node)
        if not any((node, index) in parts for index in range(len(results))):
            continue
        dys = [parts.get((node, i)) or ops.zeros_like(y) for i, y in enumerate(results)]
        dy = Tuple(dys) if isinstance(node.known_type, TupleType) else dys[0]
        for operand, dx in zip(node.args, ops.differentiate(node, dy), strict=True):
            if dx is not None:
                annotate(dx)
                assert dx.known_type == operand.known_type, node.op.name
                for index, part in enumerate(tensors(dx)):
                    add(operand, index, part)
    return [parts.get((param, 0)) or ops.zeros_like(param) for param in params]
