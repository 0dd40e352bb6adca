"""The operators' gradient rules as routines, which read as little of the forward step as they can.

A rule is written for any shapes. Here it loses the calls that these shapes make idle, and an
operand that it reads only for its shape gives way to zeros or to a witness (see `shapes`).
"""

from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

from relaylite import ops
from relaylite.ir.dims import Dim, Shape, SizeVar
from relaylite.ir.expr import Call, Constant, Expr, Function, Tuple, Var, typed_var
from relaylite.ir.types import TupleType, Type, is_float_tensor
from relaylite.ops.registry import has_users_rule
from relaylite.passes.autodiff.records.shapes import Sizes, has_open_shape
from relaylite.passes.autodiff.rules import Rule, Rules, flatten
from relaylite.passes.flat.code import (
    Atom,
    Budget,
    Control,
    Inlining,
    Operator,
    Routine,
    Step,
    Zeros,
    blocks_in,
    is_reshape,
    leaf_types,
    like,
    type_of,
)
from relaylite.passes.flat.inlining import inline
from relaylite.passes.flat.pruning import prune


class Template(NamedTuple):
    """`routine` takes some of a step's inputs and outputs, the witnesses of some, and the adjoint
    of each output. It gives the contributions. Positions count the inputs and then the outputs."""

    routine: Routine
    values: list[int]
    shapes: list[int]
    #: For each contribution that is simply an output's adjoint, which one.
    passed_on: list[int | None]


class Templates:
    def __init__(self, lower: Callable[[Function], Routine], budget: Budget) -> None:
        self._lower = lower
        self._budget = budget
        self._rules = Rules()
        self._by_step: dict[Step, Rule] = {}
        self._scalars: dict[Hashable, Constant] = {}
        self._templates: dict[Hashable, Template] = {}

    def rule(self, step: Step) -> Rule:
        if step not in self._by_step:
            assert isinstance(step.action, Operator)
            op, attrs, types, result = step.action
            operands: list[Expr] = []
            for of, (first, *_) in zip(types, _grouped(step), strict=True):
                # A rule may read a constant's value, but the built-in ones read only integers.
                atom = step.inputs[first] if first is not None and not of.parts else None
                if isinstance(atom, Constant) and (has_users_rule(op) or not is_float_tensor(of)):
                    operands.append(self._shared(atom))
                else:
                    operands.append(typed_var("x", of))
            self._by_step[step] = self._rules.of(Call(op, operands, attrs).known_as(result))
        return self._by_step[step]

    def _shared(self, constant: Constant) -> Constant:
        if constant.data.shape:
            return constant
        key = constant.data.dtype, constant.data.numpy().tobytes()
        return self._scalars.setdefault(key, constant)

    def differentiable(self, step: Step) -> list[int]:
        """The positions of the inputs that get a contribution."""
        return [n for n, dx in enumerate(self.rule(step).contributions) if dx is not None]

    def of(self, step: Step, positions: Sequence[int], sizes: Sizes) -> Template:
        """The contributions to the inputs at `positions`."""
        names: dict[Dim, int] = {}
        pattern = tuple(
            tuple(n if isinstance(n, int) else ~names.setdefault(n, len(names)) for n in shape)
            for shape in map(sizes.of, filter(has_open_shape, (*step.inputs, *step.outputs)))
        )
        key = self.rule(step), tuple(positions), pattern
        if key not in self._templates:
            self._templates[key] = self._make(step, positions, pattern)
        return self._templates[key]

    def _make(
        self, step: Step, positions: Sequence[int], pattern: Sequence[Sequence[int]]
    ) -> Template:
        routine = inline(self._lower(self._function(step, positions)), self._budget)
        count = len(step.inputs) + len(step.outputs)
        sources, adjoints = routine.params[:count], routine.params[count:]
        sizes, names = Sizes(), {n: SizeVar() for shape in pattern for n in shape if n < 0}
        witnesses = {var: like(var) for var in sources if has_open_shape(var)}
        for var, shape in zip(witnesses, pattern, strict=True):
            sizes.learn(var, [names.get(n, n) for n in shape])
        for adjoint, output in zip(adjoints, sources[len(step.inputs) :], strict=True):
            sizes.learn(adjoint, sizes.of(output))
        by_shape = {(sizes.of(var), type_of(var)): witness for var, witness in witnesses.items()}
        for inner in routine.body.steps:
            sizes.follow(inner)
            _read_less(inner, sizes, by_shape)
        routine.body.params = [*sources, *witnesses.values(), *adjoints]
        routine = inline(routine, self._budget)
        prune(routine, is_whole=False)
        return _trimmed(routine, count, [sources.index(var) for var in witnesses])

    def _function(self, step: Step, positions: Sequence[int]) -> Function:
        assert isinstance(step.action, Operator)
        rule = self.rule(step)
        params = [x if isinstance(x, Var) else Var("x", x.checked_type) for x in rule.operands]
        tensors = [x for param in params for x, _ in flatten(param, param.checked_type)]
        contributions = []
        for n, dx in zip(positions, rule.at(tuple(positions)), strict=True):
            # A rule may give less than the whole shape, for a sum to broadcast.
            if has_users_rule(step.action.op) or not has_open_shape(step.inputs[n]):
                dx = ops.broadcast_to_like(dx, tensors[n] or dx)
            contributions.append(dx)
        result = TupleType(rule.operand_types[n] for n in positions)
        return Function([*params, rule.result, rule.dy], Tuple(contributions), result)


def _grouped(step: Step) -> list[list[int | None]]:
    """The positions of the inputs that make up each operand; None for an empty tuple."""
    assert isinstance(step.action, Operator)
    positions = iter(range(len(step.inputs)))
    return [
        [next(positions) for _ in leaf_types([of])] or [None] for of in step.action.operand_types
    ]


def _read_less(step: Step, sizes: Sizes, witnesses: dict[tuple[Shape, Type], Var]) -> None:
    if not isinstance(step.action, Operator) or step.action.op.is_stateful:
        return
    facts, output, groups = step.action.op.facts, step.outputs[0], _grouped(step)
    if facts.fill == 0 and not has_open_shape(output):
        step.action, step.inputs = Control.RETYPE, [Zeros(type_of(output))]
    elif facts.idle_on_same_type and _is_idle(step, sizes):
        step.action, step.inputs = Control.RETYPE, step.inputs[:1]
    else:
        for n in (n for operand in facts.shape_only for n in groups[operand] if n is not None):
            atom, of = step.inputs[n], type_of(step.inputs[n])
            if has_open_shape(atom):
                step.inputs[n] = witnesses.get((sizes.of(atom), of), atom)
            else:
                step.inputs[n] = Zeros(of)


def _is_idle(step: Step, sizes: Sizes) -> bool:
    given, made = step.inputs[0], step.outputs[0]
    if len(step.outputs) > 1 or type_of(given) is not type_of(made):
        return False
    shape = sizes.of(made)
    has_one_reading = sum(not isinstance(n, int) for n in shape) == 1 and 0 not in shape
    return sizes.of(given) == shape or (is_reshape(step) and has_one_reading)


def _trimmed(routine: Routine, count: int, witnessed: Sequence[int]) -> Template:
    """The template of a routine that takes `count` values, then witnesses, then adjoints."""
    used: set[Atom] = set()
    for block in blocks_in(routine.body):
        used.update(block.results)
        for step in block.steps:
            used.update(step.inputs)
            step.place = None  # so that it takes the place of the forward step
    params, end = routine.params, count + len(witnessed)
    adjoints: list[Atom] = [*params[end:]]
    routine.body.params = [var for var in params[:end] if var in used] + params[end:]
    routine.inlining = Inlining.ALWAYS
    return Template(
        routine,
        [n for n in range(count) if params[n] in used],
        [n for n, var in zip(witnessed, params[count:end], strict=True) if var in used],
        [adjoints.index(dx) if dx in adjoints else None for dx in routine.body.results],
    )
