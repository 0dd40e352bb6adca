"""The backward sweep over straight-line code, which both reverse modes share.

An adjoint starts as `zeros_like` of its value, and contributions are added on the right: latest
call first, operands left to right.
"""

from collections.abc import Sequence
from typing import NamedTuple

from relaylite.ir.expr import Expr, RefRead, RefWrite, const
from relaylite.ir.let_builder import LetBuilder
from relaylite.ops import add, zeros_like
from relaylite.passes.autodiff.rules import Rule, unflatten, unshared


class Tensor:
    """The atoms that stand for one tensor of the source.

    In reverse mode `derivative` is a reference to the adjoint and `flag` a reference that says
    whether anything was added to it. In forward mode they are the tangent and whether it is real.
    """

    __slots__ = ("value", "derivative", "flag")

    def __init__(self, value: Expr, derivative: Expr | None = None, flag: Expr | None = None):
        self.value = value
        self.derivative = derivative
        self.flag = flag


class Step(NamedTuple):
    """An operator call that was made. `inputs` maps positions to the operands' active tensors."""

    rule: Rule
    operands: Sequence[Expr]
    result: Expr
    inputs: dict[int, Tensor]
    outputs: Sequence[Tensor]


class Sweep:
    """Emits backward steps into `block`. An adjoint without a reference lives in `adjoints`."""

    def __init__(self, block: LetBuilder) -> None:
        self.block = block
        self.adjoints: dict[Tensor, Expr] = {}
        self._raised: set[Expr] = set()

    def adjoint(self, tensor: Tensor) -> Expr:
        if tensor.derivative is not None:
            return RefRead(tensor.derivative)
        return self.adjoints.get(tensor) or zeros_like(unshared(tensor.value))

    def assign(self, tensor: Tensor, adjoint: Expr) -> None:
        if tensor.derivative is None:
            self.adjoints[tensor] = self.block.atom(adjoint, "d")
            return
        self.block.bind(RefWrite(tensor.derivative, adjoint), "u")
        if tensor.flag is not None and tensor.flag not in self._raised:
            self._raised.add(tensor.flag)
            self.block.bind(RefWrite(tensor.flag, const(True)), "u")

    def accumulate(self, tensor: Tensor, contribution: Expr) -> None:
        self.assign(tensor, add(self.adjoint(tensor), contribution))

    def back(self, step: Step) -> None:
        """Pass the adjoints of a call's results on to its operands."""
        rule = step.rule
        dy = unflatten([self.adjoint(output) for output in step.outputs], rule.result_type)
        atoms = rule.placeholders(step.operands, step.result)
        atoms[rule.dy] = self.block.atom(dy, "d")
        contributions = rule.template(tuple(step.inputs)).emit(self.block, atoms)
        for tensor, contribution in zip(step.inputs.values(), contributions, strict=True):
            self.accumulate(tensor, contribution)
