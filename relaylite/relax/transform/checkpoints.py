"""Checkpoints: which forward values the sweep may read, and how it makes the others again.

A start marker keeps the variable underneath it but is not itself kept, so whatever is computed
from it is not kept either. An end marker stops that: its readers are kept, though its operand is
not. Without markers everything is kept.
"""

from collections.abc import Sequence

from relaylite.ir.traversal import Task, run
from relaylite.relax.block_builder import BlockBuilder
from relaylite.relax.expr import Binding, Call, DataflowVar, Expr, Var, VarBinding
from relaylite.relax.op.grad import END_CHECKPOINT, START_CHECKPOINT
from relaylite.relax.traversal import Copier, is_call_of, variables_read


class Forward:
    """A fresh copy of a dataflow block without its markers, and the copies that the sweep asks for.

    `copy` translates the original's variables and expressions.
    """

    def __init__(self, params: Sequence[Var], bindings: Sequence[Binding]) -> None:
        self.copy = Copier()
        self.params = [self.copy.fresh(param) for param in params]
        self.bindings: list[Binding] = []
        kept = set(params)
        ends: set[Var] = set()
        self._underneath: dict[Expr, Var] = {}
        for binding in bindings:
            var, value = binding.var, binding.value
            is_start = is_call_of(value, START_CHECKPOINT)
            if is_start or is_call_of(value, END_CHECKPOINT):
                (operand,) = variables_read(value)
                self._underneath[var] = self._underneath.get(operand, operand)
                if is_start:
                    kept.add(self._underneath[var])
                else:
                    ends.add(var)
                self._remove_marker(var, operand)
            else:
                if all(read in kept or read in ends for read in variables_read(value)):
                    kept.add(var)
                self.bindings.append(self.copy.binding(binding))
        self._values = {binding.var: binding.value for binding in self.bindings}
        self._readable = Copier({self._twin(var): self._twin(var) for var in kept})

    def unmarked(self, var: Expr) -> Expr:
        """The copy of the variable underneath any markers."""
        return self.copy(self._underneath.get(var, var))

    def _twin(self, var: Var) -> Var:
        twin = self.copy(var)
        assert isinstance(twin, Var)
        return twin

    def _remove_marker(self, var: Var, operand: Var) -> None:
        source = self._twin(operand)
        if isinstance(operand, DataflowVar) and not isinstance(var, DataflowVar):
            self.bindings.append(VarBinding(self.copy.fresh(var), source))
        else:
            self.copy.values[var] = source

    def readable(self, var: Var, call: Call, builder: BlockBuilder) -> tuple[Expr, Expr]:
        """The binding `var = call` as a rule may read it, after emitting the copies it needs."""
        for needed in (*variables_read(call), var):
            if needed not in self._readable.values:
                run(self._recompute(needed, builder))
        return self._readable(var), self._readable(call)

    def _recompute(self, var: Var, builder: BlockBuilder) -> Task[None]:
        if var in self._values and var not in self._readable.values:
            value = self._values[var]
            for read in variables_read(value):
                yield self._recompute(read, builder)
            again = self._readable(value)
            self._readable.values[var] = builder.bind(again, f"{var.name}_cp", ty=var.ty)
