"""Turns a flat program into ordinary IR: a global for each routine, with lets in their order.

Several results travel as one tuple, and a step in tail position stays there.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from relaylite.ir.expr import (
    Call,
    Clause,
    Constant,
    Constructor,
    Expr,
    Function,
    GlobalVar,
    If,
    Match,
    Pattern,
    PatternConstructor,
    PatternTuple,
    PatternVar,
    PatternWildcard,
    Tuple,
    TupleGetItem,
    Var,
    typed_var,
)
from relaylite.ir.let_builder import LetBuilder
from relaylite.ir.module import IRModule
from relaylite.ir.traversal import Task, run, with_children
from relaylite.ir.types import (
    GlobalTypeVar,
    TensorType,
    TupleType,
    Type,
    TypeCall,
    TypeData,
    bundle_type,
)
from relaylite.ops import zeros
from relaylite.passes.flat.code import (
    Atom,
    Block,
    Case,
    Control,
    Lambda,
    Opaque,
    Operator,
    Routine,
    Step,
    Zeros,
    reachable,
    scalar,
    type_of,
)
from relaylite.passes.flat.data import DataTypes, Names

T = TypeVar("T")


def emit(
    entry: Routine, params: Sequence[Var], result: Type, data: DataTypes, taken: Iterable[str]
) -> IRModule:
    """A module in which `entry` keeps its name, and no other global has one that is `taken`.

    The entry takes `params` and gives a `result`; their leaves are the routine's own. Nothing may
    call it, and no variable may be bound twice.
    """
    emitter = _Emitter(data, IRModule(None, data.given))
    routines = reachable(entry)[::-1]
    names = Names([entry.name, *taken])
    for routine in routines:
        name = routine.name if routine is entry else names.fresh(routine.name)
        emitter.globals[routine] = GlobalVar(name)
    for routine in routines:
        signature = (params, result) if routine is entry else _signature(routine)
        function = run(emitter.function(routine.body, *signature))
        emitter.mod.define(emitter.globals[routine], function)
    emitter.define_types()
    return emitter.mod


def _signature(routine: Routine) -> tuple[Sequence[Var], Type]:
    return routine.params, bundle_type(routine.result_types)


def _nested(of: Type, leaves: Iterator[T], combine: Callable[[list[T]], T]) -> T:
    """Tuples like those of a type, over the next leaves."""
    if not isinstance(of, TupleType):
        return next(leaves)

    def build(whole: TupleType) -> Task[T]:
        fields = []
        for part in whole.fields:
            fields.append((yield build(part)) if isinstance(part, TupleType) else next(leaves))
        return combine(fields)

    return run(build(of))


class _Emitter:
    def __init__(self, data: DataTypes, mod: IRModule) -> None:
        self.mod = mod
        self.globals: dict[Routine, GlobalVar] = {}
        self._data = data
        self._constructors: dict[Case, Constructor] = {}
        self._mentioned: dict[Type, None] = {}

    # Data types

    def _constructor(self, case: Case) -> Constructor:
        if case.constructor is not None:
            return case.constructor
        if case not in self._constructors:
            self._mentioned[case.owner] = None
            self._constructors[case] = Constructor(case.name, case.fields, _header(case.owner))
        return self._constructors[case]

    def define_types(self) -> None:
        made = [of for of in self._mentioned if self._data.is_made(of)]
        seen = set(made)
        for of in made:  # grows as it is read
            cases = self._data.cases(of).values()
            self.mod[_header(of)] = TypeData(_header(of), [], map(self._constructor, cases))
            for field in (field for case in cases for field in case.fields):
                if self._data.is_made(field) and field not in seen:
                    seen.add(field)
                    made.append(field)

    # Values

    def _atom(self, atom: Atom, lets: LetBuilder) -> Expr:
        if isinstance(atom, Var):
            return atom
        if isinstance(atom, Constant):
            return atom if atom.data.shape else Constant(atom.data, atom.span)
        return self._zeros(atom, lets)

    def _zeros(self, atom: Zeros, lets: LetBuilder) -> Expr:
        of = atom.known_type
        if not isinstance(of, TensorType):
            return Call(self._constructor(self._data.zero(of)), [])
        if not of.shape:
            return scalar(0, of.dtype)
        sizes = [size if isinstance(size, int) else 1 for size in of.shape]
        return lets.let(Var("zeros", of), zeros(sizes, of.dtype))

    def _packed(self, atoms: Sequence[Atom], types: Sequence[Type], lets: LetBuilder) -> list[Expr]:
        leaves = iter([self._atom(atom, lets) for atom in atoms])
        return [_nested(of, leaves, Tuple) for of in types]

    def _unpack(self, whole: Expr, of: Type, leaves: Iterator[Var], lets: LetBuilder) -> None:
        stack = [(whole, of)]
        while stack:
            part, of = stack.pop()
            if isinstance(of, TupleType):
                named = lets.atom(part, "t")
                stack += reversed([(TupleGetItem(named, n), t) for n, t in enumerate(of.fields)])
            else:
                lets.let(next(leaves), part)

    # Code

    def function(self, body: Block, params: Sequence[Var], result: Type) -> Task[Function]:
        lets, leaves, named = LetBuilder(), iter(body.params), []
        for param in params:
            of = type_of(param)
            self._mentioned[of] = None
            if isinstance(of, TupleType):
                named.append(Var(param.name_hint, of))
                self._unpack(named[-1], of, leaves, lets)
            else:
                named.append(next(leaves))
        return Function(named, (yield self._block(body, result, lets)), result)

    def _block(self, block: Block, result: Type, lets: LetBuilder) -> Task[Expr]:
        tail = block.tail
        for step in block.steps:
            of = _result_type(step)
            self._mentioned.update(dict.fromkeys(map(type_of, step.outputs)))
            value = (yield self._nesting(step, of, lets)) if step.blocks else self._step(step, lets)
            if step.action is Control.RETYPE:
                lets.let(step.outputs[0], value)
                continue
            value.span = step.place
            if step is tail and of is result and not isinstance(value, Function):
                return lets.finish(value)
            self._unpack(value, of, iter(step.outputs), lets)
        return lets.finish(self._packed(block.results, [result], lets)[0])

    def _step(self, step: Step, lets: LetBuilder) -> Expr:
        action = step.action
        if isinstance(action, Operator):
            operands = self._packed(step.inputs, action.operand_types, lets)
            return Call(action.op, operands, action.attrs)
        if isinstance(action, Opaque):
            operands = self._packed(step.inputs, action.operand_types, lets)
            if isinstance(action.node, Call):
                return Call(operands[0], operands[1:])
            return with_children(action.node, operands)
        if isinstance(action, Case):
            assert isinstance(action.owner, TypeCall)
            fields = self._packed(step.inputs, action.fields, lets)
            return Call(self._constructor(action), fields, None, action.owner.args)
        inputs = [self._atom(atom, lets) for atom in step.inputs]
        if isinstance(action, Routine):
            return Call(self.globals[action], inputs)
        assert action is Control.RETYPE, "derivatives are expanded first"
        return inputs[0]

    def _nesting(self, step: Step, of: Type, lets: LetBuilder) -> Task[Expr]:
        if isinstance(step.action, Lambda):
            signature = step.action.signature
            params = [typed_var("a", param) for param in signature.arg_types]
            return (yield from self.function(step.blocks[0], params, signature.ret_type))
        inputs = [self._atom(atom, lets) for atom in step.inputs]
        arms = []
        for arm in step.blocks:
            arms.append((yield self._block(arm, of, LetBuilder())))
        if step.action is Control.IF:
            return If(inputs[0], *arms)
        patterns = [self._pattern(step.inputs, arm) for arm in step.blocks]
        subject = inputs[0] if len(inputs) == 1 else Tuple(inputs)
        is_complete = step.action is Control.MATCH and len(set(step.inputs)) == len(inputs)
        return Match(subject, map(Clause, patterns, arms), is_complete)

    def _pattern(self, subjects: Sequence[Atom], arm: Block) -> Pattern:
        """An atom may be matched twice. Each of its tests then takes any position of its own."""
        found: dict[Atom, list[Pattern]] = {}
        for subject, case, fields in reversed(arm.tests):
            leaves = iter(
                [found.pop(var)[0] if var in found else PatternVar(var) for var in fields]
            )
            parts = [_nested(of, leaves, PatternTuple) for of in case.fields]
            found.setdefault(subject, []).append(PatternConstructor(self._constructor(case), parts))
        patterns = [
            found[atom].pop() if found.get(atom) else PatternWildcard() for atom in subjects
        ]
        return patterns[0] if len(patterns) == 1 else PatternTuple(patterns)


def _header(made: Type) -> GlobalTypeVar:
    assert isinstance(made, TypeCall) and isinstance(made.func, GlobalTypeVar)
    return made.func


def _result_type(step: Step) -> Type:
    if isinstance(step.action, Operator | Opaque):
        return step.action.result_type
    return bundle_type(list(map(type_of, step.outputs)))
