"""Immediates: making them, reading them, and the interpreter's arithmetic on them.

See Note [Immediates] in layout.py. A *payload* is a scalar's bits, as a tensor would hold them.
"""

from relaylite.runtime.vm import layout as at
from relaylite.runtime.vm import opcodes as op
from relaylite.runtime.vm.native.heap import release
from relaylite.runtime.vm.native.primitives import (
    bits_from_float,
    bits_from_float64,
    float64_from_bits,
    float_from_bits,
    load,
    load_byte,
    load_int32,
    native,
    quotient,
    rotate_left,
)


@native
def _is_short(immediate: int) -> int:
    return immediate & 0xFF == at.SHORT_FLOAT64_MARK


@native
def _mark_of(immediate: int) -> int:
    if immediate & at.FLOAT64_MARK == at.FLOAT64_MARK or _is_short(immediate):
        return at.FLOAT64_MARK
    return at.INT64_MARK if immediate & at.INT64_MARK == at.INT64_MARK else immediate & at.MARK_MASK


@native
def payload_of(immediate: int) -> int:
    if _is_short(immediate):
        return immediate - at.SHORT_FLOAT64_MARK
    mark = _mark_of(immediate)
    if mark == at.FLOAT64_MARK:
        return rotate_left(immediate, 64 - at.FLOAT64_ROTATION) - at.FLOAT64_BIAS
    return immediate >> (at.INT64_SHIFT if mark == at.INT64_MARK else 32)


@native
def immediate_of(payload: int, mark: int) -> int:
    """0 if it does not fit."""
    if mark == at.FLOAT64_MARK:
        word = rotate_left(payload + at.FLOAT64_BIAS, at.FLOAT64_ROTATION)
        if word & mark == mark:
            return word
        return 0 if payload << 32 else payload | at.SHORT_FLOAT64_MARK
    if mark == at.INT64_MARK:
        word = payload << at.INT64_SHIFT
        return word | mark if word >> at.INT64_SHIFT == payload else 0
    return payload << 32 | mark


@native
def unboxed(machine: int, value: int) -> int:
    """An operator's result, as an immediate if it can be one. Consumes the value."""
    mark = 0 if value & 1 or load(value, at.PLAN) else load(load(value, at.SHAPE), at.MARK)
    if not mark:
        return value
    data = load(value, at.DATA)
    if mark == at.FLOAT64_MARK or mark == at.INT64_MARK:
        word = immediate_of(load(data, 0), mark)
    else:
        word = immediate_of(load_byte(data) if mark == at.BOOL_MARK else load_int32(data, 0), mark)
    if word:
        release(machine, value)
    return word or value


@native
def _truth(condition: int) -> int:
    return condition << 32 | at.BOOL_MARK


@native
def _on_integers(opcode: int, a: int, b: int, mark: int) -> int:
    if opcode == op.ADD:
        return immediate_of(a + b, mark)
    if opcode == op.SUBTRACT:
        return immediate_of(a - b, mark)
    if opcode == op.MULTIPLY:
        return immediate_of(a * b, mark)
    if opcode == op.LESS:
        return _truth(a < b)
    if opcode == op.LESS_EQUAL:
        return _truth(a <= b)
    if opcode == op.GREATER:
        return _truth(a > b)
    if opcode == op.GREATER_EQUAL:
        return _truth(a >= b)
    if opcode == op.EQUAL:
        return _truth(a == b)
    if opcode == op.NOT_EQUAL:
        return _truth(a != b)
    if opcode == op.LOGICAL_AND or opcode == op.LOGICAL_OR:
        return _truth(a & b if opcode == op.LOGICAL_AND else a | b)
    if not b:
        return 0
    if opcode == op.DIVIDE:
        return immediate_of(quotient(a, b), mark)
    if opcode == op.MOD:
        return immediate_of(a - quotient(a, b) * b, mark)
    return immediate_of(a // b if opcode == op.FLOOR_DIVIDE else a % b, mark)


@native
def _on_floats(opcode: int, a_bits: int, b_bits: int, mark: int) -> int:
    # A float64 has so many digits that rounding its result again gives float32's own.
    if mark == at.FLOAT64_MARK:
        a, b = float64_from_bits(a_bits), float64_from_bits(b_bits)
    else:
        a, b = float_from_bits(a_bits), float_from_bits(b_bits)
    if opcode == op.ADD:
        result = a + b
    elif opcode == op.MULTIPLY:
        result = a * b
    elif opcode == op.SUBTRACT:
        result = a - b
    elif opcode == op.DIVIDE:
        result = a / b
    elif opcode == op.LESS or opcode == op.LESS_EQUAL:
        return _truth(a < b if opcode == op.LESS else a <= b)
    elif opcode == op.GREATER or opcode == op.GREATER_EQUAL:
        return _truth(a > b if opcode == op.GREATER else a >= b)
    else:
        return _truth(a == b if opcode == op.EQUAL else a != b)
    bits = bits_from_float64(result) if mark == at.FLOAT64_MARK else bits_from_float(result)
    return immediate_of(bits, mark)


@native
def on_immediates(opcode: int, a: int, b: int) -> int:
    """A scalar instruction's result as an immediate, or 0 to leave it to `issue`."""
    if a & at.MARK_MASK == at.INT32_MARK:  # by far the commonest
        return _on_integers(opcode, a >> 32, b >> 32, at.INT32_MARK)
    mark = _mark_of(a)
    if mark == at.FLOAT64_MARK or mark == at.FLOAT32_MARK:
        return _on_floats(opcode, payload_of(a), payload_of(b), mark)
    return _on_integers(opcode, payload_of(a), payload_of(b), mark)
