"""Records the steps that compute a call, once its operands' shapes are known.

A planner answers with one Plan, or spells its operator in others:

    def squared_distance(call: Request) -> Value:
        difference = call.builder.call("subtract", *call.inputs)
        return call.builder.call("sum", call.builder.call("multiply", difference, difference))

Whatever the shapes settle is settled here, and leaves no step: views, constants, and all that a
known zero allows.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from relaylite import ops
from relaylite.ir.attrs import Attrs
from relaylite.ir.dims import is_static
from relaylite.ir.dtypes import RUNNABLE_DTYPES
from relaylite.ir.errors import ExecutionError, OperandError
from relaylite.ir.expr import Expr
from relaylite.ir.op import Op
from relaylite.ir.tensor import Array
from relaylite.ir.types import TensorType, TupleType
from relaylite.ops.registry import attributes
from relaylite.runtime.vm import layout as at
from relaylite.runtime.vm.memory import Block, Shape, immortal_tensor, intern_shape, view_of
from relaylite.runtime.vm.plans.plan import Guard, Plan, is_short_float64


class Unplanned(Exception):
    """Some part of a call has no kernel, so the whole is left to its NumPy reference."""


@dataclass(eq=False, slots=True)
class Source:
    """A tensor that exists at run time: a step's result, a constant, or else an operand."""

    shape: Shape
    step: "Step | None" = None
    constant: Block | None = None


class Value(NamedTuple):
    """A tensor whose data starts `offset` bytes into that of `source`. Without one it is zero."""

    shape: Shape
    source: Source | None = None
    offset: int = 0
    #: Its elements, if the plan may depend on them
    known: Array | None = None

    @property
    def dims(self) -> tuple[int, ...]:
        return self.shape.dims

    @property
    def dtype(self) -> str:
        return self.shape.dtype

    @property
    def is_zero(self) -> bool:
        return self.source is None

    def reshaped(self, dims: Sequence[int]) -> "Value":
        assert math.prod(dims) == self.shape.elements
        return self.seen_as(intern_shape(tuple(dims), self.dtype))

    def seen_as(self, shape: Shape, offset: int = 0) -> "Value":
        """A stretch of its data."""
        known = self.known
        if known is not None:
            data = np.ascontiguousarray(known).reshape(-1).view(np.uint8)
            known = data[offset : offset + shape.size].view(shape.dtype).reshape(shape.dims)
        return Value(shape, self.source, self.offset + offset if self.source else 0, known)


class Call(NamedTuple):
    """An operator call of the program, with its reference."""

    name: str
    function: str | None
    operands: Sequence[Value]
    evaluate: Callable[[list[Any]], Any]


class Place(NamedTuple):
    """Of a call in a region: its step of the program, and that of the region's instruction."""

    step: Expr | None
    region: Expr | None


class Refusal(NamedTuple):
    """Why a guard fails, in the words of the reference of the call that it is part of.

    The guard's node also holds those of the call's operands that have a bearing on it. `places`
    says where, and has a stand-in or None for each of the others.
    """

    function: str
    evaluate: Callable[[list[Any]], Any]
    places: list[tuple[Shape, int | Array | None]]
    in_region: Place | None

    def explain(self, held: Sequence[int]) -> Exception | str:
        arrays = []
        for shape, place in self.places:
            found = view_of(held[place], shape).copy() if isinstance(place, int) else place
            arrays.append(shape.zeros if found is None else found)
        try:
            self.evaluate(arrays)
        except (ExecutionError, OperandError) as error:
            return error
        return "an operator refused its operands"


@dataclass(eq=False, slots=True)
class Step:
    plan: Plan
    inputs: list[Value]
    name: str = ""
    results: list[Source] = field(default_factory=list)
    refusal: Refusal | None = None


class Request(NamedTuple):
    """One call to plan, which the operator's type rule has accepted.

    A tuple operand arrives as its tensors. `field` picks one tensor of a tuple result. `results`
    has the shapes of the tensors asked for, and is empty if the types leave a size open.
    """

    op: Op
    attributes: dict[str, Any]
    operands: list[Shape]
    results: list[Shape]
    field: int | None
    inputs: list[Value]
    builder: "Builder"

    @property
    def result(self) -> Shape:
        return self.results[0]


#: A tensor or a plain tuple of them. A Value is a tuple too, so test for that first.
Values = Value | tuple[Value, ...]
Planner = Callable[[Request], Plan | Values | None]


def flattened(values: Sequence[Any]) -> list[Value]:
    return [x for value in values for x in ((value,) if isinstance(value, Value) else value)]


class Builder:
    """`current` is the program's call that the steps being added belong to."""

    current: Call
    place: Place | None = None

    def __init__(self, planner: Planner, memory_limit: int) -> None:
        self.steps: list[Step] = []
        self._planner, self._memory_limit = planner, memory_limit

    def shape(self, dims: Sequence[int], dtype: str) -> Shape:
        """The shape of a result, unless there would be no room for it."""
        if dtype not in RUNNABLE_DTYPES:
            raise OperandError(f"cannot compute a value of type {TensorType(tuple(dims), dtype)}")
        if math.prod(dims) * np.dtype(dtype).itemsize > self._memory_limit:
            limit = f"the memory limit of {self._memory_limit:,} bytes"
            raise OperandError(f"a {TensorType(tuple(dims), dtype)} exceeds {limit}")
        return intern_shape(tuple(dims), dtype)

    def zeros(self, shape: Shape) -> Value:
        return Value(shape)

    def constant(self, array: Any) -> Value:
        array = np.array(array, order="C")
        shape = intern_shape(array.shape, array.dtype.name)
        return Value(shape, Source(shape, constant=immortal_tensor(array)), known=array)

    def call(self, op: Op | str, /, *operands: Any, **given: Any) -> Any:
        """The Value, or the tuple of them, that an operator gives for Values or tuples of them."""
        op = Op.get(op) if isinstance(op, str) else op
        return self.call_with(op, op.make_attrs(given), operands)

    def call_with(
        self,
        op: Op,
        attrs: Attrs | None,
        operands: Sequence[Any],
        field: int | None = None,
        **extra: Any,
    ) -> Values:
        is_tuple, sizes = _result_sizes(op, attrs, tuple(map(_sizes_of, operands)), field)
        results = [self.shape(dims, dtype) for dims, dtype in sizes]
        inputs = flattened(operands)
        shapes = [value.shape for value in inputs]
        request = Request(op, attributes(op, attrs) | extra, shapes, results, field, inputs, self)
        answer = None if op.is_stateful and not op.facts.expansion else self._planner(request)
        if answer is None:
            raise Unplanned
        made: Values
        if isinstance(answer, Plan):
            if answer.reads is None:
                answer.reads = [n for n in range(len(inputs)) if n not in op.facts.shape_only]
            made = self.apply(answer, results if is_tuple else answer.result or results[0], *inputs)
        else:
            made = answer
        # A sum of no terms must not hide a NaN that it meets later. Gradients that are given a
        # shape, as a lookup's is, stay known zeros: the table may be large.
        if not op.facts.shape_only and not all(shape.size for shape in shapes):
            return self._plain(made) if isinstance(made, Value) else tuple(map(self._plain, made))
        return made

    def _plain(self, value: Value) -> Value:
        """The same elements, and not as a known zero."""
        if not value.is_zero or not value.shape.size:
            return value
        zero = self.constant(np.zeros((), value.dtype))
        filled: Value = self.call("broadcast_to_like", zero, value)
        return filled

    def apply(self, plan: Plan, results: Shape | Sequence[Shape], *operands: Value) -> Any:
        """The Value that a plan gives, or a tuple of them for a list of shapes."""
        if plan.guard:
            self.check(plan.guard, *operands)
        inputs = list(operands) if plan.reads is None else [operands[n] for n in plan.reads]
        if isinstance(results, Shape):
            return self._applied(plan, [results], inputs)[0]
        return tuple(self._applied(plan, list(results), inputs))

    def check(self, guard: Guard, *operands: Value) -> None:
        """Add a guard. The steps that read what it has read run after it."""
        plan = Plan(guard.kernel, guard.parameters, guard.parts, at.GUARD, work=0)
        inputs, call = [operands[n] for n in guard.reads], self.current
        given = {value.source for value in call.operands}
        bearing, waiting = set(), [value.source for value in inputs]
        while waiting:
            if (source := waiting.pop()) and source not in bearing:
                bearing.add(source)
                if source.step and source not in given:
                    waiting += [value.source for value in source.step.inputs]
        places: list[tuple[Shape, int | Array | None]] = []
        for value in call.operands:
            held = [(x.shape, x.source, x.offset) for x in inputs]
            if value.source not in bearing:
                places.append((value.shape, value.known))
            elif (value.shape, value.source, value.offset) in held:
                places.append((value.shape, held.index((value.shape, value.source, value.offset))))
            else:
                places.append((value.shape, len(inputs)))
                inputs.append(value)
        self._add(plan, [intern_shape((), "int32")], inputs)
        self.steps[-1].refusal = Refusal(call.function or "main", call.evaluate, places, self.place)

    def _applied(self, plan: Plan, results: list[Shape], inputs: list[Value]) -> list[Value]:
        if (
            plan.kind == at.CONSTANT
            or not any(result.size for result in results)
            or any(inputs[n].is_zero for n in plan.zero_if_any)
            or (plan.zero_if_all and all(inputs[n].is_zero for n in plan.zero_if_all))
        ):
            return [Value(result) for result in results]
        if plan.kind == at.VIEW:
            return [inputs[0].seen_as(results[0], plan.offset)]
        # A short sum is always taken, as in machine code. Skipping it would regroup later sums.
        for position in () if is_short_float64(results[0]) else plan.neutral:
            if inputs[position].is_zero:
                return [inputs[0 if position else 1].seen_as(results[0])]
        if plan.work is None:
            sizes = [shape.size for shape in results] + [value.shape.size for value in inputs]
            plan = replace(plan, work=max(sizes))
        return self._add(plan, results, inputs)

    def _add(self, plan: Plan, results: list[Shape], inputs: list[Value]) -> list[Value]:
        assert plan.scratch_bytes <= at.SCRATCH_BYTES // 2
        step = Step(plan, inputs, self.current.name)
        step.results = [Source(result, step) for result in results]
        self.steps.append(step)
        return [Value(source.shape, source) for source in step.results]


def _sizes_of(operand: Any) -> Any:
    if isinstance(operand, Value):
        return operand.shape.dtype, operand.shape.dims
    return tuple(map(_sizes_of, operand))


@lru_cache(maxsize=1024)
def _type_of(sizes: Any) -> TensorType | TupleType:
    if sizes and isinstance(sizes[0], str):
        return TensorType(sizes[1], sizes[0])
    return TupleType(list(map(_type_of, sizes)))


@lru_cache(maxsize=1024)
def _result_sizes(
    op: Op, attrs: Attrs | None, operands: tuple[Any, ...], field: int | None
) -> tuple[bool, list[tuple[tuple[int, ...], str]]]:
    """Whether the type rule gives a tuple, and its tensors if their sizes are all known."""
    found = ops.result_type(op, list(map(_type_of, operands)), attrs)
    if field is not None and isinstance(found, TupleType):
        found = found.fields[field]
    tensors: Any = found.fields if isinstance(found, TupleType) else [found]
    is_known = all(isinstance(t, TensorType) and is_static(t.shape) for t in tensors)
    return isinstance(found, TupleType), [(t.concrete_shape, t.dtype) for t in tensors if is_known]
