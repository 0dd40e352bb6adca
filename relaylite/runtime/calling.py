"""What a call from Python is, on either executor: its `Convention`, and the `Callee` that runs."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from relaylite.infer.diagnostics import counted
from relaylite.infer.solver import Solver
from relaylite.ir.errors import ArgumentError, RelayError
from relaylite.ir.expr import Function
from relaylite.ir.module import IRModule
from relaylite.ir.types import FuncType, TupleType
from relaylite.runtime.argument_types import argument_types
from relaylite.runtime.crossing import Crossing, Place
from relaylite.runtime.forms import Case, Form, FunctionForm, Spelling, TupleForm
from relaylite.runtime.values import Closure


def places_of(function: Function, name: str) -> list[Place]:
    return [Place(f"argument %{p.name_hint} of @{name}", p.name_hint) for p in function.params]


class Convention:
    """The forms of a function's arguments and of its result, worked out once."""

    def __init__(
        self, params: Sequence[Form], result: Form, title: str, places: Sequence[Place]
    ) -> None:
        self.params, self.result = params, result
        self.title, self._places = title, places
        self._all = TupleForm(
            TupleType([form.type for form in params]), Case(lambda: params, tuple)
        )

    def admit(self, crossing: Crossing, args: Sequence[Any]) -> list[Any]:
        """The arguments as the executor holds them."""
        if len(args) != len(self.params):
            expected = counted(len(self.params), "argument")
            raise ArgumentError(f"{self.title}: expected {expected}, got {len(args)}")
        made = crossing.inward_all(args, self._all, self._places)
        if crossing.postponed:
            crossing.is_committed, crossing.seen = True, {}
            for position, place in enumerate(self._places):
                if place in crossing.postponed:
                    made[position] = crossing.inward(args[position], self.params[position], place)
        return made


class Resumption(FunctionForm):
    """A closure of one parameter that finishes the call which returned it, as a backward pass
    does. It is called at most once, so an executor may leave it where it is."""

    def __init__(self, param: Form, result: Form) -> None:
        super().__init__(FuncType([param.type], result.type))
        title = "the backward pass"
        self._convention = Convention([param], result, title, [Place(f"the seed of {title}", "")])

    def give(self, closure: Closure) -> Any:
        waiting = [closure]

        def resume(value: Any) -> Any:
            held = waiting.pop()
            return held.program.run(self._convention, [value], held)

        return resume


class Callee(ABC):
    """A closed, inferred function that an executor has loaded, with the globals in `mod`."""

    def __init__(self, mod: IRModule, function: Function, name: str) -> None:
        assert isinstance(function.known_type, FuncType)
        self.spelling, self._name = Spelling(mod), name
        self._type, self._places = function.known_type, places_of(function, name)
        self._convention = self.convention(self.spelling)

    @abstractmethod
    def run(self, convention: Convention, args: Sequence[Any], closure: Any = None) -> Any:
        """Call the function, or else a closure that it returned."""

    def profile(self, *args: Any, convention: Convention | None = None) -> Any:
        raise RelayError("only the VM gives a profile, and this is the reference evaluator")

    def __call__(self, *args: Any) -> Any:
        return self.run(self._convention, args)

    def convention(self, spelling: Spelling) -> Convention:
        return Convention(*spelling.signature(self._type), f"@{self._name}", self._places)

    def call_closure(
        self, closure: Closure, args: Sequence[Any], spelling: Spelling | None = None
    ) -> Any:
        title, declared = f"a closure from @{self._name}", closure.checked_type
        places = [Place(f"argument {n + 1} of {title}", "") for n in range(len(args))]
        spelling = spelling or self.spelling
        if not declared.is_ground and len(args) == len(declared.arg_types):
            solver = Solver()
            types, result = argument_types(declared, args, places, spelling), solver.unknown()
            solver.unify(FuncType(types, result), declared)
            declared = FuncType(types, solver.resolve(result))
        return self.run(Convention(*spelling.signature(declared), title, places), args, closure)
