"""Reverse mode for any program, by a tape of closures.

Note [The tape]
A box holds a value and a reference to its adjoint. The tape is a reference to a closure that runs
some backward steps and then tail-calls the closure that it replaced. Local functions capture the
tape and the twins of globals take it first, so no function's type mentions it. Each run of the
output has its own tape, and to a second transform it is a reference like any other: derivatives
of different orders cannot meet.

Note [Groups]
An operator call joins the group of its users if they all belong to one group in its own block.
Otherwise it is the root of a new group. Only a root needs a reference for its adjoint; the rest
are let-bound values within the group's backward code. A member is used exactly when its root is,
so one flag on the root keeps the whole group from running when the path taken never used it (its
zero adjoint could meet an infinity). A root that is certain to reach the seed has no flag. All
groups that end between two calls or branches share one closure.
"""

from collections.abc import Sequence

from relaylite.ir.expr import (
    Call,
    Expr,
    Function,
    If,
    RefCreate,
    RefRead,
    RefWrite,
    Tuple,
    TupleGetItem,
    Var,
    const,
)
from relaylite.ir.let_builder import LetBuilder
from relaylite.ir.traversal import let_chain
from relaylite.ir.types import UNIT, FuncType, RefType, TupleType, Type, scalar_type
from relaylite.ops import ones_like, zeros_like
from relaylite.passes.autodiff.activity import Activity
from relaylite.passes.autodiff.boundary import Boundary, Side, Walk
from relaylite.passes.autodiff.flow_graph import Body, Operation
from relaylite.passes.autodiff.forms import Form, Leaf, fields_of_form, tuple_leaves
from relaylite.passes.autodiff.program import Program
from relaylite.passes.autodiff.rules import unshared
from relaylite.passes.autodiff.sweep import Step, Sweep, Tensor
from relaylite.passes.autodiff.translation import Block, Held, Translation, Value
from relaylite.passes.autodiff.twins import Twins

_TAPE = RefType(FuncType([], UNIT))
_FLAG = RefType(scalar_type("bool"))


def reverse(program: Program, cotangent: Var | None) -> Function:
    """The value and the gradients. Without a cotangent, the first field is seeded with ones."""
    activity = Activity(program)
    seeded, returned, depth = activity.output, activity.returned, 0
    while cotangent is None and isinstance(seeded.type, TupleType) and seeded.parts:
        seeded, returned, depth = seeded.parts[0], returned.parts[0], depth + 1
    program.require_tensor(seeded.type, "the result's first field" if depth else "the result")
    activity.spread(seeded)
    translation = _Reverse(activity, _find_groups(activity, returned))
    body = translation.entry(depth, cotangent)
    translation.translate_globals()
    translation.twins.commit()
    extra = [] if cotangent is None else [cotangent]
    return program.function(extra, body, TupleType([program.result_type, program.gradient_type]))


def _find_groups(activity: Activity, seeded: Form) -> dict[Operation, Operation]:
    """The root of each active operation's group. Sets the flags. See Note [Groups]."""
    roots: dict[Operation, Operation] = {}
    certain: set[Operation] = set()
    seeds = set(tuple_leaves(seeded, fields_of_form))
    flagged: list[Leaf] = []
    for body in activity.bodies:
        for operation in reversed(body.operations.values()):
            if not operation.active:
                continue
            outputs = [leaf for leaf in operation.outputs if leaf is not None and leaf.active]
            groups = {
                roots[user]
                for leaf in outputs
                for user in leaf.users
                if user in roots and leaf in user.inputs
            }
            escapes = any(target.active for leaf in outputs for target in leaf.targets)
            if not escapes and [group.block for group in groups] == [operation.block]:
                (roots[operation],) = groups
                continue
            roots[operation] = operation
            if not (certain.isdisjoint(groups) and seeds.isdisjoint(outputs)):
                certain.add(operation)
            else:
                flagged += outputs
    while flagged:
        leaf = flagged.pop()
        if leaf.active and not leaf.flagged:
            leaf.flagged = True
            flagged += leaf.targets
    return roots


def _is_active_checkpoint(body: Body, function: Expr) -> bool:
    if function not in body.recomputed:
        return False
    results = tuple_leaves(body.forms[function].parts[-1], fields_of_form)
    return any(isinstance(form, Leaf) and form.active for form in results)


def _writes_tape(body: Body) -> bool:
    return any(operation.active for operation in body.operations.values()) or any(
        _is_active_checkpoint(body, function) for function in body.recomputed
    )


def _box_type(leaf: Leaf) -> Type:
    return TupleType([leaf.type, RefType(leaf.type), *([_FLAG] if leaf.flagged else [])])


def _new_adjoint(value: Expr) -> Expr:
    return RefCreate(zeros_like(unshared(value)))


def _nothing() -> Function:
    return Function([], Tuple([]), UNIT)


def _when(block: LetBuilder, flag: Expr | None, guarded: LetBuilder) -> None:
    if flag is None:
        block.bindings += guarded.bindings
    else:
        block.bind(If(RefRead(flag), guarded.finish(Tuple([])), Tuple([])), "u")


class _Reverse(Translation):
    def __init__(self, activity: Activity, roots: dict[Operation, Operation]) -> None:
        super().__init__(activity, Twins(activity, "_grad", _box_type))
        self.roots = roots
        self.taped = activity.mentioning(body for body in activity.bodies if _writes_tape(body))
        self._tape = Var("tape")
        self._tape_is_used = False
        self._unfinished: dict[Operation, list[Step]] = {}
        self._finished: dict[Block, list[list[Step]]] = {}

    def entry(self, seed_depth: int, cotangent: Var | None) -> Expr:
        activity, boundary, block = self.activity, Boundary(self), self.block
        inputs, result = boundary.run_entry({})
        value = boundary.convert(boundary.unboxing, activity.output, result)
        self._seed(boundary, Held(result, activity.output), seed_depth, cotangent)
        self._sweep(block, self._finished.pop(block, []))
        if self._tape_is_used:
            block.bindings.insert(0, (self._tape, RefCreate(_nothing())))
            block.bind(self._rewind(block), "u")
        reading = Walk((Side.BOXED,), Side.PLAIN, _read_adjoint, is_derivative=True)
        gradients = [
            boundary.convert(reading, activity.inputs[position], inputs[position])
            for position in activity.program.wrt
        ]
        return block.finish(Tuple([value, Tuple(gradients)]))

    def _seed(self, boundary: Boundary, seeded: Value, depth: int, cotangent: Var | None) -> None:
        for _ in range(depth):
            seeded = self.field(seeded, 0)
        assert isinstance(seeded, Held)
        if cotangent is None and isinstance(seeded.form, Leaf) and seeded.form.active:
            tensor = self.unbox(seeded)
            Sweep(self.block).assign(tensor, ones_like(tensor.value))
            return

        def add_seed(leaf: Leaf, atoms: Sequence[Expr]) -> Expr:
            tensor = self.unbox(Held(atoms[0], leaf))
            Sweep(self.block).accumulate(tensor, atoms[1] if atoms[1:] else ones_like(tensor.value))
            return Tuple([])

        given = [] if cotangent is None else [cotangent]
        seeding = Walk((Side.BOXED, *(Side.PLAIN for _ in given)), Side.NOTHING, add_seed)
        boundary.convert(seeding, seeded.form, seeded.atom, *given)

    # The tape

    @property
    def tape(self) -> Var:
        self._tape_is_used = True
        return self._tape

    def context_params(self, body: Body) -> list[Var]:
        self._tape = Var("tape", _TAPE)
        return [self._tape] if body in self.taped else []

    def context_args(self, body: Body) -> list[Expr]:
        return [self.tape] if body in self.taped else []

    def _rewind(self, block: LetBuilder) -> Call:
        """A call that runs the tape. The tape lets go first, so each link is freed in turn."""
        last = block.bind(RefRead(self.tape), "backward")
        block.bind(RefWrite(self.tape, _nothing()), "u")
        return Call(last, [])

    def leave(self) -> None:
        if groups := self._finished.pop(self.block, None):
            earlier, backward = self.block.bind(RefRead(self.tape), "earlier"), LetBuilder()
            self._sweep(backward, groups)
            link = Function([], backward.finish(Call(earlier, [])), UNIT)
            self.block.bind(RefWrite(self.tape, link), "u")

    def _sweep(self, block: LetBuilder, groups: Sequence[Sequence[Step]]) -> None:
        for group in reversed(groups):
            sweep = Sweep(LetBuilder())
            for step in reversed(group):
                sweep.back(step)
            flag = next(output.flag for output in group[-1].outputs if output.derivative)
            _when(block, flag, sweep.block)

    # Tensors

    def box(self, tensor: Tensor, leaf: Leaf) -> Expr:
        flag = [tensor.flag or RefCreate(const(False))] if leaf.flagged else []
        adjoint = tensor.derivative or _new_adjoint(tensor.value)
        return Tuple([unshared(tensor.value), adjoint, *flag])

    def differentiate(self, operation: Operation, step: Step) -> None:
        root = self.roots[operation]
        self._unfinished.setdefault(root, []).append(step)
        if root is operation:
            self._finished.setdefault(self.block, []).append(self._unfinished.pop(root))
            flag = None
            for output, leaf in zip(step.outputs, operation.outputs, strict=True):
                if leaf is not None and leaf.active:
                    if leaf.flagged and flag is None:
                        flag = self.block.bind(RefCreate(const(False)), "flag")
                    output.derivative = self.block.bind(_new_adjoint(output.value), "dx")
                    output.flag = flag

    # Checkpoints

    def step(self, var: Var, step: Expr) -> Value:
        if isinstance(step, Call) and _is_active_checkpoint(self.body, step.op):
            return self._checkpoint(step.op, self.body.forms[var])
        return super().step(var, step)

    def _checkpoint(self, source: Expr, form: Form) -> Value:
        """Run a function and drop what it taped. On the way back, run it again for that."""
        function = self.pack(self.value_of(source), None)
        self.leave()
        outer = self.block
        earlier = outer.bind(RefRead(self.tape), "earlier")
        first = self._unboxed(Held(outer.bind(Call(function, [])), form))
        kept = [Tensor(tensor.value) for tensor in first]
        for tensor, dropped in zip(kept, first, strict=True):
            if dropped.derivative is not None:
                tensor.derivative = outer.bind(_new_adjoint(tensor.value), "dx")
            if dropped.flag is not None:
                tensor.flag = outer.bind(RefCreate(const(False)), "flag")
        self.block = backward = Block()
        backward.bind(RefWrite(self.tape, earlier), "u")
        second = self._unboxed(Held(backward.bind(Call(function, [])), form))
        is_new = len(kept) == 1 and self._ends_in_operator(self.body.recomputed[source])
        for tensor, again in zip(kept, second, strict=True):
            if tensor.derivative is not None:
                sweep = Sweep(LetBuilder())
                (sweep.assign if is_new else sweep.accumulate)(again, RefRead(tensor.derivative))
                _when(backward, tensor.flag, sweep.block)
        link = Function([], backward.finish(self._rewind(backward)), UNIT)
        self.block = outer
        outer.bind(RefWrite(self.tape, link), "u")
        return self.assemble(form, kept)

    def _unboxed(self, value: Value) -> list[Tensor]:
        return list(map(self.unbox, self.tensors(value)))

    def _ends_in_operator(self, function: Function) -> bool:
        bindings, result = let_chain(function.body)
        return any(var is result and step in self.body.operations for var, step in bindings)


def _read_adjoint(leaf: Leaf, boxes: Sequence[Expr]) -> Expr:
    return RefRead(TupleGetItem(boxes[0], 1))
