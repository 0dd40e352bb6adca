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


INT_ADD = _scalar("INT_ADD")
INT_SUBTRACT = _scalar("INT_SUBTRACT")
INT_MULTIPLY = _scalar("INT_MULTIPLY")
INT_DIVIDE = _scalar("INT_DIVIDE")
INT_MOD = _scalar("INT_MOD")
INT_FLOOR_DIVIDE = _scalar("INT_FLOOR_DIVIDE")
INT_FLOOR_MOD = _scalar("INT_FLOOR_MOD")
INT_LESS = _scalar("INT_LESS")
INT_LESS_EQUAL = _scalar("INT_LESS_EQUAL")
INT_GREATER = _scalar("INT_GREATER")
INT_GREATER_EQUAL = _scalar("INT_GREATER_EQUAL")
INT_EQUAL = _scalar("INT_EQUAL")
INT_NOT_EQUAL = _scalar("INT_NOT_EQUAL")
BOOL_AND = _scalar("BOOL_AND")
BOOL_OR = _scalar("BOOL_OR")
FLOAT_ADD = _scalar("FLOAT_ADD")
FLOAT_SUBTRACT = _scalar("FLOAT_SUBTRACT")
FLOAT_MULTIPLY = _scalar("FLOAT_MULTIPLY")
FLOAT_DIVIDE = _scalar("FLOAT_DIVIDE")
FLOAT_LESS = _scalar("FLOAT_LESS")
FLOAT_LESS_EQUAL = _scalar("FLOAT_LESS_EQUAL")
FLOAT_GREATER = _scalar("FLOAT_GREATER")
FLOAT_GREATER_EQUAL = _scalar("FLOAT_GREATER_EQUAL")
APPLY = _define(
    "APPLY", "dst site top *x", "dst = the site's operator on the operands, now or later"
)
MOVE = _define("MOVE", "dst x", "dst = x")
DROP = _define("DROP", "*x", "release the operands")
RECORD = _define("RECORD", "dst tag *x", "dst = a tuple, constructed value, reference or closure")
FIELD = _define("FIELD", "dst x index", "dst = a field of x, or the content of a reference")
UNPACK = _define("UNPACK", "x *dst", "copy the first fields of x to registers; -1 skips one")
WRITE = _define("WRITE", "ref x", "store x in the reference")
JUMP = _define("JUMP", "target", "go to target")
UNLESS = _define("UNLESS", "cond target", "go to target if cond is false")
UNLESS_TAG = _define("UNLESS_TAG", "x tag target *index", "go unless x.index.index... has the tag")
CALL = _define("CALL", "*x top dst", "call the last operand, a closure, on the others")
TAIL_CALL = _define("TAIL_CALL", "*x top", "the same, in place of the current frame")
RETURN = _define("RETURN", "x", "resume after the CALL that made this frame")
FAIL = _define("FAIL", "", "stop: no clause matched")
HALT = _define("HALT", "", "finish all deferred work and stop, giving the first register")

_COMPARISONS = ("less", "less_equal", "greater", "greater_equal")
_ARITHMETIC = ("add", "subtract", "multiply", "divide")
_NUMBERS = {opcode.name: number for number, opcode in enumerate(OPCODES)}

#: Sets of instructions, with one bit for each
ON_FLOATS = sum(1 << number for name, number in _NUMBERS.items() if name.startswith("FLOAT_"))
APPLYING = sum(1 << number for number, opcode in enumerate(OPCODES) if "site" in opcode.fields)

#: (operator, dtype of its two scalar operands) -> the instruction with a short cut for it
SCALAR_OPCODES = {
    **{
        (name, "int32"): _NUMBERS[f"INT_{name.upper()}"]
        for name in (
            *_ARITHMETIC,
            "mod",
            "floor_divide",
            "floor_mod",
            *_COMPARISONS,
            "equal",
            "not_equal",
        )
    },
    **{(name, "float32"): _NUMBERS[f"FLOAT_{name.upper()}"] for name in _ARITHMETIC + _COMPARISONS},
    ("logical_and", "bool"): BOOL_AND,
    ("logical_or", "bool"): BOOL_OR,
}
