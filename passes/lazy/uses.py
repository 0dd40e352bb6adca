"""How a function uses its references and branch results: what LazyGradientInit may re-represent.

Note [Few cells]
A GradCell costs a match at each use, and a tensor inside one cannot be added to in place. The VM
already keeps zeros lazy, so where a cell would be touched again and again it loses more than it
saves. A reference therefore holds a cell only if it has few writes, and only in code that runs
about once per run: an entry point and the parameterless closures in it.
"""

from collections import Counter

from relaylite.ir.expr import (
    Call,
    Expr,
    Function,
    If,
    Match,
    RefCreate,
    RefRead,
    RefWrite,
    Tuple,
    TupleGetItem,
    Var,
)
from relaylite.ir.op import Op
from relaylite.ir.traversal import children, let_chain
from relaylite.ir.types import RefType

_MAX_WRITES = 4


class Uses:
    """Of a typed function in A-normal form. Aliases and fields of known tuples are seen through."""

    def __init__(self, function: Function, is_entry: bool) -> None:
        self._origins: dict[Expr, Expr] = {}
        self._tuples: dict[Expr, Tuple] = {}
        self._escaped: set[Expr] = set()
        self._used_in_other_blocks: set[Expr] = set()
        self._used_often: set[Expr] = set()
        self._writes: Counter[Expr] = Counter()
        blocks = [(function.body, is_entry)]
        while blocks:
            blocks += self._survey(*blocks.pop())

    def is_straight_line(self, ref: Var) -> bool:
        """Whether only its own block reads and writes `ref`, so its contents are always known."""
        return ref not in self._escaped and ref not in self._used_in_other_blocks

    def may_hold_cell(self, ref: Var) -> bool:
        """See Note [Few cells]."""
        is_private = ref not in self._escaped
        return is_private and ref not in self._used_often and self._writes[ref] <= _MAX_WRITES

    def feeds_only_arithmetic(self, var: Var) -> bool:
        return var not in self._escaped

    def _survey(self, block: Expr, runs_once: bool) -> list[tuple[Expr, bool]]:
        """Note the uses in one block, and list the blocks inside it."""
        bindings, result = let_chain(block)
        origins, made_here, inner = self._origins, set(), []
        for var, step in bindings:
            parts = children(step)
            if isinstance(step, Tuple) and var.known_type is step.known_type:
                self._tuples[var] = step
            elif (same := self._same_as(step)) and var.known_type is same.known_type:
                origins[var] = origins.get(same, same)
            elif isinstance(step, RefRead | RefWrite):
                ref = origins.get(step.ref, step.ref)
                if ref not in made_here:
                    self._used_in_other_blocks.add(ref)
                if not runs_once:
                    self._used_often.add(ref)
                if isinstance(step, RefWrite):
                    self._writes[ref] += 1
                    exact = ref.known_type is RefType(step.value.checked_type)
                    self._escape(step.value, *(() if exact else (ref,)))
            elif isinstance(step, RefCreate):
                made_here.add(var)
                self._escape(step.value, *(() if var.known_type is step.known_type else (var,)))
            elif isinstance(step, Function):
                inner.append((step.body, runs_once and not step.params))
            elif isinstance(step, If | Match):
                self._escape(parts[0])
                inner += [(arm, runs_once) for arm in parts[1:]]
            elif not _is_arithmetic(step):
                self._escape(*(parts or (step,)))
        self._escape(result)
        return inner

    def _same_as(self, step: Expr) -> Expr | None:
        if isinstance(step, TupleGetItem):
            whole = self._tuples.get(self._origins.get(step.tuple_value, step.tuple_value))
            return None if whole is None else whole.fields[step.index]
        return step if isinstance(step, Var) else None

    def _escape(self, *atoms: Expr) -> None:
        pending = list(atoms)
        while pending:
            atom = pending.pop()
            atom = self._origins.get(atom, atom)
            if atom not in self._escaped:
                self._escaped.add(atom)
                if atom in self._tuples:
                    pending += self._tuples[atom].fields


def _is_arithmetic(step: Expr) -> bool:
    return isinstance(step, Call) and isinstance(step.op, Op) and bool(step.op.facts.neutral)
