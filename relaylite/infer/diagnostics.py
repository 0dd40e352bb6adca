"""Words a type error: where it is, and types cut to a readable size."""

from collections import deque
from collections.abc import Iterator, Sequence

from relaylite.ir.errors import DiagnosticError
from relaylite.ir.expr import Constructor, Expr, GlobalVar, Var
from relaylite.ir.traversal import children, post_order
from relaylite.ir.types import (
    FuncType,
    GlobalTypeVar,
    IncompleteType,
    RefType,
    TensorType,
    TupleType,
    Type,
    TypeCall,
    TypeVar,
)

#: How many parts of a type a message shows. A shared type can be exponentially long in full.
_SHOWN_PARTS = 40


class Undetermined(DiagnosticError):
    """Nothing fixes some type. The program may yet be right, once a caller does."""


def locate(message: str, node: Expr, root: Expr, global_name: str | None) -> DiagnosticError:
    """An error about `node`, placed at the nearest node of `root` that knows its source."""
    place, span = "", None
    for near in _by_distance(node, root):
        if near.span is not None:
            place, span = f"{near.span}: ", near.span
            break
        if near.origin is not None:
            place = f"{near.origin[0]}:{near.origin[1]}: "
            break
    within = "" if global_name is None else f"in @{global_name}: "
    return DiagnosticError(place + within + message, span)


def _by_distance(node: Expr, root: Expr) -> Iterator[Expr]:
    yield node
    users: dict[Expr, list[Expr]] = {}
    for user in post_order(root):
        for child in children(user):
            users.setdefault(child, []).append(user)
    seen, queue = {node}, deque([node])
    while queue:
        current = queue.popleft()
        for near in (*users.get(current, ()), *children(current)):
            if near not in seen:
                seen.add(near)
                queue.append(near)
                yield near


def name_of(callee: Expr) -> str:
    """How a message refers to something that is called."""
    if isinstance(callee, GlobalVar):
        return f"@{callee.name_hint}"
    if isinstance(callee, Var):
        return f"%{callee.name_hint}"
    return callee.name_hint if isinstance(callee, Constructor) else "the function"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def describe(root: Type) -> str:
    """`root` as the text format spells it, with `...` for what is too long and `_` for unknowns."""
    budget = _SHOWN_PARTS  # It also bounds the depth of this recursion.

    def listed(parts: Sequence[Type]) -> str:
        shown: list[str] = []
        for part in parts:
            if budget <= 0:
                return ", ".join([*shown, "..."])
            shown.append(show(part))
        return ", ".join(shown)

    def show(part: Type) -> str:
        nonlocal budget
        budget -= 1
        match part:
            case TensorType(shape=()):
                return part.dtype
            case TensorType():
                return f"Tensor[({', '.join(map(str, part.shape))}), {part.dtype}]"
            case TupleType():
                return f"({listed(part.fields)}{',' if len(part.fields) == 1 else ''})"
            case RefType():
                return f"ref({listed(part.parts)})"
            case TypeCall():
                return f"{listed([part.func])}[{listed(part.args)}]"
            case FuncType():
                params = f"[{listed(part.type_params)}]" if part.type_params else ""
                return f"fn {params}({listed(part.arg_types)}) -> {listed([part.ret_type])}"
            case TypeVar() | GlobalTypeVar():
                return part.name_hint
        return "_" if isinstance(part, IncompleteType) else f"a {type(part).__name__}"

    return show(root)
