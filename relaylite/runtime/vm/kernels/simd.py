"""A small language for writing vector kernels, on llvmlite, which is Numba's back end.

A kernel is a Python function that runs once, at compile time: its arithmetic on `Value`s emits
instructions, and its Python loops unroll. Vectors are explicit, so a kernel's speed does not hang
on an auto-vectoriser, a short tail costs one masked step, and the output may be an input.

Note [The kernel interface]
The VM calls `kernel(out, operands, parameters, first, stop, scratch)` and knows nothing else about
it. `operands` lists the addresses of the operands' data, and `parameters` is the record that the
planner chose. The planner also cuts the result into *parts* that can be computed independently,
and the kernel computes those from `first` up to `stop`. `scratch` is its own for the call.

    class Rows(NamedTuple):
        row_bytes: int

    @compiled
    def first_column(kernel: Kernel, dtype: str) -> None:
        rows, source = kernel.parameters(Rows), kernel.operand(0)
        with kernel.parts() as row:
            value = kernel.load(source + row * rows.row_bytes, dtype)
            kernel.store(kernel.out + row * item_bytes(dtype), value)

    Plan(first_column("float32"), Rows(4 * columns), parts=rows)

A kernel returns a status, which only a plan's guard may set, through `fail`.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from llvmlite import ir

from relaylite.runtime.vm.code_cache import cpu_features, function_address

_I1, _I32, _I64 = ir.IntType(1), ir.IntType(32), ir.IntType(64)
_SIGNATURE = ir.FunctionType(_I64, [_I64] * 6)


def vector_bytes() -> int:
    return 64 if "+avx512f" in cpu_features() else 32


def item_bytes(dtype: str) -> int:
    return np.dtype(dtype).itemsize


def _llvm_type(dtype: str, lanes: int | None) -> Any:
    floats = {"float32": ir.FloatType(), "float64": ir.DoubleType()}
    element = _I1 if dtype == "bool" else floats.get(dtype) or ir.IntType(8 * item_bytes(dtype))
    return element if lanes is None else ir.VectorType(element, lanes)


def _suffix(llvm_type: Any) -> str:
    if isinstance(llvm_type, ir.VectorType):
        return f"v{llvm_type.count}{llvm_type.element.intrinsic_name}"
    return str(llvm_type.intrinsic_name)


def _arithmetic(on_floats: str, on_integers: str, *, flipped: bool = False) -> Any:
    def method(self: "Value", other: "Operand") -> "Value":
        a, b = (self.like(other), self) if flipped else (self, self.like(other))
        emit = getattr(self.kernel.builder, on_floats if self.is_float else on_integers)
        return Value(self.kernel, emit(a.llvm, b.llvm), self.dtype)

    return method


def _comparison(relation: str) -> Any:
    return lambda self, other: self.compare(relation, other)


class Value:
    """A scalar or a vector in a kernel under construction. Numbers mix in as constants."""

    def __init__(self, kernel: "Kernel", llvm: Any, dtype: str) -> None:
        self.kernel, self.llvm, self.dtype = kernel, llvm, dtype
        self.lanes: int | None = getattr(llvm.type, "count", None)
        self.is_float = dtype.startswith("float")

    __add__ = __radd__ = _arithmetic("fadd", "add")
    __mul__ = __rmul__ = _arithmetic("fmul", "mul")
    __sub__, __rsub__ = _arithmetic("fsub", "sub"), _arithmetic("fsub", "sub", flipped=True)
    __truediv__, __rtruediv__ = _arithmetic("fdiv", ""), _arithmetic("fdiv", "", flipped=True)
    __floordiv__ = _arithmetic("", "sdiv")
    __and__, __or__, __xor__ = (_arithmetic("", name) for name in ("and_", "or_", "xor"))
    __lshift__, __rshift__ = _arithmetic("", "shl"), _arithmetic("", "ashr")
    __lt__, __le__, __gt__, __ge__ = map(_comparison, ("<", "<=", ">", ">="))

    def __neg__(self) -> "Value":
        negate = self.kernel.builder.fneg if self.is_float else self.kernel.builder.neg
        return Value(self.kernel, negate(self.llvm), self.dtype)

    def like(self, other: "Operand") -> "Value":
        if isinstance(other, Value):
            return other
        return self.kernel.constant(other, self.dtype, self.lanes)

    def compare(self, relation: str, other: "Operand") -> "Value":
        builder = self.kernel.builder
        if self.is_float:
            emit = builder.fcmp_unordered if relation == "!=" else builder.fcmp_ordered
        else:
            emit = builder.icmp_signed if self.dtype.startswith("int") else builder.icmp_unsigned
        return Value(self.kernel, emit(relation, self.llvm, self.like(other).llvm), "bool")

    def choose(self, if_true: "Value", if_false: "Value") -> "Value":
        chosen = self.kernel.builder.select(self.llvm, if_true.llvm, if_false.llvm)
        return Value(self.kernel, chosen, if_true.dtype)

    def at_most(self, bound: "Operand") -> "Value":
        """The smaller of the two; NaN in `self` stays."""
        return self.compare(">", bound).choose(self.like(bound), self)

    def at_least(self, bound: "Operand") -> "Value":
        return self.compare("<", bound).choose(self.like(bound), self)

    def intrinsic(self, name: str, *others: "Operand") -> "Value":
        operands = [self.llvm, *(self.like(other).llvm for other in others)]
        full_name = f"llvm.{name}.{_suffix(self.llvm.type)}"
        return Value(self.kernel, self.kernel.call(full_name, self.llvm.type, operands), self.dtype)

    def times_plus(self, factor: "Operand", addend: "Operand") -> "Value":
        return self.intrinsic("fmuladd", factor, addend)

    def libm(self, name: str, *others: "Value") -> "Value":
        """A function of the C library, lane by lane."""
        builder, result = self.kernel.builder, self.llvm
        name += "f" if self.dtype == "float32" else ""
        for lane in range(self.lanes or 0):
            operands = [value.lane(lane).llvm for value in (self, *others)]
            value = self.kernel.call(name, operands[0].type, operands)
            result = builder.insert_element(result, value, _I32(lane))
        return Value(self.kernel, result, self.dtype)

    def reinterpret(self, dtype: str) -> "Value":
        bits = self.kernel.builder.bitcast(self.llvm, _llvm_type(dtype, self.lanes))
        return Value(self.kernel, bits, dtype)

    def astype(self, dtype: str) -> "Value":
        """Convert as C does. A float cannot become an integer, which C leaves undefined."""
        if dtype == "bool":
            return self.compare("!=", 0)
        builder, signed = self.kernel.builder, self.dtype.startswith("int")
        narrows = item_bytes(dtype) < item_bytes(self.dtype)
        if self.is_float:
            convert = builder.fptrunc if narrows else builder.fpext
        elif dtype.startswith("float"):
            convert = builder.sitofp if signed else builder.uitofp
        else:
            convert = builder.trunc if narrows else builder.sext if signed else builder.zext
        return Value(self.kernel, convert(self.llvm, _llvm_type(dtype, self.lanes)), dtype)

    def lane(self, index: int) -> "Value":
        element = self.kernel.builder.extract_element(self.llvm, _I32(index))
        return Value(self.kernel, element, self.dtype)

    def repeated(self, lanes: int) -> "Value":
        blank = ir.Constant(_llvm_type(self.dtype, 1), ir.Undefined)
        single = self.kernel.builder.insert_element(blank, self.llvm, _I32(0))
        return Value(self.kernel, single, self.dtype).shuffled([0] * lanes)

    def shuffled(self, picks: Sequence[int], other: "Value | None" = None) -> "Value":
        """The chosen lanes of `self` followed by `other`."""
        indices = ir.Constant(ir.VectorType(_I32, len(picks)), list(picks))
        picked = self.kernel.builder.shuffle_vector(self.llvm, (other or self).llvm, indices)
        return Value(self.kernel, picked, self.dtype)

    def folded(self, combine: Callable[["Value", "Value"], "Value"]) -> "Value":
        """All lanes combined into a scalar."""
        value = self
        while value.lanes and value.lanes > 1:
            half = value.lanes // 2
            value = combine(value.shuffled(range(half)), value.shuffled(range(half, 2 * half)))
        return value.lane(0)


Operand = Value | int | float


class Variable:
    """A value that a loop updates."""

    def __init__(self, initial: Value) -> None:
        self._initial = initial
        with initial.kernel.builder.goto_block(initial.kernel.entry):
            self._place = initial.kernel.builder.alloca(initial.llvm.type)
        self.set(initial)

    def get(self) -> Value:
        kernel = self._initial.kernel
        return Value(kernel, kernel.builder.load(self._place), self._initial.dtype)

    def set(self, value: Value) -> None:
        value.kernel.builder.store(value.llvm, self._place)


class Kernel:
    """A function of six integers, sizes or addresses, under construction."""

    def __init__(self) -> None:
        self.module = ir.Module()
        function = ir.Function(self.module, _SIGNATURE, "kernel")
        self.entry, body = function.append_basic_block(), function.append_basic_block()
        ir.IRBuilder(self.entry).branch(body)
        self.builder = ir.IRBuilder(body)
        self.arguments = [Value(self, argument, "int64") for argument in function.args]
        self.out, self._operands, self._parameters, self.first, self.stop, self.scratch = (
            self.arguments
        )

    def operand(self, position: Operand) -> Value:
        """The address of an operand's data."""
        return self.load(self._operands + position * 8, "int64")

    def parameters(self, record: Any) -> Any:
        return self.record(record, self._parameters)

    def record(self, record: Any, address: Value, index: Operand = 0) -> Any:
        """Read a NamedTuple that `memory.packed` laid out, or one from a list of them."""
        start = address + index * (8 * len(record._fields))
        kinds = (
            "float64" if kind is float else "int64" for kind in record.__annotations__.values()
        )
        return record(*(self.load(start + 8 * n, kind) for n, kind in enumerate(kinds)))

    def local_words(self, count: int) -> Value:
        """The address of some words on the stack."""
        with self.builder.goto_block(self.entry):
            words = self.builder.alloca(_I64, count)
        return Value(self, self.builder.ptrtoint(words, _I64), "int64")

    def call_kernel(self, address: Value, *arguments: Operand) -> None:
        callee = self.builder.inttoptr(address.llvm, _SIGNATURE.as_pointer())
        self.builder.call(callee, [address.like(argument).llvm for argument in arguments])

    def copy_bytes(self, target: Value, source: Value, count: Value) -> None:
        pointer = ir.IntType(8).as_pointer()
        places = [self.builder.inttoptr(address.llvm, pointer) for address in (target, source)]
        self.call("llvm.memcpy.p0.p0.i64", ir.VoidType(), [*places, count.llvm, _I1(0)])

    def fail(self) -> None:
        """End a `when` block by refusing the operand."""
        self.builder.ret(_I64(1))

    @contextmanager
    def parts(self) -> Iterator[Value]:
        with self.loop(self.stop - self.first) as index:
            yield self.first + index

    def constant(self, number: Any, dtype: str = "int64", lanes: int | None = None) -> Value:
        number = float(number) if dtype.startswith("float") else int(number)
        content = number if lanes is None else [number] * lanes
        return Value(self, ir.Constant(_llvm_type(dtype, lanes), content), dtype)

    def call(self, name: str, result: Any, operands: Sequence[Any]) -> Any:
        signature = ir.FunctionType(result, [operand.type for operand in operands])
        callee = self.module.globals.get(name) or ir.Function(self.module, signature, name)
        return self.builder.call(callee, operands)

    def first_lanes(self, count: Value, lanes: int) -> Value:
        """A mask of the lanes below `count`, which may be out of their range."""
        numbers = Value(self, ir.Constant(ir.VectorType(_I32, lanes), list(range(lanes))), "int32")
        return numbers.compare("<", count.at_most(lanes).astype("int32").repeated(lanes))

    def load(
        self, address: Value, dtype: str, lanes: int | None = None, mask: Value | None = None
    ) -> Value:
        """Read a scalar or a vector. Lanes outside `mask` are zero and touch no memory."""
        if dtype == "bool":
            return self.load(address, "uint8", lanes, mask).astype("bool")
        kind = _llvm_type(dtype, lanes)
        pointer = self.builder.inttoptr(address.llvm, kind.as_pointer())
        if mask is None:
            return Value(self, self.builder.load(pointer, align=1), dtype)
        operands = [pointer, _I32(1), mask.llvm, self.constant(0, dtype, lanes).llvm]
        return Value(self, self.call(f"llvm.masked.load.{_suffix(kind)}.p0", kind, operands), dtype)

    def prefetch(self, address: Value) -> None:
        """Start bringing a line into the second cache. Any address is harmless."""
        pointer = self.builder.inttoptr(address.llvm, ir.IntType(8).as_pointer())
        self.call("llvm.prefetch.p0", ir.VoidType(), [pointer, _I32(0), _I32(2), _I32(1)])

    def store(self, address: Value, value: Value, mask: Value | None = None) -> None:
        data = (value.astype("uint8") if value.dtype == "bool" else value).llvm
        pointer = self.builder.inttoptr(address.llvm, data.type.as_pointer())
        if mask is None:
            self.builder.store(data, pointer, align=1)
        else:
            name = f"llvm.masked.store.{_suffix(data.type)}.p0"
            self.call(name, ir.VoidType(), [data, pointer, _I32(1), mask.llvm])

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        with self.builder.if_then(condition.llvm):
            yield

    @contextmanager
    def loop(self, stop: Value, step: Operand = 1) -> Iterator[Value]:
        counter = Variable(self.constant(0))
        test, body, after = (self.builder.append_basic_block() for _ in range(3))
        self.builder.branch(test)
        self.builder.position_at_end(test)
        index = counter.get()
        self.builder.cbranch((index < stop).llvm, body, after)
        self.builder.position_at_end(body)
        yield index
        counter.set(index + step)
        self.builder.branch(test)
        self.builder.position_at_end(after)

    def cases(self, value: Value, choices: Iterable[int]) -> Iterator[int]:
        """The caller's loop body is emitted for each choice, to run if that is `value`."""
        for choice in choices:
            with self.when(value.compare("==", choice)):
                yield choice

    def strips(
        self, count: Value, lanes: int, skew: Value | None = None
    ) -> Iterator[tuple[Value, Value | None]]:
        """Cover `count` elements. The caller's loop body is emitted with an index and a mask: once
        for the whole vectors, once for the tail, and once for a head that starts `skew` early."""
        start = self.constant(0)
        if skew is not None:
            start = -skew & (lanes - 1)
            with self.when(skew > 0):
                yield -skew, self.first_lanes(skew, lanes) ^ 1
        whole = (count - start) & -lanes
        with self.loop(whole, lanes) as index:
            yield start + index, None
        with self.when(start + whole < count):
            yield start + whole, self.first_lanes(count - start - whole, lanes)


def compiled(emit: Callable[..., None]) -> Callable[..., int]:
    """Turn `emit(kernel, *options)` into `(*options) -> the address of that kernel`."""

    def address(*options: Any) -> int:
        def source() -> tuple[str, str]:
            kernel = Kernel()
            emit(kernel, *options)
            kernel.builder.ret(_I64(0))
            return str(kernel.module), "kernel"

        words = ["+".join(part) if isinstance(part, tuple) else str(part) for part in options]
        return function_address(".".join(["kernels", emit.__name__, *words]), source)

    return address
