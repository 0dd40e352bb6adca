"""Specialises each function on its types and on the functions and references that it is given.

The result is in the flat form. Each distinct recipe (see `static_values`) gets one routine, so
`@foldl(f, ...)` becomes a first-order loop. Numbers are never computed, so no loop is unrolled.
A function stays a value only where the run chooses it: in a data type, a reference, the result of
a branch or of a recursion.

Note [Growing closures]
A recursion may wrap its function argument again at each step, as continuations do, and would need
a routine for each depth. When a call has the same functions as one that is still being
specialised, in a longer recipe, its functions are passed as run-time values instead.

Note [Known references]
The contents of a known reference are passed to a routine and returned by it, and merged where
branches join, so the reference itself disappears. If one turns out to be needed as a value, its
`ref(...)` is noted as escaping and the program is specialised again.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from relaylite.ir import expr as ir
from relaylite.ir.expr import Call, Constant, Constructor, Expr, Function, GlobalVar, Var, typed_var
from relaylite.ir.op import Op
from relaylite.ir.span import place_of
from relaylite.ir.traversal import ATOMS, Task, children, run
from relaylite.ir.types import UNIT, FuncType, TupleType, Type
from relaylite.ops.derivative import GRAD, chosen_positions
from relaylite.passes.flat.code import (
    Action,
    Atom,
    Block,
    Budget,
    Control,
    Declined,
    Derivative,
    Inlining,
    Lambda,
    Opaque,
    Operator,
    Routine,
    Step,
    Test,
    caller_of,
    leaf_types,
)
from relaylite.passes.flat.data import DataTypes
from relaylite.passes.flat.implications import BranchingMap
from relaylite.passes.framework.typed_nodes import grounded, signature_of
from relaylite.passes.partial.frames import Frame, Source, instantiated
from relaylite.passes.partial.static_values import (
    RECOMPUTE,
    Cell,
    Closure,
    Code,
    Fields,
    Gradient,
    Recipe,
    Value,
)

#: More nested copies than this, over the same functions, mean that their types grow.
_MAX_NESTING = 64


def specialize(
    entry: Function, name: str, functions: Mapping[str, Function], data: DataTypes, budget: Budget
) -> Routine:
    """A routine that nothing calls, over the leaves of the entry's parameters and result.

    The functions are typed and in A-normal form. May raise `Declined`.
    """
    if entry.type_params or not all(param.checked_type.is_ground for param in entry.params):
        raise Declined("its parameters' types are left open")
    source, escaping = Source(functions, budget), set[Expr]()
    while True:
        known = len(escaping)
        routine = run(_Specializer(source, data, budget, escaping).entry(entry, name))
        if len(escaping) == known:
            return caller_of(routine)


@dataclass(eq=False, slots=True)
class _Instance:
    """A routine that gives its value's leaves, then the contents of the cells that it was given.

    If it gives a known function, `returned` describes the value, and it gives the unknowns of that.
    """

    routine: Routine
    result: Type
    returned: Recipe | None = None
    is_called: bool = False


class _Specializer:
    def __init__(
        self, source: Source, data: DataTypes, budget: Budget, escaping: set[Expr]
    ) -> None:
        self._source = source
        self._data = data
        self._budget = budget
        self._escaping = escaping
        self._block = Block()
        self._store = BranchingMap[Cell, list[Atom]]()
        self._instances: dict[Hashable, _Instance] = {}
        self._unfinished: dict[Hashable, list[Recipe]] = defaultdict(list)

    def entry(self, function: Function, name: str) -> Task[Routine]:
        signature = grounded(signature_of(function))
        assert isinstance(signature, FuncType)
        closure = Closure(self._source.top_level(function, name))
        names = [param.name_hint for param in function.params]
        body = yield self._applied(closure, signature, names)
        return Routine(name, body, leaf_types([signature.ret_type]))

    # Values and their leaves

    def _fresh(self, of: Type, name: str) -> list[Var]:
        leaves = leaf_types([of], self._budget) if isinstance(of, TupleType) else [of]
        if not all(leaf.is_ground for leaf in leaves):
            raise Declined("it keeps a polymorphic function as a value")
        return [typed_var(name, leaf) for leaf in leaves]

    def _assembled(self, of: Type, leaves: Iterator[Value]) -> Value:
        def build(whole: TupleType) -> Task[Value]:
            parts = []
            for part in whole.fields:
                parts.append((yield build(part)) if isinstance(part, TupleType) else next(leaves))
            return Fields(parts)

        return run(build(of)) if isinstance(of, TupleType) else next(leaves)

    def _parts(self, values: Sequence[Value], types: Sequence[Type]) -> list[tuple[Value, Type]]:
        """What the values and their tuples hold. Atoms get the very types that are asked for."""
        found: list[tuple[Value, Type]] = []
        stack = list(zip(values, types, strict=True))[::-1]
        while stack:
            value, of = stack.pop()
            if isinstance(value, Fields):
                self._budget.spend(len(value.parts))
                stack += list(zip(value.parts, of.parts, strict=True))[::-1]
            else:
                is_known = isinstance(value, Closure | Cell)
                found.append((value if is_known else self._block.retyped(value, of), of))  # type: ignore[arg-type]
        return found

    def _coerced(self, value: Value, of: Type) -> Value:
        return self._assembled(of, (part for part, _ in self._parts([value], [of])))

    def _atoms(self, values: Sequence[Value], types: Sequence[Type]) -> Task[list[Atom]]:
        """The leaves of the values, with whatever is known about them given up."""
        atoms = []
        for part, of in self._parts(values, types):
            if isinstance(part, Closure):
                part = yield self._function_value(part, of)
            elif isinstance(part, Cell):
                self._escaping.add(part.site)
                (part,) = self._fresh(of, "escaping")
            assert not isinstance(part, Fields | Closure | Cell)
            atoms.append(part)
        return atoms

    def _function_value(self, closure: Closure, signature: Type) -> Task[Var]:
        (var,) = self._fresh(signature, "f")
        assert isinstance(signature, FuncType)
        self._escaping.update(cell.site for cell in Recipe([closure], self._budget).cells)
        body = yield self._applied(closure, signature, ["a"] * len(signature.arg_types))
        return self._block.add(Step(Lambda(signature), [], [var], [body]))[0]

    def _applied(self, closure: Closure, signature: FuncType, names: Sequence[str]) -> Task[Block]:
        """A block that calls `closure` on unknown parameters."""
        outer, self._block = self._block, Block()
        args = []
        for of, name in zip(signature.arg_types, names, strict=True):
            self._block.params += (leaves := self._fresh(of, name))
            args.append(self._assembled(of, iter(leaves)))
        result = yield self._call(closure, args, signature, None)
        return (yield from self._finish(outer, result, signature.ret_type))

    def _finish(self, outer: Block, result: Value, of: Type) -> Task[Block]:
        self._block.results = yield from self._atoms([result], [of])
        block, self._block = self._block, outer
        return block

    # Blocks

    def _value(self, atom: Expr, frame: Frame) -> Value:
        if isinstance(atom, Var):
            return frame.values[atom]
        if isinstance(atom, Constant):
            return atom if atom.known_type else Constant(atom.data).known_as(atom.checked_type)
        if isinstance(atom, GlobalVar):
            return Closure(self._source.of_global(atom))
        assert isinstance(atom, Constructor)  # inference wraps an operator in a lambda
        return Closure(atom)

    def _evaluate(self, block: Expr, frame: Frame) -> Task[Value]:
        while isinstance(block, ir.Let):
            self._budget.spend(1)
            var, step = block.var, block.value
            if isinstance(step, ATOMS):
                value = self._value(step, frame)
            elif isinstance(step, ir.Tuple):
                value = Fields([self._value(part, frame) for part in step.fields])
            elif isinstance(step, ir.TupleGetItem):
                whole = frame.values[step.tuple_value]
                assert isinstance(whole, Fields)
                value = whole.parts[step.index]
            elif isinstance(step, Function):
                code = self._source.codes[step]
                parts = [frame.values[free] for free in code.free]
                value = Closure(code, parts, tuple(frame.bindings.items()))
            elif isinstance(step, Call):
                value = yield from self._call_step(var, step, frame)
            elif isinstance(step, ir.If | ir.Match):
                value = yield self._branch(var, step, frame)
            else:
                value = yield from self._reference(var, step, frame)
            if var.known_type is not step.known_type:
                value = self._coerced(value, frame.type(var))
            frame.values[var] = value
            block = block.body
        return self._value(block, frame)

    def _emit(self, action: Action, inputs: list[Atom], of: Type, name: str, at: Expr) -> Value:
        step = Step(action, inputs, self._fresh(of, name), place=place_of(at))
        return self._assembled(of, iter(self._block.add(step)))

    def _strict(self, var: Var, step: Expr, frame: Frame) -> Task[Value]:
        """An operator call, or what the run must do with an unknown function or reference."""
        op = step.op if isinstance(step, Call) else None
        operands = children(step)[1:] if isinstance(op, Op) else children(step)
        types, result = [frame.type(operand) for operand in operands], frame.type(step)
        if isinstance(types[0] if op and types else None, FuncType) and not isinstance(op, Op):
            types[1:] = types[0].parts[:-1]
        elif isinstance(step, ir.RefWrite):
            types[1] = types[0].parts[0]
        elif isinstance(step, ir.RefCreate):
            types[0] = result.parts[0]
        inputs = yield from self._atoms([self._value(x, frame) for x in operands], types)
        action: Action = Opaque(step, tuple(types), result)
        if isinstance(step, Call) and isinstance(op, Op):
            action = Operator(op, step.attrs, tuple(types), result)
        return self._emit(action, inputs, result, var.name_hint, step)

    def _reference(self, var: Var, step: Expr, frame: Frame) -> Task[Value]:
        """See Note [Known references]."""
        assert isinstance(step, ir.RefCreate | ir.RefRead | ir.RefWrite)
        cell: Value | None = None
        if not isinstance(step, ir.RefCreate):
            cell = frame.values[step.ref]
        elif step not in self._escaping:
            cell = Cell(step, frame.type(step).parts[0])
        if not isinstance(cell, Cell):
            return (yield from self._strict(var, step, frame))
        if isinstance(step, ir.RefRead):
            contents = self._assembled(cell.contents, iter(self._contents([cell])))
            return self._coerced(contents, frame.type(step))
        atoms = yield from self._atoms([self._value(step.value, frame)], [cell.contents])
        self._store.set(cell, atoms)
        return cell if isinstance(step, ir.RefCreate) else Fields([])

    def _contents(self, cells: Sequence[Cell]) -> list[Atom]:
        return [atom for cell in cells for atom in self._store.get(cell) or ()]

    def _refill(self, cells: Sequence[Cell]) -> list[Var]:
        """Put new variables in the cells, and list them."""
        found = []
        for cell in cells:
            found += (leaves := self._fresh(cell.contents, "cell"))
            self._store.set(cell, [*leaves])
        return found

    # Branches

    def _branch(self, var: Var, step: ir.If | ir.Match, frame: Frame) -> Task[Value]:
        of, outer = frame.type(step), self._block
        subject = self._value(children(step)[0], frame)
        inputs: dict[tuple[int, ...], Atom] = {}
        arms, changes = [], []
        for position, body in enumerate(children(step)[1:]):
            self._block = Block()
            self._store.enter_arm()
            if isinstance(step, ir.Match):
                self._match(step.clauses[position].lhs, subject, frame, inputs)
            result = yield self._evaluate(body, frame)
            arms.append((yield from self._finish(outer, result, of)))
            changes.append(self._store.leave_arm())
        if not arms:
            raise Declined("it has a match without clauses")
        written = {cell for changed in changes for cell in changed if self._store.get(cell)}
        cells = sorted(written, key=lambda cell: cell.serial)
        self._budget.spend(len(cells) * len(arms))
        for arm, changed in zip(arms, changes, strict=True):
            arm.results += [
                x for cell in cells for x in changed.get(cell) or self._contents([cell])
            ]
        if isinstance(step, ir.If):
            action, tested = (
                Control.IF,
                (yield from self._atoms([subject], [frame.type(step.cond)])),
            )
        else:
            action = Control.MATCH if step.complete else Control.PARTIAL_MATCH
            tested = [inputs[path] for path in sorted(inputs)]
        leaves = self._fresh(of, var.name_hint)
        outer.add(Step(action, tested, leaves + self._refill(cells), arms, place_of(step)))
        return self._assembled(of, iter(leaves))

    def _match(
        self, root: ir.Pattern, subject: Value, frame: Frame, inputs: dict[tuple[int, ...], Atom]
    ) -> None:
        """Give the current block its tests. `inputs` gets the tested leaves of `subject`."""
        stack: list[tuple[ir.Pattern, Value, tuple[int, ...] | None]] = [(root, subject, ())]
        while stack:
            pattern, value, path = stack.pop()
            if isinstance(pattern, ir.PatternVar):
                frame.values[pattern.var] = self._coerced(value, frame.type(pattern.var))
            elif isinstance(pattern, ir.PatternTuple):
                assert isinstance(value, Fields)
                for n in reversed(range(len(value.parts))):
                    inner = None if path is None else (*path, n)
                    stack.append((pattern.patterns[n], value.parts[n], inner))
            elif isinstance(pattern, ir.PatternConstructor):
                assert isinstance(value, Var)
                if path is not None:
                    inputs[path] = value
                case = self._data.case(pattern.constructor, value.checked_type)
                fields: list[Var] = []
                for part, of in zip(pattern.patterns, case.fields, strict=True):
                    name = part.var.name_hint if isinstance(part, ir.PatternVar) else "x"
                    fields += (leaves := self._fresh(of, name))
                    stack.append((part, self._assembled(of, iter(leaves)), None))
                self._block.tests.append(Test(value, case, fields))

    # Calls

    def _call_step(self, var: Var, call: Call, frame: Frame) -> Task[Value]:
        if call.op is GRAD:
            count = len(signature_of(call).arg_types)
            wrt = chosen_positions(call.attrs and call.attrs.wrt, count)
            return Closure(Gradient(wrt), [self._value(call.args[0], frame)])
        callee = None if isinstance(call.op, Op) else self._value(call.op, frame)
        if not isinstance(callee, Closure):
            return (yield from self._strict(var, call, frame))
        args = [self._value(arg, frame) for arg in call.args]
        signature = self._source.signature_at(call, frame)
        code = callee.head
        if isinstance(code, Code) and code.is_called_once and code.itself is call.op:
            # In place, since a routine would have to be passed all that the function captures.
            callee, own = instantiated(callee, code, signature)
            args = [self._coerced(x, of) for x, of in zip(args, own.arg_types, strict=True)]
            result = self._coerced((yield self._run(code, callee, args)), own.ret_type)
            return self._coerced(result, frame.type(call))
        result = yield self._call(callee, args, signature, call)
        return (
            result
            if signature.ret_type is call.known_type
            else self._coerced(result, frame.type(call))
        )

    def _call(
        self, callee: Closure, args: Sequence[Value], signature: FuncType, at: Expr | None
    ) -> Task[Value]:
        """A value of the signature's result type."""
        head, result = callee.head, signature.ret_type
        if isinstance(head, Constructor):
            case = self._data.case(head, result)
            inputs = yield from self._atoms(args, case.fields)
            built = self._block.add(Step(case, inputs, self._fresh(case.owner, "x")))
            return self._block.retyped(built[0], result)
        own = signature
        if isinstance(head, Code):
            callee, own = instantiated(callee, head, signature)
        given = [self._coerced(x, of) for x, of in zip(args, own.arg_types, strict=True)]
        recipe = Recipe([callee, *given], self._budget)
        key = recipe.key, own
        if key not in self._instances and self._is_growing(recipe):
            callee, given = yield self._generalized(callee, given, own)
            recipe = Recipe([callee, *given], self._budget)
            key = recipe.key, own
        if key not in self._instances:
            yield self._instantiate(key, recipe, own)
        instance = self._instances[key]
        instance.is_called = True
        step = instance.routine.call([*recipe.unknowns, *self._contents(recipe.cells)])
        step.place = None if at is None else place_of(at)
        cells = self._refill(recipe.cells)
        leaves = step.outputs[: len(step.outputs) - len(cells)]
        step.outputs = leaves + cells
        self._block.add(step)
        if instance.returned is not None:
            return self._coerced(instance.returned.follow(leaves)[0][0], result)
        value = self._assembled(instance.result, iter(leaves))
        return value if instance.result is result else self._coerced(value, result)

    def _is_growing(self, recipe: Recipe) -> bool:
        """See Note [Growing closures]."""
        earlier = self._unfinished[recipe.functions]
        if len(earlier) > _MAX_NESTING:
            raise Declined("a function calls itself at ever larger types")
        return any(len(other.key) < len(recipe.key) for other in earlier)

    def _generalized(
        self, callee: Closure, args: Sequence[Value], signature: FuncType
    ) -> Task[tuple[Closure, list[Value]]]:
        types = list(signature.arg_types)
        if isinstance(callee.head, Code):
            frame = Frame({}, dict(callee.bindings))
            types += map(frame.type, callee.head.free)
            args = [*args, *callee.parts]
        leaves = iter((yield from self._atoms(args, types)))
        values = [self._assembled(of, leaves) for of in types]
        count = len(signature.arg_types)
        return Closure(callee.head, values[count:] or callee.parts, callee.bindings), values[:count]

    def _instantiate(self, key: Hashable, recipe: Recipe, signature: FuncType) -> Task[None]:
        outer, self._block = self._block, Block(params=recipe.parameters())
        body, result = self._block, signature.ret_type
        (callee, *args), cells = recipe.follow(body.params)
        assert isinstance(callee, Closure)
        body.params += (contents := self._refill(cells))
        kept = [var.checked_type for var in contents]
        routine = Routine(_name(callee, args), body, leaf_types([result], self._budget) + kept)
        instance = self._instances[key] = _Instance(routine, result)
        self._unfinished[recipe.functions].append(recipe)
        if isinstance(code := callee.head, Code):
            routine.is_recomputed = RECOMPUTE in code.function.attrs
            routine.inlining = Inlining.NEVER if routine.is_recomputed else Inlining.IF_IT_PAYS
            value = self._coerced((yield self._run(code, callee, args)), result)
        else:
            value = yield self._differentiate(callee, args, signature)
        returned = Recipe([value], self._budget)
        if returned.functions and not (instance.is_called or returned.cells):
            instance.returned, body.results = returned, [*returned.unknowns]
            routine.result_types = [atom.known_type or UNIT for atom in body.results] + kept
        else:
            body.results = yield from self._atoms([value], [result])
        body.results += self._contents(cells)
        self._unfinished[recipe.functions].pop()
        self._block = outer

    def _run(self, code: Code, closure: Closure, args: Sequence[Value]) -> Task[Value]:
        values = zip((*code.free, *code.function.params), (*closure.parts, *args), strict=True)
        frame = Frame(dict(values), dict(closure.bindings))
        if code.itself is not None:
            own = code.function.type_params
            outer = tuple(pair for pair in closure.bindings if pair[0] not in own)
            frame.values[code.itself] = Closure(code, closure.parts, outer)
        return self._evaluate(code.function.body, frame)

    def _differentiate(
        self, gradient: Closure, args: Sequence[Value], signature: FuncType
    ) -> Task[Value]:
        """The body of `grad(f)`: a derivative of a routine that takes its unknowns and calls f."""
        assert isinstance(gradient.head, Gradient)
        function, result = gradient.parts[0], signature.ret_type.parts[0]
        if not isinstance(function, Closure):
            raise Declined("the function that grad takes is known only at run time")
        seeded = result
        while isinstance(seeded, TupleType):
            if not seeded.fields:
                raise Declined("the function's result has no tensor to seed")
            seeded = seeded.fields[0]
        recipe = Recipe([function, *args], self._budget)
        outer, self._block = self._block, Block(params=recipe.parameters())
        (function, *args), cells = recipe.follow(self._block.params)
        assert isinstance(function, Closure)
        positions: dict[Value, int] = {var: n for n, var in enumerate(self._block.params)}
        chosen = [args[n] for n in gradient.head.wrt]
        parts = self._parts(chosen, signature.ret_type.parts[1].parts)
        self._block.params += self._refill(cells)
        value = yield self._call(function, args, FuncType(signature.arg_types, result), None)
        body = yield from self._finish(outer, value, result)
        count = len(body.results)
        body.results += self._contents(cells)
        inner = Routine(_name(function, args), body, [x.known_type or UNIT for x in body.results])
        action = Derivative(inner, tuple(positions[part] for part, _ in parts))
        inputs = [*recipe.unknowns, *self._contents(recipe.cells)]
        leaves = self._fresh(signature.ret_type, "x")
        outer.add(
            Step(action, inputs, leaves[:count] + self._refill(recipe.cells) + leaves[count:])
        )
        return self._assembled(signature.ret_type, iter(leaves))


def _name(callee: Closure, args: Sequence[Value]) -> str:
    """`@foldl` with a function that was written in `@main` is `@main/foldl`."""
    while isinstance(callee.head, Gradient) and isinstance(callee.parts[0], Closure):
        callee = callee.parts[0]
    name = callee.head.name if isinstance(callee.head, Code) else "grad"
    for arg in args:
        if isinstance(arg, Closure) and isinstance(arg.head, Code):
            return f"{arg.head.name.partition('/')[0]}/{name.rpartition('/')[2]}"
    return name
