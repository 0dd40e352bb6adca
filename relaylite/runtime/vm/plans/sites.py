"""Sites: the operator calls of a program, and the plans made for them as shapes turn up.

The native code looks a plan up by its operands' shapes, so no kernel ever sees a shape other
than the one it was planned for, whatever the static types say. A miss comes here, where the
operator's type rule checks the actual shapes.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from relaylite import ops
from relaylite.ir.attrs import Attrs
from relaylite.ir.errors import ExecutionError, OperandError
from relaylite.ir.expr import Expr
from relaylite.ir.op import Op
from relaylite.ir.types import TensorType, TupleType, Type
from relaylite.ops.registry import BUILT_IN
from relaylite.runtime.arguments import shape_fits
from relaylite.runtime.vm.memory import shape_of, view_of
from relaylite.runtime.vm.plans.assembly import Assembled, assemble, by_reference
from relaylite.runtime.vm.plans.builder import (
    Builder,
    Call,
    Place,
    Source,
    Unplanned,
    Value,
    Values,
    flattened,
)
from relaylite.runtime.vm.plans.fusing import fused
from relaylite.runtime.vm.plans.planning import plan_call
from relaylite.runtime.vm.plans.tables import Key, PlanTable


class Site:
    """A computation that instructions refer to, with its plans. Equal calls share one site.

    Plans also depend on the values of the operands at `by_value`, which should be small.
    """

    def __init__(self, name: str, *, built_in: bool, by_value: Sequence[int] = ()) -> None:
        self.name, self.built_in, self.by_value = name, built_in, tuple(by_value)
        self.table = PlanTable(self.by_value)
        self.python_calls = self.python_nanoseconds = 0

    def evaluate(self, operands: list[Any]) -> Any:
        """The result by the NumPy references. Raises ExecutionError for unfit operands."""
        raise NotImplementedError

    def build(self, builder: Builder, operands: list[Value]) -> Values:
        """Add the steps that give the result. Raises ExecutionError as `evaluate` does."""
        raise NotImplementedError

    def plan(self, key: Key, operands: list[int], memory_limit: int) -> Assembled:
        """Make a plan for these values, and put it where native code will find it."""
        builder = Builder(plan_call, memory_limit)
        values = []
        for position, operand in enumerate(operands):
            shape, known = shape_of(operand), None
            if position in self.by_value or position - len(operands) in self.by_value:
                known = view_of(operand, shape).copy()
            values.append(
                Value(shape, None if operand == shape.address else Source(shape), 0, known)
            )
        plan = None
        with suppress(Unplanned):
            result = self.build(builder, values)
            outputs = flattened([result])
            steps = fused(builder.steps, outputs)
            plan = assemble(steps, values, outputs, not isinstance(result, Value), key.words)
        plan = plan or by_reference(values, key.words)
        self.table.add(key, plan, hash(tuple(x.dims for x in values)))
        return plan


class OperatorSite(Site):
    """An operator with its attributes and static operand types.

    A tuple operand arrives as its tensors. `field` picks one tensor of a tuple result. A call that
    can fail on values may do so long after it was made, so its site knows its `function`.
    If it `is_measured`, the operator's measure follows its operands.
    """

    def __init__(
        self,
        op: Op,
        attrs: Attrs | None,
        types: Sequence[Type | None],
        field: int | None = None,
        function: str | None = None,
        is_measured: bool = False,
    ) -> None:
        by_value = (-1,) if is_measured else op.facts.sizing
        super().__init__(op.name, built_in=op.name in BUILT_IN, by_value=by_value)
        self.op, self.attrs, self.types, self.field = op, attrs, types, field
        self.function = function

    def evaluate(self, operands: list[Any]) -> Any:
        try:
            result = ops.evaluate(self.op, self._regrouped(operands), self.attrs)
        except (OperandError, ExecutionError) as error:
            raise self._refusal(error) from error.__cause__
        return result if self.field is None else result[self.field]

    def build(self, builder: Builder, operands: list[Value]) -> Values:
        builder.current = Call(self.name, self.function, operands, self.evaluate)
        try:
            for value, declared in zip(operands, self._flat_types(), strict=False):
                if isinstance(declared, TensorType) and not shape_fits(value.dims, declared.shape):
                    found = TensorType(value.dims, value.dtype)
                    raise OperandError(f"expected {declared}, got {found}")
            extra = {"measured": operands[-1].known} if self.by_value == (-1,) else {}
            grouped = self._regrouped(operands)
            return builder.call_with(self.op, self.attrs, grouped, self.field, **extra)
        except OperandError as error:
            raise self._refusal(error) from None

    def _refusal(self, error: Exception) -> ExecutionError:
        prefix = f"{self.name}: "
        return ExecutionError(prefix + str(error).removeprefix(prefix))

    def _regrouped(self, flat: Sequence[Any]) -> list[Any]:
        rest = iter(flat)
        return [
            tuple(next(rest) for _ in declared.fields)
            if isinstance(declared, TupleType)
            else next(rest)
            for declared in self.types
        ]

    def _flat_types(self) -> Iterator[Type | None]:
        for declared in self.types:
            yield from declared.fields if isinstance(declared, TupleType) else (declared,)


class TypeCheck(OperatorSite):
    """Gives its operand, if that has the declared type. See compiler/dynamic_types.py."""

    def __init__(self, declared: TensorType) -> None:
        super().__init__(Op.get("copy"), None, [declared])
        self.declared = declared

    def _refusal(self, error: Exception) -> ExecutionError:
        return ExecutionError(str(error))


class Member(NamedTuple):
    """A call in a region. A source from 0 up is an operand, and `~n` is the result of member n.
    One that can fail has the `step` of the program that a fault is to name."""

    site: OperatorSite
    sources: tuple[int, ...]
    step: Expr | None


class RegionSite(Site):
    """Several calls, planned together. It gives the results of `outputs`: one, or a tuple.
    `step` is that of its instruction."""

    def __init__(
        self, members: Sequence[Member], outputs: Sequence[int], step: Expr | None
    ) -> None:
        name = "+".join(dict.fromkeys(member.site.name for member in members))
        by_value = {member.sources[n] for member in members for n in member.site.by_value}
        super().__init__(name, built_in=True, by_value=sorted(by_value))
        self.members, self.outputs, self.step = members, outputs, step

    def evaluate(self, operands: list[Any]) -> Any:
        return self._each(lambda member, given: member.site.evaluate(given), operands)

    def build(self, builder: Builder, operands: list[Value]) -> Values:
        def build_member(member: Member, given: list[Value]) -> Values:
            builder.place = Place(member.step, self.step)
            return member.site.build(builder, given)

        result: Values = self._each(build_member, operands)
        return result

    def _each(self, call: Any, operands: list[Any]) -> Any:
        results: list[Any] = []
        for member in self.members:
            try:
                results.append(
                    call(member, [operands[n] if n >= 0 else results[~n] for n in member.sources])
                )
            except ExecutionError as error:
                raise MemberError(str(error), member.step) from error.__cause__
        given = tuple(results[number] for number in self.outputs)
        return given[0] if len(given) == 1 else given


class MemberError(ExecutionError):
    def __init__(self, message: str, step: Expr | None) -> None:
        super().__init__(message)
        self.step = step
