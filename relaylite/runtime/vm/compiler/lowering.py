"""Selects instructions for a typed function and for every global that it reaches.

Whatever the types settle is settled here and costs nothing at run time: aliases, fields of known
tuples, zeros, operators that change nothing, operands that only give a shape, and transposes that
feed a product.
"""

import math
from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from relaylite.ir.anf import normalize_function
from relaylite.ir.attrs import Attrs
from relaylite.ir.dims import is_static
from relaylite.ir.dtypes import RUNNABLE_DTYPES
from relaylite.ir.expr import (
    Call,
    Constant,
    Constructor,
    Expr,
    Function,
    GlobalVar,
    If,
    Match,
    Pattern,
    PatternConstructor,
    PatternTuple,
    PatternVar,
    RefCreate,
    RefRead,
    RefWrite,
    Tuple,
    TupleGetItem,
    Var,
)
from relaylite.ir.facts import Fails, Movement
from relaylite.ir.module import IRModule
from relaylite.ir.op import Op
from relaylite.ir.traversal import ATOMS, Task, let_chain, run
from relaylite.ir.types import UNIT, FuncType, RefType, TensorType, TupleType, Type
from relaylite.ops.debugging import CHECK
from relaylite.ops.registry import attributes, may_fail
from relaylite.runtime.vm import layout as at
from relaylite.runtime.vm import opcodes as op
from relaylite.runtime.vm.compiler.dynamic_types import checked_types, type_in
from relaylite.runtime.vm.compiler.hoisting import shrinking_first
from relaylite.runtime.vm.compiler.instructions import Arm, Instruction, Operand, Routine, Temporary
from relaylite.runtime.vm.compiler.measures import measure_of
from relaylite.runtime.vm.compiler.short import is_short, short_product
from relaylite.runtime.vm.memory import (
    Block,
    Shape,
    as_immediate,
    immortal_tensor,
    intern_shape,
    shape_of,
)
from relaylite.runtime.vm.plans.sites import OperatorSite, TypeCheck

#: A static type beyond this many elements is left to run time, where the memory limit applies.
_MAX_STATIC_ELEMENTS = 1 << 28
#: A block's projections of a tuple are one UNPACK, unless that would start by skipping this many.
_MAX_UNPACKED = 8


class _PlainZero(int):
    """A scalar or short `zeros`: not a known zero, but unlike a literal, left out of a sum."""


class Lowering:
    """`routines` holds the entry and then the globals. The other fields own what code points to."""

    def __init__(self, module: IRModule, function: Function, name: str) -> None:
        self.routines = [Routine(name)]
        self.sites: dict[Any, OperatorSite] = {}
        self.constants: dict[Any, Block | Shape] = {}
        self._module = module
        self._failing = Arm()  # in which the latest `check` raises
        self._statics: dict[Any, Routine] = {}
        self._waiting = [(self.routines[0], function)]
        self._operands: dict[Expr, Operand] = {}
        self._tuples: dict[Operand, list[Operand]] = {}
        self._unpacked: dict[tuple[Arm, Operand], list[Temporary]] = {}
        self._updates: dict[tuple[Arm, Operand], Instruction] = {}
        self._transposes: dict[Operand, tuple[Operand, Type | None]] = {}
        #: For each closure being lowered, the block that makes it and the zeros made there for it
        self._closures: list[tuple[Arm, dict[Expr, Operand]]] = []
        self._depths: dict[Expr, int] = {}  # how many closures are around each variable's binding
        self._checked_types = checked_types(function, module)
        while self._waiting:
            routine, function = self._waiting.pop()
            self._name = routine.name
            run(self._function(normalize_function(function), routine))

    # Atoms

    def _atom(self, atom: Expr, *, as_tensor: bool = False) -> Operand:
        if isinstance(atom, Var):
            return self._operands[atom]
        if isinstance(atom, Constant):
            return self._constant(atom, as_tensor)
        key = atom.name_hint if isinstance(atom, GlobalVar) else atom
        if key not in self._statics:
            routine = self._statics[key] = Routine(key if isinstance(key, str) else self._name)
            self.routines.append(routine)
            if isinstance(atom, GlobalVar):
                self._waiting.append((routine, self._module[atom]))
            else:
                assert isinstance(atom, Constructor)  # inference wraps an operator in a lambda
                routine.params = [Temporary(declared) for declared in atom.inputs]
                made = self._record(atom.tag, list(routine.params), routine.body)
                routine.body.instructions.append(Instruction(op.RETURN, [], [made]))
        return self._statics[key]

    def _constant(self, constant: Constant, as_tensor: bool) -> int:
        data, array = constant.data, np.asarray(constant.data)
        if not as_tensor and (immediate := as_immediate(array, data.dtype)):
            return immediate
        key = data if data.shape else (data.dtype, array.tobytes())
        if key not in self.constants:
            self.constants[key] = immortal_tensor(array if data.shape else array.copy())
        return self.constants[key].address

    def _static_zero(self, declared: Type | None) -> int:
        """The address of a static tensor type's shape, or 0."""
        if not isinstance(declared, TensorType) or not is_static(declared.shape):
            return 0
        dims = declared.concrete_shape
        if declared.dtype not in RUNNABLE_DTYPES or math.prod(dims) > _MAX_STATIC_ELEMENTS:
            return 0
        shape = self.constants[declared] = intern_shape(dims, declared.dtype)
        return shape.address

    def _bind(self, var: Var) -> Temporary:
        temporary = self._operands[var] = Temporary(var.known_type)
        self._depths[var] = len(self._closures)
        return temporary

    def _name_value(self, var: Var, value: Operand) -> None:
        self._operands[var], self._depths[var] = value, len(self._closures)
        if isinstance(value, Temporary) and value.type is None:
            value.type = var.known_type

    def _shaped_like(self, atom: Expr, operand: Operand) -> Operand:
        """An operand with the shape of `atom`. A closure captures zeros, which hold no memory."""
        depth = self._depths.get(atom, len(self._closures))
        if depth >= len(self._closures):
            return operand
        arm, made = self._closures[depth]
        if atom not in made:
            site = self._site(Op.get("zeros_like"), None, [atom.known_type], None)
            made[atom] = zeros = _emit(arm, op.APPLY, [operand], site)
            zeros.type = atom.known_type
            if update := self._updates.get((arm, operand)):  # which must be the last to read it
                arm.instructions.insert(arm.instructions.index(update), arm.instructions.pop())
        return made[atom]

    def _check(self, value: Operand, declared: Type | None, arm: Arm) -> None:
        """See dynamic_types.py."""
        if isinstance(declared, TensorType) and declared in self._checked_types:
            if declared not in self.sites:
                self.sites[declared] = TypeCheck(declared)
            site = self.sites[declared]
            _emit(arm, op.APPLY, [value], site, removable=False)

    def _record(self, tag: int, fields: list[Operand], arm: Arm) -> Operand:
        if fields:
            return _emit(arm, op.RECORD, fields, tag)
        if tag not in self.constants:
            self.constants[tag] = Block([at.IMMORTAL, 0, tag])
        return self.constants[tag].address

    def _tuple(self, fields: list[Operand], arm: Arm) -> Operand:
        result = self._record(at.TUPLE_TAG, fields, arm)
        self._tuples[result] = fields
        return result

    def _field(self, record: Operand, index: int, declared: Type | None, arm: Arm) -> Operand:
        if known := self._tuples.get(record):
            return known[index]
        if (arm, record) not in self._unpacked:
            if index >= _MAX_UNPACKED:
                return _emit(arm, op.FIELD, [record], index)
            assert isinstance(declared, TupleType)
            fields = self._unpacked[arm, record] = []
            arm.instructions.append(
                Instruction(op.UNPACK, fields, [record], len(declared.fields), removable=True)
            )
        fields = self._unpacked[arm, record]
        fields += [Temporary() for _ in range(len(fields), index + 1)]
        return fields[index]

    # Blocks and control flow

    def _function(self, function: Function, routine: Routine) -> Task[None]:
        routine.params = [self._bind(param) for param in function.params]
        if isinstance(function.known_type, FuncType):
            routine.result_type = function.known_type.ret_type
        for param in function.params:
            self._check(self._operands[param], param.known_type, routine.body)
        yield self._block(function.body, routine.body, None)

    def _block(self, block: Expr, arm: Arm, target: Temporary | None) -> Task[None]:
        """Emit a block that leaves its value in `target`, or returns it if that is None."""
        bindings, result = let_chain(block)
        bindings, result = _without_final_aliases(shrinking_first(bindings), result)
        for var, step in bindings:
            ends_function = target is None and var is result and var is bindings[-1][0]
            start, has_left = len(arm.instructions), False
            if isinstance(step, If | Match):
                yield self._branch(step, arm, None if ends_function else self._bind(var))
                has_left = ends_function
            elif isinstance(step, Function):
                inner = Routine(self._name)
                self._operands[var] = inner.itself
                self._closures.append((arm, {}))
                yield self._function(step, inner)
                self._closures.pop()
                self._operands[var] = _emit(arm, op.RECORD, [], inner)
            elif isinstance(step, Call) and not isinstance(step.op, Op | Constructor):
                inputs = [self._atom(atom) for atom in (*step.args, step.op)]
                outputs = [] if ends_function else [self._bind(var)]
                opcode = op.TAIL_CALL if ends_function else op.CALL
                arm.instructions.append(Instruction(opcode, outputs, inputs))
                has_left = ends_function
            else:
                self._name_value(var, self._step(step, arm))
            is_made_here = isinstance(step, Function | Constant) or (
                isinstance(step, Call) and isinstance(step.op, Op | Constructor)
            )
            if not has_left and not is_made_here:
                self._check(self._operands[var], var.known_type, arm)
            for instruction in arm.instructions[start:]:
                if instruction.step is None:
                    instruction.step = step
            if has_left:
                return
        opcode, outputs = (op.RETURN, []) if target is None else (op.MOVE, [target])
        arm.instructions.append(Instruction(opcode, outputs, [self._atom(result)]))

    def _branch(self, step: If | Match, arm: Arm, target: Temporary | None) -> Task[None]:
        if isinstance(step, If):
            opcode, subject = op.UNLESS, self._atom(step.cond)
            arms = [Arm(), Arm()]
            yield self._block(step.true_branch, arms[0], target)
            yield self._block(step.false_branch, arms[1], target)
        else:
            opcode, subject = op.UNLESS_TAG, self._atom(step.data)
            arms = []
            for clause in step.clauses:
                arms.append(Arm())
                self._destructure(clause.lhs, subject, arms[-1])
                yield self._block(clause.rhs, arms[-1], target)
                if not arms[-1].tests:
                    break
            else:
                arms.append(Arm([Instruction(op.FAIL, [], [])]))
        outputs = [] if target is None else [target]
        arm.instructions.append(Instruction(opcode, outputs, [subject], arms=tuple(arms)))

    def _destructure(self, pattern: Pattern, subject: Operand, arm: Arm) -> None:
        waiting: list[tuple[Pattern, Operand, tuple[int, ...]]] = [(pattern, subject, ())]
        while waiting:
            pattern, value, path = waiting.pop()
            if isinstance(pattern, PatternVar):
                self._name_value(pattern.var, value)
                self._check(value, pattern.var.known_type, arm)
            elif isinstance(pattern, PatternConstructor | PatternTuple):
                if isinstance(pattern, PatternConstructor):
                    arm.tests.append((path, pattern.constructor.tag))
                fields = [Temporary() for _ in pattern.patterns]
                arm.instructions.append(Instruction(op.UNPACK, fields, [value], len(fields), True))
                for index, inner in enumerate(pattern.patterns):
                    waiting.append((inner, fields[index], (*path, index)))

    # Straight-line steps

    def _step(self, step: Expr, arm: Arm) -> Operand:
        if isinstance(step, Call):
            return self._call(step, arm)
        if isinstance(step, ATOMS):
            return self._atom(step)
        if isinstance(step, Tuple):
            return self._tuple([self._atom(field) for field in step.fields], arm)
        if isinstance(step, TupleGetItem):
            return self._field(
                self._atom(step.tuple_value), step.index, step.tuple_value.known_type, arm
            )
        if isinstance(step, RefCreate):
            return _emit(arm, op.RECORD, [self._atom(step.value)], at.REF_TAG)
        if isinstance(step, RefRead):
            return _emit(arm, op.FIELD, [self._atom(step.ref)], 0)
        if isinstance(step, RefWrite):
            inputs = [self._atom(step.ref), self._atom(step.value)]
            if isinstance(step.ref.known_type, RefType):
                self._check(inputs[1], step.ref.known_type.value, arm)
            arm.instructions.append(Instruction(op.WRITE, [], inputs))
            return self._tuple([], arm)
        raise TypeError(f"cannot lower a {type(step).__name__}")

    def _call(self, call: Call, arm: Arm) -> Operand:
        if isinstance(call.op, Constructor):
            return self._record(call.op.tag, [self._atom(field) for field in call.args], arm)
        if call.op is CHECK and arm is not self._failing:
            return self._assertion(call, arm)
        assert isinstance(call.op, Op)
        operator, name, result = call.op, call.op.name, call.known_type
        facts, types = operator.facts, [type_in(self._module, atom) for atom in call.args]
        if facts.fill == 0 and (zero := self._static_zero(result)):
            shape = shape_of(zero)
            if shape.dims and not is_short(result):
                return shape.zero_value()
            return _PlainZero(self._constant(Constant(shape.zeros), as_tensor=False))
        if product := short_product(call):
            return self._inlined(product, [self._atom(x) for x in call.args], arm)
        if facts.movement == Movement.IDENTITY or (
            facts.idle_on_same_type and result is types[0] and self._static_zero(result)
        ):
            return self._atom(call.args[0])
        opcode = op.APPLY
        if types and all(isinstance(t, TensorType) and not t.shape for t in types):
            opcode = op.SCALAR_OPCODES.get((name, cast(TensorType, types[0]).dtype), opcode)
        inputs: list[Operand] = []
        for position, (atom, declared) in enumerate(zip(call.args, types, strict=True)):
            operand = self._atom(atom, as_tensor=opcode == op.APPLY)
            if isinstance(declared, TupleType):
                inputs += [
                    self._field(operand, n, declared, arm) for n in range(len(declared.fields))
                ]
            elif position in facts.shape_only:
                inputs.append(self._static_zero(declared) or self._shaped_like(atom, operand))
            elif isinstance(operand, _PlainZero) and _is_long(result):
                inputs.append(self._static_zero(declared) or operand)  # It may save the work.
            else:
                inputs.append(operand)
        adds = facts.neutral and facts.neutral[0] == 0 and types[0] is types[1]
        if facts.neutral and adds and (zero := self._static_zero(result)):
            for position in facts.neutral[1]:
                operand = inputs[position]
                if isinstance(operand, _PlainZero) or operand == zero:
                    return inputs[1 - position]
        if measure := measure_of(call):
            inputs.append(self._inlined(measure, [self._atom(x) for x in call.args], arm))
        attrs = call.attrs
        if name in ("nn.dense", "nn.matmul") and any(x in self._transposes for x in inputs):
            operator, attrs = Op.get("nn.matmul"), self._fold_transposes(call, inputs, types)
        removable = not (operator.is_stateful or may_fail(operator, types))

        def apply(field: int | None = None) -> Temporary:
            site = self._site(operator, attrs, types, field, measure is not None)
            return _emit(arm, opcode, list(inputs), site, removable=removable)

        if facts.movement == Movement.STRIDED and isinstance(result, TupleType):
            return self._tuple([apply(field) for field in range(len(result.fields))], arm)
        value = apply()
        if facts.updates:
            self._updates[arm, inputs[0]] = arm.instructions[-1]
        if name == "transpose" and _swaps_two_axes(call, types[0]):
            self._transposes[value] = inputs[0], types[0]
        return value

    def _assertion(self, call: Call, arm: Arm) -> Operand:
        """A branch, so that only a `check` that fails leaves native code."""
        condition, nothing, unread = self._atom(call.args[0]), self._tuple([], arm), Temporary(UNIT)
        holds, self._failing = Arm(), Arm()
        self._call(call, self._failing)
        for each in holds, self._failing:
            each.instructions.append(Instruction(op.MOVE, [unread], [nothing]))
        branch = Instruction(op.UNLESS, [unread], [condition], arms=(holds, self._failing))
        arm.instructions.append(branch)
        return nothing

    def _inlined(self, function: Function, operands: list[Operand], arm: Arm) -> Operand:
        self._operands.update(zip(function.params, operands, strict=True))
        bindings, result = let_chain(function.body)
        for var, step in bindings:
            self._operands[var] = self._step(step, arm)
        return self._atom(result)

    def _fold_transposes(
        self, call: Call, inputs: list[Operand], types: list[Type | None]
    ) -> Attrs | None:
        """Point a product at the sources of its transposed operands, and give its attributes."""
        assert isinstance(call.op, Op)
        given = attributes(call.op, call.attrs)
        flags = [given.get("transpose_a", False), given.get("transpose_b", True)]
        for position in (0, 1):
            while inputs[position] in self._transposes:
                inputs[position], types[position] = self._transposes[inputs[position]]
                flags[position] = not flags[position]
        folded = {"out_dtype": given["out_dtype"], "transpose_a": flags[0], "transpose_b": flags[1]}
        return Op.get("nn.matmul").make_attrs(folded)

    def _site(
        self,
        operator: Op,
        attrs: Attrs | None,
        types: Sequence[Type | None],
        field: int | None,
        is_measured: bool = False,
    ) -> OperatorSite:
        function = self._name if operator.facts.fails >= Fails.ON_INTEGERS else None
        key = operator, attrs, tuple(types), field, function, is_measured
        if key not in self.sites:
            self.sites[key] = OperatorSite(*key)
        return self.sites[key]


def _emit(
    arm: Arm, opcode: int, inputs: list[Operand], detail: Any, *, removable: bool = True
) -> Temporary:
    output = Temporary()
    arm.instructions.append(Instruction(opcode, [output], inputs, detail, removable))
    return output


def _without_final_aliases(
    bindings: list[tuple[Var, Expr]], result: Expr
) -> tuple[list[tuple[Var, Expr]], Expr]:
    """Drop what only renames the last step's value, so that a call there is a tail call."""
    while len(bindings) > 1 and bindings[-1][0] is result:
        step, before = bindings[-1][1], bindings[-2][0]
        both_empty = isinstance(step, Tuple) and not step.fields and before.known_type is UNIT
        if step is not before and not both_empty:
            break
        bindings.pop()
        result = before
    return bindings, result


def _is_long(declared: Type | None) -> bool:
    return isinstance(declared, TensorType) and bool(declared.shape) and not is_short(declared)


def _swaps_two_axes(call: Call, operand: Type | None) -> bool:
    axes = call.attrs.axes if call.attrs else None
    return (
        isinstance(operand, TensorType)
        and len(operand.shape) == 2
        and not (axes and axes[0] % 2 == 0)
    )
