"""One operator call, as the rules in operators.py and indexing.py see it."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from relaylite.ir.dims import is_static
from relaylite.ir.types import TensorType
from relaylite.ops import terms
from relaylite.ops.registry import attributes
from relaylite.runtime.vm import layout as at
from relaylite.runtime.vm.compiler.instructions import Instruction
from relaylite.runtime.vm.compiler.short import is_short
from relaylite.runtime.vm.kernels import formulas
from relaylite.runtime.vm.memory import intern_shape
from relaylite.runtime.vm.plans.plan import SHORT
from relaylite.runtime.vm.plans.sites import OperatorSite
from relaylite.runtime.vm.tier.steps import Emit, Steps
from relaylite.runtime.vm.tier.values import Leaf, Small, Sparse, Value

#: Adds a call's steps, and gives its result.
Make = Callable[[], Value]


def static_dims(declared: TensorType) -> tuple[int, ...] | None:
    return declared.concrete_shape if is_static(declared.shape) else None


def few_dims(declared: TensorType) -> tuple[int, ...] | None:
    """Those of a tensor that could be a `Small`."""
    dims = static_dims(declared)
    return dims if dims is not None and 0 < math.prod(dims) <= SHORT else None


def shape_of(steps: Steps, tensor: Value) -> Leaf:
    """The shape of a tensor that is not a scalar. It is there even while the tensor is pending."""
    if isinstance(tensor, Sparse):
        return tensor.shape
    if isinstance(tensor, Small):
        shape = intern_shape(tensor.dims, tensor.dtype)
        return steps.immortal(lambda e: e.shape(shape))
    if (at.SHAPE, tensor) not in steps.known:
        found = steps.immortal(lambda e, word: e.word(word, at.SHAPE), steps.boxed(tensor))
        steps.known[at.SHAPE, tensor] = steps.known[at.SHAPE, found] = found
    known: Leaf = steps.known[at.SHAPE, tensor]
    return known


class OperatorCall:
    """`operands` and `types` have a tuple's tensors in its place. `read` numbers those whose
    elements matter."""

    def __init__(
        self,
        steps: Steps,
        instruction: Instruction,
        operands: Sequence[Value],
        types: Sequence[TensorType],
        result: TensorType,
    ) -> None:
        self.steps, self.instruction = steps, instruction
        self.operands, self.types, self.result = operands, types, result
        self.site: OperatorSite = instruction.detail
        self.name, self.facts = self.site.op.name, self.site.op.facts
        self.attributes = attributes(self.site.op, self.site.attrs)
        self.read = [n for n in range(len(types)) if n not in self.facts.shape_only]

    def has_default_attributes(self) -> bool:
        return self.attributes == attributes(self.site.op, None)

    def issue(self) -> Value:
        # A constant stays as it was: it may be a known zero, which saves work.
        operands = [
            self.steps.word(given) if isinstance(given, int) else value
            for given, value in zip(self.instruction.inputs, self.operands, strict=True)
        ]
        return self.steps.issue(
            self.instruction.position, operands, removable=self.instruction.removable
        )

    def guarded(self, test: Emit, inputs: Sequence[Leaf], fast: Make) -> Value:
        return self.steps.guarded(test, inputs, fast, self.issue, self.instruction.removable)

    def if_same_shape(self, one: Leaf, other: Leaf, fast: Make) -> Value:
        if one is other:
            return fast()
        return self.guarded(lambda e, a, b: a.compare("==", b), [one, other], fast)

    def shape(self, position: int) -> Leaf:
        return shape_of(self.steps, self.operands[position])

    def count(self, position: int) -> int:
        return math.prod(self.types[position].concrete_shape)

    def few_elements(self, position: int) -> bool:
        """Whether an operand is a scalar, is short, or is at hand as a few elements."""
        value, declared = self.operands[position], self.types[position]
        if few_dims(declared) is None:
            return False
        is_constant = isinstance(value, Leaf) and value.known is not None
        is_at_hand = not declared.shape or is_constant or isinstance(value, Small)
        return is_at_hand or (is_short(declared) and not self.steps.patient)

    def all_have_few_elements(self) -> bool:
        """Constants alone do not count, unless they are short: the result might be built anew."""
        given = [self.instruction.inputs[n] for n in self.read]
        is_worth = few_dims(self.result) in ((), (1,)) or is_short(self.result)
        is_worth = is_worth or any(not isinstance(x, int) for x in given)
        return is_worth and all(map(self.few_elements, self.read))

    def elements(self, position: int) -> Any:
        """An array of the leaves of an operand that has few elements."""
        value, declared = self.operands[position], self.types[position]
        if declared.shape:
            leaves = self.steps.elements(
                value, intern_shape(declared.concrete_shape, declared.dtype)
            )
        else:
            leaves = [self.steps.scalar(value, declared.dtype)]
        return np.array(leaves, object).reshape(declared.concrete_shape)

    def result_of(self, elements: Sequence[Leaf]) -> Value:
        dims = self.result.concrete_shape
        return Small(dims, self.result.dtype, elements) if dims else elements[0]

    def term(self, term: terms.Term, *operands: Leaf) -> Leaf:
        if term.primitive == "operand":
            return operands[term.value]  # type: ignore[no-any-return]
        return self.steps.compute(term.dtype, lambda e, *xs: formulas.emit(term, xs), *operands)

    def converted(self, scalar: Leaf, dtype: str) -> Leaf:
        return self.term(terms.operand(0, scalar.dtype).astype(dtype), scalar)
