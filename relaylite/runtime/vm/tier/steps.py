"""Writes *steps*: instructions on leaves, each of which carries the function that emits it.

    total = steps.compute("float64", lambda emitter, a, b: a + b, x, y)

Steps nest in arms, as lowered instructions do, and the same analysis finds their last uses. A step
borrows its inputs unless it says that it consumes them. A value is converted only when a step needs
it in another form, and a conversion is remembered for the rest of its arm.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from enum import IntEnum, auto
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from relaylite.runtime.vm import layout as at
from relaylite.runtime.vm import memory
from relaylite.runtime.vm.compiler.assembler import Bytecode
from relaylite.runtime.vm.compiler.instructions import Arm, Instruction, Routine
from relaylite.runtime.vm.kernels.simd import item_bytes
from relaylite.runtime.vm.plans.plan import SHORT
from relaylite.runtime.vm.tier.emitter import Emitter
from relaylite.runtime.vm.tier.values import (
    BOXED,
    DTYPES,
    MAX_GROUP,
    Group,
    Layout,
    Layouts,
    Leaf,
    Small,
    Sparse,
    Value,
    assembled,
)

#: (emitter, an LLVM value for each input) -> one for the output, if there is one
Emit = Callable[..., Any]


class Kind(IntEnum):
    BORROW = auto()
    CONSUME = auto()
    UNBOX = auto()
    UNPACK = auto()  # all the fields of its input
    BRANCH = auto()  # its detail is a `Choice`
    MOVE = auto()  # ends an arm, with the outputs of its branch
    CALL = auto()  # its detail is the callee
    TAIL_CALL = auto()
    RETURN = auto()
    STOP = auto()  # its detail is the status


class Choice(NamedTuple):
    """A test of the branch's inputs for each arm but the last, which is `rare` if it is slow."""

    tests: Sequence[Emit]
    rare: bool = False


class Unsuitable(Exception):
    """Some code is better left to the interpreter."""


class Steps:
    """Appends to `arm`, blaming the bytecode at `position`. It gives up after `budget` steps."""

    def __init__(self, code: Bytecode, patient: bool, budget: int) -> None:
        self.code, self.patient, self.budget = code, patient, budget
        self.arm, self.position, self.count = Arm(), 0, 0
        #: What has been worked out in this arm and those around it
        self.known: dict[Any, Any] = {}

    def add(self, kind: Kind, outputs: Any, inputs: Any, detail: Any = None, **rest: Any) -> None:
        self.count += 1
        if self.count > self.budget:
            raise Unsuitable("it is too large")
        step = Instruction(kind, list(outputs), list(inputs), detail, **rest)
        step.position = self.position
        self.arm.instructions.append(step)

    def compute(
        self, result: str | Leaf, emit: Emit, *inputs: Leaf, removable: bool = True
    ) -> Leaf:
        output = result if isinstance(result, Leaf) else Leaf(result)
        self.add(Kind.BORROW, [output], inputs, emit, removable=removable)
        return output

    def consume(self, emit: Emit, *inputs: Leaf, removable: bool = True) -> Leaf:
        output = Leaf(BOXED)
        self.add(Kind.CONSUME, [output], inputs, emit, removable=removable)
        return output

    def effect(self, emit: Emit, *inputs: Leaf) -> None:
        self.add(Kind.BORROW, [], inputs, emit)

    def forget(self, is_stale: Callable[[Any, Any], bool]) -> None:
        self.known = {key: fact for key, fact in self.known.items() if not is_stale(key, fact)}

    # Constants

    def literal(self, number: Any, dtype: str) -> Leaf:
        array = np.array(number, dtype)
        bits = int(array.view(f"int{8 * array.itemsize}"))
        return self.compute(
            Leaf(dtype, known=array), lambda e: e.from_bits(e.constant(bits), dtype)
        )

    def immortal(self, emit: Emit, *inputs: Leaf, known: Any = None) -> Leaf:
        return self.compute(Leaf(BOXED, counted=False, known=known), emit, *inputs)

    def word(self, word: int, known: Any = None) -> Leaf:
        """A constant of the bytecode, as it is."""
        if word & 1:
            return self.immortal(lambda e: e.constant(word))
        return self.immortal(lambda e: e.from_table(e.assembly.slot(word)), known=known)

    def constant(self, word: int) -> Value:
        if not word & 1 and (tag := memory.load(word, at.TAG)) != at.TENSOR_TAG:
            return Group(tag, (), sole=tag == at.TUPLE_TAG)
        shape = memory.shape_of(word)
        if shape.elements > SHORT:
            return self.word(word)
        array = memory.view_of(word, shape)
        if shape.dims or shape.dtype not in DTYPES:
            return self.word(word, array)
        scalar = self.literal(array, shape.dtype)
        self.known[BOXED, scalar] = self.word(memory.as_immediate(array, shape.dtype) or word)
        return scalar

    # Conversions

    def group(self, tag: int | Routine, fields: Sequence[Value], *, sole: bool) -> Value:
        group = Group(tag, fields, sole=sole)
        return group if group.size <= MAX_GROUP else self.boxed(group)

    def boxed(self, value: Value) -> Leaf:
        if isinstance(value, Leaf) and value.dtype == BOXED:
            return value
        if (BOXED, value) not in self.known:
            boxed = self._box(value)
            if isinstance(value, Leaf):
                return boxed  # cheaper to make again than to keep
            self.known[BOXED, value] = boxed
        found: Leaf = self.known[BOXED, value]
        return found

    def _box(self, value: Value) -> Leaf:
        if isinstance(value, Leaf):
            always_immediate = value.dtype in ("int32", "float32", "bool")
            return self.compute(Leaf(BOXED, counted=not always_immediate), Emitter.box, value)
        if isinstance(value, Sparse) and value.dense:
            return self.boxed(value.dense)
        if isinstance(value, Sparse):
            return self.issue(value.position, value.operands, removable=True)
        if isinstance(value, Small):
            return self._tensor(value)
        tag, fields = value.tag, [self.boxed(field) for field in value.fields]
        if isinstance(tag, int):
            if not fields:
                return self.immortal(lambda e: e.from_table(e.assembly.empty_record(tag)))
            return self.consume(lambda e, *words: e.new_record(e.constant(tag), words), *fields)
        if tag in self.code.closures:
            return self.word(self.code.closures[tag])
        start = tag.start
        return self.consume(lambda e, *words: e.new_record(-e.in_bytecode(start), words), *fields)

    def _tensor(self, small: Small) -> Leaf:
        shape = memory.intern_shape(small.dims, small.dtype)

        def emit(e: Emitter, *elements: Any) -> Any:
            tensor = e.request(at.NEW_TENSOR, e.shape(shape))
            data = e.word(tensor, at.DATA)
            for n, element in enumerate(elements):
                e.store(data + n * item_bytes(shape.dtype), element)
            return tensor

        return self.compute(BOXED, emit, *small.elements)

    def issue(self, position: int, operands: Sequence[Value], *, removable: bool) -> Leaf:
        """An operator call, made as the interpreter makes it."""
        words = [self.boxed(operand) for operand in operands]
        return self.consume(lambda e, *xs: e.apply(position, xs), *words, removable=removable)

    def scalar(self, value: Value, dtype: str) -> Leaf:
        if isinstance(value, Leaf) and value.dtype != BOXED:
            return value
        if (dtype, value) not in self.known:
            unboxed = self.known[dtype, value] = Leaf(dtype)
            self.add(Kind.UNBOX, [unboxed], [self.boxed(value)], removable=True)
        found: Leaf = self.known[dtype, value]
        return found

    def elements(self, value: Value, shape: memory.Shape) -> Sequence[Leaf]:
        """Those of a tensor whose type gives it this shape."""
        value = value.dense or value if isinstance(value, Sparse) else value
        if isinstance(value, Small) and value.dims == shape.dims:
            return value.elements
        if isinstance(value, Leaf) and value.known is not None and value.known.shape == shape.dims:
            return [self.literal(number, shape.dtype) for number in value.known.ravel()]

        def load(n: int, e: Emitter, tensor: Any, data: Any) -> Any:
            return e.load(data + n * item_bytes(shape.dtype), shape.dtype)

        if (shape, value) not in self.known:
            tensor = self.boxed(value)
            data = self.compute("int64", lambda e, x: e.data_in_shape(x, shape), tensor)
            self.known[shape, value] = [
                self.compute(shape.dtype, partial(load, n), tensor, data)
                for n in range(shape.elements)
            ]
        found: Sequence[Leaf] = self.known[shape, value]
        return found

    def fields(self, value: Value, count: int) -> Sequence[Value]:
        if isinstance(value, Group):
            return value.fields
        if (Kind.UNPACK, value, count) not in self.known:
            fields = self.known[Kind.UNPACK, value, count] = [Leaf(BOXED) for _ in range(count)]
            if count:
                self.add(Kind.UNPACK, fields, [value], removable=True)
        found: Sequence[Value] = self.known[Kind.UNPACK, value, count]
        return found

    def leaves(self, value: Value, layout: Layout) -> list[Leaf]:
        if isinstance(layout, str):
            return [self.boxed(value) if layout == BOXED else self.scalar(value, layout)]
        if isinstance(layout.tag, memory.Shape):
            return list(self.elements(value, layout.tag))
        parts = zip(self.fields(value, len(layout.fields)), layout.fields, strict=True)
        return [leaf for field, part in parts for leaf in self.leaves(field, part)]

    # Branches

    @contextmanager
    def within(self, arm: Arm, known: dict[Any, Any]) -> Iterator[None]:
        outer = self.arm, self.known, self.position
        self.arm, self.known = arm, known
        yield
        self.arm, self.known, self.position = outer

    def outcome(self, value: Value | None) -> "Outcome":
        return Outcome(self.arm, self.known, value)

    def join(
        self,
        inputs: Sequence[Leaf],
        choice: Choice,
        outcomes: Sequence["Outcome"],
        by_type: Layout,
        removable: bool = False,
    ) -> Value | None:
        """Add a branch over finished arms. Gives its value, unless no arm comes to an end."""
        arms = tuple(outcome.arm for outcome in outcomes)
        ending = [(arm, known, value) for arm, known, value in outcomes if value is not None]
        if not ending:
            self.add(Kind.BRANCH, [], inputs, choice, arms=arms)
            return None
        layouts = Layouts(self.patient)
        layout = layouts.of_value(ending[0][2], by_type)
        for _, _, value in ending[1:]:
            layout = layouts.joined(layout, layouts.of_value(value, by_type))
        rows = []
        for arm, known, value in ending:
            with self.within(arm, known):
                rows.append(self.leaves(value, layout))
        columns = list(zip(*rows, strict=True))
        # A leaf that two arms give was made before the branch.
        is_shared = [len(column) > 1 and len(set(column)) == 1 for column in columns]
        leaves = [
            column[0] if shared else Leaf(column[0].dtype)
            for column, shared in zip(columns, is_shared, strict=True)
        ]
        changed = [n for n, shared in enumerate(is_shared) if not shared]
        outputs = [leaves[n] for n in changed]
        for (arm, known, _), row in zip(ending, rows, strict=True):
            with self.within(arm, known):
                self.add(Kind.MOVE, outputs, [row[n] for n in changed])
        self.add(Kind.BRANCH, outputs, inputs, choice, arms=arms, removable=removable)
        return assembled(layout, iter(leaves))

    def guarded(
        self,
        test: Emit,
        inputs: Sequence[Leaf],
        fast: Callable[[], Value],
        slow: Callable[[], Value],
        removable: bool,
    ) -> Value:
        """The value of `fast` if the test holds, as it nearly always will, and else of `slow`."""
        outcomes = []
        for make in (fast, slow):
            with self.within(Arm(), dict(self.known)):
                outcomes.append(self.outcome(make()))
        value = self.join(inputs, Choice([test], rare=True), outcomes, BOXED, removable)
        assert value is not None
        return value


class Outcome(NamedTuple):
    """A finished arm. Its value is None if it left the function."""

    arm: Arm
    known: dict[Any, Any]
    value: Value | None
