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
from functools import cache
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


def _arithmetic(on_floats: str, signed: str, unsigned: str = "", *, flipped: bool = False) -> Any:
    def method(self: "Value", other: "Operand") -> "Value":
        a, b = (self.like(other), self) if flipped else (self, self.like(other))
        on_integers = signed if self.is_signed else unsigned or signed
        emit = getattr(self.kernel.builder, on_floats if self.is_float else on_integers)
        return Value(self.kernel, emit(a.llvm, b.llvm), self.dtype)

    return method


def _comparison(relation: str) -> Any:
    return lambda self, other: self.compare(relation, other)


class Value:
    """A scalar or a vector in a kernel under construction. Numbers mix in as constants.

    `//` and `%` truncate. A float16 is only stored: convert it to compute.
    """

    def __init__(self, kernel: "Kernel", llvm: Any, dtype: str) -> None:
        self.kernel, self.llvm, self.dtype = kernel, llvm, dtype
        self.lanes: int | None = getattr(llvm.type, "count", None)
        self.is_float, self.is_signed = dtype.startswith("float"), dtype.startswith("int")

    __add__ = __radd__ = _arithmetic("fadd", "add")
    __mul__ = __rmul__ = _arithmetic("fmul", "mul")
    __sub__, __rsub__ = _arithmetic("fsub", "sub"), _arithmetic("fsub", "sub", flipped=True)
    __truediv__, __rtruediv__ = _arithmetic("fdiv", ""), _arithmetic("fdiv", "", flipped=True)
    __floordiv__, __mod__ = _arithmetic("", "sdiv", "udiv"), _arithmetic("", "srem", "urem")
    __and__, __or__, __xor__ = (_arithmetic("", name) for name in ("and_", "or_", "xor"))
    __lshift__, __rshift__ = _arithmetic("", "shl"), _arithmetic("", "ashr", "lshr")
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
            emit = builder.icmp_signed if self.is_signed else builder.icmp_unsigned
        return Value(self.kernel, emit(relation, self.llvm, self.like(other).llvm), "bool")

    def choose(self, if_true: "Operand", if_false: "Operand") -> "Value":
        model = if_true if isinstance(if_true, Value) else if_false
        assert isinstance(model, Value)
        sides = model.like(if_true).llvm, model.like(if_false).llvm
        return Value(self.kernel, self.kernel.builder.select(self.llvm, *sides), model.dtype)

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
        if self.lanes is None:
            result = self.kernel.call(name, result.type, [x.llvm for x in (self, *others)])
        for lane in range(self.lanes or 0):
            operands = [value.lane(lane).llvm for value in (self, *others)]
            value = self.kernel.call(name, operands[0].type, operands)
            result = builder.insert_element(result, value, _I32(lane))
        return Value(self.kernel, result, self.dtype)

    def reinterpret(self, dtype: str) -> "Value":
        bits = self.kernel.builder.bitcast(self.llvm, _llvm_type(dtype, self.lanes))
        return Value(self.kernel, bits, dtype)

    def astype(self, dtype: str) -> "Value":
        """Convert as `ops.registry.converted` does."""
        if dtype == self.dtype:
            return self
        if self.dtype == "float16":
            return _from_half(self).astype(dtype)
        if dtype == "bool":
            return self.compare("!=", 0)
        if dtype == "float16":
            return _to_half(self if self.is_float else self.astype("float64"))
        if self.is_float and "int" in dtype:
            return _truncated(self, dtype)
        builder, signed = self.kernel.builder, self.is_signed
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

    def repeated(self, lanes: int | None) -> "Value":
        if lanes is None:
            return self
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
        return value.lane(0) if value.lanes else value


Operand = Value | int | float

#: dtype -> integer of the same width, mantissa bits, exponent bias
FLOAT_FORMATS = {"float32": ("int32", 23, 127), "float64": ("int64", 52, 1023)}


def _truncated(x: Value, dtype: str) -> Value:
    wide = "int32" if np.can_cast(dtype, "int32") else "int64"
    limit = -float(np.iinfo(wide).min)
    if dtype == "uint64":
        x = (x >= limit).choose(x - 2 * limit, x)
    x = (x.intrinsic("fabs") < limit).choose(x, -limit)
    whole = x.kernel.builder.fptosi(x.llvm, _llvm_type(wide, x.lanes))
    return Value(x.kernel, whole, wide).astype(dtype)


# These two work on bits, since LLVM's conversions need a library on some processors.


def _from_half(half: Value) -> Value:
    bits = half.reinterpret("uint16").astype("int32")
    shifted = (bits & 0x7FFF) << 13
    finite = (shifted.reinterpret("float32") * 2.0**112).reinterpret("int32")
    magnitude = ((bits & 0x7FFF) >= 0x7C00).choose(shifted | 0x7F800000, finite)
    single: Value = magnitude | (bits >> 15 << 31)
    return single.reinterpret("float32")


def _to_half(x: Value) -> Value:
    integer, mantissa, bias = FLOAT_FORMATS[x.dtype]
    size, dropped = x.intrinsic("fabs"), mantissa - 10
    bits, aligner = size.reinterpret(integer), x.like(2.0 ** (mantissa - 24))
    subnormal = (size + aligner).reinterpret(integer) - aligner.reinterpret(integer)
    to_even = (1 << dropped - 1) - 1 + (bits >> dropped & 1)
    normal = (bits + to_even - (bias - 15 << mantissa)) >> dropped
    half = (size >= 65536).choose(0x7C00, (size < 2.0**-14).choose(subnormal, normal))
    half = x.compare("!=", x).choose(0x7E00, half)
    half = (x.reinterpret(integer) < 0).choose(half | 0x8000, half)
    narrow: Value = half.astype("uint16")
    return narrow.reinterpret("float16")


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

    def clear_bytes(self, target: Value, count: Value) -> None:
        place = self.builder.inttoptr(target.llvm, ir.IntType(8).as_pointer())
        self.call(
            "llvm.memset.p0.i64", ir.VoidType(), [place, ir.IntType(8)(0), count.llvm, _I1(0)]
        )

    def touch(self, address: Value) -> None:
        """Access a byte as for writing, and leave it as it is."""
        byte = ir.IntType(8)
        place = self.builder.inttoptr(address.llvm, byte.as_pointer())
        self.builder.cmpxchg(place, byte(0), byte(0), "monotonic", "monotonic")

    def fail(self) -> None:
        """End a `when` block by refusing the operand."""
        self.builder.ret(_I64(1))

    @contextmanager
    def parts(self) -> Iterator[Value]:
        with self.loop(self.stop - self.first) as index:
            yield self.first + index

    def constant(self, number: Any, dtype: str = "int64", lanes: int | None = None) -> Value:
        if dtype.startswith("float"):
            with np.errstate(over="ignore"):
                rounded = np.array(number, dtype)
            number = int(rounded.view("uint16")) if dtype == "float16" else float(rounded)
        else:
            number = int(number)
        content = number if lanes is None else [number] * lanes
        return Value(self, ir.Constant(_llvm_type(dtype, lanes), content), dtype)

    def call(self, name: str, result: Any, operands: Sequence[Any]) -> Any:
        signature = ir.FunctionType(result, [operand.type for operand in operands])
        callee = self.module.globals.get(name) or ir.Function(self.module, signature, name)
        return self.builder.call(callee, operands)

    def first_lanes(self, count: Value, lanes: int) -> Value:
        """A mask of the lanes below `count`, which may be out of their range."""
        limit = count.at_most(lanes).astype("int32").repeated(lanes)
        return self.lane_numbers(lanes).compare("<", limit)

    def lane_numbers(self, lanes: int) -> Value:
        return Value(self, ir.Constant(ir.VectorType(_I32, lanes), list(range(lanes))), "int32")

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

    def branches(self, condition: Value) -> Iterator[bool]:
        """The caller's loop body is emitted for True and for False, to run if that is the case."""
        with self.builder.if_else(condition.llvm) as arms:
            for holds, arm in zip((True, False), arms, strict=True):
                with arm:
                    yield holds

    @contextmanager
    def while_(self, condition: Callable[[], Value]) -> Iterator[None]:
        test, body, after = (self.builder.append_basic_block() for _ in range(3))
        self.builder.branch(test)
        self.builder.position_at_end(test)
        self.builder.cbranch(condition().llvm, body, after)
        self.builder.position_at_end(body)
        yield
        self.builder.branch(test)
        self.builder.position_at_end(after)

    @contextmanager
    def loop(self, stop: Value, step: Operand = 1) -> Iterator[Value]:
        counter = Variable(self.constant(0))
        with self.while_(lambda: counter.get() < stop):
            index = counter.get()
            yield index
            counter.set(index + step)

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


def _spelled(option: Any) -> str:
    return "+".join(map(_spelled, option)) + "_" if isinstance(option, tuple) else str(option)


def compiled(emit: Callable[..., None]) -> Callable[..., int]:
    """Turn `emit(kernel, *options)` into `(*options) -> the address of that kernel`."""

    @cache
    def address(*options: Any) -> int:
        def source() -> tuple[str, str]:
            kernel = Kernel()
            emit(kernel, *options)
            kernel.builder.ret(_I64(0))
            return str(kernel.module), "kernel"

        return function_address(
            ".".join(["kernels", emit.__name__, *map(_spelled, options)]), source
        )

    return address
