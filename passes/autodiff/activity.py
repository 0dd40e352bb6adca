"""Finds the tensors that need a derivative.

A leaf of the flow graph is active if it lies on a path from a differentiated parameter to the
seed. A definition with an active leaf, or that mentions one with such, changes in the derivative.
"""

from collections.abc import Iterable, Iterator

from relaylite.ir.errors import RelayError
from relaylite.ir.expr import Call, Var
from relaylite.ir.type_traversal import type_post_order
from relaylite.ir.types import FuncType, RefType, TypeCall
from relaylite.passes.autodiff.flow_graph import DataType, Definition, FlowGraph, Operation
from relaylite.passes.autodiff.forms import Form, Leaf
from relaylite.passes.autodiff.program import Program
from relaylite.passes.autodiff.rules import Rules


class Activity(FlowGraph):
    """A flow graph that `spread` marks, once the seeds are chosen."""

    def __init__(self, program: Program) -> None:
        super().__init__(program)
        self._foreign: list[Operation] = []
        for var, form in zip(program.inputs, self.inputs, strict=True):
            self._distrust(var, form)

    def is_nested(self, data_type: DataType) -> bool:
        """Whether it can hold itself with type arguments that are built from its own."""
        cycle = self.mentioning([data_type])
        return any(
            self.data_type(part) in cycle
            and any(argument.parts and not argument.is_ground for argument in part.args)
            for constructor in data_type.data.constructors
            for field in constructor.inputs
            for part in type_post_order(field)
            if isinstance(part, TypeCall)
        )

    def within(self, roots: Iterable[Form], *, data_only: bool = False) -> Iterator[Form]:
        """Every form that such values can hold; with `data_only`, not behind a function or a
        reference."""
        stack, seen = list(roots), set()
        while stack:
            form = stack.pop()
            if form in seen:
                continue
            seen.add(form)
            yield form
            if not (data_only and isinstance(form.type, FuncType | RefType)):
                stack.extend(form.parts)
            if data_type := self.data_type(form.type):
                stack.extend(field for fields in data_type.fields for field in fields)

    def leaves(self, roots: Iterable[Form], *, data_only: bool = False) -> list[Leaf]:
        return [form for form in self.within(roots, data_only=data_only) if isinstance(form, Leaf)]

    def spread(self, seeded: Form) -> None:
        """Mark what lies between the differentiated parameters and `seeded`, part of `output`."""
        chosen = [self.inputs[position] for position in self.program.wrt]
        self._mark_varied(self.leaves(chosen, data_only=True))
        self._mark_active(self.leaves([seeded], data_only=True))
        for name, body in self.globals.items():
            body.changed = self.program.is_entry(name)
        definitions = [*self.bodies, *self.data_types.values()]
        changed = [d for d in definitions if d.changed or any(leaf.active for leaf in d.leaves)]
        for definition in self.mentioning(changed):
            definition.changed = True

    def mentioning(self, found: Iterable[Definition]) -> set[Definition]:
        """The given definitions and all that mention one, however indirectly."""
        users: dict[Definition, list[Definition]] = {}
        for definition in (*self.bodies, *self.data_types.values()):
            for mentioned in definition.mentions:
                users.setdefault(mentioned, []).append(definition)
        reached = set(found)
        stack = list(reached)
        while stack:
            for user in users.get(stack.pop(), ()):
                if user not in reached:
                    reached.add(user)
                    stack.append(user)
        return reached

    def _mark_varied(self, stack: list[Leaf]) -> None:
        rules = Rules()
        while stack:
            leaf = stack.pop()
            if leaf.varied:
                continue
            leaf.varied = True
            stack += leaf.targets
            for operation in leaf.users:
                if operation.rule is None and isinstance(operation.call, Call):
                    operation.rule = rules.of(operation.call)
                    for position, contribution in enumerate(operation.rule.contributions):
                        if contribution is None:
                            operation.inputs[position] = None
                if not operation.varied and leaf in operation.inputs:
                    operation.varied = True
                    stack += filter(None, operation.outputs)

    def _mark_active(self, stack: list[Leaf]) -> None:
        foreign: dict[Leaf, list[Operation]] = {}
        for function in self._foreign:
            for output in filter(None, function.outputs):
                foreign.setdefault(output, []).append(function)
        while stack:
            leaf = stack.pop()
            if leaf.active or not leaf.varied:
                continue
            leaf.active = True
            stack += leaf.sources
            for operation in foreign.get(leaf, [leaf.producer] if leaf.producer else []):
                if operation.varied and not operation.active:
                    operation.active = True
                    if operation.rule is None or operation.rule.failure is not None:
                        raise self._refusal(operation)
                    stack += filter(None, operation.inputs)

    def _refusal(self, operation: Operation) -> RelayError:
        if operation.rule is not None:
            return self.program.refusal(str(operation.rule.failure), operation.call)
        assert isinstance(operation.call, Var)
        return self.program.refusal(
            f"the derivative passes through a function held by %{operation.call.name_hint}, "
            "whose code is not known: define it inside the function or as a global",
            operation.call,
        )

    def _distrust(self, var: Var, form: Form) -> None:
        """A function from outside may pass anything that it is given to anywhere it can reach."""
        for function in self.within([form]):
            if isinstance(function.type, FuncType):
                *params, result = function.parts
                inner = self.within(params, data_only=True)
                outlets = [part for part in inner if isinstance(part.type, FuncType | RefType)]
                inputs, outputs = self.leaves(params), self.leaves([result, *outlets])
                self._foreign.append(Operation(var, None, inputs, outputs))
