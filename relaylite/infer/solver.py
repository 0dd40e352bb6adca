"""Unification, and the constraints that wait for an unknown type.

An unknown is an `IncompleteType`. Types are keyed by `id`, which is fast and never confuses two
polymorphic types that differ in their parameters' names; `_kept` keeps the keys alive.

Note [Sizes known only at run time]
A static size and `Any` are accepted for each other at any depth: in tuples, in data types, under
references and in function types. A gradient pairs each tensor with a reference to its adjoint,
so refusing `ref(Tensor[(3)])` for `ref(Tensor[(?)])` would refuse the gradient of a legal call.
A static size is therefore a claim, which executors check when a tensor reaches it. To make few
false claims, inference picks `Any` where it is the one to choose and both kinds of size flow in:
for branches, for a call's type arguments and for an omitted result type.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence

from relaylite.ir.dims import ANY, Dim
from relaylite.ir.traversal import Task, run
from relaylite.ir.type_traversal import substitute_type, with_parts
from relaylite.ir.types import (
    FuncType,
    GlobalTypeVar,
    IncompleteType,
    RefType,
    TensorType,
    TupleType,
    Type,
    TypeCall,
)

#: A type with its solved unknowns replaced; the unknowns left in it, or None if they are more than
#: `_FEW`; and how many had been solved at the time.
_Reading = tuple[Type, tuple[Type, ...] | None, int]
_FEW = 8


class Mismatch(Exception):
    """Two types cannot be made equal. The argument, if any, is a remark for the message."""


class Constraint(ABC):
    """A rule that cannot be applied until some unknowns are found."""

    @abstractmethod
    def attempt(self) -> Collection[Type]:
        """Apply the rule if possible. Return the unknowns to wait for, none if it is done."""

    def guess(self, *, boldly: bool) -> bool:
        """Nothing else can be solved: assume what is likeliest, and say whether that was news."""
        return False

    @abstractmethod
    def give_up(self) -> None:
        """The unknowns will never be found: raise, if that is an error."""


class Solver:
    """The unknowns of one group of functions, and what has been learnt about them."""

    def __init__(self, *, static_joins: bool = False) -> None:
        self._static_joins = static_joins
        self._solutions: dict[int, Type] = {}
        self._invented: dict[int, Type] = {}
        self._readings: dict[int, _Reading] = {}
        self._kept: list[Type] = []
        # These dicts are ordered sets.
        self._pending: dict[Constraint, None] = {}
        self._ready: dict[Constraint, None] = {}
        self._waiting: dict[int, dict[Constraint, None]] = {}

    def unknown(self) -> IncompleteType:
        fresh = IncompleteType()
        self._invented[id(fresh)] = fresh
        return fresh

    # Reading

    def head(self, t: Type) -> Type:
        """`t`, or its solution if it is a solved unknown. Its parts may still be unsolved."""
        solutions, chain = self._solutions, []
        while id(t) in solutions:
            chain.append(id(t))
            t = solutions[id(t)]
        for link in chain:
            solutions[link] = t
        return t

    def resolve(self, root: Type) -> Type:
        """`root` with every solved unknown replaced."""
        return root if root.is_ground else self._read(root)[0]

    def unknowns_in(self, *roots: Type) -> list[Type]:
        """The unsolved unknowns in `roots`, each once."""
        found: dict[int, Type] = {}
        seen: set[int] = set()
        stack = [root for root in reversed(roots) if not root.is_ground]
        while stack:
            resolved, unknowns, _ = self._read(stack.pop())
            if unknowns is not None:
                found.update((id(unknown), unknown) for unknown in unknowns)
            elif id(resolved) not in seen:
                seen.add(id(resolved))
                stack += resolved.parts
        return list(found.values())

    def _read(self, root: Type) -> _Reading:
        stack = [root]
        while (found := self._recall(root)) is None:
            top = self.head(stack[-1])
            readings = [reading for part in top.parts if (reading := self._recall(part))]
            if len(readings) < len(top.parts):
                stack += [part for part in top.parts if self._recall(part) is None]
                continue
            stack.pop()
            resolved = with_parts(top, [reading[0] for reading in readings])
            reading = resolved, _few_unknowns(readings), len(self._solutions)
            self._readings[id(top)] = self._readings[id(resolved)] = reading
            self._kept += top, resolved
        return found

    def _recall(self, t: Type) -> _Reading | None:
        """A reading holds until one of its unknowns is solved, so deep types are walked once."""
        solutions = self._solutions
        if id(t) in solutions:
            t = self.head(t)
        if t.is_ground or not t.parts:
            return t, (t,) if isinstance(t, IncompleteType) else (), 0
        found = self._readings.get(id(t))
        if found is None or found[2] == len(solutions):
            return found
        unknowns = found[1]
        return None if unknowns is None or any(id(u) in solutions for u in unknowns) else found

    # Unifying

    def solve(self, unknown: Type, solution: Type) -> None:
        """Record the solution of an unsolved unknown."""
        solution = self.resolve(solution)
        if solution is unknown:
            return
        if solution.parts and any(inner is unknown for inner in self.unknowns_in(solution)):
            raise Mismatch("the type would have to contain itself")
        self._solutions[id(unknown)] = solution
        self._kept.append(unknown)
        self._ready.update(self._waiting.pop(id(unknown), ()))

    def unify(self, expected: Type, actual: Type, choices: Collection[int] = ()) -> None:
        """Make a value of type `actual` acceptable as an `expected`, or raise Mismatch.

        `choices` has the ids of unknowns that nothing relies on yet, whose sizes may still widen.
        """
        seen: dict[tuple[int, int], tuple[Type, Type]] = {}
        stack = [(expected, actual)]
        while stack:
            wanted, given = stack.pop()
            if id(wanted) in choices and id(wanted) in self._solutions:
                self._solutions[id(wanted)] = self.join(wanted, given)
                continue
            pair = wanted, given = self.head(wanted), self.head(given)
            if wanted is given or seen.setdefault((id(wanted), id(given)), pair) is not pair:
                continue
            if isinstance(given, IncompleteType) and (
                # Of two unknowns the program's own survives, so that inferring again keeps it.
                not isinstance(wanted, IncompleteType) or id(wanted) not in self._invented
            ):
                self.solve(given, wanted)
            elif isinstance(wanted, IncompleteType):
                self.solve(wanted, self.monomorphic(given))
            elif isinstance(wanted, FuncType) and isinstance(given, FuncType):
                # The parameters of `wanted` stay rigid: `given` must work for any choice of them.
                plain = self.instantiate(given)[0] if given.type_params else given
                if len(wanted.arg_types) != len(plain.arg_types):
                    raise Mismatch
                stack.append((wanted.ret_type, plain.ret_type))
                stack += zip(plain.arg_types, wanted.arg_types, strict=True)
            else:
                stack += _paired_parts(wanted, given)

    def join(self, first: Type, second: Type) -> Type:
        """The type of a value that comes from either of two branches, or Mismatch."""
        return first if first is second else run(self._join(first, second, {}))

    def _join(
        self, first: Type, second: Type, done: dict[tuple[int, int], tuple[Type, ...]]
    ) -> Task[Type]:
        first, second = self.head(first), self.head(second)
        key = id(first), id(second)
        if key in done:
            return done[key][0]
        if first is second or (isinstance(first, FuncType) and first == second):
            return first
        left, right = self.monomorphic(first), self.monomorphic(second)
        joined = left
        if type(left) is not type(right) or not (left.parts or isinstance(left, TensorType)):
            self.unify(left, right)
        else:
            parts = []
            for pair in _paired_parts(left, right):
                parts.append((yield self._join(*pair, done)))
            if isinstance(left, TensorType) and isinstance(right, TensorType):
                joined = TensorType(map(self._join_sizes, left.shape, right.shape), left.dtype)
            elif isinstance(left, FuncType):
                joined = FuncType(parts[:-1], parts[-1])
            else:
                joined = with_parts(left, parts)
        done[key] = joined, first, second
        return joined

    def _join_sizes(self, first: Dim, second: Dim) -> Dim:
        if self._static_joins and isinstance(first, int) != isinstance(second, int):
            return first if isinstance(first, int) else second
        return first if first == second else ANY

    # Polymorphism

    def monomorphic(self, t: Type) -> Type:
        """A fresh instance of `t` if it is a polymorphic function type, else `t`."""
        return self.instantiate(t)[0] if isinstance(t, FuncType) and t.type_params else t

    def instantiate(
        self, scheme: FuncType, given: Sequence[Type] = ()
    ) -> tuple[FuncType, list[Type]]:
        """A plain function type, and its type arguments: those `given`, then fresh unknowns."""
        arguments = [*given, *(self.unknown() for _ in scheme.type_params[len(given) :])]
        choice: dict[Type, Type] = dict(zip(scheme.type_params, arguments, strict=True))
        # What is still unknown in the scheme may turn out to mention its parameters.
        replacements = dict(choice)
        for original in self.unknowns_in(scheme):
            replacements[original] = self.unknown()
            self.defer(_Instance(self, original, choice, replacements[original]))
        plain = self.resolve(FuncType(scheme.arg_types, scheme.ret_type))
        instance = replace(plain, replacements)
        assert isinstance(instance, FuncType)
        return instance, arguments

    # Constraints

    def defer(self, constraint: Constraint) -> None:
        """Have `constraint` attempted at the next `propagate`, and whenever it may get further."""
        self._pending[constraint] = self._ready[constraint] = None

    def propagate(self) -> None:
        """Apply every constraint that can be applied."""
        while self._ready:
            batch, self._ready = self._ready, {}
            for constraint in batch:
                if constraint in self._pending:
                    self._attempt(constraint)

    def _attempt(self, constraint: Constraint) -> None:
        blockers = constraint.attempt()
        if not blockers:
            del self._pending[constraint]
        for unknown in blockers:
            self._waiting.setdefault(id(unknown), {})[constraint] = None

    def finish(self) -> None:
        """Solve what remains, or raise for the first constraint that cannot be solved."""
        self.propagate()
        while self._guess(boldly=False) or self._guess(boldly=True):
            pass
        for constraint in self._pending:
            constraint.give_up()

    def _guess(self, *, boldly: bool) -> bool:
        progress = False
        for constraint in list(self._pending):
            if constraint in self._pending and constraint.guess(boldly=boldly):
                progress = True
                self.propagate()
        return progress


class _Instance(Constraint):
    """`copy` is `original`, a part of a polymorphic type, under one `choice` of type arguments."""

    def __init__(
        self, solver: Solver, original: Type, choice: Mapping[Type, Type], copy: Type
    ) -> None:
        self.solver, self.original, self.choice, self.copy = solver, original, choice, copy
        self.guessed = False

    def attempt(self) -> Collection[Type]:
        blockers = self.solver.unknowns_in(self.original)
        if not blockers:
            self._apply()
        return blockers

    def guess(self, *, boldly: bool) -> bool:
        """Assume that what is still unknown is the same in every instance."""
        shapeless = isinstance(self.solver.head(self.original), IncompleteType)
        if self.guessed or (shapeless and not boldly):
            return False
        self.guessed = True
        self._apply()
        return True

    def give_up(self) -> None:
        """An unknown that stays unknown mentions no type parameter, so the guess was right."""

    def _apply(self) -> None:
        instance = replace(self.solver.resolve(self.original), self.choice)
        try:
            self.solver.unify(self.copy, instance)
        except Mismatch as mismatch:
            raise InstanceMismatch(self.copy, instance, mismatch) from None


class InstanceMismatch(Exception):
    """A polymorphic function was used, before its type was fully known, in a way that it forbids.
    The arguments are the type that the use needs, the one that it gets, and the Mismatch."""


def replace(root: Type, replacements: Mapping[Type, Type]) -> Type:
    """Replace type variables and unknowns alike."""
    return substitute_type(root, replacements)  # type: ignore[arg-type]


def _few_unknowns(readings: Sequence[_Reading]) -> tuple[Type, ...] | None:
    found: dict[int, Type] = {}
    for _, unknowns, _ in readings:
        if unknowns is None:
            return None
        for unknown in unknowns:
            found[id(unknown)] = unknown
    return tuple(found.values()) if len(found) <= _FEW else None


def _paired_parts(first: Type, second: Type) -> list[tuple[Type, Type]]:
    """The parts that must agree for two types of one form to agree. Mismatch if forms differ."""
    match first, second:
        case TensorType(), TensorType():
            if first.dtype == second.dtype and _sizes_agree(first.shape, second.shape):
                return []
        case FuncType(), FuncType():
            if len(first.arg_types) == len(second.arg_types):
                arguments = zip(first.arg_types, second.arg_types, strict=True)
                return [*arguments, (first.ret_type, second.ret_type)]
        case (TupleType(), TupleType()) | (RefType(), RefType()) | (TypeCall(), TypeCall()):
            if len(first.parts) == len(second.parts):
                return list(zip(first.parts, second.parts, strict=True))
        case GlobalTypeVar(), TypeCall(args=()):
            return [(first, second.func)]
        case TypeCall(args=()), GlobalTypeVar():
            return [(first.func, second)]
        case GlobalTypeVar(), GlobalTypeVar() if first.name_hint == second.name_hint:
            raise Mismatch(f"these are two different types called {first.name_hint}")
    raise Mismatch


def _sizes_agree(first: Sequence[Dim], second: Sequence[Dim]) -> bool:
    return len(first) == len(second) and all(
        one == other or not (isinstance(one, int) and isinstance(other, int))
        for one, other in zip(first, second, strict=True)
    )
