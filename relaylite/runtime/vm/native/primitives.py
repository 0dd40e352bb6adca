"""Raw memory, C calls and bit tricks, as Numba intrinsics on 64-bit integers."""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

import llvmlite.binding as llvm
import numba
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from relaylite.runtime.vm.platform import (
    HUGE_PAGE_ADVICE,
    SMALL_PAGE_ADVICE,
    bind_c_symbols,
    c_symbol,
)

F = TypeVar("F", bound=Callable[..., Any])

_I8, _I32, _I64, _F32 = ir.IntType(8), ir.IntType(32), ir.IntType(64), ir.FloatType()
_POINTER = _I8.as_pointer()
_libraries: list[Any] = []

bind_c_symbols()  # Numba links each function as soon as it has compiled it


def native(function: F) -> F:
    """Compile a function of integers, without Numba's reference counting or Python wrappers.

    Its callers only declare it. Numba would link it into each, and generate its code every time.
    """
    annotations = inspect.signature(function)
    result = types.void if annotations.return_annotation is None else types.int64
    signature = result(*[types.int64] * len(annotations.parameters))
    options = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "_nrt": False}
    (compiled,) = numba.njit(signature, error_model="numpy", **options)(function).overloads.values()
    _libraries.append(compiled.library)

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        callee = context.declare_function(builder.module, compiled.fndesc)
        arguments = cgutils.unpack_tuple(builder, values[0])
        _, value = context.call_conv.call_function(
            builder, callee, result, signature.args, arguments
        )
        return value

    def typer(typing_context: Any, *operands: Any) -> Any:
        fits = len(operands) == len(signature.args)
        return (result(_integers(len(operands))), generate) if fits else None

    typer.__name__ = function.__name__
    return cast(F, intrinsic(typer))


def linked_with_all(text: str) -> str:
    """Some LLVM IR, together with that of every native function."""
    module = llvm.parse_assembly(text)
    for library in _libraries:
        module.link_in(llvm.parse_assembly(library.get_llvm_str()))
    return str(module)


def _integers(count: int) -> Any:
    return types.containers.StarArgUniTuple(types.int64, count)


def _primitive(emit: Callable[..., Any]) -> Callable[..., int]:
    """An intrinsic on integers, from `emit(builder, *operands)`."""

    def typer(typing_context: Any, *operands: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            result = emit(builder, *cgutils.unpack_tuple(builder, values[0]))
            return _I64(0) if result is None else result

        return types.int64(_integers(len(operands))), generate

    typer.__name__ = emit.__name__
    return cast(Callable[..., int], intrinsic(typer))


def _at(builder: Any, address: Any, index: Any, element: Any) -> Any:
    return builder.gep(builder.inttoptr(address, element.as_pointer()), [index])


def _call_c(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


@_primitive
def load(builder: Any, address: Any, index: Any) -> Any:
    return builder.load(_at(builder, address, index, _I64))


@_primitive
def store(builder: Any, address: Any, index: Any, value: Any) -> None:
    builder.store(value, _at(builder, address, index, _I64))


@_primitive
def increase(builder: Any, address: Any, index: Any, amount: Any) -> Any:
    """Add to a word, and return the sum."""
    place = _at(builder, address, index, _I64)
    total = builder.add(builder.load(place), amount)
    builder.store(total, place)
    return total


@_primitive
def exchange(builder: Any, address: Any, index: Any, value: Any) -> Any:
    """Store a word, and return the one that it replaced, as one step for all threads."""
    return builder.atomic_rmw("xchg", _at(builder, address, index, _I64), value, "seq_cst")


@_primitive
def load_int32(builder: Any, address: Any, index: Any) -> Any:
    return builder.sext(builder.load(_at(builder, address, index, _I32)), _I64)


@_primitive
def load_byte(builder: Any, address: Any) -> Any:
    return builder.zext(builder.load(builder.inttoptr(address, _POINTER)), _I64)


@_primitive
def never_inlined(builder: Any) -> None:
    """Keep the calling function out of line, so that the short cut before it can be inlined."""
    builder.function.attributes.add("noinline")


@_primitive
def prefetch(builder: Any, address: Any) -> None:
    """Start fetching a cache line. Any address is harmless."""
    pointer = builder.inttoptr(address, _POINTER)
    _call_c(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, _I32(0), _I32(3), _I32(1))


@_primitive
def copy_bytes(builder: Any, target: Any, source: Any, count: Any) -> None:
    pointers = (builder.inttoptr(address, _POINTER) for address in (target, source))
    cgutils.raw_memcpy(builder, *pointers, count, 1)


@_primitive
def clear_bytes(builder: Any, target: Any, count: Any) -> None:
    cgutils.memset(builder, builder.inttoptr(target, _POINTER), count, 0)


@_primitive
def malloc(builder: Any, count: Any) -> Any:
    return builder.ptrtoint(_call_c(builder, c_symbol("malloc"), _POINTER, count), _I64)


@_primitive
def calloc(builder: Any, count: Any) -> Any:
    return builder.ptrtoint(_call_c(builder, c_symbol("calloc"), _POINTER, count, _I64(1)), _I64)


@_primitive
def realloc(builder: Any, address: Any, count: Any) -> Any:
    old = builder.inttoptr(address, _POINTER)
    return builder.ptrtoint(_call_c(builder, c_symbol("realloc"), _POINTER, old, count), _I64)


@_primitive
def free(builder: Any, address: Any) -> None:
    _call_c(builder, c_symbol("free"), ir.VoidType(), builder.inttoptr(address, _POINTER))


def _advise(builder: Any, address: Any, count: Any, advice: int | None) -> None:
    """Only a hint, which not every system takes."""
    if advice is not None:
        pointer = builder.inttoptr(address, _POINTER)
        _call_c(builder, c_symbol("madvise"), _I32, pointer, count, _I32(advice))


@_primitive
def ask_for_huge_pages(builder: Any, address: Any, count: Any) -> None:
    _advise(builder, address, count, HUGE_PAGE_ADVICE)


@_primitive
def ask_for_small_pages(builder: Any, address: Any, count: Any) -> None:
    _advise(builder, address, count, SMALL_PAGE_ADVICE)


@_primitive
def nanoseconds(builder: Any, scratch: Any) -> Any:
    """The time now. `scratch` is the address of two spare words."""
    _call_c(builder, c_symbol("timespec_get"), _I32, builder.inttoptr(scratch, _POINTER), _I32(1))
    seconds = builder.load(_at(builder, scratch, _I64(0), _I64))
    # The nanoseconds are a C long, of which only 32 bits exist everywhere.
    rest = builder.zext(builder.load(_at(builder, scratch, _I64(2), _I32)), _I64)
    return builder.add(builder.mul(seconds, _I64(10**9)), rest)


@_primitive
def call(builder: Any, function: Any, *arguments: Any) -> Any:
    """Call the C function at an address with integer or pointer arguments."""
    signature = ir.FunctionType(_I64, [_I64] * len(arguments))
    return builder.call(builder.inttoptr(function, signature.as_pointer()), arguments)


@_primitive
def bit_length(builder: Any, value: Any) -> Any:
    return builder.sub(_I64(64), builder.ctlz(value, ir.IntType(1)(0)))


@_primitive
def bit_count(builder: Any, value: Any) -> Any:
    return builder.ctpop(value)


@_primitive
def quotient(builder: Any, dividend: Any, divisor: Any) -> Any:
    """Division that truncates, as in C. The divisor must not be zero."""
    return builder.sdiv(dividend, divisor)


@_primitive
def rotate_left(builder: Any, value: Any, count: Any) -> Any:
    return _call_c(builder, "llvm.fshl.i64", _I64, value, value, count)


def _conversion(name: str, result: Any, operand: Any, emit: Callable[[Any, Any], Any]) -> Any:
    def typer(typing_context: Any, value: Any) -> Any:
        return result(operand), lambda context, builder, signature, values: emit(builder, *values)

    typer.__name__ = name
    return intrinsic(typer)


float_from_bits: Callable[[int], float] = _conversion(
    "float_from_bits", types.float32, types.int64, lambda b, x: b.bitcast(b.trunc(x, _I32), _F32)
)
bits_from_float: Callable[[float], int] = _conversion(
    "bits_from_float", types.int64, types.float32, lambda b, x: b.zext(b.bitcast(x, _I32), _I64)
)
float64_from_bits: Callable[[int], float] = _conversion(
    "float64_from_bits", types.float64, types.int64, lambda b, x: b.bitcast(x, ir.DoubleType())
)
bits_from_float64: Callable[[float], int] = _conversion(
    "bits_from_float64", types.int64, types.float64, lambda b, x: b.bitcast(x, _I64)
)
