"""The VM's side of a crossing: arguments become immortal values, and results are read back.

Native code trusts what it is given, so nothing gets here but through a form's checks. Objects
lie in `bytes`, which never move and which Python's collector does not scan. Arrays are
pointed to, not copied. A result shares nothing with the VM.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

from relaylite.infer.diagnostics import describe
from relaylite.infer.solver import Mismatch, Solver
from relaylite.ir.errors import ArgumentError
from relaylite.ir.tensor import Array
from relaylite.ir.types import FuncType, RefType, TensorType
from relaylite.runtime import forms
from relaylite.runtime.arguments import shape_fits
from relaylite.runtime.calling import Resumption
from relaylite.runtime.crossing import Crossing, Place
from relaylite.runtime.forms import (
    UNTYPED,
    Case,
    Form,
    FunctionForm,
    RecordForm,
    ReferenceForm,
    TensorForm,
)
from relaylite.runtime.values import Closure, RefValue
from relaylite.runtime.vm import layout as at
from relaylite.runtime.vm import memory
from relaylite.runtime.vm.converters import DEPTH, packer, table_of
from relaylite.runtime.vm.kernels.arguments import BYTES_HEADER
from relaylite.runtime.vm.machine import Machine
from relaylite.runtime.vm.memory import WORDS, address_of, intern_shape

#: So many are quicker to lay out in native code, as one record.
_MANY_ARGUMENTS = 4


class CapturedClosure(Closure):
    """A closure that outlived its call. `tag` names its code, which its program keeps alive."""

    __slots__ = ("tag", "captures")

    def __init__(self, program: Any, tag: int) -> None:
        self.program, self.tag = program, tag
        self.captures: Sequence[Any] = ()


class HeldClosure(Closure):
    """A closure that is still in its machine, which therefore serves no other call. `passage`
    owns the arguments and the results that it may point to."""

    __slots__ = ("machine", "value", "passage")

    def __init__(self, passage: "Passage", machine: Machine, value: int) -> None:
        self.passage, self.machine, self.value = passage, machine, value
        self.program = passage.programs[0]

    def handed_over(self, passage: "Passage") -> int:
        """Its value, for the one call of it."""
        passage.owners.append(self.passage)
        passage.programs, passage.codes = self.passage.programs, self.passage.codes
        return self.value


class Passage(Crossing):
    """`programs` has all whose code the call can reach: the callee, and those of closures."""

    can_keep = True
    identity = int
    _machine: Machine
    #: Whether a `HeldClosure` has the machine now.
    is_held = False

    def __init__(self, program: Any) -> None:
        super().__init__()
        self.programs, self.codes = [program], [program.code]
        self._placed: dict[int, int] = {}  # references and closures, by identity
        self.cells: dict[int, RefValue] = {}  # by address

    def inward(self, value: Any, form: Any, place: Place) -> Any:
        self._place = place
        try:
            return table_of(form)[type(value)].convert(value, self, DEPTH)
        except ArgumentError as error:
            problem = error
        Crossing.inward(Passage(self.programs[0]), value, form, place)  # The walk knows the path.
        raise problem

    def inward_all(
        self, values: Sequence[Any], form: RecordForm, places: Sequence[Place]
    ) -> list[Any]:
        if len(values) < _MANY_ARGUMENTS:
            return super().inward_all(values, form, places)
        self._place = places[0]
        try:
            record = table_of(form)[tuple].convert(tuple(values), self, DEPTH)
        except ArgumentError as error:
            problem = error
        else:
            self.postponed = self.postponed and tuple(places)
            return list(self.read_record(record)[1])
        Crossing.inward_all(Passage(self.programs[0]), values, form, places)  # to name the place
        raise problem

    def walk(self, value: Any, form: Form) -> Any:
        return super().inward(value, form, self._place)

    def place(self, *words: int) -> int:
        """The address of these words, which last as long as `owners`."""
        self.owners.append(block := packer(len(words))(*words))
        return id(block) + BYTES_HEADER

    def make_tensor(self, value: Any, form: TensorForm) -> int:
        declared = form.type
        if type(value) is form.number and (word := memory.NUMBER_WORDS[declared.dtype](value)):
            return word
        array = form.take(value)
        if word := memory.as_immediate(array, declared.dtype):
            return word
        shape = intern_shape(array.shape, declared.dtype)
        self.owners += array, shape
        return self.place(*at.tensor_words(shape.address, address_of(array)))

    def make_record(self, case: Case, fields: Sequence[int]) -> int:
        return self.place(at.IMMORTAL, len(fields), case.tag, *fields)

    def make_reference(self, cell: RefValue, form: ReferenceForm) -> int:
        if isinstance(form.type, RefType):
            try:  # A closure may have captured the cell, and its code relies on the type.
                Solver().unify(form.type.value, cell._type or form.type.value)
            except Mismatch:
                expected, found = describe(form.type), describe(RefType(cell._type))
                raise ArgumentError(f"expected {expected}, got {found}") from None
            cell._type = form.type.value
        address = self._make_later(cell, at.REF_TAG, [cell.value], [self._content(cell)])
        self.cells[address] = cell
        return address

    def make_function(self, value: Any, form: FunctionForm) -> int:
        if not isinstance(value, Closure):
            raise form.refusal(value)
        if not isinstance(value, CapturedClosure):
            raise ArgumentError("this closure belongs to another kind of executor")
        if value.program not in self.programs:
            self.programs.append(value.program)
            self.codes.append(value.program.code)
        return self._make_later(value, value.tag, value.captures, [UNTYPED] * len(value.captures))

    def _make_later(self, holder: Any, tag: int, fields: Sequence[Any], held: list[Form]) -> int:
        if id(holder) not in self._placed:
            address = self.place(at.IMMORTAL, len(fields), tag, *[at.NOTHING] * len(fields))
            self._placed[id(holder)] = address
            self.later.append((fields, held, partial(memory.store_all, address, at.FIELDS)))
        return self._placed[id(holder)]

    def _content(self, cell: RefValue) -> Form:
        form: Form = self.programs[0].spelling.form(cell._type) if cell._type else UNTYPED
        return form

    def result(self, machine: Machine, value: int, form: Form) -> Any:
        """A finished call's value. The references that it was given are updated too."""
        self._machine = machine
        for address, cell in self.cells.items():
            self._read_content(address, cell)
        (result,) = self.outward((value,), (form,))
        if self.later:
            # The list grows as it is read. Fill in last, so that an error changes no reference.
            read = [(fill, self.outward(words, held)) for words, held, fill in self.later]
            for fill, fields in read:
                fill(fields)
        self._read.clear()  # A `HeldClosure` and this must not keep each other alive.
        return result

    def form_of(self, value: int) -> Form:
        tag = at.TENSOR_TAG if value & 1 else memory.load(value, at.TAG)
        if tag == at.TENSOR_TAG:
            shape = memory.shape_of(value)
            return TensorForm(TensorType(shape.dims, shape.dtype))
        if tag == at.REF_TAG:
            return forms.ANY_REFERENCE
        return forms.ANY_FUNCTION if tag < at.TENSOR_TAG else forms.ANY_RECORD

    def read_tensor(self, value: int, form: TensorForm) -> Array:
        table = table_of(form)
        shape = table.shape
        is_as_before = (
            shape.dims == () if value & 1 else WORDS[(value >> 3) + at.SHAPE] == shape.address
        )
        if not is_as_before:
            shape = memory.shape_of(value)
            if not shape_fits(shape.dims, form.type.shape):
                raise form.refusal(shape.outline)
            table.shape = shape
        if shape.size <= at.SMALL_BYTES:
            return memory.view_of(value, shape).copy()
        array = self._machine.take_tensor(value, shape)
        self.owners.append(array)  # If it was not copied, a `HeldClosure` may still read it.
        return array

    def read_record(self, value: int) -> tuple[int, Sequence[int]]:
        start = value >> 3
        first = start + at.FIELDS
        return WORDS[start + at.TAG], WORDS[first : first + WORDS[start + at.FIELD_COUNT]]

    def read_reference(self, value: int, form: ReferenceForm) -> RefValue:
        is_new = value not in self.cells
        cell = self.cells.setdefault(value, RefValue(None))
        is_newly_typed = cell._type is None and isinstance(form.type, RefType)
        if isinstance(form.type, RefType):
            cell._type = form.type.value
        if is_new or is_newly_typed:  # the later, typed reading wins
            self._read_content(value, cell)
        return cell

    def _read_content(self, address: int, cell: RefValue) -> None:
        _, words = self.read_record(address)
        self.later.append((words, [self._content(cell)], cell._fill))

    def read_function(self, value: int, form: FunctionForm) -> Closure:
        if isinstance(form, Resumption):
            self.is_held = True
            return HeldClosure(self, self._machine, value)
        tag, words = self.read_record(value)
        closure = CapturedClosure(next(p for p in self.programs if -tag in p.code), tag)
        if isinstance(form.type, FuncType):
            closure.checked_type = form.type
        self.later.append((words, [UNTYPED] * len(words), partial(setattr, closure, "captures")))
        return closure
