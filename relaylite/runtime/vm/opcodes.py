"""The instruction set. Numbers and the disassembler both derive from this one table.

An instruction is its number and then its fields, one word each. `dst` is a register's byte
offset, and `top` that of the free stack above the frame; `x`, `cond` and `ref` are operands;
`*name` is a count and that many words. An operand marked as a last use hands its reference over;
any other is retained.
"""

from types import ModuleType
from typing import Any, NamedTuple


class Opcode(NamedTuple):
    name: str
    fields: str
    meaning: str


OPCODES: list[Opcode] = []


def _define(name: str, fields: str, meaning: str) -> int:
    OPCODES.append(Opcode(name, fields, meaning))
    return len(OPCODES) - 1


def offsets(number: int) -> Any:
    """Where an instruction's fields are, by name, with `size` for its length in words.

    A list `*x` starts at `x`, and has its length at `count`. That length must be added to `size`
    and to the fields after the list.
    """
    names = OPCODES[number].fields.replace("*", "count ").split()
    found = ModuleType(OPCODES[number].name)  # Numba reads a module's attributes as constants
    vars(found).update({name: offset for offset, name in enumerate([*names, "size"], 1)})
    if "count" in names:
        for name in [*names, "size"][names.index("count") + 2 :]:
            vars(found)[name] -= 1
    return found


def _scalar(name: str) -> int:
    return _define(name, "dst site top *x", "APPLY, with a short cut for immediate operands")


ADD = _scalar("ADD")
SUBTRACT = _scalar("SUBTRACT")
MULTIPLY = _scalar("MULTIPLY")
DIVIDE = _scalar("DIVIDE")
MOD = _scalar("MOD")
FLOOR_DIVIDE = _scalar("FLOOR_DIVIDE")
FLOOR_MOD = _scalar("FLOOR_MOD")
LESS = _scalar("LESS")
LESS_EQUAL = _scalar("LESS_EQUAL")
GREATER = _scalar("GREATER")
GREATER_EQUAL = _scalar("GREATER_EQUAL")
EQUAL = _scalar("EQUAL")
NOT_EQUAL = _scalar("NOT_EQUAL")
LOGICAL_AND = _scalar("LOGICAL_AND")
LOGICAL_OR = _scalar("LOGICAL_OR")
APPLY = _define(
    "APPLY", "dst site top *x", "dst = the site's operator on the operands, now or later"
)
MOVE = _define("MOVE", "dst x", "dst = x")
DROP = _define("DROP", "*x", "release the operands")
RECORD = _define("RECORD", "dst tag *x", "dst = a tuple, constructed value, reference or closure")
FIELD = _define("FIELD", "dst x index", "dst = a field of x, or the content of a reference")
TAKE = _define("TAKE", "dst ref", "dst = the content of a reference, which is left empty")
UNPACK = _define("UNPACK", "x *dst", "copy the first fields of x to registers; -1 skips one")
WRITE = _define("WRITE", "ref x", "store x in the reference")
JUMP = _define("JUMP", "target", "go to target")
UNLESS = _define("UNLESS", "cond target", "go to target if cond is false")
UNLESS_TAG = _define("UNLESS_TAG", "x tag target *index", "go unless x.index.index... has the tag")
CALL = _define("CALL", "*x top dst", "call the last operand, a closure, on the others")
TAIL_CALL = _define("TAIL_CALL", "*x top", "the same, in place of the current frame")
ENTER = _define("ENTER", "entries", "start a function, in machine code if an entry takes the call")
RETURN = _define("RETURN", "x", "resume after the CALL that made this frame")
FAIL = _define("FAIL", "", "stop: no clause matched")
HALT = _define("HALT", "", "finish all deferred work and stop, giving the first register")

#: The instructions that have a site, with one bit for each
APPLYING = sum(1 << number for number, opcode in enumerate(OPCODES) if "site" in opcode.fields)

_ON_FLOATS = (ADD, SUBTRACT, MULTIPLY, DIVIDE, LESS, LESS_EQUAL, GREATER, GREATER_EQUAL)
_SHORT_CUTS = {
    ("float32", "float64"): (*_ON_FLOATS, EQUAL, NOT_EQUAL),
    ("int32", "int64"): (*_ON_FLOATS, EQUAL, NOT_EQUAL, MOD, FLOOR_DIVIDE, FLOOR_MOD),
    ("bool",): (LOGICAL_AND, LOGICAL_OR),
}
#: (operator, dtype of its two scalar operands) -> the instruction with a short cut for it
SCALAR_OPCODES = {
    (OPCODES[number].name.lower(), dtype): number
    for dtypes, numbers in _SHORT_CUTS.items()
    for dtype in dtypes
    for number in numbers
}
