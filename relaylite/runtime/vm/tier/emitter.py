"""What compiled code does to the machine and its heap, as LLVM instructions.

These are the fast paths of native/heap.py and native/scalars.py. Each falls back on a request to
the native code. No address is written into the code, so that it can be cached: they come from a
*table*, which every function is passed.

A function returns a structure whose first word is zero if it failed. Then the machine's STATUS
says why, and the call's whole heap is thrown away, so no failure path releases anything.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import wraps
from typing import Any

from llvmlite import ir

from relaylite.runtime.vm import layout as at
from relaylite.runtime.vm.kernels.simd import Kernel, Operand, Value, item_bytes
from relaylite.runtime.vm.memory import Block, Shape, intern_shape
from relaylite.runtime.vm.tier.values import BOXED

WORD = ir.IntType(64)
_SERVE = ir.FunctionType(WORD, [WORD] * 5)
#: The first words of a table: which entry it is for, the native code, and the bytecode.
DOOR, SERVE, BYTECODE = range(3)


class Assembly:
    """One LLVM module under construction, with its table and the objects that this points to."""

    def __init__(self, serve: int, bytecode: int) -> None:
        self.module = ir.Module()
        self.table = [0, serve, bytecode]
        self.owners: list[Any] = []
        self._slots: dict[Any, int] = {}

    def slot(self, address: int) -> int:
        if address not in self._slots:
            self._slots[address] = len(self.table)
            self.table.append(address)
        return self._slots[address]

    def empty_record(self, tag: int) -> int:
        """The slot of an immortal record without fields."""
        if ("empty", tag) not in self._slots:
            self.owners.append(Block([at.IMMORTAL, 0, tag]))
            self._slots["empty", tag] = self.slot(self.owners[-1].address)
        return self._slots["empty", tag]

    def declare(self, name: str, params: Sequence[str], results: Sequence[str]) -> Any:
        """A function of the machine, the table and values of some dtypes."""
        result = ir.LiteralStructType([WORD, *map(llvm_type, results)])
        signature = ir.FunctionType(result, [WORD, WORD, *map(llvm_type, params)])
        function = ir.Function(self.module, signature, name)
        function.attributes.add("nounwind")
        return function


def llvm_type(dtype: str) -> Any:
    floats = {"float32": ir.FloatType(), "float64": ir.DoubleType()}
    if dtype in (BOXED, "bool"):
        return WORD if dtype == BOXED else ir.IntType(1)
    return floats.get(dtype) or ir.IntType(8 * item_bytes(dtype))


def _record_pairs(fields: int) -> int:
    return (at.FIELDS + fields + 1) // 2


def free_list(fields: int) -> int:
    """The machine's list of free records with so many fields, or 0 if they are too large."""
    words = 2 * _record_pairs(fields)
    return at.FREE_OBJECTS + words if words < at.OBJECT_CLASSES else 0


def _inlined(emit: Callable[..., Value]) -> Callable[..., Value]:
    """A method that gives a word, and may do so early with `Emitter.give`."""

    @wraps(emit)
    def method(self: "Emitter", *arguments: Any) -> Value:
        outer, self.early = self.early, []
        self.give(emit(self, *arguments))
        ends, self.early = self.early, outer
        self.builder.position_at_end(after := self.function.append_basic_block())
        for _, _, jump in ends:
            jump.operands = [after]
        return self.wrapped(self.phi([(value.llvm, block) for value, block, _ in ends]), BOXED)

    return method


def _cold(emit: Callable[..., Value]) -> Callable[..., Value]:
    """The same for a rare path, which is a function of its own for each choice of constants."""

    @wraps(emit)
    def method(self: "Emitter", *arguments: Any) -> Value:
        values = [x for x in arguments if isinstance(x, Value)]
        name = ".".join([emit.__name__, *(x for x in arguments if isinstance(x, str))])
        if name not in self.module.globals:
            function = self.assembly.declare(name, [BOXED] * len(values), [BOXED])
            function.attributes.add("noinline")
            function.attributes.add("cold")
            inner, given = Emitter(self.assembly, function), iter(function.args[2:])
            passed = [
                x if isinstance(x, str) else inner.wrapped(next(given), BOXED) for x in arguments
            ]
            inner.leave([inner.constant(1), _inlined(emit)(inner, *passed)])
        return self.invoke(self.module.globals[name], values, [BOXED])[1]

    return method


class Emitter(Kernel):
    """A function under construction. A boxed value is an int64 here."""

    def __init__(self, assembly: Assembly, function: Any, table: int = 1) -> None:
        self.assembly, self.module, self.function = assembly, assembly.module, function
        self.entry, body = function.append_basic_block(), function.append_basic_block()
        ir.IRBuilder(self.entry).branch(body)
        self.builder = ir.IRBuilder(body)
        self.machine, self._table = (Value(self, function.args[n], "int64") for n in (0, table))
        #: The instruction of the bytecode to blame for a failure, in words
        self.position: int | None = None
        self._failures: dict[int | None, Any] = {}
        self.early: list[tuple[Value, Any, Any]] = []
        self._lists: dict[int, Any] = {}

    # Words and control

    def wrapped(self, llvm: Any, dtype: str) -> Value:
        return Value(self, llvm, "int64" if dtype == BOXED else dtype)

    def phi(self, incoming: Sequence[tuple[Any, Any]]) -> Any:
        phi = self.builder.phi(incoming[0][0].type)
        for value, block in incoming:
            phi.add_incoming(value, block)
        return phi

    def _pointer(self, address: Value, field: int) -> Any:
        base = self.builder.inttoptr(address.llvm, WORD.as_pointer())
        return self.builder.gep(base, [WORD(field)]) if field else base

    def word(self, address: Value, field: int) -> Value:
        return Value(self, self.builder.load(self._pointer(address, field)), "int64")

    def set_word(self, address: Value, field: int, word: Operand) -> None:
        self.builder.store(address.like(word).llvm, self._pointer(address, field))

    def from_table(self, slot: int) -> Value:
        value = self.word(self._table, slot)
        value.llvm.set_metadata("invariant.load", self.module.add_metadata([]))
        return value

    def in_bytecode(self, position: int) -> Value:
        address: Value = self.from_table(BYTECODE) + position * at.WORD
        return address

    def shape(self, shape: Shape) -> Value:
        self.assembly.owners.append(shape)
        return self.from_table(self.assembly.slot(shape.address))

    def call(self, name: str, result: Any, operands: Sequence[Any]) -> Any:
        call = super().call(name, result, operands)
        if not name.startswith("llvm."):
            # LLVM may move or share a call of the C library, but not work it out differently.
            for attribute in ("nobuiltin", "readnone", "nounwind"):
                call.callee.attributes.add(attribute)
        return call

    def invoke(
        self, function: Any, arguments: Sequence[Value], results: Sequence[str], check: bool = True
    ) -> list[Value]:
        """Call a function of the assembly, and give its first word and its results."""
        given = [x.llvm for x in (self.machine, self._table, *arguments)]
        returned = self.builder.call(function, given)
        values = [
            self.wrapped(self.builder.extract_value(returned, n), dtype)
            for n, dtype in enumerate([BOXED, *results])
        ]
        if check:
            self.fail_if(values[0].compare("==", 0))
        return values

    def leave(self, values: Sequence[Value]) -> None:
        returned = ir.Constant(self.function.ftype.return_type, ir.Undefined)
        for n, value in enumerate(values):
            returned = self.builder.insert_value(returned, value.llvm, n)
        self.builder.ret(returned)

    @contextmanager
    def rarely(self, condition: Value) -> Iterator[None]:
        with self.builder.if_then(condition.llvm, likely=False):
            yield

    def give(self, result: Value) -> None:
        """End a `when` block with the result of the method. The jump's target is set later."""
        self.early.append((result, self.builder.block, self.builder.branch(self.entry)))

    def failure(self) -> Any:
        """The block that leaves with a failure at `position`."""
        if self.position not in self._failures:
            here = self.builder.block
            self._failures[self.position] = self.function.append_basic_block()
            self.builder.position_at_end(self._failures[self.position])
            if self.position is not None:
                self.set_word(self.machine, at.PC, self.in_bytecode(self.position))
            self.leave([self.constant(0)])
            self.builder.position_at_end(here)
        return self._failures[self.position]

    def fail_if(self, condition: Value) -> None:
        failure, rest = self.failure(), self.function.append_basic_block()
        self.builder.cbranch(condition.llvm, failure, rest).set_weights([1, 2000])
        self.builder.position_at_end(rest)

    def fault(self, status: int) -> None:
        """End a block with a fault."""
        self.set_word(self.machine, at.STATUS, status)
        self.builder.branch(self.failure())

    def request(self, request: int, *arguments: Operand, can_fail: bool = True) -> Value:
        given = [self.machine.like(x).llvm for x in (request, *arguments, 0, 0, 0)[:4]]
        serve = self.builder.inttoptr(self.from_table(SERVE).llvm, _SERVE.as_pointer())
        result = Value(self, self.builder.call(serve, [self.machine.llvm, *given]), "int64")
        if can_fail:
            self.fail_if(self.word(self.machine, at.STATUS).compare("!=", 0))
        return result

    def spend_fuel(self, amount: int) -> None:
        left = self.word(self.machine, at.FUEL) - amount
        self.set_word(self.machine, at.FUEL, left)
        with self.rarely(left < 0):
            self.request(at.PAUSE)

    # Reference counts and records

    def is_object(self, value: Value) -> Value:
        even: Value = (value & 1).compare("==", 0)
        return even

    def retain(self, value: Value) -> None:
        with self.when(self.is_object(value)):
            references = self.word(value, at.REFERENCES)
            with self.when(references > 0):
                self.set_word(value, at.REFERENCES, references + 1)

    def release(self, value: Value) -> None:
        with self.when(self.is_object(value)):
            references = self.word(value, at.REFERENCES)
            with self.rarely(references.compare("==", 1)):
                self.request(at.DESTROY, value, can_fail=False)
            with self.when(references > 1):
                self.set_word(value, at.REFERENCES, references - 1)

    def new_record(self, tag: Value, fields: Sequence[Value], *, plain: bool = True) -> Value:
        """A record that takes over the references of its fields."""
        if plain and free_list(len(fields)):
            record = self._allocate(len(fields))
            self.set_word(record, at.REFERENCES, 1)
            self.set_word(record, at.FIELD_COUNT, len(fields))
            self.set_word(record, at.TAG, tag)
        else:
            record = self.request(at.NEW_RECORD, tag, len(fields))
        for index, field in enumerate(fields):
            self.set_word(record, at.FIELDS + index, field)
        return record

    @_inlined
    def _allocate(self, count: int) -> Value:
        recycled = self.word(self.machine, free_list(count))
        with self.when(recycled.compare("!=", 0)):
            self.set_word(self.machine, free_list(count), self.word(recycled, 0))
            self.give(recycled)
        start = self.word(self.machine, at.OBJECT_CHUNK + at.CURSOR)
        end = start + _record_pairs(count) * 2 * at.WORD
        with self.rarely(end > self.word(self.machine, at.OBJECT_CHUNK + at.END)):
            self.give(self.request(at.NEW_RECORD, at.TUPLE_TAG, count))
        self.set_word(self.machine, at.OBJECT_CHUNK + at.CURSOR, end)
        return start

    def free_record(self, record: Value, count: int) -> None:
        """Recycle a small record alone, leaving what it refers to."""
        self.set_word(record, 0, self.word(self.machine, free_list(count)))
        self.set_word(self.machine, free_list(count), record)

    # Scalars. See Note [Immediates] in layout.py.

    def bits_of(self, scalar: Value) -> Value:
        """A scalar's bits in the low end of a word."""
        if scalar.is_float:
            scalar = scalar.reinterpret(f"int{8 * item_bytes(scalar.dtype)}")
        return scalar if scalar.dtype == "int64" else scalar.astype("int64")

    def from_bits(self, bits: Value, dtype: str) -> Value:
        if dtype == "bool":
            return Value(self, self.builder.trunc(bits.llvm, llvm_type(dtype)), dtype)
        width = f"int{8 * item_bytes(dtype)}"
        return (bits if width == "int64" else bits.astype(width)).reinterpret(dtype)

    def is_immediate(self, value: Value, dtype: str) -> Value:
        """Whether a value of any type is an immediate of this dtype."""
        if dtype not in at.MARKS:
            return self.constant(False, "bool")
        mask = {"float64": at.FLOAT64_MARK, "int64": 0b111}.get(dtype, 0xFF)
        fits: Value = (value & mask).compare("==", at.MARKS[dtype])
        if dtype == "float64":
            fits |= (value & 0xFF).compare("==", at.SHORT_FLOAT64_MARK)
        return fits

    @_inlined
    def box(self, scalar: Value) -> Value:
        bits, mark = self.bits_of(scalar), at.MARKS.get(scalar.dtype)
        if mark is None:
            return self._box_in_tensor(bits, scalar.dtype)
        if mark == at.FLOAT64_MARK:
            biased: Value = bits + at.FLOAT64_BIAS
            word = biased.intrinsic("fshl", biased, at.FLOAT64_ROTATION)
            misfit = (word & mark).compare("!=", mark)
        elif mark == at.INT64_MARK:
            word = bits << at.INT64_SHIFT | mark
            misfit = (word >> at.INT64_SHIFT).compare("!=", bits)
        else:
            narrow: Value = bits << 32 | mark
            return narrow
        with self.rarely(misfit):
            if mark == at.FLOAT64_MARK:
                with self.when((bits << 32).compare("==", 0)):
                    self.give(bits | at.SHORT_FLOAT64_MARK)
            self.give(self._box_in_tensor(bits, scalar.dtype))
        return word

    @_cold
    def _box_in_tensor(self, bits: Value, dtype: str) -> Value:
        """It passes for a view, so that it needs no buffer: its element is in a spare word."""
        tensor = self.request(at.NEW_RECORD, at.TENSOR_TAG, 1)
        shape, data = self.shape(intern_shape((), dtype)), tensor + at.SLOT * at.WORD
        fields: dict[int, Operand]
        fields = {at.SHAPE: shape, at.DATA: data, at.PLAN: 0, at.SLOT: bits, at.OPERANDS: shape}
        for field, word in fields.items():
            self.set_word(tensor, field, word)
        return tensor

    def unbox(self, value: Value, dtype: str, consume: bool) -> Value:
        """The scalar in a value, which is computed now if it is pending."""
        return self.from_bits(self._unboxed_bits(value, dtype, consume), dtype)

    @_inlined
    def _unboxed_bits(self, value: Value, dtype: str, consume: bool) -> Value:
        is_float64 = dtype == "float64"
        with self.rarely((value & 2).compare("==", 0) if is_float64 else self.is_object(value)):
            if is_float64:
                with self.when((value & 1).astype("bool")):
                    self.give(value - at.SHORT_FLOAT64_MARK)
            self.give(self._bits_in_tensor(value, dtype, "consumed" if consume else "borrowed"))
        shift = at.INT64_SHIFT if dtype == "int64" else 32
        bits: Value = (
            value.intrinsic("fshr", value, at.FLOAT64_ROTATION) - at.FLOAT64_BIAS
            if is_float64
            else value >> shift
        )
        return bits

    @_cold
    def _bits_in_tensor(self, tensor: Value, dtype: str, ownership: str) -> Value:
        bits = self.bits_of(self.load(self.data(tensor), dtype))
        if ownership == "consumed":
            self.release(tensor)
        return bits

    # Tensors

    @_inlined
    def is_pending(self, value: Value) -> Value:
        """As a word."""
        with self.when(self.is_object(value)):
            self.give(self.word(value, at.PLAN))
        return self.constant(0)

    def data(self, tensor: Value) -> Value:
        """The address of a tensor's elements, which are computed now if they are pending."""
        with self.rarely(self.word(tensor, at.PLAN).compare("!=", 0)):
            self.request(at.FLUSH)
        return self.word(tensor, at.DATA)

    def data_in_shape(self, tensor: Value, shape: Shape) -> Value:
        """The same, for a tensor whose type promises a shape. See compiler/dynamic_types.py."""
        found, wanted = self.word(tensor, at.SHAPE), self.shape(shape)
        with self.rarely(found.compare("!=", wanted)):
            self.set_word(self.machine, at.VALUE, found)
            self.set_word(self.machine, at.EXPECTED, wanted)
            self.fault(at.BAD_SHAPE)
        return self.data(tensor)

    @_inlined
    def unshared(self, tensor: Value) -> Value:
        """The same elements, ready, in a tensor that may be written. Consumes `tensor`."""
        differences = self.word(tensor, at.REFERENCES) ^ 1 | self.word(tensor, at.PLAN)
        with self.rarely(
            (differences | self.word(tensor, at.OPERANDS) ^ at.NOTHING).astype("bool")
        ):
            self.give(self.request(at.UNSHARE, tensor))
        return tensor

    @_inlined
    def index_within(self, index: Value, size: Value, mode: str) -> Value:
        """An index into an axis of some size, by one of the modes of `take`."""
        with self.rarely(index.reinterpret("uint64") >= size.reinterpret("uint64")):
            self.give(self._index_outside(index, size, mode))
        return index

    @_cold
    def _index_outside(self, index: Value, size: Value, mode: str) -> Value:
        with self.when(size > 0):
            if mode == "clip":
                self.give(index.at_least(0).at_most(size - 1))
            elif mode == "wrap":
                rest = Value(self, self.builder.srem(index.llvm, size.llvm), "int64")
                self.give((rest < 0).choose(rest + size, rest))
            elif mode == "index":
                with self.when((index < 0) & (index >= -size)):
                    self.give(index + size)
        self.set_word(self.machine, at.VALUE, index)
        self.set_word(self.machine, at.EXPECTED, size)
        self.set_word(self.machine, at.STATUS, at.BAD_INDEX)
        self.fail_if(self.constant(True, "bool"))
        return index

    def apply(self, position: int, operands: Sequence[Value]) -> Value:
        """Issue an APPLY of the bytecode, on operands that it consumes."""
        listed = self._listed(len(operands))
        for n, operand in enumerate(operands):
            self.set_word(listed, n, operand)
        result = self.request(at.APPLY, self.in_bytecode(position), listed, can_fail=False)
        self.fail_if(result.compare("==", 0))
        return result

    def _listed(self, count: int) -> Value:
        """Room for some words, which calls share so that the native frame stays small."""
        size = max(8, 1 << count.bit_length())
        if size not in self._lists:
            with self.builder.goto_block(self.entry):
                self._lists[size] = self.builder.ptrtoint(self.builder.alloca(WORD, size), WORD)
        return Value(self, self._lists[size], "int64")
