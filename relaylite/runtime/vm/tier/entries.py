"""Compiles a region, and links its doors into the bytecode.

A routine's ENTER instruction heads a list of *entries*. Each is a function of the machine, the
interpreter's frame and a table. It declines, giving zero, unless the arguments in the frame fit its
door's layouts; otherwise it makes the whole call and gives the result.
"""

from typing import Any

from llvmlite import ir

from relaylite.runtime.vm import layout as at
from relaylite.runtime.vm import memory
from relaylite.runtime.vm import opcodes as op
from relaylite.runtime.vm.code_cache import PrivateCode, function_address, interpreter_source
from relaylite.runtime.vm.compiler.assembler import Bytecode
from relaylite.runtime.vm.compiler.instructions import Routine
from relaylite.runtime.vm.kernels.simd import Value
from relaylite.runtime.vm.memory import Block, Shape, in_order, intern_shape
from relaylite.runtime.vm.tier.emitter import DOOR, WORD, Assembly, Emitter
from relaylite.runtime.vm.tier.flattening import Region, Unit
from relaylite.runtime.vm.tier.functions import emit_region
from relaylite.runtime.vm.tier.values import BOXED, Layout

_ENTER = op.offsets(op.ENTER)


def install(code: Bytecode, region: Region, *, keep: bool, optimize: bool) -> None:
    """Make calls of a region's doors run as machine code."""
    assembly = Assembly(function_address("native.serve", interpreter_source), code.block.address)
    _emit_entry(assembly, region, emit_region(assembly, region))
    compiled = PrivateCode(str(assembly.module), "entry", keep=keep, optimize=optimize)
    for number, door in enumerate(region.doors):
        assembly.table[DOOR] = number
        table, start = Block(assembly.table), code.block.address + door.routine.start * at.WORD
        fields = {at.ENTRY_FUNCTION: compiled.address, at.ENTRY_TABLE: table.address}
        fields[at.NEXT_ENTRY] = memory.load(start, _ENTER.entries)
        entry = Block(in_order(fields), owners=(table, compiled, assembly.owners))
        code.entries.append(entry)
        # One word is written, so a thread that is running this code needs no lock.
        memory.store(start, _ENTER.entries, entry.address)


def _emit_entry(assembly: Assembly, region: Region, functions: dict[Unit, Any]) -> None:
    function = ir.Function(assembly.module, ir.FunctionType(WORD, [WORD] * 3), "entry")
    e = Emitter(assembly, function, table=2)
    frame = e.wrapped(function.args[1], BOXED)
    if not region.patient:  # See Note [Patient code] in flattening.py.
        _require(e, e.word(e.machine, at.PENDING_PRODUCTS).compare("==", 0))
    for number in e.cases(e.from_table(DOOR), range(len(region.doors))):
        door = region.doors[number]
        arguments = [e.word(frame, n) for n in range(len(door.arguments))]
        for argument, layout in zip(arguments, door.arguments, strict=True):
            _require_layout(e, argument, layout, region.patient)
        # The frame has been read, so compiled code can use the stack from there up.
        top, result = e.invoke(functions[door], [frame, *arguments], [BOXED], check=False)
        e.builder.ret(top.astype("bool").choose(result, top).llvm)
    e.builder.unreachable()


def _require(e: Emitter, condition: Value) -> None:
    with e.rarely(condition ^ 1):
        e.builder.ret(WORD(0))


def _require_layout(e: Emitter, value: Value, layout: Layout, patient: bool) -> None:
    """A polymorphic routine may be called with values of any type."""
    if layout == BOXED:
        return
    if isinstance(layout, str):
        with e.when(e.is_immediate(value, layout) ^ 1):
            _require_tag(e, value, e.constant(at.TENSOR_TAG))
            _require(e, e.word(value, at.SHAPE).compare("==", e.shape(intern_shape((), layout))))
            if patient:
                _require(e, e.word(value, at.PLAN).compare("==", 0))
        return
    tag, fields = layout
    if isinstance(tag, Shape):
        _require_tag(e, value, e.constant(at.TENSOR_TAG))
        _require(e, e.word(value, at.SHAPE).compare("==", e.shape(tag)))
        return
    _require_tag(e, value, -e.in_bytecode(tag.start) if type(tag) is Routine else e.constant(tag))
    _require(e, e.word(value, at.FIELD_COUNT).compare("==", len(fields)))
    for n, field in enumerate(fields):
        _require_layout(e, e.word(value, at.FIELDS + n), field, patient)


def _require_tag(e: Emitter, value: Value, tag: Value) -> None:
    _require(e, e.is_object(value))
    _require(e, e.word(value, at.TAG).compare("==", tag))
