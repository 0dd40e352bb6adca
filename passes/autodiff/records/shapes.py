"""Which sizes are equal, among those that only the run knows.

Many backward steps need just the shape of a tensor. Keeping the tensor for that would hold its
memory, and would make every update of it a copy. So they get a *witness* instead: `zeros_like` of
it, which costs the VM nothing. Tensors that are known to have one shape share a witness, and a loop
whose state keeps its shape records none.

Each unknown size is given a name, and the operators' own type rules carry the names along.
"""

from collections.abc import Iterable, Sequence

from relaylite.ir.dims import Dim, Shape, SizeVar, is_static
from relaylite.ir.errors import OperandError
from relaylite.ir.expr import Var
from relaylite.ir.traversal import Task, run
from relaylite.ir.types import TensorType, TupleType, Type
from relaylite.ops.registry import BUILT_IN, result_type
from relaylite.passes.autodiff.records.paths import Paths
from relaylite.passes.flat.code import (
    Atom,
    Block,
    Control,
    Operator,
    Routine,
    Step,
    leaf_types,
    type_of,
)
from relaylite.passes.flat.implications import BranchingMap


def has_open_shape(atom: Atom) -> bool:
    return isinstance(of := atom.known_type, TensorType) and not is_static(of.shape)


class Sizes:
    """The shape of each tensor, with names for its unknown sizes."""

    def __init__(self) -> None:
        self._shapes: dict[Atom, Shape] = {}

    def of(self, atom: Atom) -> Shape:
        """A tensor that nothing is known about gets new names."""
        if atom not in self._shapes:
            declared = atom.known_type
            shape = declared.shape if isinstance(declared, TensorType) else ()
            self._shapes[atom] = tuple(n if isinstance(n, int) else SizeVar() for n in shape)
        return self._shapes[atom]

    def learn(self, var: Var, shape: Sequence[Dim | None]) -> None:
        """Where `shape` has a size or a name, `var` has that too."""
        self._shapes[var] = tuple(
            new if isinstance(new, int | SizeVar) and not isinstance(old, int) else old
            for old, new in zip(self.of(var), shape, strict=True)
        )

    def follow(self, step: Step) -> None:
        """Learn what an operator or a retyping says about its outputs."""
        action = step.action
        if not any(map(has_open_shape, step.outputs)):
            return
        if action is Control.RETYPE:
            self.learn(step.outputs[0], self.of(step.inputs[0]))
        elif isinstance(action, Operator) and action.op.name in BUILT_IN:
            named = iter([self._named_type(atom) for atom in step.inputs])
            operands = [
                TupleType(next(named) for _ in leaf_types([of]))
                if isinstance(of, TupleType)
                else next(named)
                for of in action.operand_types
            ]
            try:
                found = leaf_types([result_type(action.op, operands, action.attrs)])
            except OperandError:
                return  # The sizes do not fit, and the run will say so.
            known = {size for atom in step.inputs for size in self.of(atom)}
            for var, of in zip(step.outputs, found, strict=True):
                assert isinstance(of, TensorType)
                self.learn(var, [n if isinstance(n, int) or n in known else None for n in of.shape])

    def _named_type(self, atom: Atom) -> Type:
        of = type_of(atom)
        return TensorType(self.of(atom), of.dtype) if isinstance(of, TensorType) else of


class Witnesses:
    """Adds to the routines a witness for each open shape. Those that go unused are pruned later."""

    def __init__(self, routines: Sequence[Routine], paths_of: dict[Routine, Paths]) -> None:
        self.sizes = Sizes()
        self.of: dict[Atom, Var] = {}
        self.made: set[Step] = set()
        #: The positions of the parameters whose open shape is the same at each turn of a loop.
        self.steady: dict[Routine, list[int]] = {}
        self._results: dict[Routine, list[list[Dim | None]]] = {}
        self._in_scope = BranchingMap[tuple[Shape, Type], Var]()
        for routine in routines:
            run(self._block(routine.body))
            self._summarize(routine, paths_of[routine])

    def _block(self, block: Block) -> Task[None]:
        self._in_scope.enter_arm()
        steps, block.steps = block.steps, []
        self._witness([*block.params, *(var for test in block.tests for var in test.fields)], block)
        tail = steps[-1] if steps and steps[-1].outputs == block.results else None
        for step in steps:
            for inner in step.blocks:
                yield self._block(inner)
            self._follow(step)
            block.add(step)
            if step is not tail or isinstance(step.action, Operator):
                self._witness(step.outputs, block)
        self._in_scope.leave_arm()

    def _witness(self, variables: Iterable[Var], block: Block) -> None:
        for var in filter(has_open_shape, variables):
            key = self.sizes.of(var), type_of(var)
            if (witness := self._in_scope.get(key)) is None:
                witness = block.apply("zeros_like", [var], type_of(var), "shape")
                self.made.add(block.steps[-1])
                self._in_scope.set(key, witness)
            self.of[var] = witness

    def _follow(self, step: Step) -> None:
        sizes, action = self.sizes, step.action
        if not any(map(has_open_shape, step.outputs)):
            return
        if isinstance(action, Routine) and action in self._results:
            given: dict[Dim | None, Dim] = {}
            for param, atom in zip(action.params, step.inputs, strict=True):
                given.update(zip(sizes.of(param), sizes.of(atom), strict=True))
            for var, shape in zip(step.outputs, self._results[action], strict=True):
                sizes.learn(var, list(map(given.get, shape)))
        elif step.is_branch and len(step.blocks) > 1:
            for n, var in enumerate(step.outputs):
                sizes.learn(var, _common([sizes.of(arm.results[n]) for arm in step.blocks]))
        else:
            sizes.follow(step)

    def _summarize(self, routine: Routine, paths: Paths) -> None:
        sizes = self.sizes
        steady = self.steady[routine] = [
            n
            for n, param in enumerate(routine.params)
            if has_open_shape(param)
            and all(sizes.of(call.inputs[n]) == sizes.of(param) for call in paths.turns)
        ]
        names = {size for n in steady for size in sizes.of(routine.params[n])}
        if exits := [piece.block.results for piece in paths.exits]:
            self._results[routine] = [
                [size if size in names else None for size in _common(list(map(sizes.of, atoms)))]
                for atoms in zip(*exits, strict=True)
            ]


def _common(shapes: Sequence[Shape]) -> list[Dim | None]:
    return [sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*shapes, strict=True)]
