"""Turns lowered routines into bytecode: liveness, ownership, registers and addresses.

Each register owns one reference to its value. The last use on a path hands that reference on, and
a branch first drops what it will not use. So a value is freed as early as it can be, and a
reference count of one means that a buffer may be overwritten.
"""

from collections.abc import Callable, Iterable, Sequence

from relaylite.ir.traversal import Task, run
from relaylite.runtime.vm import layout as at
from relaylite.runtime.vm import opcodes as op
from relaylite.runtime.vm.compiler.instructions import Arm, Instruction, Operand, Routine, Temporary
from relaylite.runtime.vm.memory import Block, shape_of, view_of
from relaylite.runtime.vm.plans.sites import Site

_MAY_READ_REFERENCES = (op.FIELD, op.TAKE, op.CALL, op.TAIL_CALL)


def find_uses(arm: Arm) -> Task[None]:
    """Drop what is dead, and fill in `needs`, `last_uses` and the closures' captures.

    A read is the last use of a reference's content if a write follows before anything could read
    it again. It becomes a TAKE, so that an accumulator has one owner and is updated in place.
    """
    needs, kept = arm.needs, []
    overwritten: set[Operand] = set()
    for instruction in reversed(arm.instructions):
        outputs = instruction.outputs
        if instruction.removable and not any(output in needs for output in outputs):
            continue
        if instruction.opcode == op.WRITE:
            overwritten.add(instruction.inputs[0])
        elif instruction.arms or instruction.opcode in _MAY_READ_REFERENCES:
            if instruction.opcode == op.FIELD and instruction.inputs[0] in overwritten:
                instruction.opcode = op.TAKE
            overwritten.clear()
        if isinstance(instruction.detail, Routine):
            yield find_uses(instruction.detail.body)
            instruction.detail.captures = _captures(instruction.detail)
            instruction.inputs = list(instruction.detail.captures)
        uses = [operand for operand in instruction.inputs if isinstance(operand, Temporary)]
        for inner in instruction.arms:
            yield find_uses(inner)
            uses += inner.needs
        # An output that nothing reads is listed too: its last use is its own assignment.
        instruction.last_uses = {used for used in (*uses, *outputs) if used not in needs}
        for output in outputs:
            needs.pop(output, None)
        needs.update(dict.fromkeys(uses))
        kept.append(instruction)
    arm.instructions = kept[::-1]


def _captures(routine: Routine) -> list[Temporary]:
    own = {*routine.params, routine.itself}
    return [needed for needed in routine.body.needs if needed not in own]


class Bytecode:
    """Assembled routines. The first one given is the entry."""

    def __init__(self, routines: Sequence[Routine]) -> None:
        output = _Output(routines)
        self.block = Block(output.words, output.relative)
        self.block.words[output.negated] *= -1
        start = self.block.address
        self.entry = start + output.closures[routines[0]] * at.WORD
        self.halt = start + output.halt * at.WORD
        self.sites = output.sites
        #: The routines that capture nothing, with the addresses of their closures
        self.closures = {key: start + word * at.WORD for key, word in output.closures.items()}
        self.routines = {start + routine.start * at.WORD: routine for routine, _ in output.waiting}
        self._spans = output.spans
        self.main = routines[0]
        #: The ways into machine code that its ENTER instructions point to
        self.entries: list[Block] = []
        #: Told of one call in many: its code, its frame, and whether a batch is being gathered
        self.on_sample: Callable[[int, int, bool], None] = lambda pc, frame, batching: None

    def __contains__(self, address: int) -> bool:
        return 0 <= address - self.block.address < self.block.words.nbytes

    def disassemble(self) -> str:
        """One line per instruction. `r3!` is the last use of register 3."""
        lines = []
        for start, end, name in self._spans:
            lines.append(f"in @{name}:")
            words = iter(enumerate(self.block.words[start:end].tolist(), start))
            for position, number in words:
                opcode, shown = op.OPCODES[number], []
                for field in opcode.fields.split():
                    count = next(words)[1] if field[0] == "*" else 1
                    shown += [self._show(field.lstrip("*"), next(words)[1]) for _ in range(count)]
                lines.append(
                    f"{position:6}  {opcode.name} {' '.join(filter(None, shown))}".rstrip()
                )
        return "\n".join(lines)

    def _show(self, field: str, word: int) -> str:
        if field == "dst":
            return f"r{word // at.WORD}" if word >= 0 else "_"
        if field == "site":
            return self.sites[word].name
        if field == "target" or (field == "tag" and -word in self):
            return f"->{(abs(word) - self.block.address) // at.WORD}"
        if field in ("tag", "index", "top", "entries"):
            return str(word) if field in ("tag", "index") else ""
        if word & 1:
            return f"#{view_of(word, shape_of(word))}"
        if word & at.IN_REGISTER:
            return f"r{word // at.WORD}{'!' if word & at.LAST_USE else ''}"
        return "constant"


class _Output:
    """The words of all routines, with the positions that need the block's address added."""

    def __init__(self, routines: Sequence[Routine]) -> None:
        # Where the entry returns: the end of a CALL from a frame of one register, then HALT.
        self.words = [2 * at.WORD, 0, op.HALT]
        self.halt = 2
        self.relative: list[int] = []
        self.negated: list[int] = []
        self.sites: dict[int, Site] = {}
        self.spans: list[tuple[int, int, str]] = []
        self.closures: dict[Routine, int] = {}
        self.waiting: list[tuple[Routine, int]] = []
        for routine in routines:
            run(find_uses(routine.body))
            self.closures[routine] = len(self.words)
            self.words += [at.IMMORTAL, 0]
            self.closure_tag(routine)
        for routine, tag_position in self.waiting:  # grows as closures are met
            start = len(self.words) + 1
            self.words[tag_position] = start * at.WORD
            _RoutineAssembler(self).assemble(routine)
            self.spans.append((start, len(self.words), routine.name))

    def closure_tag(self, routine: Routine) -> None:
        self.waiting.append((routine, len(self.words)))
        self.negated.append(len(self.words))
        self.address(0)

    def address(self, position: int) -> int:
        """Append the address of a position, and return where it went, for patching."""
        self.relative.append(len(self.words))
        self.words.append(position * at.WORD)
        return len(self.words) - 1

    def land(self, jumps: Iterable[int]) -> None:
        for jump in jumps:
            self.words[jump] = len(self.words) * at.WORD


class _RoutineAssembler:
    def __init__(self, output: _Output) -> None:
        self.output, self.words = output, output.words
        self.registers: dict[Temporary, int] = {}  # byte offsets
        self.free: list[int] = []
        #: The results of branches that nothing reads, such as the `()` of a conditional write
        self.ignored: set[Temporary] = set()
        self.frame_bytes = 0
        self.most_operands = 0
        self.tops: list[int] = []

    def assemble(self, routine: Routine) -> None:
        header = len(self.words)
        self.words += [0, op.ENTER, 0]
        routine.start = header + 1
        captures, needs = routine.captures, routine.body.needs
        for temporary in (*routine.params, routine.itself):
            self.assign(temporary)
        owned = {*routine.params, routine.itself, *captures}
        if captures:
            last_uses = set() if routine.itself in needs else {routine.itself}
            unpack = Instruction(op.UNPACK, captures, [routine.itself], last_uses=last_uses)
            self.instruction(unpack, owned)
        elif routine in self.output.closures:
            owned.remove(routine.itself)  # immortal
        received = (*routine.params, routine.itself)
        self.drop([held for held in received if held in owned and held not in needs], owned)
        run(self.block(routine.body, owned))
        top = self.frame_bytes + at.WORD  # a callee's return address comes between
        for position in self.tops:
            self.words[position] = top
        self.words[header] = top + (self.most_operands + 1) * at.WORD

    def assign(self, temporary: Temporary) -> int:
        if temporary not in self.registers:
            if not self.free:
                self.free.append(self.frame_bytes)
                self.frame_bytes += at.WORD
            self.registers[temporary] = self.free.pop()
        return self.registers[temporary]

    def drop(self, temporaries: list[Temporary], owned: set[Temporary]) -> None:
        if temporaries:
            self.words += [op.DROP, len(temporaries)]
            self.words += [
                self.registers[dead] | at.IN_REGISTER | at.LAST_USE for dead in temporaries
            ]
            owned.difference_update(temporaries)

    def operands(self, inputs: Sequence[Operand], dying: set[Temporary]) -> None:
        last = {operand: position for position, operand in enumerate(inputs)}
        for position, operand in enumerate(inputs):
            if isinstance(operand, Temporary):
                is_last = operand in dying and last[operand] == position
                self.words.append(self.registers[operand] | at.IN_REGISTER | at.LAST_USE * is_last)
            elif isinstance(operand, Routine):
                self.output.address(self.output.closures[operand])
            else:
                self.words.append(operand)

    def block(self, arm: Arm, owned: set[Temporary]) -> Task[None]:
        """Emit a block that must release or hand on each of `owned`, and what it assigns."""
        inherited = set(owned)  # a sibling arm still finds these in their registers
        for instruction in arm.instructions:
            instruction.position = len(self.words)
            dying = owned.intersection(instruction.last_uses)
            unread: list[Temporary] = []
            if instruction.arms:
                self.ignored.update(x for x in instruction.outputs if x in instruction.last_uses)
                yield self.branch(instruction, dying)
                owned -= dying
                owned.update(x for x in instruction.outputs if x not in self.ignored)
            elif instruction.opcode == op.MOVE and instruction.outputs[0] in self.ignored:
                self.drop(list(dying), owned)
            else:
                unread = self.instruction(instruction, owned)
            for dead in (*dying, *unread):
                if dead not in inherited and dead in self.registers:
                    self.free.append(self.registers[dead])

    def instruction(self, instruction: Instruction, owned: set[Temporary]) -> list[Temporary]:
        """Emit one instruction. Returns its outputs that nothing reads, already dropped."""
        words, opcode, inputs = self.words, instruction.opcode, instruction.inputs
        dying = owned.intersection(instruction.last_uses)
        outputs = iter(instruction.outputs)
        # A MOVE ends an arm, and its output belongs to the enclosing block.
        mine = [] if opcode == op.MOVE else instruction.outputs
        unread = [output for output in mine if output in instruction.last_uses]
        words.append(opcode)
        for field in op.OPCODES[opcode].fields.split():
            if field == "dst":
                words.append(self.assign(next(outputs)))
            elif field == "*dst":
                words += [
                    len(mine),
                    *(-1 if out in instruction.last_uses else self.assign(out) for out in mine),
                ]
                mine, unread = [out for out in mine if out not in instruction.last_uses], []
            elif field == "*x":
                words.append(len(inputs))
                self.most_operands = max(self.most_operands, len(inputs))
                self.operands(inputs, dying)
            elif field in ("x", "ref") and inputs:
                self.operands(inputs, dying)
                inputs = []
            elif field == "top":
                self.tops.append(len(words))
                words.append(0)
            elif field == "site":
                self.output.sites[instruction.detail.table.address] = instruction.detail
                words.append(instruction.detail.table.address)
            elif isinstance(instruction.detail, Routine):
                self.output.closure_tag(instruction.detail)
            elif field in ("tag", "index"):
                words.append(instruction.detail)
        owned -= dying
        owned.update(mine)
        self.drop(unread, owned)
        return unread

    def branch(self, instruction: Instruction, dying: set[Temporary]) -> Task[None]:
        words, output, (subject,) = self.words, self.output, instruction.inputs
        for result in instruction.outputs:
            if result not in self.ignored:
                self.assign(result)
        exits = []
        for arm in instruction.arms:
            misses = []
            if instruction.opcode == op.UNLESS and arm is instruction.arms[0]:
                spent = (
                    {subject} & dying
                    if all(subject not in a.needs for a in instruction.arms)
                    else set()
                )
                dying = dying - spent
                words.append(op.UNLESS)
                self.operands([subject], spent)  # type: ignore[arg-type]
                misses.append(output.address(0))
            for path, tag in arm.tests:
                words.append(op.UNLESS_TAG)
                self.operands([subject], set())
                words.append(tag)
                misses.append(output.address(0))
                words += [len(path), *path]
            owned = set(dying)
            unused = [held for held in dying if held not in arm.needs]
            self.drop(sorted(unused, key=self.registers.__getitem__), owned)
            yield self.block(arm, owned)
            if instruction.outputs and arm is not instruction.arms[-1]:
                words.append(op.JUMP)
                exits.append(output.address(0))
            output.land(misses)
        output.land(exits)
