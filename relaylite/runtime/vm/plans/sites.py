"""Sites: the operator calls of a program, and the plans made for them as shapes turn up.

The native code looks a plan up by its operands' shapes, so no kernel ever sees a shape other
than the one it was planned for, whatever the static types say. A miss comes here, where the
operator's type rule checks the actual shapes.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from relaylite import ops
from relaylite.ir.attrs import Attrs
from relaylite.ir.dims import is_static
from relaylite.ir.errors import ExecutionError, OperandError
from relaylite.ir.op import Op
from relaylite.ir.types import TensorType, TupleType, Type
from relaylite.ops.registry import BUILT_IN, attributes
from relaylite.runtime.arguments import shape_fits
from relaylite.runtime.vm import layout as at
from relaylite.runtime.vm.kernels.simd import item_bytes
from relaylite.runtime.vm.memory import Block, Shape, intern_shape
from relaylite.runtime.vm.plans.plan import Plan, Request, assembled
from relaylite.runtime.vm.plans.planning import plan_call

#: A loop whose shapes keep changing gets no more plans than this, and then uses the reference.
_MAX_PLANS = 4096


class Site:
    """A computation that instructions refer to, with its plans. Equal calls share one site."""

    def __init__(self, name: str, *, built_in: bool) -> None:
        self.name, self.built_in = name, built_in
        self.table = Block([0] * at.SITE_SLOTS)
        self.plans: dict[tuple[int, ...], Block | None] = {}
        self.python_calls = self.python_nanoseconds = 0

    def evaluate(self, operands: list[Any]) -> Any:
        """The result by the NumPy references. Raises ExecutionError for unfit operands."""
        raise NotImplementedError

    def planned(self, operands: list[Shape], memory_limit: int) -> Plan | None:
        """A plan, or None for `evaluate`. Raises ExecutionError as that does."""
        raise NotImplementedError

    def plan(self, operands: list[Shape], memory_limit: int) -> int:
        """The address of a plan for these shapes, or 0 if `evaluate` has to compute the call."""
        key = tuple(shape.address for shape in operands)
        if key not in self.plans:
            planned = self.planned(operands, memory_limit)
            if len(self.plans) >= _MAX_PLANS:
                return 0
            self.plans.setdefault(key, None if planned is None else assembled(planned, key))
        plan = self.plans[key]
        if plan is None:
            return 0
        self._remember(key, plan)
        return plan.address

    def _remember(self, key: tuple[int, ...], plan: Block) -> None:
        """Put a plan where `find_plan` looks. One word is written, so threads need no lock."""
        code = sum((position + 1) * (address >> 4) for position, address in enumerate(key))
        slots = [(code + probe) % at.SITE_SLOTS for probe in range(at.SITE_PROBES)]
        usable = (slot for slot in slots if self.table.words[slot] in (0, plan.address))
        self.table.words[next(usable, slots[len(self.plans) % at.SITE_PROBES])] = plan.address


class OperatorSite(Site):
    """An operator with its attributes and static operand types.

    A tuple operand arrives as its tensors. `field` picks one tensor of a tuple result.
    """

    def __init__(
        self, op: Op, attrs: Attrs | None, types: Sequence[Type | None], field: int | None = None
    ) -> None:
        super().__init__(op.name, built_in=op.name in BUILT_IN)
        self.op, self.attrs, self.types, self.field = op, attrs, types, field

    def evaluate(self, operands: list[Any]) -> Any:
        try:
            result = ops.evaluate(self.op, self._regrouped(operands, tuple), self.attrs)
        except (OperandError, ExecutionError) as error:
            raise self._refusal(error) from error.__cause__
        return result if self.field is None else result[self.field]

    def planned(self, operands: list[Shape], memory_limit: int) -> Plan | None:
        try:
            result = self._result_shape(operands, memory_limit)
        except OperandError as error:
            raise self._refusal(error) from None
        if result is None or self.op.is_stateful:
            return None
        given = attributes(self.op, self.attrs)
        return plan_call(Request(self.op, given, operands, result, self.field), bool(self.plans))

    def _refusal(self, error: Exception) -> ExecutionError:
        if self.name == "copy":  # which is how lowering checks a type
            return ExecutionError(str(error))
        prefix = f"{self.name}: "
        return ExecutionError(prefix + str(error).removeprefix(prefix))

    def _regrouped(self, flat: Sequence[Any], make_tuple: Any) -> list[Any]:
        rest = iter(flat)
        return [
            make_tuple([next(rest) for _ in declared.fields])
            if isinstance(declared, TupleType)
            else next(rest)
            for declared in self.types
        ]

    def _flat_types(self) -> Iterator[Type | None]:
        for declared in self.types:
            yield from declared.fields if isinstance(declared, TupleType) else (declared,)

    def _result_shape(self, operands: list[Shape], memory_limit: int) -> Shape | None:
        """Refuse operands that do not fit. Gives the result's shape, if the types decide it."""
        actual = [TensorType(shape.dims, shape.dtype) for shape in operands]
        for shape, found, declared in zip(operands, actual, self._flat_types(), strict=True):
            if isinstance(declared, TensorType) and not shape_fits(shape.dims, declared.shape):
                raise OperandError(f"expected {declared}, got {found}")
        result = ops.result_type(self.op, self._regrouped(actual, TupleType), self.attrs)
        if self.field is not None and isinstance(result, TupleType):
            result = result.fields[self.field]
        if not isinstance(result, TensorType) or not is_static(result.shape):
            return None
        if math.prod(result.concrete_shape) * item_bytes(result.dtype) > memory_limit:
            raise OperandError(f"a {result} exceeds the memory limit of {memory_limit:,} bytes")
        return intern_shape(result.concrete_shape, result.dtype)
